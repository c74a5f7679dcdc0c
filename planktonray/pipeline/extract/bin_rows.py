"""A bin's row in the table `bins`."""

import json
from dataclasses import asdict, dataclass, replace
from datetime import datetime

from planktonray.sources.ifcb.bins import Bin, BinFiles


@dataclass(frozen=True, slots=True)
class BinRow:
    bin_id: str
    time: datetime
    year: int
    instrument: str
    status: str
    reason: str | None
    source: str
    hdr_source: str
    adc_source: str
    stamp: str | None
    images: int = 0
    digest: str | None = None
    feature_sets: tuple[str, ...] = ()
    ml_analyzed: float | None = None
    ml_method: str | None = None
    ml_header: float | None = None
    ml_adc: float | None = None
    ml_dashboard: float | None = None
    fast_factor: float | None = None
    inhibit_fraction: float | None = None
    brightness: float | None = None
    y_spread: float | None = None
    settings: str | None = None
    latitude: float | None = None
    longitude: float | None = None
    depth: float | None = None


def bin_row(files: BinFiles, status: str, reason: str | None) -> BinRow:
    name = files.id
    return BinRow(
        name.text,
        name.time,
        name.time.year,
        name.instrument,
        status,
        reason,
        files.roi,
        files.hdr,
        files.adc,
        files.stamp,
    )


def row_of_content(files: BinFiles, content: Bin) -> BinRow:
    if content.header.is_bead_run:
        return bin_row(files, "skipped", "its header marks a bead run")
    status, reason = ("done", "; ".join(content.warnings) or None) if content.images else ("empty", "it holds no image")
    return replace(
        bin_row(files, status, reason),
        **asdict(content.volume) | content.header.position,
        images=len(content.images),
        digest=content.digest,
        brightness=content.brightness,
        y_spread=content.y_spread,
        settings=json.dumps(content.header.settings),
    )
