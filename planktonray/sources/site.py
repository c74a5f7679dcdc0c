"""A site's sources and settings, from a TOML file."""

import difflib
import os
import tomllib
from datetime import date
from typing import Any

from planktonray.errors import InputError
from planktonray.sources.tables.parsing import read_bytes

_PATHS = ("store", "archives", "labels", "label_map", "watch", "weights", "report")
_LISTS = ("archives", "labels", "instruments", "skip_folders")
_TYPES: dict[str, tuple[str, tuple[type, ...]]] = {
    **dict.fromkeys((*_PATHS, "features", "detector", "skip_folders", "dashboard"), ("text", (str,))),
    **dict.fromkeys(("since", "until"), ("a date", (str, int, date))),
    **dict.fromkeys(("accept", "gpus", "wait"), ("a number", (int, float))),
    **dict.fromkeys(("actors", "threads", "connections", "class_level"), ("a whole number", (int,))),
    **dict.fromkeys(("optimize", "biovolume"), ("true or false", (bool,))),
    "instruments": ("a name such as IFCB114", (str, int)),
}


def read_site(location: str) -> dict[str, Any]:
    """Relative paths are relative to the file."""
    try:
        site = tomllib.loads(read_bytes(location).decode("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{location} is not valid TOML: {error}") from None
    for key, value in site.items():
        if key not in _TYPES:
            close = difflib.get_close_matches(key.lower(), _TYPES, 1)
            advice = f"Did you mean {close[0]}?" if close else f"The keys are {', '.join(_TYPES)}."
            raise InputError(f"{location} has an unknown key, {key}. {advice}")
        words, types = _TYPES[key]
        values = value if key in _LISTS and isinstance(value, list) else [value]
        if not all(isinstance(one, types) and isinstance(one, bool) == (bool in types) for one in values):
            raise InputError(f"{location}: {key} must be {words}{', or a list of such' * (key in _LISTS)}.")
        if key in _PATHS:
            folder = location.rpartition("/")[0]
            values = [
                one if "://" in one or os.path.isabs(os.path.expanduser(one)) else f"{folder}/{one}" for one in values
            ]
        site[key] = list(map(str, values)) if key in _LISTS else values[0]
    if "store" not in site:
        raise InputError(f"{location} names no store.")
    return site
