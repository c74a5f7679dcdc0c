"""What the folders above an image say: its class, its split and its time."""

import re
import unicodedata
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

from planktonray.sources.ids import YEARS, parse_name

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


# Folders that hold a class's images without naming it, such as ZooLake's `<class>/training_data`.
_CONTAINERS = re.compile(
    r"(training|test|validation)[_ ]?data|images?|imgs?|data|pngs?|jpe?gs?|tiff?s?|crops|rois|vignettes", re.IGNORECASE
)
_DATE_FOLDER = re.compile(r"\d{4}[-_]\d\d[-_]\d\d.*|D\d{8}|.*\d{8}[T_-]\d{6}.*|IFCB\d+_\d{4}_\d{3}_\d{6}")
_NESTED_DATE = re.compile(
    r"(?:^|/)(\d{4})/(?:\d{6}/|\d\d/)?(?:\1(\d\d)(\d\d))(?:/|$)|(?:^|/)(\d{4})/(\d\d)/(\d\d)(?:/|$)"
)
_CLOCK_NAME = re.compile(r"([01]\d|2[0-3])([-_])([0-5]\d)\2([0-5]\d)(?:[-_.]|$)")  # PlanktoScope's, in a day's folder


@dataclass(frozen=True)
class Layout:
    label: str | None
    split: str | None
    year: int | None
    time: datetime | None = None
    above: str = ""  # the folders above the class's, without splits and dates

    def time_of(self, stem: str) -> datetime | None:
        clock = _CLOCK_NAME.match(stem) if self.time else None
        return (
            self.time.replace(hour=int(clock[1]), minute=int(clock[3]), second=int(clock[4]))
            if self.time and clock
            else self.time
        )


def clean_label(text: str) -> str:
    """One spelling for a name, however a system encodes its accents and spaces."""
    return " ".join(re.sub(r"[\x00-\x1f]", " ", unicodedata.normalize("NFC", text)).split())


@lru_cache(4096)
def read_layout(root: str, folders: tuple[str, ...], class_level: int | None = None) -> Layout:
    """`folders` lie below `root`. The end of `root` counts too, so that `2008/train` can be given alone."""
    names = [name for name in folders if name.lower() not in SPLITS]
    undated = _NESTED_DATE.sub("/", "/".join(names)).split("/")
    classes = [
        name for name in undated if name and not (_year(name) or _CONTAINERS.fullmatch(name) or _folder_time(name))
    ]
    label = next(reversed(classes or names), None) if not class_level else next(iter(folders[class_level - 1 :]), None)
    *above, own = root.split("/")
    context = [own[:-4] if own.lower().endswith(".zip") else own, *folders]
    if above and (own.lower() in SPLITS or not folders):
        context.insert(0, above[-1])
    split = next((SPLITS[name.lower()] for name in reversed(context) if name.lower() in SPLITS), None)
    # A source's own name may hold the day on which it was put together, unless that is all that it holds.
    dated = [*folders[::-1], *([own] if len(own) <= 10 else [])]
    time = next(filter(None, map(_folder_time, dated)), None) or _nested_time("/".join(context))
    year = time.year if time else next((year for name in reversed(context) if (year := _year(name))), None)
    return Layout(clean_label(label) if label else None, split, year, time, "/".join(classes[:-1]))


def _folder_time(name: str) -> datetime | None:
    return parse_name(name).time if _DATE_FOLDER.fullmatch(name) else None


def _nested_time(path: str) -> datetime | None:
    """2019/06/04, or 2019/20190604."""
    match = _NESTED_DATE.search(path)
    return parse_name("-".join(filter(None, match.groups()))).time if match else None


def root_label(root: str) -> str | None:
    """The class of a labelled set that is one class folder."""
    name = root.rpartition("/")[2]
    name = name[:-4] if name.lower().endswith(".zip") else name
    return None if name.lower() in SPLITS or _year(name) else clean_label(name)


def _year(name: str) -> int | None:
    digits = name.removeprefix("D")
    return int(digits) if len(digits) == 4 and digits.isdecimal() and int(digits) in YEARS else None
