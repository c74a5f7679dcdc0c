"""A bank: a model with its thresholds, and its form in the store."""

import json
from dataclasses import dataclass, replace

import numpy as np
import safetensors.numpy

from planktonray.arrays import flatten_groups, split_groups
from planktonray.detectors.embedding_space import EmbeddingSpace
from planktonray.detectors.interface import Fitted
from planktonray.detectors.model import BATCH, Model
from planktonray.detectors.probabilities import Calibration, fit_calibration
from planktonray.detectors.sample import TrainingSplit
from planktonray.detectors.settings import KINDS
from planktonray.detectors.sizes import SizeModel, fit_sizes
from planktonray.detectors.thresholds import monitoring_thresholds, typical
from planktonray.errors import InputError
from planktonray.records import Array

_CALIBRATION_IMAGES = 10_000


@dataclass(frozen=True, eq=False)
class Prediction:
    class_scores: Array  # (images, classes)
    nearest: Array
    scores: Array  # of that class, on the model's scale
    margins: Array  # how far above the class's threshold, in its spread; an anomaly is below 0
    log_probabilities: Array | None  # (images, classes), if the bank has a calibration


@dataclass(frozen=True, eq=False)
class Bank:
    model: Model
    thresholds: Array  # for each class, on the model's scale
    spreads: Array
    space: EmbeddingSpace | None = None  # a stored bank has one
    sizes: SizeModel | None = None
    calibration: Calibration | None = None  # a stored bank has one, unless it is from format 1 or 2

    def predict(self, x: Array, sizes: Array) -> Prediction:
        """`sizes` are widths and heights, or NaN."""
        starts = range(0, max(1, len(x)), BATCH)
        parts = [vars(self._predict(x[at : at + BATCH], sizes[at : at + BATCH])) for at in starts]
        held = [name for name, first in parts[0].items() if first is not None]
        return Prediction(**parts[0] | {name: np.concatenate([part[name] for part in parts]) for name in held})

    def _predict(self, x: Array, sizes: Array) -> Prediction:
        terms = self.model.terms(x)
        nearest, scores = _best(terms[0], self.sizes, sizes)
        margins = ((scores - self.thresholds[nearest]) / self.spreads[nearest]).astype(np.float32)
        logs = None
        if self.calibration:
            logs = self.calibration.log_probabilities(self._evidence(terms, sizes)) if len(x) else terms[0]
        return Prediction(terms[0], nearest, scores, margins, logs)

    def ranked(self, prediction: Prediction) -> Array:
        """Each image's classes, the likeliest first."""
        is_posterior = KINDS[self.model.detector].score_name == "posterior"
        logs = prediction.log_probabilities
        return np.argsort(-(prediction.class_scores if logs is None or is_posterior else logs), 1, kind="stable")

    def with_calibration(self, split: TrainingSplit) -> Bank:
        rows = slice(None, None, -(-len(split.val.y) // _CALIBRATION_IMAGES))
        terms = self._evidence(self.model.terms(split.val.x[rows]), split.val.sizes[rows])
        return replace(self, calibration=fit_calibration(terms, split.val.y[rows], np.bincount(split.train.y)))

    def _evidence(self, terms: Array, sizes: Array) -> Array:
        own = np.divide(terms, self.model.units, dtype=np.float32)
        return np.concatenate([own, self.sizes.log_likelihoods(sizes)[None]]) if self.sizes else own

    def to_bytes(self) -> bytes:
        fitted = self.model.fitted
        names = _json_array({"detector": self.model.detector, "classes": fitted.classes, "digests": fitted.digests})
        groups = {"bank": {"thresholds": self.thresholds, "spreads": self.spreads, "names": names}}
        groups |= {"shared": fitted.shared} | {str(index): arrays for index, arrays in enumerate(fitted.per_class)}
        groups |= {name: vars(part) for name in ("sizes", "calibration") if (part := getattr(self, name))}
        if space := self.space:
            groups["likeness"] = space.projection
            groups["exemplars"] = {"ids": _json_array(space.ids), "classes": space.classes, "vectors": space.vectors}
        return safetensors.numpy.save({key: np.ascontiguousarray(a) for key, a in flatten_groups(groups).items()})

    @staticmethod
    def from_bytes(data: bytes) -> Bank:
        groups = split_groups(safetensors.numpy.load(data))
        own, space = groups["bank"], None
        if exemplars := groups.get("exemplars"):
            ids = json.loads(exemplars["ids"].tobytes())
            space = EmbeddingSpace(groups["likeness"], ids, exemplars["classes"], exemplars["vectors"])
        names = json.loads(own["names"].tobytes())
        per_class = [groups[key] for key in sorted(filter(str.isdigit, groups), key=int)]
        fitted = Fitted(names["classes"], groups["shared"], per_class, names["digests"])
        sizes = SizeModel(**groups["sizes"]) if "sizes" in groups else None
        calibration = Calibration(**groups["calibration"]) if "calibration" in groups else None
        return Bank(Model(names["detector"], fitted), own["thresholds"], own["spreads"], space, sizes, calibration)


def _best(scores: Array, model: SizeModel | None, sizes: Array) -> tuple[Array, Array]:
    """The best class, and its score less what an odd size costs."""
    nearest = scores.argmax(1)
    return nearest, scores.max(1) - (model.penalty(sizes, nearest) if model else 0)


def _json_array(value: object) -> Array:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def set_thresholds(model: Model, split: TrainingSplit, accept: float) -> Bank:
    if not len(split.val.rows):
        raise InputError("No labelled image is left to set thresholds on. Label more images.")
    every, sizes = model.scores(split.val.x), None
    if KINDS[model.detector].uses_sizes:
        sizes = fit_sizes(split.train.sizes, split.train.y, typical(every.max(1))[1])
    nearest, scores = _best(every, sizes, split.val.sizes)
    units = model.units
    thresholds, spreads = monitoring_thresholds(nearest, scores / units[nearest], len(units), accept)
    return Bank(model, thresholds * units, spreads * units, sizes=sizes)
