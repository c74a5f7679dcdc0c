"""The pages that only read."""

from flask import Blueprint, Response, request

from planktonray.errors import InputError
from planktonray.outputs.contact_sheets import kept_or_read
from planktonray.outputs.provenance import methods_text, quality, unscored
from planktonray.pages import one_image, summaries
from planktonray.pages.context import render, snapshot, state
from planktonray.pages.gallery import ORDERS, PAGE_SIZES, choose_images, read_choice
from planktonray.pipeline.alerts.stage import alerts_are_current
from planktonray.pipeline.alerts.watch import standings
from planktonray.pipeline.pixels import Archive
from planktonray.sources.files.images import encode_png
from planktonray.store.sql.database import connect
from planktonray.store.sql.status import rejects, summarise
from planktonray.store.sql.views import view_sql

routes = Blueprint("pages", __name__)
_GROUPS_A_PAGE, _EPISODES_A_PAGE, _AUDITED_AT_ONCE = 12, 20, 24


def _page_of(rows: list, size: int) -> dict:
    page = max(1, request.args.get("page", 1, int))
    return {"rows": rows[(page - 1) * size : page * size], "page": page, "has_more": len(rows) > page * size}


@routes.get("/")
def home() -> str:
    return render("home.html", target="/series" if snapshot().manifest.current_bank else "/groups")


@routes.get("/images")
def images() -> str:
    choice = read_choice(request.args, snapshot())
    rows, sites = choose_images(snapshot(), choice), _site_names()
    shown = {"rows": rows[: choice.size], "page": choice.page, "has_more": len(rows) > choice.size}
    return render("images.html", choice=choice, orders=ORDERS, sizes=PAGE_SIZES, sites=sites, **shown)


def _site_names() -> list[str]:
    manifest = snapshot().manifest

    def make() -> list[str]:
        with connect(state().store) as db:
            return db.table(f"SELECT DISTINCT site FROM {view_sql(db, manifest, 'bins')} ORDER BY site")[
                "site"
            ].to_pylist()

    return state().remembered("site names", manifest.only("bins", "corrections").files, make)


@routes.get("/image")
def image() -> str:
    """`blind` leaves out whatever could sway an audit."""
    found, blind = one_image.facts(snapshot(), request.args["id"]), "blind" in request.args
    classes = [] if blind else one_image.likeliest(state(), snapshot(), found)
    links = Archive(state().store, snapshot().manifest).links([found["image_id"]], state().dashboard)
    return render("image.html", image=found, classes=classes, blind=blind, link=links.get(found["image_id"]))


@routes.get("/look-alikes")
def look_alikes() -> str:
    return render("look_alikes.html", rows=one_image.look_alikes(snapshot(), request.args["id"]))


@routes.get("/image.png")
def png() -> Response:
    ((_, pixels),) = kept_or_read(Archive(state().store, snapshot().manifest, state().moved_to), [request.args["id"]])
    if isinstance(pixels, Exception):
        return Response(f"It cannot be read: {pixels}", 404, mimetype="text/plain")
    return Response(encode_png(pixels), mimetype="image/png")


@routes.get("/groups")
def groups() -> str:
    every, names = summaries.groups(state(), snapshot().manifest), snapshot().group_names
    named = [row for row in every if str(row["group_id"]) in names]
    rows = [row for row in every if str(row["group_id"]) not in names] if request.args.get("unnamed") else every
    share = sum(row["images"] for row in named) / max(1, sum(row["images"] for row in every))
    return render("groups.html", count=len(every), named=len(named), share=share, **_page_of(rows, _GROUPS_A_PAGE))


@routes.get("/classes")
def classes() -> str:
    with connect(state().store) as db:
        return render("classes.html", rows=summaries.classes(db, snapshot()))


@routes.get("/audits")
def audits() -> str:
    manifest = snapshot().manifest
    with connect(state().store) as db:
        verdicts = {
            name: [row["verdict"] for row in summaries.audit_images(db, snapshot(), name)] for name in manifest.audits
        }
    results = state().store.read_all(manifest, "abundances").to_pylist()
    sites = _site_names()
    return render("audits.html", verdicts=verdicts, results=results, sites=sites)


@routes.get("/audits/<name>")
def audit(name: str) -> str:
    if name not in snapshot().manifest.audits:
        raise InputError(f"There is no audit {name}.")
    with connect(state().store) as db:
        rows = summaries.audit_images(db, snapshot(), name)
    left = [row for row in rows if not row["verdict"]]
    return render("audit.html", name=name, rows=left[:_AUDITED_AT_ONCE], done=len(rows) - len(left), count=len(rows))


@routes.get("/retrain")
def retrain() -> str:
    manifest = snapshot().manifest
    newest = next(reversed(manifest.banks), None)
    rows = state().store.read_all(manifest, "comparisons", newest or "").to_pylist()
    is_open = rows and newest != manifest.current_bank and rows[0]["against"] == manifest.current_bank
    return render("retrain.html", candidate=newest if is_open else None, rows=rows)


@routes.get("/alerts")
def alerts() -> str:
    store, manifest = state().store, snapshot().manifest
    with connect(store) as db:
        inputs = manifest.only("counts", "bins", "corrections").files, repr(manifest.options), manifest.current_bank
        watched = state().remembered("standings", inputs, lambda: list(standings(db, manifest)))
    return render(
        "alerts.html",
        standings=watched,
        is_current=alerts_are_current(store, manifest),
        unscored=unscored(manifest),
        **_page_of(snapshot().episodes, _EPISODES_A_PAGE),
    )


@routes.get("/health")
def health() -> str:
    store, manifest = state().store, snapshot().manifest
    with connect(store) as db:
        content = quality(db, manifest) | {"methods": methods_text(db, manifest), "rejects": rejects(store, manifest)}
    return render("health.html", status=summarise(store, manifest), unscored=unscored(manifest), **content)
