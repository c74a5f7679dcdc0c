"""Taking the Dashboard's corrections into the store."""

from collections.abc import Sequence
from dataclasses import asdict

from planktonray.records import Imported
from planktonray.sources.tables.metadata import Correction
from planktonray.store.schemas import rows_to_table
from planktonray.store.writer import Writer


def import_corrections(writer: Writer, corrections: Sequence[Correction]) -> Imported:
    known = {row["bin_id"]: row for row in writer.read("corrections").to_pylist()}
    changed = 0
    for row in map(asdict, corrections):
        before = known.get(row["bin_id"], dict.fromkeys(row))
        known[row["bin_id"]] = before | {name: value for name, value in row.items() if value is not None}
        changed += known[row["bin_id"]] != before
    writer.put("corrections", rows_to_table("corrections", (known[bin_id] for bin_id in sorted(known))))
    stored = set(writer.read("bins", columns=["bin_id"])["bin_id"].to_pylist())
    return Imported(len(corrections), changed, sum(one.bin_id not in stored for one in corrections))
