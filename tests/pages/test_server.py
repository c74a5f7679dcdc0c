import csv
import threading
import time
from contextlib import contextmanager

import fsspec
import pytest
import requests

import planktonray
from planktonray.errors import BusyError
from planktonray.pages.state import ServerState
from planktonray.store.inbox import Action, put_action
from planktonray.store.lock import in_review
from planktonray.store.storage import Store
from planktonray.store.writer import writing
from tests.support.world import rows, table, value

PAGES = ("series", "images", "groups", "classes", "audits", "retrain", "alerts", "health", "series.csv")


@contextmanager
def client(store):
    with planktonray.review(store, port=0) as url, requests.Session() as session:
        session.trust_env, base = False, url.partition("/?")[0]
        session.get(url)
        session.headers["Origin"] = base

        def ask(path, body=None, **options):
            return session.request("GET" if body is None else "POST", base + path, json=body, **options)

        yield ask


@pytest.fixture(scope="module")
def ask(site):
    with client(site.store) as ask:
        yield ask


def test_every_page_needs_the_token_this_host_and_this_origin(ask):
    for path in (*PAGES, "plotly.js", "api/job"):
        assert ask(f"/{path}").status_code == 200, path
        assert ask(f"/{path}?token=wrong", headers={"Cookie": "a=b"}).status_code == 403
    for header in ({"Host": "rebound.example"}, {"Origin": "http://127.0.0.1:1"}, {"Sec-Fetch-Site": "same-site"}):
        assert ask("/health", headers=header).status_code == 403
    assert ask("/api/undo", {"action": "a"}, headers={"Origin": None}).status_code == 403
    cookie = ask("/health").request.headers["Cookie"]
    tunnel = {"Host": "localhost:9000", "Origin": "http://localhost:9000", "Cookie": cookie}
    assert ask("/api/pictures", {"ids": []}, headers=tunnel).status_code == 200


def test_nothing_but_the_stores_images_is_served(ask, site):
    assert ask(f"/image.png?id={site.bins[0]}_00001").content.startswith(b"\x89PNG")
    for other in (f"{site.bins[0]}_00099", site.labels / "chain/0.png", "../lock", "' OR true --"):
        assert ask("/image.png", params={"id": str(other)}).status_code == 404
    assert ask("/page.html").status_code == 404
    outside = f"SELECT content AS image_id FROM read_text('{site.archive}/*.hdr')"
    assert ask("/images", params={"sql": outside}).status_code == 400


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/images?since=yesterday", None),
        ("/images?page=99999999999", None),
        ("/images?sql=DROP+VIEW+scores", None),
        ("/images?episode=none", None),
        ("/series?measure=1)", None),
        ("/image?id=none", None),
        ("/api/verdicts", {"labels": {"a": "Anomaly"}}),
        ("/api/verdicts", {"labels": {"a": "NA"}}),
        ("/api/verdicts", {"labels": {"a": ["b"]}}),
        ("/api/verdicts", {"labels": {"\ud800": "b"}}),
        ("/api/verdicts", []),
        ("/api/name", {"group": "7", "name": "a"}),
        ("/api/job", {"kind": "adopt", "bank": "--help"}),
    ],
)
def test_a_bad_request_is_explained(ask, path, body):
    assert ask(path, body).status_code == 400


def test_galleries_and_the_download_agree_with_sql(ask, site):
    def shown(**arguments):
        text = ask("/images", params=arguments).text
        return [part[: part.index('"')] for part in text.split('<figure data-id="')[1:]]

    doubtful = (
        "SELECT image_id FROM scores WHERE class = 'chain' AND time >= '2022-01-01' AND score >= 0.2 ORDER BY score"
    )
    expected = [image_id for (image_id,) in rows(site.store, doubtful)]
    assert shown(order="doubtful", since="2022-01-01", lowest=0.2, **{"class": "chain"}) == expected
    assert shown(sql=doubtful, size=2, page=2) == expected[2:4] != []
    assert len(shown(label="chain")) == 30
    saved = list(csv.DictReader(ask("/series.csv?class=chain").text.splitlines()))
    assert sum(int(row["images"]) for row in saved) == value(
        site.store, "SELECT count(*) FROM scores WHERE class = 'chain'"
    )


def test_a_store_on_s3(site, bucket):
    fsspec.filesystem("s3").put(str(site.store), store := f"{bucket}/store", recursive=True)
    with client(store) as ask:
        assert ask("/api/verdicts", {"labels": {(image_id := f"{site.bins[0]}_00001"): "star"}}).ok
        assert image_id in ask("/images?class=star").text
        assert list(ask("/api/pictures", {"ids": [image_id]}).json()["pictures"]) == [image_id]
    assert value(store, "SELECT sum(images) FROM populations WHERE class = 'star'") == 1


def test_a_job_waits_for_the_review_server_and_for_no_other_job(store):
    def hold():
        with in_review(Store(store)), writing(Store(store)):
            held.set()
            time.sleep(1)

    held = threading.Event()
    threading.Thread(target=hold).start()
    held.wait()
    with writing(Store(store)), pytest.raises(BusyError):
        planktonray.optimize(store)


def test_actions_keep_their_order_and_are_taken_once(site, store, tmp_path):
    image_id, state = f"{site.bins[0]}_00001", ServerState(Store(store), (), None)
    said = f"SELECT label FROM labels WHERE image_id = '{image_id}'"
    state.record(Action(labels={image_id: "first"}))
    put_action(Store(store), second := Action(state.snapshot().actions[0].sitting, {image_id: "second"}))
    state.commit()
    put_action(Store(store), second)  # as if a kill had come between the commit and the clearing
    state.commit()
    assert value(store, "SELECT rows FROM imports") == 2
    state.record(Action(undoes=second.id))
    assert state.snapshot().new_verdicts == {image_id: "first"} and value(store, said) == "first"
    state.record(Action(labels={image_id: "third"}))
    planktonray.label(store, table(tmp_path / "later.csv", "image_id,label", f"{image_id},fourth"))
    assert value(store, said) == "fourth"
