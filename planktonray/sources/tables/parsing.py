"""Tables as people save them: any usual separator, a title above the header, decimal commas, local dates."""

import csv
import io
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from planktonray.errors import InputError
from planktonray.log import log
from planktonray.sources.locations import Reader

MAX_BYTES, MAX_ROWS = 2**30, 30_000_000
_HEADER_WITHIN = 50  # lines
BLANKS = {"", "na", "n/a", "#n/a", "#na", "<na>", "nan", "null", "none", "-"}
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]|#NV|Err:\d+")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*")
_NUMERIC_DATE = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2(?:\d{4}|\d{2})(?!\d)")
_FLAGS = dict.fromkeys(("1", "1.0", "true", "t", "yes", "y", "x", "skip"), True) | dict.fromkeys(
    ("0", "0.0", "false", "f", "no", "n", "noskip"), False
)


@dataclass(frozen=True)
class Table:
    source: str
    lines: list[int]
    columns: dict[str, list[str]]
    separator: str
    unused: list[str]  # the names of the other columns

    def fault(self, row: int, column: str, problem: str) -> InputError:
        return InputError(f"{self.source}, line {self.lines[row]}: {column} {self.columns[column][row]!r} {problem}.")

    def name_unused(self) -> None:
        if self.unused:
            log.warning(f"These columns of {self.source} are not used: {', '.join(self.unused)}.")

    def texts(self, column: str) -> list[str]:
        """Without the apostrophe that keeps a spreadsheet from running a cell as a formula."""
        return [re.sub(r"^'(?=[=+\-@])", "", text) for text in self.columns.get(column, [""] * len(self.lines))]

    def filled(self, column: str) -> list[str | None]:
        """None for a blank, as R, pandas and spreadsheets spell it."""
        return [None if text.lower() in BLANKS else text for text in self.texts(column)]

    def names(self, column: str) -> list[str | None]:
        texts = self.filled(column)
        for row, text in enumerate(texts):
            if text and _SPREADSHEET_ERROR.fullmatch(text):
                raise self.fault(row, column, "is a spreadsheet's error, not a name")
        return texts

    def flags(self, column: str) -> list[bool | None]:
        texts = self.filled(column)
        for row, text in enumerate(texts):
            if text and text.lower() not in _FLAGS:
                raise self.fault(row, column, "is not true or false")
        return [_FLAGS[text.lower()] if text else None for text in texts]

    def numbers(self, column: str, whole: bool = False) -> list[float | None]:
        texts = [text and re.sub(r"[\s'\u2019]", "", text).replace("\u2212", "-") for text in self.filled(column)]
        # "1,234" alone may be either. The column's other values show which mark is the decimal one.
        marks = {
            max(".,", key=text.rfind)
            for text in texts
            if text and re.search("[.,]", text) and not _GROUPED.fullmatch(text)
        }
        values: list[float | None] = []
        for row, text in enumerate(texts):
            if text and (grouped := _GROUPED.fullmatch(text)):
                mark = grouped[1]
                thousands = text.count(mark) > 1 or (mark not in marks if marks else whole)
                if not (marks or thousands) and (mark == "," or self.separator == ";"):
                    raise self.fault(
                        row,
                        column,
                        "may hold a decimal mark or a thousands mark; write it as 1234 or as 1.2340",
                    )
                text = text.replace(mark, "") if thousands else text
            elif text and "." in text and "," in text:
                text = text.replace(min(".,", key=text.rfind), "")
            try:
                value = float(text.replace(",", ".")) if text else None
            except ValueError:
                raise self.fault(row, column, "is not a number") from None
            if value is not None and (not math.isfinite(value) or (whole and (value % 1 or value < 0))):
                raise self.fault(row, column, "is not a count" if whole else "is not a finite number")
            values.append(value)
        return values

    def times(self, column: str) -> list[datetime | None]:
        texts = self.filled(column)
        numeric = {row: match for row, text in enumerate(texts) if text and (match := _NUMERIC_DATE.match(text))}
        day_first = any(int(match[1]) > 12 or match[2] == "." for match in numeric.values())
        month_first = any(int(match[3]) > 12 for match in numeric.values())
        if day_first == month_first and (
            unclear := [row for row, match in numeric.items() if int(match[1]) != int(match[3])]
        ):
            raise self.fault(unclear[0], column, "may have its day or its month first; write dates as YYYY-MM-DD")
        times = []
        for row, text in enumerate(texts):
            try:
                times.append(parse_time(text, day_first and row in numeric) if text else None)
            except ValueError:
                raise self.fault(row, column, "is not a date; write it as YYYY-MM-DD hh:mm:ss") from None
        return times


