"""Changed morphology: the mean vector of a class's accepted images has moved.

Images of one bin, and bins of one day, are not independent. So a day is the unit, and the yardstick is how
far earlier days have strayed, which no number of images can average away.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta

import numpy as np

from planktonray.arrays import squared_lengths, unit_rows
from planktonray.monitor.episodes import Episode, merge_days
from planktonray.monitor.summaries import DaySummary
from planktonray.records import Array

_WINDOWS, _REFERENCE_DAYS = (1, 3, 7), 60  # days on which the class was seen
LONGEST_PAST = timedelta(days=400)  # which takes in a class's last season
_DAYS_AT_ONCE = 32
_FEWEST_DAYS, _FEWEST_IMAGES, _FEWEST_IN_REFERENCE = 3, 8, 30
_TIMES_EXPECTED, _CHANCE = 3.5, 1e-5
_LEAST_SHIFT = 0.15  # squared, as a share of the variance between the class's images


def morphology_episodes(
    days: Sequence[DaySummary], classes: Mapping[int, str], since: date = date.min
) -> list[Episode]:
    """`classes` are by their number in the summaries. `days` must reach back `LONGEST_PAST` before `since`."""
    episodes = []
    for index, name in classes.items():
        seen = [day for day in days if day.sampled[index]]
        first, findings = sum(day.day < since for day in seen), list[Episode | None]()
        for today, (strength, shift, usual) in zip(seen[first:], _strongest_shifts(seen, index, first), strict=True):
            summary = f"Accepted {name} images moved by {shift:.2f} of their spread, against a usual {usual:.2f}."
            day, images = today.day, int(today.sampled[index])
            finding = Episode("morphology", day, day, day, shift, usual, strength, summary, images, name)
            findings.append(finding if strength > 1 else None)
        episodes += merge_days(findings)
    return episodes


def _strongest_shifts(seen: Sequence[DaySummary], index: int, first: int) -> Iterator[list[float]]:
    """For each day from `first` on, under the window that gives the most."""
    counts, scatter, means = (
        np.array([getattr(day, field)[index] for day in seen], np.float32) for field in ("sampled", "scatter", "means")
    )
    dates = np.array([day.day.toordinal() for day in seen])
    for start in range(first, len(seen), _DAYS_AT_ONCE):
        ends = np.arange(start, min(start + _DAYS_AT_ONCE, len(seen)))[:, None]
        spans = ends + np.arange(1 - max(_WINDOWS) - _REFERENCE_DAYS, 1)
        counted = (spans >= 0) & (dates[ends] - dates[spans.clip(0)] <= LONGEST_PAST.days)
        spans = np.where(counted, spans, ends)
        parts = counts[spans] * counted, scatter[spans] * counted, means[spans]
        tests = np.stack(
            [_shifts(window, *(part[:, -window - _REFERENCE_DAYS :] for part in parts)) for window in _WINDOWS]
        )
        yield from tests[tests[:, :, 0].argmax(0), np.arange(len(ends))].tolist()


def _median(values: Array, counted: Array) -> Array:
    """Of each row's counted values."""
    ordered, lengths = np.sort(np.where(counted, values, np.inf), 1), counted.sum(1, keepdims=True)
    return np.take_along_axis(ordered, np.hstack([(lengths - 1) // 2, lengths // 2]), 1).mean(1)


@np.errstate(divide="ignore", invalid="ignore")  # in rows with too little, which give 0
def _shifts(window: int, counts: Array, scatter: Array, means: Array) -> Array:
    """Each row's last `window` days against those before: the strength (above 1 is a finding), the shift, the usual.

    A day with a count of 0 is absent.
    """
    old, new, present = np.s_[:, :-window], np.s_[:, -window:], counts > 0
    days, images = present[old].sum(1), counts[old].sum(1)
    enough = (days >= _FEWEST_DAYS) & (counts[new].sum(1) >= _FEWEST_IMAGES) & (images >= _FEWEST_IN_REFERENCE)
    weights = np.minimum(counts, 2 * _median(counts, present)[:, None])  # one crowded day must not be the reference
    shares = [weights[part] / weights[part].sum(1, keepdims=True) for part in (old, new)]
    centre, recent = ((own[:, None] @ means[part])[:, 0] for own, part in zip(shares, (old, new), strict=True))
    apart = means[old] - centre[:, None]
    strays = np.einsum("ijk,ijk->ij", apart, apart) * (days / (days - 1))[:, None]
    freedom = images - days
    within = np.where(freedom >= 10, scatter[old].sum(1) / freedom, (strays * counts[old]).sum(1) / days)
    between = _median(strays - within[:, None] / counts[old], present[old]).clip(0)
    sampling = sum((own**2 / counts[part].clip(1)).sum(1) for own, part in zip(shares, (old, new), strict=True))
    expected, moved = between * (1 + 1 / days) + within * sampling, squared_lengths(recent - centre)
    # Today must itself lean the new way, or a window would report a change for days after it had ended.
    leans = ((means[:, -1] - centre) * (recent - centre)).sum(1) > moved / 2
    scale = within.clip(1e-9)
    beyond_chance = moved / (_TIMES_EXPECTED * expected + 1e-9)
    large_enough = (moved - expected) / (_LEAST_SHIFT * scale)
    strength = np.where(enough & leans, np.minimum(beyond_chance, large_enough), 0)
    for row in np.flatnonzero(strength > 1):
        rare = _rare_multiple(apart[row][present[old][row]])
        strength[row] = min(strength[row], moved[row] / (rare * expected[row] + 1e-9))
    return np.stack([strength, np.sqrt(moved / scale), np.sqrt(expected / scale)], 1)


def _rare_multiple(strays: Array) -> float:
    """How many times its expectation a squared shift seldom exceeds. Days that vary in few directions need more."""
    from scipy.special import chdtri

    cosines = (unit_rows(strays) @ unit_rows(strays).T)[np.triu_indices(len(strays), 1)]
    directions = 1 / max(float(cosines.var()), 1 / strays.shape[1])
    return float(chdtri(directions, _CHANCE) / directions)
