"""Three years of weekly bins, labelled folders, and one month in which an unknown shape appears."""

import math
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from PIL import Image

from planktonray.synthetic.raw import write_bin
from planktonray.synthetic.shapes import KNOWN, UNKNOWN, draw

YEARS = (2021, 2022, 2023)
START, END = datetime(2021, 1, 4, 12), datetime(2024, 1, 1)
EVENT = (datetime(2023, 8, 1), datetime(2023, 9, 1))
_IMAGES_PER_BIN, _LABELS_PER_CLASS_AND_YEAR = 30, 50


def generate(folder: Path, drift: bool = False, seed: int = 0) -> None:
    """Write `archive/` and `labels/<year>/<class>/`. With `drift`, the optics worsen from year to year."""
    random = np.random.default_rng(seed)
    wear = {year: drift * index / (len(YEARS) - 1) for index, year in enumerate(YEARS)}
    time = START
    while time < END:
        season = 2 * math.pi * time.timetuple().tm_yday / 365
        abundance = [
            _IMAGES_PER_BIN / len(KNOWN) * (1 + 0.7 * math.sin(season + 1.6 * index)) for index in range(len(KNOWN))
        ]
        counts = dict(zip(KNOWN, random.poisson(abundance), strict=True))
        counts[UNKNOWN] = random.poisson(_IMAGES_PER_BIN * 0.9) * (EVENT[0] <= time < EVENT[1])
        shapes = random.permutation(np.repeat(list(counts), list(counts.values())))
        images = [draw(shape, random, wear[time.year]) for shape in shapes]
        write_bin(folder / "archive" / f"{time:%Y}" / f"D{time:%Y%m%d}", time, images, random.uniform(4.2, 4.9))
        time += timedelta(days=7)
    for year in YEARS:
        for shape in KNOWN:
            (target := folder / "labels" / str(year) / shape).mkdir(parents=True, exist_ok=True)
            for number in range(_LABELS_PER_CLASS_AND_YEAR):
                Image.fromarray(draw(shape, random, wear[year])).save(target / f"{shape}_{number:03d}.png")
