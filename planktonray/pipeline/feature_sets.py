"""From a feature set's name to its encoder, and the check that sets never mix."""

from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from planktonray import defaults
from planktonray.errors import ModelError
from planktonray.features.encoders.interface import Encoder, build_encoder
from planktonray.features.recipes import members, parse_spec, recipe_of
from planktonray.store.manifest import FeatureSet, File, Manifest
from planktonray.store.storage import Store
from planktonray.store.writer import Writer


@dataclass(frozen=True)
class EncoderFactory:
    """All that a worker needs to build a feature set's encoder."""

    name: str
    store: Store
    weights: str | None = None
    fingerprint: str | None = None  # of the vectors that the store already holds
    model: File | bytes | None = b""  # what was learned from the store's images; None if that is lost
    parameters: dict[str, Any] = field(default_factory=dict)

    @property
    def is_rounded(self) -> bool:
        return bool(self.parameters.get("rounded"))

    def build(self, device: str) -> Encoder:
        if self.model is None:
            raise ModelError(
                f"The model behind {self.name} is lost, so no further image can get its vectors. "
                f"Go on with other --features; `planktonray remove --features {self.name}` frees its name."
            )
        learned = self.store.read_blob(self.model) if isinstance(self.model, File) else self.model
        encoder = build_encoder(self.name, device, self.weights, learned, self.parameters)
        check_fingerprint(self.name, self.fingerprint, encoder.fingerprint)
        return encoder


def check_fingerprint(name: str, stored: str | None, found: str) -> None:
    if stored not in (None, found):
        raise ModelError(
            f"The store's {name} vectors come from other weights than these, and the two must not mix. "
            "Give the earlier weights with --weights, or use a new store."
        )


def find_feature_set(manifest: Manifest, features: str | None) -> str:
    """The set named, else that of the current bank, else that of the groups, else the default."""
    current = manifest.banks.get(manifest.current_bank or "") or manifest.groupings.get("")
    text = features or (current.feature_set if current else defaults.FEATURES)
    tuned = {name.lower(): name for name, entry in manifest.feature_sets.items() if entry.tuning}
    parts = (tuned.get(part.strip().lower()) or parse_spec(part, tuned.values()).name for part in members(text))
    return "+".join(dict.fromkeys(parts))


def encoder_factory(store: Store, manifest: Manifest, name: str, weights: str | None) -> EncoderFactory:
    known = manifest.feature_sets.get(name)
    weights = (weights or (known.weights if known else None)) if recipe_of(name).default_model else None
    models = manifest.select("models", name)
    if known and not models and (known.tuning or recipe_of(name).has_codebook):
        return EncoderFactory(name, store, model=None)
    fingerprint, parameters = (known.fingerprint, known.parameters) if known else (None, recipe_of(name).parameters)
    return EncoderFactory(name, store, weights, fingerprint, models[0] if models else b"", dict(parameters))


def seen_images(ids: pa.ChunkedArray) -> pa.Table:
    return pa.table({"image_id": ids, "digest": pa.nulls(len(ids), pa.string())})


def publish_model(writer: Writer, name: str, entry: FeatureSet, model: File, seen: pa.Table) -> None:
    """The images that it has `seen` never validate or test a bank on this set."""
    writer.swap([], [model])
    writer.append("model_images", seen, owner=name)
    writer.update(feature_sets=writer.manifest.feature_sets | {name: entry})
    writer.commit()
