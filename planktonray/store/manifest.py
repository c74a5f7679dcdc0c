"""The manifest: the list of committed files, and the feature sets and banks that they belong to."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from itertools import accumulate, count
from typing import Any

from planktonray.errors import StoreError
from planktonray.features.recipes import members

FORMAT = 4


class DamagedManifestError(StoreError):
    pass


@dataclass(frozen=True, slots=True)
class File:
    table: str
    path: str  # below the store's root
    rows: int
    bytes: int
    crc32: int
    owner: str = ""  # the feature set, bank or source
    year: int | None = None
    part: str = ""  # a features file and the scores made from it share this
    raw: bool = False  # rows of whole raw bins, as against single images
    first: str | None = None  # range of the time column, as ISO text
    last: str | None = None
    made_from: str = ""  # the ids of the vector files whose images it holds, if it follows several
    format: int = 2  # under which it was written, or 2 if earlier


@dataclass(frozen=True)
class FeatureSet:
    fingerprint: str  # of the weights and the preprocessing
    dimension: int
    weights: str | None = None  # the user's weights file, if not from the hub
    tuning: dict[str, Any] | None = None  # what it was tuned on, and how
    parameters: dict[str, Any] = field(default_factory=dict)  # of its recipe, as they were when the set began


@dataclass(frozen=True)
class BankRecord:
    feature_set: str
    fingerprint: str
    settings: dict[str, Any]
    classes: list[str]
    labels: str  # path of the labels file that it was trained from
    created: str
    versions: dict[str, str]
    notes: list[str]
    digest: str  # of its settings and the images that it was fitted to
    method: int = 1  # 2 has sizes and class probabilities
    keeps_scores: bool = True  # also once it is superseded


@dataclass(frozen=True)
class ImportRecord:
    kind: str  # labels, metadata, sizes or predictions
    source: str | None
    time: str | None
    rows: int
    digest: str = ""  # of what it says
    bank: str = ""  # the name of a set of predictions


@dataclass(frozen=True)
class AuditRecord:
    bank: str
    site: str | None
    starts: str | None  # days, as ISO text; None if its images have no time
    ends: str | None
    images: int  # that it was drawn from
    ml: float | None  # that those were found in
    label_map: dict[str, str | None]
    digest: str  # of what was asked for


@dataclass(frozen=True)
class GroupingRecord:
    feature_set: str
    asked: int  # groups
    groups: int
    vectors: int  # that the store held when groups were last added


@dataclass(frozen=True)
class Manifest:
    format: int = FORMAT
    version: int = 0
    files: tuple[File, ...] = ()
    feature_sets: dict[str, FeatureSet] = field(default_factory=dict)
    banks: dict[str, BankRecord] = field(default_factory=dict)
    current_bank: str | None = None
    sources: dict[str, list[str]] = field(default_factory=dict)  # location -> "archive", "labels"
    settled: dict[str, str] = field(default_factory=dict)  # only settled.py reads and builds it
    imports: dict[str, ImportRecord] = field(default_factory=dict)  # oldest first
    audits: dict[str, AuditRecord] = field(default_factory=dict)
    groupings: dict[str, GroupingRecord] = field(default_factory=dict)  # by the class that they are of, or ""
    current_grouping: str | None = None
    last_group_id: int = 0
    detached: tuple[str, ...] = ()  # sources whose absence the user has confirmed
    rejected_banks: tuple[str, ...] = ()  # rolled back or refused, so that `run` never adopts them
    removed: tuple[str, ...] = ()  # names of banks, imports and audits, which are not given out again
    taken: tuple[str, ...] = ()  # actions that are committed, and may still lie in the inbox
    # Superseded file -> when. Readers of an earlier manifest may still need it.
    retired: dict[str, float] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)  # settings that later runs keep

    def select(self, table: str, owner: str | None = None, raw: bool | None = None) -> list[File]:
        return [
            file
            for file in self.files
            if file.table == table and owner in (None, file.owner) and raw in (None, file.raw)
        ]

    def rows(self, table: str, owner: str | None = None) -> int:
        return sum(file.rows for file in self.select(table, owner))

    def only(self, *tables: str) -> Manifest:
        """A smaller one to send to workers."""
        return replace(self, files=tuple(file for file in self.files if file.table in tables), retired={})

    def of_years(self, years: Collection[int | None]) -> Manifest:
        """Without the files of other years. A single image may lie in another year than its sample's correction."""
        whole = "corrections" if any(file.part and not file.raw for file in self.select("features")) else None
        return replace(
            self, files=tuple(f for f in self.files if f.year is None or f.year in years or f.table == whole)
        )

    def new_name(self, prefix: str, taken: Collection[str]) -> str:
        """Such as bank-3."""
        used = {*taken, *(name for name in self.removed if name.startswith(prefix))}
        return next(name for number in count(len(used) + 1) if (name := f"{prefix}-{number}") not in used)

    def width(self, feature_set: str) -> int:
        """The length of its vectors. For `a+b` that is the sum."""
        return sum(self.feature_sets[name].dimension for name in members(feature_set))

    def narrowest(self, feature_set: str) -> str:
        """The one of fused sets in which images are compared with each other."""
        return min(members(feature_set), key=self.width)

    def leader(self, feature_set: str) -> str:
        """The set whose files the scores follow. Of fused sets it is the widest, so that the others fit beside it."""
        return max(members(feature_set), key=self.width)


