"""The sizes of a batch of images."""

import math
from collections import defaultdict
from collections.abc import Sequence

import cv2
import numpy as np

from planktonray.morphometry.blobs import measure_blob
from planktonray.morphometry.edges import edge_strength
from planktonray.morphometry.segmentation import CROSS, find_blobs
from planktonray.records import Array, Pixels

_BATCH_PIXELS, _LARGEST = 2**14, 2**22  # a larger image is reduced first, which bounds the memory
_POWERS = np.array([2, 3, 1, 1, 1])


def measure_images(images: Sequence[Pixels]) -> Array:
    """Rows of area and volume, summed over the blobs, and the axes and length of the largest. 0 with no blob."""
    cv2.setNumThreads(1)
    factors = [math.ceil(math.sqrt(image.shape[0] * image.shape[1] / _LARGEST)) for image in images]
    greys = [_grey(image, factor) for image, factor in zip(images, factors, strict=True)]
    sizes, alike = np.zeros((len(images), len(_POWERS)), np.float32), defaultdict(list)
    for number, grey in enumerate(greys):
        if min(grey.shape) > 2:
            alike[grey.shape].append(number)
    for (height, width), numbers in alike.items():
        step = max(1, _BATCH_PIXELS // (height * width))
        for batch in (numbers[start : start + step] for start in range(0, len(numbers), step)):
            for number, edges in zip(batch, edge_strength(np.stack([greys[one] for one in batch])), strict=True):
                infill = getattr(images[number], "infill", None) if factors[number] == 1 else None
                sizes[number] = _measure(greys[number], edges, infill) * factors[number] ** _POWERS
    return sizes


def _grey(image: Pixels, factor: int) -> Array:
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else np.ascontiguousarray(image)
    smaller = [max(1, side // factor) for side in grey.shape[::-1]]
    return cv2.resize(grey, smaller, interpolation=cv2.INTER_AREA) if factor > 1 else grey


def _measure(grey: Array, edges: Array, infill: Array | None) -> Array:
    if infill is not None:  # where it meets the crops, there is no edge of an organism
        edges[cv2.dilate(infill.view(np.uint8), CROSS) > 0] = 0
    if not (shapes := [measure_blob(blob) for blob in find_blobs(grey, edges)]):
        return np.zeros(len(_POWERS))
    summed = sum(shape.area for shape in shapes), sum(shape.volume for shape in shapes)
    return np.array([*summed, shapes[0].major_axis, shapes[0].minor_axis, shapes[0].length])
