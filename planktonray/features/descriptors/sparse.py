"""Sparse codes of dense LTP patches, pooled by their p-norm."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from planktonray.features.descriptors.grid import GRID, PATCH, patch_weights, pyramid
from planktonray.features.descriptors.lasso import learn_dictionary, sparse_codes
from planktonray.features.descriptors.ltp import BINS, histograms, ternary_codes

ATOMS, POWER = 1024, 3


def local_descriptors(grey: Tensor, block: int) -> Tensor:
    """(images, patches, BINS): each patch's square-rooted LTP histogram, of length 1."""
    step = (grey.shape[1] - PATCH) // (GRID - 1)
    cells, cell = grey.shape[1] // step, torch.arange(grey.shape[1], device=grey.device) // step
    counts = histograms(ternary_codes(grey, block), cell[:, None] * cells + cell, cells**2)
    offsets = torch.arange(cells, device=grey.device) - torch.arange(GRID, device=grey.device)[:, None]
    covers = ((offsets >= 0) & (offsets < PATCH // step)).float()
    rows = (covers @ counts.view(len(grey), cells, -1)).view(-1, cells, BINS)
    return (covers @ rows).view(len(grey), -1, BINS).div_(2 * PATCH**2).sqrt_()


def learn(samples: Tensor, random: torch.Generator) -> dict[str, Tensor]:
    # Plain background gives the same patch over and over, and needs only one atom.
    return {"atoms": learn_dictionary(samples.unique(dim=0), ATOMS, random)}


def coder(codebook: dict[str, Tensor]) -> Callable[[Tensor], Tensor]:
    """From local descriptors to (images, 5 windows x ATOMS), each window of length 1."""
    atoms = codebook["atoms"]
    gram, (nearness, window) = atoms @ atoms.T, patch_weights(atoms.device).max(0)

    def encode(descriptors: Tensor) -> Tensor:
        codes = sparse_codes(descriptors.flatten(0, 1), atoms, gram)
        chosen, weights = (part.unflatten(0, descriptors.shape[:2]) for part in codes)
        sums = atoms.new_zeros(len(descriptors), 4 * len(atoms))
        places, powers = chosen + window[:, None] * len(atoms), weights**POWER * nearness[:, None]
        sums.scatter_add_(1, places.flatten(1), powers.flatten(1))
        return F.normalize(pyramid(sums.unflatten(1, (4, -1))) ** (1 / POWER), dim=2).flatten(1)

    return encode
