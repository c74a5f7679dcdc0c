"""Jobs across hosts that share only a network, one folder and a SeaweedFS server."""

import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import planktonray
from tests.support.hosts import network
from tests.support.world import ROOT, TINY, Pause, contents, make_archive, make_labels, rows, tiny_weights, wait_for

pytestmark = [
    pytest.mark.hosts,
    pytest.mark.skipif(os.geteuid() or not shutil.which("weed"), reason="needs root, and SeaweedFS's weed on the PATH"),
]
KEYS = {"AWS_ACCESS_KEY_ID": "lab", "AWS_SECRET_ACCESS_KEY": "a-secret-for-tests", "AWS_DEFAULT_REGION": "us-east-1"}
S3 = "import fsspec, sys; fs = fsspec.filesystem('s3'); "


def join(head, host):
    own = ("--node-ip-address", host.address, "--num-cpus", 1, "--object-store-memory", 10**8)
    host.start("ray", "start", "--block", "--address", f"{head.address}:6379", *own)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    with network(folder, ("head", "one", "two", "three"), AWS_ENDPOINT_URL="http://10.77.0.1:8333", **KEYS) as hosts:
        head, shared = hosts[0], hosts[0].shared
        user = {"accessKey": KEYS["AWS_ACCESS_KEY_ID"], "secretKey": KEYS["AWS_SECRET_ACCESS_KEY"]}
        (shared / "s3.json").write_text(
            json.dumps({"identities": [{"name": "lab", "credentials": [user], "actions": ["Admin"]}]})
        )
        s3 = ("-s3", f"-s3.config={shared}/s3.json", "-master.volumeSizeLimitMB=64", "-volume.max=100")
        head.start("weed", "server", f"-ip={head.address}", "-dir=/tmp/home", "-master.telemetry=false", *s3)
        own = ("--node-ip-address", head.address, "--num-cpus", 0, "--object-store-memory", 10**8)
        head.start("ray", "start", "--block", "--head", *own)
        bins, labels = make_archive(shared / "archive", 12), make_labels(shared / "labels")
        weights = tiny_weights(shared / "tiny.safetensors")
        alone = folder / "alone"
        planktonray.run(alone, shared / "archive", labels=labels, features=TINY, weights=weights)
        for port in (8333, 8265):
            head.await_port(port)
        for host in hosts[1:3]:
            join(head, host)
        head.run("python", "-c", f"{S3}fs.mkdir('lab'); fs.put('{labels}', 'lab/labels', recursive=True)")
        options = (
            "--features",
            TINY,
            "--weights",
            weights,
            "--labels",
            "s3://lab/labels",
            "--actors",
            2,
            "--wait",
            120,
        )
        yield SimpleNamespace(head=head, workers=hosts[1:], shared=shared, bins=bins, alone=alone, options=options)


def submit(lab, *words):
    where = ("--address", "http://127.0.0.1:8265", "--working-dir", ROOT / "jobs")
    return lab.head.run("ray", "job", "submit", *where, "--", "python", *words)


def fetched(lab, name):
    shutil.rmtree(copy := lab.shared / name, ignore_errors=True)
    lab.head.run("python", "-c", f"{S3}fs.get('lab/{name}', '{copy}', recursive=True)")
    return copy


def test_extraction_catch_up_discover_and_a_sweep_give_the_rows_of_one_host(lab):
    lab.head.run("python", "-c", f"{S3}fs.put('{lab.shared}/archive', 'lab/raw', recursive=True)")
    store = ("--store", "s3://lab/store")
    assert '"actors": 2' in submit(lab, "extract.py", *store, "s3://lab/raw", "--until", "2021", "--json", *lab.options)
    submit(lab, "catch_up.py", *store, "s3://lab/raw", *lab.options)
    submit(lab, "-m", "planktonray", "discover", *store)
    submit(lab, "sweep.py", *store, "--detector", "ridge,mahalanobis")
    copy = fetched(lab, "store")
    assert contents(copy) == contents(lab.alone)
    planktonray.discover(lab.alone), planktonray.sweep(lab.alone, detectors="ridge,mahalanobis")
    for select in ("image_id, group_id FROM image_groups", "detector, class, round(recall, 2) FROM evaluations"):
        assert rows(copy, f"SELECT {select} ORDER BY ALL") == rows(lab.alone, f"SELECT {select} ORDER BY ALL") != []


def test_tuning_on_two_hosts_is_as_accurate_as_on_one(lab):
    recalls = []
    for workers in (1, 2):
        store = ("--store", f"s3://lab/tuned-{workers}")
        submit(lab, "tune.py", *store, "--name", "own", "--epochs", 30, "--workers", workers, *lab.options[:6])
        submit(lab, "catch_up.py", *store, "--features", "own")
        copy = fetched(lab, f"tuned-{workers}")
        assert planktonray.status(copy)["feature_sets"]["own"]["tuning"]["workers"] == workers
        planktonray.evaluate(copy, features="own")
        recalls += rows(copy, "SELECT recall FROM evaluations WHERE class IS NULL")[0]
    print(f"recall on one host and on two: {recalls}")
    assert recalls[0] > 0.7 and recalls[1] >= recalls[0] - 0.05


@pytest.mark.parametrize("fault", ["cut off for a while", "lost, and another added"])
def test_no_row_is_lost_or_doubled(lab, fault):
    pause, name = Pause(lab.shared / "archive", lab.bins[5]), fault[:3]
    with ThreadPoolExecutor() as pool:
        job = pool.submit(
            submit, lab, "catch_up.py", "--store", f"s3://lab/{name}", lab.shared / "archive", *lab.options
        )
        wait_for(lambda: (job.done() and job.result()) or pause.reader.exists())
        (reader,) = (host for host in lab.workers if pause.reached() in host.processes())
        if name == "cut":
            reader.set_cable("down")
            pause.release()
            time.sleep(15)
            reader.set_cable("up")
        else:
            for host in lab.workers:  # so that only the new one can finish
                host.lose_power()
            pause.release()
            join(lab.head, lab.workers[2])
        job.result()
    pause.reader.unlink()
    assert contents(fetched(lab, name)) == contents(lab.alone)


def test_a_killed_jobs_lease_is_taken_over(lab):
    hold = "import os; from planktonray.store.writer import *\nwith writing(Store('s3://lab/held'), True): os._exit(0)"
    lab.head.run("python", "-c", hold)
    assert "Another job, on head" in lab.workers[2].attempt("python", "-c", hold).stderr
    lab.head.run("python", "-c", hold)
