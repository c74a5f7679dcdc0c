"""The report: one HTML file that needs no network."""

from collections.abc import Sequence

from planktonray.log import log
from planktonray.outputs.charts import KIND_COLOURS, timeline
from planktonray.outputs.contact_sheets import sheets_for, thumbnails
from planktonray.pipeline.alerts.rows import Alert
from planktonray.pipeline.pixels import Archive
from planktonray.records import ANOMALY, Row
from planktonray.store.manifest import Manifest
from planktonray.store.sql.database import Database, connect
from planktonray.store.sql.status import summarise
from planktonray.store.sql.views import define_views, view_sql
from planktonray.store.storage import Store, new_id
from planktonray.store.writer import now

_NAMED_CLASSES, _SHOWN_REJECTS, _SHOWN_GROUPS, _DAILY_UP_TO = 8, 200, 400, 800


def render_report(store: Store, manifest: Manifest, moved_to: Sequence[str] = (), dashboard: str | None = None) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    bank = manifest.current_bank or ""
    with connect(store) as db:
        define_views(db, manifest, "populations", "alerts", "evaluations", "rejects", "groups")
        if not bank:
            db.define(populations=_groups_as_classes(db, manifest))
        newest_first = "FROM alerts WHERE bank = $bank ORDER BY starts DESC, kind, alert_id"
        episodes: list[Alert] = db.table(newest_first, bank=bank).to_pylist()
        sheets = sheets_for(db, manifest, bank, episodes) if episodes else {}
        instruments = db.rows(f"""
            SELECT instrument, min(day) AS first, max(day) AS last, count(DISTINCT day) AS days, sum(images) AS images,
                   coalesce(sum(images) FILTER (class = '{ANOMALY}'), 0) AS anomalies,
                   count(per_ml) > count(*) / 2 AS measured
            FROM populations GROUP BY ALL ORDER BY last DESC, instrument""")
        content = {
            "instruments": [row | {"chart": _chart(db, row, episodes)} for row in instruments],
            "earlier": db.rows("FROM alerts WHERE bank <> $bank ORDER BY starts DESC LIMIT 200", bank=bank),
            "per_class": _latest_evaluation(db, manifest, "test_year IS NULL"),
            "across_years": _latest_evaluation(db, manifest, "test_year IS NOT NULL AND class IS NULL"),
            "groups": db.rows(
                f"FROM groups ORDER BY {'covered,' if bank else ''} images DESC, group_id LIMIT {_SHOWN_GROUPS}"
            ),
            "rejects": db.rows(f"FROM rejects ORDER BY failed DESC, source LIMIT {_SHOWN_REJECTS}"),
        }
    shown = {image_id for group in sheets.values() for sheet in group for image_id in (*sheet.ids, *sheet.exemplars)}
    shown |= {image_id for group in content["groups"] for image_id in group["examples"]}
    pictures, errors = thumbnails(Archive(store, manifest, moved_to), shown)
    missing = None
    if errors:
        missing = (
            f"{len(errors):,} images could not be read back ({errors[0]}). "
            "If their source has moved, give its new place with --archive."
        )
        log.warning(missing)
    templates = Environment(
        loader=PackageLoader("planktonray.outputs"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["number"] = lambda value, form=",": "" if value is None else format(value, form)
    return templates.get_template("report.html").render(
        **content,
        status=summarise(store, manifest),
        episodes=episodes,
        sheets=sheets,
        pictures=pictures,
        missing=missing,
        dashboard=dashboard and dashboard.rstrip("/"),
        colours=KIND_COLOURS,
        written=now(),
        nonce=new_id(),
    )


def _groups_as_classes(db: Database, manifest: Manifest) -> str:
    rows = view_sql(db, manifest, "group_populations")
    return str(db.create(f"SELECT *, 'group ' || group_id AS class, NULL::DOUBLE AS fraction FROM {rows}"))


def _chart(db: Database, instrument: Row, episodes: list[Alert]) -> str:
    name, own = instrument["instrument"], "FROM populations WHERE instrument IS NOT DISTINCT FROM $name"
    rates = db.table(f"SELECT day, fraction {own} AND class = '{ANOMALY}' ORDER BY day", name=name)
    period = "week" if instrument["days"] > _DAILY_UP_TO else "day"
    value = "sum(per_ml * ml_analyzed) / sum(ml_analyzed)" if instrument["measured"] else "avg(images)"
    populations = db.table(
        f"""
        WITH periods AS (SELECT date_trunc('{period}', day)::DATE AS day, class, {value} AS value {own} GROUP BY ALL),
        ranks AS (
            SELECT class, if(class = '{ANOMALY}', {_NAMED_CLASSES} + 1,
                least({_NAMED_CLASSES},
                      row_number() OVER (ORDER BY class = '{ANOMALY}', sum(value) DESC, class) - 1)) AS rank
            FROM periods GROUP BY class)
        SELECT day, rank, if(rank = {_NAMED_CLASSES}, 'others', class) AS class, sum(value) AS value
        FROM periods JOIN ranks USING (class) WHERE value IS NOT NULL GROUP BY ALL""",
        name=name,
    )
    unit = ("images per mL" if instrument["measured"] else "images a day") + (", by week" if period == "week" else "")
    return timeline(rates, populations, [episode for episode in episodes if episode["instrument"] == name], unit)


def _latest_evaluation(db: Database, manifest: Manifest, condition: str) -> list[Row]:
    """The latest one with the current bank's features and detector, else the latest of all."""
    bank = manifest.banks.get(manifest.current_bank or "")
    return db.rows(
        f"""FROM evaluations WHERE split = 'test' AND {condition}
            QUALIFY rank() OVER (ORDER BY (feature_set = $features AND detector = $detector) DESC, time DESC) = 1
            ORDER BY length(train_years), train_years, test_year, class NULLS LAST""",
        features=bank.feature_set if bank else "",
        detector=bank.settings["detector"] if bank else "",
    )
