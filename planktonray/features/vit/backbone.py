"""Finding a timm model's weights, and turning a plain ViT into our own compact form."""

import hashlib
import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import nn

from planktonray.errors import InputError, ModelError
from planktonray.features.cache import cache_file, keep
from planktonray.features.vit.model import Vit

_LARGEST_CACHED = 2**29
_LONGEST_WAIT = 86_400  # seconds
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of ImageNet


def imagenet_statistics() -> tuple[torch.Tensor, torch.Tensor]:
    return torch.tensor(_MEAN).view(3, 1, 1), torch.tensor(_STD).view(3, 1, 1)


def tensors_digest(tensors: Mapping[str, torch.Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(name.encode())
        digest.update(tensor.contiguous().numpy().data)
    return digest.hexdigest()


def load_vit(name: str, weights: str | None) -> Vit | None:
    """None if the model is no plain ViT. Small ones are cached, which spares every actor the import of timm."""
    if weights and not os.path.isfile(weights):
        raise ModelError(f"The weights file {weights} does not exist.")
    stamp = (weights, os.path.getsize(weights), os.path.getmtime(weights)) if weights else None
    cached = cache_file(name, name, stamp, "vit-1")
    with suppress(OSError, ModelError):
        return Vit.from_bytes(cached.read_bytes())
    if not _is_plain_vit(_create_on_meta(name)):
        return None
    vit = from_timm(load_timm(name, weights))
    if sum(tensor.nbytes for tensor in vit.tensors.values()) < _LARGEST_CACHED:
        keep(cached, vit.to_bytes())
    return vit


def load_backbone(name: str, weights: str | None) -> Vit:
    if (vit := load_vit(name, weights)) is None:
        raise InputError(f"compact needs a plain ViT with a class token, which {name} is not. paper takes any.")
    return vit


def load_timm(name: str, weights: str | None, **options: Any) -> nn.Module:
    file = weights or _download(name)
    try:
        overlay = {"file": file, "custom_load": file.endswith(".npz")}
        model = _create(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)
        # timm leaves weights that a file lacks random, without a word. Two loads then differ.
        again = _create(name, pretrained=True, pretrained_cfg_overlay=overlay, **options) if weights else None
        if again and tensors_digest(again.state_dict()) != tensors_digest(model.state_dict()):
            raise ValueError("some of the model's tensors are not in it")
        return model
    except TypeError, ModelError:
        raise
    except Exception as error:
        raise ModelError(f"{file} does not hold weights for {name}: {str(error).splitlines()[0]}") from None


def _create(name: str, **options: Any) -> nn.Module:
    import timm

    logging.getLogger("timm").setLevel(logging.ERROR)
    if not timm.is_model(name):
        raise ModelError(f"timm has no model named {name}.")
    try:
        timm.models.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise ModelError(f"timm has no weights named {name}: {error}") from None
    return timm.create_model(name, num_classes=0, **options).eval()


def _download(name: str) -> str:
    """Weights that are in the hub's cache are used without a request."""
    from huggingface_hub import constants, hf_hub_download

    # A mirror's users may set this to years, which the hub's client fails on.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT)
    repository = getattr(_create_on_meta(name), "pretrained_cfg", {}).get("hf_hub_id")
    if not repository:
        raise ModelError(f"{name} has no weights on huggingface.co. Give a file with --weights.")
    with suppress(OSError):
        return hf_hub_download(repository, "model.safetensors", local_files_only=True)
    try:
        return hf_hub_download(repository, "model.safetensors")
    except Exception as error:
        raise ModelError(
            f"Cannot download the weights of {name} from huggingface.co/{repository} ({type(error).__name__}). "
            "Check the network, or fetch model.safetensors elsewhere and give it with --weights."
        ) from None


def _create_on_meta(name: str) -> nn.Module:
    """The architecture alone, without the time to initialise it."""
    with torch.device("meta"):
        return _create(name)


def _is_plain_vit(model: Any) -> bool:
    from timm.layers import Attention, Mlp, PatchEmbed
    from timm.models.vision_transformer import Block, VisionTransformer

    if type(model) is not VisionTransformer or type(model.patch_embed) is not PatchEmbed:
        return False
    block: Any = model.blocks[0]
    if (type(block), type(getattr(block, "attn", None)), type(getattr(block, "mlp", None))) != (
        Block,
        Attention,
        Mlp,
    ):
        return False
    absent = (
        model.norm_pre,
        model.fc_norm,
        model.patch_embed.norm,
        block.attn.q_norm,
        block.attn.norm,
        block.mlp.norm,
    )
    return (
        model.global_pool == "token"
        and model.pos_embed is not None
        and all(isinstance(module, nn.Identity) for module in absent)
        and isinstance(block.norm1, nn.LayerNorm)
        and type(block.mlp.act).__name__ == "GELU"
        and getattr(block.attn, "gate", None) is None
    )


@torch.no_grad()
def from_timm(model: Any) -> Vit:
    """Fold every step that is linear into its neighbour: normalisation, LayerNorm gains, layer scales."""
    mean, std = imagenet_statistics()
    patch = model.patch_embed.proj
    positions = model.pos_embed[0]
    prefix = torch.cat([token[0] for token in (model.cls_token, model.reg_token) if token is not None])
    if not model.no_embed_class:
        prefix, positions = prefix + positions[: len(prefix)], positions[len(prefix) :]
    tensors = {
        "patch.weight": (patch.weight / std).flatten(2),  # takes pixels from 0 to 1
        "patch.bias": _bias(patch) - (patch.weight * mean / std).sum((1, 2, 3)),
        "positions": positions.unflatten(0, model.patch_embed.grid_size),
        "prefix": prefix,
        "norm.weight": model.norm.weight,
        "norm.bias": model.norm.bias,
    }
    for number, block in enumerate(model.blocks):
        query_scale = torch.ones(block.attn.qkv.out_features)
        query_scale[: len(query_scale) // 3] = block.attn.scale
        layers = {
            "qkv": _fold(block.attn.qkv, block.norm1, query_scale),
            "proj": _fold(block.attn.proj, None, getattr(block.ls1, "gamma", None)),
            "fc1": _fold(block.mlp.fc1, block.norm2, None),
            "fc2": _fold(block.mlp.fc2, None, getattr(block.ls2, "gamma", None)),
        }
        for layer, (weight, bias) in layers.items():
            tensors |= {f"{number}.{layer}.weight": weight, f"{number}.{layer}.bias": bias}
    tensors = {name: tensor.detach().contiguous().clone() for name, tensor in tensors.items()}
    # The ImageNet-21k ViT-S amplifies bfloat16 rounding on a few IFCB images in a hundred, down to a cosine
    # of 0.98. Only a family that was measured not to is trusted.
    bf16_safe = "dinov2" in model.pretrained_cfg.get("architecture", "")
    return Vit(
        tensors,
        len(model.blocks),
        model.blocks[0].attn.num_heads,
        model.norm.eps,
        tensors_digest(model.state_dict()),
        bf16_safe,
    )


def _bias(layer: Any) -> torch.Tensor:
    return torch.zeros(len(layer.weight)) if layer.bias is None else layer.bias


def _fold(layer: Any, norm: Any, scale: torch.Tensor | None) -> tuple[torch.Tensor, torch.Tensor]:
    weight, bias = layer.weight, _bias(layer)
    if norm is not None:
        weight, bias = weight * norm.weight, bias + weight @ norm.bias
    return (weight, bias) if scale is None else (weight * scale[:, None], bias * scale)
