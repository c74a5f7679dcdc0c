"""Rounding a layer's weights so that its outputs change least: smoothing (Xiao et al.), then GPTQ (Frantar et al.)."""

import torch
from torch import Tensor

from planktonray.features.device import product
from planktonray.features.vit.model import Layer, packed_linear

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


def rounded(seen: Moments, levels: int) -> dict[str, Tensor]:
    """The layer is `(x * gain + shift) @ (weight * scale).T + bias`, with `weight` in whole numbers up to `levels`."""
    weight, mean = seen.layer.weight, seen.sums / seen.count
    covariance = seen.products / seen.count - mean[:, None] * mean
    spread = covariance.diagonal().clamp(min=0).sqrt()
    spread, size = spread + 0.1 * spread.mean(), weight.square().mean(0).sqrt()
    gain = ((size + 0.01 * size.mean() + 1e-12) / (spread + 1e-12)).sqrt()
    smooth = weight / gain
    scale = smooth.abs().amax(1).clamp(min=1e-12) / levels
    whole = _round_in_turn(smooth / scale[:, None], covariance * gain * gain[:, None], levels)
    return {
        "weight": whole,
        "scale": scale,
        "gain": gain,
        "shift": -mean * gain,
        "bias": seen.layer.bias + weight @ mean,
    }


def _round_in_turn(weight: Tensor, covariance: Tensor, levels: int) -> Tensor:
    """Each input's rounding error is made up for by the weights of the inputs that are still to be rounded."""
    order = covariance.diagonal().argsort(descending=True, stable=True)
    damping = (_DAMPING * covariance.diagonal().mean() + 1e-12) * torch.eye(len(order))
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(covariance[order][:, order] + damping))
    factor, rows = torch.linalg.cholesky(inverse, upper=True), weight.T[order]
    for start in range(0, len(rows), _COLUMNS_AT_ONCE):
        end = min(start + _COLUMNS_AT_ONCE, len(rows))
        errors = torch.empty_like(rows[start:end])
        for at in range(start, end):
            whole = rows[at].round().clamp_(-levels, levels)
            errors[at - start] = (rows[at] - whole) / factor[at, at]
            rows[at] = whole
            rows[at + 1 : end].addr_(factor[at, at + 1 : end], errors[at - start], alpha=-1)
        rows[end:] -= factor[start:end, end:].T @ errors
    return rows[order.argsort()].T.to(torch.int8).contiguous()
