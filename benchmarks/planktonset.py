"""planktonset99 as the benchmarks split it."""

import hashlib
import zipfile
from dataclasses import dataclass
from functools import cache, cached_property

from benchmarks.common import DATA
from planktonray.sources.files.images import decode_image


@dataclass(frozen=True, eq=False)
class Picture:
    label: str
    name: str
    data: bytes

    @cached_property
    def pixels(self):
        return decode_image(self.data)

    def lot(self, salt):
        """From 0 to 1."""
        return int(hashlib.sha256(f"{salt} {self.name}".encode()).hexdigest()[:8], 16) / 2**32

    @property
    def is_test(self):
        """A random tenth, which guides no choice."""
        return self.lot("test") < 0.1


@cache
def pictures(source="planktonset99"):
    with zipfile.ZipFile(DATA / f"{source}.zip") as archive:
        members = [name for name in archive.namelist() if not name.endswith("/")]
        return [Picture(*name.split("/")[-2:], archive.read(name)) for name in members]


def write_labelled_set(path, chosen, split_of=lambda picture: ""):
    """A zip of class folders, below the split's folder if one is given."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(path, "w") as archive:
            for one in chosen:
                archive.writestr(zipfile.ZipInfo(f"{split_of(one)}/{one.label}/{one.name}".lstrip("/")), one.data)
    return path


def tuning_set(path):
    """Without the test tenth and planktonset22's test images, so that one backbone can be measured on both."""
    with zipfile.ZipFile(DATA / "planktonset22.zip") as archive:
        taken = {name.rpartition("/")[2] for name in archive.namelist() if name.startswith("test")}
    chosen = [one for one in pictures() if not one.is_test and one.name not in taken]
    return write_labelled_set(path, chosen, lambda one: "val" if one.lot("val") < 0.04 else "train")
