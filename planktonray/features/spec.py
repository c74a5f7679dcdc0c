"""Names of feature sets, and the encoder that each one stands for. Importing this does not import torch."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from planktonray.errors import InputError
from planktonray.records import Array, Pixels

DEFAULT = "compact"
DEFAULT_MODELS = {"compact": "vit_small_patch14_dinov2.lvd142m", "paper": "vit_large_patch16_224.augreg_in21k"}
_MODEL_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")


class Encoder(Protocol):
    fingerprint: str

    def encode(self, images: Sequence[Pixels]) -> Array:
        """One float32 row for each image."""


@dataclass(frozen=True)
class Spec:
    recipe: str
    model: str

    @property
    def name(self) -> str:
        return self.recipe if self.model == DEFAULT_MODELS[self.recipe] else f"{self.recipe}:{self.model}"


def parse_spec(text: str) -> Spec:
    recipe, colon, model = text.strip().partition(":")
    recipe, model = recipe.lower(), model.removeprefix("timm/")
    if recipe not in DEFAULT_MODELS or (colon and not _MODEL_NAME.fullmatch(model)):
        raise InputError(f"There is no feature set named {text!r}. Use compact[:TIMM_MODEL] or paper[:TIMM_MODEL].")
    return Spec(recipe, model or DEFAULT_MODELS[recipe])


def build_encoder(spec: Spec, device: str = "cpu", weights: str | None = None) -> Encoder:
    """`weights` is the user's checkpoint, in place of the hub's."""
    from planktonray.features import backbone, compact, paper

    if spec.recipe == "paper":
        return paper.paper_encoder(spec.model, weights, device)
    if (vit := backbone.load_vit(spec.model, weights)) is None:
        raise InputError(f"compact needs a plain ViT with a class token, which {spec.model} is not. paper takes any.")
    return compact.CompactEncoder(vit, device)
