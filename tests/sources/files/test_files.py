import io
import struct
import zipfile
import zlib
from datetime import datetime

import numpy as np
import pytest
from PIL import Image

from planktonray.defaults import SKIP_FOLDERS
from planktonray.errors import InputError, UnreadableError
from planktonray.records import Reject
from planktonray.sources.files.images import decode_image
from planktonray.sources.files.layout import Layout, read_layout
from planktonray.sources.listing import FoundBin, list_source
from planktonray.sources.locations import Reader, absolute
from planktonray.synthetic.raw import write_bin

GREY = np.arange(48, dtype=np.uint8).reshape(6, 8) * 5


def saved(image, form):
    buffer = io.BytesIO()
    image.save(buffer, form)
    return buffer.getvalue()


@pytest.mark.parametrize("form", ["PNG", "TIFF"])
@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "P", "LA", "16-bit"])
def test_every_mode_gives_the_same_grey(mode, form):
    image = Image.fromarray(GREY.astype(np.uint16) * 257) if mode == "16-bit" else Image.fromarray(GREY).convert(mode)
    assert np.array_equal(decode_image(saved(image, form)), GREY)


@pytest.mark.parametrize("bits", [8, 10, 12, 14])
def test_fewer_bits_in_a_16_bit_file_keep_their_grey_levels(bits):
    deep = np.rint(GREY * ((2**bits - 1) / 255)).astype(np.uint16)
    assert np.array_equal(decode_image(saved(Image.fromarray(deep), "TIFF")), GREY)

    def chunk(data):  # Pillow cannot write 16-bit colour
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    lines = b"".join(b"\0" + np.stack([row, row[::-1], row], 1).astype(">u2").tobytes() for row in deep)
    chunks = (b"IHDR" + struct.pack(">IIBBBBB", 8, 6, 16, 2, 0, 0, 0), b"IDAT" + zlib.compress(lines), b"IEND")
    colour = decode_image(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))
    assert np.array_equal(colour, np.stack([GREY, GREY[:, ::-1], GREY], 2))


@pytest.mark.parametrize("form", ["TIFF", "PNG"])
def test_a_file_of_several_images_is_refused(form):
    buffer = io.BytesIO()
    Image.fromarray(GREY).save(buffer, form, save_all=True, append_images=[Image.fromarray(255 - GREY)])
    with pytest.raises(UnreadableError, match="holds 2 images"):
        decode_image(buffer.getvalue())


def test_colour_stays_and_transparency_is_white():
    assert decode_image(saved(Image.new("RGB", (2, 1), (9, 8, 7)), "PNG")).tolist() == [[[9, 8, 7]] * 2]
    assert decode_image(saved(Image.new("RGBA", (1, 1), (0, 0, 0, 0)), "PNG")).tolist() == [[255]]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "not a PNG"),
        (saved(Image.fromarray(GREY), "PNG")[:50], "damaged"),
        (saved(Image.new("1", (9000, 9000)), "PNG"), "more than"),
    ],
    ids=["empty", "cut", "huge"],
)
def test_bad_images(data, reason):
    with pytest.raises(UnreadableError, match=reason):
        decode_image(data)


@pytest.mark.parametrize(
    ("root", "folders", "expected"),
    [
        ("/d/2008.zip", ("2008", "mix"), Layout("mix", None, 2008)),
        ("/d/2008.zip", ("mix",), Layout("mix", None, 2008)),
        ("/d/whoi22", ("Testing", "Ditylum"), Layout("Ditylum", "test", None)),
        ("/d", ("2007", "train", "Ditylum"), Layout("Ditylum", "train", 2007)),
        ("/d/2007/val", ("Ditylum",), Layout("Ditylum", "val", 2007)),
        ("/test/1999/sets/a", ("Cafe\u0301",), Layout("Caf\u00e9", None, None)),
    ],
)
def test_layouts(root, folders, expected):
    assert read_layout(root, folders) == expected


def test_zips_are_read_in_place_and_clutter_is_passed_over(tmp_path):
    folder = tmp_path / "odd [name] *?"
    folder.mkdir()
    with zipfile.ZipFile(folder / "Set.ZIP", "w") as out:
        for name in ("a\\b\\ONE.PNG", "__MACOSX/a/._one.png", "a/.DS_Store", "a/Thumbs.db", "notes.txt", "inner.zip"):
            out.writestr(name, b"pixels")
    (folder / "cut.zip").write_bytes(b"PK")
    (folder / "loop").symlink_to(tmp_path)
    found = list(list_source(str(tmp_path), ()))
    (image,) = (item for item in found if not isinstance(item, Reject))
    assert image.folders == ("odd [name] *?", "Set", "a", "b")
    assert Reader().read(image.location, 100) == b"pixels"
    assert sorted(item.source.rpartition("/")[2] for item in found if isinstance(item, Reject)) == [
        "cut.zip",
        "inner.zip",
    ]


def test_bins_are_found_anywhere_with_their_faults(tmp_path):
    ids = [
        write_bin(tmp_path / folder, datetime(2020, 1, day), [GREY])
        for day, folder in enumerate(["cruise7/data", "a/Skip", "b"], 1)
    ]
    (tmp_path / "b" / f"{ids[2]}.roi").unlink()
    (tmp_path / "linked.adc").symlink_to(tmp_path / "b" / f"{ids[2]}.adc")
    found = list(list_source(str(tmp_path), SKIP_FOLDERS))
    bins = {item.files.id.text: (item.skip_folder, item.missing) for item in found if isinstance(item, FoundBin)}
    assert bins == {ids[0]: (None, ()), ids[1]: ("Skip", ()), ids[2]: (None, ("roi",))}
    assert [item.reason for item in found if isinstance(item, Reject)] == ["its name is not a valid bin id"]


def test_a_corrected_adc_beside_the_raw_root_is_used(tmp_path):
    day, name = "IFCB1_2007_100", "IFCB1_2007_100_120000"
    for path in (
        *(f"raw/2007/{day}/{name}.{suffix}" for suffix in ("hdr", "adc", "roi")),
        f"adcmod/{day}/{name}.adc.mod",
    ):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).touch()
    for root in (tmp_path, tmp_path / "raw", tmp_path / "raw/2007"):
        (found,) = list_source(str(root), ())
        assert found.files.adc.endswith(".adc.mod")


def test_a_password_in_a_url_is_refused_and_not_repeated():
    with pytest.raises(InputError) as error:
        absolute("sftp://user:hunter2@localhost/data")
    assert "hunter2" not in str(error.value)
