"""What the three descriptors share: square grey images, the grid of patches and the spatial pyramid."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from planktonray.features.device import upload
from planktonray.records import Pixels

GRID, PATCH = 25, 24  # patches along a side, and pixels along a patch
_FOCUS = 0.25  # of the image's side


def luma(image: Pixels) -> Pixels:
    return np.asarray(Image.fromarray(image).convert("L")) if image.ndim == 3 else image


def squares(images: Sequence[Pixels], side: int, device: torch.device) -> Tensor:
    """(images, side, side) in 8-bit grey. One size for all gives even the smallest image a full grid."""
    resized = [Image.fromarray(luma(image)).resize((side, side), Image.Resampling.BILINEAR) for image in images]
    return upload(torch.from_numpy(np.array(resized)), device)


def quadrants(side: int, device: torch.device) -> Tensor:
    """(side, side) numbers from 0 to 3, row by row. The middle of an odd side goes with the first half."""
    half = (2 * torch.arange(side, device=device) >= side).long()
    return 2 * half[:, None] + half


@cache
def patch_positions(device: torch.device) -> Tensor:
    """(2, patches): x and y, from -0.5 to 0.5."""
    steps = torch.linspace(-0.5, 0.5, GRID)
    return torch.cartesian_prod(steps, steps).flip(1).T.contiguous().to(device)


@cache
def patch_weights(device: torch.device) -> Tensor:
    """(4, patches): each patch's weight in each quadrant. A crop has its subject in the middle, so that counts most."""
    nearness = torch.exp(-patch_positions(device).square().sum(0) / (2 * _FOCUS**2))
    return (F.one_hot(quadrants(GRID, device).flatten(), 4).T * nearness).contiguous()


def pyramid(sums: Tensor) -> Tensor:
    """(images, 4, ...) sums over quadrants to (images, 5, ...), the whole image first."""
    return torch.cat([sums.sum(1, keepdim=True), sums], 1)
