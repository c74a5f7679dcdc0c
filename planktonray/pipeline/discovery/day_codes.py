"""Every dated archive image as a short code, filed by site and day, for the newcomer rule.

The start of each day's random order lies in a file for its month, and the rest in a file of the day's own. A
site's metric is fitted to its first days, so that no code depends on how the days were batched.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import safetensors.numpy

from planktonray.arrays import quantised
from planktonray.detectors.sample import Arrays
from planktonray.grouping.metric import DIMENSIONS, embed, fit_metric
from planktonray.monitor.newcomers import FIRST_JUDGED_DAY
from planktonray.pipeline.byte_columns import byte_column
from planktonray.pipeline.vectors import find_vectors, pick_vectors, time_in
from planktonray.records import Row, TaskMap
from planktonray.store import settled
from planktonray.store.manifest import File, Manifest, covering
from planktonray.store.schemas import SCHEMAS
from planktonray.store.settled import digest_of
from planktonray.store.sql.corrections import corrected_bins, corrected_images, environmental
from planktonray.store.sql.database import Database, connect
from planktonray.store.storage import Store
from planktonray.store.writer import Writer

START_IMAGES, DAY_IMAGES, _TASK_IMAGES = 2000, 200_000, 300_000
_METRIC_DAYS, _METRIC_IMAGES, _METRIC_VALUES = 30, 12_000, 2**26


@dataclass(frozen=True, eq=False)
class Series:
    """One site's vectors of one feature set."""

    store: Store
    manifest: Manifest
    feature_set: str
    site: str | None

    @property
    def owner(self) -> str:
        return f"{self.feature_set} {self.site or ''}"


def _define_sources(db: Database, manifest: Manifest, feature_set: str) -> None:
    corrections = db.stored(manifest, "corrections")
    singles = environmental(db.stored(manifest, "features", feature_set, raw=False), corrections)
    singles = corrected_images(singles, corrections, keep_skipped=False)
    bins = corrected_bins(db.stored(manifest, "bins"), corrections)
    db.define(
        bins=f"(FROM {bins} WHERE environmental AND status IN ('done', 'empty'))",
        singles=f"(FROM {singles} WHERE archive AND time IS NOT NULL)",
    )


def sampled_days(store: Store, manifest: Manifest, feature_set: str) -> list[Row]:
    """Rows of `newcomer_days`. A day's state changes with its images."""
    with connect(store) as db:
        _define_sources(db, manifest, feature_set)
        return db.rows(
            """SELECT site, time::DATE AS day, sum(md5_number_lower(name)::HUGEINT)::VARCHAR AS state,
                      sum(images)::BIGINT AS images, sum(images) FILTER (ml_analyzed IS NOT NULL)
                          / sum(ml_analyzed::DECIMAL(24, 12))::DOUBLE AS per_ml
               FROM (SELECT site, time, concat(bin_id, digest) AS name, images, ml_analyzed FROM bins
                     WHERE status = 'empty' OR list_contains(feature_sets, $features)
                     UNION ALL SELECT site, time, concat(image_id, digest), 1, NULL FROM singles)
               GROUP BY ALL HAVING sum(images) > 0 ORDER BY day, site""",
            features=feature_set,
        )


def _images(series: Series, days: Sequence[date], each: int) -> tuple[pa.Table, list[File]]:
    """Up to `each` images of these days, in random order within a day, and the files that hold their vectors."""
    own = "site IS NOT DISTINCT FROM $site AND list_contains($days, time::DATE)"
    given: Row = {"site": series.site, "days": list(days)}
    with connect(series.store) as db:
        _define_sources(db, series.manifest, series.feature_set)
        db.define(wanted=(bins := db.table(f"SELECT bin_id, time::DATE AS day FROM bins WHERE {own}", **given)))
        raw = covering(
            series.manifest.select("features", series.feature_set, raw=True), map(time_in, bins["bin_id"].to_pylist())
        )
        rows = db.table(
            f"""SELECT *, row_number() OVER (PARTITION BY day ORDER BY md5(image_id)) AS place FROM (
                    SELECT day, image_id FROM {db.scan("features", raw)} JOIN wanted USING (bin_id)
                    UNION ALL SELECT time::DATE, image_id FROM singles WHERE {own})
                QUALIFY place <= {each} ORDER BY day, place""",
            **given,
        )
    return rows, raw + [file for file in series.manifest.select("features", series.feature_set, raw=False) if file.part]


