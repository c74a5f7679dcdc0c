"""Names of feature sets, and the encoder that each one stands for. Importing this does not import torch."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from planktonray.errors import InputError
from planktonray.records import Array, Pixels

DEFAULT = "compact"
DEFAULT_MODELS = {
    "compact": "vit_small_patch14_dinov2.lvd142m",
    "paper": "vit_large_patch16_224.augreg_in21k",
}
DESCRIPTORS = ("ltp", "fisher", "sparse")
NEED_CODEBOOK = ("fisher", "sparse")
RECIPES = (*DEFAULT_MODELS, *DESCRIPTORS)
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")


class Encoder(Protocol):
    fingerprint: str

    def encode(self, images: Sequence[Pixels]) -> Array:
        """One float32 row for each image."""


@dataclass(frozen=True)
class Spec:
    recipe: str  # one of RECIPES, or the name of a tuned set
    model: str | None = None

    @property
    def name(self) -> str:
        return self.recipe if self.model == DEFAULT_MODELS.get(self.recipe) else f"{self.recipe}:{self.model}"


def parse_spec(text: str) -> Spec:
    recipe, colon, model = text.strip().partition(":")
    recipe = recipe.lower() if recipe.lower() in RECIPES else recipe
    model = model.removeprefix("timm/")
    if not _NAME.fullmatch(recipe) or (colon and not (recipe in DEFAULT_MODELS and _NAME.fullmatch(model))):
        raise InputError(
            f"{text!r} names no feature set. Use {', '.join(RECIPES)}, compact:TIMM_MODEL, paper:TIMM_MODEL "
            "or the name of a tuned set."
        )
    return Spec(recipe, model or DEFAULT_MODELS.get(recipe))


def set_names(text: str) -> list[str]:
    """The sets in `a+b+c`, each in its one spelling."""
    return list(dict.fromkeys(parse_spec(part).name for part in text.split("+")))


def build_encoder(spec: Spec, device: str = "cpu", weights: str | None = None, learned: bytes | None = None) -> Encoder:
    """`weights` is the user's checkpoint; `learned` is a tuned backbone or a codebook from the store."""
    from planktonray.features import backbone, compact, paper, vit

    if spec.recipe == "paper":
        return paper.paper_encoder(str(spec.model), weights, device)
    model = vit.Vit.from_bytes(learned) if learned else backbone.load_vit(str(spec.model), weights)
    if model is None:
        raise InputError(
            f"compact needs a plain ViT with a class token, and {spec.model} is none. paper takes any model."
        )
    return compact.CompactEncoder(model, device)
