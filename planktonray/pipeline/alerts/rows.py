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
        "instrument": str | None,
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
        "nearest_class": str | None,
        "alert_id": str,
        "bank": str,
        "instrument_changes": str,
        "raised": datetime,
        "announced": bool,
    },
    total=False,
)


def alert_of(episode: Episode, instrument: str | None, days: Sequence[Day]) -> Alert:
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
        "instrument": instrument,
        "class": episode.taxon,
        "fraction": peak.count / peak.images if peak.images else None,
        "per_ml": peak.per_ml,
    }


def overlap(one: Alert, other: Alert) -> bool:
    same = (one["kind"], one["instrument"], one["class"]) == (other["kind"], other["instrument"], other["class"])
    if one["kind"] == "group":  # several newcomers can come at once
        same = same and bool({*one["examples"]} & {*other["examples"]})
    return same and one["starts"] <= other["ends"] and other["starts"] <= one["ends"]
