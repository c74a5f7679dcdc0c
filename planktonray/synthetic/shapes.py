"""Drawings that stand in for organisms: dark shapes on a noisy bright ground."""

import math
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from planktonray.records import Pixels

_CANVAS, _MIDDLE, _GROUND = 256, 128, 205
Pen = ImageDraw.ImageDraw
Random = np.random.Generator


def _oval(pen: Pen, x: float, y: float, a: float, b: float, fill: int, width: int = 3) -> None:
    pen.ellipse((_MIDDLE + x - a, _MIDDLE + y - b, _MIDDLE + x + a, _MIDDLE + y + b), fill, 60, width)


def _ray(pen: Pen, angle: float, start: float, end: float, width: int) -> None:
    points = [(_MIDDLE + r * math.cos(angle), _MIDDLE + r * math.sin(angle)) for r in (start, end)]
    pen.line(points, 70, width)


def _centric(pen: Pen, random: Random) -> None:
    radius = random.uniform(34, 46)
    _oval(pen, 0, 0, radius, radius * random.uniform(0.9, 1), 165, 5)
    for x, y in random.uniform(-0.55, 0.55, (14, 2)) * radius:
        _oval(pen, x, y, 3, 3, 90, 0)


def _chain(pen: Pen, random: Random) -> None:
    cells = random.integers(4, 8)
    for x in (np.arange(cells) - cells / 2) * 28 + _MIDDLE:
        pen.rounded_rectangle((x, _MIDDLE - 13, x + 22, _MIDDLE + 13), 4, int(random.uniform(110, 150)), 60, 3)


def _pennate(pen: Pen, random: Random) -> None:
    length = random.uniform(70, 105)
    _oval(pen, 0, 0, length, random.uniform(8, 12), 170)
    for side in (-1, 1):
        _oval(pen, side * length / 4, 0, length / 6, 4, 85, 0)


def _flagellate(pen: Pen, random: Random) -> None:
    length = random.uniform(24, 32)
    phase = random.uniform(0, 6)
    pen.line([(_MIDDLE + length + x, _MIDDLE + x / 7 * math.sin(x / 8 + phase)) for x in range(0, 56, 2)], 90, 3)
    _oval(pen, 0, 0, length, length * random.uniform(0.55, 0.7), 95)


def _star(pen: Pen, random: Random) -> None:
    arms, reach = random.integers(6, 9), random.uniform(55, 75)
    for arm in range(arms):
        _ray(pen, 2 * math.pi * arm / arms + random.normal(0, 0.06), 0, reach, 7)
    _oval(pen, 0, 0, 12, 12, 100)


KNOWN: dict[str, Callable[[Pen, Random], None]] = {
    "centric": _centric,
    "chain": _chain,
    "pennate": _pennate,
    "flagellate": _flagellate,
}
UNKNOWN = "star"


def draw(shape: str, random: Random, drift: float = 0) -> Pixels:
    """`drift`, from 0 to 1, loses focus and adds noise, as ageing optics would."""
    canvas = Image.new("L", (_CANVAS, _CANVAS), _GROUND)
    (KNOWN | {UNKNOWN: _star})[shape](ImageDraw.Draw(canvas), random)
    canvas = canvas.rotate(random.normal(0, 12), Image.Resampling.BILINEAR, fillcolor=_GROUND)
    left, top, right, bottom = canvas.point(lambda grey: grey != _GROUND).getbbox() or (
        0,
        0,
        _CANVAS,
        _CANVAS,
    )
    canvas = canvas.crop((max(0, left - 16), max(0, top - 16), min(_CANVAS, right + 16), min(_CANVAS, bottom + 16)))
    canvas = canvas.reduce(2).filter(ImageFilter.GaussianBlur(random.uniform(0.4, 0.9) + 1.2 * drift))
    noise = random.normal(0, 2 + 4 * drift, (canvas.height, canvas.width))
    return (np.asarray(canvas) + noise).clip(0, 255).astype(np.uint8)
