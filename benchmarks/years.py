"""What the years cost: python -m benchmarks.years WORK_FOLDER [PART]...

The parts are `days`, `nights`, `shards` and `cookbook`.
"""

import logging
import re
import resource
import shutil
import sys
import time
from contextlib import closing
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa

import planktonray
from benchmarks.common import show, timed
from benchmarks.stores import extended, parts, score_store
from planktonray.cluster.session import Cluster
from planktonray.pipeline.alerts import day_summaries
from planktonray.pipeline.alerts.stage import update_alerts
from planktonray.pipeline.discovery import day_codes, newcomers
from planktonray.pipeline.scoring import adjust
from planktonray.records import serial_map
from planktonray.sources.listing import list_source
from planktonray.store import merging
from planktonray.store.manifest import encode
from planktonray.store.storage import Store, new_id
from planktonray.store.writer import writing
from planktonray.synthetic.raw import write_bin
from tests.support.world import TINY, make_labels, shapes, tiny_weights

CLASSES, BINS_A_DAY, LAST_YEAR = 126, 72, 2019
MONTH = (
    f"SELECT class, count(*) FROM scores WHERE time >= '{LAST_YEAR}-03-01' AND time < '{LAST_YEAR}-04-01' GROUP BY 1"
)


def write_day(folder, day, bins=BINS_A_DAY, each=10):
    for number in range(bins):
        write_bin(folder, day + timedelta(minutes=20 * number), shapes(each, day.toordinal() + number), 1)
    return folder


def trained_store(store, work, classes):
    """With a tiny backbone, so that the model hides nothing."""
    if not (labels := work / f"labels-{classes}").exists():
        for number in range(classes):
            make_labels(labels, 16, (name := ("centric", "chain", "pennate", "flagellate")[number % 4],), number)
            (labels / name).rename(labels / f"class{number}")
    planktonray.run(store, labels=labels, features=TINY, weights=tiny_weights(work / "tiny.safetensors"))


def long_past(store, work, years):
    """Bins, scores and metadata are generated. The rules' state is made by the real code, from random vectors.

    The newcomer rule has no images of the past, which cost it the same in any year.
    """
    trained_store(store, work, CLASSES)
    random = np.random.default_rng(0)
    score_store(store, 365 * BINS_A_DAY * years, 40, years, CLASSES, steepness=0.5)
    ids = planktonray.sql(store, "SELECT bin_id FROM bins")["bin_id"].to_pylist()
    (work / "all.csv").write_text("pid,dataset,latitude\n" + "".join(f"{one},pier,41.3\n" for one in ids))
    even = adjust._DayFit(np.full(CLASSES, 1 / CLASSES), [])
    with (
        mock.patch.object(Cluster, "map", lambda self, *given: serial_map(*given)),
        mock.patch.object(adjust, "_fit_days", lambda shared, keys: dict.fromkeys(keys, even)),
        mock.patch.object(adjust, "_apply", lambda given, file: [file]),
    ):
        planktonray.metadata(store, work / "all.csv")
    width = Store(store).manifest().width(TINY)
    with (
        mock.patch.object(day_summaries, "scored_vectors", lambda *given: random.random((len(given[3]), width))),
        mock.patch.object(newcomers, "refresh_codes"),
        mock.patch.object(newcomers, "_judge", lambda *_: []),
        mock.patch.object(day_codes, "find_vectors", lambda *_: (random.random((2000, width)), None)),
        writing(Store(store)) as writer,
    ):
        writer.keep_option("alerts", {"watch": [{"taxon": name, "per_ml": 50} for name in ("class3", "class70")]})
        update_alerts(writer, serial_map)


def cost(*arguments):
    def used():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before, run = used(), timed(*arguments)
    return used() - before, run.largest_mb


def days(work):
    """The archive of the past is not listed, since each catch-up is given only its own folder."""
    found = {}
    for years in (1, 10):
        if not (past := work / f"past-{years}").exists():
            long_past(past, work, years)
        shutil.rmtree(store := work / "site", ignore_errors=True)
        shutil.copytree(past, store)
        for number in (1, 2):  # the first night fits what later ones keep
            folder = write_day(work / f"day-{number}", datetime(LAST_YEAR + 1, 1, number))
            catching_up = cost("run", "--store", store, folder)
        (work / "row.csv").write_text(f"pid,skip\nD{LAST_YEAR}0101T000000_IFCB001,1\n")
        importing = cost("metadata", "--store", store, work / "row.csv")
        found[years] = catching_up, importing, min(cost("sql", "--store", store, MONTH) for _ in range(3))
    names = ("catching up on 72 bins", "importing one row", "one month's query")
    rows = [[name, a[0], b[0], b[0] / a[0], b[1]] for name, a, b in zip(names, found[1], found[10], strict=True)]
    show("CPU seconds, with metadata", ["command", "one year", "ten", "ratio", "MB at ten"], rows, ".3g")


