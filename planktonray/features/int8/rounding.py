"""Rounding a layer's weights so that its outputs change least: smoothing (Xiao et al.), then GPTQ (Frantar et al.)."""

import torch
from torch import Tensor

from planktonray.features.device import product
from planktonray.features.vit.model import Layer, packed_linear
from planktonray.int8_products import ALL_LEVELS

_DAMPING, _COLUMNS_AT_ONCE = 0.02, 64


class Moments:
    """A layer in floating point that keeps the moments of its inputs."""

    def __init__(self, layer: Layer) -> None:
        self.layer, self.linear, self.count = layer, packed_linear(layer), 0
        width = layer.weight.shape[1]
        self.sums, self.products = torch.zeros(width), torch.zeros(width, width)

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        columns = x.flatten(0, -2).T.contiguous()
        self.count += columns.shape[1]
        self.sums, self.products = self.sums + columns.sum(1), self.products + product(columns, columns)
        return self.linear(x, residual)


def rounded(seen: Moments, in_pairs: bool) -> dict[str, Tensor]:
    """The layer is `(x * gain + shift) @ (weight * scale).T + bias`, with `weight` in whole numbers up to 127.

    With `in_pairs` that also bounds the sum of each pair of neighbours, which some CPUs multiply and add in 16 bits.
    """
    weight, mean = seen.layer.weight, seen.sums / seen.count
    covariance = seen.products / seen.count - mean[:, None] * mean
    spread = covariance.diagonal().clamp(min=0).sqrt()
    spread, size = spread + 0.1 * spread.mean(), weight.square().mean(0).sqrt()
    gain = ((size + 0.01 * size.mean() + 1e-12) / (spread + 1e-12)).sqrt()
    smooth = weight / gain
    bounded = torch.cat([smooth, smooth[:, ::2] + smooth[:, 1::2]], 1) if in_pairs else smooth
    scale = bounded.abs().amax(1).clamp(min=1e-12) / ALL_LEVELS
    whole = _round_in_turn(smooth / scale[:, None], covariance * gain * gain[:, None], in_pairs)
    return {
        "weight": whole,
        "scale": scale,
        "gain": gain,
        "shift": -mean * gain,
        "bias": seen.layer.bias + weight @ mean,
    }


def _round_in_turn(weight: Tensor, covariance: Tensor, in_pairs: bool) -> Tensor:
    """Each input's rounding error is made up for by the weights of the inputs that are still to be rounded."""
    order = covariance.diagonal().argsort(descending=True, stable=True)
    damping = (_DAMPING * covariance.diagonal().mean() + 1e-12) * torch.eye(len(order))
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(covariance[order][:, order] + damping))
    factor, rows = torch.linalg.cholesky(inverse, upper=True), weight.T[order]
    done = torch.zeros_like(rows)  # in the inputs' own order
    for start in range(0, len(rows), _COLUMNS_AT_ONCE):
        end = min(start + _COLUMNS_AT_ONCE, len(rows))
        errors = torch.empty_like(rows[start:end])
        for at, own in enumerate(order[start:end].tolist(), start):
            done[own] = rows[at].round().clamp_(-ALL_LEVELS, ALL_LEVELS)
            if in_pairs:
                done[own].clamp_(-ALL_LEVELS - done[own ^ 1], ALL_LEVELS - done[own ^ 1])
            errors[at - start] = (rows[at] - done[own]) / factor[at, at]
            rows[at + 1 : end].addr_(factor[at, at + 1 : end], errors[at - start], alpha=-1)
        rows[end:] -= factor[start:end, end:].T @ errors
    return done.T.to(torch.int8).contiguous()
