"""Tuning, and reading raw bins and embedding them, on one device: python -m benchmarks.gpu [DEVICE] [SECONDS]

It needs torch, timm, Pillow and fsspec, but neither Ray, DuckDB, real data nor a download: random weights
take the same time. The images have the sizes of real ROIs, a median of 90 by 48 px.
"""

import sys
import tempfile
import time
from collections import ChainMap
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import safetensors.numpy
import timm
import torch

from planktonray.features.encoders.compact import CompactEncoder
from planktonray.features.encoders.descriptors import learn_scale
from planktonray.features.encoders.interface import build_encoder
from planktonray.features.encoders.paper import vit_encoder
from planktonray.features.encoders.tuned import TunedEncoder
from planktonray.features.finetune.config import FinetuneConfig
from planktonray.features.finetune.loop import tune
from planktonray.features.recipes import RECIPES
from planktonray.features.vit.backbone import from_timm
from planktonray.records import WorkerContext
from planktonray.sources.ifcb.bins import read_bin
from planktonray.sources.listing import list_source
from planktonray.sources.locations import Reader
from planktonray.synthetic.raw import write_bin
from planktonray.synthetic.shapes import KNOWN, draw


def write_bins(folder, bins, each):
    random = np.random.default_rng(0)
    for number in range(bins):
        sizes = (np.array([48, 90]) * random.lognormal(0, 0.35, (each, 2)) / 8).round().clip(3).astype(int) * 8
        write_bin(
            folder,
            datetime(2020, 1, 1) + timedelta(hours=number),
            [random.integers(0, 256, size, np.uint8) for size in sizes],
        )


def encoders(device, images):
    """Each recipe's name, images to a bin, and its encoders on the device and in float32 on the CPU."""
    small, large = (
        from_timm(timm.create_model(RECIPES[name].default_model, num_classes=0)) for name in ("compact", "paper")
    )
    yield "compact", 4096, CompactEncoder(small, device), CompactEncoder(small, "cpu", torch.float32)
    yield "paper", 512, vit_encoder(large, device), vit_encoder(large, "cpu", torch.float32)
    for kind, count in ((FinetuneConfig, 2000), (LargeBatch, 6000)):
        config = kind(np.arange(count) % 20, np.arange(count) < 100, epochs=6)
        paces = []
        context = WorkerContext(
            device, report=lambda done, paces=paces: paces.append((done.views, time.perf_counter()))
        )
        tuned, _ = tune(small, config, lambda rows: ((row, images[row % len(images)]) for row in rows), context)
        views, seconds = np.subtract(paces[-1], paces[1])
        print(f"tuning in batches of {config.batch}: {views / seconds:,.0f} images/s")
    yield "tuned", 4096, TunedEncoder(tuned, device), TunedEncoder(tuned, "cpu", torch.float32)
    for name in ("ltp", "fisher", "sparse"):
        parts = [learn_scale(name, scale, images[:40]) for scale in range(3)] if RECIPES[name].has_codebook else []
        book = safetensors.numpy.save(dict(ChainMap(*parts))) if parts else b""
        yield name, 436, build_encoder(name, device, learned=book), build_encoder(name, learned=book)


class LargeBatch(FinetuneConfig):
    batch = 256  # as for a million labels


def main(device="cuda", seconds=10):
    print(torch.cuda.get_device_name() if device == "cuda" else device)
    for recipe, each, encoder, exact in encoders(device, shapes()):
        with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as background:
            write_bins(Path(folder), 4, each)
            bins = [found.files for found in list_source(folder, ())]

            def read(bins=bins):
                return [image for files in bins for image in read_bin(files, Reader()).images.values()]

            images = read()
            vectors = encoder.encode(images)
            started, done, upcoming = time.perf_counter(), 0, background.submit(read)
            while time.perf_counter() - started < float(seconds):
                chunk, upcoming = upcoming.result(), background.submit(read)
                done += len(encoder.encode(chunk))
            rate = done / (time.perf_counter() - started)
        cosine = torch.cosine_similarity(
            torch.from_numpy(vectors[:8]), torch.from_numpy(exact.encode(images[:8]))
        ).min()
        print(f"{recipe}: {rate:,.0f} images/s; cosine to float32 on the CPU {cosine:.5f}")


def shapes():
    random = np.random.default_rng(0)
    return [draw(name, random) for name in list(KNOWN) * 100]


if __name__ == "__main__":
    main(*sys.argv[1:])