def refresh_metric(writer: Writer, series: Series, days: Sequence[Row]) -> bool:
    """Returns whether it was fitted anew, which outdates all the site's codes."""
    each = _METRIC_IMAGES // FIRST_JUDGED_DAY  # so that a busy site's metric is final when it is first needed
    counted = np.cumsum([min(each, day["images"]) for day in days[:_METRIC_DAYS]])
    first = days[: min(len(counted), int(np.searchsorted(counted, _METRIC_IMAGES)) + 1)]
    stage = settled.metric(series.owner)
    # One that was fitted to more of the first days serves as well.
    states = [digest_of([day["state"] for day in days[:end]]) for end in range(len(first), len(counted) + 1)]
    is_current = any(settled.is_settled(writer.manifest, stage, state) for state in states)
    if is_current and writer.manifest.select("metrics", series.owner):
        return False
    rows, files = _images(series, [day["day"] for day in first], each)
    ids = rows["image_id"][:: len(rows) * series.manifest.width(series.feature_set) // _METRIC_VALUES + 1]
    x, _ = find_vectors(series.store, replace(series.manifest, files=tuple(files)), [series.feature_set], ids, None)
    arrays = {name: np.ascontiguousarray(array) for name, array in fit_metric(x).items()}
    writer.put_blob("metrics", series.owner, safetensors.numpy.save(arrays))
    writer.settle(stage, states[0])
    return True


def refresh_codes(writer: Writer, tasks: TaskMap, series: Series, stale: dict[date, int]) -> None:
    """`stale` days have changed, and now hold so many images."""
    store, files = writer.store, writer.manifest.select("day_codes", series.owner)
    metric = safetensors.numpy.load(store.read_blob(writer.manifest.select("metrics", series.owner)[0]))
    names = {day.isoformat() for day in stale}
    writer.swap([file for file in files if file.part in names], [])
    months = defaultdict(list)
    for day in sorted(stale):
        months[f"{day:%Y-%m}"].append(day)
    items = [
        ({day: stale[day] for day in days}, [file for file in files if file.part == month])
        for month, days in months.items()
    ]
    for (_, old), written in zip(items, tasks(_encode_month, (series, metric), items), strict=True):
        writer.swap(old, written)


def thin_days(writer: Writer, series: Series, days: Sequence[Row]) -> None:
    """Keep only the start of these days, which is all that judging much later days needs."""
    names = {row["day"].isoformat() for row in days}
    writer.swap([file for file in writer.manifest.select("day_codes", series.owner) if file.part in names], [])


def thinned_days(manifest: Manifest, series: Series, days: Sequence[Row]) -> dict[date, int]:
    whole = {file.part for file in manifest.select("day_codes", series.owner)}
    return {row["day"]: row["images"] for row in days if row["images"] > START_IMAGES and str(row["day"]) not in whole}


def _encode_month(shared: tuple[Series, Arrays], item: tuple[dict[date, int], list[File]]) -> list[File]:
    (series, metric), (stale, old) = shared, item
    store, days, written = series.store, list(stale), []
    starts = [store.read("day_codes", old).filter(~pc.field("day").isin(days))]
    at_once = max(1, _TASK_IMAGES // max(1, *stale.values()))
    for some in (days[start : start + at_once] for start in range(0, len(days), at_once)):
        rows, files = _images(series, some, DAY_IMAGES)
        codes = np.zeros((len(rows), DIMENSIONS), np.int8)
        for positions, x in (pick_vectors((store, rows["image_id"].combine_chunks()), file) for file in files):
            if x is not None:
                codes[positions] = quantised(embed(metric, x))[0]
        coded = pa.table([rows["day"], rows["image_id"], byte_column(codes)], schema=SCHEMAS["day_codes"])
        is_start = rows["place"].to_numpy() <= START_IMAGES
        starts.append(coded.filter(is_start))
        for day in some:
            rest = coded.filter(~is_start).filter(pc.field("day") == day)
            written += store.write("day_codes", [rest], owner=series.owner, part=day.isoformat())
    month = pa.concat_tables(starts).sort_by("day")  # which is stable
    return written + store.write("day_codes", [month], owner=series.owner, part=f"{days[0]:%Y-%m}")
