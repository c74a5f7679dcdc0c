"""Edges by Kovesi's phase congruency, with the settings of Sosik and Olson (2007)."""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from scipy.fft import fft2, ifft

from planktonray.records import Array

_WAVELENGTHS, _BANDWIDTH, _ORIENTATIONS = 2 * 2.5 ** np.arange(4, dtype=np.float32), 0.55, 6
_LOW_PASS, _LOW_PASS_ORDER = 0.45, 15
_SPREAD_CUTOFF, _SPREAD_GAIN, _EPSILON = 0.3, 5, 1e-4
# From the median amplitude of the finest scale to the noise energy's mean plus two deviations, for Rayleigh noise.
_NOISE = (
    float((2 / _WAVELENGTHS).sum()) * (math.sqrt(math.pi / 2) + 2 * math.sqrt(2 - math.pi / 2)) / math.sqrt(math.log(4))
)
_COARSEST_REACH = 0.2  # cycles a pixel, beyond which the coarsest filter passes under 1%
_BLOCK, _CACHED_PIXELS, _MEDIAN_PIXELS = 8192, 20_000, 20_000

Band = tuple[
    int, slice, Array
]  # an axis, the half of it on which an orientation's filters are not 0, and those filters


def edge_strength(images: Array) -> Array:
    """For grey images of one shape: (images, height, width)."""
    spectra = fft2(images.astype(np.float32) - images[:, :1, :1])
    responses = np.empty((len(_WAVELENGTHS), *images.shape), np.complex64)
    total, shape = np.zeros((len(images), images[0].size), np.float32), images.shape[1:]
    for band in _cached_bands(*shape) if images[0].size <= _CACHED_PIXELS else _bands(*shape):
        _add_congruency(_filter(spectra, band, responses).reshape(len(responses), *total.shape), total)
    return total.reshape(images.shape) / (_ORIENTATIONS / 2)


def _frequencies(count: int) -> Array:
    """Kovesi's grid reaches 0.5 also where the count is odd."""
    return (np.fft.fftfreq(count) * count / (count - count % 2)).astype(np.float32)


def _bands(height: int, width: int) -> Iterator[Band]:
    up, right = -_frequencies(height)[:, None], _frequencies(width)
    radius = np.sqrt(up**2 + right**2).clip(1e-9)
    log_ratios = np.log(radius) + np.log(_WAVELENGTHS)[:, None, None]
    low_pass = 1 / (1 + (radius.clip(0.1) / _LOW_PASS) ** (2 * _LOW_PASS_ORDER))
    radial = np.exp((log_ratios**2 / (-2 * math.log(_BANDWIDTH) ** 2)).clip(-20)) * low_pass
    radial[:, 0, 0] = 0
    angle = np.arctan2(up, right)
    # Each orientation passes a third of the circle, which lies in one half of the plane.
    rightwards, leftwards, upwards = (
        slice(0, (width + 1) // 2),
        slice((width + 1) // 2, None),
        slice((height + 1) // 2, None),
    )
    halves = [(-1, rightwards)] * 2 + [(-2, upwards)] * 3 + [(-1, leftwards)]
    for number, (axis, half) in enumerate(halves):
        part = _along(axis, half)
        offset = np.abs(angle[part] - number * math.pi / _ORIENTATIONS)
        offset = np.minimum(offset, 2 * math.pi - offset) * (_ORIENTATIONS / 2)
        yield axis, half, (radial[part] * (np.cos(offset.clip(None, math.pi)) + 1) / 2)[:, None]


@lru_cache(128)
def _cached_bands(height: int, width: int) -> list[Band]:
    return list(_bands(height, width))


def _along(axis: int, part: slice) -> tuple:
    return (..., part) if axis == -1 else (..., part, slice(None))


def _filter(spectra: Array, band: Band, responses: Array) -> Array:
    """The even and odd response at each scale. Lines of the spectrum that hold only zeros are not transformed."""
    axis, half, filters = band
    part, other_axis = _along(axis, half), -3 - axis
    filtered = spectra[part] * filters
    responses[_along(axis, slice(None, half.start) if half.start else slice(half.stop, None))] = 0
    reach = int(_COARSEST_REACH * spectra.shape[axis]) + 1
    coarse = _along(axis, slice(-reach, None) if half.start else slice(reach))
    responses[:-1][part] = ifft(filtered[:-1], axis=other_axis, overwrite_x=True)
    responses[-1][part] = 0
    responses[-1][part][coarse] = ifft(filtered[-1][coarse], axis=other_axis, overwrite_x=True)
    return ifft(responses, axis=axis, overwrite_x=True)


def _add_congruency(responses: Array, total: Array) -> None:
    """Adds its square. `responses` are (scales, images, pixels)."""
    finest = np.abs(responses[0, :, :: total.shape[1] // _MEDIAN_PIXELS * 2 + 1])
    middle = finest.shape[1] // 2
    finest.partition(middle)
    noise = np.maximum(_NOISE * finest[:, middle, None], _EPSILON)
    summed = responses.sum(0)
    lengths = np.abs(summed)
    # The energy is at most that length, so most of the ground needs no more work.
    above = np.flatnonzero(lengths > noise)
    flat = responses.reshape(len(responses), -1)
    for start in range(0, len(above), _BLOCK):
        pixels = above[start : start + _BLOCK]
        own, length = flat.take(pixels, 1), lengths.take(pixels)
        amplitudes = np.abs(own)
        amplitude = amplitudes.sum(0)
        own *= summed.take(pixels).conj()
        energy = (
            length
            - np.abs(own.imag).sum(0) / length
            - (noise.take(pixels // total.shape[1]) if len(noise) > 1 else noise[0])
        )
        spread = (amplitude / (amplitudes.max(0) + _EPSILON) - 1) / (len(responses) - 1)
        weight = 1 / (1 + np.exp(_SPREAD_GAIN * (_SPREAD_CUTOFF - spread)))
        total.ravel()[pixels] += (weight * np.maximum(energy, 0) / amplitude) ** 2
