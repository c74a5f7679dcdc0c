"""The tune stage: fine-tune a backbone on the store's labels, and publish it as a feature set."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from planktonray import defaults
from planktonray.cluster.session import Cluster
from planktonray.cluster.sizing import Resources, Slot, choose_slot, count_slots
from planktonray.cluster.train_workers import Finished, train_on_workers
from planktonray.detectors.prevalence import TYPICAL_MARGIN
from planktonray.errors import InputError, require
from planktonray.features.finetune.config import SMALLEST_BATCH, FinetuneConfig
from planktonray.features.recipes import RECIPES, TUNED, parse_spec
from planktonray.log import log
from planktonray.pipeline.feature_sets import encoder_factory, publish_model, seen_images
from planktonray.pipeline.labels.sampling import draw_labels, small_class_note
from planktonray.pipeline.pixels import Archive
from planktonray.pipeline.progress import progress
from planktonray.pipeline.visibility import check_visible
from planktonray.records import Array, Pixels, WorkerContext, class_key
from planktonray.store.maintenance import CHECKPOINTS, remove_checkpoints
from planktonray.store.manifest import FeatureSet, File, Manifest
from planktonray.store.settled import digest_of
from planktonray.store.sql.database import connect
from planktonray.store.sql.views import define_views
from planktonray.store.storage import Store
from planktonray.store.writer import Writer, now

_SURE = 0.8  # the probability of a pseudo-label
_MOST_HELD = 100  # of one class
_MOST_THREADS = 16  # of one CPU worker; a batch has no work for more


@dataclass(frozen=True)
class TunePlan:
    name: str
    base: str = defaults.FEATURES
    weights: str | None = None
    unknown: tuple[str, ...] = ()
    years: tuple[int, ...] = ()
    epochs: float | None = None
    minutes: float = defaults.TUNE_MINUTES
    max_per_class: int = defaults.TUNE_MAX_PER_CLASS
    seed: int = defaults.SEED
    unlabelled: int = 0  # archive images to learn from too, for each labelled one
    reuse: bool = False  # take the same tuning under another name, if there is one

    def __post_init__(self) -> None:
        checks = {
            "A name has up to 60 letters, digits, dots, dashes and underscores.": re.fullmatch(
                r"\w[\w.-]{0,59}", self.name
            ),
            f"{self.name} is the name of a recipe. Choose another.": self.name.lower() not in RECIPES,
            "Tuning starts from compact or compact:TIMM_MODEL.": self.base.partition(":")[0].lower() == "compact"
            and "+" not in self.base,
            "Epochs and minutes must be above 0.": self.minutes > 0 and (self.epochs is None or 0 < self.epochs < 1e6),
            "The unlabelled images for each labelled one must be 0 or more.": self.unlabelled >= 0,
            "A class needs room for 5 images or more.": self.max_per_class >= 5,
            "The seed must lie between 0 and 2^32.": 0 <= self.seed < 2**32,
        }
        require(checks)


def tune(writer: Writer, cluster: Cluster, tuning: TunePlan, resources: Resources) -> dict[str, Any]:
    """Returns what the manifest records of it. The same tuning of the same images is not done twice."""
    store, manifest = writer.store, writer.manifest
    base = encoder_factory(store, manifest, parse_spec(tuning.base).name, tuning.weights)
    drawn = draw_labels(store, manifest, [], tuning.max_per_class, ("train", "val"), tuning.years)
    rows, unknown = drawn.without(tuning.unknown)
    rows = _choose_images(rows)
    labelled = len(rows)
    if tuning.unlabelled:
        rows = pa.concat_tables([rows, _pseudo_labels(store, manifest, rows, tuning)])
    classes = pc.unique(rows["label"])
    schedule = float(tuning.epochs or 0), float(tuning.minutes), tuning.seed
    digest = digest_of(
        base.name, base.weights, unknown, tuning.years, schedule, drawn.digest, *rows["image_id"][labelled:].to_pylist()
    )
    for name, entry in manifest.feature_sets.items():
        named = name.lower() == tuning.name.lower()
        if entry.tuning and entry.tuning["digest"] == digest and (named or tuning.reuse):
            log.info(f"{name} is already tuned on these labels with these settings.")
            return {"name": name} | entry.tuning
        if named:
            raise InputError(f"There is a feature set named {name}, and those never change. Choose another name.")
    for note in small_class_note(drawn):
        log.warning(note)

    y, held = pc.index_in(rows["label"], classes).to_numpy(), pc.equal(rows["split"], "val").to_numpy()
    config = FinetuneConfig(y, held, tuning.epochs, tuning.minutes, tuning.seed)
    check_visible(cluster, store)
    slot, workers = _choose_workers(cluster, resources, config)
    needed = manifest.only("images", "bins", "files")
    work = partial(_work, store, needed, replace(tuning, base=base.name, weights=base.weights), rows, config, slot)
    log.info(
        f"Tuning {tuning.name} on {len(rows):,} images of {len(classes)} classes, for at most {tuning.minutes:g} min."
    )
    shown, folder = 0, f"{CHECKPOINTS}/{digest}"
    with progress(f"Tuning {tuning.name}", config.views) as advance:
        for message in train_on_workers(cluster, work, slot, workers, store, folder):
            if isinstance(message, Finished):
                file, entry, outcome = message.result
            elif isinstance(message, str):
                log.warning(message)
            elif message:
                advance(round(message.done * config.views) - shown)
                shown = round(message.done * config.views)
    record = {
        "base": base.name,
        "weights": base.weights,
        "classes": classes.to_pylist(),
        "unknown": unknown,
        "years": list(tuning.years),
        "seed": tuning.seed,
        "images": len(rows),
        "pseudo_labelled": len(rows) - labelled,
        "workers": workers,
        **outcome,
        "created": now().isoformat(timespec="seconds"),
        "digest": digest,
    }
    publish_model(writer, tuning.name, replace(entry, tuning=record), file, seen_images(rows["image_id"]))
    remove_checkpoints(store, folder)
    return {"name": tuning.name} | record


def _choose_images(rows: pa.Table) -> pa.Table:
    """Training images, and a third of the validation images. A bank sets its thresholds on the other two thirds."""
    classes = pc.unique(rows["label"])
    if len(classes) < 2:
        raise InputError("Tuning needs two classes or more.")
    y, is_val = pc.index_in(rows["label"], classes).to_numpy(), pc.equal(rows["split"], "val").to_numpy()
    taken = ~is_val
    for index in range(len(classes)):
        own = np.flatnonzero(is_val & (y == index))
        taken[own[2 :: max(3, len(own) // _MOST_HELD)]] = True
    return rows.filter(taken).select(["image_id", "label", "split"])


def _pseudo_labels(store: Store, manifest: Manifest, labelled: pa.Table, tuning: TunePlan) -> pa.Table:
    """Archive images of whose class the current bank is sure. They are never stored as labels."""
    bank = manifest.banks.get(manifest.current_bank or "")
    if not bank or bank.method < 2 or not manifest.rows("scores", manifest.current_bank):
        raise InputError("Learning from the archive needs its classes under a bank. First `planktonray run`.")
    if set(map(class_key, tuning.unknown)) & set(map(class_key, bank.classes)):
        raise InputError(f"{manifest.current_bank} has seen the withheld classes, so it cannot choose archive images.")
    with connect(store) as db:
        define_views(db, manifest, "scores")
        db.define(labelled=labelled)
        return db.table(
            f"""SELECT image_id, class AS label, 'train' AS split FROM scores
                JOIN (SELECT label AS class, count(*) AS n FROM labelled GROUP BY ALL) USING (class)
                WHERE NOT verified AND probability >= {_SURE} AND score >= {TYPICAL_MARGIN}
                  AND (len($years::INT[]) = 0 OR list_contains($years, year))
                QUALIFY row_number() OVER (PARTITION BY class ORDER BY md5(image_id)) <= n * {tuning.unlabelled}
                ORDER BY ALL""",
            years=list(tuning.years),
        ).cast(labelled.schema)


def _choose_workers(cluster: Cluster, resources: Resources, config: FinetuneConfig) -> tuple[Slot, int]:
    """One CPU worker, or as many GPUs as a batch has work for."""
    nodes = cluster.nodes()
    slot = choose_slot(nodes, resources, resources.actors or 1)
    if 0 < slot.gpus < 1:
        if (resources.actors or 1) > 1:
            raise InputError("Several tuning workers cannot share a GPU. Give each --gpus 1.")
        return slot, 1
    if slot.gpus:
        return slot, resources.actors or max(1, min(count_slots(nodes, slot), config.batch // (4 * SMALLEST_BATCH)))
    return Slot(resources.threads or min(slot.threads, _MOST_THREADS), 0), resources.actors or 1


def _work(
    store: Store,
    manifest: Manifest,
    tuning: TunePlan,
    rows: pa.Table,
    config: FinetuneConfig,
    slot: Slot,
    context: WorkerContext,
) -> tuple[File, FeatureSet, dict[str, Any]] | None:
    from planktonray.features.device import prepare_process
    from planktonray.features.encoders.tuned import TunedEncoder
    from planktonray.features.finetune import loop
    from planktonray.features.vit.backbone import load_backbone

    prepare_process(slot.threads)
    archive = Archive(store, manifest)

    def read(wanted: Array) -> Iterator[tuple[int, Pixels]]:
        numbers = dict(zip(rows["image_id"].take(wanted).to_pylist(), wanted.tolist(), strict=True))
        for image_id, pixels in archive.read_most(numbers, context.report):
            yield numbers[image_id], pixels

    vit, done = loop.tune(load_backbone(parse_spec(tuning.base).model, tuning.weights), config, read, context)
    if context.rank:
        return None
    encoder = TunedEncoder(vit)
    width = encoder.encode([np.zeros((1, 1), np.uint8)]).shape[1]
    entry = FeatureSet(encoder.fingerprint, width, parameters=dict(TUNED.parameters))
    outcome = {"views": done.views, "seconds": round(done.seconds), "ended": done.ended, "accuracy": done.accuracy}
    return store.write_blob("models", tuning.name, vit.to_bytes()), entry, outcome
