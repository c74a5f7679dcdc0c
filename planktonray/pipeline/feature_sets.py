"""From a feature set's name to its encoder, and the check that sets never mix."""

from dataclasses import dataclass

from planktonray.errors import ModelError
from planktonray.features.spec import Encoder, build_encoder, parse_spec
from planktonray.store.manifest import Manifest


@dataclass(frozen=True)
class Recipe:
    """All that a worker needs to build the encoder."""

    name: str
    weights: str | None = None
    fingerprint: str | None = None  # of the vectors that the store already holds

    def build(self, device: str) -> Encoder:
        encoder = build_encoder(parse_spec(self.name), device, self.weights)
        check_fingerprint(self.name, self.fingerprint, encoder.fingerprint)
        return encoder


def check_fingerprint(name: str, stored: str | None, found: str) -> None:
    if stored not in (None, found):
        raise ModelError(
            f"The store's {name} vectors come from other weights than these, and the two must not mix. "
            "Give the earlier weights with --weights, or use a new store."
        )


def find_recipe(manifest: Manifest, name: str, weights: str | None) -> Recipe:
    known = manifest.feature_sets.get(name)
    return Recipe(name, weights or known.weights, known.fingerprint) if known else Recipe(name, weights)
