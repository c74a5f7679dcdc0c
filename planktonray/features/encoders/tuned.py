"""The encoder of a tuned backbone."""

import hashlib
from collections import deque
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from planktonray.features.device import Budget, download
from planktonray.features.encoders.fastest import fastest
from planktonray.features.encoders.interface import Encoder, EncoderRequest
from planktonray.features.vit.model import LinearMaker, Trunk, Vit, packed_linear
from planktonray.features.vit.pooling import pool, taps
from planktonray.features.vit.pose import TOKENS, PoseEmbedder, ReducedImage, reduce_image
from planktonray.records import Array, Pixels

_RECIPE = "tuned-1"  # part of the fingerprint: change it with anything here or in pose.py that changes vectors


def frozen_blocks(depth: int) -> int:
    """Leaving the first blocks as they are saves time and costs no accuracy."""
    return depth // 5


def run_stem(stem: Trunk, tokens: Tensor, size_features: Tensor, size_weight: Tensor) -> Tensor:
    """Run the frozen blocks, and add what the image's size and contrast say to every token."""
    if stem.blocks:
        ((tokens, _),) = deque(stem.states(tokens), 1)
    return tokens + (size_features @ size_weight)[:, None].to(tokens.dtype)


class TunedEncoder:
    """Beside a ViT's tensors, `vit` has `facts`, the weights of the size features, and `scenes`."""

    def __init__(
        self, vit: Vit, device: str = "cpu", dtype: torch.dtype = torch.float32, linear: LinearMaker = packed_linear
    ) -> None:
        self.fingerprint = hashlib.sha256(f"{_RECIPE} {vit.digest}".encode()).hexdigest()[:16]
        self.device = torch.device(device)
        frozen = frozen_blocks(vit.depth)
        self.embedder = PoseEmbedder(vit, self.device, bool(vit.tensors["scenes"]))
        self.stem = Trunk(vit, range(frozen), self.device, dtype, linear)
        self.trunk = Trunk(vit, range(frozen, vit.depth), self.device, dtype, linear)
        self.size_weight, *self.norm = (
            vit.tensors[name].to(self.device) for name in ("facts", "norm.weight", "norm.bias")
        )
        self.budget = Budget(self.device, vit.width)

    @torch.inference_mode()
    def encode(self, images: Sequence[Pixels]) -> Array:
        reduced = list(map(reduce_image, images))
        return download(self.budget.run(lambda: self._encode(reduced)))

    def _encode(self, images: Sequence[ReducedImage]) -> Tensor:
        embedded, size = self.embedder.embed(images, self.budget.tokens), self.budget.images(TOKENS)
        # Tuning shapes the mean of four blocks. The last two alone then tell unknown classes apart best.
        return torch.cat(
            [
                pool(taps(self.trunk, run_stem(self.stem, tokens, size_features, self.size_weight), 2), *self.norm)
                for tokens, size_features in zip(*(part.split(size) for part in embedded), strict=True)
            ]
        )


def build(request: EncoderRequest) -> Encoder:
    vit = Vit.from_bytes(request.learned)
    return fastest(vit, request.device, partial(TunedEncoder, vit, request.device))
