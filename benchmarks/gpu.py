"""Reading raw bins and embedding them on one device: python -m benchmarks.gpu [DEVICE] [SECONDS]

It needs torch, timm, Pillow and fsspec, but neither Ray, DuckDB, real data nor a download: random weights
take the same time. The images have the sizes of real ROIs, a median of 90 by 48 px.
"""

import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import timm
import torch

from planktonray.features.backbone import from_timm
from planktonray.features.compact import CompactEncoder
from planktonray.features.paper import vit_encoder
from planktonray.features.spec import DEFAULT_MODELS
from planktonray.sources.bins import read_bin
from planktonray.sources.listing import list_source
from planktonray.sources.locations import Reader
from planktonray.synthetic.raw import write_bin


def write_bins(folder, bins, each):
    random = np.random.default_rng(0)
    for number in range(bins):
        sizes = (np.array([48, 90]) * random.lognormal(0, 0.35, (each, 2)) / 8).round().clip(3).astype(int) * 8
        write_bin(
            folder,
            datetime(2020, 1, 1) + timedelta(hours=number),
            [random.integers(0, 256, size, np.uint8) for size in sizes],
        )


def main(device="cuda", seconds=10):
    for recipe, build, each in (("compact", CompactEncoder, 4096), ("paper", vit_encoder, 512)):
        each = each if device == "cuda" else each // 256
        vit = from_timm(timm.create_model(DEFAULT_MODELS[recipe], num_classes=0))
        encoder = build(vit, device)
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
        exact = build(vit, "cpu", torch.float32).encode(images[:8])
        cosine = torch.cosine_similarity(torch.from_numpy(vectors[:8]), torch.from_numpy(exact)).min()
        name = torch.cuda.get_device_name() if device == "cuda" else device
        print(f"{recipe} on {name}: {rate:,.1f} images/s; cosine to float32 on the CPU {cosine:.5f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
