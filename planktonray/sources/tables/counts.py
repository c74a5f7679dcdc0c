"""A table of image and anomaly counts from another classifier."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from planktonray.errors import InputError
from planktonray.sources.ids import parse_name
from planktonray.sources.tables.parsing import read_table


@dataclass(frozen=True)
class Count:
    time: datetime
    instrument: str | None
    images: int
    anomalies: int
    ml: float | None


def read_counts(location: str) -> Iterator[Count]:
    optional = {
        "time": ["sample_time", "datetime", "date", "day"],
        "bin_id": ["pid", "bin"],
        "instrument": [],
        "ml_analyzed": ["ml_analysed", "ml"],
    }
    table = read_table(location, {"images": ["n_images", "total"], "anomalies": ["unclassified"]}, optional)
    if not table.lines:
        raise InputError(f"{location} has no rows.")
    if not {"time", "bin_id"} & set(table.columns):
        raise InputError(f"{location} needs a time or a bin_id column.")
    columns = (
        table.texts("bin_id"),
        table.times("time"),
        table.texts("instrument"),
        table.numbers("images", whole=True),
        table.numbers("anomalies", whole=True),
        table.numbers("ml_analyzed"),
    )
    seen: dict[str, Count] = {}
    for row, (bin_id, time, instrument, images, anomalies, ml) in enumerate(zip(*columns, strict=True)):
        named = parse_name(bin_id.upper()).bin
        time = time or (named.time if named else None)
        if time is None:
            raise table.fault(row, "time" if "time" in table.columns else "bin_id", "gives no time")
        if images is None or anomalies is None:
            raise table.fault(row, "images" if images is None else "anomalies", "is not a count")
        if anomalies > images:
            raise table.fault(row, "anomalies", f"is more than the row's {images:.0f} images")
        instrument = instrument.upper() or (named.instrument if named else "")
        count = Count(time, instrument or None, int(images), int(anomalies), ml if ml and ml > 0 else None)
        if bin_id not in seen or not bin_id:
            seen[bin_id] = count
            yield count
        elif seen[bin_id] != count:
            raise table.fault(row, "bin_id", "occurs twice with different counts")
