"""The `.hdr` file, in its old, transitional and key-value variants."""

import csv
import json
import math
import re
from dataclasses import dataclass
from typing import Any

from planktonray.errors import UnreadableError

# Settings that alter what gets imaged, under one name for all header variants.
_SETTINGS = {
    "pmttriggerselection_daq_mcconly": "trigger_selection",
    "pmtahighvoltage": "pmt_a_voltage",
    "pmt1hv(ssc)": "pmt_a_voltage",
    "pmtbhighvoltage": "pmt_b_voltage",
    "pmt2hv(chl)": "pmt_b_voltage",
    "pmtatriggerthreshold_daq_mcconly": "pmt_a_threshold",
    "pmtbtriggerthreshold_daq_mcconly": "pmt_b_threshold",
    "flashlampcontrolvoltage": "flashlamp_voltage",
    "cameragain": "camera_gain",
    "binarizethreshold": "binarize_threshold",
    "binarizethresh": "binarize_threshold",
    "minimumblobarea": "minimum_blob_area",
    "blobsizethresh": "minimum_blob_area",
}
_PROSE_TIME = re.compile(r"(run|inhibit) time = ([-+.\deE]+)", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    values: dict[str, str]  # keys in lower case

    def number(self, key: str) -> float | None:
        try:
            value = float(self.values[key].replace(",", "."))
        except KeyError, ValueError:
            return None
        return value if math.isfinite(value) else None

    def flag(self, key: str) -> bool:
        return self.values.get(key, "").lower() == "true" or bool(self.number(key))

    @property
    def is_bead_run(self) -> bool:
        kinds = self.values.get("sampletype", "") + self.values.get("runtype", "")
        return self.flag("runbeads") or "bead" in kinds.lower()

    @property
    def position(self) -> dict[str, Any]:
        """A receiver with no fix writes zeros."""
        latitude, longitude = (
            self.number(name) or self.number(f"gps{name}") or 0 for name in ("latitude", "longitude")
        )
        has_fix = (latitude or longitude) and abs(latitude) <= 90 and abs(longitude) <= 360
        depth = self.number("depth")
        place = {"latitude": latitude, "longitude": longitude} if has_fix else {}
        return {**place, "depth": depth if depth is not None and abs(depth) < 12_000 else None}

    @property
    def settings(self) -> dict[str, float]:
        return {name: value for key, name in _SETTINGS.items() if (value := self.number(key)) is not None}


def parse_header(data: bytes) -> Header:
    lines = [line.strip() for line in data.decode("utf-8-sig", "replace").splitlines() if line.strip()]
    values: dict[str, str] = {}
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        if line.startswith('"Temp '):
            fields = next(csv.reader([following[:1000]]), [])
            values.update(zip(line.strip('"').lower().split(), map(str.strip, fields), strict=False))
        elif times := _PROSE_TIME.findall(line):
            values.update((f"{name.lower()}time", value) for name, value in times)
        elif ":" in line:
            key, _, value = line.partition(":")
            values[key.strip().lower()] = value.strip()
    return Header(values)


def parse_json_header(data: bytes) -> Header:
    try:
        return Header({key.lower(): str(value) for key, value in json.loads(data).items()})
    except ValueError, AttributeError, RecursionError:
        raise UnreadableError("its headers are no JSON object") from None
