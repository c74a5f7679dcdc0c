"""Past a limit, input is refused within a cap on memory and processor time."""

import os
import resource
import struct
import subprocess
import sys
import zipfile
import zlib

import pytest

from tests.support.world import ROOT

BIN = "D20200101T120000_IFCB101"
READ = """
import sys
from planktonray.errors import InputError
from planktonray.records import Reject
from planktonray.sources import listing, locations
from planktonray.sources.files import images
from planktonray.sources.ifcb import bins
from planktonray.sources.tables import counts
try:
    if sys.argv[1].endswith(".csv"):
        list(counts.read_counts(sys.argv[1]))
    for item in listing.list_source(sys.argv[1], ()):
        if isinstance(item, Reject):
            print(item.reason)
        elif isinstance(item, listing.FoundBin):
            bins.read_bin(item.files, locations.Reader())
        else:
            images.decode_image(locations.Reader().read(item.location, images.MAX_BYTES))
except InputError as error:
    print(error)
"""


def raw_bin(folder, adc=b"", roi_bytes=0):
    for suffix, data in (("hdr", b""), ("adc", adc), ("roi", b"")):
        (folder / f"{BIN}.{suffix}").write_bytes(data)
    os.truncate(folder / f"{BIN}.roi", roi_bytes)


def huge_png(folder):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", 9000, 9000, 8, 0, 0, 0, 0))
    (folder / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT" + zlib.compress(bytes(9001))))


def crowded_zip(folder):
    """Only the closing records, which is all that may be read."""
    with open(folder / "a.zip", "wb") as file:
        file.seek(size := 47 * 11_000_000)
        file.write(struct.pack("<4sQ2H2L4Q", b"PK\6\6", 44, 45, 45, 0, 0, 11_000_000, 11_000_000, size, 0))
        file.write(struct.pack("<4sLQL", b"PK\6\7", 0, size, 1))
        file.write(struct.pack("<4s4H2LH", b"PK\5\6", 0, 0, 0xFFFF, 0xFFFF, size, 0, 0))


def zip_with(name):
    def write(folder):
        with zipfile.ZipFile(folder / "a.zip", "w") as archive:
            archive.writestr(name, b"")

    return write


def long_table(folder):
    (folder / "a.csv").write_bytes(b"time,images,anomalies" + b"\n" * 31_000_000)
    return folder / "a.csv"


CASES = {
    "pixels": (huge_png, "more than 64,000,000 pixels"),
    "roi pixels": (lambda f: raw_bin(f, b"1," * 15 + b"9000,9000,0,0", 81_000_000), "more than 64,000,000 pixels"),
    "roi bytes": (lambda folder: raw_bin(folder, roi_bytes=2**33), "the limit is"),
    "adc lines": (lambda folder: raw_bin(folder, b"1\n" * 20_000_000), "more than 1,000,000 lines"),
    "adc lines ended by CR": (lambda folder: raw_bin(folder, b"1\r" * 20_000_000), "more than 1,000,000 lines"),
    "adc columns": (lambda folder: raw_bin(folder, b"xy," * 30_000_000), "no line of the .adc file parses"),
    "zip members": (crowded_zip, "more than 10,000,000 members"),
    "zip in zip": (zip_with("b.zip"), "a zip inside a zip"),
    "zip depth": (zip_with("a/" * 20_000 + "a.png"), "100 folders deep"),
    "folder depth": (lambda folder: (folder / ("a/" * 150)).mkdir(parents=True), "100 folders deep"),
    "table lines": (long_table, "more than 30,000,000 lines"),
}


@pytest.mark.parametrize(("make", "message"), CASES.values(), ids=CASES)
def test_past_a_limit(make, message, tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    command = [sys.executable, "-c", READ, make(tmp_path) or tmp_path]
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap, cwd=ROOT, env=env)
    assert message in done.stdout, done.stderr
