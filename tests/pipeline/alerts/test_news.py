"""Alerts that reach people."""

import json
import threading
from datetime import datetime, timedelta
from unittest import mock

import pytest
from werkzeug import Request, Response
from werkzeug.serving import make_server

import planktonray
from planktonray.pipeline.alerts import silence
from planktonray.store.storage import Store
from planktonray.store.writer import writing
from planktonray.synthetic.raw import write_bin
from tests.support.world import cli, rows, shapes, table

LEVELS = ("class,level,cells per litre,cells per image", "chain,warning,2000,4", "chain,closure,20000,")


def add_chains(lab, day, count, ml=4.5):
    write_bin(lab.archive, datetime(2021, 12, 29, 12) + timedelta(days=day), shapes(count, day, ("chain",)), ml)
    return [(one["kind"], one["level"]) for one in planktonray.run(lab.store).new_alerts if one["kind"] == "watch"]


@pytest.fixture
def webhook(monkeypatch):
    @Request.application
    def receive(request):
        server.posts += [json.loads(request.data)] if server.status == 200 else []
        return Response(status=server.status, headers={"Location": "/elsewhere"})

    server = make_server("127.0.0.1", 0, receive)
    server.posts, server.status, server.log = [], 200, lambda *line: None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("PLANKTONRAY_WEBHOOK", f"http://127.0.0.1:{server.port}/very-secret")
    yield server
    server.shutdown()


def test_a_higher_level_is_news_and_a_note_outlasts_retraining(lab, tmp_path):
    (episode,) = planktonray.alerts(lab.store, watch=table(tmp_path / "watch.csv", *LEVELS)).new
    assert "above the warning level of 2,000 cells per litre" in episode["summary"] and episode["ongoing"]
    assert [cli("alerts", "--store", lab.store, *flag).exit_code for flag in ([], *[["--fail-on-new"]] * 2)] == [
        0,
        4,
        0,
    ]
    with writing(Store(lab.store)):  # as a nightly job does
        cli("alerts", "--store", lab.store, "--acknowledge", episode["alert_id"], "--note", "sampled again")
    planktonray.train(lab.store, accept=0.99)
    assert add_chains(lab, 2, 6) == []
    assert rows(lab.store, "SELECT bank, state, note FROM alerts WHERE kind = 'watch' ORDER BY bank")[-1] == (
        "bank-2",
        "acknowledged",
        "sampled again",
    )
    assert add_chains(lab, 3, 12, ml=1.5) == [("watch", "closure")]
    assert rows(lab.store, "SELECT state FROM alerts WHERE bank = 'bank-2' AND kind = 'watch'") == [(None,)]
    assert add_chains(lab, 4, 12, ml=0.1) == [("watch", "closure")]  # tenfold


def test_a_webhook_gets_each_episode_once_however_often_it_fails(store, webhook, tmp_path, caplog):
    watch = table(tmp_path / "watch.csv", "class,per_ml", "chain,0.1")
    planktonray.alerts(store, watch=watch)
    for webhook.status in (500, 302):
        planktonray.alerts(store, announce=True)
    assert webhook.posts == [] and "status 302" in caplog.text
    webhook.status = 200
    planktonray.run(store), planktonray.run(store)
    assert [(one["kind"], "chain reached" in one["text"]) for one in webhook.posts] == [("watch", True)]
    ours = [record.getMessage() for record in caplog.records if record.name == "planktonray"]
    assert not any("very-secret" in line for line in ours)
    assert not any(b"very-secret" in path.read_bytes() for path in store.rglob("*") if path.is_file())


def test_an_instrument_that_stops_is_news_once(store):
    def news(day):
        with mock.patch.object(silence, "now", lambda: datetime(2022, 1, 3, 13) + timedelta(days=day)):
            return [one["summary"] for one in planktonray.alerts(store, announce=True).new]

    assert [news(day) for day in (2, 4, 5, 900)] == [[], ["No bin has come since 2022-01-03 12:00 UTC."], [], []]
    assert rows(store, "SELECT kind, ongoing FROM alerts") == [("silence", False)]


def test_a_misspelt_watched_class_gets_a_suggestion_and_status_shows_the_rate_rule(lab, tmp_path, caplog):
    planktonray.alerts(lab.store, watch=table(tmp_path / "watch.csv", "class,per_ml", "Penate,1", "star,1"), budget=5)
    misspelt, absent = (record.message for record in caplog.records if "not monitored" in record.message)
    assert misspelt.endswith("Did you mean pennate?") and "Did you mean" not in absent
    assert "budget is 5 a year" in cli("status", "--store", lab.store).output
