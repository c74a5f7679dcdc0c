"""A newcomer: a form of which the last days hold many images, and the past hardly any.

Images whose neighbours are mostly recent are the seeds. Around each, a small classifier learns to tell recent images
from past ones, and ranks a far wider neighbourhood without seeing any image's own age. A newcomer puts recent images
at the top and no past ones among them. In a bloom of a long-present form, its past images rank as high.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy

from planktonray.arrays import gaussian_kernel, nearest_rows
from planktonray.records import Array

_WINDOWS, _FEWEST_PAST_DAYS = (3, 5, 12), 5  # sampled days
FIRST_JUDGED_DAY = _WINDOWS[0] + _FEWEST_PAST_DAYS
_SEEDS, _SEED_NEIGHBOURS, _SEED_DOUBT, _SEED_LOG_RISE = 5000, np.array([5, 10, 15, 20, 30, 40, 60]), 1e-2, 0.8
_FEWEST_TRIES, _MOST_TRIES, _IMAGES_PER_TRY = 8, 40, 2000
_MOST_FOUND = 20
_LOCAL_PAST, _LOCAL_RECENT, _GAMMA = 300, 200, 3
_RANKED_PAST, _RANKED_SHARE = 1300, 0.02  # of the past: so many images, or this share if that is more
_DOUBT = 1e-4  # a rise is what is left of it if chance has helped that much
CLEAR_RISE, _FAINT_RISE = np.exp(1.6), np.exp(1.35)  # a faint one counts only if a bank rules out a known class
_MOST_PAST_IN_CORE, _MOST_PAST_IN_FAINT_CORE = 9, 5  # the core is the best third of the members
_MEMBER_RISE = 2.3


@dataclass(frozen=True, eq=False)
class Newcomer:
    members: Array  # numbers of recent images, the most distinct first
    rise: float  # at least so many times more common than before

    @property
    def is_clear(self) -> bool:
        return self.rise > CLEAR_RISE


def find_newcomers(points: Array, ages: Array) -> list[Newcomer]:
    """`points` have length 1, and each day's are in random order. `ages` are in sampled days, and 0 for today."""
    windows = [days for days in _WINDOWS if ages.max(initial=0) + 1 - days >= max(days, _FEWEST_PAST_DAYS)]
    seeds = np.flatnonzero(ages == 0)[:_SEEDS]
    if not windows or not len(seeds) or len(points) <= _SEED_NEIGHBOURS[0]:
        return []
    neighbours = nearest_rows(points[seeds], points, _SEED_NEIGHBOURS[-1] + 1)[1]
    rises = np.stack([_seed_rises(ages < days, neighbours[:, 1:]) for days in windows])
    tries = min(_MOST_TRIES, _FEWEST_TRIES + int((ages == 0).sum()) // _IMAGES_PER_TRY)
    tried, taken = np.zeros((2, len(points)), bool)
    found: list[Newcomer] = []
    for seed in np.argsort(-rises.max(0), kind="stable"):
        if not tries or sum(one.is_clear for one in found) == _MOST_FOUND or rises[:, seed].max() < _SEED_LOG_RISE:
            break
        if tried[seeds[seed]]:
            continue
        best, near = rises[:, seed].argmax(), neighbours[seed, :21]
        closeness = points @ points[near[ages[near] < windows[best]]].mean(0)
        tried[neighbours[seed, :41]] = True
        passed: list[Newcomer] = []
        for days in windows[best:]:  # if it came before the shorter window, its first images would pass for its past
            is_new, candidate = _examine(points, ages < days, closeness)
            tried[candidate.members] |= candidate.rise > np.e
            if is_new:
                passed.append(candidate)
                if candidate.is_clear:
                    break
        chosen = max(passed, key=lambda one: one.rise, default=None)
        if chosen and taken[chosen.members].mean() < 0.5:
            found.append(chosen)
            if chosen.is_clear:
                taken[chosen.members] = True
                continue
        tries -= 1
    return found


def _least_log_odds(recent: Array, past: Array, doubt: float) -> Array:
    return scipy.special.logit(scipy.special.betaincinv(recent + 0.5, past + 0.5, doubt))


def _seed_rises(is_recent: Array, neighbours: Array) -> Array:
    counts = _SEED_NEIGHBOURS[neighbours.shape[1] >= _SEED_NEIGHBOURS]
    recent = is_recent[neighbours].cumsum(1)[:, counts - 1]
    return _seed_table()[recent, counts - recent].max(1) - scipy.special.logit(is_recent.mean())


@cache
def _seed_table() -> Array:
    every = np.arange(_SEED_NEIGHBOURS[-1] + 1)
    return _least_log_odds(every[:, None], every, _SEED_DOUBT)


def _examine(points: Array, is_recent: Array, closeness: Array) -> tuple[bool, Newcomer]:
    """Whether the recent images among the closest are of a new form, and which they are."""
    odds = is_recent.sum() / (~is_recent).sum()
    ranked, scores = _ranked(points, is_recent, closeness, odds)
    recent_above, past_above = is_recent[ranked].cumsum(), (~is_recent[ranked]).cumsum()
    cuts = np.flatnonzero(~is_recent[ranked])[:_LOCAL_PAST]  # just above each past image
    log_rise = float(_least_log_odds(recent_above[cuts], past_above[cuts] - 1, _DOUBT).max() - np.log(odds))

    def last_member(least_rise: float) -> int:
        return int((recent_above - least_rise * past_above).argmax())

    # The clearer it is, the less it should take from a neighbour that has merely grown.
    member_odds = max(_MEMBER_RISE, np.exp(log_rise / 2)) * odds
    past_in_core = past_above[np.searchsorted(recent_above, recent_above[last_member(member_odds)] / 3)]
    end = last_member(max(1, member_odds)) + 1
    # Bystanders that are recent by chance follow the members, but score far below the core.
    members = ranked[:end][is_recent[ranked[:end]] & (scores[:end] >= scores[end // 6] / 2)]
    found = Newcomer(members, np.exp(log_rise))
    most_past = _MOST_PAST_IN_CORE if found.is_clear else _MOST_PAST_IN_FAINT_CORE
    return bool(found.rise > _FAINT_RISE and past_in_core <= most_past and len(members)), found


def _ranked(points: Array, is_recent: Array, closeness: Array, odds: float) -> tuple[Array, Array]:
    """The closest images and their scores, those that look most like the recent ones first."""
    past = np.sort(closeness[~is_recent])[::-1]
    reaches = (_LOCAL_PAST, max(_RANKED_PAST, int(_RANKED_SHARE * len(past))))
    local, wide = (np.flatnonzero(closeness >= past[:count][-1]) for count in reaches)
    recent = local[is_recent[local]]
    # Thinning the recent images keeps the past in view, however large a bloom is.
    sampled = recent[:: len(recent) // _LOCAL_RECENT + 1]
    local = np.concatenate([sampled, local[~is_recent[local]][:_LOCAL_PAST]])
    odds *= len(sampled) / max(1, len(recent))
    targets = (is_recent[local] - odds / (1 + odds)).astype(np.float32)
    penalised = gaussian_kernel(points[local], points[local], _GAMMA) + np.eye(len(local), dtype=np.float32)
    inverse = scipy.linalg.inv(penalised, assume_a="pos", check_finite=False)
    weights = inverse @ targets
    parts = np.array_split(wide, len(wide) // 10_000 + 1)
    scores = np.concatenate([gaussian_kernel(points[part], points[local], _GAMMA) @ weights for part in parts])
    scores[np.searchsorted(wide, local)] = targets - weights / inverse.diagonal()  # as if each had been left out
    order = np.argsort(-scores, kind="stable")
    return wide[order], scores[order]
