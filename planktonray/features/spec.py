"""Names of feature sets, and the encoder that each one stands for. Importing this does not import torch."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from planktonray.errors import InputError
from planktonray.records import Array, Pixels

if TYPE_CHECKING:
    from planktonray.features.vit import Vit

DEFAULT = "compact"
DEFAULT_MODELS = {"compact": "vit_small_patch14_dinov2.lvd142m", "paper": "vit_large_patch16_224.augreg_in21k"}
RECIPES = (*DEFAULT_MODELS, "ltp", "fisher", "sparse")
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


def parse_spec(text: str, tuned: Iterable[str] = ()) -> Spec:
    """`tuned` are further names to suggest."""
    recipe, colon, model = text.strip().partition(":")
    recipe, model = recipe.lower(), model.removeprefix("timm/")
    if recipe not in DEFAULT_MODELS or (colon and not _MODEL_NAME.fullmatch(model)):
        known = ", ".join([*(f"{name}[:TIMM_MODEL]" if name in DEFAULT_MODELS else name for name in RECIPES), *tuned])
        raise InputError(f"There is no feature set named {text!r}. There are {known}.")
    return Spec(recipe, model or DEFAULT_MODELS[recipe])


def build_encoder(spec: Spec, device: str = "cpu", weights: str | None = None) -> Encoder:
    """`weights` is the user's checkpoint, in place of the hub's."""
    from planktonray.features import compact, paper

    if spec.recipe == "paper":
        return paper.paper_encoder(spec.model, weights, device)
    return compact.CompactEncoder(load_backbone(spec, weights), device)


def learned_encoder(name: str, model: bytes, device: str = "cpu") -> Encoder:
    """Of a feature set whose model is in the store."""
    from planktonray.features.tuned import TunedEncoder
    from planktonray.features.vit import Vit

    return TunedEncoder(Vit.from_bytes(model), device)


def load_backbone(spec: Spec, weights: str | None) -> "Vit":
    from planktonray.features.backbone import load_vit

    if (vit := load_vit(spec.model, weights)) is None:
        raise InputError(f"compact needs a plain ViT with a class token, which {spec.model} is not. paper takes any.")
    return vit
