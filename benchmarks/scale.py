"""A large store: python -m benchmarks.scale [PART]...

The parts are `catch_up`, `queries` and `ten_years`."""

import os
import sys
import tempfile
import time
import timeit
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import duckdb
import fsspec

import planktonray
from benchmarks.common import show, timed
from benchmarks.stores import score_store, vector_store
from planktonray.pipeline.extract.bin_rows import bin_row
from planktonray.sources.listing import list_source
from planktonray.store.schemas import records_to_table
from planktonray.store.storage import Store
from planktonray.store.writer import writing

BY_CLASS = "SELECT time::DATE, instrument, if(is_anomaly, 'anomaly', nearest_class), count(*) FROM scores GROUP BY ALL"
QUERIES = {  # name -> ours, and DuckDB's on the score files if it differs
    "daily populations": ("SELECT day, instrument, class, images FROM populations", BY_CLASS),
    "daily anomaly rate": (
        "SELECT day, fraction FROM populations WHERE class = 'anomaly'",
        "SELECT time::DATE, avg(is_anomaly::INT) FROM scores GROUP BY ALL",
    ),
    "mean score by class": ("SELECT nearest_class, avg(score) FROM scores GROUP BY ALL", None),
    "anomaly rate by bin": ("SELECT bin_id, avg(is_anomaly::INT) FROM scores GROUP BY ALL", None),
    "100 lowest scores": ("SELECT image_id, score FROM scores ORDER BY score LIMIT 100", None),
    "one month": (
        "SELECT nearest_class, count(*) FROM scores WHERE time >= '2015-03-01' AND time < '2015-04-01' GROUP BY ALL",
        None,
    ),
}


def best(run):
    return min(timeit.repeat(run, number=1, repeat=3))


def catch_up(folder, bins=100_000):
    """The files are empty and the store's rows are made from the listing: a run with nothing new opens none."""
    archive = folder / "archive"
    for number in range(bins):
        when = datetime(2015, 1, 1) + timedelta(minutes=25 * number)
        os.makedirs(day := f"{archive}/{when:%Y}/D{when:%Y%m%d}", exist_ok=True)
        for suffix in ("hdr", "adc", "roi"):
            open(f"{day}/D{when:%Y%m%dT%H%M%S}_IFCB001.{suffix}", "w").close()
    with writing(Store(folder / "bins"), create=True) as writer:
        rows = (
            replace(bin_row(found.files, "done", None), feature_sets=("compact",))
            for found in list_source(str(archive), ())
        )
        writer.upsert_bins(records_to_table("bins", rows))
    listing = best(lambda: fsspec.filesystem("file").find(str(archive), detail=True))
    run = min((timed("run", "--store", folder / "bins", archive) for _ in range(3)), key=lambda run: run.seconds)
    assert run.output.startswith("0 images")
    start_up = min(timed("run", "--store", folder / "bins", day).seconds for _ in range(3))  # on one day's folder
    print(f"{bins:,} bins, nothing new: {run.seconds:.1f} s and {run.driver_mb:.0f} MB")
    print(f"listing {listing:.1f} s, start-up {start_up:.1f} s, ratio {(run.seconds - start_up) / listing:.2f}")


def queries(folder):
    started, store = time.perf_counter(), folder / "scores"
    score_store(store, bins=100_000, each=1000, years=10)
    files, manifest = planktonray.files(store, "scores"), max((store / "manifests").iterdir())
    print(f"100 million scores in {len(files)} files, written in {time.perf_counter() - started:.0f} s")
    print(
        f"{planktonray.status(store)['bytes'] / 1e8:.1f} bytes a score, "
        f"{manifest.stat().st_size / len(Store(store).manifest().files):.0f} bytes of manifest a file"
    )

    def plain(select):
        with duckdb.connect() as connection:
            return connection.sql(f"WITH scores AS (FROM read_parquet({files})) {select}").to_arrow_table()

    rows = []
    for name, (ours, theirs) in QUERIES.items():
        here, there = best(lambda: planktonray.sql(store, ours)), best(lambda: plain(theirs or ours))  # noqa: B023
        rows.append(
            [
                name,
                there,
                here,
                here / there,
                timed("sql", "--store", store, ours, "--output", folder / "out.parquet").seconds,
            ]
        )
    show("Seconds", ["query", "DuckDB", "Python API", "ratio", "whole command"], rows, ".3g")
    print(f"start-up of `sql`: {min(timed('sql', '--store', store, 'SELECT 1').seconds for _ in range(3)):.2f} s")


def ten_years(folder):
    """Alerts and the report over 3,650 days of 100 images in 30 classes. There are no pixels to read back."""
    vector_store(store := folder / "decade", 365_000, classes=30, years=10, each=100)
    planktonray.train(store, max_per_class=100)
    planktonray.score(store)
    steps = {
        "first alerts": ["alerts"],
        "alerts again": ["alerts"],
        "report": ["report", "--output", folder / "report.html"],
    }
    for name, words in steps.items():
        run = timed(*words, "--store", store)
        print(f"{name}: {run.seconds:.1f} s, largest process {run.largest_mb:.0f} MB")
    episodes = planktonray.sql(store, "SELECT kind FROM alerts")["kind"].to_pylist()
    print(f"the report has {(folder / 'report.html').stat().st_size / 1e6:.1f} MB; false episodes: {episodes}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or ("catch_up", "queries", "ten_years"):
            globals()[part](Path(scratch))