def prediction_files(manifest: Manifest, bank: str) -> list[File]:
    imports = {name for name, record in manifest.imports.items() if record.bank == bank}
    return [file for file in manifest.select("predictions") if file.owner in imports]


def covering(files: Iterable[File], times: Iterable[datetime | None]) -> list[File]:
    """The files that can hold a row with one of these times. A null time may be in any non-raw file."""
    distinct = set(times)
    marks = sorted(time.isoformat() for time in distinct if time)

    def covers(file: File) -> bool:
        at = bisect_left(marks, file.first or "~")
        return (None in distinct and not file.raw) or (at < len(marks) and marks[at] <= (file.last or ""))

    return list(filter(covers, files))


def overlapping(files: Iterable[File], others: Collection[File]) -> list[File]:
    """The files that can share an image with one of `others`."""
    spans = sorted((other.first, other.last or "") for other in others if other.first)
    starts, reaches = [first for first, _ in spans], list(accumulate((last for _, last in spans), max))
    has_singles = not all(other.raw for other in others)

    def overlaps(file: File) -> bool:
        before = bisect_right(starts, file.last or "")
        return (has_singles and not file.raw) or bool(before and reaches[before - 1] >= (file.first or "~"))

    return list(filter(overlaps, files))


def encode(manifest: Manifest) -> bytes:
    def plain(record: Any) -> dict[str, Any]:
        return {name: getattr(record, name) for name in File.__slots__} if type(record) is File else asdict(record)

    return json.dumps(vars(manifest), default=plain, separators=(",", ":")).encode()


def decode(data: bytes, location: str) -> Manifest:
    try:
        fields = json.loads(data)
        if (found := fields["format"]) > FORMAT:
            raise StoreError(
                f"The store has format {found}, and this planktonray reads up to format {FORMAT}. Upgrade planktonray."
            )
        fields["files"] = tuple(File(**file) for file in fields["files"])
        fields["feature_sets"] = {name: FeatureSet(**entry) for name, entry in fields["feature_sets"].items()}
        fields["banks"] = {name: BankRecord(**entry) for name, entry in fields["banks"].items()}
        fields["imports"] = {name: ImportRecord(**entry) for name, entry in fields.get("imports", {}).items()}
        fields["audits"] = {name: AuditRecord(**entry) for name, entry in fields.get("audits", {}).items()}
        fields["groupings"] = {name: GroupingRecord(**entry) for name, entry in fields.get("groupings", {}).items()}
        fields |= {name: tuple(fields.get(name, ())) for name in ("detached", "rejected_banks", "removed", "taken")}
        manifest = Manifest(**fields)
        if any(file.path.startswith("/") or ".." in file.path.split("/") for file in manifest.files):
            raise ValueError("a path leaves the store")
        return manifest
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedManifestError(
            f"The manifest {location} is damaged ({error}). `planktonray verify --repair` goes back to the one before."
        ) from None
