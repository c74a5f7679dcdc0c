"""Adjusting classes to the composition of one day's water, and noticing a class that wins the wrong images."""

from dataclasses import dataclass

import numpy as np

from planktonray.records import Array

_STEPS_PER_NAT, _MOST_STEPS = 4, 52  # evidence is stored in a byte for each class
_EM_STEPS = 50
_ALWAYS_POSSIBLE = 0.3  # images of every class, so that an unmistakable first cell is never given away
# A class of about this many images is evidently there, and its weight is raised, so that a bloom's start shows.
_EVIDENT_IMAGES, _RAISE, _LARGEST_RAISE = 10, 2.0, 0.005
_SHARPENING = 1.07  # a power on the weights; EM alone leaves rare classes somewhat overcounted
TYPICAL_MARGIN = 0.8  # about four in five of a class's own images score more
_FEWEST_WON, _LEAST_SHARE_WON, _MOST_TYPICAL = 20, 0.02, 0.15
_PLAINLY_OTHER_SIZE = 1.5  # deviations


@dataclass(frozen=True)
class Mismatch:
    index: int  # of the class
    won: int  # images
    size_deviation: float | None  # their median, if size is the reason


def to_evidence(log_probabilities: Array) -> Array:
    behind = log_probabilities.max(1, keepdims=True) - log_probabilities
    return np.rint(behind * _STEPS_PER_NAT).clip(0, _MOST_STEPS).astype(np.uint8)


def probabilities(evidence: Array, weights: Array) -> Array:
    """In water whose classes are as common as `weights` say."""
    joint = _likelihoods(evidence) * weights.astype(np.float32)
    return joint / joint.sum(1, keepdims=True)


def _likelihoods(evidence: Array) -> Array:
    return np.exp(evidence * np.float32(-1 / _STEPS_PER_NAT))


def day_weights(evidence: Array) -> Array:
    """From a day's accepted images: the class shares by EM (Saerens, Latinne and Decaestecker 2002), made cautious."""
    likelihoods, images = _likelihoods(evidence), len(evidence)
    counts = np.full(evidence.shape[1], images / evidence.shape[1], np.float32)
    for _ in range(_EM_STEPS if images else 0):
        counts = (counts * (1 / (likelihoods @ counts) @ likelihoods)).clip(1e-6)
    counts = counts.astype(float)
    evident = counts**4 / (counts**4 + _EVIDENT_IMAGES**4)
    weights = counts + _ALWAYS_POSSIBLE + evident * np.minimum(_RAISE * counts, _LARGEST_RAISE * images)
    weights **= _SHARPENING
    return weights / weights.sum()


def find_mismatches(classes: Array, is_typical: Array, size_deviations: Array) -> list[Mismatch]:
    """The classes that win many of a day's images, accepted or not, of which hardly any is like their labelled ones."""
    won, typical = np.bincount(classes), np.bincount(classes, is_typical)
    many = won >= max(_FEWEST_WON, _LEAST_SHARE_WON * len(classes))
    found = []
    for index in np.flatnonzero(many & (typical < _MOST_TYPICAL * won)).tolist():
        deviation = float(np.median(size_deviations[classes == index]))
        found.append(Mismatch(index, int(won[index]), deviation if abs(deviation) > _PLAINLY_OTHER_SIZE else None))
    return found
