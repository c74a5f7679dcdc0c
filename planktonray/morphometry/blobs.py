"""A blob's axes and its volume (Moberg and Sosik 2012)."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from planktonray.morphometry.segmentation import CROSS
from planktonray.records import Array

_CONVEX, _ROUND = 1.2, 0.8


@dataclass(frozen=True)
class Shape:
    area: float
    volume: float
    major_axis: float
    minor_axis: float
    length: float  # the largest Feret diameter


def measure_blob(blob: Array) -> Shape:
    moments = cv2.moments(blob, True)
    area = moments["m00"]
    xx, yy, xy = (moments[key] / (area - 1) for key in ("mu20", "mu02", "mu11"))
    gap = math.hypot(xx - yy, 2 * xy)
    major, minor = (4 * math.sqrt(max(0, xx + yy + sign * gap) / 2) for sign in (1, -1))
    hull = cv2.convexHull(np.concatenate(cv2.findContours(blob, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]))
    convex_area = cv2.contourArea(hull) + cv2.arcLength(hull, True) / 2  # the hull runs through the pixels' centres
    is_round = math.sqrt(1 - (minor / major) ** 2) < _ROUND < 2 * math.sqrt(area / math.pi) / major
    if convex_area < _CONVEX * area or is_round:
        volume = _revolved(blob, (moments["m10"] / area, moments["m01"] / area), math.atan2(2 * xy, xx - yy) / 2)
    else:
        volume = _by_distance_map(blob)
    return Shape(area, volume, major, minor, _length(hull[:, 0]))


def _length(corners: Array) -> float:
    """From the outer corner of one pixel to that of the other."""
    across, down = np.abs(corners[:, None] - corners).transpose(2, 0, 1)
    return math.sqrt(((across + 1) ** 2 + (down + 1) ** 2).max())


def _revolved(blob: Array, centre: tuple[float, float], angle: float) -> float:
    reach = math.ceil(
        math.hypot(*(max(middle, side - middle) for middle, side in zip(centre, blob.shape[::-1], strict=True)))
    )
    turn = cv2.getRotationMatrix2D(centre, math.degrees(angle), 1)
    turn[:, 2] += reach - np.array(centre)
    diameters = cv2.warpAffine(blob, turn, (2 * reach + 1,) * 2, flags=cv2.INTER_NEAREST).sum(0, np.int32)
    radii = diameters[diameters > 0] / 2
    frusta = math.pi / 3 * (radii[1:] ** 2 + radii[1:] * radii[:-1] + radii[:-1] ** 2)
    return float(frusta.sum() + (frusta[:1].sum() + frusta[-1:].sum()) / 2)


def _by_distance_map(blob: Array) -> float:
    inside = cv2.erode(blob, CROSS, borderType=cv2.BORDER_CONSTANT, borderValue=0)
    area = cv2.countNonZero(blob)
    total = float(cv2.distanceTransform(inside, cv2.DIST_L2, cv2.DIST_MASK_PRECISE).sum(dtype=float)) + area
    transect = 4 * total / area - 2
    return math.pi * total * transect**2 / (transect**2 + 2 * transect + 0.5)
