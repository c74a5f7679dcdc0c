"""Sorting an episode's images into groups of look-alikes."""

import numpy as np

from planktonray.arrays import unit_rows
from planktonray.records import Array

_SAME_GROUP = 0.55  # cosine distance


def look_alike_groups(vectors: Array) -> list[Array]:
    """Indices in groups of look-alikes, the largest first and each with its most typical member first.

    Images that resemble fewer than two others form the last group, which may be empty.
    """
    from scipy.cluster.hierarchy import fcluster, linkage

    if len(vectors) < 3:
        return [np.arange(len(vectors))]
    vectors = unit_rows(vectors)
    numbers = fcluster(linkage(vectors, "average", "cosine").clip(0), _SAME_GROUP, "distance")
    sizes = np.bincount(numbers)
    groups = [np.flatnonzero(numbers == number) for number in np.argsort(-sizes, kind="stable") if sizes[number] >= 3]
    groups = [group[np.argsort(-vectors[group] @ vectors[group].mean(0))] for group in groups]
    return [*groups, np.flatnonzero(sizes[numbers] < 3)]
