"""Checking a label map against the labels."""

import difflib
from collections.abc import Collection, Mapping

from planktonray.errors import InputError
from planktonray.log import log
from planktonray.records import class_key


def check_label_map(renames: Mapping[str, str | None], labels: Collection[str]) -> None:
    """One map may serve several sets, so a class that is absent is no error. One that looks misspelt is."""
    known = {class_key(label): label for label in labels}
    named = set(map(class_key, filter(None, (*renames, *renames.values()))))
    absent = [name for name in renames if class_key(name) not in known] if known else []
    for name in absent:
        if close := difflib.get_close_matches(class_key(name), known.keys() - named, 1, 0.75):
            raise InputError(
                f"The label map names {name}, which is no class. Did you mean {known[close[0]]}? "
                "Correct or remove that row."
            )
    if absent and len(absent) == len(renames):
        raise InputError(
            f"The label map names {', '.join(absent[:10])}, and no labelled class. Correct it, or leave it out."
        )
    if absent:
        log.warning(f"These rows of the label map change nothing, since no image has the label: {', '.join(absent)}.")
