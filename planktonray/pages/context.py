"""What every request has at hand."""

from typing import Any
from urllib.parse import urlencode

from flask import current_app, g, request

from planktonray.pages.jobs import Jobs
from planktonray.pages.state import ServerState, Snapshot


def state() -> ServerState:
    return current_app.extensions["state"]


def jobs() -> Jobs:
    return current_app.extensions["jobs"]


def snapshot() -> Snapshot:
    if "snapshot" not in g:
        g.snapshot = state().snapshot()
    return g.snapshot


def render(template: str, **content: Any) -> str:
    def here(**changed: Any) -> str:
        """This page's address with some of its arguments changed."""
        arguments = {key: value for key, value in (request.args.to_dict() | changed).items() if value}
        return f"{request.path}?{urlencode(arguments)}"

    shared = {"snapshot": snapshot(), "path": request.path, "given": request.args, "here": here, "job": jobs().status()}
    return current_app.extensions["templates"].get_template(template).render(**shared, **content)
