"""A raw bin: three files in, numbered images and facts out."""

import hashlib
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from planktonray.errors import UnreadableError
from planktonray.records import Array, Pixels
from planktonray.sources.files.images import MAX_PIXELS, decode_image
from planktonray.sources.ids import BinId, roi_id
from planktonray.sources.ifcb.adc import Adc, parse_adc
from planktonray.sources.ifcb.header import Header, parse_header, parse_json_header
from planktonray.sources.ifcb.stitching import find_pairs, stitch
from planktonray.sources.ifcb.volume import Volume, analysed_volume, stopped_early
from planktonray.sources.locations import Reader, os_errors

MAX_BYTES = {"hdr": 2**24, "adc": 2**28, "roi": 2**32}
HEADERS = "_headers.json"  # in a Dashboard's zip of a bin, beside the .adc file as .csv and each image as .png
_SPARE_BYTES = 2  # old .roi files carry up to two bytes that belong to no image


@dataclass(frozen=True, slots=True)
class BinFiles:
    """Where a bin lies. `stamp` changes when any of its files does."""

    id: BinId
    hdr: str
    adc: str
    roi: str
    stamp: str = ""
    estimated_images: int = 0


def file_sizes(stamp: str) -> dict[str, int]:
    """Of a bin's three files, by suffix."""
    return dict(zip(MAX_BYTES, map(int, re.findall(r"(?:^| )(\d+):", stamp)), strict=False))


@dataclass(frozen=True)
class Bin:
    header: Header
    volume: Volume
    images: dict[int, Pixels]  # by ROI number, after stitching
    digest: str  # of the images and their numbers
    warnings: tuple[str, ...]
    brightness: float | None  # typical background grey
    y_spread: float | None  # of ROI positions across the flow; it widens when the flow is bad
    is_counted: bool  # the header's own count of ROIs shows it to be whole
    shortfall: str | None  # a sign that its files are cut, although they agree with each other


def read_bin(files: BinFiles, reader: Reader) -> Bin:
    if files.hdr.endswith(HEADERS):
        return _read_unpacked(files, reader)
    hdr, adc, roi = (reader.read(getattr(files, kind), limit) for kind, limit in MAX_BYTES.items())
    return parse_bin(files.id, hdr, adc, roi)


def read_rois(files: BinFiles, numbers: Collection[int], reader: Reader) -> dict[int, Pixels]:
    """Some of a bin's images, without reading the whole `.roi` file."""
    stitched = files.id.old_style  # so that other lines matter too
    adc = parse_adc(reader.read(files.adc, MAX_BYTES["adc"]), stitched, None if stitched else numbers)
    crops = _Crops.of(adc, stitched)
    if files.hdr.endswith(HEADERS):
        return _read_pngs(files, sorted(set(numbers) & set(crops.first)), reader)
    with os_errors(), reader.open(files.roi) as file:

        def crop(index: int) -> Pixels:
            width, height = crops.boxes[index, 2:].tolist()
            file.seek(crops.starts[index])
            data = file.read(width * height)
            if len(data) < width * height:
                raise UnreadableError("the .roi file is cut")
            return np.frombuffer(data, np.uint8).reshape(height, width)

        return {number: crops.image(number, crop) for number in sorted(set(numbers) & set(crops.first))}


def _read_pngs(files: BinFiles, numbers: Collection[int], reader: Reader) -> dict[int, Pixels]:
    base = files.hdr.removesuffix(HEADERS)
    return {number: decode_image(reader.read(f"{roi_id(base, number)}.png", MAX_BYTES["adc"])) for number in numbers}


def _read_unpacked(files: BinFiles, reader: Reader) -> Bin:
    header = parse_json_header(reader.read(files.hdr, MAX_BYTES["hdr"]))
    adc = parse_adc(reader.read(files.adc, MAX_BYTES["adc"]), files.id.old_style)
    crops = _Crops.of(adc, files.id.old_style)
    images = _read_pngs(files, crops.first, reader)
    return Bin(
        header,
        analysed_volume(files.id, header, adc),
        images,
        _digest(b"", np.array(list(images), np.int64), *images.values()),
        tuple(_check_complete(header, adc, 0, 0)),
        float(np.median([image.flat[0] for image in images.values()])) if images else None,
        float(crops.boxes[:, 1].std()) if images else None,
        False,
        _shortfall(header, adc, 0, True),
    )


