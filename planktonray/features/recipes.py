"""The recipes, and the names of feature sets. Importing this imports neither torch nor NumPy."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from planktonray.errors import InputError


@dataclass(frozen=True)
class Recipe:
    builder: str  # "module:function" in `encoders`; the function takes an `EncoderRequest`
    default_model: str = ""  # of a recipe that runs a timm model
    width: int | None = None  # of its vectors, where no model decides that
    has_codebook: bool = False
    images_worth_ray: int = 6000  # fewer are done sooner than Ray has started
    parameters: Mapping[str, Any] = field(default_factory=dict)  # of a new set; a store keeps those of its own


_DINO = "vit_small_patch14_dinov2.lvd142m"
_COMPACT = {"fewer_tokens": [24, 32], "rounded": True}
RECIPES = {
    "compact": Recipe("compact:build", _DINO, parameters=_COMPACT),
    "turned": Recipe("turned:build", _DINO, images_worth_ray=1500, parameters=_COMPACT),
    "paper": Recipe("paper:build", "vit_large_patch16_224.augreg_in21k", images_worth_ray=200),
    "ltp": Recipe("descriptors:build", width=7680),
    "fisher": Recipe("descriptors:build", width=38400, has_codebook=True),
    "sparse": Recipe("descriptors:build", width=15360, has_codebook=True, images_worth_ray=1000),
}
TUNED = Recipe("tuned:build", parameters={"rounded": True})  # under whatever name the user gave
CODEBOOK_SCALES = 3
_DESCRIPTOR_VERSION = 1  # change it with anything in descriptors/ that changes vectors
_MODEL_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")


@dataclass(frozen=True)
class Spec:
    recipe: str
    model: str = ""

    @property
    def name(self) -> str:
        return self.recipe if self.model == RECIPES[self.recipe].default_model else f"{self.recipe}:{self.model}"


def recipe_of(feature_set: str) -> Recipe:
    return RECIPES.get(feature_set.partition(":")[0], TUNED)


def recipe_names() -> list[str]:
    return [f"{name}[:TIMM_MODEL]" if recipe.default_model else name for name, recipe in RECIPES.items()]


def parse_spec(text: str, tuned: Iterable[str] = ()) -> Spec:
    """`tuned` are further names to suggest."""
    name, colon, model = text.strip().partition(":")
    recipe, model = RECIPES.get(name.lower()), model.removeprefix("timm/")
    if not recipe or (colon and not (recipe.default_model and _MODEL_NAME.fullmatch(model))):
        raise InputError(f"There is no feature set named {text!r}. There are {', '.join([*recipe_names(), *tuned])}.")
    return Spec(name.lower(), model or recipe.default_model)


def members(name: str) -> list[str]:
    """The sets that `a+b` fuses, or the one set."""
    return name.split("+")


def descriptor_fingerprint(recipe: str, codebook: bytes) -> str:
    return hashlib.sha256(f"{recipe}-{_DESCRIPTOR_VERSION} ".encode() + codebook).hexdigest()[:16]
