"""A small space in which images are compared with each other, and some labelled images in it."""

from dataclasses import dataclass

import numpy as np

from planktonray.detectors.projection import fit_projection, project, standardise
from planktonray.detectors.sample import Arrays, TrainingSplit
from planktonray.records import Array

_COMPONENTS, _EXEMPLARS, _FITTED_ROWS = 128, 2000, 10_000
_MOST_DEVIATIONS = 50


@dataclass(frozen=True, eq=False)
class EmbeddingSpace:
    projection: Arrays
    ids: list[str]  # of the exemplars
    classes: Array
    vectors: Array

    def transform(self, x: Array) -> Array:
        """A value that hardly varies among the labelled images must not swamp the rest, or overflow float16."""
        parts = (standardise(self.projection, part) for part in np.array_split(x, len(x) // 8192 + 1))
        return np.concatenate(
            [part.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS) @ self.projection["axes"] for part in parts]
        )


def fit_space(split: TrainingSplit, ids: list[str]) -> EmbeddingSpace:
    """`ids` are those of the whole sample."""
    train, x = split.train, split.train.sample.x
    projection = fit_projection(x[train.rows[:: -(-len(train.rows) // _FITTED_ROWS)]].astype(np.float32), _COMPONENTS)
    each = max(6, _EXEMPLARS // len(split.class_ids))
    members = (np.flatnonzero(train.y == index) for index in range(len(split.class_ids)))
    chosen = np.concatenate([group[:: -(-len(group) // each)] for group in members])
    vectors = project(projection, x[train.rows[chosen]].astype(np.float32)).astype(np.float16)
    return EmbeddingSpace(projection, [ids[row] for row in train.rows[chosen]], train.y[chosen], vectors)
