"""The trainable form of a backbone, and its loss. docs/tuning.md gives the reason for each term."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from planktonray.features.device import Budget, tuning_dtype
from planktonray.features.encoders.tuned import frozen_blocks, run_stem
from planktonray.features.finetune.config import FinetuneConfig
from planktonray.features.vit.backbone import tensors_digest
from planktonray.features.vit.model import Layer, Linear, Trunk, Vit, plain_linear
from planktonray.features.vit.pooling import pool, taps, used_depth
from planktonray.features.vit.pose import SIZE_FEATURES, TOKENS, PoseEmbedder, ReducedImage

_SCALE, _MARGIN, _CENTRE_SHARE, _TEACHER_SHARE, _TEACHER_VIEWS, _SKIP = 12, 0.1, 2, 5, 4, 0.07
_FEW_IMAGES = 2000
_RATE, _RATE_PER_BLOCK, _HEAD_RATE = 4e-3, 0.8, 1e-3


def _block(name: str) -> int | None:
    number = name.partition(".")[0]
    return int(number) if number.isdigit() else None


def _skipping_linear(chance: float, layer: Layer) -> Linear:
    """Stochastic depth: some images skip this branch."""
    linear = plain_linear(layer)

    def apply(x: Tensor, residual: Tensor | None = None) -> Tensor:
        if residual is None:
            return linear(x)
        return torch.addcmul(residual, linear(x), F.dropout(torch.ones_like(residual[:, :1, :1]), chance))

    return apply


class FinetuneModel(nn.Module):
    centre: Tensor
    spread: Tensor

    def __init__(self, base: Vit, config: FinetuneConfig, scenes: bool, device: torch.device) -> None:
        super().__init__()
        depth = used_depth(base)
        # The more labels there are, the less the pretrained vectors have to add.
        self.teacher_share = _TEACHER_SHARE * min(1, (_FEW_IMAGES / config.images) ** 0.5)
        self.teacher_views = max(1, min(_TEACHER_VIEWS, config.views // config.images // 4))
        tensors = {name: tensor for name, tensor in base.tensors.items() if (_block(name) or 0) < depth}
        self.base, self.device = replace(base, tensors=tensors, depth=depth), device
        self.dtype = tuning_dtype(device, base.bf16_safe)
        self.blocks = range(frozen_blocks(depth), depth)
        self.embedder, self.budget = PoseEmbedder(base, device, scenes), Budget(device, base.width)
        self.stem = Trunk(base, range(self.blocks.start), device, self.dtype)
        self.teacher = Trunk(base, self.blocks, device, self.dtype)
        self.norm = base.tensors["norm.weight"].to(device), base.tensors["norm.bias"].to(device)
        self.names = sorted(name for name in tensors if _block(name) in self.blocks)  # loading gives any order
        self.weights = nn.ParameterList(tensors[name].clone() for name in self.names)
        self.size_weight = nn.Parameter(torch.zeros(SIZE_FEATURES, base.width))
        width = pool(torch.zeros(1, 1, 3, base.width, device=device), *self.norm).shape[1]
        self.anchors = nn.Parameter(torch.zeros(int(config.y.max()) + 1, width))
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.to(device)

    def rates(self) -> list[dict[str, Any]]:
        """Relative to each matrix's size, since folding the norms and layer scales in has made those differ."""
        groups: list[dict[str, Any]] = [{"params": [self.size_weight, self.anchors], "peak": _HEAD_RATE}]
        weights = dict(zip(self.names, self.weights, strict=True))
        for name in (name for name in self.names if name.endswith("weight")):
            size, below = self.base.tensors[name].square().mean().sqrt(), self.blocks[-1] - (_block(name) or 0)
            both = [weights[name], weights[name.replace("weight", "bias")]]
            groups.append({"params": both, "peak": _RATE * _RATE_PER_BLOCK**below * float(size)})
        return groups

    @torch.no_grad()
    def pretrained_vectors(self, images: Sequence[ReducedImage]) -> Tensor:
        """The pretrained backbone's mean over several distorted views. Tuned vectors are held near to it."""
        views = [self._vectors(self.teacher, images, 0 * self.size_weight, True) for _ in range(self.teacher_views)]
        return torch.stack(views).mean(0)

    @torch.no_grad()
    def start_from(self, pretrained: Tensor, y: Tensor) -> None:
        """Anchors start at their classes' means, so that the first steps do not tear the backbone apart."""
        self.centre.copy_(pretrained.mean(0))
        self.spread.copy_(pretrained.std(0).clamp(min=1e-4))
        sums = F.one_hot(y, len(self.anchors)).float().T @ self._direction(pretrained)
        self.anchors.copy_(0.64 * F.normalize(sums + 1e-3 * torch.randn_like(sums)))

    def forward(self, images: Sequence[ReducedImage], y: Tensor, pretrained: Tensor) -> Tensor:
        trunk = Trunk(self._vit(), self.blocks, self.device, self.dtype, partial(_skipping_linear, _SKIP))
        tokens, size_features = self.embedder.embed(images, self.budget.tokens, distort=True)
        direction = self._direction(
            pool(taps(trunk, run_stem(self.stem, tokens, size_features, self.size_weight)), *self.norm)
        )
        cosines = direction @ F.normalize(self.anchors).T
        to_anchor, to_pretrained = cosines.gather(1, y[:, None]), (direction * self._direction(pretrained)).sum(1)
        pulls = _CENTRE_SHARE * (1 - to_anchor.mean()) + self.teacher_share * (1 - to_pretrained.mean())
        return F.cross_entropy(_SCALE * (cosines - _MARGIN * F.one_hot(y, len(self.anchors))), y) + pulls

    @torch.no_grad()
    def validate(self, images: Sequence[ReducedImage], y: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's cross-entropy, and whether its nearest anchor is the right one."""
        vectors = self._vectors(
            Trunk(self._vit(), self.blocks, self.device, self.dtype), images, self.size_weight, False
        )
        cosines = self._direction(vectors) @ F.normalize(self.anchors).T
        return F.cross_entropy(_SCALE * cosines, y, reduction="none"), cosines.argmax(1) == y

    def export(self) -> Vit:
        extra = {"facts": self.size_weight, "scenes": torch.tensor([self.embedder.scenes])}
        tensors = {name: tensor.detach().cpu().clone() for name, tensor in (self._vit().tensors | extra).items()}
        return replace(self.base, tensors=tensors, digest=tensors_digest(tensors))

    def _vit(self) -> Vit:
        return replace(self.base, tensors=self.base.tensors | dict(zip(self.names, self.weights, strict=True)))

    def _direction(self, vectors: Tensor) -> Tensor:
        return F.normalize((vectors - self.centre) / self.spread)

    def _vectors(self, trunk: Trunk, images: Sequence[ReducedImage], size_weight: Tensor, distort: bool) -> Tensor:
        size, vectors = self.budget.images(TOKENS), []
        for start in range(0, len(images), size):
            tokens, size_features = self.embedder.embed(images[start : start + size], self.budget.tokens, distort)
            vectors.append(pool(taps(trunk, run_stem(self.stem, tokens, size_features, size_weight)), *self.norm))
        return torch.cat(vectors)
