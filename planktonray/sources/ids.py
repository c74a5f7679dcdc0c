"""Bin ids, ROI ids and the times that names hold."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta

_OLD = r"IFCB(?P<old>\d{1,9})_(?P<year>\d{4})_(?P<day>\d{3})_(?P<clock>\d{6})"
_NEW = r"(?P<letter>[DI])(?P<stamp>\d{8}T\d{6})_IFCB(?P<new>\d{1,9})"
_BIN = re.compile(rf"(?<![A-Za-z0-9])(?:{_OLD}|{_NEW})(?!\d)", re.ASCII)
_ROI_NUMBER = re.compile(r"_(\d{1,9})", re.ASCII)
_TIME = re.compile(
    r"(?<!\d)(?P<year>(?:19|20)\d\d)(?P<dash>[-_]?)(?P<month>\d\d)(?P=dash)(?P<day>\d\d)"
    r"(?:[T_ -]?(?P<hour>\d\d)(?P<colon>[-_:.]?)(?P<minute>\d\d)(?P=colon)(?P<second>\d\d)(?:\d{3})?)?(?!\d)",
    re.ASCII,
)
_INSTRUMENT_FIRST = re.compile(r"IFCB(\d{1,9})_?(D\d{8}T\d{6})_?P(\d{1,9})", re.ASCII)  # as older ifcb-tools name a ROI
# Scripps-type cameras: a name, seconds or microseconds since 1970, then frame, position and size.
_UNIX_TIME = re.compile(r"[A-Za-z]\w*-([12]\d{9})(?:\d{3}|\d{6})?(?:-\d+){4}", re.ASCII)
YEARS = range(1900, 2100)


@dataclass(frozen=True, slots=True)
class BinId:
    text: str
    time: datetime  # UTC, naive like every time in the project
    instrument: str  # "IFCB5", without padding, so that both spellings of one instrument agree
    old_style: bool


@dataclass(frozen=True)
class NameFacts:
    """What an image file's name says about it."""

    time: datetime | None = None
    bin: BinId | None = None
    roi: int | None = None  # set only when the whole name is a ROI id


def parse_bin_id(text: str) -> BinId | None:
    match = _BIN.fullmatch(text)
    return _bin_id(match) if match else None


def roi_id(bin_id: str, number: int) -> str:
    return f"{bin_id}_{number:05d}"


def parse_name(stem: str) -> NameFacts:
    if other := _INSTRUMENT_FIRST.fullmatch(stem):
        stem = f"{other[2]}_IFCB{int(other[1]):03d}_{other[3]}"
    match = _BIN.search(stem)
    if match and (found := _bin_id(match)):
        number = _ROI_NUMBER.fullmatch(stem, match.end()) if match.start() == 0 else None
        return NameFacts(found.time, found, int(number[1]) if number else None)
    if unix := _UNIX_TIME.search(stem):
        return NameFacts(datetime(1970, 1, 1) + timedelta(seconds=int(unix[1])))
    return NameFacts(_time_in(stem))


def _bin_id(match: re.Match[str]) -> BinId | None:
    try:
        if match["old"]:
            year = int(match["year"])
            time = _datetime(f"{year:04d}0101T{match['clock']}") + timedelta(days=int(match["day"]) - 1)
            if time.year != year:
                return None
        else:
            time = _datetime(match["stamp"])
    except ValueError, OverflowError:
        return None
    if time.year not in YEARS:
        return None
    return BinId(match[0], time, f"IFCB{int(match['old'] or match['new'])}", match["letter"] != "D")


def _datetime(stamp: str) -> datetime:
    if stamp[9:11] == "24":  # newer Pythons read this as the next midnight
        raise ValueError(stamp)
    return datetime.fromisoformat(stamp)


def _time_in(stem: str) -> datetime | None:
    for match in _TIME.finditer(stem):
        if match[0] == stem and stem.isdigit() and len(stem) == 8:
            continue  # a bare eight-digit name is a serial number more often than a date
        if not match["dash"] and not match["hour"] and not 1990 <= int(match["year"]) <= datetime.now().year + 1:
            continue  # and so are eight digits from before digital cameras, or from the future
        clock = "".join(match[part] or "00" for part in ("hour", "minute", "second"))
        try:
            return _datetime(f"{match['year']}{match['month']}{match['day']}T{clock}")
        except ValueError:
            continue
    return None