def parse_time(text: str, day_first: bool = False) -> datetime:
    """In UTC, which a time without a zone is taken to be."""
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        from dateutil import parser

        def refuse_zone(name: str | None, offset: int | None) -> int | None:
            if name and offset is None:
                raise ValueError(name)
            return offset

        try:  # with two defaults, a missing year, month or day shows as a difference
            time, other = (
                parser.parse(
                    text, default=datetime(year, year % 2 + 1, year % 2 + 1), dayfirst=day_first, tzinfos=refuse_zone
                )
                for year in (2000, 2001)
            )
        except OverflowError:
            raise ValueError(text) from None
        if time != other or (text.replace(".", "", 1).isdigit() and len(text) < 12):
            raise ValueError(text) from None
    if not 1900 <= time.year < 2200:
        raise ValueError(text)
    return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time


def has_clock(text: str) -> bool:
    """Whether a time's text has more than a date."""
    return bool(re.search(r"\d:\d|\dT\d|\d{12}|\d\s*[ap]\.?m\b|\d{4}\s+\d{4,6}$|\dh\d", text, re.IGNORECASE))


def read_bytes(location: str) -> bytes:
    try:
        with Reader() as reader:
            return reader.read(location, MAX_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read {location}: {error.strerror or error}.") from None


def read_table(
    location: str, required: Mapping[str, Sequence[str]], optional: Mapping[str, Sequence[str]] | None = None
) -> Table:
    """Each wanted column comes with the other names that it may have."""
    try:
        text = read_bytes(location).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{location} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    return parse_table(text, location, required, optional or {})


def parse_table(
    text: str, source: str, required: Mapping[str, Sequence[str]], optional: Mapping[str, Sequence[str]]
) -> Table:
    if max(text.count("\n"), text.count("\r")) > MAX_ROWS:
        raise InputError(f"{source} has more than {MAX_ROWS:,} lines. Split it.")
    stream = io.StringIO(text, newline=None)
    try:
        for skipped in range(1, _HEADER_WITHIN):
            line = stream.readline(2**20)
            for separator in ",;\t|":
                names = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                header = list(map(_key, names))
                places = {
                    column: found[0]
                    for column, aliases in {**required, **optional}.items()
                    if (found := [header.index(_key(name)) for name in (column, *aliases) if _key(name) in header])
                }
                if set(required) <= set(places) and (len(header) > 1 or separator == "|"):
                    return _body(stream, source, skipped, separator, names, places)
    except csv.Error as error:
        raise InputError(f"{source} is not a well-formed table: {error}.") from None
    raise InputError(f"{source} has no header row with the columns {', '.join(required)}.")


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _body(
    stream: io.StringIO, source: str, skipped: int, separator: str, names: list[str], places: dict[str, int]
) -> Table:
    header = list(map(_key, names))
    unused = [name.strip() for place, name in enumerate(names) if header[place] and place not in places.values()]
    if twice := [column for column, place in places.items() if header.count(header[place]) > 1]:
        raise InputError(f"{source} has two columns named {twice[0]}.")
    table = Table(source, [], {column: [] for column in places}, separator, unused)
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=separator != "\t", strict=True)
    first = next(iter(places.values()))
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        if not any(cells) or (
            len(cells) > first and _key(cells[first]) == header[first] and list(map(_key, cells)) == header
        ):
            continue  # an empty row, or the header again where two files were joined
        if any(cells[len(header) :]):
            raise InputError(
                f"{source}, line {skipped + reader.line_num}: {len(cells)} values under {len(header)} columns."
            )
        table.lines.append(skipped + reader.line_num)
        for column, place in places.items():
            table.columns[column].append(cells[place] if place < len(cells) else "")
    return table
