"""Turning the API's plain arguments into the pipeline's records."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime, timedelta
from typing import Any, TypedDict

from planktonray.cluster.session import Cluster, ClusterOptions
from planktonray.cluster.sizing import Resources
from planktonray.errors import InputError, memory_errors, require
from planktonray.pipeline.request import Request, Selection, Source
from planktonray.pipeline.upkeep.inbox import holding
from planktonray.records import Location
from planktonray.sources.locations import absolute, exists
from planktonray.sources.tables.label_map import read_label_map
from planktonray.sources.tables.parsing import parse_time
from planktonray.store.storage import Store
from planktonray.store.writer import Writer

Locations = Location | Sequence[Location]
Years = str | int | Sequence[int] | None
Names = str | Sequence[str]


class SourceOptions(TypedDict, total=False):
    """What `extract`, `estimate` and `run` read, and with what."""

    labels: Locations
    weights: Location | None
    since: str | date | None
    until: str | date | None
    instruments: Names
    skip_folders: Names | None
    resources: Resources | None
    confirm_removal: bool
    biovolume: bool | None
    connections: int | None
    class_level: int | None


class BankOptions(TypedDict, total=False):
    """Settings of a bank. None leaves one at its default."""

    detector: str | None
    accept: float | None
    balanced: bool | None
    contamination: float | None
    components: int | None
    max_per_class: int | None
    seed: int | None


class ExtractOptions(SourceOptions, ClusterOptions, total=False):
    pass


class TrainOptions(BankOptions, ClusterOptions, total=False):
    pass


def split_options(options: Mapping[str, Any], *kinds: type) -> list[Any]:
    """Keyword arguments, as one dictionary for each of these TypedDicts."""
    if unknown := [name for name in options if not any(name in kind.__annotations__ for kind in kinds)]:
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    return [{name: value for name, value in options.items() if name in kind.__annotations__} for kind in kinds]


@contextmanager
def job(store: Location, cluster_options: ClusterOptions, create: bool = False) -> Iterator[tuple[Writer, Cluster]]:
    opened = Store(store)
    if "/runtime_resources/working_dir_files/" in opened.location:
        raise InputError(
            "A Ray job runs in a temporary copy of its folder. Give the store as an absolute path or a URL."
        )
    with memory_errors(), Cluster(**cluster_options) as cluster, holding(opened, create) as writer:
        yield writer, cluster


def names(given: Names) -> tuple[str, ...]:
    """Each may itself be a list with commas."""
    texts = [given] if isinstance(given, str) else given
    return tuple(name.strip() for text in texts for name in text.split(",") if name.strip())


def locations(given: Locations) -> list[str]:
    return [absolute(one) for one in ([given] if isinstance(given, str | os.PathLike) else given)]


def request(
    store: Location,
    archives: Locations,
    labels: Locations = (),
    weights: Location | None = None,
    since: str | date | None = None,
    until: str | date | None = None,
    instruments: Names = (),
    skip_folders: Names | None = None,
    resources: Resources | None = None,
    confirm_removal: bool = False,
    biovolume: bool | None = None,
    connections: int | None = None,
    class_level: int | None = None,
) -> Request:
    checks = {
        "Allow 1 to 64 connections.": connections is None or 1 <= connections <= 64,
        "A class level is 0 or more, and goes with --labels.": class_level is None or (class_level >= 0 and labels),
    }
    require(checks)
    monitored, labelled = locations(archives), locations(labels)
    sources = tuple(
        Source(place, place in monitored, place in labelled) for place in dict.fromkeys(labelled + monitored)
    )
    for source in sources:
        is_absent = "://" not in source.location and not exists(source.location)
        if is_absent and source.location not in Store(store).manifest_or_empty().sources:
            raise InputError(f"{source.location} does not exist.")
    if weights and not os.path.isfile(absolute(weights)):
        raise InputError(f"The weights file {weights} does not exist.")
    wanted = selection(since, until, instruments)
    skipped = None if skip_folders is None else tuple(name.lower() for name in names(skip_folders))
    return Request(
        sources,
        absolute(weights) if weights else None,
        wanted,
        skipped,
        resources or Resources(),
        confirm_removal=confirm_removal,
        biovolume=biovolume,
        connections=connections,
        class_level=class_level,
    )


def selection(since: str | date | None, until: str | date | None, instruments: Names) -> Selection:
    return Selection(_bound(since, False), _bound(until, True), tuple(map(_instrument, names(instruments))))


def _bound(given: str | date | None, is_end: bool) -> datetime | None:
    """A year, month or day given as the end is included whole."""
    if given is None:
        return None
    text = given.isoformat() if isinstance(given, date) else str(given).strip()
    try:
        if not (match := re.fullmatch(r"(\d{4})(?:-(\d\d?))?(?:-(\d\d?))?", text)):
            if not text[:4].isdigit():
                raise ValueError
            return parse_time(text) + timedelta(microseconds=is_end)
        start = datetime(*(int(part or 1) for part in match.groups()))  # type: ignore[arg-type]
    except ValueError:
        raise InputError(f"{text!r} is not a time. Write 2019, 2019-06, 2019-06-30 or 2019-06-30T12:00.") from None
    if not is_end:
        return start
    if match[3]:
        return start + timedelta(days=1)
    return (start + timedelta(days=31 if match[2] else 366)).replace(day=1)


def _instrument(text: str) -> str:
    if not (match := re.fullmatch(r"(?:IFCB)?\s*(\d+)", text, re.IGNORECASE)):
        raise InputError(f"{text!r} is not an instrument. Write IFCB114 or 114.")
    return f"IFCB{int(match[1])}"


def years(given: Years) -> tuple[int, ...]:
    if given is None or not isinstance(given, str | int):
        return tuple(sorted(set(given or ())))
    found: set[int] = set()
    for span in names(str(given)):
        match = re.fullmatch(r"(\d{4})(?:\s*-\s*(\d{4}))?", span)
        if not match or match[1] > (match[2] or match[1]):
            raise InputError(f"{span!r} is not a year or a range such as 2007-2009.")
        found.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return tuple(sorted(found))


def label_map(location: Location | None) -> dict[str, str | None] | None:
    return None if location is None else read_label_map(absolute(location))
