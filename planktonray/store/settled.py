"""Work that need not be repeated: the digest of the inputs with which each stage last finished."""

import hashlib
import re
from collections.abc import Collection
from dataclasses import dataclass

from planktonray.store.manifest import Manifest


@dataclass(frozen=True)
class Stage:
    key: str  # in the manifest, so it never changes


LABELS = Stage("labels")
TRAINING = Stage("train")  # the files behind the labels, when the current bank was chosen
CHOICE = Stage("choice")  # and what those files said
ALERTS = Stage("alerts")
AUDITS = Stage("audits")
NEWCOMERS = Stage("newcomers")
_IMAGES = "images "


def catalogue(source: str) -> Stage:
    return Stage(f"catalogue {source}")


def images(feature_set: str) -> Stage:
    """Giving single images their vectors."""
    return Stage(_IMAGES + feature_set)


def fusion(bank: str) -> Stage:
    """Scoring the images that lacked one of the fused vectors."""
    return Stage(f"fusion {bank}")


def metric(owner: str) -> Stage:
    return Stage(f"metric {owner}")


def measuring(year: int | None) -> Stage:
    return Stage(f"measure {year}")


def adjusting(bank: str, year: int | None) -> Stage:
    return Stage(f"adjust {bank} {year}")


def summarising(bank: str, year: int) -> Stage:
    return Stage(f"summarise {bank} {year}")


def digest_of(*inputs: object) -> str:
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]


def is_settled(manifest: Manifest, stage: Stage, *digests: str) -> bool:
    """A stage can finish with several digests. Asking with the first alone ignores the others."""
    return manifest.settled.get(stage.key, "").split()[: len(digests)] == list(digests)


def has_finished(manifest: Manifest, stage: Stage) -> bool:
    return stage.key in manifest.settled


def with_stage(manifest: Manifest, stage: Stage, *digests: str) -> dict[str, str]:
    return manifest.settled | {stage.key: " ".join(digests)}


def without(manifest: Manifest, stages: Collection[Stage]) -> dict[str, str]:
    return {key: digest for key, digest in manifest.settled.items() if Stage(key) not in stages}


def without_bank(manifest: Manifest, bank: str) -> dict[str, str]:
    """For when its scores were removed."""
    own = re.compile(rf"(fusion|adjust|summarise) {re.escape(bank)}( \w+)?")
    return {key: digest for key, digest in manifest.settled.items() if not own.fullmatch(key)}


def without_images(manifest: Manifest) -> dict[str, str]:
    """For when vectors were removed, so that some set may lack one that it needs."""
    return {key: digest for key, digest in manifest.settled.items() if not key.startswith(_IMAGES)}
