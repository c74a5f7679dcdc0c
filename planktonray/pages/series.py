"""The page of series, and its download."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

from flask import Blueprint, Response, request

from planktonray.errors import InputError
from planktonray.outputs import charts
from planktonray.outputs.provenance import unscored
from planktonray.outputs.results import write_result
from planktonray.pages import summaries
from planktonray.pages.context import render, snapshot, state
from planktonray.records import ANOMALY, Row
from planktonray.store.sql.database import Database, connect
from planktonray.store.sql.views import define_views

routes = Blueprint("series", __name__)


def _of_groups() -> bool:
    return bool(request.args.get("group")) or not snapshot().manifest.current_bank


def _wanted() -> str | None:
    return f"group {request.args['group']}" if request.args.get("group") else request.args.get("class") or None


@contextmanager
def _populations() -> Iterator[Database]:
    manifest = snapshot().manifest
    with connect(state().store) as db:
        define_views(db, manifest, "abundances")
        if _of_groups():
            db.define(populations=summaries.group_populations(state(), manifest))
        else:
            define_views(db, manifest, "populations")
        yield db


def _sites_and_colours(db: Database) -> tuple[list[Row], dict[str, str]]:
    inputs = (
        summaries.group_inputs(snapshot().manifest) if _of_groups() else snapshot().manifest.only("populations").files
    )
    return state().remembered(("sites", _of_groups()), inputs, lambda: (charts.sites(db), charts.class_colours(db)))


def _chosen_site(sites: list[Row]) -> Row:
    return next((one for one in sites if (one["site"] or "") == request.args.get("site")), sites[0])


@routes.get("/series")
def page() -> str:
    with _populations() as db:
        sites, colours = _sites_and_colours(db)
        if not sites:
            return render("series.html", site=None, unscored=unscored(snapshot().manifest))
        site, wanted, episodes = _chosen_site(sites), _wanted(), snapshot().episodes
        if (measure := request.args.get("measure") or site["measure"]) not in charts.MEASURES:
            raise InputError(f"The measure is one of {', '.join(charts.MEASURES)}.")
        series, rate = charts.read_series(db, site, measure, wanted), None
        if wanted:
            chart = charts.line_chart(series, colours, episodes, charts.audit_intervals(db, site["site"]))
        else:
            chart = charts.overview(series, colours, episodes)
        if not wanted and not _of_groups():
            rate = charts.line_chart(charts.read_series(db, site, "fraction", ANOMALY), colours, episodes)
    lacking = {"biovolume_um3_per_ml": not site["has_biovolume"], "carbon_ug_per_l": not site["has_carbon"]}
    return render(
        "series.html",
        sites=sites,
        site=site,
        measures={key: words for key, words in charts.MEASURES.items() if not lacking.get(key)},
        measure=measure,
        wanted=wanted,
        of_groups=_of_groups(),
        names=sorted(colours.keys() - {ANOMALY}, key=lambda name: (len(name) if _of_groups() else 0, name.lower())),
        chart=chart,
        rate=rate,
        unscored=unscored(snapshot().manifest),
    )


@routes.get("/series.csv")
def download() -> Response:
    with _populations() as db:
        sites, _ = _sites_and_colours(db)
        rows = db.table(
            """FROM populations WHERE site IS NOT DISTINCT FROM $site AND ($name::VARCHAR IS NULL OR class = $name)
               ORDER BY day, class""",
            site=_chosen_site(sites)["site"] if sites else None,
            name=_wanted(),
        )
    write_result(rows.to_reader(), "csv", text := io.BytesIO())
    return Response(
        text.getvalue(), mimetype="text/csv", headers={"Content-Disposition": "attachment; filename=series.csv"}
    )
