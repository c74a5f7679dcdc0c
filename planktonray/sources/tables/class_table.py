"""A table that says what each class is."""

import re

from planktonray.errors import InputError
from planktonray.records import CARBON_GROUPS, Row, class_key
from planktonray.sources.files.layout import clean_label
from planktonray.sources.tables.parsing import read_table

_SPELLINGS = dict(zip(("diatom", "(other|nondiatom)?(protist)?", "no[nt]living|detritu"), CARBON_GROUPS, strict=True))


def read_class_table(location: str) -> list[Row]:
    required = {"class": ["label", "taxon"], "carbon_group": ["carbon"]}
    table = read_table(location, required, {"parent": ["parent_group", "group"], "scientific_name": ["scientific"]})
    table.name_unused()
    rows: dict[str, Row] = {}
    columns = map(table.names, ("class", "carbon_group", "parent", "scientific_name"))
    for row, (name, group, parent, scientific) in enumerate(zip(*columns, strict=True)):
        plain = re.sub("[^a-z]", "", (group or "").lower()).removesuffix("s")
        known = next((one for pattern, one in _SPELLINGS.items() if plain and re.fullmatch(pattern, plain)), None)
        if group and not known:
            raise table.fault(row, "carbon_group", f"is none of {', '.join(CARBON_GROUPS)}")
        values = {"carbon_group": known, "parent": parent, "scientific_name": scientific}
        name = clean_label(name or "")
        if not name or rows.setdefault(class_key(name), {"class": name} | values) | values != rows[class_key(name)]:
            raise table.fault(row, "class", "occurs twice with different values" if name else "is empty")
    if not rows:
        raise InputError(f"{location} has no rows.")
    return list(rows.values())
