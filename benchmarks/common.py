"""What the benchmarks share: the real data, timed commands and printed tables."""

import os
import subprocess
import sys
import tempfile
import time
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import psutil

from planktonray.outputs.results import format_table

DATA = Path(os.environ.get("PLANKTONRAY_DATA", Path(__file__).parents[2] / "shared" / "data"))
VIT_S = "paper:vit_small_patch16_224.augreg_in21k"
WITHHELD = (
    "appendicularian_slight_curve",
    "copepod_cyclopoid_oithona",
    "diatom_chain_string",
    "hydromedusae_narco_young",
    "siphonophore_calycophoran_rocketship_young",
    "tunicate_doliolid_nurse",
)


@dataclass(frozen=True)
class Timed:
    seconds: float
    driver_mb: float  # peak resident memory of the command itself
    largest_mb: float  # and of the largest of it and its Ray processes
    output: str


def timed(*arguments, prefix=(), module="planktonray"):
    """Run a command from start to exit."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started = time.perf_counter()
        process = subprocess.Popen(
            [*prefix, sys.executable, "-m", module, *map(str, arguments)], stdout=out, stderr=err
        )
        peaks, pause = {process.pid: 0}, 0.1
        while True:
            try:
                process.wait(pause)
                break
            except subprocess.TimeoutExpired:
                pause = min(1, pause * 1.5)
            with suppress(psutil.Error, OSError, IndexError):
                for one in (process, *psutil.Process(process.pid).children(recursive=True)):
                    status = Path(f"/proc/{one.pid}/status").read_text()
                    peaks[one.pid] = int(status.split("VmHWM:")[1].split()[0]) / 1000
        seconds = time.perf_counter() - started
        out.seek(0), err.seek(0)
        if process.returncode:
            sys.exit(f"{arguments} failed:\n{err.read()}")
        return Timed(seconds, peaks[process.pid], max(peaks.values()), out.read())


def repeat_real_bins(folder, images):
    """Link the real bins, which hold 300 images, under new ids until there are `images`."""
    originals = [roi for roi in sorted((DATA / "ifcb-bins").resolve().rglob("*.roi")) if roi.stat().st_size > 2]
    time = datetime(2020, 1, 1)
    for _ in range(-(-images // 300)):
        for roi in originals:
            time += timedelta(minutes=25)
            name = f"IFCB5_{time:%Y_%j_%H%M%S}" if roi.name.startswith("IFCB") else f"D{time:%Y%m%dT%H%M%S}_IFCB114"
            (day := folder / f"D{time:%Y%m%d}").mkdir(parents=True, exist_ok=True)
            for suffix in (".hdr", ".adc", ".roi"):
                (day / (name + suffix)).symlink_to(roi.with_suffix(suffix))
    return folder


def show(title, header, rows, digits=".4g"):
    print(f"\n{title}\n{format_table(header, rows, digits)}", flush=True)


def thinned(source, target, step):
    with zipfile.ZipFile(source) as whole, zipfile.ZipFile(target, "w") as part:
        for name in whole.namelist()[::step]:
            part.writestr(name, whole.read(name))
    return target
