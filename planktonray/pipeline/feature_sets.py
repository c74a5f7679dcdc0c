"""From a feature set's name to its encoder, and the check that sets never mix."""

from dataclasses import dataclass

import pyarrow as pa

from planktonray.errors import ModelError
from planktonray.features.spec import DESCRIPTORS, Encoder, build_encoder, learned_encoder, parse_spec
from planktonray.store.manifest import FeatureSet, File, Manifest
from planktonray.store.storage import Store
from planktonray.store.writer import Writer


@dataclass(frozen=True)
class Recipe:
    """All that a worker needs to build the encoder."""

    name: str
    store: Store
    weights: str | None = None
    fingerprint: str | None = None  # of the vectors that the store already holds
    model: File | bytes | None = None  # what was learned from the store's images

    def build(self, device: str) -> Encoder:
        if self.model:
            model = self.store.read_blob(self.model) if isinstance(self.model, File) else self.model
            encoder = learned_encoder(self.name, model, device)
        else:
            encoder = build_encoder(parse_spec(self.name), device, self.weights)
        check_fingerprint(self.name, self.fingerprint, encoder.fingerprint)
        return encoder


def check_fingerprint(name: str, stored: str | None, found: str) -> None:
    if stored not in (None, found):
        raise ModelError(
            f"The store's {name} vectors come from other weights than these, and the two must not mix. "
            "Give the earlier weights with --weights, or use a new store."
        )


def find_recipe(store: Store, manifest: Manifest, name: str, weights: str | None) -> Recipe:
    if not (known := manifest.feature_sets.get(name)):
        return Recipe(name, store, None if name in DESCRIPTORS else weights)
    model = next(iter(manifest.select("models", name)), None)
    return Recipe(
        name, store, None if model or name in DESCRIPTORS else weights or known.weights, known.fingerprint, model
    )


def publish_model(writer: Writer, name: str, entry: FeatureSet, model: File, seen: pa.ChunkedArray) -> None:
    """`seen` are the ids that it learned from. They never validate or test a bank on this set."""
    writer.swap([], [model])
    writer.append("model_images", pa.table({"image_id": seen}), owner=name)
    writer.update(feature_sets=writer.manifest.feature_sets | {name: entry})
    writer.commit()
