"""The application object, and the options that several commands share.

Commands import the API inside their bodies, which keeps `--help` instant.
"""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

if TYPE_CHECKING:
    from planktonray.records import Reject

app = typer.Typer(
    help="Find what is in a plankton image archive, and when something changes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
log = logging.getLogger("planktonray")
EXIT_INPUTS_FAILED, EXIT_NEW_ALERT = 3, 4

Store = Annotated[str, Option(envvar="PLANKTONRAY_STORE", metavar="PATH_OR_URL", help="The store.")]
Address = Annotated[str | None, Option(help="A Ray cluster. Default: RAY_ADDRESS, else a private local Ray.")]
Wait = Annotated[float, Option(help="Seconds to wait for a cluster to bring a node that fits.")]
Archives = Annotated[
    list[str] | None,
    Argument(metavar="[ARCHIVE]...", help="Raw bins, or folders and zips of images. Default: the store's sources."),
]
Labels = Annotated[
    list[str] | None,
    Option(metavar="SRC", help="A labelled set: a folder or zip of class folders. Repeatable."),
]
Features = Annotated[
    str | None,
    Option(help="compact, paper, ltp, fisher, sparse or a tuned name; a+b fuses. Default: the bank's, else compact."),
]
Weights = Annotated[str | None, Option(metavar="FILE", help="A local checkpoint, in place of the hub's.")]
Since = Annotated[str | None, Option(help="Only archive data from this year, month, day or time on.")]
Until = Annotated[str | None, Option(help="Only archive data up to and including this one.")]
Instruments = Annotated[
    list[str] | None, Option("--instrument", help="Only this instrument, such as IFCB114. Repeatable.")
]
SkipFolders = Annotated[str | None, Option(help="Archive folders to leave out. Default: skip,beads,bad.")]
Actors = Annotated[int | None, Option(help="How many actors. Default: as many as the cluster holds.")]
Threads = Annotated[int | None, Option(help="CPUs for each actor.")]
Gpus = Annotated[float | None, Option(help="GPUs for each actor, from 0 to 1. Default: 1 if the cluster has any.")]
Detector = Annotated[
    str | None,
    Option(help="ridge, mahalanobis, linear-svm, ocsvm, lof, iforest or robust-covariance. Default: by features."),
]
Accept = Annotated[float | None, Option(help="Share of known images that the bank accepts. Default: 0.95.")]
LabelMap = Annotated[
    str | None, Option(metavar="FILE", help="A table `from,to` that renames, merges or ignores classes.")
]
Years = Annotated[str | None, Option(help="Train on these years only, such as 2007-2009.")]
Contamination = Annotated[float | None, Option(help="For the paper's detectors. Default: 0.075.")]
Components = Annotated[int | None, Option(help="PCA size for the paper's detectors, 0 for none. Default: 50.")]
MaxPerClass = Annotated[int | None, Option(help="Training images drawn from each class. Default: 1000.")]
Seed = Annotated[int | None, Option(help="Seed of everything random. Default: 0.")]
Epochs = Annotated[float | None, Option(help="Of a tuning. Default: 35 for 2,000 images, and fewer for more.")]
Minutes = Annotated[float, Option(help="The time budget of a tuning. The schedule shrinks to fit it.")]
Folds = Annotated[int, Option(help="With more classes than this, several are left out at a time.")]
RefitProjection = Annotated[
    bool, Option("--refit-projection", help="Refit the paper's PCA too when a class is left out. The paper does not.")
]
Unknown = Annotated[str, Option(metavar="CLASS,...", help="Withhold these classes from everything that is fitted.")]
Bank = Annotated[str | None, Option(metavar="NAME", help="Default: the current bank.")]
Watch = Annotated[str | None, Option(metavar="FILE", help="A table `class,per_ml` of limits. The store keeps it.")]
FailOnNew = Annotated[bool, Option("--fail-on-new", help="Exit with code 4 if there is a new alert episode.")]
MovedTo = Annotated[list[str] | None, Option("--archive", help="The new place of a source that has moved. Repeatable.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


@app.callback(invoke_without_command=True)
def _root(version: Annotated[bool, Option("--version", help="Show the version.")] = False) -> None:
    if version:
        from importlib import metadata

        print(f"planktonray {metadata.version('planktonray')}")
        raise typer.Exit


def exit_if_failed(failed: Sequence["Reject"]) -> None:
    if failed:
        for reject in failed[:10]:
            log.error(f"Failed: {reject.source}: {reject.reason}")
        log.error(f"{len(failed):,} failed; the rest is committed. `status` and the rejects view list them.")
        raise typer.Exit(EXIT_INPUTS_FAILED)
