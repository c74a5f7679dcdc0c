"""Pooling over orientations: an organism is the same however it lies, and a ViT does not know that."""

import hashlib
from collections.abc import Sequence

import numpy as np

from planktonray.features.encoders import compact
from planktonray.features.encoders.interface import Encoder, EncoderRequest
from planktonray.records import Array, Pixels


class MeanOfTurns:
    """The mean vector over the four quarter turns, two of them mirrored."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self.fingerprint = hashlib.sha256(f"turns-1 {encoder.fingerprint}".encode()).hexdigest()[:16]

    def encode(self, images: Sequence[Pixels]) -> Array:
        views = ([np.rot90(image[:, ::-1] if turn % 2 else image, turn) for image in images] for turn in range(4))
        return np.mean([self.encoder.encode(view) for view in views], 0)


def build(request: EncoderRequest) -> MeanOfTurns:
    return MeanOfTurns(compact.build(request))
