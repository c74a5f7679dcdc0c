"""Back-tests of the alert rules: python -m benchmarks.alerts [PART]...

The parts are `rate`, `budget` and `morphology`.
"""

import sys
import tempfile
import zipfile
from dataclasses import replace
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

import planktonray
from benchmarks.common import DATA, show
from planktonray.monitor.episodes import Day
from planktonray.monitor.limits import paper_episodes
from planktonray.monitor.rate import rate_episodes
from planktonray.pipeline.alerts.stage import daily
from planktonray.sources.tables.counts import read_counts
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


def budget(folder, seed=1, mixtures=48, places=30):
    """On series whose "anomalies" are a random sixth of Santa Cruz's classes.

    The bar comes from earlier days only, so every year is judged by a bar that has not seen it.
    """
    table, random = pq.read_table(DATA / "santa-cruz-classes.parquet"), np.random.default_rng(seed)
    counts, ml = np.stack([column.to_numpy() for column in table.columns[3:]], 1), table["ml_analyzed"].to_numpy()
    dates, index = np.unique([text[:10] for text in table["time"].to_pylist()], return_inverse=True)
    by_day, volumes = np.stack([np.bincount(index, column) for column in counts.T], 1), np.bincount(index, ml.clip(0))

    def made_of(columns):
        figures = zip(dates, by_day.sum(1), by_day[:, columns].sum(1), volumes, strict=True)
        return [Day(date.fromisoformat(day), int(total), int(count), count / ml) for day, total, count, ml in figures]

    def measured(days):
        untouched = {one.starts for one in rate_episodes(days)}
        starts = [at for at in range(4, len(days) - 2) if (days[at + 2].day - days[at].day).days == 2]
        found = [
            [
                any(
                    one.starts >= days[at].day and one.starts not in untouched
                    for one in rate_episodes(planted(days, at, factor))
                )
                for factor in (3, 5)
            ]
            for at in random.choice(starts, places, replace=False)
        ]
        return [len(untouched) / len(days) * 365.25, *np.mean(found, 0)]

    mixed = [measured(made_of(random.choice(counts.shape[1] - 1, 7, replace=False))) for _ in range(mixtures)]
    rows = [
        ["mixtures, mean", *np.mean(mixed, 0).tolist()],
        ["mixtures, worst", max(mixed)[0], *np.min(mixed, 0)[1:].tolist()],
    ]
    show("A budget of 2 a year", ["series", "episodes a year", "finds 3x", "finds 5x"], rows, ".3g")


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
    for part in sys.argv[1:] or ("rate", "budget", "morphology"):
        with tempfile.TemporaryDirectory() as scratch:
            globals()[part](Path(scratch))
