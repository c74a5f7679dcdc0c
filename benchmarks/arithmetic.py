"""What the fast path costs in accuracy: python -m benchmarks.arithmetic WORK_FOLDER

`plain` is float32 with all tokens, stored as float16. `default` has 8-bit products, fewer tokens and rounded vectors.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from benchmarks.common import WITHHELD, show
from benchmarks.planktonset import pictures
from benchmarks.remembering import key_of, remembered_vectors
from planktonray.detectors.bank import set_thresholds
from planktonray.detectors.measuring.metrics import auroc
from planktonray.detectors.model import fit_models
from planktonray.detectors.sample import TEST, TRAIN, VAL, Sample, training_split
from planktonray.detectors.settings import Settings
from planktonray.features.encoders.compact import CompactEncoder
from planktonray.features.encoders.interface import build_encoder
from planktonray.features.recipes import RECIPES
from planktonray.features.vit.backbone import load_backbone
from planktonray.records import serial_map


def as_nanoplankton(pixels, random):
    """A few patches across, on an IFCB's noisy ground. No labelled set of such images was at hand."""
    image, factor = Image.fromarray(pixels), (max(pixels.shape) / 70) ** 0.4 * 40 / max(pixels.shape)
    image = image.resize([max(4, round(side * factor)) for side in image.size], Image.Resampling.LANCZOS)
    ground = Image.new("L", (image.width + 36, image.height + 16), 255)
    ground.paste(image, (18, 8))
    light = np.asarray(ground.filter(ImageFilter.GaussianBlur(0.5))) / 255
    return (70 + 130 * light + random.normal(0, 2.5, light.shape)).clip(0, 255).astype(np.uint8)


def encoded(work, name, images):
    """Both kinds of vector."""
    if not (path := work / f"arithmetic-{name}.npy").exists():
        plain, default = CompactEncoder(load_backbone(RECIPES["compact"].default_model, None)), build_encoder("compact")
        known = remembered_vectors(work / "vectors.sqlite")
        x = np.empty((2, len(images), 1024), np.float16)
        for start in range(0, len(images), 256):
            some = images[start : start + 256]
            held = [np.frombuffer(known[key], np.float16) for key in map(key_of, some) if key in known]
            x[:, start : start + 256] = held if len(held) == len(some) else plain.encode(some), default.encode(some)
        np.save(path, x)
    return np.load(path)


def a_third(one, seed):
    return one.lot(f"test {seed}") < 1 / 3


def splits(chosen, x, is_test, count, images=None):
    sizes = np.array([image.shape[1::-1] for image in images or (one.pixels for one in chosen)], float)
    classes, y = np.unique([one.label for one in chosen], return_inverse=True)
    for seed in range(200, 200 + count):
        split = [TEST if is_test(one, seed) else VAL if one.lot(seed) < 0.2 else TRAIN for one in chosen]
        yield Sample(x, y, np.array(split), 0 * y, list(classes), sizes=sizes)


def samples(work, name, chosen, is_test, images=None):
    """Many splits, since one split's figures move by more than is sought."""
    plain, default = encoded(work, name, images or [one.pixels for one in chosen])
    for sample in splits(chosen, plain, is_test, min(40, 40_000 // len(chosen)), images):
        mixed = np.where((sample.split == TEST)[:, None], default, plain)
        yield sample, replace(sample, x=default), replace(sample, x=mixed)


def figures(sample, withheld=()):
    unknown = np.isin(sample.y, [sample.classes.index(name) for name in withheld])
    split, test = training_split(sample, without=np.unique(sample.y[unknown])), sample.split == TEST
    bank = set_thresholds(fit_models(split, [Settings()], serial_map)[0], split, Settings().accept)
    found, known = bank.predict(sample.x[test], sample.sizes[test]), np.isin(sample.y[test], split.class_ids)
    right = (split.class_ids[found.nearest] == sample.y[test])[known]
    apart = auroc(found.scores[known], found.scores[unknown[test]]) if withheld else np.nan
    return right.mean(), (found.margins[known] >= 0).mean(), apart


def main(work):
    work.mkdir(parents=True, exist_ok=True)
    many = [one for one in pictures() if one.is_test or one.lot("labelled") < 0.15]
    few, gallery, random = pictures("planktonset22")[::2], pictures("whoi-gallery"), np.random.default_rng(1)
    shrunken = [as_nanoplankton(one.pixels, random) for one in few[::2]]

    rows = []
    for name, withheld, given in (
        ("planktonset99", (), (many, lambda one, seed: one.is_test)),
        ("planktonset22", WITHHELD, (few, a_third)),
        ("whoi-gallery", (), (gallery, a_third)),
        ("shrunken", WITHHELD, (few[::2], a_third, shrunken)),
    ):
        found = np.array([[figures(one, withheld) for one in three] for three in samples(work, name, *given)])
        means = np.column_stack([found.mean(0), (found - found[:, :1]).std(0)[:, 0] / len(found) ** 0.5])
        kinds = ("plain", "default", "default, under a plain bank")
        rows += [[name, kind, *map(float, own)] for kind, own in zip(kinds, means, strict=True)]
    show(
        "Means over the splits",
        ["data", "vectors", "top-1", "accepted", "AUROC of the withheld", "top-1's error"],
        rows,
        ".4f",
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
