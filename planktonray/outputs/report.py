"""The report: one HTML file that needs no network."""

from collections.abc import Mapping, Sequence

from planktonray.log import log
from planktonray.outputs import charts
from planktonray.outputs.contact_sheets import sheets_for, thumbnails
from planktonray.outputs.provenance import methods_text, quality, unscored
from planktonray.outputs.templating import chart_library, environment
from planktonray.pipeline.alerts.rows import Alert, most_urgent_first
from planktonray.pipeline.alerts.watch import standings
from planktonray.pipeline.pixels import Archive
from planktonray.records import ANOMALY, Row
from planktonray.store.manifest import Manifest
from planktonray.store.settled import digest_of
from planktonray.store.sql.database import Database, connect
from planktonray.store.sql.groups import group_order
from planktonray.store.sql.status import rejects, summarise
from planktonray.store.sql.views import define_views, view_sql
from planktonray.store.storage import Store, new_id
from planktonray.store.writer import now

_SHOWN_GROUPS = 400


def render_report(store: Store, manifest: Manifest, moved_to: Sequence[str] = (), dashboard: str | None = None) -> str:
    bank = manifest.current_bank or ""
    episodes = most_urgent_first(store.read_all(manifest, "alerts", bank).to_pylist())
    with connect(store) as db:
        define_views(db, manifest, "populations", "alerts", "abundances", "groups")
        if not bank:
            db.define(
                populations=str(
                    db.create(f"FROM {charts.groups_as_classes(view_sql(db, manifest, 'group_populations'))}")
                )
            )
        sheets, colours = sheets_for(db, manifest, bank, episodes) if episodes else {}, charts.class_colours(db)
        content: Row = quality(db, manifest) | {
            "sites": [site | _of_site(db, site, colours, episodes, bool(bank)) for site in charts.sites(db)],
            "standings": list(standings(db, manifest)),
            "earlier": db.rows("FROM alerts WHERE bank <> $bank ORDER BY starts DESC LIMIT 200", bank=bank),
            "groups": db.rows(f"FROM groups ORDER BY {group_order(manifest)} LIMIT {_SHOWN_GROUPS}"),
            "rejects": rejects(store, manifest),
            "methods": methods_text(db, manifest),
        }
    shown = {image_id for group in sheets.values() for sheet in group for image_id in (*sheet.ids, *sheet.exemplars)}
    shown |= {image_id for group in content["groups"] for image_id in group["examples"]}
    pictures, errors = thumbnails(archive := Archive(store, manifest, moved_to), shown)
    missing = None
    if errors:
        missing = (
            f"{len(errors):,} images could not be read back ({errors[0]}). "
            "If their source has moved, give its new place with --archive."
        )
        log.warning(missing)
    return (
        environment()
        .get_template("report.html")
        .render(
            **content,
            status=summarise(store, manifest),
            unscored=unscored(manifest),
            episodes=episodes,
            sheets=sheets,
            pictures=pictures,
            missing=missing,
            links=archive.links(shown, dashboard),
            chart_library=chart_library().read_text("utf-8"),
            identity=digest_of(store.location),
            written=now(),
            nonce=new_id(),
        )
    )


def _of_site(db: Database, site: Row, colours: Mapping[str, str], episodes: Sequence[Alert], has_bank: bool) -> Row:
    series = charts.read_series(db, site, site["measure"])
    classes = db.rows(
        """SELECT class, sum(images)::BIGINT AS images, sum(per_ml * ml_analyzed) / sum(ml_analyzed) AS per_ml,
                  arg_max(per_ml, day) AS latest, avg(carbon_ug_per_l) AS carbon
           FROM populations WHERE site IS NOT DISTINCT FROM $site GROUP BY ALL ORDER BY images DESC, class""",
        site=site["site"],
    )
    rate = charts.read_series(db, site, "fraction", ANOMALY)
    return {
        "overview": charts.overview(series, colours, episodes),
        "rate": charts.line_chart(rate, colours, episodes) if has_bank else None,
        "each": charts.line_chart(series, colours, episodes, charts.audit_intervals(db, site["site"])),
        "classes": classes if has_bank else [],
    }
