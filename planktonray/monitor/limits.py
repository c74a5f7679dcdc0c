"""Rules that are a plain limit: the paper's sketch, and the watch list."""

import math
from collections.abc import Sequence
from statistics import pstdev

from planktonray.monitor.episodes import Day, Episode, merge_days


def paper_episodes(days: Sequence[Day], limit: float | None = None) -> list[Episode]:
    """The paper's sketch: a day's anomalies above `limit`, or else above their running mean plus three deviations."""
    findings: list[Episode | None] = []
    for index, today in enumerate(days):
        past = [day.count for day in days[max(0, index - 30) : index]]
        usual_bound = sum(past) / len(past) + 3 * pstdev(past) if len(past) >= 7 else math.inf
        bound = usual_bound if limit is None else limit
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
