"""The rate and watch rules on another classifier's predictions. Nothing of it is stored."""

from dataclasses import replace

from planktonray.pipeline.alerts.rows import Alert
from planktonray.pipeline.alerts.stage import Rules, population_series, rate_rows
from planktonray.pipeline.alerts.watch import warn_of_unmonitored, watch_rows
from planktonray.records import ANOMALY
from planktonray.store.manifest import BankRecord, Manifest, prediction_files
from planktonray.store.sql.concentrations import samples_sql
from planktonray.store.sql.corrections import corrected_bins, corrected_counts
from planktonray.store.sql.database import connect, no_rows
from planktonray.store.sql.rollups import daily_sql
from planktonray.store.storage import Store


def prediction_alerts(store: Store, manifest: Manifest, name: str) -> tuple[list[Alert], list[str]]:
    """Also the watched classes that never occur among them."""
    with connect(store) as db:
        rows = db.scan("predictions", prediction_files(manifest, name))
        counts = db.create(f"""FROM {no_rows("counts")} UNION ALL BY NAME
            SELECT bin_id, time, instrument, class, count(*) AS images, count(*) AS predicted, true AS raw
            FROM {rows} GROUP BY ALL""")
        classes = db.table(f"SELECT DISTINCT class FROM {counts} WHERE class <> '{ANOMALY}'")["class"].to_pylist()
        as_bank = replace(
            manifest, banks={name: BankRecord("", "", {}, classes, "", "", {}, [], "")}, current_bank=name
        )
        bins, corrections = db.stored(manifest, "bins"), db.stored(manifest, "corrections")
        series = population_series(db, daily_sql(as_bank, bins, str(counts), corrections), [ANOMALY])
        corrected = corrected_bins(bins, corrections), corrected_counts(str(counts), corrections)
        found = rate_rows(series[ANOMALY], Rules(**manifest.options.get("alerts", {})))
        found += watch_rows(db, as_bank, samples_sql(as_bank, *corrected, no_rows("files")))
    return sorted((row | {"bank": name} for row in found), key=lambda row: row["starts"]), warn_of_unmonitored(as_bank)
