"""`compact`: a ViT on only those patches of an image that hold the organism."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from planktonray.features.device import Budget, download, upload
from planktonray.features.encoders.fastest import fastest
from planktonray.features.encoders.interface import Encoder, EncoderRequest
from planktonray.features.recipes import parse_spec
from planktonray.features.resize import alike, bicubic, resize
from planktonray.features.vit.backbone import load_backbone
from planktonray.features.vit.model import Embedder, LinearMaker, Trunk, Vit, packed_linear
from planktonray.features.vit.pooling import LEAST_RANGE, USUAL_TOKENS, pool, taps, tone, used_depth
from planktonray.records import Array, Pixels

_RECIPE = "compact-1"  # part of the fingerprint: change it with anything below that changes vectors
_SMALL_GRID, _LARGE_GRID = 100, 144  # patches
_TOKENS = (USUAL_TOKENS, 48, 56, 64)  # from the small grid to the large one, the class token included
_ABOVE_NOISE = 6.25  # a patch with less than this times the ground's energy holds nothing
_BATCHES_AT_ONCE = 8
Group = tuple[tuple[int, ...], list[int]]  # a plan, and the indices of some images that have it


@lru_cache(2**16)
def token_plan(height: int, width: int, patch: int) -> tuple[int, int, int]:
    """Tokens to keep, and the rows and columns of a grid with the image's shape."""
    cells = min(max(height * width / patch**2, _SMALL_GRID), _LARGE_GRID)
    short = max(2, round(math.sqrt(cells * min(height, width) / max(height, width))))
    long = round(cells / short)
    tokens = _TOKENS[round((cells - _SMALL_GRID) / (_LARGE_GRID - _SMALL_GRID) * (len(_TOKENS) - 1))]
    return (tokens, short, long) if height <= width else (tokens, long, short)


def embed(
    embedder: Embedder, images: Sequence[Pixels], plan: tuple[int, ...], fewer_tokens: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """Tokens of the patches that differ most from the background, strongest first, and how many each image needs."""
    (tokens, rows, columns), side, prefix = plan, embedder.vit.patch, len(embedder.prefix)
    pixels = resize(images, rows * side, columns * side, bicubic, embedder.device)
    background = pixels[:, :, ::4, ::4].flatten(1).median(1).values
    patches = embedder.patches(pixels.sub_(background[:, None, None, None]))
    # Exact sums and a stable sort make the same choice on every device.
    energy, order = patches.square().sum(3).double().sum(2).sort(dim=1, descending=True, stable=True)
    kept, noise = order[:, : tokens - prefix], energy[:, 2 * energy.shape[1] // 3]
    needed = torch.full_like(order[:, 0], tokens)
    has_ground = energy[:, 0] > 2 * _ABOVE_NOISE * noise  # which an organism that fills its image has not
    for count in sorted(fewer_tokens, reverse=True) if tokens == _TOKENS[0] else ():
        needed.masked_fill_(has_ground & (energy[:, count - prefix - 1] < _ABOVE_NOISE * noise), count)
    patches = patches[torch.arange(len(kept), device=kept.device)[:, None], kept]
    contrast = patches.abs().amax((1, 2, 3), keepdim=True).clamp(min=LEAST_RANGE)
    return embedder.tokens(tone(patches, contrast), embedder.positions(rows, columns)[kept]), needed


def token_batches(
    embedder: Embedder, images: Sequence[Pixels], budget: int, fewer_tokens: Sequence[int] = ()
) -> Iterator[tuple[list[int], Tensor]]:
    """Batches of about `budget` tokens with the indices of their images."""
    groups = alike(images, lambda height, width: token_plan(height, width, embedder.vit.patch), budget)
    for planned, same_plan in groupby(groups, lambda group: group[0][0]):
        # Many at once, since a GPU must pause to tell how many tokens they need.
        for some in _up_to(same_plan, _BATCHES_AT_ONCE * budget // planned):
            indices = np.concatenate([group for _, group in some])
            embedded = (embed(embedder, [images[at] for at in group], plan, fewer_tokens) for plan, group in some)
            tokens, needed = map(torch.cat, zip(*embedded, strict=True))
            lengths = download(needed)
            for length in np.unique(lengths).tolist():
                own = np.flatnonzero(lengths == length)
                for batch in np.array_split(own, -(-len(own) // max(1, budget // length))):
                    yield indices[batch].tolist(), tokens[upload(torch.from_numpy(batch), tokens.device), :length]


def _up_to(groups: Iterable[Group], images: int) -> Iterator[list[Group]]:
    held: list[Group] = []
    for group in groups:
        held.append(group)
        if sum(len(indices) for _, indices in held) >= images:
            yield held
            held = []
    if held:
        yield held


class CompactEncoder:
    def __init__(
        self,
        vit: Vit,
        device: str = "cpu",
        dtype: torch.dtype = torch.float32,
        linear: LinearMaker = packed_linear,
        fewer_tokens: Sequence[int] = (),
    ) -> None:
        recipe = " ".join(map(str, (_RECIPE, *fewer_tokens, vit.digest)))
        self.fingerprint, self.fewer_tokens = hashlib.sha256(recipe.encode()).hexdigest()[:16], fewer_tokens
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
        for indices, tokens in token_batches(self.embedder, images, self.budget.tokens, self.fewer_tokens):
            order += indices
            vectors.append(pool(taps(self.trunk, tokens), *self.norm))
        return torch.cat(vectors)[upload(torch.tensor(order).argsort(), self.device)]


def build(request: EncoderRequest) -> Encoder:
    vit = load_backbone(parse_spec(request.feature_set).model, request.weights)
    fewer_tokens = request.parameters.get("fewer_tokens", ())
    return fastest(
        vit, request.device, partial(CompactEncoder, vit, request.device, fewer_tokens=fewer_tokens), *fewer_tokens
    )
