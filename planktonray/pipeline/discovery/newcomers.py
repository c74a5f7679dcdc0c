"""Running the newcomer rule on the days that have changed. It needs no bank."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date
from functools import lru_cache

import numpy as np
import pyarrow as pa

from planktonray.arrays import unit_rows
from planktonray.grouping.metric import DIMENSIONS
from planktonray.monitor.newcomers import FIRST_JUDGED_DAY, find_newcomers
from planktonray.pipeline.byte_columns import byte_matrix
from planktonray.pipeline.discovery.day_codes import (
    START_IMAGES,
    Series,
    refresh_codes,
    refresh_metric,
    sampled_days,
    thin_days,
    thinned_days,
)
from planktonray.records import Array, Row, TaskMap
from planktonray.store import settled
from planktonray.store.manifest import File, Manifest
from planktonray.store.schemas import rows_to_table
from planktonray.store.settled import digest_of
from planktonray.store.storage import Store
from planktonray.store.writer import Writer

TABLES = ("metrics", "day_codes", "newcomer_days", "newcomers")
_WHOLE_DAYS, _WHOLE_IMAGES = 5, 400_000  # the last days are taken whole; so many images come from the next
_NEAR_DAYS, _FAR_IMAGES, _FAR_MONTHS, _FARTHER_MONTHS = 40, 60_000, 14, 10
_TASK_DAYS, _TASK_IMAGES = 60, 500_000


def compared_set(manifest: Manifest) -> str | None:
    """The feature set in which images are compared with each other: the bank's, or that of the groups."""
    if manifest.current_bank:
        return manifest.narrowest(manifest.banks[manifest.current_bank].feature_set)
    return manifest.groupings[""].feature_set if "" in manifest.groupings else None


def newcomer_inputs(manifest: Manifest) -> str:
    name = compared_set(manifest)
    files = [*manifest.select("features", name), *manifest.only("bins", "corrections").files]
    return digest_of(name, sorted(file.path for file in files))


def refresh_newcomers(writer: Writer, tasks: TaskMap) -> None:
    name, state = compared_set(writer.manifest), newcomer_inputs(writer.manifest)
    if not name or settled.is_settled(writer.manifest, settled.NEWCOMERS, state):
        return
    now, before = sampled_days(writer.store, writer.manifest, name), writer.read("newcomer_days", name).to_pylist()
    findings, vectors = (
        writer.read("newcomers", name).to_pylist(),
        writer.manifest.only("features", "bins", "corrections"),
    )
    for site in dict.fromkeys(row["site"] for row in now + before):
        days, earlier = ([row for row in rows if row["site"] == site] for rows in (now, before))
        series = Series(writer.store, vectors, name, site)
        if len(days) < FIRST_JUDGED_DAY:
            writer.swap([file for file in writer.manifest.only(*TABLES).files if file.owner == series.owner], [])
            findings = [row for row in findings if row["site"] != site]
        elif stale := _stale_days(days, earlier, refresh_metric(writer, series, days)):
            first = max(0, sum(row["day"] < min(stale) for row in days) - _NEAR_DAYS)
            refresh_codes(writer, tasks, series, stale | thinned_days(writer.manifest, series, days[first:]))
            findings = [row for row in findings if row["site"] != site or row["day"] < min(stale)]
            shared = writer.store, writer.manifest.select("day_codes", series.owner), days
            for found in tasks(_judge, shared, list(_in_tasks(days, min(stale)))):
                findings += [row | {"site": site} for row in found]
            thin_days(writer, series, days[: -2 * _NEAR_DAYS])
    writer.put("newcomer_days", rows_to_table("newcomer_days", now), name)
    writer.put("newcomers", rows_to_table("newcomers", sorted(findings, key=lambda row: row["day"])), name)
    writer.settle(settled.NEWCOMERS, state)


def forget_newcomers(writer: Writer, feature_set: str | None = None) -> None:
    files = writer.manifest.only(*TABLES).files
    writer.swap([file for file in files if feature_set in (None, file.owner.partition(" ")[0])], [])
    writer.unsettle(settled.NEWCOMERS)


def _stale_days(days: Sequence[Row], earlier: Sequence[Row], all_of_them: bool) -> dict[date, int]:
    now, before = ({(row["day"], row["state"]) for row in rows} for rows in (days, earlier))
    images = {row["day"]: row["images"] for row in days}
    return {day: images.get(day, 0) for day, _ in (now | before if all_of_them else now ^ before)}


def _in_tasks(days: Sequence[Row], since: date) -> Iterator[list[int]]:
    numbers = [number for number, row in enumerate(days) if row["day"] >= since]
    size = max(1, min(_TASK_DAYS, _TASK_IMAGES // max(row["images"] for row in days)))
    return (numbers[start : start + size] for start in range(0, len(numbers), size))


def _reference(days: Sequence[Row]) -> dict[int, int]:
    """How many images to take from each day, by its age, to judge the last. The total has a bound."""
    newest_first = days[::-1]
    near, far = newest_first[_WHOLE_DAYS:_NEAR_DAYS], defaultdict(list)
    taken = {age: row["images"] for age, row in enumerate(newest_first[:_WHOLE_DAYS])}
    taken |= dict.fromkeys(range(_WHOLE_DAYS, _WHOLE_DAYS + len(near)), _WHOLE_IMAGES // max(1, len(near)))
    for age, row in enumerate(newest_first[_NEAR_DAYS:], _NEAR_DAYS):
        far[row["day"].replace(day=1)].append(age)
    months = [*list(far)[:_FAR_MONTHS], *sorted(list(far)[_FAR_MONTHS:], key=digest_of)[:_FARTHER_MONTHS]]
    ages = [age for month in months for age in far[month]]
    return taken | dict.fromkeys(ages, min(START_IMAGES, _FAR_IMAGES // max(1, len(ages))))


def _judge(shared: tuple[Store, list[File], list[Row]], numbers: list[int]) -> list[Row]:
    store, files, days = shared
    parts = {file.part: file for file in files}

    @lru_cache(_FAR_MONTHS + _FARTHER_MONTHS + 4)
    def month(name: str) -> tuple[Array, pa.Table]:
        rows = store.read("day_codes", [parts[name]] if name in parts else []).combine_chunks()
        return rows["day"].to_numpy(), rows

    def start_of(day: date, count: int) -> pa.Table:
        dates, rows = month(f"{day:%Y-%m}")
        first, end = (int(np.searchsorted(dates, np.datetime64(day), side)) for side in ("left", "right"))
        rows = rows[first:end]
        if count > len(rows) and (rest := parts.get(day.isoformat())):
            rows = pa.concat_tables([rows, store.read("day_codes", [rest])])
        return rows.take(np.arange(min(count, len(rows))))  # a copy, so that the rest can be freed

    findings = []
    for number in numbers:
        taken = {
            age: start_of(days[number - age]["day"], count) for age, count in _reference(days[: number + 1]).items()
        }
        rows = pa.concat_tables(taken.values())
        ages = np.repeat(list(taken), list(map(len, taken.values())))
        for found in find_newcomers(unit_rows(byte_matrix(rows["code"], DIMENSIONS, np.int8)), ages):
            members = rows.select(["image_id", "day"]).take(found.members).to_pydict()
            finding = {"day": days[number]["day"], "rise": found.rise}
            findings.append(finding | {"image_ids": members["image_id"], "days": members["day"]})
    return findings
