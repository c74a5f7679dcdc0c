"""Extraction beside its peers, on the same cores and images: python -m benchmarks.extraction [PART]...

The parts are `peers`, `frozen`, `scaling` and `memory`.
"""

import json
import sys
import tempfile
import timeit
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from benchmarks.arithmetic import a_third, figures, splits
from benchmarks.common import DATA, repeat_real_bins, show, timed
from benchmarks.peers import CORES, choose_model, images, in_torch, prepare
from benchmarks.planktonset import pictures
from benchmarks.releases import releases
from planktonray.features.encoders.compact import token_batches
from planktonray.features.encoders.interface import build_encoder
from planktonray.features.int8.products import int8_linear, with_graph
from planktonray.features.recipes import RECIPES
from planktonray.features.vit.backbone import load_backbone
from planktonray.features.vit.model import Embedder
from planktonray.store.storage import Store

PEERS = (
    "timm_float32",
    "ray_data",
    "openvino",
    "openvino:resnet50",
    "onnxruntime:resnet18",
    "openvino:resnet18",
    "openvino_int8:resnet18",
)


def extract(source, *options, prefix=()):
    with tempfile.TemporaryDirectory() as store:
        run = timed("extract", "--store", store, source, "--json", *options, prefix=prefix)
        result = json.loads(run.output)
        size = sum(file.bytes for file in Store(store).manifest().files)
        return run, result | {"rate": result["images"] / run.seconds, "bytes": size}


def matmul_ceiling():
    """Operations a second in the backbone's largest product, in 8 bits, on all cores."""
    layer = {"weight": torch.randint(-63, 64, (1536, 384), dtype=torch.int8), "scale": torch.ones(1536)}
    layer |= {"gain": torch.ones(384), "shift": torch.zeros(384), "bias": torch.zeros(1536)}
    x, linear = torch.randn(960, 384), int8_linear(with_graph(layer, "qkv"), "qkv")
    return CORES * 2 * 960 * 384 * 1536 / min(timeit.repeat(lambda: linear(x), number=1, repeat=100))


def mean_tokens(source):
    embedder = Embedder(load_backbone(RECIPES["compact"].default_model, None), torch.device("cpu"))
    batches = token_batches(
        embedder, list(islice(images(source), 300)), 960, RECIPES["compact"].parameters["fewer_tokens"]
    )
    return sum(tokens.shape[0] * tokens.shape[1] for _, tokens in batches) / 300


def peers(folder):
    bins, large = repeat_real_bins(folder / "bins", 25_000), DATA / "chaetoceros.zip"
    build_encoder("compact")  # which rounds the weights, once for each machine
    rows = []
    for peer in PEERS:
        result = json.loads(timed(peer, bins, large, module="benchmarks.peers").output.splitlines()[-1])
        rows.append([peer, result["settings"], *result["rates"]])
    show("Peers once warm, images/s", ["peer", "settings", "bins", "chaetoceros"], rows)

    ours = []
    for release in releases(folder)[::-1]:
        for source in (bins, large):
            _, result = extract(source, prefix=("env", "-C", release.code))
            warm = result["images"] / result["seconds"]["model"] * max(1, result["actors"])
            ours.append(
                [release.name, source.name, result["images"], result["rate"], warm, result["bytes"] / result["images"]]
            )
            show("`extract`", ["release", "input", "images", "whole command", "once warm", "bytes/image"], ours[-1:])
    rate, tokens, ceiling = ours[0][3], mean_tokens(bins), matmul_ceiling()
    ratios = [[name, rate / theirs] for name, _, theirs, _ in rows] + [["1ec8b4b", rate / ours[2][3]]]
    show("The whole command on bins, against", ["peer", "ratio"], ratios, ".2f")
    share = rate * tokens * 10 * 24 * 384**2 / ceiling
    print(
        f"{tokens:.1f} tokens an image; {share:.0%} of the ceiling of {ceiling / 1e9:.0f} billion operations a second"
    )


def frozen(folder):
    """The small CNNs' accuracy under our own bank, beside that of `compact`."""
    rows = []
    for name, chosen in (("planktonset22", pictures("planktonset22")[::4]), ("whoi-gallery", pictures("whoi-gallery"))):
        batches = [[one.pixels for one in chosen[at : at + 32]] for at in range(0, len(chosen), 32)]
        for key in ("compact", "resnet18", "resnet50"):
            if key == "compact":
                x = np.concatenate(list(map(build_encoder(key).encode, batches)))
            else:
                choose_model(key)
                x = np.concatenate(list(map(in_torch(torch.float32), map(prepare, batches))))
            found = [figures(sample)[0] for sample in splits(chosen, x, a_third, 8)]
            rows.append([name, key, float(np.mean(found))])
    show("As frozen features", ["data", "features", "top-1"], rows, ".3f")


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
        for part in sys.argv[1:] or ("peers", "frozen", "scaling", "memory"):
            globals()[part](Path(scratch))
