"""The encoder of a tuned backbone."""

import hashlib
from collections import deque
from collections.abc import Sequence

import torch
from torch import Tensor

from planktonray.features.compact import pool, taps
from planktonray.features.device import Budget, download, fast_dtype
from planktonray.features.pose import TOKENS, PoseEmbedder, Specimen, specimen
from planktonray.features.vit import Trunk, Vit
from planktonray.records import Array, Pixels

_RECIPE = "tuned-1"  # part of the fingerprint: change it with anything here or in pose.py that changes vectors


def frozen_blocks(depth: int) -> int:
    """Leaving the first blocks as they are saves time and costs no accuracy."""
    return depth // 5


def enter(stem: Trunk, tokens: Tensor, facts: Tensor, facts_weight: Tensor) -> Tensor:
    """Run the frozen blocks, and add what the image's size and contrast say to every token."""
    if stem.blocks:
        ((tokens, _),) = deque(stem.states(tokens), 1)
    return tokens + (facts @ facts_weight)[:, None].to(tokens.dtype)


class TunedEncoder:
    """Beside a ViT's tensors, `vit` has `facts` and `scenes`."""

    def __init__(self, vit: Vit, device: str = "cpu", dtype: torch.dtype | None = None) -> None:
        self.fingerprint = hashlib.sha256(f"{_RECIPE} {vit.digest}".encode()).hexdigest()[:16]
        self.device = torch.device(device)
        dtype, frozen = dtype or fast_dtype(self.device, vit.steady), frozen_blocks(vit.depth)
        self.embedder = PoseEmbedder(vit, self.device, bool(vit.tensors["scenes"]))
        self.stem = Trunk(vit, range(frozen), self.device, dtype)
        self.trunk = Trunk(vit, range(frozen, vit.depth), self.device, dtype)
        self.facts, *self.norm = (vit.tensors[name].to(self.device) for name in ("facts", "norm.weight", "norm.bias"))
        self.budget = Budget(self.device, vit.width)

    @torch.inference_mode()
    def encode(self, images: Sequence[Pixels]) -> Array:
        specimens = list(map(specimen, images))
        return download(self.budget.run(lambda: self._encode(specimens)))

    def _encode(self, specimens: Sequence[Specimen]) -> Tensor:
        embedded, size = self.embedder.embed(specimens, self.budget.tokens), self.budget.images(TOKENS)
        # Tuning shapes the mean of four blocks. The last two alone then tell unknown classes apart best.
        return torch.cat(
            [
                pool(taps(self.trunk, enter(self.stem, tokens, facts, self.facts), 2), *self.norm)
                for tokens, facts in zip(*(part.split(size) for part in embedded), strict=True)
            ]
        )
