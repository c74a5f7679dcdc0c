"""Sorting the files below a location into raw bins and image files."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime

from planktonray.records import Reject
from planktonray.sources.files.images import IMAGE_SUFFIXES
from planktonray.sources.ids import BinId, parse_bin_id
from planktonray.sources.ifcb.bins import HEADERS, BinFiles
from planktonray.sources.locations import exists, resolve_source
from planktonray.sources.walk import Entry, walk
from planktonray.sources.web.client import is_web

_TRIPLET = ("hdr", "adc", "roi")
_ADC_LINE_BYTES, _USUAL_IMAGES = 170, 1000


@dataclass(frozen=True, slots=True)
class FoundBin:
    files: BinFiles
    origin: str
    missing: tuple[str, ...] = ()  # suffixes
    skip_folder: str | None = None
    roi_bytes: int = 0
    time: datetime | None = None  # where its source has corrected it


def skip_folder(entry: Entry, skipped: Collection[str]) -> str | None:
    return next((name for name in entry.folders if name.lower() in skipped), None)


def is_ecotaxa_table(name: str) -> bool:
    return name.lower().startswith("ecotaxa") and name.lower().endswith((".tsv", ".txt"))


def list_source(root: str, skipped: Collection[str]) -> Iterator[FoundBin | Entry | Reject]:
    """Image files and the tables that describe them as they are met, then the bins. Other files are passed over."""
    triplets: dict[str, tuple[BinId | None, str | None, dict[str, tuple[str, str, int]]]] = {}
    corrections: dict[str, tuple[str, str, int]] = {}
    for entry in _entries(root):
        if isinstance(entry, Reject):
            yield entry
            continue
        stem, _, suffix = entry.name.rpartition(".")
        suffix = suffix.lower()
        if suffix in IMAGE_SUFFIXES or suffix == "lst" or is_ecotaxa_table(entry.name):
            yield entry
        elif entry.name.endswith(HEADERS) and (bin_id := parse_bin_id(entry.name.removesuffix(HEADERS))):
            table = f"{entry.location.removesuffix(HEADERS)}.csv"
            files = BinFiles(
                bin_id, entry.location, table, table, f"unpacked-{entry.stamp.replace(':', '-')}", _USUAL_IMAGES
            )
            yield FoundBin(files, root, skip_folder=skip_folder(entry, skipped))
        elif suffix in _TRIPLET:
            base = entry.location[:-4]
            if base not in triplets:
                triplets[base] = parse_bin_id(stem), skip_folder(entry, skipped), {}
            triplets[base][2][suffix] = entry.location, entry.stamp, entry.size
        elif entry.name.lower().endswith(".adc.mod"):
            corrections[entry.name[:-8]] = entry.location, entry.stamp, entry.size
    if any(bin_id and bin_id.old_style for bin_id, _, _ in triplets.values()):
        corrections = _corrections_beside(root) | corrections

    while triplets:
        base, (bin_id, skip, parts) = triplets.popitem()
        if bin_id is None:
            if not skip:
                yield Reject(next(iter(parts.values()))[0], "name", "its name is not a valid bin id")
            continue
        if bin_id.text in corrections:
            parts["adc"] = corrections[bin_id.text]
        hdr, adc, roi = (parts.get(kind, (f"{base}.{kind}", "", 0)) for kind in _TRIPLET)
        estimate = adc[2] // _ADC_LINE_BYTES + 1
        files = BinFiles(bin_id, hdr[0], adc[0], roi[0], f"{hdr[1]} {adc[1]} {roi[1]}", estimate)
        yield FoundBin(files, root, tuple(kind for kind in _TRIPLET if kind not in parts), skip, roi[2])


def _entries(root: str) -> Iterator[Entry | Reject]:
    """One file of a bin stands for all three."""
    fs, path = resolve_source(root)
    base, _, suffix = root.rpartition(".")
    if suffix.lower() not in _TRIPLET or not (is_web(root) or fs.isfile(path)):
        yield from walk(root)
        return
    for kind in _TRIPLET:
        sibling = f"{base}.{kind.upper() if suffix.isupper() else kind}"
        if exists(sibling):
            yield from walk(sibling)


def _corrections_beside(root: str) -> dict[str, tuple[str, str, int]]:
    """`adcmod` lies beside the raw root, and the user may have named any folder below that root."""
    fs, parent = resolve_source(root)[0], "" if is_web(root) else root
    while (parent := parent.rpartition("/")[0]) and not parent.endswith("/"):
        if fs.isdir(resolve_source(f"{parent}/adcmod")[1]):
            entries = (entry for entry in walk(f"{parent}/adcmod") if isinstance(entry, Entry))
            return {e.name[:-8]: (e.location, e.stamp, e.size) for e in entries if e.name.lower().endswith(".adc.mod")}
    return {}
