"""Running the rule for sites that have stopped delivering."""

from collections.abc import Sequence

from planktonray.monitor.silence import ARCHIVED, RECENT_BINS, silence
from planktonray.pipeline.alerts.rows import Alert, alert_of
from planktonray.store.manifest import Manifest
from planktonray.store.sql.database import connect
from planktonray.store.sql.views import view_sql
from planktonray.store.storage import Store
from planktonray.store.writer import now


def silent_sites(store: Store, manifest: Manifest) -> list[Alert]:
    """A bin that failed is no delivery, bottles are no series, and an instrument that has moved on is not silent."""
    years = {file.year for file in manifest.select("bins") if (file.last or "") > (now() - 2 * ARCHIVED).isoformat()}
    if not years:
        return []
    with connect(store) as db:
        sites = db.rows(f"""
            SELECT site, list_sort(max(time, {RECENT_BINS})) AS times FROM (
                SELECT *, max(time) OVER (PARTITION BY instrument) AS last_anywhere
                FROM {view_sql(db, manifest, "bins", years)} WHERE status IN ('done', 'empty'))
            WHERE environmental AND NOT discrete
            GROUP BY site HAVING arg_max(last_anywhere, time) = max(time) ORDER BY site""")
    return [alert_of(episode, row["site"], []) for row in sites if (episode := silence(row["times"], now()))]


def with_earlier_silences(current: Sequence[Alert], stored: Sequence[Alert]) -> list[Alert]:
    """Those that are over stay on record."""
    keys = {(row["site"], row["starts"]) for row in current}
    over = [row for row in stored if row["kind"] == "silence" and (row["site"], row["starts"]) not in keys]
    return [*(row | {"ongoing": False} for row in over), *(row | {"ongoing": True} for row in current)]
