"""What `compact` and tuned sets share: the tone of their patches, their depth and the pooling of their tokens."""

from itertools import islice

import torch
from torch import Tensor

from planktonray.features.vit.model import Trunk, Vit

# A change to any of these changes the vectors of both recipes.
_BACKGROUND, _CONTRAST = 0.75, 0.7
LEAST_RANGE = 16  # grey levels; fainter images are not stretched further
USUAL_TOKENS = 40
_TAPS = 4  # last blocks whose tokens are pooled
_CORE_CHANNELS = 256  # brings a ViT-S vector to 1,024 values


def used_depth(vit: Vit) -> int:
    """The last sixth of a pretrained ViT serves its own task more than ours."""
    return round(vit.depth * 5 / 6)


def tone(differences: Tensor, contrast: Tensor | float = 1) -> Tensor:
    """Differences from the background, the strongest of which is `contrast`, as pixels on a standard ground."""
    return differences * (_CONTRAST / contrast) + _BACKGROUND


def taps(trunk: Trunk, tokens: Tensor, blocks: int = _TAPS) -> Tensor:
    """(images, blocks, 3, width): the class token, the mean patch, and the mean of the stronger half."""
    prefix = len(trunk.vit.tensors["prefix"])
    half = prefix + (max(tokens.shape[1], USUAL_TOKENS) - prefix + 1) // 2  # leaving out noise does not move it
    pooled = []
    for _, state in islice(trunk.states(tokens), max(0, len(trunk.blocks) - blocks), None):
        x = state.float()
        pooled.append(torch.stack([x[:, 0], x[:, prefix:].mean(1), x[:, prefix:half].mean(1)], 1))
    return torch.stack(pooled, 1)


def pool(tapped: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    """Averaging over blocks and cutting the third part are the fixed reduction that keeps the store small."""
    return (tapped.mean(1) * gain + shift).flatten(1)[:, : 2 * len(gain) + _CORE_CHANNELS]
