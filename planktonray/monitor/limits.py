"""Rules that are a plain limit: the paper's sketch, and the watch list."""

import math
from collections.abc import Sequence
from statistics import pstdev

from planktonray.monitor.episodes import Day, Episode, merge_days
from planktonray.phrases import amount
from planktonray.records import Level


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


def concentration_text(images_per_ml: float, level: Level) -> str:
    if level.cells_per_image:
        return f"{amount(images_per_ml * level.cells_per_image * 1000)} cells per litre"
    return f"{amount(images_per_ml)} images per mL"


def highest_crossed(per_ml: float, levels: Sequence[Level]) -> Level | None:
    return max((level for level in levels if per_ml > level.per_ml), key=lambda level: level.per_ml, default=None)


def watch_episodes(days: Sequence[Day], taxon: str, levels: Sequence[Level]) -> list[Episode]:
    """Days on which a known class exceeds one of the user's limits. An episode has the highest that it reached."""
    findings: list[Episode | None] = []
    for today in days:
        if (value := today.per_ml) is None:
            continue
        findings.append(None)
        if level := highest_crossed(value, levels):
            limit = (
                f"the {f'{level.name} level' if level.name else 'limit'} of {concentration_text(level.per_ml, level)}"
            )
            summary = f"{taxon} reached {concentration_text(value, level)}, above {limit}."
            day = today.day
            findings[-1] = Episode(
                "watch", day, day, day, value, level.per_ml, value, summary, today.count, taxon, level=level.name
            )
    return merge_days(findings)
