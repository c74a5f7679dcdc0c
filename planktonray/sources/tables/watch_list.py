"""A table of classes to watch, with their limits."""

from planktonray.errors import InputError
from planktonray.sources.files.layout import clean_label
from planktonray.sources.tables.parsing import read_table


def read_watch_list(location: str) -> dict[str, float]:
    """Class to limit in images per mL."""
    limits = {"per_ml": ["limit", "limit_per_ml"], "per_l": ["per_litre", "per_liter", "limit_per_l"]}
    table = read_table(location, {"class": ["taxon", "label", "species"]}, limits)
    if len(given := [column for column in limits if column in table.columns]) != 1:
        raise InputError(f"{location} needs one column of limits, named per_ml or per_l.")
    watched = {}
    for row, (name, limit) in enumerate(zip(table.names("class"), table.numbers(given[0]), strict=True)):
        if not name or limit is None or limit < 0:
            raise table.fault(row, given[0] if name else "class", "is missing or negative")
        watched[clean_label(name)] = limit / 1000 if given == ["per_l"] else limit
    return watched
