"""A table of classes to watch, with their limits."""

import re

from planktonray.errors import InputError
from planktonray.records import Level, class_key
from planktonray.sources.files.layout import clean_label
from planktonray.sources.tables.parsing import read_table

_LIMITS = {
    "per_ml": ["limit_per_ml"],
    "per_l": ["per_litre", "per_liter", "limit_per_l"],
    "images_per_ml": [],
    "images_per_l": [],
    "cells_per_ml": ["cells/mL"],
    "cells_per_l": ["cells_per_litre", "cells_per_liter", "cells/L"],
}
_OPTIONAL = {
    "level": ["level_name", "name"],
    "cells_per_image": ["cells", "cells_an_image", "cells/image", "cell_per_image"],
}
_BEARS_ON_LIMITS = re.compile(r"(?<![a-z])(cell|unit|limit|threshold|factor)", re.IGNORECASE)


def read_watch_list(location: str) -> list[Level]:
    table = read_table(location, {"class": ["taxon", "label", "species"]}, _LIMITS | _OPTIONAL)
    if len(given := [column for column in _LIMITS if column in table.columns]) != 1:
        raise InputError(f"{location} needs one column of limits, named {', '.join(_LIMITS)}.")
    if unclear := list(filter(_BEARS_ON_LIMITS.search, table.unused)):
        raise InputError(
            f"{location} has a column {unclear[0]!r}, which may change what its limits mean. Rename or remove it. "
            f"The columns that count are class, level, cells_per_image and one of {', '.join(_LIMITS)}."
        )
    table.name_unused()
    (unit,), taxa = given, [clean_label(name or "") for name in table.names("class")]
    cells: dict[str, float] = {}
    for row, (taxon, count) in enumerate(zip(taxa, table.numbers("cells_per_image"), strict=True)):
        if count is not None and (count <= 0 or cells.setdefault(class_key(taxon), count) != count):
            raise table.fault(row, "cells_per_image", "is not above 0, or differs from another row of its class")
    levels: dict[tuple[str, object], Level] = {}
    for row, (taxon, name, limit) in enumerate(zip(taxa, table.names("level"), table.numbers(unit), strict=True)):
        if not taxon or limit is None or limit < 0:
            raise table.fault(row, unit if taxon else "class", "is missing or negative")
        each = cells.get(class_key(taxon), 1 if unit.startswith("cells") else None)
        per_ml = limit / (1000 if unit.endswith("_l") else 1) / (1 if unit.startswith("images") else each or 1)
        level = Level(taxon, per_ml, name and clean_label(name), each)
        if levels.setdefault((class_key(taxon), name.lower() if name else limit), level).per_ml != level.per_ml:
            raise table.fault(row, "level", "occurs twice for its class, with different limits")
    return list(levels.values())
