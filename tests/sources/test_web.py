"""Archives that are read where they live."""

import itertools
import signal
from collections import Counter
from datetime import datetime
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import fsspec
import pytest

import planktonray
from planktonray.errors import InputError
from planktonray.pipeline.upkeep.inbox import with_actions
from planktonray.sources.locations import absolute
from planktonray.sources.web import client, folders
from planktonray.store.inbox import Action
from planktonray.store.storage import Store
from planktonray.synthetic.raw import write_bin
from tests.support.dashboard import Dashboard, serving
from tests.support.world import contents, rows, shapes, start, value, wait_for

TIMES = [
    datetime(2021, 11, 30, 23),
    *(datetime(2021, 12, day) for day in (1, 15)),
    datetime(2022, 2, 1),
    datetime(2022, 3, 9),
]
BINS = "SELECT bin_id, time, status, images, ml_analyzed, latitude, site FROM bins ORDER BY ALL"


@pytest.fixture
def dashboard(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "PAUSES", (0.01,) * 5)
    monkeypatch.setattr(client, "TIMEOUT", 0.5)
    with serving(Dashboard()) as server:
        fast = {"runSampleFast": "True", "RunFastFactor": 4}
        server.bins = [write_bin(tmp_path / "raw", time, shapes(6, time.day), 1, header=fast) for time in TIMES]
        server.ingest(tmp_path / "raw")
        server.most_rows = 4  # so that asking for all at once would lose one
        yield server


def raw_requests(server):
    return Counter(path for path in server.requests if path.endswith((".hdr", ".adc", ".roi")))


def test_it_equals_the_same_bins_on_disk_under_every_fault(dashboard, site, tiny, tmp_path):
    dashboard.rows[dashboard.bins[0]]["skip"] = 1
    dashboard.rows[dashboard.bins[3]]["sample_time"] = datetime(2019, 5, 5, 5)
    dashboard.most_rows = 99
    (tmp_path / "export.csv").write_bytes(dashboard.export())
    planktonray.extract(tmp_path / "disk", tmp_path / "raw", **tiny)
    planktonray.metadata(tmp_path / "disk", tmp_path / "export.csv")
    planktonray.run(tmp_path / "disk", labels=site.labels, **tiny)
    faults, dashboard.most_rows = (
        itertools.cycle(["stall", *[None, 502, None, "drop", None, "cut", None, "page", None, 429] * 9]),
        4,
    )
    seen = Counter()
    dashboard.fault = lambda path: (
        None if "list_datasets" in path or seen.update([path]) or seen[path] % 4 == 0 else next(faults)
    )
    result = planktonray.run(
        tmp_path / "web", f"{dashboard.url}/timeline?dataset=pier", labels=site.labels, connections=2, **tiny
    )
    assert result.extraction.failed == [] and dashboard.most_busy <= 2
    assert contents(tmp_path / "web") == contents(tmp_path / "disk") and rows(tmp_path / "web", BINS) == rows(
        tmp_path / "disk", BINS
    )
    assert rows(tmp_path / "web", "SELECT DISTINCT round(ml_analyzed, 3), site FROM bins") == [(4, "pier")]

    dashboard.fault, dashboard.requests = lambda path: None, []
    dashboard.rows[dashboard.bins[0]]["skip"] = 0
    assert planktonray.run(tmp_path / "web").extraction.images == 0 and len(dashboard.requests) == 1 + 5
    assert (
        value(tmp_path / "web", "SELECT count(*) FROM scores") == 30
        and len(rows(tmp_path / "web", "FROM imports")) == 1
    )
    with with_actions(Store(tmp_path / "web"), [Action(labels={f"{dashboard.bins[1]}_00001": "chain"})]) as writer:
        assert [one.kind for one in writer.manifest.imports.values()] == ["metadata", "labels"]
    planktonray.discover(tmp_path / "web")
    page = Path(planktonray.report(tmp_path / "web", tmp_path / "report.html")).read_text()
    assert f'href="{dashboard.url}/pier/D202' in page and not raw_requests(dashboard)