@dataclass(frozen=True)
class _Crops:
    boxes: Array  # x, y, width, height
    starts: Array
    first: dict[int, int]  # ROI number -> index of its crop
    paired: set[int]  # indices of crops that are stitched to the next

    @staticmethod
    def of(adc: Adc, old_style: bool) -> _Crops:
        keep = adc.has_image
        boxes = np.stack([adc.columns[name][keep] for name in ("x", "y", "width", "height")], 1)
        paired = set(find_pairs(adc.columns["trigger"][keep], boxes) if old_style else ())
        # Of a chain A-B-C only A+B remains, as on the Dashboard.
        first = {number: index for index, number in enumerate(adc.numbers[keep].tolist()) if index - 1 not in paired}
        return _Crops(boxes, adc.columns["start"][keep], first, paired)

    def image(self, number: int, crop: Callable[[int], Pixels]) -> Pixels:
        index = self.first[number]
        if index in self.paired:
            return stitch([crop(index), crop(index + 1)], self.boxes[index : index + 2])
        return crop(index)


def parse_bin(bin_id: BinId, hdr: bytes, adc_bytes: bytes, roi: bytes) -> Bin:
    header, adc = parse_header(hdr), parse_adc(adc_bytes, bin_id.old_style)
    crops = _Crops.of(adc, bin_id.old_style)
    boxes, starts = crops.boxes, crops.starts
    ends = starts + boxes[:, 2] * boxes[:, 3]
    warnings = _check_complete(header, adc, int(ends.max(initial=0)), len(roi))
    if (ends - starts).max(initial=0) > MAX_PIXELS:
        raise UnreadableError(f"the .adc file gives an image more than {MAX_PIXELS:,} pixels")
    if (ends - starts).sum() > 2 * len(roi):
        raise UnreadableError("the .adc file gives the same bytes to many images")
    pairs = [(number, index) for number, index in crops.first.items() if index in crops.paired]
    if unplaced := [number for number, index in pairs if (boxes[index, :2] == boxes[index + 1, :2]).all()]:
        warnings.append(f"ROI {_few(unplaced)}: both crops have one position; an .adc.mod file would correct it")

    listed = int(adc.has_image.sum())
    is_counted = listed <= (header.number("roicount") or -1) <= listed + len(adc.bad_lines)
    surplus = len(roi) - int(ends.max(initial=0))
    pixels = np.frombuffer(roi, np.uint8)
    spans = zip(starts.tolist(), ends.tolist(), boxes[:, 2].tolist(), strict=True)
    views = [pixels[start:end].reshape(-1, width) for start, end, width in spans]
    return Bin(
        header,
        analysed_volume(bin_id, header, adc),
        {number: crops.image(number, views.__getitem__) for number in crops.first},
        _digest(roi, np.array(list(crops.first), np.int64), starts, boxes),
        tuple(warnings),
        float(np.median(pixels[starts])) if views else None,  # a crop's corner is background
        float(boxes[:, 1].std()) if views else None,
        is_counted,
        None if is_counted else _shortfall(header, adc, surplus, adc_bytes.endswith((b"\n", b"\r"))),
    )


def _check_complete(header: Header, adc: Adc, needed: int, size: int) -> list[str]:
    """Raise if a file is cut short. Return warnings about damage that costs single ROIs."""
    if size < needed:
        raise UnreadableError(f"the .roi file is cut: {size:,} of {needed:,} bytes")
    if adc.bad_lines and not len(adc.numbers):
        raise UnreadableError("no line of the .adc file parses")
    warnings = [f".adc line {_few(list(adc.bad_lines))} does not parse"] if adc.bad_lines else []
    if size - needed > _SPARE_BYTES:
        surplus = f"{size - needed:,} bytes of the .roi file have no .adc line"
        listed, stated = int(adc.has_image.sum()) + len(adc.bad_lines), header.number("roicount")
        if listed < (stated or 1):
            raise UnreadableError(f"the .adc file is cut: {surplus}")
        warnings.append(surplus)
    return warnings


def _shortfall(header: Header, adc: Adc, surplus: int, ends_a_line: bool) -> str | None:
    listed, stated = int(adc.has_image.sum()), header.number("roicount")
    if stated and listed + len(adc.bad_lines) < stated:
        return f"it is cut: the header counts {stated:,.0f} ROIs, and the .adc file has {listed:,}"
    last_line_is_garbled = ends_a_line and max(adc.bad_lines, default=0) > adc.numbers.max(initial=0)
    if surplus > _SPARE_BYTES and not last_line_is_garbled:
        return f"the .adc file is cut: {surplus:,} bytes of the .roi file have no line in it"
    if clocks := stopped_early(header, adc):
        return f"it is cut: the .adc file ends at {clocks[1]:,.0f} s of {clocks[0]:,.0f}, before the last trigger"
    return None


def _few(numbers: list[int]) -> str:
    return ", ".join(map(str, numbers[:5])) + (f" and {len(numbers) - 5} more" if len(numbers) > 5 else "")


def _digest(roi: bytes, *geometry: Array) -> str:
    digest = hashlib.sha256(roi)
    for array in geometry:
        digest.update(array.tobytes())
    return digest.hexdigest()[:16]
