"""An episode as a row of the table `alerts`."""

from collections.abc import Sequence
from datetime import date, datetime
from typing import TypedDict

from planktonray.monitor.episodes import Day, Episode

# Rules give the keys up to `nearest_class`, and the stage adds the rest.
Alert = TypedDict(
    "Alert",
    {
        "kind": str,
        "site": str | None,
        "class": str | None,
        "starts": date,
        "ends": date,
        "peak": date,
        "images": int,
        "value": float,
        "usual": float,
        "strength": float,
        "fraction": float | None,
        "per_ml": float | None,
        "summary": str,
        "examples": list[str],
        "first_seen": date | None,
        "level": str | None,
        "nearest_class": str | None,
        "instrument": str | None,
        "alert_id": str,
        "bank": str,
        "instrument_changes": str,
        "raised": datetime,
        "ongoing": bool,
        "state": str | None,
        "note": str | None,
    },
    total=False,
)


def alert_of(episode: Episode, site: str | None, days: Sequence[Day]) -> Alert:
    """`days` count what the episode is about. They give its fraction and concentration at the peak."""
    peak = next((day for day in days if day.day == episode.peak), Day(episode.peak, 0, 0))
    return {
        "kind": episode.kind,
        "starts": episode.starts,
        "ends": episode.ends,
        "peak": episode.peak,
        "value": episode.value,
        "usual": episode.usual,
        "strength": episode.strength,
        "summary": episode.summary,
        "images": episode.images,
        "examples": list(episode.examples),
        "site": site,
        "level": episode.level,
        "class": episode.taxon,
        "fraction": peak.count / peak.images if peak.images else None,
        "per_ml": peak.per_ml,
    }


def overlap(one: Alert, other: Alert) -> bool:
    same = (one["kind"], one["site"], one["class"]) == (other["kind"], other["site"], other["class"])
    if one["kind"] == "group":  # several newcomers can come at once
        same = same and bool({*one["examples"]} & {*other["examples"]})
    if one["kind"] == "silence":  # another can start on the day on which one ends
        return same and one["starts"] == other["starts"]
    return same and one["starts"] <= other["ends"] and other["starts"] <= one["ends"]


def covers(earlier: Alert, row: Alert) -> bool:
    """Whether somebody who knows of `earlier` knows of `row`. A bloom that has climbed a level, or tenfold, is news."""
    if row["kind"] == "watch" and earlier["value"] and row["value"] > earlier["value"]:
        return overlap(row, earlier) and row["usual"] <= earlier["usual"] and row["value"] < 10 * earlier["value"]
    return overlap(row, earlier)


def most_urgent_first(rows: Sequence[Alert]) -> list[Alert]:
    return sorted(rows, key=lambda row: (row["state"] != "dismissed", bool(row["ongoing"]), row["ends"]), reverse=True)
