"""Names of feature sets, and the encoder that each one stands for. Importing this does not import torch."""

import hashlib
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
DESCRIPTORS = {"ltp": 7680, "fisher": 38400, "sparse": 15360}  # and the lengths of their vectors
WITH_CODEBOOK, SCALES = ("fisher", "sparse"), 3
RECIPES = (*DEFAULT_MODELS, *DESCRIPTORS)
_DESCRIPTOR_VERSION = 1  # change it with anything in descriptors/ that changes vectors
_MODEL_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")


class Encoder(Protocol):
    fingerprint: str

    def encode(self, images: Sequence[Pixels]) -> Array:
        """One float32 row for each image."""


@dataclass(frozen=True)
class Spec:
    recipe: str
    model: str = ""

    @property
    def name(self) -> str:
        return self.recipe if self.model == DEFAULT_MODELS.get(self.recipe, "") else f"{self.recipe}:{self.model}"


def parse_spec(text: str, tuned: Iterable[str] = ()) -> Spec:
    """`tuned` are further names to suggest."""
    recipe, colon, model = text.strip().partition(":")
    recipe, model = recipe.lower(), model.removeprefix("timm/")
    if recipe not in RECIPES or (colon and not (recipe in DEFAULT_MODELS and _MODEL_NAME.fullmatch(model))):
        known = ", ".join([*(f"{name}[:TIMM_MODEL]" if name in DEFAULT_MODELS else name for name in RECIPES), *tuned])
        raise InputError(f"There is no feature set named {text!r}. There are {known}.")
    return Spec(recipe, model or DEFAULT_MODELS.get(recipe, ""))


def members(name: str) -> list[str]:
    """The sets that `a+b` fuses, or the one set."""
    return name.split("+")


def descriptor_fingerprint(recipe: str, codebook: bytes) -> str:
    return hashlib.sha256(f"{recipe}-{_DESCRIPTOR_VERSION} ".encode() + codebook).hexdigest()[:16]


def build_encoder(spec: Spec, device: str = "cpu", weights: str | None = None) -> Encoder:
    """Of a set that learns nothing from the store. `weights` is the user's checkpoint, in place of the hub's."""
    from planktonray.features import compact, paper

    if spec.recipe == "paper":
        return paper.paper_encoder(spec.model, weights, device)
    if spec.recipe == "compact":
        return compact.CompactEncoder(load_backbone(spec, weights), device)
    return learned_encoder(spec.recipe, b"", device)


def learned_encoder(name: str, model: bytes, device: str = "cpu") -> Encoder:
    """Of a set whose codebook or tuned backbone is `model`."""
    from planktonray.features.descriptors.encoders import DescriptorEncoder
    from planktonray.features.tuned import TunedEncoder
    from planktonray.features.vit import Vit

    if name in DESCRIPTORS:
        return DescriptorEncoder(name, descriptor_fingerprint(name, model), model, device)
    return TunedEncoder(Vit.from_bytes(model), device)


def load_backbone(spec: Spec, weights: str | None) -> "Vit":
    from planktonray.features.backbone import load_vit

    if (vit := load_vit(spec.model, weights)) is None:
        raise InputError(f"compact needs a plain ViT with a class token, which {spec.model} is not. paper takes any.")
    return vit
