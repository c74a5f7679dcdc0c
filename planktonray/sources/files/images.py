"""Decoding an image file to 8-bit grey or RGB."""

import io
import warnings

import numpy as np
from PIL import Image

from planktonray.errors import UnreadableError
from planktonray.records import Pixels

IMAGE_SUFFIXES = {"png", "jpg", "jpeg", "tif", "tiff", "bmp"}
MAX_PIXELS = 64_000_000
MAX_BYTES = 2**29


def decode_image(data: bytes) -> Pixels:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            image = Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "TIFF", "BMP"))
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            return _eight_bit(image)
    except Image.DecompressionBombError:
        raise UnreadableError(f"the image has more than {MAX_PIXELS:,} pixels") from None
    except Image.UnidentifiedImageError:
        raise UnreadableError("not a PNG, JPEG, TIFF or BMP image") from None
    except Exception as error:  # Pillow's decoders raise many types on damaged bytes
        raise UnreadableError(f"damaged image: {error}") from None


def _eight_bit(image: Image.Image) -> Pixels:
    if image.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(image, np.float32))
        # 16-bit values span the full range. Wider types only carry 8-bit, 16-bit or 0-1 values.
        top = float(values.max())
        white = 65535 if image.mode.startswith("I;16") or top > 255 else 255 if top > 1 else 1
        return np.rint(values * (255 / white)).clip(0, 255).astype(np.uint8)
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
