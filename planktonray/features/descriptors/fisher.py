"""Improved Fisher vectors (Sanchez, Perronnin, Mensink and Verbeek) of dense SIFT with its position."""

from collections.abc import Callable

import torch
from torch import Tensor

from planktonray.features.descriptors.grid import GRID, patch_positions, patch_weights, pyramid
from planktonray.features.descriptors.sift import dense_sift

SIDES = (96, 72, 48)  # steps of 3, 2 and 1 px
GAUSSIANS, VALUES = 16, 80
_EM_STEPS, _VARIANCE_FLOOR = 40, 0.01

Codebook = dict[str, Tensor]


def local_descriptors(grey: Tensor) -> Tensor:
    """(images, 130, patches): SIFT, then x and y."""
    return torch.cat([dense_sift(grey), patch_positions(grey.device).expand(len(grey), -1, -1)], 1)


def learn(samples: Tensor, random: torch.Generator) -> Codebook:
    """PCA of the SIFT part, and a mixture of diagonal Gaussians by EM. `samples` has a local descriptor in each row."""
    centre = samples.mean(0)
    axes = torch.linalg.eigh(torch.cov(samples[:, :-2].T.double())).eigenvectors.flip(1)[:, : VALUES - 2].float()
    axes = torch.block_diag(axes.T, torch.eye(2, device=samples.device))
    x = axes @ (samples - centre).T
    powers, overall = torch.cat([x, x.square()]), x.var(1) + 1e-6
    mixture = {
        "priors": torch.full_like(overall[:GAUSSIANS], 1 / GAUSSIANS),
        "means": x.T[torch.randint(x.shape[1], (GAUSSIANS,), generator=random)],
        "variances": overall.mean().expand(GAUSSIANS, VALUES),
    }
    for _ in range(_EM_STEPS):
        shares = _posteriors(mixture, powers) + 1e-8
        means, squares = (shares @ powers.T / shares.sum(1, keepdim=True)).chunk(2, 1)
        variances = torch.maximum(squares - means.square(), _VARIANCE_FLOOR * overall + 1e-6)
        mixture = {"priors": shares.mean(1), "means": means, "variances": variances}
    return {"axes": axes, "shift": axes @ centre} | mixture


def _posteriors(mixture: Codebook, powers: Tensor) -> Tensor:
    """(..., GAUSSIANS, descriptors), from descriptors stacked on their squares."""
    means, variances = mixture["means"], mixture["variances"]
    constant = mixture["priors"].log() - (variances.log() + means.square() / variances).sum(1) / 2
    weights = torch.cat([means / variances, -0.5 / variances], 1).expand(*powers.shape[:-2], -1, -1)
    logs = (weights @ powers).add_(constant[:, None])
    # The floor keeps denormal numbers, which are slow, out of the products that follow.
    shares = logs.sub_(logs.amax(-2, keepdim=True)).clamp_(min=-30).exp_()
    return shares.div_(shares.sum(-2, keepdim=True))


def coder(codebook: Codebook) -> Callable[[Tensor], Tensor]:
    return lambda descriptors: encode(codebook, descriptors.mT, patch_weights(descriptors.device))


def encode(codebook: Codebook, descriptors: Tensor, windows: Tensor) -> Tensor:
    """(images, 5 windows x 2,560): in each, all the mean terms and then all the variance terms, as in VLFeat."""
    powers = descriptors.new_empty(len(descriptors), 2 * VALUES, GRID**2)
    x, squares = powers.chunk(2, 1)
    torch.sub(codebook["axes"].expand(len(x), -1, -1).bmm(descriptors), codebook["shift"][:, None], out=x)
    torch.mul(x, x, out=squares)
    shares = _posteriors(codebook, powers)[:, None] * windows[:, None]
    count = pyramid(shares.sum(3, keepdim=True))
    # The upper quadrants need only the upper patches, and the lower ones the rest.
    upper = GRID * (GRID + 1) // 2
    halves = zip(shares.flatten(1, 2).chunk(2, 1), (slice(upper), slice(upper, None)), strict=True)
    sums = torch.cat([part[:, :, span].bmm(powers[:, :, span].mT) for part, span in halves], 1)
    first, second = pyramid(sums.unflatten(1, (4, -1))).chunk(2, 3)
    means, variances, priors = codebook["means"], codebook["variances"], codebook["priors"][:, None]
    of_means = (first - count * means) * (variances * priors).rsqrt()
    of_variances = ((second - means * (2 * first - count * means)) / variances - count) * (2 * priors).rsqrt()
    vectors = torch.cat([of_means, of_variances], 2).flatten(2)
    roots = vectors.abs()
    roots = roots.div_(roots.sum(2, keepdim=True).clamp(min=1e-12)).sqrt_()  # the signed square root, of length 1
    return roots.copysign_(vectors).flatten(1)
