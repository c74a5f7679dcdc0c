"""The fixed images on which a model is calibrated, so that no vector depends on the user's other images."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from planktonray.records import Array, Pixels


def drawings(count: int, seed: int = 0) -> list[Pixels]:
    random = np.random.default_rng(seed)
    return [_drawing(random) for _ in range(count)]


def _drawing(random: np.random.Generator) -> Pixels:
    """Bodies, spines and grain on a ground that is noisy, as an IFCB's is, or cut to white, as a scanner's is."""
    size = (np.exp(random.uniform(3.7, 5.3) + random.normal(0, 0.3, 2))).astype(int)
    canvas = Image.new("L", (3 * size[0], 3 * size[1]))
    pen, reach = ImageDraw.Draw(canvas), 3 * size * random.uniform(0.08, 0.4)
    for _ in range(random.integers(1, 12)):
        centre, radii = 1.5 * size + reach * random.normal(0, 0.4, 2), reach * random.uniform(0.05, 0.9, 2)
        fill, line, width = (int(random.integers(*span)) for span in ((40, 256), (40, 256), (1, 8)))
        if random.random() < 0.6:
            pen.ellipse((*(centre - radii), *(centre + radii)), fill, line, width)
        else:
            pen.line((centre + np.cumsum(reach * random.normal(0, 0.6, (3, 2)), 0)).ravel().tolist(), line, width)
    canvas = canvas.rotate(random.uniform(0, 180), Image.Resampling.BILINEAR).reduce(3)
    ink = np.asarray(canvas.filter(ImageFilter.GaussianBlur(random.uniform(0.2, 1.2)))) / 255
    ink = ink * (1 + random.uniform(0, 0.6) * _grain(random, canvas.size))
    if random.random() < 0.35:
        return (255 - 255 * ink).clip(0, 255).astype(np.uint8)
    noise = random.normal(0, random.uniform(1, 5), ink.shape)
    return (random.uniform(150, 220) * (1 - ink * random.uniform(0.2, 1)) + noise).clip(0, 255).astype(np.uint8)


def _grain(random: np.random.Generator, size: tuple[int, int]) -> Array:
    coarse = random.normal(0, 1, np.array(size[::-1]) // random.integers(2, 7)).astype(np.float32)
    return np.asarray(Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC))
