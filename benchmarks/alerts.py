"""Back-tests of the alert rules: python -m benchmarks.alerts [PART]...

The parts are `rate`, `group` and `morphology`.
"""

import sys
import tempfile
import zipfile
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image

import planktonray
from benchmarks.common import DATA, WITHHELD, show
from planktonray.monitor.groups import group_episodes
from planktonray.monitor.limits import paper_episodes
from planktonray.monitor.rate import rate_episodes
from planktonray.monitor.summaries import LOW_MARGIN, DaySummary
from planktonray.pipeline.alerts.stage import daily
from planktonray.pipeline.banks import load_bank
from planktonray.pipeline.vectors import scored_vectors
from planktonray.sources.tables.counts import read_counts
from planktonray.store.storage import Store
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


def group(folder, days=50, onset=36):
    """The known classes' test images, turned and mirrored for length. A withheld class is 2% from day 36 on."""
    images, random = grey_images("planktonset22.zip"), np.random.default_rng(0)
    kinds = {name: name.split("/")[1] for name in images}
    write_labels(
        folder / "labels", {n: images[n] for n in images if n.startswith("train") and kinds[n] not in WITHHELD}
    )
    known = [images[name] for name in images if name.startswith("test") and kinds[name] not in WITHHELD]
    known += [image.transpose(turn) for turn in Image.Transpose for image in known]
    strangers = {kind: [images[name] for name in images if kinds[name] == kind][:120] for kind in WITHHELD}
    ids = write_stream(folder / "archive", 1, [*known, *chain(*strangers.values())], 10)
    planktonray.extract(store := folder / "store", folder / "archive", labels=folder / "labels")
    name, opened = planktonray.train(store), Store(store)
    bank = load_bank(opened, opened.manifest(), name)
    x = scored_vectors(opened, opened.manifest(), name, pa.table({"image_id": ids}))
    found = bank.predict(x, np.array([image.size for image in (*known, *chain(*strangers.values()))], np.float32))
    nearest, scores, placed, classes = found.nearest, found.margins, bank.space.transform(x), len(bank.model.classes)

    def episodes(stream):
        """Every stream holds the same images, so they are embedded once and given to the rule directly."""
        summaries = []
        for number, rows in enumerate(np.array_split(stream, days)):
            low = rows[scores[rows] < LOW_MARGIN]
            low = np.concatenate([low[scores[low] < 0][:200], low[scores[low] >= 0][:100]])
            day, counts = START.date() + timedelta(days=number), np.bincount(nearest[rows], minlength=classes)
            summaries.append(
                DaySummary(day, counts, None, None, None, list(low), nearest[low], scores[low], placed[low])
            )
        return group_episodes(summaries, bank.space.vectors, bank.space.classes)

    for length in (len(known) // 4, len(known)):
        places = np.linspace(length * onset / days, length - 1, round(0.02 * length * (1 - onset / days))).astype(int)
        rows = []
        for number, kind in enumerate(WITHHELD):
            stream = random.permutation(length)
            stream[places] = len(known) + 120 * number + np.arange(len(places))
            found = [one for one in episodes(stream) if np.mean(np.array(one.examples) >= len(known)) > 0.3]
            shuffled = sum(len(episodes(random.permutation(stream))) for _ in range(3))
            rows.append([kind, (found[0].starts - START.date()).days - onset if found else "missed", shuffled])
        title = f"{length // days} images a day, {len(places)} planted in all"
        show(title, ["withheld class", "days to its episode", "episodes in 3 shuffled controls"], rows)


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
