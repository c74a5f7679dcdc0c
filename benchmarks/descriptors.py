"""The fish paper's descriptors: python -m benchmarks.descriptors speed | fish10 WORK_FOLDER | planktonset22 WORK_FOLDER

`speed` needs VLFeat (see vlfeat.py), and runs everything on one core. Feature sets can follow WORK_FOLDER.
"""

import json
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from PIL import Image
from sklearn.decomposition import sparse_encode
from threadpoolctl import threadpool_limits

from benchmarks import vlfeat
from benchmarks.common import DATA, VIT_S, show, timed
from planktonray.features.descriptors import fisher, lasso, ltp
from planktonray.features.descriptors.grid import luma, patch_positions, quadrants
from planktonray.features.device import prepare_process
from planktonray.features.encoders import descriptors as encoders
from planktonray.features.encoders.interface import build_encoder
from planktonray.sources.files.images import decode_image

CPU = torch.device("cpu")
DINO = "paper:vit_small_patch14_dinov2.lvd142m"


def grey(image, side):
    return np.asarray(Image.fromarray(luma(image)).resize((side, side), Image.BILINEAR))


def numpy_ltp(image):
    """One image at a time, with whole-array operations."""
    pixels, side, half, vector = grey(image, ltp.SIDE).astype(np.int16), ltp.SIDE, ltp.SIDE // 2, []
    for block in ltp.BLOCKS:
        before, span = block + (block - 1) // 2, side + 2 * block
        padded = np.pad(pixels, (before, 3 * block - 1 - before), "edge")
        sums = sum(padded[y : y + span, x : x + span] for y in range(block) for x in range(block))
        centre, codes = sums[block:-block, block:-block], np.zeros((2, side, side), np.uint8)
        for bit, (y, x) in enumerate(((1, 0), (2, 0), (2, 1), (2, 2), (1, 2), (0, 2), (0, 1), (0, 0))):
            difference = sums[y * block : y * block + side, x * block : x * block + side] - centre
            codes[0] |= (difference >= 10 * block**2).view(np.uint8) << bit
            codes[1] |= (difference <= -10 * block**2).view(np.uint8) << bit
        parts = [codes[:, y : y + half, x : x + half] for y in (0, half) for x in (0, half)]
        counts = np.array([[np.bincount(one.ravel(), minlength=256) for one in part] for part in parts]).reshape(4, -1)
        counts = np.vstack([counts.sum(0), counts])
        vector.append(np.sqrt(counts / counts.sum(1, keepdims=True)))
    return np.ravel(vector)


def vlfeat_fisher(book):
    """With its fast flat window, and NumPy for the PCA."""
    positions, window = patch_positions(CPU).T.numpy(), quadrants(25, CPU).flatten().numpy()

    def encode(image):
        vectors, image = [], luma(image)
        for scale, side in enumerate(fisher.SIDES):
            sift = np.hstack([vlfeat.dense_sift(grey(image, side), flat=True), positions])
            x = sift @ book[f"{scale}/axes"].T - book[f"{scale}/shift"]
            mixture = [book[f"{scale}/{name}"] for name in ("means", "variances", "priors")]
            vectors += [vlfeat.fisher_vector(part, *mixture) for part in (x, *(x[window == q] for q in range(4)))]
        return np.concatenate(vectors)

    return encode


def best_rate(work, count, turns=3):
    rates = []
    for _ in range(turns):
        started, result = time.perf_counter(), work()
        rates.append(count / (time.perf_counter() - started))
    return max(rates), result


def speed():
    with zipfile.ZipFile(DATA / "fish10.zip") as archive:
        train, test = (
            [decode_image(archive.read(name)) for name in archive.namelist()[::3] if name.startswith(split)]
            for split in ("train", "test")
        )
    book = {key: array for scale in range(3) for key, array in encoders.learn_scale("fisher", scale, train).items()}
    atoms = torch.from_numpy(encoders.learn_scale("sparse", 1, train)["1/atoms"])
    prepare_process(1)
    threadpool_limits(1)
    rows = []
    for name, codebook, peer, theirs in (
        ("ltp", b"", "NumPy", numpy_ltp),
        ("fisher", safetensors.numpy.save(book), "VLFeat", vlfeat_fisher(book)),
    ):
        encoder = build_encoder(name, learned=codebook)
        ours, vectors = best_rate(lambda encoder=encoder: encoder.encode(test), len(test))
        rate, expected = best_rate(lambda theirs=theirs: list(map(theirs, test)), len(test))
        assert name != "ltp" or np.allclose(vectors, expected, atol=1e-6)
        rows.append([f"{name}, images/s", ours, peer, rate, ours / rate, None])

    patches, gram = encoders.local_descriptors("sparse", 1, test[::10], CPU), atoms @ atoms.T
    ours, codes = best_rate(lambda: [lasso.sparse_codes(x, atoms, gram) for x in patches], patches.shape[:2].numel())
    chosen, weights = (torch.cat(part)[::20] for part in zip(*codes, strict=True))
    x, atoms = patches.flatten(0, 1)[::20].numpy(), atoms.numpy()

    def objective(codes):
        return (((x - codes @ atoms) ** 2).sum(1) / 2 + lasso.PENALTY * codes.sum(1)).mean()

    reached = objective(torch.zeros(len(x), len(atoms)).scatter_add_(1, chosen, weights).numpy())
    for algorithm, steps in (("lasso_lars", 1000), ("lasso_lars", 8), ("lasso_cd", 10), ("lasso_cd", 100)):
        options = {"gram": gram.numpy(), "algorithm": algorithm, "max_iter": steps, "positive": True}
        rate, codes = best_rate(lambda options=options: sparse_encode(x, atoms, alpha=0.2, **options), len(x), 1)
        rows.append(
            ["sparse, patches/s", ours, f"{algorithm}, {steps} steps", rate, ours / rate, reached / objective(codes)]
        )
    show("One core", ("", "ours", "peer", "its rate", "ratio", "our objective / its"), rows, ".5g")


def accuracy(name, work, runs):
    store, rows = ("--store", Path(work, name)), []
    for features in runs:
        seconds = timed("extract", *store, "--labels", DATA / f"{name}.zip", "--features", features).seconds
        found = json.loads(
            timed("evaluate", *store, "--features", features, "--detector=linear-svm", "--folds=2", "--json").output
        )
        rows.append([features, found["recall"], found["precision"], seconds])
        show(name, ("linear-svm on", "recall", "precision", "seconds to extract"), rows[-1:], ".3f")


if __name__ == "__main__":
    three = "ltp+fisher+sparse"
    if sys.argv[1] == "speed":
        speed()
    else:
        deep, fused = (DINO, DINO) if sys.argv[1] == "fish10" else (VIT_S, "compact")
        runs = ["ltp", "fisher", "sparse", "ltp+fisher", three, "compact", deep, f"{three}+{fused}"]
        accuracy(*sys.argv[1:3], sys.argv[3:] or runs)
