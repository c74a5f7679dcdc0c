"""The train stage: fit a bank from the store's labels."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from itertools import compress
from typing import Any

import numpy as np

from planktonray import defaults
from planktonray.cluster.session import Cluster
from planktonray.detectors.bank import Bank, set_thresholds
from planktonray.detectors.embedding_space import fit_space
from planktonray.detectors.measuring.metrics import validation_threshold
from planktonray.detectors.measuring.trials import Trial, run_trial, with_folds
from planktonray.detectors.model import fit_models
from planktonray.detectors.sample import Sample, training_split
from planktonray.detectors.settings import Settings
from planktonray.errors import InputError
from planktonray.features.recipes import members
from planktonray.log import log
from planktonray.pipeline.banks import labels_changed_since_choice, load_bank
from planktonray.pipeline.feature_sets import find_feature_set
from planktonray.pipeline.labels.sampling import draw_labels, gather, small_class_note
from planktonray.pipeline.visibility import check_visible
from planktonray.store.manifest import BankRecord, Manifest
from planktonray.store.settled import digest_of
from planktonray.store.writer import Writer, now

METHOD = 2  # see BankRecord


@dataclass(frozen=True)
class Training:
    feature_set: str
    settings: Settings = field(default_factory=Settings)
    years: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if len(members(self.feature_set)) > 1 and not self.settings.kind.fuses:
            raise InputError("Only linear-svm fuses several feature sets.")


def training_of(record: BankRecord) -> Training:
    settings = Settings(**{name: record.settings[name] for name in asdict(Settings())})
    return Training(record.feature_set, settings, tuple(record.settings["years"]))


def plan_training(
    manifest: Manifest,
    features: str | None,
    years: tuple[int, ...] | None,
    chosen: Mapping[str, Any],
    inherit: bool = False,
) -> Training:
    """`chosen` are settings, or None. `inherit` takes the rest from the current bank, if it is of this kind."""
    name = find_feature_set(manifest, features)
    chosen = {key: value for key, value in chosen.items() if value is not None}
    base = Training(name, Settings(_default_detector(manifest, name)))
    if inherit and manifest.current_bank:
        current = training_of(manifest.banks[manifest.current_bank])
        if current.feature_set == name and chosen.get("detector") in (None, current.settings.detector):
            base = current
    return Training(name, replace(base.settings, **chosen), base.years if years is None else years)


def _default_detector(manifest: Manifest, feature_set: str) -> str:
    if len(members(feature_set)) > 1:
        return "linear-svm"
    entry = manifest.feature_sets.get(feature_set)
    return "mahalanobis" if entry and entry.tuning else Settings().detector


def is_up_to_date(writer: Writer, training: Training) -> bool:
    """Whether the current bank has these settings and was chosen with the labels as they are."""
    manifest = writer.manifest
    current = manifest.banks.get(manifest.current_bank or "")
    if not current or not manifest.select("banks", manifest.current_bank):
        return False
    if current.method < METHOD:
        # The user has chosen a bank that has a name of its own, or a successor.
        if re.fullmatch(r"bank-\d+", name := str(manifest.current_bank)) and name == [*manifest.banks][-1]:
            return False
        log.warning(f"{name} knows no sizes and does not adjust its counts. `planktonray train` fits one that does.")
    return training_of(current) == training and not labels_changed_since_choice(writer)


def train(writer: Writer, cluster: Cluster, training: Training, name: str | None = None, refit: bool = False) -> str:
    """Returns the bank's name. It does not become current. A bank that already exists is not fitted again."""
    store, manifest, settings = writer.store, writer.manifest, training.settings
    if name is not None and not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise InputError("A bank's name has up to 100 letters, digits, dots, dashes and underscores.")
    drawn = draw_labels(
        store, manifest, [training.feature_set], settings.max_per_class, ("train", "val"), training.years
    )
    digest = digest_of(training.feature_set, asdict(settings), training.years, drawn.digest, METHOD)
    same = [key for key, record in manifest.banks.items() if record.digest == digest and name in (None, key)]
    lost = [key for key in same if not manifest.select("banks", key)]
    if same and not lost and (name or not refit):
        log.info(f"Bank {same[-1]} already fits these labels and settings.")
        return same[-1]
    if name in manifest.banks and not lost:
        raise InputError(f"There is a bank named {name}, and banks never change. Choose another name.")

    check_visible(cluster, store)
    sample = gather(store, manifest, cluster, training.feature_set, drawn)
    current = manifest.current_bank
    extends = (
        current and manifest.select("banks", current) and not refit and training_of(manifest.banks[current]) == training
    )
    bank = fit_bank(cluster, sample, settings, load_bank(store, manifest, str(current)) if extends else None)
    split = training_split(sample)
    bank = replace(bank.with_calibration(split), space=fit_space(split, drawn.rows["image_id"].to_pylist()))

    is_kept = manifest.banks[lost[-1]].keeps_scores if lost else bool(name)
    name = lost[-1] if lost else name or manifest.new_name("bank", manifest.banks)
    record = BankRecord(
        feature_set=training.feature_set,
        fingerprint="+".join(manifest.feature_sets[name].fingerprint for name in members(training.feature_set)),
        settings=asdict(settings) | {"years": list(training.years), "label_map": manifest.options.get("label_map", {})},
        classes=bank.model.classes,
        labels=manifest.select("labels")[0].path,
        created=now().isoformat(timespec="seconds"),
        versions={package: version(package) for package in ("planktonray", "numpy", "scikit-learn")},
        notes=small_class_note(drawn) + _resized_note(bank),
        digest=digest,
        method=METHOD,
        keeps_scores=is_kept,
    )
    writer.swap([], [store.write_blob("banks", name, bank.to_bytes())])
    writer.update(banks=manifest.banks | {name: record})
    used = len(split.train.rows) + len(split.val.rows)
    log.info(f"Trained {name}: {settings.detector}, {len(record.classes)} classes, {used:,} images.")
    for note in record.notes:
        log.warning(note)
    return name


def _resized_note(bank: Bank) -> list[str]:
    names = list(compress(bank.model.classes, bank.sizes.resized if bank.sizes else ()))
    which = " and ".join(names) if len(names) < 3 else f"{len(names)} of the {len(bank.model.classes)} classes"
    return [f"Size is not used for {which}, whose labelled images are of one size."] if names else []


def fit_bank(cluster: Cluster, sample: Sample, settings: Settings, parent: Bank | None = None) -> Bank:
    split = training_split(sample)
    (model,) = fit_models(split, [settings], cluster.map, parent=parent.model if parent else None)
    bank = set_thresholds(model, split, settings.accept)
    if settings.balanced:
        trials = with_folds(Trial((settings,)), sample, defaults.FOLDS)
        outcomes = [outcome for (outcome,) in cluster.map(run_trial, sample, trials)]
        if (threshold := validation_threshold(sample, outcomes, None)) is None:
            raise InputError("A balanced threshold needs two classes or more, and one that no backbone was tuned on.")
        bank = replace(bank, thresholds=np.full(len(model.classes), outcomes[0].zero + threshold * outcomes[0].unit))
    if (
        parent and model.fitted.shared is parent.model.fitted.shared
    ):  # it was extended, and the earlier classes stay as they are
        earlier = [model.classes.index(name) for name in parent.model.classes]
        bank.thresholds[earlier], bank.spreads[earlier] = parent.thresholds, parent.spreads
    return bank
