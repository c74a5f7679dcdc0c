"""A bank: a model with its thresholds, and its form in the store."""

import json
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from planktonray.detectors.likeness import Likeness
from planktonray.detectors.model import Model
from planktonray.detectors.sample import Arrays, Lesson
from planktonray.detectors.thresholds import monitoring_thresholds
from planktonray.errors import InputError
from planktonray.records import Array


@dataclass(frozen=True, eq=False)
class Bank:
    model: Model
    thresholds: Array  # for each class, on the model's scale
    spreads: Array
    likeness: Likeness | None = None  # a stored bank has one

    def margin(self, nearest: Array, scores: Array) -> Array:
        """How far above its class's threshold, in that class's spread. An anomaly is below 0."""
        return ((scores - self.thresholds[nearest]) / self.spreads[nearest]).astype(np.float32)

    def judge(self, x: Array) -> tuple[Array, Array]:
        nearest, scores = self.model.nearest(x)
        return nearest, self.margin(nearest, scores)

    def to_bytes(self) -> bytes:
        model = self.model
        groups = {"bank": {"thresholds": self.thresholds, "spreads": self.spreads}, "shared": model.shared}
        groups |= {str(index): arrays for index, arrays in enumerate(model.per_class)}
        names = json.dumps({"detector": model.detector, "classes": model.classes, "digests": model.digests})
        groups["bank"]["names"] = np.frombuffer(names.encode(), np.uint8)
        if likeness := self.likeness:
            ids = np.frombuffer(json.dumps(likeness.ids).encode(), np.uint8)
            groups["likeness"] = likeness.projection
            groups["exemplars"] = {"ids": ids, "classes": likeness.classes, "vectors": likeness.vectors}
        return safetensors.numpy.save(
            {
                f"{group}/{name}": np.ascontiguousarray(array)
                for group, arrays in groups.items()
                for name, array in arrays.items()
            }
        )

    @staticmethod
    def from_bytes(data: bytes) -> "Bank":
        groups: dict[str, Arrays] = {}
        for key, array in safetensors.numpy.load(data).items():
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = array
        own, shared = groups.pop("bank"), groups.pop("shared")
        likeness = None
        if exemplars := groups.pop("exemplars", None):
            ids = json.loads(exemplars["ids"].tobytes())
            likeness = Likeness(groups.pop("likeness"), ids, exemplars["classes"], exemplars["vectors"])
        per_class = [groups[str(index)] for index in range(len(groups))]
        model = Model(shared=shared, per_class=per_class, **json.loads(own["names"].tobytes()))
        return Bank(model, own["thresholds"], own["spreads"], likeness)


def calibrate(model: Model, lesson: Lesson, accept: float) -> Bank:
    if not len(lesson.val.rows):
        raise InputError("No labelled image is left to set thresholds on. Label more images.")
    nearest, scores = model.nearest(lesson.val.x)
    units = model.units
    thresholds, spreads = monitoring_thresholds(nearest, scores / units[nearest], len(units), accept)
    return Bank(model, thresholds * units, spreads * units)
