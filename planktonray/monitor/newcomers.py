"""A newcomer: a form of which the last days hold many images, and the past hardly any.

Images whose neighbours are mostly recent are the seeds. Around each, a small classifier learns to tell recent images
from past ones, and ranks them without seeing their own age. A newcomer puts recent images at the top and no past ones
among them. In a bloom of a long-present form, its past images rank as high as its recent ones.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from planktonray.arrays import nearest_rows
from planktonray.records import Array

WINDOWS, FEWEST_PAST_DAYS = (2, 5, 12), 5  # sampled days
_SEEDS, _SEED_NEIGHBOURS, _SEED_DOUBT, _SEED_LOG_RISE = 5000, np.array([5, 10, 15, 20, 30, 40, 60]), 1e-2, 0.8
_FEWEST_TRIES, _MOST_TRIES, _IMAGES_PER_TRY = 5, 24, 2000
_MOST_FOUND = 20
_LOCAL_PAST, _LOCAL_RECENT, _GAMMA = 300, 200, 3
_DOUBT, _LEAST_LOG_RISE = 1e-4, 1.35  # the rise that is left if chance has helped that much
_MEMBER_RISE, _MOST_PAST_IN_CORE = 2.3, 9  # the core is the best third of the members


@dataclass(frozen=True, eq=False)
class Newcomer:
    members: Array  # numbers of recent images, the most distinct first
    rise: float  # at least so many times more common than before


def find_newcomers(points: Array, ages: Array) -> list[Newcomer]:
    """`points` have length 1, and each day's are in random order. `ages` are in sampled days, and 0 for today."""
    windows = [days for days in WINDOWS if ages.max(initial=0) + 1 - days >= max(days, FEWEST_PAST_DAYS)]
    seeds = np.flatnonzero(ages == 0)[:_SEEDS]
    if not windows or not len(seeds) or len(points) <= _SEED_NEIGHBOURS[0]:
        return []
    neighbours = nearest_rows(points[seeds], points, _SEED_NEIGHBOURS[-1] + 1)[1]
    rises = np.stack([_seed_rises(ages < days, neighbours[:, 1:]) for days in windows])
    tries = min(_MOST_TRIES, _FEWEST_TRIES + int((ages == 0).sum()) // _IMAGES_PER_TRY)
    tried, taken = np.zeros((2, len(points)), bool)
    found: list[Newcomer] = []
    for seed in np.argsort(-rises.max(0), kind="stable"):
        if not tries or len(found) == _MOST_FOUND or rises[:, seed].max() < _SEED_LOG_RISE:
            break
        if tried[seeds[seed]]:
            continue
        is_recent, near = ages < windows[rises[:, seed].argmax()], neighbours[seed, :21]
        is_new, candidate = _examine(points, is_recent, points[near[is_recent[near]]].mean(0))
        tried[neighbours[seed, :41]] = tried[candidate.members] = True
        if is_new and taken[candidate.members].mean() < 0.5:
            found.append(candidate)
            taken[candidate.members] = True
        else:
            tries -= 1
    return found


def _least_log_odds(recent: Array, past: Array, doubt: float) -> Array:
    return scipy.special.logit(scipy.special.betaincinv(recent + 0.5, past + 0.5, doubt))


def _seed_rises(is_recent: Array, neighbours: Array) -> Array:
    counts = _SEED_NEIGHBOURS[neighbours.shape[1] >= _SEED_NEIGHBOURS]
    recent, every = is_recent[neighbours].cumsum(1)[:, counts - 1], np.arange(counts[-1] + 1)
    table = _least_log_odds(every[:, None], every, _SEED_DOUBT)
    return table[recent, counts - recent].max(1) - scipy.special.logit(is_recent.mean())


def _examine(points: Array, is_recent: Array, centre: Array) -> tuple[bool, Newcomer]:
    """Whether the recent images about `centre` are of a new form, and which they are."""
    closeness, past = points @ centre, np.flatnonzero(~is_recent)
    past = past[np.argsort(-closeness[past], kind="stable")[:_LOCAL_PAST]]
    recent = np.flatnonzero(is_recent & (closeness >= closeness[past[-1]]))
    if not len(recent):
        return False, Newcomer(recent, 0)
    # Thinning the recent images keeps the past in view, however large a bloom is.
    sampled = recent[:: -(-len(recent) // _LOCAL_RECENT)]
    odds = is_recent.sum() / (~is_recent).sum() * len(sampled) / len(recent)
    local = np.concatenate([sampled, past])
    targets = is_recent[local] - odds / (1 + odds)
    inverse = np.linalg.inv(_kernel(points[local], points[local]) + np.eye(len(local)))
    weights = inverse @ targets
    left_out = targets - weights / inverse.diagonal()  # kernel ridge regression without each image in turn

    order = np.argsort(-left_out, kind="stable")
    recent_above, past_above = is_recent[local[order]].cumsum(), (~is_recent[local[order]]).cumsum()
    log_rise = float(_least_log_odds(recent_above, past_above, _DOUBT).max() - np.log(odds))
    last = (recent_above - _MEMBER_RISE * odds * past_above).argmax()
    past_in_core = past_above[np.searchsorted(recent_above, recent_above[last] / 3)]

    parts = np.array_split(recent, len(recent) // 10_000 + 1)
    scores = np.concatenate([_kernel(points[part], points[local]) @ weights for part in parts])
    scores[np.searchsorted(recent, sampled)] = left_out[: len(sampled)]
    bar = left_out[order[(recent_above - max(1, _MEMBER_RISE * odds) * past_above).argmax()]]
    members = recent[np.argsort(-scores, kind="stable")[: max(1, int((scores >= bar).sum()))]]
    return log_rise > _LEAST_LOG_RISE and past_in_core <= _MOST_PAST_IN_CORE, Newcomer(members, np.exp(log_rise))


def _kernel(a: Array, b: Array) -> Array:
    return np.exp(_GAMMA * (a @ b.T - 1))
