"""From a feature set's name to its encoder, and the check that sets never mix."""

import os
from dataclasses import dataclass

from planktonray.errors import InputError, ModelError
from planktonray.features.spec import DEFAULT_MODELS, RECIPES, Encoder, build_encoder, parse_spec
from planktonray.sources.locations import absolute
from planktonray.store.manifest import File, Manifest
from planktonray.store.storage import Store


@dataclass(frozen=True)
class Recipe:
    """All that a worker needs to build the encoder."""

    name: str
    weights: str | None = None
    fingerprint: str | None = None  # of the vectors that the store already holds
    learned: tuple[Store, File] | None = None

    def build(self, device: str) -> Encoder:
        learned = self.learned[0].read_blob(self.learned[1]) if self.learned else None
        encoder = build_encoder(parse_spec(self.name), device, self.weights, learned)
        check_fingerprint(self.name, self.fingerprint, encoder.fingerprint)
        return encoder


def check_fingerprint(name: str, stored: str | None, found: str) -> None:
    if stored not in (None, found):
        raise ModelError(
            f"The store's {name} vectors come from other weights than these, and the two must not mix. "
            "Give the earlier weights with --weights, or use a new store."
        )


def find_recipe(store: Store, manifest: Manifest, name: str, weights: str | None = None) -> Recipe:
    spec, known = parse_spec(name), manifest.feature_sets.get(name)
    learned = manifest.select("models", name)
    if spec.recipe not in RECIPES and not learned:
        tuned = [file.owner for file in manifest.select("models") if file.owner not in RECIPES]
        raise InputError(f"There is no feature set named {name}. Choose from {', '.join([*RECIPES, *tuned])}.")
    if weights and spec.recipe not in DEFAULT_MODELS:
        raise InputError(f"--weights applies to compact and paper, not to {name}.")
    if weights and not os.path.exists(weights) and not os.path.isabs(weights):
        raise InputError(f"The weights file {weights} does not exist.")
    weights = absolute(weights) if weights else known.weights if known else None
    return Recipe(name, weights, known.fingerprint if known else None, (store, learned[0]) if learned else None)
