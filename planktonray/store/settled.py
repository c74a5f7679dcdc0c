"""Work that need not be repeated: the digest of the inputs with which each stage last finished."""

import hashlib
from dataclasses import dataclass

from planktonray.store.manifest import Manifest


@dataclass(frozen=True)
class Stage:
    key: str  # in the manifest, so it never changes


LABELS = Stage("labels")
TRAINING = Stage("train")
ALERTS = Stage("alerts")
_IMAGES = "images "


def catalogue(source: str) -> Stage:
    return Stage(f"catalogue {source}")


def images(feature_set: str) -> Stage:
    """Giving single images their vectors."""
    return Stage(_IMAGES + feature_set)


def fusion(bank: str) -> Stage:
    """Scoring the images that lacked one of the fused vectors."""
    return Stage(f"fusion {bank}")


def digest_of(*inputs: object) -> str:
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]


def is_settled(manifest: Manifest, stage: Stage, *digests: str) -> bool:
    """A stage can finish with several digests. Asking with the first alone ignores the others."""
    return manifest.settled.get(stage.key, "").split()[: len(digests)] == list(digests)


def with_stage(manifest: Manifest, stage: Stage, *digests: str) -> dict[str, str]:
    return manifest.settled | {stage.key: " ".join(digests)}


def without_images(manifest: Manifest) -> dict[str, str]:
    """For when vectors were removed, so that some set may lack one that it needs."""
    return {key: digest for key, digest in manifest.settled.items() if not key.startswith(_IMAGES)}
