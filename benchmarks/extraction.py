"""Extraction beside its peers, on the same cores, backbone and images: python -m benchmarks.extraction [PART]...

The parts are `peers`, `scaling` and `memory`.
"""

import json
import sys
import tempfile
import time
import timeit
from contextlib import nullcontext
from itertools import islice
from pathlib import Path
from unittest import mock

import torch

import planktonray
from benchmarks.common import DATA, repeat_real_bins, show, thinned, timed
from benchmarks.peers import CORES, images, in_torch, prepare
from planktonray.features.device import fast_dtype, prepare_process
from planktonray.features.encoders.compact import token_plan
from planktonray.features.encoders.interface import build_encoder
from planktonray.features.recipes import RECIPES
from planktonray.features.vit.model import Trunk, packed_linear

PAPER = f"paper:{RECIPES['compact'].default_model}"
PEERS = ("timm_float32", "timm_fast", "ray_data", "onnxruntime", "openvino")


def extract(source, *options, prefix=()):
    with tempfile.TemporaryDirectory() as store:
        run = timed("extract", "--store", store, source, "--json", *options, prefix=prefix)
        result = json.loads(run.output)
        return run, result | {"rate": result["images"] / run.seconds, "bytes": planktonray.status(store)["bytes"]}


def matmul_ceiling():
    """FLOP/s of the backbone's largest product, on all cores."""
    dtype = fast_dtype(torch.device("cpu"))
    x, layer = (
        torch.randn(2048, 384).to(dtype),
        packed_linear(torch.randn(1536, 384).to(dtype), torch.zeros(1536).to(dtype), False),
    )
    times = []
    for _ in range(200):
        started = time.perf_counter()
        layer(x)
        times.append(time.perf_counter() - started)
    return 2 * 2048 * 384 * 1536 / sorted(times)[20]


@torch.inference_mode()
def resize_share(features, source):
    """The share of an encoder's time that goes to resizing and choosing patches, found by running it without blocks."""
    encoder, seconds = build_encoder(features), []
    sample = list(islice(images(source), 600 if features == "compact" else 60))
    encoder.encode(sample[:20])
    for patch in (nullcontext(), mock.patch.object(Trunk, "states", lambda self, x, **options: [x] * len(self.blocks))):
        with patch:
            seconds.append(timeit.timeit(lambda: encoder.encode(sample), number=1))
    return seconds[1] / seconds[0]


def peers(folder):
    bins, large, small = repeat_real_bins(folder / "bins", 25_000), DATA / "chaetoceros.zip", DATA / "planktonset22.zip"
    prepare_process(CORES)
    rows, fastest = [], (0, None)
    for peer in PEERS:
        result = json.loads(timed(peer, bins, large, small, module="benchmarks.peers").output.splitlines()[-1])
        rows.append([peer, result["settings"], *result["rates"], result["setup"]])
        fastest = max(fastest, (result["rates"][0], result["setup"]), key=lambda one: one[0])
    show("Peers once warm, images/s", ["peer", "settings", "bins", "chaetoceros", "small JPEGs", "set-up s"], rows)

    inputs = [
        ("compact", bins),
        ("compact", large),
        ("compact", small),
        (PAPER, repeat_real_bins(folder / "fewer", 4500)),
        (PAPER, thinned(large, folder / "large.zip", 2)),
        (PAPER, thinned(small, folder / "small.zip", 11)),
    ]
    ours = []
    for features, source in inputs:
        run, result = extract(source, "--features", features)
        stages = [result["seconds"][stage] / result["actors"] for stage in ("read", "model", "write")]
        share = resize_share(features, source)
        peer_whole = result["images"] / (fastest[1] + result["images"] / fastest[0])
        ours.append(
            [
                features[:7],
                source.name,
                result["images"],
                result["rate"],
                result["images"] / stages[1],
                peer_whole,
                run.seconds - sum(stages[1:]),
                stages[0],
                stages[1] * share,
                stages[1] * (1 - share),
                stages[2],
                result["bytes"] / result["images"],
            ]
        )
    header = [
        "recipe",
        "input",
        "images",
        "images/s",
        "once warm",
        "fastest peer with set-up",
        "start-up s",
        "read s",
        "resize s",
        "model s",
        "write s",
    ]
    show("planktonray, whole command (reading overlaps the model)", [*header, "bytes/image"], ours)

    sample = list(islice(images(bins), 300))
    flop = sum(token_plan(*image.shape, 14)[0] for image in sample) / len(sample) * 10 * 24 * 384**2
    ceiling, rate = matmul_ceiling(), ours[0][3]
    print(f"\ncompact on bins: {rate / fastest[0]:.1f}x the fastest peer, {rate / rows[0][2]:.1f}x timm in float32")
    print(f"matmul ceiling {ceiling / 1e9:.0f} GFLOP/s, of which the whole command reaches {rate * flop / ceiling:.0%}")
    sample = sample[::3] + [image for source in (large, small) for image in islice(images(source), 0, 1200, 24)]
    exact = in_torch(torch.float32)
    reference = torch.cat([torch.from_numpy(exact(prepare(sample[at : at + 8]))) for at in range(0, len(sample), 8)])
    cosine = torch.cosine_similarity(torch.from_numpy(build_encoder(PAPER).encode(sample)), reference)
    print(
        f"paper's cosine to timm in float32, {len(sample)} images: lowest {cosine.min():.5f}, mean {cosine.mean():.5f}"
    )


def scaling(folder):
    bins = repeat_real_bins(folder / "scaling", 25_000)
    rows = []
    for cores in (1, CORES):
        run, result = extract(bins, prefix=("taskset", "-c", f"0-{cores - 1}"))
        rows.append(
            [
                cores,
                result["actors"],
                result["rate"],
                result["rate"] / (rows[0][2] if rows else result["rate"]),
                run.driver_mb,
                run.largest_mb,
            ]
        )
    show("25,200 ROIs", ["cores", "actors", "images/s", "speed-up", "driver MB", "largest process MB"], rows)


def memory(folder):
    """Ten times the input of `scaling`."""
    run, result = extract(repeat_real_bins(folder / "memory", 250_000))
    print(f"{result['images']:,} ROIs: driver {run.driver_mb:.0f} MB, largest process {run.largest_mb:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or ("peers", "scaling", "memory"):
            globals()[part](Path(scratch))
