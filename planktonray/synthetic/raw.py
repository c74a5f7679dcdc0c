"""Writing a bin as a new-generation IFCB does."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path

from planktonray.records import Pixels

_INHIBIT = 0.08  # seconds that each trigger blinds the instrument


def write_bin(
    folder: Path,
    time: datetime,
    images: Sequence[Pixels],
    ml: float = 4.5,
    instrument: int = 900,
    header: Mapping[str, object] | None = None,
) -> str:
    """Returns the bin's id. Image n has ROI number n + 1."""
    bin_id = f"D{time:%Y%m%dT%H%M%S}_IFCB{instrument:03d}"
    inhibit = _INHIBIT * len(images)
    run, start, lines = ml * 240 + inhibit, 0, []
    for number, image in enumerate(images, 1):
        clock, (height, width) = f"{run * number / len(images):.6f}", image.shape
        signals = ",".join(["0.010000"] * 9)
        place = f"{100 + number * 37 % 900},{400 + number * 53 % 200},{width},{height},{start}"
        lines.append(f"{number},{clock},{signals},{clock},{clock},{place},0,0,0,0,{clock},{_INHIBIT * number:.6f}\n")
        start += image.size
    values = {
        "softwareVersion": "synthetic",
        "sampleType": "Normal",
        "runTime": run,
        "inhibitTime": inhibit,
        "roiCount": len(images),
        "PMTAhighVoltage": 0.45,
        "PMTBhighVoltage": 0.55,
        **(header or {}),
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{bin_id}.hdr").write_text("".join(f"{key}: {value}\n" for key, value in values.items()))
    (folder / f"{bin_id}.adc").write_text("".join(lines))
    (folder / f"{bin_id}.roi").write_bytes(b"".join(image.tobytes() for image in images))
    return bin_id
