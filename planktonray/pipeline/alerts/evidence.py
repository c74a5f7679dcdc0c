"""What an episode keeps so that it can be judged: example images and the instrument's state."""

from collections.abc import Iterator, Mapping
from dataclasses import fields
from datetime import date, timedelta

import pyarrow as pa

from planktonray.log import log
from planktonray.monitor.instrument import InstrumentState, instrument_changes
from planktonray.pipeline.alerts.rows import Alert
from planktonray.pipeline.pixels import Archive
from planktonray.records import ANOMALY
from planktonray.sources.files.images import encode_png
from planktonray.store.manifest import Manifest
from planktonray.store.schemas import rows_to_table
from planktonray.store.sql.database import Database, connect
from planktonray.store.sql.views import scores_between, view_sql
from planktonray.store.writer import Writer

_KEPT_EXAMPLES, _EXAMPLE_BINS = 36, 12
_STATE = ", ".join(field.name for field in fields(InstrumentState))
_COMPARED_DAYS = 14  # sampled ones, before the episode


def episode_images(db: Database, manifest: Manifest, episode: Alert, count: int) -> list[str]:
    """A sample of the images that the episode is about, from the few bins that hold most of them."""
    db.define(during=scores_between(db, manifest, episode["bank"], episode["starts"], episode["ends"]))
    rows = db.table(
        f"""
        WITH about AS (
            SELECT image_id, coalesce(bin_id, '') AS bin FROM during WHERE site IS NOT DISTINCT FROM $site
            AND class = $name
        ), fullest AS (SELECT bin FROM about GROUP BY ALL ORDER BY count(*) DESC, bin LIMIT {_EXAMPLE_BINS})
        SELECT image_id FROM about ORDER BY bin NOT IN (FROM fullest), md5(image_id) LIMIT {count}""",
        site=episode["site"],
        name=episode["class"] or ANOMALY,
    )
    return rows["image_id"].to_pylist()


def add_evidence(
    writer: Writer, rows: list[Alert], stored: list[Alert], changed: Mapping[str | None, date]
) -> Iterator[Alert]:
    """Episodes that lie before each site's first `changed` day keep the evidence that they have."""
    earlier = {(row["alert_id"], row["ends"]): row for row in stored}
    with connect(writer.store) as db:
        every = view_sql(db, writer.manifest, "bins")
        sampled = f"FROM {every} WHERE images > 0 AND status <> 'skipped' AND environmental"
        for row in rows:
            old = earlier.get((row["alert_id"], row["ends"]))
            if old and row["kind"] != "group" and row["ends"] < changed.get(row["site"], date.max):
                instrument, changes = old["instrument"], old["instrument_changes"]
                yield row | {"examples": old["examples"], "instrument": instrument, "instrument_changes": changes}
                continue
            db.execute(f"CREATE TABLE IF NOT EXISTS bins AS {sampled}")
            bins = db.rows(
                f"""SELECT {_STATE}, time < $starts AS before FROM bins WHERE site = $site AND time < $end
                    QUALIFY NOT before
                        OR dense_rank() OVER (PARTITION BY before ORDER BY time::DATE DESC) <= {_COMPARED_DAYS}
                    ORDER BY time""",
                site=row["site"],
                starts=row["starts"],
                end=row["ends"] + timedelta(days=1),
            )
            states: dict[bool, list[InstrumentState]] = {True: [], False: []}
            for one in bins:
                states[one.pop("before")].append(InstrumentState(**one))
            changes = instrument_changes(states[True], states[False])
            examples = row["examples"][:_KEPT_EXAMPLES]
            if not examples and row["images"]:
                examples = episode_images(db, writer.manifest, row, _KEPT_EXAMPLES)
            instrument = "+".join(sorted({state.instrument for state in states[False]})) or row["site"]
            yield row | {"examples": examples, "instrument": instrument, "instrument_changes": changes}


def keep_pixels(writer: Writer, rows: list[Alert]) -> None:
    """An archive may be moved or thinned. An alert's examples must outlast that."""
    kept = writer.read("alert_examples", columns=["image_id"])
    wanted = {image_id for row in rows for image_id in row["examples"]} - set(kept["image_id"].to_pylist())
    unread = []

    def chunks() -> Iterator[pa.Table]:
        for image_id, pixels in Archive(writer.store, writer.manifest).read(wanted) if wanted else ():
            if isinstance(pixels, Exception):
                unread.append(pixels)
            else:
                yield rows_to_table("alert_examples", [{"image_id": image_id, "png": encode_png(pixels)}])

    writer.swap([], writer.store.write("alert_examples", chunks()))
    if unread:
        log.warning(f"{len(unread):,} example images of alerts could not be read from the archive: {unread[0]}")
