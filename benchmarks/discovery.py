"""Groups, newcomers and look-alikes: python -m benchmarks.discovery WORK_FOLDER [PART[:NUMBER]]...

The parts are `groups`, `planted`, `quiet`, `busy`, `similar` and `tuned`. The rule for newcomers was fixed on every
second class of 100 to 520 images and on seeds up to 1,000. The others are used here.
"""

import logging
import shutil
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import planktonray
from benchmarks.common import show, timed
from benchmarks.streams import Gaussians, planktonset_vectors, tuned_vectors, write_days, write_labels
from planktonray.arrays import unit_rows
from planktonray.cluster.session import Cluster
from planktonray.pipeline.discovery.index import refresh_index
from planktonray.pipeline.discovery.newcomers import refresh_newcomers
from planktonray.pipeline.vectors import find_vectors, matrix, time_in
from planktonray.records import serial_map
from planktonray.store.manifest import GroupingRecord
from planktonray.store.storage import Store
from planktonray.store.writer import writing

DAYS, ONSET, LABELLING = 40, 35, 999  # the last is the instrument whose images are the labels
FOUND = """SELECT instrument, starts - DATE '2024-01-01' AS day, list(image_id) AS ids
           FROM alerts JOIN newcomer_images USING (alert_id) GROUP BY alert_id, instrument, starts"""


def fresh(folder):
    shutil.rmtree(folder, ignore_errors=True)
    return folder


