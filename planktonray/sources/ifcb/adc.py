"""The `.adc` file: one line per ROI, with its place in the frame and in the `.roi` file."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from operator import itemgetter

import numpy as np

from planktonray.errors import UnreadableError
from planktonray.records import Array

MAX_LINES = 1_000_000
_MOST_COLUMNS = 32  # that are looked at
_GEOMETRY = ("x", "y", "width", "height", "start")
_OLD_COLUMNS = {"trigger": 0, **dict(zip(_GEOMETRY, range(9, 14), strict=True)), "opened": 7, "grabbed": 8}
_NEW_COLUMNS = {"trigger": 0, **dict(zip(_GEOMETRY, range(13, 18), strict=True)), "time": 1}
_CLOCK_COLUMNS = {"run": 22, "inhibit": 23}


@dataclass(frozen=True)
class Adc:
    numbers: Array  # ROI number of each line that parsed: its line number, counted from 1
    columns: dict[str, Array]
    bad_lines: tuple[int, ...]

    @property
    def has_image(self) -> Array:
        return (self.columns["width"] > 0) & (self.columns["height"] > 0)


def parse_adc(data: bytes, old_style: bool, only: Collection[int] | None = None) -> Adc:
    """Lines whose numbers are not in `only` count as bad, unread."""
    if data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n") > MAX_LINES:
        raise UnreadableError(f"the .adc file has more than {MAX_LINES:,} lines")
    lines = data.removeprefix(b"\xef\xbb\xbf").rstrip().splitlines()
    lengths = Counter(line.count(b",") + 1 for line in lines[:100] if line.strip())
    length = max(lengths, key=lambda n: (lengths[n], n), default=0)
    wanted = _OLD_COLUMNS if old_style else _NEW_COLUMNS | (_CLOCK_COLUMNS if length >= 24 else {})
    pick = itemgetter(*wanted.values())
    table = np.full((len(lines), len(wanted)), np.nan)
    for row in range(len(lines)) if only is None else (number - 1 for number in only if 0 < number <= len(lines)):
        try:
            table[row] = tuple(map(float, pick(lines[row].split(b",", _MOST_COLUMNS))))
        except ValueError, IndexError:
            continue  # stays NaN, and is reported below
    whole = table[:, :6]  # trigger and geometry
    good = (np.abs(table) < 2**40).all(1) & (whole == np.rint(whole)).all(1)
    good &= (table[:, 3:5] < 2**16).all(1) & ((table[:, 5] >= 0) | (table[:, 3:5] <= 0).any(1))
    columns = {name: table[good, i].astype(np.int64 if i < 6 else float) for i, name in enumerate(wanted)}
    return Adc(np.flatnonzero(good) + 1, columns, tuple((np.flatnonzero(~good) + 1).tolist()))
