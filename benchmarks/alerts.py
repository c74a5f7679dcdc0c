"""Back-tests of the alert rules: python -m benchmarks.alerts [PART]...

The parts are `rate`, `group` and `morphology`.
"""

import sys
import tempfile
import zipfile
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from PIL import Image

import planktonray
from benchmarks.common import DATA, WITHHELD, show
from planktonray.monitor.rate import paper_episodes, rate_episodes
from planktonray.pipeline.alerts import daily
from planktonray.sources.counts import read_counts
from planktonray.synthetic.raw import write_bin

START = datetime(2024, 1, 1, 12)


def planted(days, start, factor):
    """Anomalies multiplied for three days, and added to the image count too."""
    return days[:start] + [
        replace(
            day,
            count=day.count * factor,
            images=day.images + day.count * (factor - 1),
            per_ml=day.per_ml and day.per_ml * factor,
        )
        for day in days[start : start + 3]
    ]


def rate(folder):
    series = daily(read_counts(str(DATA / "santa-cruz-counts.csv"))).values()
    sampled, rows = len({day.day for days in series for day in days}), []
    for name, rule in (("planktonray", rate_episodes), ("the paper's: mean + 3 SD", paper_episodes)):
        episodes = in_alert = 0
        found = {3: [], 5: []}
        for days in series:
            untouched = rule(days)
            episodes += len(untouched)
            in_alert += sum(any(one.starts <= day.day <= one.ends for one in untouched) for day in days)
            for start in (index for index in range(len(days) - 2) if (days[index + 2].day - days[index].day).days == 2):
                for factor, hits in found.items():
                    starts = {one.starts for one in rule(planted(days, start, factor))} - {
                        one.starts for one in untouched
                    }
                    hits.append(any(day >= days[start].day for day in starts))
        rows.append(
            [name, episodes / sampled * 365.25, in_alert / sampled, len(found[3]), np.mean(found[3]), np.mean(found[5])]
        )
    show(
        f"santa-cruz-counts.csv, {sampled} sampled days",
        ["rule", "episodes a year", "days in alert", "planted", "finds 3x", "finds 5x"],
        rows,
        ".3g",
    )


def grey_images(name):
    with zipfile.ZipFile(DATA / name) as archive:
        return {
            member: Image.open(archive.open(member)).convert("L")
            for member in archive.namelist()
            if not member.endswith("/")
        }


def write_labels(folder, images):
    for name, image in images.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        image.save((folder / name).with_suffix(".png"))


def write_stream(folder, instrument, images, days):
    """Two bins a day. Returns the images' ids."""
    ids = []
    for number, part in enumerate(np.array_split(np.arange(len(images)), 2 * days)):
        time = START + timedelta(days=number // 2, hours=number % 2)
        bin_id = write_bin(folder, time, [np.asarray(images[index]) for index in part], instrument=instrument)
        ids += [f"{bin_id}_{roi:05d}" for roi in range(1, len(part) + 1)]
    return ids


def episodes_of(store, instrument, kind):
    return [
        one
        for one in planktonray.alerts(store).episodes
        if (one["instrument"], one["kind"]) == (f"IFCB{instrument}", kind)
    ]


def group(folder, days=40, onset=26):
    """The known classes' test images, each also mirrored, with a withheld class as 2% from day 26 on."""
    images, random = grey_images("planktonset22.zip"), np.random.default_rng(0)
    write_labels(
        folder / "labels",
        {
            name: image
            for name, image in images.items()
            if name.startswith("train") and name.split("/")[1] not in WITHHELD
        },
    )
    known = [image for name, image in images.items() if name.startswith("test") and name.split("/")[1] not in WITHHELD]
    known += [image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) for image in known]
    places = np.linspace(
        len(known) * onset / days, len(known) - 1, round(0.02 * len(known) * (1 - onset / days))
    ).astype(int)
    planted_ids = {}
    for number, withheld in enumerate(WITHHELD, 1):
        stream = [known[index] for index in random.permutation(len(known))]
        for place, image in zip(
            places, (image for name, image in images.items() if name.split("/")[1] == withheld), strict=False
        ):
            stream[place] = image
        planted_ids[number] = set(np.array(write_stream(folder / "archive", number, stream, days))[places])
        if number <= 3:
            write_stream(
                folder / "archive", 100 + number, [stream[index] for index in random.permutation(len(stream))], days
            )
    planktonray.run(folder / "store", folder / "archive", labels=folder / "labels")
    rows = []
    for number, withheld in enumerate(WITHHELD, 1):
        found = episodes_of(folder / "store", number, "group")
        purity = max(
            (np.mean([one in planted_ids[number] for one in episode["examples"]]) for episode in found), default=None
        )
        rows.append([withheld, len(found), (found[0]["starts"] - START.date()).days - onset if found else None, purity])
    show(
        f"{len(places)} planted images among {len(known):,}",
        ["withheld class", "episodes", "days to the first", "share planted in its examples"],
        rows,
        ".2f",
    )
    controls = planktonray.sql(folder / "store", "SELECT kind FROM alerts WHERE instrument LIKE 'IFCB10_'")
    print(f"3 shuffled controls raised: {controls['kind'].to_pylist() or 'nothing'}")


def morphology(folder, days=16):
    """Live and fixed Chaetoceros of IFCB202 in 2024 are one class. The stream is 48 live images, then 48 fixed."""
    images, random = grey_images("chaetoceros.zip"), np.random.default_rng(0)
    usable = {
        name: image for name, image in images.items() if "/D2024" in name and "IFCB202" in name and "Copy" not in name
    }
    live, fixed, others = (
        [usable[name] for name in random.permutation(list(usable)) if name.startswith(kind)]
        for kind in ("Chaetoceros_live", "Chaetoceros_fixed", "Others")
    )
    taught = {"Chaetoceros": live[48:] + fixed[48 : len(live)], "Others": others}
    write_labels(
        folder / "labels",
        {f"train/{name}/{index}": image for name, some in taught.items() for index, image in enumerate(some)},
    )
    stream = live[:48] + fixed[:48]
    write_stream(folder / "archive", 1, stream, days)
    for control in range(101, 111):
        write_stream(folder / "archive", control, [stream[index] for index in random.permutation(len(stream))], days)
    planktonray.run(folder / "store", folder / "archive", labels=folder / "labels")
    print(f"\nThe stream turns on {START.date() + timedelta(days=days // 2)}.")
    for episode in episodes_of(folder / "store", 1, "morphology"):
        print(f"{episode['starts']}: {episode['summary']}")
    controls = planktonray.sql(folder / "store", "SELECT kind FROM alerts WHERE instrument <> 'IFCB1'")
    print(f"10 shuffled controls raised: {controls['kind'].to_pylist() or 'nothing'}")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("rate", "group", "morphology"):
        with tempfile.TemporaryDirectory() as scratch:
            globals()[part](Path(scratch))
