"""Array helpers that several packages share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray


def unit_rows(x: NDArray[Any], in_place: bool = False) -> NDArray[Any]:
    """Rows of length 1, in float32 unless `in_place`."""
    x = x if in_place else x.astype(np.float32)
    x /= np.sqrt(squared_lengths(x)).clip(1e-12)[:, None]
    return x


def squared_lengths(x: NDArray[Any]) -> NDArray[Any]:
    return np.einsum("ij,ij->i", x, x)


def squared_distances(x: NDArray[Any], points: NDArray[Any]) -> NDArray[Any]:
    """(rows, points). Rounding can make one slightly negative."""
    return squared_lengths(x)[:, None] + (points**2).sum(1) - 2 * x @ points.T


def gaussian_kernel(a: NDArray[Any], b: NDArray[Any], gamma: float) -> NDArray[Any]:
    """Between rows of length 1."""
    kernel = (gamma * a) @ b.T
    kernel -= gamma
    return np.exp(kernel, out=kernel)


def flatten_groups[T](groups: Mapping[Any, Mapping[str, T]]) -> dict[str, T]:
    """Under the keys `group/name`, since a safetensors file has no nesting."""
    return {f"{group}/{name}": value for group, members in groups.items() for name, value in members.items()}


def split_groups[T](flat: Mapping[str, T], separator: str = "/") -> dict[str, dict[str, T]]:
    groups: dict[str, dict[str, T]] = {}
    for key, value in sorted(flat.items()):
        group, _, name = key.partition(separator)
        groups.setdefault(group, {})[name] = value
    return groups


def nearest_rows(queries: NDArray[Any], rows: NDArray[Any], count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Among rows of length 1: the distances to each query's nearest, and their numbers. Fewer if there are no more."""
    count, step = min(count, len(rows)), max(64, 2**23 // len(rows))
    blocks = -(-len(rows) // 32)
    cosines = np.full((min(step, len(queries)), 32 * blocks), -3, np.float32)
    best, numbers = np.empty((len(queries), count), np.float32), np.empty((len(queries), count), int)
    for start in range(0, len(queries), step):
        own = cosines[: len(part := queries[start : start + step])]
        np.matmul(part, rows.T, out=own[:, : len(rows)])
        # The nearest rows lie in the blocks with the highest maxima, which are far fewer to sort.
        kept = min(count, blocks)
        best_blocks = own.reshape(len(own), 32, blocks).max(1).argpartition(-kept)[:, -kept:]
        candidates = (best_blocks[:, None] + blocks * np.arange(32)[:, None]).reshape(len(own), -1)
        values = np.take_along_axis(own, candidates, 1)
        top = values.argpartition(-count)[:, -count:]
        order = np.take_along_axis(top, np.argsort(-np.take_along_axis(values, top, 1), 1), 1)
        best[start : start + step] = np.take_along_axis(values, order, 1)
        numbers[start : start + step] = np.take_along_axis(candidates, order, 1)
    return np.sqrt((2 - 2 * best).clip(0)), numbers


def quantised(x: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """A byte for each value, and the factor that restores each row."""
    factors = np.abs(x).max(1).clip(1e-12) / 127
    return np.rint(x / factors[:, None]).astype(np.int8), factors.astype(np.float32)
