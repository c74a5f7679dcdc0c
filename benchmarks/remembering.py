"""`planktonray`, encoding each distinct image once: python -m benchmarks.remembering CACHE RELEASE ARGUMENT...

Simulated archives repeat a few thousand real images. This file runs under this release and under commit 1ec8b4b. Both
use that commit's vectors, in float32 with all tokens, so that they share the cache and differ only in what follows.
"""

import hashlib
import sqlite3
import sys
from dataclasses import replace

import numpy as np

from planktonray.cli import main


def key_of(pixels):
    return hashlib.sha256(f"{pixels.shape}".encode() + pixels.tobytes()).digest()


def compact_encoder_in_this_process():
    """Ray's actors would not see the cache."""
    if sys.argv.pop(1) == "1ec8b4b":
        from planktonray.features.compact import CompactEncoder

        from planktonray.pipeline import extract

        extract._IMAGES_WORTH_RAY["compact"] = sys.maxsize
    else:
        from planktonray.features.encoders import fastest
        from planktonray.features.encoders.compact import CompactEncoder
        from planktonray.features.recipes import RECIPES

        RECIPES["compact"] = replace(RECIPES["compact"], images_worth_ray=sys.maxsize, parameters={})
        fastest._WIDTHS = ()
    return CompactEncoder


def remembered_vectors(path):
    cache = sqlite3.connect(path, timeout=600)
    cache.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
    return dict(cache.execute("SELECT * FROM vectors"))


def remember(path, encoder):
    known, encode = remembered_vectors(path), encoder.encode
    cache = sqlite3.connect(path, timeout=600, check_same_thread=False)

    def remembered(self, images):
        keys = list(map(key_of, images))
        if new := {key: image for key, image in zip(keys, images, strict=True) if key not in known}:
            known.update(zip(new, map(bytes, encode(self, list(new.values())).astype(np.float16)), strict=True))
            with cache:
                cache.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", [(key, known[key]) for key in new])
        return np.stack([np.frombuffer(known[key], np.float16) for key in keys])

    encoder.encode = remembered


if __name__ == "__main__":
    remember(sys.argv.pop(1), compact_encoder_in_this_process())
    main()
