"""Which episodes the user has not been shown."""

from collections.abc import Collection, Sequence
from datetime import date, timedelta

from planktonray.monitor.episodes import LONGEST_PAUSE_DAYS
from planktonray.pipeline.alerts.rows import Alert, overlap
from planktonray.store.manifest import Manifest
from planktonray.store.schemas import rows_to_table
from planktonray.store.storage import Store
from planktonray.store.writer import Writer

Key = tuple[str | None, date]  # instrument and day


def new_alerts(store: Store, manifest: Manifest) -> list[Alert]:
    """The current bank's episodes that have not been shown, under any bank."""
    stored = store.read_all(manifest, "alerts").to_pylist()
    shown = [row for row in stored if row.pop("announced")] + store.read_all(manifest, "shown_alerts").to_pylist()
    own = (row for row in stored if row["bank"] == (manifest.current_bank or ""))
    return [row for row in own if not any(overlap(row, old) for old in shown)]


def mark_shown(writer: Writer, alerts: Sequence[Alert]) -> None:
    """`shown_alerts` remembers them even if their bank is removed or their rule is changed."""
    ids = {row["alert_id"] for row in alerts}
    writer.put("shown_alerts", rows_to_table("shown_alerts", [*writer.read("shown_alerts").to_pylist(), *alerts]))
    for bank in {row["bank"] for row in alerts}:
        rows = writer.read("alerts", bank).to_pylist()
        marked = (row | {"announced": row["announced"] or row["alert_id"] in ids} for row in rows)
        writer.put("alerts", rows_to_table("alerts", marked), bank)


def days_judged_by_others(writer: Writer, bank: str) -> set[Key]:
    """The days that other banks have judged and this one has not, less the last few, which are still news."""
    files = writer.manifest.select("day_summaries")
    own, others = (
        {
            (row["instrument"], row["day"])
            for row in writer.store.read("day_summaries", part, ["instrument", "day"]).to_pylist()
        }
        for part in ([f for f in files if f.owner == bank], [f for f in files if f.owner != bank])
    )
    latest = dict(sorted(others, key=lambda key: key[1]))  # by instrument
    return {key for key in others - own if latest[key[0]] - key[1] > timedelta(days=LONGEST_PAUSE_DAYS)}


def is_old_news(row: Alert, judged: Collection[Key], stored: Sequence[Alert]) -> bool:
    """Of an episode that a bank has just found. `stored` are those of all banks."""
    overlapping = [old["announced"] for old in stored if overlap(row, old)]
    if overlapping:  # the same event keeps its state
        return any(overlapping)
    return (row["instrument"], row["ends"]) in judged
