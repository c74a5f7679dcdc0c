"""Turning the API's plain arguments into the pipeline's records."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, datetime, timedelta
from typing import Any

from planktonray.cluster.session import Cluster
from planktonray.cluster.sizing import Resources
from planktonray.detectors.settings import Settings
from planktonray.errors import InputError
from planktonray.features.spec import DEFAULT, members, parse_spec
from planktonray.pipeline.progress import log
from planktonray.pipeline.sampling import with_label_map
from planktonray.pipeline.stock import Request
from planktonray.pipeline.survey import Selection, Source
from planktonray.pipeline.train import Training, training_of
from planktonray.records import Location
from planktonray.sources.label_map import read_label_map
from planktonray.sources.locations import absolute, exists
from planktonray.sources.tables import parse_time
from planktonray.store.manifest import Manifest
from planktonray.store.storage import Store
from planktonray.store.writer import Writer, writing

Locations = Location | Sequence[Location]
Years = str | int | Sequence[int] | None
Names = str | Sequence[str]


@contextmanager
def job(store: Location, address: str | None, wait: float, create: bool = False) -> Iterator[tuple[Writer, Cluster]]:
    opened = Store(store)
    if "/runtime_resources/working_dir_files/" in opened.location:
        raise InputError(
            "A Ray job runs in a temporary copy of its folder. Give the store as an absolute path or a URL."
        )
    with writing(opened, create) as writer, Cluster(address, wait) as cluster:
        yield writer, cluster


def names(given: Names) -> tuple[str, ...]:
    """Each may itself be a list with commas."""
    texts = [given] if isinstance(given, str) else given
    return tuple(name.strip() for text in texts for name in text.split(",") if name.strip())


def locations(given: Locations) -> list[str]:
    return [absolute(one) for one in ([given] if isinstance(given, str | os.PathLike) else given)]


def request(
    archives: Locations,
    labels: Locations,
    weights: Location | None = None,
    since: str | date | None = None,
    until: str | date | None = None,
    instruments: Names = (),
    skip_folders: Names | None = None,
    resources: Resources | None = None,
) -> Request:
    monitored, labelled = locations(archives), locations(labels)
    sources = tuple(
        Source(place, place in monitored, place in labelled) for place in dict.fromkeys(labelled + monitored)
    )
    for source in sources:
        if "://" not in source.location and not exists(source.location):
            raise InputError(f"{source.location} does not exist.")
    if weights and not os.path.isfile(absolute(weights)):
        raise InputError(f"The weights file {weights} does not exist.")
    selection = Selection(_bound(since, False), _bound(until, True), tuple(map(_instrument, names(instruments))))
    skipped = None if skip_folders is None else tuple(name.lower() for name in names(skip_folders))
    return Request(sources, absolute(weights) if weights else None, selection, skipped, resources or Resources())


def with_known_sources(asked: Request, manifest: Manifest) -> Request:
    """With no source given, catch up on those that the store knows."""
    if asked.sources:
        return asked
    if not manifest.sources:
        raise InputError("Give an archive, or a labelled set with --labels.")
    known = [Source(place, "archive" in roles, "labels" in roles) for place, roles in manifest.sources.items()]
    for source in [source for source in known if not exists(source.location)]:
        if source.archive:
            raise InputError(f"The archive {source.location} is gone. Name the archives to catch up on.")
        log.warning(f"The labelled set {source.location} is gone. Its labels stay as they are.")
        known.remove(source)
    return replace(asked, sources=tuple(known))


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
    return start + timedelta(days=1) if match[3] else (start + timedelta(days=31 if match[2] else 366)).replace(day=1)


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


def feature_set(manifest: Manifest, features: str | None) -> str:
    """The set named, else that of the current bank, else the default."""
    current = manifest.banks.get(manifest.current_bank or "")
    text = features or (current.feature_set if current else DEFAULT)
    tuned = {name.lower(): name for name, entry in manifest.feature_sets.items() if entry.tuning}
    parts = (tuned.get(part.strip().lower()) or parse_spec(part, tuned.values()).name for part in members(text))
    return "+".join(dict.fromkeys(parts))


def training(manifest: Manifest, features: str | None, span: Years, inherit: bool = False, **chosen: Any) -> Training:
    """With `inherit`, what is not chosen stays as in the current bank, if the features and detector do."""
    name = feature_set(manifest, features)
    tuned = name in manifest.feature_sets and manifest.feature_sets[name].tuning
    base = Training(name, Settings("linear-svm" if len(members(name)) > 1 else "mahalanobis" if tuned else "ridge"))
    chosen = {name: value for name, value in chosen.items() if value is not None}
    if inherit and manifest.current_bank:
        current = training_of(manifest.banks[manifest.current_bank])
        if current.feature_set == base.feature_set and chosen.get("detector") in (None, current.settings.detector):
            base = current
    return Training(base.feature_set, replace(base.settings, **chosen), base.years if span is None else years(span))


def use_label_map(writer: Writer, location: Location | None) -> None:
    """The store keeps the map until it is given another."""
    if location is not None:
        writer.update(options=with_label_map(writer.manifest, read_label_map(absolute(location))).options)
