"""The application, and serving it."""

import logging
import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from flask import Flask, Response, jsonify, request, send_file
from waitress.server import create_server
from werkzeug.exceptions import HTTPException

from planktonray.errors import InputError, PlanktonrayError
from planktonray.outputs.templating import chart_library, environment
from planktonray.pages import actions, routes, series, summaries
from planktonray.pages.guard import add_guard
from planktonray.pages.jobs import Jobs
from planktonray.pages.state import ServerState
from planktonray.store.settled import digest_of
from planktonray.store.storage import Store

_LARGEST_REQUEST, _THREADS = 2**23, 6
_ASSETS = {"shared.css": "text/css", "pages.css": "text/css"}
_ASSETS |= dict.fromkeys(("charts.js", "pages.js", "selection.js", "series.js"), "text/javascript")


@dataclass(frozen=True)
class Serving:
    port: int
    token: str | None
    moved_to: Sequence[str]
    dashboard: str | None
    address: str | None


def make_app(state: ServerState, jobs: Jobs, token: str) -> Flask:
    app, templates = Flask(__name__, static_folder=None), environment("planktonray.pages")
    app.extensions |= {"state": state, "jobs": jobs, "templates": templates}
    # Cookies know no ports, so each server needs a name of its own.
    add_guard(app, token, f"planktonray-{digest_of(state.store.location)}")
    for module in (routes, series, actions):
        app.register_blueprint(module.routes)

    @app.get(f"/<any({', '.join(map(repr, _ASSETS))}):name>")
    def asset(name: str) -> Response:
        return Response(templates.get_template(name).render(), mimetype=_ASSETS[name])

    @app.get("/plotly.js")
    def library() -> Response:
        return send_file(str(chart_library()), max_age=86400)

    @app.get("/favicon.ico")
    def icon() -> Response:
        return Response(status=204)

    @app.errorhandler(PlanktonrayError)
    @app.errorhandler(HTTPException)
    @app.errorhandler(RecursionError)
    def explain(error: Exception) -> tuple[Response | str, int]:
        text, status = str(error), 400 if isinstance(error, InputError | RecursionError) else 503
        if isinstance(error, HTTPException):
            text, status = str(error.description), error.code or 500
        if request.path.startswith("/api/"):
            return jsonify(error=text), status
        return templates.get_template("error.html").render(text=text), status

    return app


@contextmanager
def serving(store: Store, settings: Serving) -> Iterator[str]:
    """Serves for the length of the block, which is given the address to open."""
    state, jobs = ServerState(store, settings.moved_to, settings.dashboard), Jobs(store, settings.address)
    token = settings.token or secrets.token_urlsafe(24)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    try:
        server: Any = create_server(
            make_app(state, jobs, token),
            host="127.0.0.1",
            port=settings.port,
            threads=_THREADS,
            max_request_body_size=_LARGEST_REQUEST,
        )
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {settings.port}: {error.strerror}. Choose another with --port."
        ) from None
    for work in (lambda: _serve(server), state.keep_committing):
        threading.Thread(target=work, daemon=True).start()
    (preparing := threading.Thread(target=_prepare, args=(state,), daemon=True)).start()
    try:
        yield f"http://127.0.0.1:{server.effective_port}/?token={quote(token)}"
    finally:
        server.close()
        jobs.stop()
        state.close()
        preparing.join()  # Python must not exit under a running query


def _serve(server: Any) -> None:
    with suppress(OSError, ValueError):  # which closing it from another thread causes
        server.run()


def _prepare(state: ServerState) -> None:
    """These read every grouped image, once."""
    with suppress(PlanktonrayError):
        summaries.groups(state, state.snapshot().manifest)
        summaries.group_populations(state, state.snapshot().manifest)
