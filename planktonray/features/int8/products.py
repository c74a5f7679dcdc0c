"""One rounded layer of a ViT."""

from collections.abc import Mapping

import torch
from torch import Tensor

from planktonray.features.vit.model import Linear
from planktonray.int8_products import load_graph, product_graph


def with_graph(layer: Mapping[str, Tensor], kind: str) -> dict[str, Tensor]:
    """The form that is kept and run."""
    zero = 48 if kind == "fc2" else 128  # what GELU gives lies mostly above its mean
    data = product_graph(layer["weight"].numpy().T, layer["scale"].numpy(), zero)
    graph = torch.frombuffer(bytearray(data), dtype=torch.uint8)
    return {name: layer[name] for name in ("gain", "shift", "bias")} | {"graph": graph, "zero": torch.tensor(zero)}


def int8_linear(layer: Mapping[str, Tensor], kind: str) -> Linear:
    """It runs on the calling thread alone. The steps around the product are faster in torch."""
    product, zero = load_graph(layer["graph"].numpy().tobytes()), int(layer["zero"])

    def apply(x: Tensor, residual: Tensor | None = None) -> Tensor:
        levels = torch.addcmul(layer["shift"], x.flatten(0, -2), layer["gain"])
        # Each token has a step of its own, so that its result does not depend on the other tokens.
        step = torch.maximum(levels.amax(1, True) / (255 - zero), levels.amin(1, True) / -zero).clamp_(min=1e-12)
        y = torch.from_numpy(product(levels.mul_(step.reciprocal()).numpy()))
        y = torch.addcmul(layer["bias"], y, step, out=y).unflatten(0, x.shape[:-1])
        if kind == "fc1":
            return torch.ops.aten.gelu_(y)
        return y if residual is None else y.add_(residual)

    return apply
