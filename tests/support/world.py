"""Small generated archives, a tiny backbone, and ways to look at a store."""

import os
import shutil
import subprocess
import sys
import time
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import planktonray
from planktonray.cli import load_app
from planktonray.synthetic.raw import write_bin
from planktonray.synthetic.shapes import KNOWN, draw

ROOT = Path(__file__).parents[2]
DATA = Path(os.environ.get("PLANKTONRAY_DATA", ROOT.parent / "shared" / "data"))
TINY = "compact:test_vit"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the real data are not at PLANKTONRAY_DATA")


def tiny_weights(path):
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    save_file(timm.create_model("test_vit").state_dict(), path)
    return str(path)


def shapes(count, seed=0, names=tuple(KNOWN)):
    random = np.random.default_rng(seed)
    return [draw(names[index % len(names)], random) for index in range(count)]


def make_archive(folder, bins=6, images=20, start=datetime(2021, 12, 29, 12)):
    """One bin a day. Returns their ids."""
    return [write_bin(folder, start + timedelta(days=day), shapes(images, day)) for day in range(bins)]


def make_labels(folder, each=30, names=tuple(KNOWN), seed=100):
    for number, name in enumerate(names):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for index, image in enumerate(shapes(each, seed + number, (name,))):
            Image.fromarray(image).save(folder / name / f"{index}.png")
    return folder


def rows(store, select):
    return [tuple(row.values()) for row in planktonray.sql(store, select).to_pylist()]


def value(store, select):
    ((only,),) = rows(store, select)
    return only


def contents(store):
    """What a disturbed run must share with an undisturbed one."""
    selects = {
        "bins": "SELECT bin_id, images, ml_analyzed, status FROM bins",
        "images": "SELECT image_id, width, height, time FROM images",
        "features": "SELECT image_id, len(vector) FROM features",
        "labels": "SELECT image_id, label, split FROM labels",
        "scores": "SELECT image_id, nearest_class FROM scores",
        "counts": "SELECT bin_id, sum(images) FROM counts GROUP BY ALL",
        "populations": "SELECT day, sum(images), max(ml_analyzed) FROM populations GROUP BY ALL",
        "rejects": "SELECT reason FROM rejects",
    }
    assert planktonray.verify(store) == []
    return {name: rows(store, f"{select} ORDER BY ALL") for name, select in selects.items()}


def copy_store(store, folder):
    return shutil.copytree(store, folder / "store")


def start(*arguments, module="planktonray", **options):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **({"cwd": ROOT} | options)
    )


def command(*arguments, **options):
    process = start(*arguments, **options)
    out, err = process.communicate(timeout=400)
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def cli(*arguments):
    """A command in this process, which is quicker. Its errors are raised."""
    return CliRunner().invoke(load_app(), list(map(str, arguments)), catch_exceptions=False)


def table(path, *lines):
    path.write_text("\n".join(lines))
    return path


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.05)
    return result


class Pause:
    """Holds whichever actor reads this bin, until released."""

    def __init__(self, archive, bin_id):
        self.marker, self.reader = archive / f"{bin_id}.roi.pause", archive / f"{bin_id}.roi.reader"
        self.marker.touch()

    def reached(self):
        """The id of the process that is held."""
        return int(wait_for(lambda: self.reader.exists() and self.reader.read_text()))

    def release(self):
        self.marker.unlink()
