"""Naming a candidate backbone, and judging a candidate bank against the current one."""

from dataclasses import dataclass
from itertools import count

import numpy as np
import pyarrow.compute as pc

from planktonray.cluster.session import Cluster
from planktonray.detectors.settings import Settings
from planktonray.errors import InputError
from planktonray.pipeline.sampling import Draw, draw, gather
from planktonray.pipeline.train import load_bank
from planktonray.pipeline.tune import Tuning
from planktonray.store.manifest import Manifest
from planktonray.store.writer import Writer


@dataclass(frozen=True)
class Comparison:
    year: int | None  # of the test images; None if they have none
    images: int
    sensitivity: dict[str, float]  # by bank: the share accepted as their own class, averaged over classes


def next_tuning(manifest: Manifest, feature_set: str, epochs: float | None, minutes: float) -> Tuning:
    """It starts from pretrained weights, as `feature_set` did: a chain of tunings would forget them."""
    entry, taken = manifest.feature_sets.get(feature_set), {name.lower() for name in manifest.feature_sets}
    base, weights = feature_set, entry.weights if entry else None
    if entry and entry.tuning:
        base, weights = entry.tuning["base"], entry.tuning["weights"]
    name = next(name for number in count(1) if (name := f"tuned-{number}") not in taken)
    return Tuning(name, base, weights, epochs=epochs, minutes=minutes, reuse=True)


def compare(writer: Writer, cluster: Cluster, banks: list[str]) -> Comparison:
    """On the latest year's test images, which no bank is ever fitted to."""
    store, manifest = writer.store, writer.manifest
    sets = {name: manifest.banks[name].feature_set for name in banks}
    rows = draw(store, manifest, list(sets.values()), Settings().max_per_class, by_year=True).rows
    rows = rows.filter(pc.field("split") == "test")
    if not len(rows):
        raise InputError("No labelled image is a test image, so two banks cannot be compared.")
    if year := pc.max(rows["year"]).as_py():
        rows = rows.filter(pc.field("year") == year)
    sensitivity = {}
    for name in banks:
        bank, sample = load_bank(store, manifest, name), gather(store, manifest, cluster, sets[name], Draw(rows, []))
        nearest, margin = bank.judge(sample.x)
        right = (np.array(bank.model.classes)[nearest] == np.array(sample.classes)[sample.y]) & (margin >= 0)
        sensitivity[name] = float(np.mean(np.bincount(sample.y, right) / np.bincount(sample.y)))
    return Comparison(year, len(rows), sensitivity)
