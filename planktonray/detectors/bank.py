"""A bank: a model with its thresholds, and its form in the store."""

import json
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from planktonray.arrays import flatten_groups, split_groups
from planktonray.detectors.embedding_space import EmbeddingSpace
from planktonray.detectors.interface import Fitted
from planktonray.detectors.model import Model
from planktonray.detectors.sample import TrainingSplit
from planktonray.detectors.thresholds import monitoring_thresholds
from planktonray.errors import InputError
from planktonray.records import Array


@dataclass(frozen=True, eq=False)
class Bank:
    model: Model
    thresholds: Array  # for each class, on the model's scale
    spreads: Array
    space: EmbeddingSpace | None = None  # a stored bank has one

    def margin(self, nearest: Array, scores: Array) -> Array:
        """How far above its class's threshold, in that class's spread. An anomaly is below 0."""
        return ((scores - self.thresholds[nearest]) / self.spreads[nearest]).astype(np.float32)

    def predict(self, x: Array) -> tuple[Array, Array]:
        nearest, scores = self.model.nearest(x)
        return nearest, self.margin(nearest, scores)

    def to_bytes(self) -> bytes:
        fitted = self.model.fitted
        names = _json_array({"detector": self.model.detector, "classes": fitted.classes, "digests": fitted.digests})
        groups = {"bank": {"thresholds": self.thresholds, "spreads": self.spreads, "names": names}}
        groups |= {"shared": fitted.shared} | {str(index): arrays for index, arrays in enumerate(fitted.per_class)}
        if space := self.space:
            groups["likeness"] = space.projection
            groups["exemplars"] = {"ids": _json_array(space.ids), "classes": space.classes, "vectors": space.vectors}
        return safetensors.numpy.save({key: np.ascontiguousarray(a) for key, a in flatten_groups(groups).items()})

    @staticmethod
    def from_bytes(data: bytes) -> "Bank":
        groups = split_groups(safetensors.numpy.load(data))
        own, space = groups["bank"], None
        if exemplars := groups.get("exemplars"):
            ids = json.loads(exemplars["ids"].tobytes())
            space = EmbeddingSpace(groups["likeness"], ids, exemplars["classes"], exemplars["vectors"])
        names = json.loads(own["names"].tobytes())
        per_class = [groups[key] for key in sorted(filter(str.isdigit, groups), key=int)]
        fitted = Fitted(names["classes"], groups["shared"], per_class, names["digests"])
        return Bank(Model(names["detector"], fitted), own["thresholds"], own["spreads"], space)


def _json_array(value: object) -> Array:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def calibrate(model: Model, split: TrainingSplit, accept: float) -> Bank:
    if not len(split.val.rows):
        raise InputError("No labelled image is left to set thresholds on. Label more images.")
    nearest, scores = model.nearest(split.val.x)
    units = model.units
    thresholds, spreads = monitoring_thresholds(nearest, scores / units[nearest], len(units), accept)
    return Bank(model, thresholds * units, spreads * units)
