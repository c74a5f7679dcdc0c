"""What the folders above an image say: its class, its split and its year."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache

from planktonray.sources.ids import YEARS

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True)
class Layout:
    label: str | None
    split: str | None
    year: int | None


def clean_label(text: str) -> str:
    """One spelling for a name, however a system encodes its accents and spaces."""
    return " ".join(re.sub(r"[\x00-\x1f]", " ", unicodedata.normalize("NFC", text)).split())


@lru_cache(4096)
def read_layout(root: str, folders: tuple[str, ...]) -> Layout:
    """`folders` lie below `root`. The end of `root` counts too, so that `2008/train` can be given alone."""
    names = [name for name in folders if name.lower() not in SPLITS]
    label = next((name for name in reversed(names) if not _year(name)), names[-1] if names else None)
    *above, own = root.split("/")
    context = [own[:-4] if own.lower().endswith(".zip") else own, *folders]
    if above and (own.lower() in SPLITS or not folders):
        context.insert(0, above[-1])
    split = next((SPLITS[name.lower()] for name in reversed(context) if name.lower() in SPLITS), None)
    year = next((year for name in reversed(context) if (year := _year(name))), None)
    return Layout(clean_label(label) if label else None, split, year)


def root_label(root: str) -> str | None:
    """The class of a labelled set that is one class folder."""
    name = root.rpartition("/")[2]
    name = name[:-4] if name.lower().endswith(".zip") else name
    return None if name.lower() in SPLITS or _year(name) else clean_label(name)


def _year(name: str) -> int | None:
    digits = name.removeprefix("D")
    return int(digits) if len(digits) == 4 and digits.isdecimal() and int(digits) in YEARS else None
