"""The anomaly rate above its usual level.

Real counts vary far more than sampling explains, and their level wanders. So a day's log-odds are compared
with those of the few ordinary days before it, in units of how much such comparisons have varied lately.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from planktonray import defaults
from planktonray.monitor.episodes import LONGEST_PAUSE_DAYS, Day, Episode, merge_days

_USUAL_BAR = 3.0  # deviations that start an episode; two thirds of it keep one going
_HIGH_PRIORITY, _HIGHEST_BAR = 2.5, 6.0  # no budget holds back a rise whose priority is above the second
_NEW_HIGH_SHARE, _GAP_POWER, _THIN_IMAGES = 0.75, 1.5, 1000
_BUDGET_YEARS, _PRIOR_YEARS = 3, 0.25
_LEAST_RISE, _LEAST_RISE_PER_ML, _ABOVE_RECENT = 2.0, 1.5, 1.6  # factors
_WARM_UP_DAYS, _BASELINE_DAYS = 3, 3  # sampled ones
_MEMORY_DAYS, _RECENT_DAYS, _LONGEST_EPISODE_DAYS = 90, 10, 45
_PRIOR_SPREAD, _PRIOR_DAYS = 0.25, 15
_FEWEST_ANOMALIES = 5
_SAMPLING_DEVIATIONS = 4.5  # with three, chance alone would raise an episode every other year from low counts
_SEASON_DAYS = 15


def _log_odds(count: float, images: float) -> float:
    return math.log((count + 0.5) / (images - count + 0.5))


def _sampling_variance(count: float, images: float) -> float:
    return 1 / (count + 0.5) + 1 / (images - count + 0.5)


def _level(days: Sequence[Day]) -> tuple[float, float]:
    """The log-odds of these days and their sampling variance. Thin days are pooled; full ones give their median."""
    count, images = sum(day.count for day in days), sum(day.images for day in days)
    thin = min(day.count for day in days) < 10
    level = _log_odds(count, images) if thin else median(_log_odds(day.count, day.images) for day in days)
    return level, _sampling_variance(count, images)


def _baseline(ordinary: Sequence[Day]) -> Sequence[Day]:
    """The last few days, or more where that is needed to count enough anomalies."""
    for length in range(_BASELINE_DAYS, min(len(ordinary), 30)):
        if sum(day.count for day in ordinary[-length:]) >= 40:
            return ordinary[-length:]
    return ordinary[-30:]


def _is_seasonal(today: Day, past: Sequence[Day]) -> bool:
    """Whether most earlier years, and two at least, came near this level at this time of year."""
    peaks: dict[int, float] = {}
    for day in past:
        years, offset = divmod((today.day - day.day).days + _SEASON_DAYS, 365.25)
        if years and offset <= 2 * _SEASON_DAYS:
            peaks[int(years)] = max(_reached(day), peaks.get(int(years), -math.inf))
    near = sum(peak > _log_odds(today.count, today.images) - math.log(1.5) for peak in peaks.values())
    return near >= 2 and 2 * near > len(peaks)


@dataclass(frozen=True)
class _Rise:
    """A day against its baseline, in log-odds."""

    baseline: Sequence[Day]
    level: float
    size: float
    sampling_variance: float
    spread: float  # of such rises lately, beyond sampling
    deviations: float


def _measure_rise(days: Sequence[Day], ordinary: Sequence[Day], surprises: Sequence[float], in_event: bool) -> _Rise:
    """Of the last of `days`."""
    today, baseline = days[-1], _baseline(ordinary)
    level, level_variance = _level(baseline)
    size = _log_odds(today.count, today.images) - level
    sampling = level_variance + _sampling_variance(today.count, today.images)
    weight = len(surprises) / (len(surprises) + _PRIOR_DAYS)
    spread = weight * 1.48 * median(surprises or [0]) + (1 - weight) * _PRIOR_SPREAD
    wandering = 1 if in_event else _wandering(days, baseline)
    return _Rise(baseline, level, size, sampling, spread, size / math.sqrt(spread**2 * wandering + sampling))


def _wandering(days: Sequence[Day], baseline: Sequence[Day]) -> float:
    """A factor on the variance. The level is free to wander during a gap that is long for this series."""
    age = (days[-1].day - baseline[len(baseline) // 2].day).days
    return min(max(1, age / (_cadence(days) * len(baseline))), 4)


def _cadence(days: Sequence[Day]) -> float:
    return median((later.day - earlier.day).days for earlier, later in pairwise(days[-11:]))


def _starts_episode(
    rise: _Rise, priority: float, days: Sequence[Day], ordinary: Sequence[Day], strictness: float
) -> bool:
    return (
        (rise.deviations > _USUAL_BAR * strictness or priority > _HIGH_PRIORITY * strictness)
        and rise.size > _SAMPLING_DEVIATIONS * math.sqrt(rise.sampling_variance)
        and _stands_out(days[-1], rise.baseline, ordinary)
        and not _is_seasonal(days[-1], days[:-1])
    )


def _strictness(budget: float) -> float:
    """A factor on the fixed bars."""
    return (defaults.EPISODES_A_YEAR / budget) ** 0.1


def _priority(rise: _Rise, days: Sequence[Day], ordinary: Sequence[Day]) -> float:
    """Which rises a site's budget is spent on. Those that come least often by themselves rank first.

    They reach a new high, follow no gap, and are seen on a day with many images.
    """
    today = days[-1]
    above_high = _log_odds(today.count, today.images) - _recent_levels(ordinary)[-1]
    gap = min(max(1, (today.day - days[-2].day).days / _cadence(days)), _RECENT_DAYS)
    thinness = 1 + _THIN_IMAGES / (today.images - today.count + 1)
    variance = _PRIOR_SPREAD * rise.spread * gap**_GAP_POWER * thinness + rise.sampling_variance
    return (_NEW_HIGH_SHARE * above_high + (1 - _NEW_HIGH_SHARE) * rise.size) / math.sqrt(variance)


def _own_bar(rises: Sequence[tuple[float, float]], years: float, budget: float) -> float:
    """The bar that would have kept the last years within the budget. `rises` are times and priorities."""
    sizes = sorted((size for time, size in rises if years - time <= _BUDGET_YEARS), reverse=True)
    allowed = int(budget * (min(years, _BUDGET_YEARS) + _PRIOR_YEARS))
    if len(sizes) <= allowed:
        return -math.inf
    # A few rises say little about the next, and their rank alone would overspend.
    return min(_HIGHEST_BAR, max(_HIGH_PRIORITY * _strictness(budget), sizes[allowed]))


def _continues_episode(rise: _Rise) -> bool:
    return rise.deviations > _USUAL_BAR * 2 / 3 and rise.size > math.log(_LEAST_RISE)


def _is_too_thin_to_end(event: Sequence[Day], today: Day) -> bool:
    return bool(event) and today.images * event[-1].count / event[-1].images < _FEWEST_ANOMALIES


def rate_episodes(days: Sequence[Day], budget: float = defaults.EPISODES_A_YEAR) -> list[Episode]:
    """`budget` is in episodes a year."""
    days = [day for day in days if day.images]
    ordinary: list[Day] = []  # days in alert stay out, so that a long event does not become its own baseline
    event: list[Day] = []
    surprises: deque[float] = deque(maxlen=_MEMORY_DAYS)
    findings: list[Episode | None] = []
    rises: list[tuple[float, float]] = []  # that passed the fixed bars
    years = 0.0  # of monitoring
    for index, today in enumerate(days):
        pause = (today.day - days[index - 1].day).days if index else 0
        years += (pause if pause <= LONGEST_PAUSE_DAYS else 1) / 365.25
        if event and (pause > LONGEST_PAUSE_DAYS or (today.day - event[0].day).days > _LONGEST_EPISODE_DAYS):
            ordinary, event = ordinary + event, []  # it has become the usual level
        finding, so_far = None, days[: index + 1]
        if len(ordinary) >= _WARM_UP_DAYS:
            rise = _measure_rise(so_far, ordinary, surprises, bool(event))
            in_alert = _continues_episode(rise)
            if in_alert and not event:
                priority = _priority(rise, so_far, ordinary)
                passes = _starts_episode(rise, priority, so_far, ordinary, _strictness(budget))
                in_alert = passes and priority > _own_bar(rises, years, budget)
                if passes:
                    rises.append((years, priority))
            if in_alert:
                finding = _finding(today, 1 / (1 + math.exp(-rise.level)), rise.deviations)
            else:
                surprises.append(abs(rise.size) * rise.spread / math.sqrt(rise.spread**2 + rise.sampling_variance))
        findings.append(finding)
        if finding:
            event.append(today)
        elif not _is_too_thin_to_end(event, today):
            ordinary.append(today)
            event = []
    return merge_days(findings)


def _reached(day: Day) -> float:
    """Its log-odds, less what sampling may have added."""
    return _log_odds(day.count, day.images) - math.sqrt(_sampling_variance(day.count, day.images))


def _recent_levels(ordinary: Sequence[Day]) -> list[float]:
    return sorted(map(_reached, ordinary[-_RECENT_DAYS:]))


def _stands_out(today: Day, baseline: Sequence[Day], ordinary: Sequence[Day]) -> bool:
    recent = _recent_levels(ordinary)
    usual_per_ml = [day.per_ml for day in baseline if day.per_ml is not None]
    return (
        today.count >= _FEWEST_ANOMALIES
        # The end of a dip is no rise.
        and _log_odds(today.count, today.images) > recent[-min(2, len(recent))] + math.log(_ABOVE_RECENT)
        # Nor is the end of a known class's bloom, which lifts the fraction but brings no more anomalies.
        and (today.per_ml is None or not usual_per_ml or today.per_ml >= _LEAST_RISE_PER_ML * min(usual_per_ml))
    )


def _finding(today: Day, usual: float, strength: float) -> Episode:
    fraction = today.count / today.images
    summary = f"{fraction:.1%} of {today.images:,} images are anomalous, against a usual {usual:.1%}."
    return Episode("rate", today.day, today.day, today.day, fraction, usual, strength, summary, today.count)
