"""What an encoder is, and how a feature set's name leads to one. Importing this does not import torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pkgutil import resolve_name
from typing import Any, Protocol

import numpy as np

from planktonray.features.recipes import recipe_of
from planktonray.records import Array, Pixels

_KNEE, _LEVELS_PER_UNIT = 1, 30  # 255 levels reach to 34; a value beyond that only costs another bit
_ROUNDED_AT_ONCE = 512


class Encoder(Protocol):
    fingerprint: str

    def encode(self, images: Sequence[Pixels]) -> Array:
        """One float32 row for each image."""


@dataclass(frozen=True)
class EncoderRequest:
    feature_set: str
    device: str
    weights: str | None  # the user's checkpoint, in place of the hub's
    learned: bytes  # the codebook or tuned backbone, of a set that has one
    parameters: Mapping[str, Any]


def build_encoder(
    feature_set: str,
    device: str = "cpu",
    weights: str | None = None,
    learned: bytes = b"",
    parameters: Mapping[str, Any] | None = None,
) -> Encoder:
    """Without `parameters` it takes those of a new set."""
    recipe = recipe_of(feature_set)
    parameters = recipe.parameters if parameters is None else parameters
    encoder = resolve_name(f"{__package__}.{recipe.builder}")(
        EncoderRequest(feature_set, device, weights, learned, parameters)
    )
    return Rounded(encoder) if parameters.get("rounded") else encoder


class Rounded:
    def __init__(self, encoder: Encoder) -> None:
        self.encoder, self.fingerprint = encoder, encoder.fingerprint

    def encode(self, images: Sequence[Pixels]) -> Array:
        return rounded(self.encoder.encode(images))


def rounded(vectors: Array) -> Array:
    """In place, to 255 values, finest near 0, which Parquet's dictionary encoding stores in a byte each."""
    import torch  # NumPy would take as long as a GPU does to make the vectors

    table = torch.from_numpy(_rounding_table())
    for rows in torch.from_numpy(vectors).split(_ROUNDED_AT_ONCE):
        rows[:] = table.index_select(0, rows.half().view(torch.uint16).int().flatten()).view(rows.shape)
    return vectors


@cache
def _rounding_table() -> Array:
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    finite = np.isfinite(halves)
    levels = np.rint(np.arcsinh(np.where(finite, halves, 0).astype(float) / _KNEE) * _LEVELS_PER_UNIT)
    values = _KNEE * np.sinh(levels / _LEVELS_PER_UNIT) + 0.0  # which makes -0 the same as 0
    return np.where(finite, values.clip(-6e4, 6e4), np.nan).astype(np.float16).astype(np.float32)
