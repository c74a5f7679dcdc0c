"""Joining the two crops into which an old instrument cut one organism."""

import numpy as np

from planktonray.records import Array, Pixels

_LARGEST_FRAME = 4096  # no IFCB camera is near this, so a larger canvas means damaged positions


class Stitched(np.ndarray):
    """Pixels that know which of them the camera never saw."""

    infill: Array | None = None


def find_pairs(trigger: Array, boxes: Array) -> list[int]:
    """Indices of crops that overlap the next one by 3 px or more. Boxes are (x, y, width, height)."""
    start, end = boxes[:, :2], boxes[:, :2] + boxes[:, 2:]
    overlap = ((start[:-1] < end[1:] - 2) & (start[1:] < end[:-1] - 2)).all(1)
    fits = (np.maximum(end[:-1], end[1:]) - np.minimum(start[:-1], start[1:]) <= _LARGEST_FRAME).all(1)
    return np.flatnonzero((trigger[:-1] == trigger[1:]) & overlap & fits).tolist()


def stitch(crops: list[Pixels], boxes: Array) -> Pixels:
    """Draw the crops in order, and fill the rest with the mean of the pixels that border it."""
    corners = boxes[:, :2] - boxes[:, :2].min(0)
    width, height = (corners + boxes[:, 2:]).max(0)
    canvas = np.zeros((height, width), np.uint8)
    bare = np.ones((height, width), bool)
    for crop, (x, y) in zip(crops, corners, strict=True):
        area = np.s_[y : y + crop.shape[0], x : x + crop.shape[1]]
        canvas[area], bare[area] = crop, False
    if bare.any():
        padded = np.pad(bare, 1)
        beside = padded[:-2, 1:-1] | padded[2:, 1:-1] | padded[1:-1, :-2] | padded[1:-1, 2:]
        canvas[bare] = np.rint(canvas[beside & ~bare].mean())
    stitched = canvas.view(Stitched)
    stitched.infill = bare
    return stitched
