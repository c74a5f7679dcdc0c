"""The options that several commands share, alone and in groups."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from typer import Argument, Option

import planktonray
from planktonray import defaults
from planktonray.detectors.settings import KINDS
from planktonray.features.recipes import recipe_names

Store = Annotated[str, Option(envvar="PLANKTONRAY_STORE", metavar="PATH_OR_URL", help="The store.")]
Address = Annotated[str | None, Option(help="A Ray cluster. Default: RAY_ADDRESS, else a private local Ray.")]
Wait = Annotated[float, Option(help="Seconds to wait for a cluster to bring a node that fits.")]
Archives = Annotated[
    list[str] | None,
    Argument(
        metavar="[ARCHIVE]...",
        help="Raw bins, images, an EcoTaxa export or a Dashboard's URL. Default: the store's sources.",
    ),
]
Labels = Annotated[
    list[str] | None,
    Option(metavar="SRC", help="A labelled set: a folder or zip of class folders. Repeatable."),
]
Features = Annotated[
    str | None,
    Option(
        help=f"{', '.join(recipe_names())} or a tuned name; a+b fuses. Default: the bank's, else {defaults.FEATURES}."
    ),
]
Weights = Annotated[str | None, Option(metavar="FILE", help="A local checkpoint, in place of the hub's.")]
Since = Annotated[str | None, Option(help="Only archive data from this year, month, day or time on.")]
Until = Annotated[str | None, Option(help="Only archive data up to and including this one.")]
Instruments = Annotated[
    list[str] | None, Option("--instrument", help="Only this instrument, such as IFCB114. Repeatable.")
]
SkipFolders = Annotated[
    str | None, Option(help=f"Archive folders to leave out. Default: {','.join(defaults.SKIP_FOLDERS)}.")
]
Actors = Annotated[int | None, Option(help="How many actors. Default: as many as the cluster holds.")]
Threads = Annotated[int | None, Option(help="CPUs for each actor.")]
Gpus = Annotated[float | None, Option(help="GPUs for each actor, from 0 to 1. Default: 1 if the cluster has any.")]
Detector = Annotated[
    str | None,
    Option(help=f"{', '.join(KINDS)}. Default: by features."),
]
Accept = Annotated[
    float | None, Option(help=f"Share of known images that the bank accepts. Default: {defaults.ACCEPT}.")
]
LabelMap = Annotated[
    str | None, Option(metavar="FILE", help="A table `from,to` that renames, merges or ignores classes.")
]
Years = Annotated[str | None, Option(help="Train on these years only, such as 2007-2009.")]
Contamination = Annotated[float | None, Option(help=f"For the paper's detectors. Default: {defaults.CONTAMINATION}.")]
Components = Annotated[
    int | None, Option(help=f"PCA size for the paper's detectors, 0 for none. Default: {defaults.COMPONENTS}.")
]
MaxPerClass = Annotated[
    int | None, Option(help=f"Training images drawn from each class. Default: {defaults.MAX_PER_CLASS}.")
]
Seed = Annotated[int | None, Option(help=f"Seed of everything random. Default: {defaults.SEED}.")]
Epochs = Annotated[float | None, Option(help="Of a tuning. Default: 35 for 2,000 images, and fewer for more.")]
Minutes = Annotated[float, Option(help="The time budget of a tuning. The schedule shrinks to fit it.")]
Folds = Annotated[int, Option(help="With more classes than this, several are left out at a time.")]
RefitProjection = Annotated[
    bool, Option("--refit-projection", help="Refit the paper's PCA too when a class is left out. The paper does not.")
]
Unknown = Annotated[str, Option(metavar="CLASS,...", help="Withhold these classes from everything that is fitted.")]
Bank = Annotated[str | None, Option(metavar="NAME", help="Default: the current bank.")]
Watch = Annotated[
    str | None, Option(metavar="FILE", help="A table of limits, such as `class,cells_per_l`. The store keeps it.")
]
FailOnNew = Annotated[bool, Option("--fail-on-new", help="Exit with code 4 if there is a new alert episode.")]
ConfirmRemoval = Annotated[
    bool, Option("--confirm-removal", help="Accept that missing sources, labelled folders or parts of bins are gone.")
]
MovedTo = Annotated[list[str] | None, Option("--archive", help="The new place of a source that has moved. Repeatable.")]
Dashboard = Annotated[str | None, Option(metavar="URL", help="Link ROIs to this IFCB Dashboard dataset.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Form = Annotated[Literal["table", "csv", "json"], Option("--format")]


@dataclass(frozen=True)
class Cluster:
    address: Address = None
    wait: Wait = defaults.WAIT_SECONDS


@dataclass(frozen=True)
class BankSettings:
    detector: Detector = None
    accept: Accept = None
    contamination: Contamination = None
    components: Components = None
    max_per_class: MaxPerClass = None
    seed: Seed = None


@dataclass(frozen=True)
class Folding:
    folds: Folds = defaults.FOLDS
    refit_projection: RefitProjection = False


@dataclass(frozen=True)
class Schedule:
    epochs: Epochs = None
    minutes: Minutes = defaults.TUNE_MINUTES


@dataclass(frozen=True)
class Extraction:
    labels: Labels = None
    features: Features = None
    weights: Weights = None
    since: Since = None
    until: Until = None
    instruments: Instruments = None
    skip_folders: SkipFolders = None
    actors: Actors = None
    threads: Threads = None
    gpus: Gpus = None
    confirm_removal: ConfirmRemoval = False
    biovolume: Annotated[bool | None, Option(help="Also measure each image. The store keeps the choice.")] = None
    connections: Annotated[
        int | None, Option(help=f"To a web server, over the whole cluster. Default: {defaults.CONNECTIONS}.")
    ] = None
    class_level: Annotated[
        int | None, Option(help="Which folder of a labelled set is the class: 1 is the first below it.")
    ] = None

    def keywords(self) -> dict[str, Any]:
        """As the API takes them."""
        given = {name: value for name, value in vars(self).items() if value is not None}
        resources = planktonray.Resources(*(given.pop(name, None) for name in ("actors", "threads", "gpus")))
        return given | {"resources": resources}
