"""An archive of real images whose true classes are known: days of uneven composition, from planktonset99."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from benchmarks.planktonset import pictures, write_labelled_set
from planktonray.synthetic.raw import write_bin

DAY_IMAGES, BLOOM_SHARE, UNLABELLED_SHARE = 5000, 0.005, 0.14
SITES = {"IFCB1": 0, "IFCB2": UNLABELLED_SHARE}  # the share of each site's images whose classes have no labels


@dataclass(frozen=True)
class Archive:
    labelled: list[str]
    truth: dict[str, str]  # by image id
    blooms: dict[tuple[str, str], str]  # by site and day, the class that was absent the day before


def write_archive(folder, seed, days, fewest, classes=52):
    """Half of a labelled class's images, 100 at most, are labels. The water holds only the others.

    The labelled classes are drawn from those with the `fewest` images or more.
    """
    random, pools = np.random.default_rng(seed), defaultdict(list)
    for one in sorted(pictures(), key=lambda one: one.lot(seed)):
        pools[one.label].append(one)
    large = sorted(name for name, pool in pools.items() if len(pool) >= fewest)
    classes = min(classes, len(large))
    labelled, labels = sorted(random.choice(large, classes, replace=False).tolist()), []
    for name in labelled:
        taken = min(100, len(pools[name]) // 2)
        labels, pools[name] = labels + pools[name][:taken], pools[name][taken:]
    write_labelled_set(folder / "labels.zip", labels)
    others, truth, blooms = sorted(pools.keys() - set(labelled)), {}, {}
    for site, unlabelled in SITES.items():
        rising = random.permutation(classes)
        for day in range(days):
            known = random.lognormal(0, 2, classes)
            known[rising[day : day + 2]] = 0
            known *= (1 - BLOOM_SHARE - unlabelled) / known.sum()
            known[rising[day]] = BLOOM_SHARE
            unknown = random.lognormal(0, 2, len(others)) * [len(pools[name]) for name in others]
            names = random.choice(labelled + others, DAY_IMAGES, p=[*known, *unknown * unlabelled / unknown.sum()])
            images = [pools[name][random.integers(len(pools[name]))].pixels for name in names]
            time = datetime(2024, 1, 1, 12) + timedelta(days=day)
            if not (folder / "written").exists():
                write_bin(folder / "archive", time, images, instrument=int(site[4:]))
            bin_id = f"D{time:%Y%m%dT%H%M%S}_IFCB{site[4:]:0>3}"
            truth |= {f"{bin_id}_{roi:05d}": str(name) for roi, name in enumerate(names, 1)}
            blooms[site, f"{time:%Y-%m-%d}"] = labelled[rising[day]]
    (folder / "written").touch()
    return Archive(labelled, truth, blooms)
