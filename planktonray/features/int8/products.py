"""One rounded layer of a ViT."""

from collections.abc import Mapping

import torch
from torch import Tensor

from planktonray.features.vit.model import Linear, byte_tensor
from planktonray.int8_products import load_graph, product_graph


def with_graph(layer: Mapping[str, Tensor], kind: str) -> dict[str, Tensor]:
    """The form that is kept and run."""
    zero = 48 if kind == "fc2" else 128  # what GELU gives lies mostly above its mean
    data = product_graph(layer["weight"].numpy().T, layer["scale"].numpy(), zero)
    kept = {name: layer[name] for name in ("gain", "shift", "bias")}
    return kept | {"graph": byte_tensor(data), "zero": torch.tensor(zero)}


def int8_linear(layer: Mapping[str, Tensor], kind: str) -> Linear:
    """It runs on the calling thread alone."""
    from planktonray.int8_loops import finish, round_rows  # Numba takes half a second, and a GPU has no use for it

    product, zero = load_graph(layer["graph"].numpy().tobytes()), int(layer["zero"])
    gain, shift, bias = (layer[name].numpy() for name in ("gain", "shift", "bias"))

    def apply(x: Tensor, residual: Tensor | None = None) -> Tensor:
        levels, steps = round_rows(x.numpy().reshape(-1, len(gain)), gain, shift, zero)
        y = product(levels)
        finish(y, steps, bias, None if residual is None else residual.numpy().reshape(y.shape), kind == "fc1")
        return torch.from_numpy(y.reshape(*x.shape[:-1], -1))

    return apply
