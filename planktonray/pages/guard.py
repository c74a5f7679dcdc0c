"""Who may use the pages: a browser that has the token, on this machine or at the end of a tunnel."""

import re
from secrets import compare_digest

from flask import Flask, abort, redirect, request
from werkzeug import Response

_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")  # a tunnel may use any port
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
    "frame-ancestors 'none'; base-uri 'none'; form-action 'self'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def add_guard(app: Flask, token: str, cookie: str) -> None:
    def is_token(text: str) -> bool:
        return compare_digest(text.encode(), token.encode())

    @app.before_request
    def check() -> Response | None:
        if not _LOOPBACK.fullmatch(request.headers.get("Host", "")):  # else another site's name could lead here
            abort(403, "The pages answer only to localhost.")
        if request.path == "/" and is_token(request.args.get("token", "")):
            response = redirect("/")  # which takes the token out of the address bar
            response.set_cookie(cookie, token, httponly=True, samesite="Lax")
            return response
        origin, own = request.headers.get("Origin"), f"http://{request.headers['Host']}"
        is_foreign = (
            request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin") and request.path != "/"
        )
        if is_foreign or origin not in (None, own):
            abort(403, "Another site may not use these pages.")
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if is_token(bearer):
            return None
        if not is_token(request.cookies.get(cookie, "")):
            abort(403, "Open the address that `planktonray review` printed. It changes with each start.")
        if request.method not in ("GET", "HEAD") and origin is None:
            abort(403, "The request does not say where it comes from.")
        return None

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")  # so that Back shows the verdicts as they are now
        return response