def as_bins(real, rows, each=2000):
    return ((real.x[part], real.sizes[part]) for part in np.array_split(rows, len(rows) // each + 1))


def groups(work):
    """Then an expert makes 300 decisions, and each bank is measured on the images that it was not given."""
    real, random = planktonset_vectors(work), np.random.default_rng(1000)
    rows = random.permutation(len(real.y))
    ids = write_days(store := fresh(work / "groups"), 1, as_bins(real, rows))
    truth = dict(zip(ids, real.classes[real.y[rows]], strict=True))
    seconds = timed("discover", "--store", store).seconds
    found = planktonray.sql(store, "SELECT group_id, list(image_id) AS ids FROM image_groups GROUP BY ALL").to_pylist()
    leaders = [Counter(map(truth.get, row["ids"])).most_common(1)[0] for row in found]
    figures = [len(found), sum(count for _, count in leaders) / len(ids), len(dict(leaders)), seconds]
    show("planktonset99 without labels", ["groups", "purity", "classes led", "seconds"], [figures], ".3f")

    other = shutil.copytree(store, fresh(work / "random-labels"))
    shown = planktonray.sql(store, "SELECT group_id, examples FROM groups").to_pylist()
    planktonray.name_groups(
        store, {row["group_id"]: Counter(map(truth.get, row["examples"])).most_common(1)[0][0] for row in shown}
    )
    chosen = random.choice(ids, len(shown), replace=False)
    pyarrow.csv.write_csv(pa.table({"image_id": chosen, "label": list(map(truth.get, chosen))}), work / "labels.csv")
    planktonray.label(other, work / "labels.csv")
    table = []
    for name, folder in (("naming groups by their 12 typical images", store), ("labelling random images", other)):
        planktonray.train(folder), planktonray.score(folder)
        scored = planktonray.sql(folder, "SELECT image_id, nearest_class FROM scores ANTI JOIN labels USING (image_id)")
        right = [truth[row["image_id"]] == row["nearest_class"] for row in scored.to_pylist()]
        table.append([name, len(scored["nearest_class"].unique()), float(np.mean(right))])
    show(f"Banks from {len(shown)} decisions", ["by", "classes", "top-1"], table, ".3f")


def candidates(real):
    counts = np.bincount(real.y)
    return np.flatnonzero((counts >= 100) & (counts <= 520))[1::2]


def stream(real, usable, random):
    """Each image's day, or -1. Log shares wander (AR(1), 0.85, deviation 0.7), and two classes bloom tenfold."""
    levels = random.normal(0, 0.7, (len(real.classes), DAYS))
    for day in range(1, DAYS):
        levels[:, day] = 0.85 * levels[:, day - 1] + (1 - 0.85**2) ** 0.5 * levels[:, day]
    for index in random.choice(np.flatnonzero(np.bincount(real.y[usable]) >= 100), 2):
        levels[index, (start := random.integers(15, DAYS - 3)) : start + 5] += np.log(10)
    days = np.full(len(real.y), -1)
    for index, shares in enumerate(np.exp(levels)):
        own = usable & (real.y == index)
        days[own] = random.choice(DAYS, own.sum(), p=shares / shares.sum())
    return days


def labelled_rows(real, random):
    """A third of each class's images, 100 at most, for the 43 largest classes that are not planted."""
    known = np.argsort(-np.bincount(real.y[~np.isin(real.y, candidates(real))]))[:43]
    pools = (random.permutation(np.flatnonzero(real.y == index)) for index in known)
    return np.concatenate([pool[: min(100, len(pool) // 3)] for pool in pools])


def run_streams(work, plans, seed, real):
    """Through `run`. One instrument for each plan, which gives its newcomers' images by class. Returns the episodes."""
    random, store, withheld = np.random.default_rng(seed), fresh(work / "streams"), candidates(real)
    usable, truth, rows = ~np.isin(real.y, withheld), {}, labelled_rows(real, random)
    write_labels(store, write_days(store, LABELLING, as_bins(real, rows, len(rows) + 1)), real.classes[real.y[rows]])
    usable[rows] = False
    for instrument, plan in enumerate(plans, 1):
        present = usable | np.isin(real.y, list(set(withheld) - set(plan)))
        days = stream(real, present, random)
        for index, count in plan.items():
            days[random.choice(np.flatnonzero(real.y == index), count, replace=False)] = random.integers(
                ONSET, DAYS, count
            )
        rows = [np.flatnonzero(days == day) for day in range(DAYS)]
        ids = write_days(store, instrument, ((real.x[own], real.sizes[own]) for own in rows))
        truth |= zip(ids, real.y[np.concatenate(rows)].tolist(), strict=True)
    with writing(Store(store)) as writer:  # `run` needs a source
        writer.update(sources={(away := str(work / "detached")): ["archive"]}, detached=(away,))
    planktonray.run(store)
    return episodes(store, truth)


def skip_groups(store):
    """Names the feature set in which to seek newcomers, without the cost of grouping."""
    with writing(Store(store)) as writer:
        writer.update(groupings={"": GroupingRecord("compact", 0, 0, 0)})


def episodes(store, truth):
    """Each one's instrument, its first day, and the class of most of its images."""
    found = planktonray.sql(store, FOUND).to_pylist()
    return [
        (int(row["instrument"][4:]), row["day"], Counter(map(truth.get, row["ids"])).most_common(1)[0][0])
        for row in found
    ]


def tuned(work, seed=1004):
    """As `planted`, with a backbone that was tuned on the bank's labels, which no stream holds."""
    real = tuned_vectors(work, labelled_rows(planktonset_vectors(work), np.random.default_rng(seed)))
    planted(work, seed, real)


def planted(work, seed=1004, real=None, repeats=4):
    """A newcomer is found if most of an episode's images are its own."""
    real = real or planktonset_vectors(work)
    classes = candidates(real).tolist()
    plans = [dict.fromkeys(classes[start::3], count) for count in (50, 100) for start in range(3)] * repeats
    found = run_streams(work, plans, seed, real)
    hits = {(number, index) for number, day, index in found if day >= ONSET and index in plans[number - 1]}
    counts = Counter(plans[number - 1][index] for number, index in hits)
    false = sum(index not in plans[number - 1] for number, _, index in found)
    show(
        f"{len(classes)} newcomers, each {repeats} times, seed {seed}",
        ["found, 50 images", "found, 100", "false episodes", "days"],
        [[*(counts[images] / len(classes) / repeats for images in (50, 100)), false, DAYS * len(plans)]],
        ".2f",
    )


def quiet(work, streams=56, seed=2003):
    """Through `run` with a bank, and then without it. The rule starts on the eighth day."""
    found = run_streams(work, [{}] * streams, seed, planktonset_vectors(work))
    years = streams * (DAYS - 7) / 365.25
    with writing(Store(store := work / "streams")) as writer:
        writer.update(current_bank=None)
    skip_groups(store)
    without = [one for one in planktonray.alerts(store).episodes if one["kind"] == "group"]
    header = ["years", "false episodes a year", "with no bank"]
    show("Quiet streams with blooms", header, [[years, len(found) / years, len(without) / years]])


def busy(work, each=100_000, past=6):
    """Every withheld class arrives at 0.2%, for three days."""
    real, random = planktonset_vectors(work), np.random.default_rng(3001)
    source, new, classes = Gaussians(real), candidates(real), []

    def day(number):
        shares = np.bincount(real.y) * np.exp(0.7 * np.sin(phases + number / 3))
        shares[new] = 0
        shares /= shares.sum()
        shares[new] = 0.002 * (number >= past)
        classes.append(random.choice(len(shares), each, p=shares / shares.sum()))
        return source.draw(classes[-1], random)

    phases, store, ids, rows = random.uniform(0, 7, len(real.classes)), fresh(work / "busy"), [], []

    def add_days(first, end):
        ids.extend(write_days(store, 1, map(day, range(first, end)), first).tolist())
        skip_groups(store)
        with writing(Store(store)) as writer:
            started = time.process_time()
            refresh_newcomers(writer, serial_map)
            rows.append([end - first, time.process_time() - started])

    add_days(0, past + 3)
    planktonray.alerts(store)
    found = episodes(store, dict(zip(ids, np.concatenate(classes).tolist(), strict=True)))
    hits = {index for *_, index in found if index in new}
    show(
        "100,000 images a day",
        ["newcomers", "found", "false"],
        [[len(new), len(hits), sum(i not in new for *_, i in found)]],
    )
    add_days(past + 3, 13)
    show("The rule's cost", ["new days", "CPU seconds"], rows)


def similar(work, millions=10, queries=20):
    real, random = planktonset_vectors(work), np.random.default_rng(4000)
    source, shares = Gaussians(real), np.bincount(real.y) / len(real.y)
    days = (source.draw(random.choice(len(shares), 25_000, p=shares), random) for _ in range(40 * millions))
    ids = random.choice(write_days(store := fresh(work / "similar"), 1, days), queries).tolist()
    started = time.process_time()
    with writing(Store(store)) as writer:
        refresh_index(writer, InProcess(), "compact")
    indexing, seconds, found = time.process_time() - started, [], []
    for image_id in ids:
        started = time.perf_counter()
        found.append(planktonray.similar(store, image_id)["image_id"].to_pylist())
        seconds.append(time.perf_counter() - started)
    recall = np.mean([len({*ours} & {*theirs}) / 20 for ours, theirs in zip(found, exact(store, ids), strict=True)])
    command = timed("similar", "--store", store, ids[0])
    figures = [float(np.median(seconds)), command.seconds, command.largest_mb, float(recall), indexing / millions / 10]
    header = ["seconds once started", "command", "MB", "of the exact 20", "CPU seconds to index 100,000"]
    show(f"`similar` on {millions} million vectors", header, [figures])
    fresh(store)


class InProcess(Cluster):
    """So that this process's CPU time is all of it."""

    def map(self, function, shared, items):
        return serial_map(function, shared, items)


def exact(store, ids):
    opened, best = Store(store), [[] for _ in ids]
    files = opened.manifest().select("features")
    queries = unit_rows(
        find_vectors(opened, opened.manifest(), ["compact"], pa.chunked_array([ids]), list(map(time_in, ids)))[0]
    )
    for rows in (rows for file in files for rows in opened.chunks(file, ["image_id", "vector"])):
        for own, cosines in zip(best, queries @ unit_rows(matrix(rows)).T, strict=True):
            top = cosines.argpartition(-21)[-21:]
            own[:] = sorted([*own, *zip(cosines[top].tolist(), rows["image_id"].take(top).to_pylist(), strict=True)])[
                -21:
            ]
    return [[name for _, name in own[:-1]] for own in best]


if __name__ == "__main__":
    logging.getLogger("planktonray").setLevel(logging.ERROR)  # these stores have no pixels to show
    for given in sys.argv[2:] or ("groups", "planted", "quiet", "busy", "similar"):
        part, *numbers = given.split(":")
        globals()[part](Path(sys.argv[1]).resolve(), *map(int, numbers))
