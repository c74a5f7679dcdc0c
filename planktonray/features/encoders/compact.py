"""`compact`: a ViT on only those patches of an image that hold the organism."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import groupby

import torch
from torch import Tensor

from planktonray.features.device import Budget, download, upload
from planktonray.features.encoders.fastest import fastest
from planktonray.features.encoders.interface import Encoder, EncoderRequest
from planktonray.features.recipes import parse_spec
from planktonray.features.resize import alike, bicubic, resize
from planktonray.features.vit.backbone import load_backbone
from planktonray.features.vit.model import Embedder, LinearMaker, Trunk, Vit, packed_linear
from planktonray.features.vit.pooling import LEAST_RANGE, pool, taps, tone, used_depth
from planktonray.records import Array, Pixels

_RECIPE = "compact-1"  # part of the fingerprint: change it with anything below that changes vectors
_SMALL_GRID, _LARGE_GRID = 100, 144  # patches
_TOKENS = (40, 48, 56, 64)  # from the small grid to the large one, the class token included


@lru_cache(2**16)
def token_plan(height: int, width: int, patch: int) -> tuple[int, int, int]:
    """Tokens to keep, and the rows and columns of a grid with the image's shape."""
    cells = min(max(height * width / patch**2, _SMALL_GRID), _LARGE_GRID)
    short = max(2, round(math.sqrt(cells * min(height, width) / max(height, width))))
    long = round(cells / short)
    tokens = _TOKENS[round((cells - _SMALL_GRID) / (_LARGE_GRID - _SMALL_GRID) * (len(_TOKENS) - 1))]
    return (tokens, short, long) if height <= width else (tokens, long, short)


def embed(embedder: Embedder, images: Sequence[Pixels], rows: int, columns: int, tokens: int) -> Tensor:
    """Tokens of the patches that differ most from the background, the strongest first."""
    side = embedder.vit.patch
    pixels = resize(images, rows * side, columns * side, bicubic, embedder.device)
    background = pixels[:, :, ::4, ::4].flatten(1).median(1).values
    patches = embedder.patches(pixels.sub_(background[:, None, None, None]))
    # Exact sums and a stable sort make the same choice on every device.
    energy = patches.square().sum(3).double().sum(2)
    kept = energy.sort(dim=1, descending=True, stable=True).indices[:, : tokens - len(embedder.prefix)]
    patches = patches[torch.arange(len(kept), device=kept.device)[:, None], kept]
    contrast = patches.abs().amax((1, 2, 3), keepdim=True).clamp(min=LEAST_RANGE)
    return embedder.tokens(tone(patches, contrast), embedder.positions(rows, columns)[kept])


def token_batches(embedder: Embedder, images: Sequence[Pixels], budget: int) -> Iterator[tuple[list[int], Tensor]]:
    """Batches of about `budget` tokens with the indices of their images."""
    groups = alike(images, lambda height, width: token_plan(height, width, embedder.vit.patch), budget)
    for tokens, same_length in groupby(groups, lambda group: group[0][0]):
        size = max(1, budget // tokens)
        indices: list[int] = []
        held: list[Tensor] = []
        for (_, rows, columns), group in same_length:
            indices += group
            held.append(embed(embedder, [images[index] for index in group], rows, columns, tokens))
            if full := len(indices) - len(indices) % size:
                ready = torch.cat(held)
                yield from ((indices[at : at + size], ready[at : at + size]) for at in range(0, full, size))
                indices, held = indices[full:], [ready[full:]]
        if indices:
            yield indices, torch.cat(held)


class CompactEncoder:
    def __init__(
        self, vit: Vit, device: str = "cpu", dtype: torch.dtype = torch.float32, linear: LinearMaker = packed_linear
    ) -> None:
        self.fingerprint = hashlib.sha256(f"{_RECIPE} {vit.digest}".encode()).hexdigest()[:16]
        self.device = torch.device(device)
        self.embedder = Embedder(vit, self.device)
        self.trunk = Trunk(vit, range(used_depth(vit)), self.device, dtype, linear)
        self.norm = vit.tensors["norm.weight"].to(self.device), vit.tensors["norm.bias"].to(self.device)
        self.budget = Budget(self.device, vit.width)

    @torch.inference_mode()
    def encode(self, images: Sequence[Pixels]) -> Array:
        return download(self.budget.run(lambda: self._encode(images)))

    def _encode(self, images: Sequence[Pixels]) -> Tensor:
        order, vectors = [], []
        for indices, tokens in token_batches(self.embedder, images, self.budget.tokens):
            order += indices
            vectors.append(pool(taps(self.trunk, tokens), *self.norm))
        return torch.cat(vectors)[upload(torch.tensor(order).argsort(), self.device)]


def build(request: EncoderRequest) -> Encoder:
    vit = load_backbone(parse_spec(request.feature_set).model, request.weights)
    return fastest(vit, request.device, partial(CompactEncoder, vit, request.device))
