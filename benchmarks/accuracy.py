"""Accuracy on real images: python -m benchmarks.accuracy FOLDER [PART]...

The parts are `banks` (or `default` for its first bank), `neighbours`, `reduction` and `years`.
FOLDER keeps the stores, so a repeat extracts nothing.
"""

import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import planktonray
from benchmarks.common import DATA, VIT_S, show
from planktonray.arrays import unit_rows
from planktonray.cluster.session import Cluster
from planktonray.detectors.measuring.metrics import Cell, measure
from planktonray.detectors.measuring.trials import Trial, run_trial, unknown_scores, with_folds
from planktonray.detectors.sample import TEST, TRAIN
from planktonray.detectors.settings import Settings
from planktonray.features.encoders import compact
from planktonray.features.encoders.interface import build_encoder
from planktonray.features.vit.pooling import pool, taps
from planktonray.outputs.evaluations import evaluation_text
from planktonray.pipeline.labels.sampling import draw_labels, gather
from planktonray.pipeline.pixels import Archive
from planktonray.store.storage import Store
from planktonray.synthetic.archive import generate

RATES = ("sensitivity", "specificity", "recall", "precision", "auroc", "accepted", "caught")


def store_of(folder, name, features="compact"):
    planktonray.extract(folder / name, labels=DATA / f"{name}.zip", features=features)
    return Store(folder / name)


def sample_of(store, features="compact"):
    drawn = draw_labels(store, store.manifest(), [features], Settings().max_per_class)
    return drawn.rows["image_id"].to_pylist(), gather(store, store.manifest(), Cluster(), features, drawn)


def outcomes_of(sample, trial, folds=24):
    return [outcome for (outcome,) in Cluster().map(run_trial, sample, with_folds(trial, sample, folds))]


def dominant_precision(sample, outcome):
    """Macro precision among accepted images when one class is 75% of all, averaged over which class that is."""
    held = sample.split != TRAIN
    test = (sample.split[held] == TEST) & np.isin(sample.y[held], outcome.class_ids)
    y, nearest, accepted = sample.y[held][test], outcome.nearest[test], outcome.margin[test] >= 0
    counts, classes, results = np.bincount(y), np.unique(y), []
    for dominant in classes:
        weights = np.where(y == dominant, 0.75, 0.25 / (len(classes) - 1)) / counts[y] * accepted
        named = np.bincount(nearest, weights, len(sample.classes))[classes]
        results.append(np.mean(np.bincount(y, weights * (y == nearest))[classes] / named.clip(1e-12)))
    return float(np.mean(results))


def caught_at_95(sample, outcomes):
    """With every threshold shifted alike, so that exactly 95% of the known test images are accepted."""
    held = sample.split != TRAIN
    y = sample.y[held]
    test = (sample.split[held] == TEST) & np.isin(y, outcomes[0].class_ids)
    caught = unknown_scores(outcomes, y, "margin")[test] < np.quantile(outcomes[0].margin[test], 0.05)
    return float(np.mean([caught[y[test] == index].mean() for index in np.unique(y[test])]))


BANKS = (("compact", "ridge", False), (VIT_S, "ocsvm", False), (VIT_S, "ocsvm", True))


def default(folder):
    banks(folder, BANKS[:1])


def banks(folder, compared=BANKS):
    rows = []
    for name in ("planktonset22", "chaetoceros", "whoi-gallery"):
        for features, detector, refit in compared:
            _, sample = sample_of(store_of(folder, name, features), features)
            outcomes = outcomes_of(sample, Trial((Settings(detector),), refit_projection=refit))
            average = measure(sample, Cell(), outcomes)[0]
            extra = caught_at_95(sample, outcomes), dominant_precision(sample, outcomes[0])
            rows.append(
                [
                    name,
                    len(outcomes[0].class_ids),
                    detector + ", PCA refitted" * refit,
                    *(average[rate] for rate in RATES),
                    *extra,
                ]
            )
    show("Banks on test images", ["data", "classes", "bank", *RATES, "caught at 95%", "precision at 75%"], rows, ".3f")


def neighbours(folder):
    rows = []
    for features in ("compact", VIT_S):
        store = store_of(folder, "whoi-gallery", features)
        found = planktonray.sql(
            store.location,
            f"SELECT label, vector FROM labels JOIN features USING (image_id) WHERE feature_set = '{features}'",
        )
        labels, x = np.array(found["label"].to_pylist()), np.stack(found["vector"].to_numpy())
        counts = Counter(labels)
        keep = np.array([counts[label] > 1 for label in labels])
        labels, x = labels[keep], x[keep]
        similarities = (z @ z.T - 2 * np.eye(len(z)) for z in (unit_rows(x), unit_rows((x - x.mean(0)) / x.std(0))))
        rows.append(
            [
                features,
                len(labels),
                len(set(labels)),
                *(float((labels[s.argmax(1)] == labels).mean()) for s in similarities),
            ]
        )
    show("Nearest neighbour on whoi-gallery", ["features", "images", "classes", "cosine", "standardised"], rows, ".3f")


@torch.inference_mode()
def reduction(folder):
    """On the validation images of planktonset22, with the classes left out in six folds."""
    store = store_of(folder, "planktonset22")
    ids, sample = sample_of(store)
    used = sample.split != TEST
    ids = [image_id for image_id, use in zip(ids, used, strict=True) if use]
    sample = replace(sample, y=sample.y[used], split=sample.split[used], year=sample.year[used])
    pixels, encoder = dict(Archive(store, store.manifest()).read(ids)), build_encoder("compact")
    tapped = torch.empty(len(ids), 4, 3, 384)
    for indices, tokens in compact.token_batches(
        encoder.embedder, [pixels[image_id] for image_id in ids], encoder.budget.tokens
    ):
        tapped[indices] = taps(encoder.trunk, tokens)
    stored = pool(tapped, *encoder.norm).numpy()
    rows = []
    for name, x in {
        "all four blocks, float32": tapped.flatten(1).numpy(),
        "reduced, float32": stored,
        "reduced, float16": stored.astype(np.float16),
    }.items():
        variant = replace(sample, x=x)
        average = measure(variant, Cell(split=1), outcomes_of(variant, Trial((Settings(),)), 6))[0]
        rows.append([name, x[0].nbytes, average["balanced_point"], average["recall"], average["auroc"]])
    show("What the stored form costs", ["vector", "bytes", "balanced point", "recall", "auroc"], rows, ".3f")


def years(folder):
    if not (folder / "drift").exists():
        generate(folder / "drift", drift=True)
    planktonray.extract(folder / "drift/store", labels=folder / "drift/labels")
    for title, store in (
        ("The demo with drift", folder / "drift/store"),
        ("chaetoceros", store_of(folder, "chaetoceros").location),
    ):
        print(f"\n{title}\n{evaluation_text(planktonray.evaluate(store, across_years=True))}", flush=True)


if __name__ == "__main__":
    with planktonray.session():
        for part in sys.argv[2:] or ("banks", "neighbours", "reduction", "years"):
            globals()[part](Path(sys.argv[1]))