def state(store):
    manifest = Store(store).manifest()
    on_disk = sum(1 for _ in store.rglob("*.parquet"))
    return len(manifest.files), on_disk, len(encode(manifest)) / 1000


def simulated_clock(ahead):
    """Superseded files are deleted by the time of day. `ahead` holds the seconds to add."""
    return mock.patch("planktonray.store.writer.time", mock.Mock(wraps=time, time=lambda: time.time() + ahead[0]))


def nights(work, count=365):
    shutil.rmtree(folder := work / "nights", ignore_errors=True)
    trained_store(store := folder / "store", work, 4)
    rows, ahead, seconds = [], [0], []
    with simulated_clock(ahead):
        for number in range(1, count + 1):
            ahead[0] += 86_400
            write_day(folder / "archive", datetime(2021, 1, 1) + timedelta(days=number - 1), 1)
            started = time.perf_counter()
            planktonray.run(store, folder / "archive")
            seconds.append(time.perf_counter() - started)
            if number in (30, 100, 200, 300, count):
                rows.append([number, *state(store), float(np.median(seconds[-20:]))])
    show("Nightly runs", ["nights", "files", "on disk", "manifest kB", "seconds a run"], rows)


def shards(work, count=100_000, each_commit=200):
    """Shards of one image. The target size is cut in proportion, as 43 real shards of 6 MB fill 256 MiB."""
    shutil.rmtree(store := work / "shards", ignore_errors=True)
    ((_, shared),) = parts(1, 1, 1, 1)
    vector = pa.FixedSizeListArray.from_arrays(np.random.default_rng(0).random(1024).astype(np.float16), 1024)
    side, rows, ahead, seconds = pa.scalar(60, pa.int32()), [], [0], []
    tables = {
        "images": extended(shared, roi=side, width=side, height=side, source="generated"),
        "features": extended(shared, feature_set="compact", archive=True, digest="", vector=vector),
    }
    with (
        simulated_clock(ahead),
        writing(Store(store), create=True) as writer,
        closing(merging.Merger(writer)) as merger,
    ):
        firsts = [writer.store.write(name, [own], year=LAST_YEAR, raw=True)[0] for name, own in tables.items()]
        with mock.patch.object(merging, "TARGET_BYTES", 43 * 2048):
            for done in range(each_commit, count + 1, each_commit):
                for first in firsts:
                    paths = [f"{first.path.rpartition('/')[0]}/{new_id()}.parquet" for _ in range(each_commit)]
                    for path in paths:
                        shutil.copy(store / first.path, store / path)
                    writer.swap([], [replace(first, path=path) for path in paths])
                merger.finish()
                ahead[0], started = ahead[0] + 30, time.perf_counter()
                writer.commit()
                seconds.append(time.perf_counter() - started)
                if done in (count // 10, count // 2, count):
                    rows.append([done, *state(store), float(np.median(seconds[-10:]))])
    show("One extraction", ["shards", "files", "on disk", "manifest kB", "seconds a commit"], rows)


def cookbook(work, millions=100):
    if not (store := work / f"scores-{millions}").exists():
        write_bin(work / "bin", datetime(2020, 1, 1), shapes(1))
        raw = next(list_source(str(work / "bin"), ())).files
        score_store(store, 1000 * millions, 1000, 10, 30, raw, sizes=True)
        with writing(Store(store)) as writer:
            writer.keep_option("scales", [{"instrument": None, "since": None, "until": None, "px_per_um": 3.4}])
    queries = re.findall(r"```sql\n(.*?)```", (Path(__file__).parents[1] / "docs/sql.md").read_text(), re.DOTALL)
    runs = [timed("sql", "--store", store, query) for query in queries]
    rows = [
        [" ".join(query.split())[:70], run.seconds, run.largest_mb] for query, run in zip(queries, runs, strict=True)
    ]
    show(f"The cookbook on {millions} million scores", ["query", "seconds", "MB"], rows)


if __name__ == "__main__":
    logging.getLogger("planktonray").setLevel(logging.ERROR)
    for given in sys.argv[2:] or ("days", "nights", "shards", "cookbook"):
        part, *numbers = given.split(":")
        Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
        globals()[part](Path(sys.argv[1]).resolve(), *map(int, numbers))
