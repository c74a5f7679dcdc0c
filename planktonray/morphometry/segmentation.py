"""From an image and its edges to its blobs."""

import cv2
import numpy as np

from planktonray.records import Array

_STRONG, _WEAK = 0.3, 0.09
_THINNINGS, _DARK_SHARE, _SMALLEST_BLOB = 3, 0.75, 41
_OFFSETS = np.abs(np.arange(-2, 3))
_DIAMOND, CROSS = (
    (_OFFSETS[:, None] + _OFFSETS <= 2).astype(np.uint8),
    cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)),
)
_NEIGHBOUR_BITS = np.array([[8, 4, 2], [16, 0, 1], [32, 64, 128]], np.float32)  # from the east, anticlockwise


def _survivors(turn: int) -> Array:
    """For each of the 256 neighbourhoods, whether a pixel outlasts this half of Guo and Hall's (1989) thinning."""
    x = np.roll(np.arange(256)[:, None] >> np.arange(8) & 1, turn, 1).astype(bool)
    sides, corners = x[:, ::2], x[:, 1::2]
    next_sides = np.roll(sides, -1, 1)
    crossings = (~sides & (corners | next_sides)).sum(1)
    pairs = np.minimum((sides | corners).sum(1), (corners | next_sides).sum(1))
    is_held = (x[:, 1] | x[:, 2] | ~x[:, 7]) & x[:, 0]
    return ((crossings != 1) | (pairs < 2) | (pairs > 3) | is_held).astype(np.uint8)


_THINNING = _survivors(0), _survivors(4)


def find_blobs(grey: Array, edges: Array) -> list[Array]:
    """Masks of 0 and 1, each cut to its box, the largest first."""
    filled = _without_holes(_outline(edges) | _dark_parts(grey))
    return _blobs(cv2.erode(filled, CROSS)) or _blobs(filled)


def _padded(mask: Array, width: int) -> Array:
    return cv2.copyMakeBorder(mask, width, width, width, width, cv2.BORDER_CONSTANT, value=0)


def _outline(edges: Array) -> Array:
    count, parts = cv2.connectedComponents((edges > _WEAK).view(np.uint8), connectivity=8)
    is_strong = np.zeros(count, np.uint8)
    is_strong[parts[edges > _STRONG]] = 1
    outline = is_strong.take(parts)
    for border, inner in ((np.s_[:, 0], np.s_[:, 1]), (np.s_[:, -1], np.s_[:, -2]), (0, 1), (-1, -2)):
        outline[border] &= outline[inner]
    outline = cv2.morphologyEx(_padded(outline, 2), cv2.MORPH_CLOSE, _DIAMOND)[2:-2, 2:-2].copy()
    for survives in _THINNING * _THINNINGS:
        outline &= cv2.LUT(cv2.filter2D(outline, -1, _NEIGHBOUR_BITS, borderType=cv2.BORDER_CONSTANT), survives)
    return outline


def _dark_parts(grey: Array) -> Array:
    """Two-means on the grey values, from black and white. A cluster that is left empty starts from the far end."""
    counts = cv2.calcHist([grey], [0], None, [256], [0, 256]).ravel().astype(float)
    present = np.flatnonzero(counts)
    if len(present) < 2:
        return np.zeros_like(grey)
    below, mass = counts.cumsum().tolist(), (counts * np.arange(256)).cumsum().tolist()
    last_dark, before = int(min(max(127, present[0]), present[-1] - 1)), None
    for _ in range(100):
        if last_dark == before:
            break
        dark_mean, bright_mean = (
            mass[last_dark] / below[last_dark],
            (mass[-1] - mass[last_dark]) / (below[-1] - below[last_dark]),
        )
        last_dark, before = int((dark_mean + bright_mean) / 2), last_dark
    darkest_ground = int(present[present > last_dark][0])
    return (grey <= int(_DARK_SHARE * darkest_ground)).view(np.uint8) & (grey <= last_dark)


def _without_holes(mask: Array) -> Array:
    outside = _padded(mask, 1)
    cv2.floodFill(outside, None, (0, 0), 2, flags=4)
    return (outside[1:-1, 1:-1] != 2).view(np.uint8)


def _blobs(mask: Array) -> list[Array]:
    _, parts, boxes, _ = cv2.connectedComponentsWithStats(mask, connectivity=8)
    large = sorted(
        (n for n in range(1, len(boxes)) if boxes[n, 4] >= _SMALLEST_BLOB), key=lambda n: (-boxes[n, 4], boxes[n, 0])
    )
    cuts = ((number, *boxes[number, :4].tolist()) for number in large)
    return [(parts[y : y + height, x : x + width] == number).view(np.uint8) for number, x, y, width, height in cuts]
