"""Decoding an image file to 8-bit grey or RGB."""

import io
import re
import warnings
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image, ImageSequence
from PIL.TiffImagePlugin import TiffImageFile

from planktonray.errors import UnreadableError
from planktonray.records import Array, Pixels
from planktonray.sources.files.margins import without_margins

IMAGE_SUFFIXES = {"png", "jpg", "jpeg", "tif", "tiff", "bmp"}
MAX_PIXELS = 64_000_000
MAX_BYTES = 2**29
_WHITES = (1, 255, 1023, 4095, 16383, 65535)
_SUBFILE_TYPE = 254  # a TIFF tag


def decode_organism(data: bytes) -> Pixels:
    """A user's file, as everything but its source sees it."""
    return without_margins(decode_image(data))


def decode_image(data: bytes) -> Pixels:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            image = Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "TIFF", "BMP"))
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if (pages := _pages(image)) > 1:
                raise UnreadableError(f"the file holds {pages:,} images; save each as a file of its own")
            return _eight_bit(_deep_colour(image, data) or image)
    except UnreadableError, MemoryError:
        raise
    except Image.DecompressionBombError:
        raise UnreadableError(f"the image has more than {MAX_PIXELS:,} pixels") from None
    except Image.UnidentifiedImageError:
        raise UnreadableError("not a PNG, JPEG, TIFF or BMP image") from None
    except Exception as error:  # Pillow's decoders raise many types on damaged bytes
        raise UnreadableError(f"damaged image: {error}") from None


def _pages(image: Image.Image) -> int:
    """A camera's previews, in a JPEG or as reduced pages of a TIFF, are no further images."""
    count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    if count == 1 or not isinstance(image, TiffImageFile):
        return count
    previews = sum(page.tag_v2.get(_SUBFILE_TYPE, 0) & 1 for page in islice(ImageSequence.Iterator(image), 1, None))  # type: ignore[attr-defined]
    image.seek(0)
    return count - previews


def _stretched(values: Array) -> Pixels:
    """Cameras put 10 to 14 bits into wider types. White is the top of the narrowest depth that holds the values."""
    top = float(values.max())
    white = next((white for white in _WHITES if top <= white), top)
    return np.rint(values * (255 / white)).clip(0, 255).astype(np.uint8)


def _deep_colour(image: Image.Image, data: bytes) -> Image.Image | None:
    """Pillow keeps only the high byte of 16-bit colour. Reading with the other byte order gives the low one."""
    layouts = [
        tile.args if isinstance(tile.args, str) else tile.args[0] for tile in getattr(image, "tile", ()) if tile.args
    ]
    if not layouts or not re.fullmatch(r"RGB[AX]?;16[BLN]", layout := str(layouts[0])):
        return None
    other: Any = Image.open(io.BytesIO(data))
    swapped = layout[:-1] + ("L" if layout.endswith("B") else "B")
    other.tile = [
        tile._replace(args=swapped if isinstance(tile.args, str) else (swapped, *tile.args[1:])) for tile in other.tile
    ]
    high = np.array(image)
    high[..., :3] = _stretched(256 * high[..., :3].astype(np.float32) + np.asarray(other)[..., :3])
    return Image.fromarray(high)


def _eight_bit(image: Image.Image) -> Pixels:
    if image.mode.startswith(("I", "F")):
        return _stretched(np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode in ("L", "1"):
        return np.asarray(image.convert("L"))
    colour = np.asarray(image.convert("RGB"))
    return np.ascontiguousarray(colour[..., 0]) if (colour == colour[..., :1]).all() else colour


def encode_png(pixels: Pixels) -> bytes:
    """With the grey values as they are, not stretched."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()
