"""The descriptors as encoders, and the learning of their codebooks."""

from collections.abc import Callable, Sequence

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from planktonray.arrays import flatten_groups, split_groups
from planktonray.features.descriptors import fisher, ltp, sparse
from planktonray.features.descriptors.grid import GRID, luma, squares
from planktonray.features.device import Budget, download
from planktonray.features.encoders.interface import EncoderRequest
from planktonray.features.recipes import descriptor_fingerprint
from planktonray.records import Array, Pixels

_COST = {"ltp": 30, "fisher": 100, "sparse": 960}  # the memory that an image needs, in ViT-S tokens
_SAMPLES = {"fisher": 50_000, "sparse": 20_000}  # local descriptors that each scale's codebook learns from
_CPU = torch.device("cpu")


def local_descriptors(recipe: str, scale: int, images: Sequence[Pixels], device: torch.device) -> Tensor:
    """(images, patches, values)."""
    if recipe == "fisher":
        return fisher.local_descriptors(squares(images, fisher.SIDES[scale], device)).mT
    return sparse.local_descriptors(squares(images, ltp.SIDE, device), ltp.BLOCKS[scale])


def learn_scale(recipe: str, scale: int, images: Sequence[Pixels]) -> dict[str, Array]:
    """One scale's part of a codebook, from random patches of these images."""
    random, each = torch.Generator().manual_seed(scale), -(-_SAMPLES[recipe] // len(images))
    samples = [
        local_descriptors(recipe, scale, [image], _CPU)[0, torch.randperm(GRID**2, generator=random)[:each]]
        for image in images
    ]
    book = (fisher if recipe == "fisher" else sparse).learn(torch.cat(samples), random)
    return flatten_groups({scale: {name: np.ascontiguousarray(tensor) for name, tensor in book.items()}})


class DescriptorEncoder:
    def __init__(self, recipe: str, codebook: bytes, device: str) -> None:
        self.recipe, self.device = recipe, torch.device(device)
        self.fingerprint = descriptor_fingerprint(recipe, codebook)
        self.budget = Budget(self.device, 384)
        tensors = safetensors.torch.load(codebook) if codebook else {}
        books = split_groups({key: tensor.to(self.device) for key, tensor in tensors.items()})
        self.coders: list[Callable[[Tensor], Tensor]] = [
            (fisher if recipe == "fisher" else sparse).coder(book) for book in books.values()
        ]

    @torch.inference_mode()
    def encode(self, images: Sequence[Pixels]) -> Array:
        def in_batches() -> Tensor:
            size = self.budget.images(_COST[self.recipe])
            return torch.cat([self._encode(images[start : start + size]) for start in range(0, len(images), size)])

        return download(self.budget.run(in_batches))

    def _encode(self, images: Sequence[Pixels]) -> Tensor:
        if self.recipe == "ltp":
            return ltp.describe(squares(images, ltp.SIDE, self.device))
        scales, images = enumerate(self.coders), list(map(luma, images))
        return torch.cat(
            [code(local_descriptors(self.recipe, scale, images, self.device)) for scale, code in scales], 1
        )


def build(request: EncoderRequest) -> DescriptorEncoder:
    return DescriptorEncoder(request.feature_set, request.learned, request.device)
