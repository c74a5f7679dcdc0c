"""Changed morphology: the mean vector of a class's accepted images has moved.

Images of one bin, and bins of one day, are not independent. So a day is the unit, and the yardstick is how
far earlier days have strayed, which no number of images can average away.
"""

from collections.abc import Sequence
from datetime import date

import numpy as np

from planktonray.arrays import unit_rows
from planktonray.monitor.episodes import Episode, merge_days
from planktonray.monitor.summaries import DaySummary
from planktonray.records import Array

_WINDOWS, _REFERENCE_DAYS = (1, 3, 7), 60  # days on which the class was seen
_FEWEST_DAYS, _FEWEST_IMAGES, _FEWEST_IN_REFERENCE = 3, 8, 30
_TIMES_EXPECTED, _CHANCE = 3.5, 1e-5
_LEAST_SHIFT = 0.15  # squared, as a share of the variance between the class's images


def morphology_episodes(days: Sequence[DaySummary], classes: Sequence[str], since: date = date.min) -> list[Episode]:
    episodes = []
    for index, name in enumerate(classes):
        seen = [day for day in days if day.sampled[index]]
        counts, scatter, means = (
            np.array([getattr(day, field)[index] for day in seen], np.float32)
            for field in ("sampled", "scatter", "means")
        )
        findings: list[Episode | None] = []
        for end, today in enumerate(seen, 1):
            if today.day < since:
                continue
            spans = (slice(max(0, end - window - _REFERENCE_DAYS), end) for window in _WINDOWS)
            tests = [
                _shift(counts[span], scatter[span], means[span], window)
                for span, window in zip(spans, _WINDOWS, strict=True)
            ]
            strength, shift, usual = max(tests)
            summary = f"Accepted {name} images moved by {shift:.2f} of their spread, against a usual {usual:.2f}."
            images = int(today.sampled[index])
            finding = Episode(
                "morphology", today.day, today.day, today.day, shift, usual, strength, summary, images, name
            )
            findings.append(finding if strength > 1 else None)
        episodes += merge_days(findings)
    return episodes


def _shift(counts: Array, scatter: Array, means: Array, window: int) -> tuple[float, float, float]:
    """The last `window` days against those before: the strength (above 1 is a finding), the shift, the usual shift."""
    old, new = slice(-window), slice(-window, None)
    days, freedom = len(counts) - window, (counts[old] - 1).sum()
    if days < _FEWEST_DAYS or counts[new].sum() < _FEWEST_IMAGES or counts[old].sum() < _FEWEST_IN_REFERENCE:
        return 0, 0, 0
    weights = np.minimum(counts, np.median(counts) * 2)  # one crowded day must not be the whole reference
    centre, recent = (np.average(means[part], 0, weights[part]) for part in (old, new))
    strays = ((means[old] - centre) ** 2).sum(1) * days / (days - 1)
    within = scatter[old].sum() / freedom if freedom >= 10 else float(np.mean(strays * counts[old]))
    between = max(0.0, float(np.median(strays - within / counts[old])))
    sampling = sum((weights[part] ** 2 / counts[part]).sum() / weights[part].sum() ** 2 for part in (old, new))
    expected, moved = between * (1 + 1 / days) + within * sampling, float(((recent - centre) ** 2).sum())
    # Today must itself lean the new way, or a window would report a change for days after it had ended.
    leans = (means[-1] - centre) @ (recent - centre) > moved / 2
    scale = max(within, 1e-9)
    beyond_chance = moved / (_TIMES_EXPECTED * expected + 1e-9)
    large_enough = (moved - expected) / (_LEAST_SHIFT * scale)
    strength = min(beyond_chance, large_enough) if leans else 0
    if strength > 1:
        strength = min(strength, moved / (_rare_multiple(means[old] - centre) * expected + 1e-9))
    return float(strength), float(np.sqrt(moved / scale)), float(np.sqrt(expected / scale))


def _rare_multiple(strays: Array) -> float:
    """How many times its expectation a squared shift seldom exceeds. Days that vary in few directions need more."""
    from scipy.special import chdtri

    cosines = (unit_rows(strays) @ unit_rows(strays).T)[np.triu_indices(len(strays), 1)]
    directions = 1 / max(float(cosines.var()), 1 / strays.shape[1])
    return float(chdtri(directions, _CHANCE) / directions)
