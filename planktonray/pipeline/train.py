"""The train stage: fit a bank from the store's labels and make it current."""

import re
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from itertools import count

import numpy as np

from planktonray.cluster.session import Cluster
from planktonray.detectors.bank import Bank, calibrate
from planktonray.detectors.likeness import Likeness, fit_likeness
from planktonray.detectors.metrics import validation_threshold
from planktonray.detectors.model import fit_models
from planktonray.detectors.sample import Sample, lesson
from planktonray.detectors.settings import Settings
from planktonray.detectors.trials import MOST_FOLDS, Trial, run_trial, with_folds
from planktonray.errors import InputError
from planktonray.features.spec import members
from planktonray.pipeline.labels import labelled_bins, labelled_catalogues
from planktonray.pipeline.progress import log
from planktonray.pipeline.sampling import draw, gather, small_class_note
from planktonray.pipeline.visibility import check_visible
from planktonray.store.manifest import BankRecord, Manifest
from planktonray.store.storage import Store
from planktonray.store.writer import Writer, digest_of, now


@dataclass(frozen=True)
class Training:
    feature_set: str
    settings: Settings = field(default_factory=Settings)
    years: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if len(members(self.feature_set)) > 1 and self.settings.detector != "linear-svm":
            raise InputError("Only linear-svm fuses several feature sets.")


def training_of(record: BankRecord) -> Training:
    settings = Settings(**{name: record.settings[name] for name in asdict(Settings())})
    return Training(record.feature_set, settings, tuple(record.settings["years"]))


def find_bank(manifest: Manifest, name: str | None) -> str:
    if not manifest.banks:
        raise InputError("The store has no bank yet. `planktonray train` fits one.")
    if (name or manifest.current_bank) not in manifest.banks:
        raise InputError(f"There is no bank named {name}. The banks are: {', '.join(manifest.banks)}.")
    return str(name or manifest.current_bank)


def load_bank(store: Store, manifest: Manifest, name: str) -> Bank:
    return Bank.from_bytes(store.read_blob(manifest.select("banks", name)[0]))


def load_likeness(store: Store, manifest: Manifest, name: str) -> Likeness:
    likeness = load_bank(store, manifest, name).likeness
    assert likeness, "every stored bank has one"
    return likeness


def make_current(writer: Writer, name: str) -> None:
    writer.update(current_bank=name)
    writer.settle("train", _labels_state(writer))


def is_up_to_date(writer: Writer, training: Training) -> bool:
    """Whether the current bank has these settings and was chosen with the labels as they are."""
    manifest = writer.manifest
    current = manifest.banks.get(manifest.current_bank or "")
    return bool(current and training_of(current) == training and manifest.settled.get("train") == _labels_state(writer))


def _labels_state(writer: Writer) -> str:
    """Changes when the labels do, or the pixels behind them."""
    manifest = writer.manifest
    return digest_of(
        sorted(file.path for file in labelled_catalogues(manifest)),
        labelled_bins(writer.store, manifest),
        [file.path for file in manifest.select("labels")],
        sorted(manifest.options.get("label_map", {}).items()),
    )


def train(writer: Writer, cluster: Cluster, training: Training, name: str | None = None, refit: bool = False) -> str:
    """Returns the bank's name. It does not become current. A bank that already exists is not fitted again."""
    store, manifest, settings = writer.store, writer.manifest, training.settings
    if name is not None and not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise InputError("A bank's name has up to 100 letters, digits, dots, dashes and underscores.")
    drawn = draw(store, manifest, [training.feature_set], settings.max_per_class, ("train", "val"), training.years)
    digest = digest_of(training.feature_set, asdict(settings), training.years, drawn.digest)
    same = [key for key, record in manifest.banks.items() if record.digest == digest and name in (None, key)]
    if same and (name or not refit):
        log.info(f"Bank {same[-1]} already fits these labels and settings.")
        return same[-1]
    if name in manifest.banks:
        raise InputError(f"There is a bank named {name}, and banks never change. Choose another name.")

    check_visible(cluster, store)
    sample = gather(store, manifest, cluster, training.feature_set, drawn)
    current = manifest.current_bank
    extends = current and not refit and training_of(manifest.banks[current]) == training
    bank = fit_bank(cluster, sample, settings, load_bank(store, manifest, str(current)) if extends else None)
    bank = replace(bank, likeness=fit_likeness(lesson(sample), drawn.rows["image_id"].to_pylist()))

    name = name or next(
        free for number in count(len(manifest.banks) + 1) if (free := f"bank-{number}") not in manifest.banks
    )
    record = BankRecord(
        feature_set=training.feature_set,
        fingerprint="+".join(manifest.feature_sets[name].fingerprint for name in members(training.feature_set)),
        settings=asdict(settings) | {"years": list(training.years), "label_map": manifest.options.get("label_map", {})},
        classes=bank.model.classes,
        labels=manifest.select("labels")[0].path,
        created=now().isoformat(timespec="seconds"),
        versions={package: version(package) for package in ("planktonray", "numpy", "scikit-learn")},
        notes=small_class_note(drawn),
        digest=digest,
    )
    writer.swap([], [store.write_blob("banks", name, bank.to_bytes())])
    writer.update(banks=manifest.banks | {name: record})
    log.info(f"Trained {name}: {settings.detector}, {len(record.classes)} classes, {len(sample.y):,} images.")
    for note in record.notes:
        log.warning(note)
    return name


def fit_bank(cluster: Cluster, sample: Sample, settings: Settings, parent: Bank | None = None) -> Bank:
    taught = lesson(sample)
    (model,) = fit_models(taught, [settings], cluster.map, parent=parent.model if parent else None)
    bank = calibrate(model, taught, settings.accept)
    if settings.balanced:
        trials = with_folds(Trial((settings,)), sample, MOST_FOLDS)
        outcomes = [outcome for (outcome,) in cluster.map(run_trial, sample, trials)]
        if (threshold := validation_threshold(sample, outcomes, None)) is None:
            raise InputError("A balanced threshold needs two classes or more, and one that no backbone was tuned on.")
        bank = replace(bank, thresholds=np.full(len(model.classes), outcomes[0].zero + threshold * outcomes[0].unit))
    if parent and model.shared is parent.model.shared:  # it was extended, and the earlier classes stay as they are
        earlier = [model.classes.index(name) for name in parent.model.classes]
        bank.thresholds[earlier], bank.spreads[earlier] = parent.thresholds, parent.spreads
    return bank
