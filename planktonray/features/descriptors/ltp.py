"""Multiscale local ternary patterns (Tan and Triggs)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from planktonray.features.descriptors.grid import pyramid, quadrants

THRESHOLD, BLOCKS, BINS = 10, (1, 2, 3), 512
SIDE = 72
_NEIGHBOURS = ((-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1))  # from the highest bit


def ternary_codes(grey: Tensor, block: int) -> Tensor:
    """(images, 2, side, side): which of the eight neighbouring blocks are brighter, and which darker, by THRESHOLD."""
    side, before = grey.shape[1], block + (block - 1) // 2
    edge = (before, 3 * block - 1 - before) * 2
    padded = F.pad(grey, edge, mode="replicate").short()
    span = side + 2 * block
    rows = sum((padded[:, shift : shift + span] for shift in range(1, block)), padded[:, :span])
    sums = sum((rows[:, :, shift : shift + span] for shift in range(1, block)), rows[:, :, :span]).contiguous()
    # With the rows laid end to end, a neighbour is a fixed offset away and every operation runs on long vectors.
    flat, reach = sums.flatten(), block * span + block
    centre = flat[reach:-reach]
    codes = torch.zeros(2, len(flat), dtype=torch.int16, device=grey.device)
    above, below = centre + (THRESHOLD * block**2 - 1), centre - (THRESHOLD * block**2 - 1)
    brighter, darker = codes[:, reach:-reach]
    scratch = torch.empty_like(centre)
    for bit, (down, across) in zip(range(7, -1, -1), _NEIGHBOURS, strict=True):
        neighbour = flat[reach + block * (down * span + across) :][: len(centre)]
        brighter.add_(torch.gt(neighbour, above, out=scratch), alpha=1 << bit)
        darker.add_(torch.lt(neighbour, below, out=scratch), alpha=1 << bit)
    return codes.view(2, *sums.shape)[:, :, block:-block, block:-block].transpose(0, 1)


def histograms(codes: Tensor, regions: Tensor, count: int) -> Tensor:
    """(images, count, BINS). `regions` gives each pixel's region."""
    kind = torch.int16 if len(codes) * count * BINS <= 2**15 else torch.int32
    starts = torch.arange(0, len(codes) * count * BINS, count * BINS, dtype=kind, device=codes.device)
    halves = torch.stack([regions * BINS, regions * BINS + BINS // 2]).to(kind)
    bins = (codes + halves).add_(starts[:, None, None, None])
    return torch.bincount(bins.flatten(), minlength=len(codes) * count * BINS).view(-1, count, BINS).float()


def describe(grey: Tensor) -> Tensor:
    """(images, 7680): by block size, window, brighter or darker, and code."""
    regions = quadrants(grey.shape[1], grey.device)
    counts = torch.stack([pyramid(histograms(ternary_codes(grey, block), regions, 4)) for block in BLOCKS], 1)
    # The square root keeps the commonest codes from drowning the rest.
    return (counts / counts.sum(3, keepdim=True)).sqrt_().flatten(1)
