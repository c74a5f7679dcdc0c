"""What an encoder is, and how a feature set's name leads to one. Importing this does not import torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Protocol

from planktonray.features.recipes import recipe_of
from planktonray.records import Array, Pixels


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


def build_encoder(feature_set: str, device: str = "cpu", weights: str | None = None, learned: bytes = b"") -> Encoder:
    build = resolve_name(f"{__package__}.{recipe_of(feature_set).builder}")
    return build(EncoderRequest(feature_set, device, weights, learned))
