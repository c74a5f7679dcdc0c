"""Listing a dataset of an IFCB Dashboard. Its raw files are then read as any on the web are."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from planktonray.errors import InputError, UnreadableError
from planktonray.records import Reject
from planktonray.sources.ids import parse_bin_id
from planktonray.sources.ifcb.bins import BinFiles
from planktonray.sources.listing import FoundBin
from planktonray.sources.tables.metadata import Correction, parse_export
from planktonray.sources.tables.parsing import parse_time
from planktonray.sources.web.client import fetch, is_web

_LARGEST_JSON, _LARGEST_EXPORT, _MOST_FAILED_MONTHS = 2**24, 2**28, 3


@dataclass(frozen=True)
class Dataset:
    bins: list[FoundBin]
    corrections: list[Correction]
    rejects: list[Reject]


def is_dashboard(root: str) -> bool:
    """Else a web address is a folder or a file."""
    base, _, name = root.rpartition("/")
    if not is_web(base) or "." in name:
        return False
    try:
        names = [str(one) for one in json.loads(fetch(f"{base}/api/list_datasets", _LARGEST_JSON, True))["datasets"]]
    except FileNotFoundError, PermissionError, UnreadableError, ValueError, KeyError, TypeError, RecursionError:
        return False
    except OSError as error:
        raise InputError(f"Cannot reach {root}: {error}.") from None
    if name not in names:
        raise InputError(f"The Dashboard {base} has no dataset {name}. It has: {', '.join(names[:50])}.")
    return True


def list_dataset(root: str, since: datetime | None, until: datetime | None, instrument: str | None) -> Dataset:
    """At least the bins whose corrected times lie in the period. A month that fails costs only itself."""
    (base, _, name), filters = root.rpartition("/"), {"instrument": instrument} if instrument else {}
    found: dict[str, tuple[Correction, int]] = {}
    rejects: list[Reject] = []
    try:
        windows = list(_windows(*_extent(base, name), since, until))
    except (OSError, ValueError, KeyError, TypeError, RecursionError, UnreadableError) as error:
        return Dataset([], [], [Reject(root, "folder", f"cannot list it: {error}", origin=root)])
    for window in windows:
        try:
            found |= _export(f"{base}/api/export_metadata/{name}", window | filters)
        except (OSError, InputError, UnicodeDecodeError) as error:
            period = " to ".join(window.get(key, "…") for key in ("start_date", "end_date"))
            rejects.append(Reject(root, "folder", f"cannot list {period}: {error}", origin=root))
            if len(rejects) == _MOST_FAILED_MONTHS:
                break
    bins = [_found(root, row, images) for row, images in found.values()]
    return Dataset(bins, [row for row, _ in found.values()], rejects)


def _extent(base: str, name: str) -> tuple[datetime, datetime]:
    """Only a guide: it leaves out skipped bins, and its ends are those of the uncorrected times."""
    try:
        extent = json.loads(fetch(f"{base}/api/extent", _LARGEST_JSON, dataset=name))
    except FileNotFoundError:
        return datetime.max, datetime.min
    return parse_time(extent["start"]["timestamp"]), parse_time(extent["end"]["timestamp"])


def _windows(
    first: datetime, last: datetime, since: datetime | None, until: datetime | None
) -> Iterator[dict[str, str]]:
    """A month each, since a long reply is cut without a word. The outer two reach as far as the period does."""
    first, last = max(first, since or first), min(last, until or last)
    months = range(12 * first.year + first.month, 12 * last.year + last.month)
    starts = [date(month // 12, month % 12 + 1, 1) for month in months]
    ends = [start - timedelta(days=1) for start in starts]  # the server adds a day
    for start, end in zip([since and since.date(), *starts], [*ends, until and until.date()], strict=True):
        yield {key: day.isoformat() for key, day in (("start_date", start), ("end_date", end)) if day}


def _export(url: str, query: dict[str, str]) -> dict[str, tuple[Correction, int]]:
    try:
        text = fetch(url, _LARGEST_EXPORT, False, **query).decode("utf-8-sig")
    except FileNotFoundError:  # no bin matches
        return {}
    if not text.endswith("\n"):
        raise OSError("the listing is cut")
    return {row.bin_id: (row, int(images or 0)) for row, images in zip(*parse_export(text, "the listing"), strict=True)}


def _found(root: str, row: Correction, images: int) -> FoundBin:
    bin_id = parse_bin_id(row.bin_id)
    assert bin_id
    hdr, adc, roi = (f"{root}/{row.bin_id}.{kind}" for kind in ("hdr", "adc", "roi"))
    return FoundBin(BinFiles(bin_id, hdr, adc, roi, f"{images} images", images + 1), root, time=row.time)
