"""A plain vision transformer, written once for the CPU and the GPU."""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor

from planktonray.errors import ModelError
from planktonray.features.device import has_onednn, upload

_LAYERS = ("qkv", "proj", "fc1", "fc2")
_STORED_KEYS = {"depth": "depth", "heads": "heads", "eps": "eps", "digest": "digest", "steady": "bf16_safe"}


def byte_tensor(data: bytes) -> Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


@dataclass(frozen=True, eq=False)
class Vit:
    tensors: dict[str, Tensor]
    depth: int
    heads: int
    eps: float
    digest: str  # of the weights
    bf16_safe: bool  # its vectors keep a cosine of 0.999 in bfloat16

    @property
    def patch(self) -> int:
        return math.isqrt(self.tensors["patch.weight"].shape[2])

    @property
    def width(self) -> int:
        return len(self.tensors["patch.bias"])

    def to_bytes(self) -> bytes:
        config = {key: getattr(self, name) for key, name in _STORED_KEYS.items()}
        return safetensors.torch.save(self.tensors | {"config": byte_tensor(json.dumps(config).encode())})

    @staticmethod
    def from_bytes(data: bytes) -> Vit:
        try:
            tensors = safetensors.torch.load(data)
        except safetensors.SafetensorError as error:
            raise ModelError(f"The backbone's file is damaged: {error}") from None
        config = json.loads(tensors.pop("config").numpy().tobytes())
        return Vit(tensors, **{name: config[key] for key, name in _STORED_KEYS.items()})


class Embedder:
    """Patches of pixels to tokens. It stays in float32, since it is under 2% of the work."""

    def __init__(self, vit: Vit, device: torch.device) -> None:
        self.vit, self.device = vit, device
        weight = vit.tensors["patch.weight"].to(device)
        self.weights = {1: weight.sum(1), 3: weight.flatten(1)}  # by the number of channels
        self.bias, self.prefix = vit.tensors["patch.bias"].to(device), vit.tensors["prefix"].to(device)
        self.positions = lru_cache(512)(self._positions)

    def patches(self, pixels: Tensor) -> Tensor:
        """(images, channels, height, width) to (images, patches, channels, patch pixels)."""
        side = self.vit.patch
        return pixels.unfold(2, side, side).unfold(3, side, side).permute(0, 2, 3, 1, 4, 5).flatten(4).flatten(1, 2)

    def tokens(self, patches: Tensor, positions: Tensor) -> Tensor:
        tokens = F.linear(patches.flatten(2), self.weights[patches.shape[2]], self.bias) + positions
        return torch.cat([self.prefix.expand(len(tokens), -1, -1), tokens], 1)

    def _positions(self, rows: int, columns: int) -> Tensor:
        table = self.vit.tensors["positions"]
        if table.shape[:2] != (rows, columns):
            table = F.interpolate(table.permute(2, 0, 1)[None], (rows, columns), mode="bicubic", antialias=True)
            table = table[0].permute(1, 2, 0)
        return upload(table.flatten(0, 1).contiguous(), self.device)


@dataclass(frozen=True, eq=False)
class Layer:
    block: int
    kind: str
    weight: Tensor
    bias: Tensor

    @property
    def name(self) -> str:
        return f"{self.block}.{self.kind}"

    @property
    def gelu(self) -> bool:
        return self.kind == "fc1"


Linear = Callable[..., Tensor]  # of x and, optionally, a residual to add
LinearMaker = Callable[[Layer], Linear]


def plain_linear(layer: Layer) -> Linear:
    def apply(x: Tensor, residual: Tensor | None = None) -> Tensor:
        y = F.linear(x, layer.weight, layer.bias)
        return F.gelu(y) if layer.gelu else y if residual is None else residual + y

    return apply


def packed_linear(layer: Layer) -> Linear:
    """Where there is oneDNN: with the weights laid out once, and the activation or the residual sum fused in."""
    if not has_onednn(layer.weight.device):
        return plain_linear(layer)
    packed, bias = torch.ops.mkldnn._reorder_linear_weight(layer.weight, 1024), layer.bias
    fused = torch.ops.mkldnn._linear_pointwise
    activation: tuple[str, list[float], str] = ("gelu", [], "none") if layer.gelu else ("none", [], "")

    def apply(x: Tensor, residual: Tensor | None = None) -> Tensor:
        if residual is None:
            return fused.default(x, packed, bias, *activation)
        return fused.binary(x, residual, packed, bias, "add")

    return apply


class Trunk:
    """Some consecutive transformer blocks. Gradients pass only through a `linear` that is given."""

    def __init__(
        self, vit: Vit, blocks: range, device: torch.device, dtype: torch.dtype, linear: LinearMaker = packed_linear
    ) -> None:
        self.vit, self.dtype = vit, dtype
        # A CPU normalises twice as fast with a gain and a shift as without.
        ones = torch.ones(vit.width, device=device)
        self.no_change = {kind: (ones.to(kind), 0 * ones.to(kind)) for kind in (torch.float32, dtype)}

        def layer(block: int, name: str) -> Linear:
            weight, bias = (vit.tensors[f"{block}.{name}.{part}"].to(device, dtype) for part in ("weight", "bias"))
            return linear(Layer(block, name, weight, bias))

        self.blocks = [[layer(block, name) for name in _LAYERS] for block in blocks]

    def normalise(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], *self.no_change[x.dtype], self.vit.eps)

    def states(self, x: Tensor, class_token_only: bool = False) -> Iterator[tuple[Tensor, Tensor]]:
        """The tokens after each block, as they are and normalised. The last block can skip all but the class token."""
        normalised, x = self.normalise(x).to(self.dtype), x.to(self.dtype)
        for number, (qkv, proj, fc1, fc2) in enumerate(self.blocks, 1):
            query, key, value = qkv(normalised).unflatten(2, (3, self.vit.heads, -1)).permute(2, 0, 3, 1, 4)
            if class_token_only and number == len(self.blocks):
                query, x = query[:, :, :1], x[:, :1].contiguous()
            x = proj(_attend(query, key, value).transpose(1, 2).flatten(2), x)
            x = fc2(fc1(self.normalise(x)), x)
            normalised = self.normalise(x)
            yield x, normalised


def _attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    if key.dtype != torch.float32:
        # Softmax ignores a shift of the keys, but bfloat16 does not: unshifted, logits are large and coarse.
        key = key.clone(memory_format=torch.contiguous_format).sub_(key[:, :, -1:])
    if query.is_cuda or key.dtype == torch.float32:
        return F.scaled_dot_product_attention(query, key, value, scale=1.0)
    # In bfloat16 at these lengths, two plain products take half the time of the CPU's flash kernel.
    logits = query @ key.transpose(2, 3)
    short = logits.shape[3] <= 64  # such rows have a fast path in float32 only
    return (logits.float() if short else logits).softmax(3).to(value.dtype) @ value
