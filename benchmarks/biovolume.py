"""Sizes against WHOI's ifcb-features: python -m benchmarks.biovolume [WORK_FOLDER]

For its rate, `ifcb_features` and its `phasepack` must be importable. It is asked only for the values that we compute.
With a folder, `extract` is timed with and without --biovolume.
"""

import os
import shutil
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks.common import DATA, repeat_real_bins, show, timed
from planktonray.morphometry import edges
from planktonray.morphometry.sizes import measure_images
from tests.support.reference_sizes import reference


def peer(images):
    from ifcb_features.all import RoiFeatures

    return [
        (
            one.summed_area,
            one.summed_biovolume,
            [(b.major_axis_length, b.minor_axis_length, b.max_feret_diameter) for b in one.blobs[:1]],
        )
        for one in map(RoiFeatures, images)
    ]


def rate(function, images):
    edges._cached_bands.cache_clear()
    started = time.process_time()
    function(images)
    return len(images) / (time.process_time() - started)


def compare(name):
    names, images, theirs = reference(DATA, name)
    ours = measure_images(images)
    close = (np.abs(ours - theirs) <= 0.05 * theirs).mean(0)
    bins = np.unique([one[:-6] if name == "bins" else "" for one in names], return_inverse=True)[1]
    worst = np.abs(np.bincount(bins, ours[:, 1]) / np.bincount(bins, theirs[:, 1]) - 1).max()
    timed_images = images if name == "bins" else images[::3]
    rates = [rate(measure_images, timed_images), rate(peer, timed_images) if find_spec("ifcb_features") else np.nan]
    return [name, len(images), *map(float, close[[1, 0, 2, 4]]), float(worst), *rates, rates[0] / rates[1]]


def added_cost(work):
    shutil.rmtree(work, ignore_errors=True)
    archive = repeat_real_bins(work / "archive", 3000)
    seconds = [
        timed("extract", "--store", work / f"store{len(flag)}", archive, *flag).seconds
        for flag in ([], ["--biovolume"])
    ]
    show("`extract` on 3,000 ROIs", ["seconds", "with --biovolume"], [seconds])


if __name__ == "__main__":
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [max(cores)])
    header = ["", "images", "volume within 5%", "area", "axis", "length", "worst sum", "images/s", "peer", "ratio"]
    show("On one core", header, [compare(name) for name in ("bins", "gallery")])
    os.sched_setaffinity(0, cores)
    if sys.argv[1:]:
        added_cost(Path(sys.argv[1]).resolve())
