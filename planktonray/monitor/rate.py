"""The anomaly rate above its usual level.

Real counts vary far more than sampling explains, and their level wanders. So a day's log-odds are compared
with those of the few ordinary days before it, in units of how much such comparisons have varied lately.
"""

import math
from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from statistics import median, pstdev

from planktonray.monitor.episodes import LONGEST_PAUSE_DAYS, Day, Episode, merge_days

DEVIATIONS = 3.0  # to start an episode; two thirds of it keep one going
_LEAST_RISE, _LEAST_RISE_PER_ML, _ABOVE_RECENT = 2.0, 1.5, 1.6  # factors
_WARM_UP_DAYS, _BASELINE_DAYS = 3, 4  # sampled ones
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
            reached = _log_odds(day.count, day.images) - math.sqrt(_sampling_variance(day.count, day.images))
            peaks[int(years)] = max(reached, peaks.get(int(years), -math.inf))
    near = sum(peak > _log_odds(today.count, today.images) - math.log(1.5) for peak in peaks.values())
    return near >= 2 and 2 * near > len(peaks)


def rate_episodes(days: Sequence[Day], deviations: float = DEVIATIONS) -> list[Episode]:
    days = [day for day in days if day.images]
    ordinary: list[Day] = []  # days in alert stay out, so that a long event does not become its own baseline
    event: list[Day] = []
    surprises: deque[float] = deque(maxlen=_MEMORY_DAYS)
    findings: list[Episode | None] = []
    for index, today in enumerate(days):
        pause = (today.day - days[index - 1].day).days if index else 0
        if event and (pause > LONGEST_PAUSE_DAYS or (today.day - event[0].day).days > _LONGEST_EPISODE_DAYS):
            ordinary, event = ordinary + event, []  # it has become the usual level
        finding = None
        if len(ordinary) >= _WARM_UP_DAYS:
            baseline = _baseline(ordinary)
            level, level_variance = _level(baseline)
            rise = _log_odds(today.count, today.images) - level
            sampling = level_variance + _sampling_variance(today.count, today.images)
            weight = len(surprises) / (len(surprises) + _PRIOR_DAYS)
            spread = weight * 1.48 * median(surprises or [0]) + (1 - weight) * _PRIOR_SPREAD
            # The level is free to wander during a gap that is long for this series.
            cadence = median((b.day - a.day).days for a, b in pairwise(days[max(0, index - 10) : index + 1]))
            gap = (
                1 if event else max(1, (today.day - baseline[len(baseline) // 2].day).days / (cadence * len(baseline)))
            )
            z = rise / math.sqrt(spread**2 * min(gap, 4) + sampling)
            if event:
                alert = z > deviations * 2 / 3 and rise > math.log(_LEAST_RISE)
            else:
                alert = (
                    z > deviations
                    and rise > _SAMPLING_DEVIATIONS * math.sqrt(sampling)
                    and _stands_out(today, rise, baseline, ordinary)
                    and not _is_seasonal(today, days[:index])
                )
            if alert:
                finding = _finding(today, 1 / (1 + math.exp(-level)), z)
            else:
                surprises.append(abs(rise) * spread / math.sqrt(spread**2 + sampling))
        findings.append(finding)
        if finding:
            event.append(today)
        elif (
            not event or today.images * event[-1].count / event[-1].images >= _FEWEST_ANOMALIES
        ):  # else too thin to tell
            ordinary.append(today)
            event = []
    return merge_days(findings)


def _stands_out(today: Day, rise: float, baseline: Sequence[Day], ordinary: Sequence[Day]) -> bool:
    recent = sorted(
        _log_odds(day.count, day.images) - math.sqrt(_sampling_variance(day.count, day.images))
        for day in ordinary[-_RECENT_DAYS:]
    )
    usual_per_ml = [day.per_ml for day in baseline if day.per_ml is not None]
    return (
        today.count >= _FEWEST_ANOMALIES
        and rise > math.log(_LEAST_RISE)
        # The end of a dip is no rise.
        and _log_odds(today.count, today.images) > recent[-min(2, len(recent))] + math.log(_ABOVE_RECENT)
        # Nor is the end of a known class's bloom, which lifts the fraction but brings no more anomalies.
        and (today.per_ml is None or not usual_per_ml or today.per_ml >= _LEAST_RISE_PER_ML * min(usual_per_ml))
    )


def _finding(today: Day, usual: float, strength: float) -> Episode:
    fraction = today.count / today.images
    summary = f"{fraction:.1%} of {today.images:,} images are anomalous, against a usual {usual:.1%}."
    return Episode("rate", today.day, today.day, today.day, fraction, usual, strength, summary, today.count)


def paper_episodes(days: Sequence[Day], limit: float | None = None) -> list[Episode]:
    """The paper's sketch: a day's anomalies above `limit`, or else above their running mean plus three deviations."""
    findings: list[Episode | None] = []
    for index, today in enumerate(days):
        past = [day.count for day in days[max(0, index - 30) : index]]
        bound = limit if limit is not None else sum(past) / len(past) + 3 * pstdev(past) if len(past) >= 7 else math.inf
        summary = f"{today.count:,} anomalies in a day, above the limit of {bound:,.0f}."
        finding = Episode(
            "rate", today.day, today.day, today.day, today.count, bound, today.count - bound, summary, today.count
        )
        findings.append(finding if today.count > bound else None)
    return merge_days(findings)


def watch_episodes(days: Sequence[Day], taxon: str, limit: float) -> list[Episode]:
    """Days on which a known class exceeds the user's limit per mL."""
    findings: list[Episode | None] = []
    for today in days:
        if today.per_ml is not None:
            summary = f"{taxon} reached {today.per_ml:,.3g} images per mL, above the limit of {limit:g}."
            finding = Episode(
                "watch", today.day, today.day, today.day, today.per_ml, limit, today.per_ml, summary, today.count, taxon
            )
            findings.append(finding if today.per_ml > limit else None)
    return merge_days(findings)
