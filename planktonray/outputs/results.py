"""Writing rows as a table, CSV, JSON or Parquet."""

import io
import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date, time
from decimal import Decimal
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from planktonray.errors import InputError
from planktonray.sources.locations import absolute, os_errors, resolve

FORMATS = ("table", "csv", "json", "parquet")
_SHOWN_ROWS, _SHOWN_WIDTH = 1000, 200
FORMULA = r"^([=+\-@\t\r])"  # a spreadsheet would run a cell that starts so


def to_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(_plain(value), ensure_ascii=False, indent=indent)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Decimal):
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, date | time):
        return value.isoformat()
    return value if value is None or isinstance(value, str | int) else str(value)


def format_table(header: Sequence[str], rows: Iterable[Sequence[Any]], digits: str = ".6g") -> str:
    rows = list(rows)
    numeric = [any(isinstance(row[i], int | float | Decimal) for row in rows) for i in range(len(header))]
    cells = [[_cell(value, digits) for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "  ".join(
            cell.rjust(w) if right else cell.ljust(w) for cell, w, right in zip(row, widths, numeric, strict=True)
        ).rstrip()
        for row in cells
    )


def _cell(value: Any, digits: str) -> str:
    value = _plain(value) if isinstance(value, list | dict) else value
    text = "" if value is None else format(value, digits) if isinstance(value, float) else str(value)
    text = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)  # a terminal would obey these
    return text if len(text) <= _SHOWN_WIDTH or isinstance(value, str) else text[: _SHOWN_WIDTH - 3] + "..."


def write_result(batches: pa.RecordBatchReader, form: str, out: BinaryIO) -> None:
    {"table": _write_table, "csv": _write_csv, "json": _write_json, "parquet": _write_parquet}[form](batches, out)


def _write_table(batches: pa.RecordBatchReader, out: BinaryIO) -> None:
    rows: list[Sequence[Any]] = []
    for batch in batches:
        rows += zip(*(column.to_pylist() for column in batch.slice(0, _SHOWN_ROWS + 1).columns), strict=True)
        if len(rows) > _SHOWN_ROWS:
            break
    more = f"Only the first {_SHOWN_ROWS} rows are shown. --format csv gives all.\n" if len(rows) > _SHOWN_ROWS else ""
    out.write(f"{format_table(batches.schema.names, rows[:_SHOWN_ROWS])}\n{more}".encode())


def _write_json(batches: pa.RecordBatchReader, out: BinaryIO) -> None:
    if len(set(batches.schema.names)) < len(batches.schema):
        raise InputError("Two columns have the same name, which JSON cannot hold. Rename one with AS.")
    opening = "[\n"
    for batch in batches:
        for start in range(0, len(batch), 1024):
            out.write((opening + ",\n".join(map(to_json, batch.slice(start, 1024).to_pylist()))).encode())
            opening = ",\n"
    out.write(b"[]\n" if opening == "[\n" else b"\n]\n")


def _write_parquet(batches: pa.RecordBatchReader, out: BinaryIO) -> None:
    with pq.ParquetWriter(out, batches.schema, compression="zstd") as writer:
        for batch in batches:
            writer.write_batch(batch)


def _write_csv(batches: pa.RecordBatchReader, out: BinaryIO) -> None:
    _write_lines([pa.array([name]) for name in batches.schema.names], out)
    for batch in batches:
        _write_lines(batch.columns, out)


def _write_lines(columns: Sequence[pa.Array], out: BinaryIO) -> None:
    table = pa.table([_csv_column(column) for column in columns], names=list(map(str, range(len(columns)))))
    for quoting in ("none", "needed"):  # to pyarrow "needed" means every string, so first try without
        with suppress(pa.ArrowInvalid):
            lines = io.BytesIO()
            pyarrow.csv.write_csv(table, lines, pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting))
            break
    out.write(lines.getbuffer())


def _csv_column(column: pa.Array) -> pa.Array:
    kind = column.type
    if pa.types.is_timestamp(kind):
        with suppress(pa.ArrowInvalid):  # spreadsheets do not recognise a time with six decimals
            return column.cast(pa.timestamp("s", kind.tz))
    if pa.types.is_dictionary(kind):
        return _csv_column(column.dictionary_decode())
    if pa.types.is_nested(kind) or pa.types.is_interval(kind) or pa.types.is_binary(kind):
        return pa.array([None if value is None else to_json(value) for value in column.to_pylist()], pa.string())
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return pc.replace_substring_regex(column, FORMULA, r"'\1")
    return column


@contextmanager
def replacing(location: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `location` only once it is whole."""
    fs, path = resolve(absolute(location))
    staged = f"{path}.{os.getpid()}.tmp"
    try:
        with fs.open(staged, "wb") as file:
            yield file
        with os_errors():
            if fs.isdir(path):
                raise IsADirectoryError("it is a folder")
            fs.mv(staged, path) if "://" in os.fspath(location) else os.replace(staged, path)
    except OSError as error:
        raise InputError(f"Cannot write {location}: {error.strerror or error}.") from None
    finally:
        with suppress(OSError):
            fs.rm_file(staged)
