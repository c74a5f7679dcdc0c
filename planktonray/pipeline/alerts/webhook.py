"""Posting news to a webhook. Its URL is a secret, so it comes from the environment and is never shown or stored."""

import html
import json
import os
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.request import HTTPRedirectHandler, Request, build_opener

from planktonray.errors import InputError
from planktonray.log import log
from planktonray.pipeline.alerts.news import WEBHOOK, mark_shown, new_alerts
from planktonray.pipeline.alerts.rows import Alert
from planktonray.store.writer import Writer

VARIABLE = "PLANKTONRAY_WEBHOOK"
_TIMEOUT = 15  # seconds


class _NoRedirects(HTTPRedirectHandler):
    """Following one would drop the body, and count as delivered."""

    def redirect_request(self, *arguments: Any) -> None:
        return None


def webhook_url() -> str | None:
    url = os.environ.get(VARIABLE, "").strip()
    if url and not url.startswith(("https://", "http://")):
        raise InputError(f"{VARIABLE} must start with https:// or http://.")
    return url or None


def post_news(writer: Writer) -> None:
    """What is not delivered now is posted by the next run."""
    if not (url := webhook_url()):
        return
    if not writer.manifest.options.get("webhook_started"):  # a new channel is not sent the years before
        unseen = {row["alert_id"] for row in new_alerts(writer.store, writer.manifest)}
        every = new_alerts(writer.store, writer.manifest, WEBHOOK)
        mark_shown(writer, [row for row in every if not row["ongoing"] and row["alert_id"] not in unseen], WEBHOOK)
        writer.keep_option("webhook_started", True)
    news, delivered = new_alerts(writer.store, writer.manifest, WEBHOOK), list[Alert]()
    try:
        for row in sorted(news, key=lambda row: row["ends"], reverse=True):
            if fault := _post(url, row):
                log.warning(
                    f"The webhook failed ({fault}). {len(news) - len(delivered):,} alerts wait for the next run."
                )
                break
            delivered.append(row)
    finally:
        mark_shown(writer, delivered, WEBHOOK)
        writer.commit()


def _post(url: str, row: Alert) -> str | None:
    """What went wrong, in words that cannot hold the URL."""
    # Chat services take <, > and & for mentions and links.
    text = html.escape(
        f"{row['site'] or 'planktonray'}, {row['starts']} to {row['ends']}: {row['summary']}", quote=False
    )
    body = json.dumps({"text": text, **row}, default=str).encode()
    try:
        request = Request(url, body, {"Content-Type": "application/json", "User-Agent": "planktonray"})
        build_opener(_NoRedirects).open(request, timeout=_TIMEOUT).close()
    except HTTPError as error:
        return f"status {error.code}"
    except (OSError, HTTPException, ValueError) as error:
        return type(getattr(error, "reason", error)).__name__
    return None
