"""`paper`: the image squashed to 224 x 224, standardised as ImageNet, through any timm model without its head."""

import hashlib
from collections import deque
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from planktonray.errors import ModelError
from planktonray.features.device import Budget, download, fast_dtype, upload
from planktonray.features.encoders.interface import EncoderRequest
from planktonray.features.recipes import parse_spec
from planktonray.features.resize import alike, bilinear, resize
from planktonray.features.vit.backbone import imagenet_statistics, load_timm, load_vit, tensors_digest
from planktonray.features.vit.model import Embedder, Trunk, Vit
from planktonray.records import Array, Pixels

_RECIPE = "paper-1"
SIDE = 224
_TOKENS = 300  # about what one image costs in memory


class PaperEncoder:
    def __init__(self, forward: Callable[[Tensor], Tensor], digest: str, width: int, device: torch.device) -> None:
        self.fingerprint = hashlib.sha256(f"{_RECIPE} {digest}".encode()).hexdigest()[:16]
        self.forward, self.device = forward, device
        self.budget = Budget(device, width)

    @torch.inference_mode()
    def encode(self, images: Sequence[Pixels]) -> Array:
        return download(self.budget.run(lambda: self._encode(images)))

    def _encode(self, images: Sequence[Pixels]) -> Tensor:
        order, vectors = [], []
        for _, indices in alike(images, lambda height, width: (), self.budget.tokens // 2):
            order += indices
            pixels = resize([images[index] for index in indices], SIDE, SIDE, bilinear, self.device) / 255
            vectors += [self.forward(batch).float() for batch in pixels.split(self.budget.images(_TOKENS))]
        return torch.cat(vectors)[upload(torch.tensor(order).argsort(), self.device)]


def build(request: EncoderRequest) -> PaperEncoder:
    model, weights, device = parse_spec(request.feature_set).model, request.weights, request.device
    if vit := load_vit(model, weights):
        return vit_encoder(vit, device)
    try:
        module = load_timm(model, weights, img_size=SIDE)
    except TypeError:  # CNNs take any size, and no such argument
        module = load_timm(model, weights)
    return _module_encoder(module, torch.device(device))


def vit_encoder(vit: Vit, device_name: str, dtype: torch.dtype | None = None) -> PaperEncoder:
    device = torch.device(device_name)
    dtype = dtype or fast_dtype(device, vit.bf16_safe)
    embedder, trunk = Embedder(vit, device), Trunk(vit, range(vit.depth), device, dtype)
    gain, shift = vit.tensors["norm.weight"].to(device), vit.tensors["norm.bias"].to(device)

    def forward(pixels: Tensor) -> Tensor:
        tokens = embedder.tokens(embedder.patches(pixels), embedder.positions(SIDE // vit.patch, SIDE // vit.patch))
        ((_, last),) = deque(trunk.states(tokens, class_token_only=True), 1)
        return last[:, 0].float() * gain + shift

    return PaperEncoder(forward, vit.digest, vit.width, device)


def _module_encoder(module: nn.Module, device: torch.device) -> PaperEncoder:
    """Other architectures run as timm wrote them. Some lose too much in bfloat16, so the CPU keeps float32."""
    digest = tensors_digest(module.state_dict())
    module = module.to(device)
    mean, std = (statistic.to(device) for statistic in imagenet_statistics())

    def forward(pixels: Tensor) -> Tensor:
        with torch.autocast("cuda", torch.float16, enabled=device.type == "cuda"):
            return module(((pixels - mean) / std).contiguous(memory_format=torch.channels_last))

    try:
        with torch.inference_mode():
            forward(torch.zeros(1, 3, SIDE, SIDE, device=device))
    except (RuntimeError, AssertionError) as error:
        raise ModelError(f"This model cannot take {SIDE} x {SIDE} images: {error}") from None
    return PaperEncoder(forward, digest, 2048, device)
