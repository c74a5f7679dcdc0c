"""Cutting off what an export has added around an image: a frame, padding, or a footer with a scale bar."""

import numpy as np

from planktonray.records import Array, Pixels

_FLAT, _STEP = 10, 20  # grey levels: within a margin, with JPEG's noise, and from it to the image
_SMALLEST = 12  # pixels that must be left
_FOOTER, _ECOTAXA_FOOTER, _BAR, _INK = 48, 31, 14, 170  # its most rows, EcoTaxa's, the shortest bar, and its contrast


def without_margins(pixels: Pixels) -> Pixels:
    if min(pixels.shape[:2]) <= _SMALLEST:
        return pixels
    grey = (pixels if pixels.ndim == 2 else pixels.mean(2)).astype(np.int16)
    box = np.array([0, 0, *grey.shape])  # top, left, bottom, right
    for _ in range(2):  # a footer may lie inside a frame
        before = box.copy()
        for side, sign in ((2, -1), (0, 1), (1, 1), (3, -1)):
            inside = grey[box[0] : box[2], box[1] : box[3]]
            from_edge = (inside.T if side % 2 else inside)[::sign]
            box[side] += sign * (_margin(from_edge) or (_footer_on_own_ground(from_edge) if side == 2 else 0))
        if (box == before).all():
            break
    return np.ascontiguousarray(pixels[box[0] : box[2], box[1] : box[3]])


def _margin(rows: Array) -> int:
    """How many of the first rows are of one colour, perhaps with writing, and end in a straight step to another."""
    colour = int(rows[0, -1])
    if np.abs(rows[0] - colour).max() > _FLAT:
        return 0
    apart = np.abs(rows[: len(rows) - _SMALLEST + 1] - colour)
    plain, other = (apart <= _FLAT).mean(1), (apart > _STEP).mean(1)
    for row in (np.flatnonzero((plain[:-1] > 0.9) & (other[1:] > 0.45)) + 1).tolist():
        # Unlike a bar or an organism, the image goes on from there with straight sides, and fills them.
        columns = np.flatnonzero(np.abs(rows[row] - colour) > _STEP)
        block = np.abs(rows[row : row + _SMALLEST, columns[0] : columns[-1] + 1] - colour)
        far = np.abs(rows[row:, columns[0] : columns[-1] + 1] - colour) > _STEP
        is_rectangle = (block > _STEP).mean() > 0.85 and _is_rectangle(far, rows[row:, columns[0] : columns[-1] + 1])
        if is_rectangle and plain[:row].mean() > 0.6:
            return row
    return 0


def _is_rectangle(differs: Array, values: Array) -> bool:
    """With an even ground along its first side and down both others, which an organism lacks."""
    height = int(np.append(differs[:, [0, -1]].any(1), False).argmin())
    rim = np.concatenate([values[0], values[:height, 0], values[:height, -1]])
    is_even = np.mean(np.abs(np.diff(rim)) < _STEP) > 0.85
    return bool(height >= _SMALLEST and differs[:height, [0, -1]].mean() > 0.9 and is_even)


def _footer_on_own_ground(rows: Array) -> int:
    """From the bottom up: a straight bar of full contrast with writing, below a blank row and the organism."""
    contrast = np.abs(rows - int(rows[0, -1]))
    ink = contrast[:_FOOTER] > _INK
    if ink.sum(1).max() < _BAR:
        return 0
    lengths = (
        np.lib.stride_tricks.sliding_window_view(ink, _BAR, 1).all(2).sum(1) if rows.shape[1] >= _BAR else np.zeros(1)
    )
    bars, is_blank = np.flatnonzero(lengths), contrast.max(1) <= 3 * _STEP
    bars = bars[bars - np.arange(len(bars)) == bars[:1].sum()]  # the lowest rows that follow one another
    if not len(bars) or np.ptp(bars) > 6 or np.ptp(lengths[bars]) > 2 or contrast[bars].max() < 225:
        return 0
    beside = contrast[[max(0, bars[0] - 1), min(len(rows) - 1, bars[-1] + 1)]][:, ink[bars].all(0)]
    if not beside.size or np.mean(beside <= 3 * _STEP) < 0.7:  # it is drawn, so its edges are sharp, unlike a body's
        return 0
    marked = np.flatnonzero(~is_blank[:_FOOTER])
    # Beside its bar, a footer holds one line of writing.
    ends = [
        row
        for row in marked[marked >= bars[-1]] + 1
        if row < len(rows) and is_blank[row] and (marked < row).sum() >= len(bars) + 5
    ]
    if not ends or is_blank[ends[0] :].all():
        return 0
    is_ecotaxa = ends[0] <= _ECOTAXA_FOOTER <= len(rows) - _SMALLEST and is_blank[ends[0] : _ECOTAXA_FOOTER].all()
    return _ECOTAXA_FOOTER if is_ecotaxa else int(ends[0]) if len(rows) - ends[0] >= _SMALLEST else 0
