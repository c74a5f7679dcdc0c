"""Dense SIFT on the grid of patches, as two matrix products. It equals VLFeat's with a Gaussian window."""

import math
from functools import cache

import torch
from torch import Tensor

from planktonray.features.descriptors.grid import GRID, PATCH
from planktonray.features.device import product

_CELLS, _DIRECTIONS, _CLAMP = 4, 8, 0.2


def dense_sift(grey: Tensor) -> Tensor:
    """(images, 128, patches): by cell row, cell column and direction. The patches reach from edge to edge."""
    count, side, _ = grey.shape
    # Transposed, so that each of the two products sums over the last axis.
    across, down = torch.gradient(grey.mT.contiguous().float(), dim=(1, 2))
    angle = torch.atan2(down, across).mul_(_DIRECTIONS / (2 * math.pi)).add_(_DIRECTIONS)
    lower, length = angle.long(), torch.hypot(down, across)
    upper_share = angle.frac_().mul_(length)
    planes = length.new_zeros(count, _DIRECTIONS, side, side)
    planes.scatter_(1, (lower & 7)[:, None], length.sub_(upper_share)[:, None])
    planes.scatter_(1, (lower + 1 & 7)[:, None], upper_share[:, None])
    weights = _cell_weights(side, grey.device)
    cells = product(product(weights, planes.view(-1, side)).view(-1, side), weights)
    cells = cells.view(_CELLS, GRID, count, _DIRECTIONS, _CELLS, GRID)
    sift = cells.permute(2, 0, 4, 3, 1, 5).reshape(count, -1, GRID**2)
    return _unit(_unit(sift).clamp_(max=_CLAMP))


def _unit(sift: Tensor) -> Tensor:
    return sift.mul_((sift * sift).sum(1, keepdim=True).add_(1e-12).rsqrt_())


@cache
def _cell_weights(side: int, device: torch.device) -> Tensor:
    """(cells x patches, side): what each row of pixels gives to each row of cells. The edge pixels repeat."""
    size, step = PATCH // _CELLS, (side - PATCH) // (GRID - 1)
    cell, offset = torch.arange(_CELLS)[:, None, None], torch.arange(1 - size, size)
    from_centre = size * (cell - (_CELLS - 1) / 2) + offset
    share = (1 - offset.abs() / size) * torch.exp(-((from_centre / (2 * size)) ** 2) / 2)
    pixel = (size // 2 + size * cell + step * torch.arange(GRID)[:, None] + offset).clamp(0, side - 1)
    return torch.zeros(_CELLS, GRID, side).scatter_add_(2, pixel, share.expand(-1, GRID, -1)).flatten(0, 1).to(device)
