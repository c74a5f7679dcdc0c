"""The real images for which ifcb-features' values are at hand."""

import csv
import zipfile

import numpy as np
from PIL import Image

from planktonray.sources.ifcb.bins import read_bin
from planktonray.sources.listing import list_source
from planktonray.sources.locations import Reader

COLUMNS = ("summedArea", "summedBiovolume", "MajorAxisLength", "MinorAxisLength", "maxFeretDiameter")


def reference(data, name):
    """Names, images and values, for `bins` or `gallery`."""
    rows = list(csv.DictReader((data / f"biovolume-{name}.csv").read_text().splitlines()))
    names = [row["image"] for row in rows]
    if name == "bins":
        bins = {
            found.files.id.text: read_bin(found.files, Reader()) for found in list_source(str(data / "ifcb-bins"), ())
        }
        images = [bins[one[:-6]].images[int(one[-5:])] for one in names]
    else:
        with zipfile.ZipFile(data / "whoi-gallery.zip") as zipped:
            members = {"/".join(member.split("/")[-2:]): member for member in zipped.namelist()}
            images = [np.array(Image.open(zipped.open(members[one])).convert("L")) for one in names]
    return names, images, np.array([[float(row[column] or 0) for column in COLUMNS] for row in rows])
