"""A table that renames, merges and ignores classes."""

from planktonray.records import ANOMALY, UNCLASSIFIED, class_key
from planktonray.sources.files.layout import clean_label
from planktonray.sources.tables.parsing import read_table

_IGNORE = ("ignore", UNCLASSIFIED, ANOMALY)


def read_label_map(location: str) -> dict[str, str | None]:
    """Old name in lower case, to new name or to None for a class to ignore."""
    table = read_table(location, {"from": ["old", "label", "class"], "to": ["new", "new_label", "rename"]})
    renames: dict[str, str | None] = {}
    first_spelling: dict[str, str] = {}
    for row, (old, new) in enumerate(zip(table.texts("from"), table.names("to"), strict=True)):
        if not new:  # it could mean either
            raise table.fault(row, "from", "has nothing in `to`; write `ignore`, or the name to keep")
        target = None if new.lower() in _IGNORE else clean_label(new)
        name = clean_label(old or "").lower()
        if not old or renames.setdefault(first_spelling.setdefault(class_key(name), name), target) != target:
            raise table.fault(row, "from", "is mapped twice" if old else "is empty")
    return renames
