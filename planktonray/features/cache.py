"""Files that take seconds to make from a model's weights, kept in the user's cache folder."""

import hashlib
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import safetensors.torch
from torch import Tensor


def cache_file(name: str, *made_from: object) -> Path:
    key = hashlib.sha256(repr(made_from).encode()).hexdigest()[:16]
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "planktonray", f"{name}-{key}.safetensors")


def keep(path: Path, data: bytes) -> None:
    with suppress(OSError):  # a read-only home only costs time
        path.parent.mkdir(parents=True, exist_ok=True)
        staged = path.with_name(f"{uuid.uuid4().hex}.tmp")
        staged.write_bytes(data)
        staged.replace(path)


def kept(path: Path, make: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
    with suppress(OSError, safetensors.SafetensorError):
        return safetensors.torch.load(path.read_bytes())
    keep(path, safetensors.torch.save(made := make()))
    return made
