"""Stores of real vectors under new ids and dates, written through the store's own writer. They have no pixels."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa

import planktonray
from benchmarks.planktonset import pictures, write_labelled_set
from benchmarks.stores import WIDTH, extended
from planktonray.cluster.gpus import device_for, has_own_gpu
from planktonray.features.encoders.interface import build_encoder
from planktonray.pipeline.feature_sets import encoder_factory
from planktonray.pipeline.vectors import vector_column
from planktonray.store.manifest import FeatureSet
from planktonray.store.schemas import SCHEMAS, rows_to_table
from planktonray.store.storage import Store, new_id
from planktonray.store.writer import now, writing

START = datetime(2024, 1, 1, 12)


@dataclass(frozen=True, eq=False)
class Vectors:
    x: np.ndarray
    y: np.ndarray
    sizes: np.ndarray
    classes: np.ndarray


def _device():
    return device_for(has_own_gpu())


def _encoded(encoder):
    images = [one.pixels for one in pictures()]
    return np.concatenate([encoder.encode(images[at : at + 512]) for at in range(0, len(images), 512)], dtype="f2")


def planktonset_vectors(work):
    if not (path := work / "planktonset99.npz").exists():
        x = _encoded(build_encoder("compact", _device()))
        classes, y = np.unique([one.label for one in pictures()], return_inverse=True)
        np.savez(path, x=x, y=y, sizes=[one.pixels.shape[::-1] for one in pictures()], classes=classes)
    return Vectors(**np.load(path))


def tuned_vectors(work, rows):
    """The same images under a backbone that was tuned on some of them. Zeros make up the width."""
    frozen = planktonset_vectors(work)
    if not (path := work / "planktonset99-tuned.npy").exists():
        labels = write_labelled_set(work / "tuning.zip", [pictures()[row] for row in rows])
        planktonray.tune(work / "tuned", "tuned", labels=labels)
        store = Store(work / "tuned")
        np.save(path, _encoded(encoder_factory(store, store.manifest(), "tuned", None).build(_device())))
    x = np.load(path)
    return replace(frozen, x=np.pad(x, ((0, 0), (0, WIDTH - x.shape[1]))))


def write_days(folder, instrument, days, first=0):
    """`days` yields vectors and sizes, for a bin each. Returns the ids."""
    ids = []
    with writing(Store(folder), create=True) as writer:
        held, bins = [], []
        for number, (x, sizes) in enumerate(days, first):
            time = START + timedelta(days=number)
            keys = {"bin_id": f"D{time:%Y%m%dT%H%M%S}_IFCB{instrument:03d}", "time": time, "year": time.year}
            keys |= {"instrument": f"IFCB{instrument}"}
            own = [f"{keys['bin_id']}_{roi:05d}" for roi in range(1, len(x) + 1)]
            shared = rows_to_table("bins", [keys]).select(list(keys)).take(np.zeros(len(x), int))
            if held and (sum(len(one[1]) for one in held) + len(x) > 125_000 or bins[-1]["year"] != time.year):
                _write(writer, held, bins[-1]["year"])
            held.append((shared.add_column(0, "image_id", [own]), x, sizes))
            bins.append(keys | {"images": len(x), "ml_analyzed": 4.5, "status": "done", "feature_sets": ["compact"]})
            ids += own if len(ids) < 2_000_000 else []
        _write(writer, held, bins[-1]["year"])
        writer.upsert_bins(rows_to_table("bins", [row | {"source": "", "digest": "generated"} for row in bins]))
        writer.update(feature_sets={"compact": FeatureSet("generated", WIDTH)})
    return np.array(ids)


def _write(writer, held, year):
    shared, x, sizes = zip(*held, strict=True)
    shared, (width, height) = pa.concat_tables(shared), np.concatenate(sizes).astype(np.int32).T
    vector = vector_column(np.concatenate(x), is_rounded=False)
    rows = extended(shared, feature_set="compact", archive=True, digest=pa.scalar(None, pa.string()), vector=vector)
    writer.append("features", rows, owner="compact", year=year, part=new_id(), raw=True)
    rows = extended(shared, roi=pa.scalar(1, pa.int32()), width=width, height=height, source="")
    writer.append("images", rows, year=year, raw=True)
    held.clear()


def write_labels(folder, ids, names):
    rows = [
        {"image_id": one, "label": name, "origin": "generated", "bin_id": one[:-6], "recorded": now()}
        for one, name in zip(ids.tolist(), names.tolist(), strict=True)
    ]
    with writing(Store(folder)) as writer:
        writer.append("label_imports", pa.Table.from_pylist(rows, SCHEMAS["label_imports"]))


class Gaussians:
    """A normal distribution for each class, with its own covariance and a tenth of the pooled one."""

    def __init__(self, real, axes=192):
        x = real.x.astype(np.float32)
        self.means = np.stack([x[real.y == index].mean(0) for index in range(len(real.classes))])
        residuals = x - self.means[real.y]
        self.axes = np.linalg.eigh(residuals.T @ residuals)[1][:, -axes:]
        z = residuals @ self.axes
        self.rest = (residuals - z @ self.axes.T).std(0)
        moments = (
            z[real.y == index].T @ z[real.y == index] / (real.y == index).sum() for index in range(len(self.means))
        )
        self.roots = [np.linalg.cholesky(0.9 * own + 0.1 * z.T @ z / len(z)).astype(np.float32) for own in moments]
        self.noise = self.rest * np.random.default_rng(0).standard_normal((4099, WIDTH), np.float32)

    def draw(self, y, random):
        z = random.standard_normal((len(y), len(self.roots[0])), np.float32)
        for index in np.unique(y):
            z[y == index] = z[y == index] @ self.roots[index].T
        x = z @ self.axes.T
        x += self.means[y]
        x += self.noise[random.integers(len(self.noise), size=len(y))]
        return x.astype(np.float16), np.full((len(y), 2), 50)
