"""A stratified sample of an archive, and what its verdicts say about the whole."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from planktonray.records import Array

FEWEST_IN_STRATUM = 2
_PRIOR_VERDICTS = 2.0  # what the bank's probabilities are worth in each stratum
_SURPRISE, _SURPRISE_POWER = 0.45, 0.65  # the share of that prior which goes to all classes, by their abundance
_DRAWS = 2000


@dataclass(frozen=True, eq=False)
class Stratum:
    images: int
    verdicts: Array  # how many of each class
    expected: Array  # the share of each class, by the bank's probabilities


def allocate(images: Array, doubt: Array, size: int) -> Array:
    """How many to draw from each stratum: by the root of its size, so that rare classes get more than their share."""
    counts = np.minimum(images, FEWEST_IN_STRATUM)
    claims = np.sqrt(images * doubt)
    for _ in range(min(size, int(images.sum())) - int(counts.sum())):
        counts[np.where(counts < images, claims / (counts + 0.5), -1).argmax()] += 1
    return counts


def working_order(strata: Array, random: np.random.Generator) -> Array:
    """Each image's place. The list starts with two of every stratum and goes on evenly, so any start is a sample."""
    counts = np.bincount(strata)
    rank = np.empty(len(strata))
    rank[np.argsort(strata, kind="stable")] = np.concatenate([np.arange(count) for count in counts])
    jitter = random.random(len(strata))
    return np.where(rank < FEWEST_IN_STRATUM, jitter - 1, (rank + jitter) / counts[strata]).argsort().argsort()


def estimate_totals(strata: Sequence[Stratum]) -> tuple[Array, Array, Array]:
    """Each class's images, and a 95% interval.

    The estimate uses the verdicts alone and is unbiased. Its usual standard error would be 0 wherever a stratum's few
    verdicts happen to agree, so the interval comes from a Dirichlet posterior that allows for what they missed.
    """
    random = np.random.default_rng(0)
    totals = sum(one.images * one.verdicts / one.verdicts.sum() for one in strata)
    draws = np.zeros((_DRAWS, len(strata[0].verdicts)))
    anywhere = (totals + sum(one.images * one.expected for one in strata)) ** _SURPRISE_POWER
    for one in strata:
        prior = _PRIOR_VERDICTS * ((1 - _SURPRISE) * one.expected + _SURPRISE * anywhere / anywhere.sum()) + 1e-9
        shares = random.dirichlet(one.verdicts + prior, _DRAWS)
        draws += one.verdicts + random.multinomial(one.images - int(one.verdicts.sum()), shares)
    low, high = np.quantile(draws, [0.025, 0.975], axis=0)
    return np.asarray(totals), np.minimum(low, totals), np.maximum(high, totals)