def test_a_kill_and_a_bad_day_cost_only_what_was_not_finished(dashboard, tmp_path):
    store, url = tmp_path / "store", f"{dashboard.url}/pier"
    dashboard.fault = lambda path: "stall" if path.endswith(f"{dashboard.bins[1]}.roi") else None
    job = start("extract", "--store", store, "--features", "ltp", url)
    wait_for(lambda: raw_requests(dashboard)[f"/pier/{dashboard.bins[1]}.roi"])
    job.send_signal(signal.SIGKILL)
    job.communicate()
    dashboard.fault = lambda path: {dashboard.bins[1]: 500, dashboard.bins[2]: "redirect"}.get(path[6:-4])
    failed = planktonray.extract(store, url, features="ltp").failed
    assert sorted(one.reason[:22] for one in failed) == ["it redirects to http:/", "the server answered 50"]
    dashboard.fault, dashboard.requests = lambda path: None, []
    assert planktonray.extract(store, features="ltp").failed == [] and list(raw_requests(dashboard).values()) == [1] * 6
    assert rows(store, "SELECT count(*), count(DISTINCT image_id) FROM features") == [(30, 30)]
    dashboard.fault = lambda path: 502
    assert (
        len(planktonray.extract(store, features="ltp").failed) == 1
        and value(store, "SELECT count(*) FROM images") == 30
    )


def test_a_period_goes_by_corrected_times_and_a_wrong_name_is_explained(dashboard, tiny, tmp_path):
    dashboard.rows[dashboard.bins[4]]["sample_time"] = datetime(2021, 12, 31, 23)
    planktonray.extract(
        tmp_path / "store", f"{dashboard.url}/pier/", since="2021-12", until="2021-12", instruments="900", **tiny
    )
    assert rows(tmp_path / "store", "SELECT bin_id FROM bins ORDER BY ALL") == [(dashboard.bins[n],) for n in (1, 2, 4)]
    with pytest.raises(InputError, match=r"no dataset wharf\. It has: pier"):
        planktonray.extract(tmp_path / "store", f"{dashboard.url}/wharf")
    assert absolute("https://host/ifcb/t/lab/timeline?dataset=pier&bin=x") == "https://host/ifcb/pier"


def test_actors_share_the_connections(dashboard, ray, tiny, tmp_path):
    dashboard.delay, resources = 0.05, planktonray.Resources(actors=2)
    done = planktonray.extract(tmp_path / "store", f"{dashboard.url}/pier", connections=3, resources=resources, **tiny)
    assert done.images == 30 and dashboard.most_busy <= 3 and set(raw_requests(dashboard).values()) == {1}


def test_a_plain_folder_listing(site, tiny, tmp_path):
    write_bin(tmp_path / "www/raw/a b#1", TIMES[0], shapes(3))
    handler = partial(
        type("Quiet", (SimpleHTTPRequestHandler,), {"log_message": lambda *_: None}), directory=tmp_path / "www"
    )
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), handler)) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        assert [planktonray.extract(tmp_path / "store", f"{url}/raw", **tiny).images for _ in range(2)] == [3, 0]
        with pytest.raises(InputError, match="404"):
            planktonray.extract(tmp_path / "store", f"{url}/absent")


def test_only_links_into_the_folder_are_followed(monkeypatch):
    links = ("?C=N", "../", "/", "http://other/data/x.roi", "/data/deep/er", "/else/", "sub/", "/data/a%20b.roi")
    page = "".join(f'<a href="{link}">x</a> 01-Jan-2024 10:00  2K\n' for link in links)
    monkeypatch.setattr(folders, "fetch", lambda *arguments, **options: page.encode())
    assert [one[:3] for one in folders.children("http://host/data")] == [
        ("a b.roi", "file", 2048),
        ("sub", "directory", 2048),
    ]


def test_a_public_bucket_beside_a_store_that_needs_credentials(site, tiny, s3, bucket, monkeypatch):
    def guarded(environ, respond):
        is_signed, path = "HTTP_AUTHORIZATION" in environ, environ["PATH_INFO"]
        if is_signed == path.startswith("/public"):
            respond("403 Forbidden", [("Content-Type", "application/xml")])
            return [b"<Error><Code>AccessDenied</Code><Message>no</Message></Error>"]
        return app(environ, respond)

    fs, app = fsspec.filesystem("s3"), s3.app
    fs.mkdir("public")
    for file in site.archive.glob("*.*"):
        fs.pipe(f"public/raw/{file.name}", file.read_bytes(), ACL="public-read")
    monkeypatch.setattr(s3, "app", guarded)
    assert planktonray.extract(f"{bucket}/store", "s3://public/raw", **tiny).images == 120
