"""The few records that several layers share."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Location = str | os.PathLike[str]  # a path or an fsspec URL
Pixels = NDArray[np.uint8]  # (height, width) grey or (height, width, 3) colour
Array = NDArray[Any]
Row = dict[str, Any]  # of a query or a table, by column name

ANOMALY = "anomaly"  # the class under which `populations` counts rejected images
UNCLASSIFIED = "unclassified"  # means "nobody looked", so it is never a class
CARBON_GROUPS = ("diatom", "other protist", "not living")


def class_key(name: str) -> str:
    """Spellings with the same key are one class."""
    return name.lower().replace("_", " ")


@dataclass(frozen=True)
class Reject:
    """Something that was not read or not used, and why."""

    source: str
    kind: str
    reason: str
    failed: bool = True  # False: worth knowing, but no data are missing
    bin_id: str | None = None
    image_id: str | None = None
    origin: str | None = None  # the archive or labelled set that holds it
    stamp: str | None = None  # it is not read again while its stamp stays the same


@dataclass(frozen=True)
class Imported:
    read: int
    changed: int
    waiting: int  # rows whose bin or image the store does not hold yet; they apply once it does
    import_id: str | None = None  # which `remove` takes; None if it had no rows
    failed: Sequence[Reject] = ()  # files of a folder that could not be read


@dataclass(frozen=True)
class Level:
    """A limit of the watch list."""

    taxon: str
    per_ml: float  # images
    name: str | None = None
    cells_per_image: float | None = None  # if the user's limit is in cells


class TaskMap(Protocol):
    """Yields `function(shared, item)` for every item, in order and possibly in parallel."""

    def __call__(self, function: Callable[[Any, Any], Any], shared: Any, items: Iterable[Any]) -> Iterable[Any]: ...


@dataclass(frozen=True)
class WorkerContext:
    """One worker's place among those that train together. The defaults are for working alone."""

    device: str = "cpu"
    rank: int = 0
    size: int = 1
    resumed: bytes | None = None  # the last checkpoint
    save: Callable[[Callable[[], bytes]], None] = lambda checkpoint: None  # every worker calls it together
    report: Callable[[Any], None] = lambda message: None  # to the driver


def serial_map(function: Callable[[Any, Any], Any], shared: Any, items: Iterable[Any]) -> Iterable[Any]:
    return (function(shared, item) for item in items)
