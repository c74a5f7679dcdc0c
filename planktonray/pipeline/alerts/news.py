"""Which episodes the scheduler and the webhook have not been told of. Each has a memory of its own."""

from collections.abc import Collection, Sequence
from datetime import date, timedelta

from planktonray.monitor.episodes import LONGEST_PAUSE_DAYS
from planktonray.pipeline.alerts.rows import Alert, covers, overlap
from planktonray.store.manifest import Manifest
from planktonray.store.schemas import rows_to_table
from planktonray.store.storage import Store
from planktonray.store.writer import Writer

Key = tuple[str | None, date]  # site and day
SCHEDULER, WEBHOOK = None, "webhook"


def new_alerts(
    store: Store, manifest: Manifest, channel: str | None = SCHEDULER, bank: str | None = None
) -> list[Alert]:
    """A bank's episodes that nobody has answered and that this channel has not had, under any bank."""
    shown = [row for row in store.read_all(manifest, "shown_alerts").to_pylist() if row["channel"] == channel]
    own = store.read_all(manifest, "alerts", (manifest.current_bank or "") if bank is None else bank).to_pylist()
    return [row for row in own if not row["state"] and not any(covers(old, row) for old in shown)]


def mark_shown(writer: Writer, alerts: Sequence[Alert], channel: str | None = SCHEDULER) -> None:
    """They are remembered even if their bank is removed or their rule is changed."""
    if alerts:
        rows = [*writer.read("shown_alerts").to_pylist(), *({**row, "channel": channel} for row in alerts)]
        writer.put("shown_alerts", rows_to_table("shown_alerts", rows))


def days_judged_by_others(writer: Writer, bank: str) -> set[Key]:
    """The days that other banks have judged and this one has not, less the last few, which are still news."""
    files = writer.manifest.select("day_summaries")
    if not any(file.owner != bank for file in files):
        return set()
    own, others = (
        {(row["site"], row["day"]) for row in writer.store.read("day_summaries", part, ["site", "day"]).to_pylist()}
        for part in ([f for f in files if f.owner == bank], [f for f in files if f.owner != bank])
    )
    latest = dict(sorted(others, key=lambda key: key[1]))  # by site
    return {key for key in others - own if latest[key[0]] - key[1] > timedelta(days=LONGEST_PAUSE_DAYS)}


def pass_over_old_news(writer: Writer, found: Sequence[Alert], judged: Collection[Key]) -> None:
    """Of the episodes that a bank has just found. One that is still news under another bank stays so."""
    old = [row for row in found if (row["site"], row["ends"]) in judged]
    banks = {file.owner for file in writer.manifest.select("alerts")}
    for channel in (SCHEDULER, WEBHOOK) if old else ():
        waiting = [row for bank in banks for row in new_alerts(writer.store, writer.manifest, channel, bank)]
        mark_shown(writer, [row for row in old if not any(overlap(row, other) for other in waiting)], channel)
