import os
import shutil
import subprocess
import sys
from collections import Counter
from itertools import count
from pathlib import Path

import fsspec
import pytest
import yaml

import planktonray
from planktonray.errors import StoreError
from tests.support.world import ROOT, contents, make_labels


@pytest.fixture
def uploaded(site, bucket, tmp_path):
    fs = fsspec.filesystem("s3")
    fs.put(str(site.archive), f"{bucket}/raw", recursive=True)
    fs.put(shutil.make_archive(tmp_path / "labels", "zip", site.labels), f"{bucket}/labels.zip")
    return bucket


def test_a_job_submitted_to_a_cluster_with_archive_and_store_on_s3(site, uploaded, s3, tiny, tmp_path):
    settings = {"store": f"{uploaded}/store", "archives": f"{uploaded}/raw", "labels": f"{uploaded}/labels.zip", **tiny}
    (tmp_path / "site.toml").write_text("".join(f'{key} = "{text}"\n' for key, text in settings.items()))
    s3.requests.clear()
    done = subprocess.run(
        [ROOT / "infra/local-cluster.sh", "run_site.py", tmp_path / "site.toml"],
        env=os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr

    reads = Counter(path for method, path in s3.requests if method == "GET")
    assert [number for path, number in reads.items() if "/raw/" in path] == [1] * 18
    assert sum(number for path, number in reads.items() if "/labels.zip" in path) < 20  # for 120 images
    listings = [path for path in reads.elements() if "list-type" in path]
    assert sum("raw" in path for path in listings) <= 8 and not any("features" in path for path in listings)
    assert contents(f"{uploaded}/store") == contents(site.store)
    fs = fsspec.filesystem("s3", use_listings_cache=False)
    assert not any(
        os.environ["AWS_SECRET_ACCESS_KEY"].encode() in data for data in fs.cat(fs.find(f"{uploaded}/store")).values()
    )


def test_s3_errors_and_time_outs(site, uploaded, s3, tiny):
    def run():
        return planktonray.run(f"{uploaded}/store", f"{uploaded}/raw", labels=f"{uploaded}/labels.zip", **tiny)

    s3.fault = lambda method, path: "denied" if method == "PUT" and "/features/" in path else None
    with pytest.raises(StoreError, match="Cannot write features"):
        run()

    numbers, once = count(), {f"GET {site.bins[0]}.roi": "stall", "PUT /manifests/": "lost reply"}

    def flaky(method, path):
        if site.bins[2] in path:
            return "denied"
        planted = next((key for key in once if key.split()[0] == method and key.split()[1] in path), None)
        return once.pop(planted) if planted else "error" if next(numbers) % 40 == 0 else None

    s3.fault = flaky
    assert [failure.bin_id for failure in run().extraction.failed] == [site.bins[2]] and not once
    s3.fault = lambda method, path: None
    assert run().extraction.images == 20
    planktonray.optimize(f"{uploaded}/store", grace_hours=0)
    assert contents(f"{uploaded}/store") == contents(site.store)


@pytest.mark.parametrize("job", sorted((ROOT / "jobs").glob("*.py")), ids=lambda path: path.name)
def test_each_job_names_a_command(job):
    assert subprocess.run([sys.executable, job, "--help"], capture_output=True, text=True).stdout.startswith(
        "Usage: planktonray"
    )


def test_the_vm_cluster_file_fits_rays_schema():
    from ray.autoscaler._private.util import validate_config

    config = yaml.safe_load((ROOT / "infra/vm-cluster.yaml").read_text())
    validate_config(config)
    with pytest.raises(Exception, match="max_worker"):
        validate_config(config | {"max_worker": 1})


@pytest.mark.parametrize("name", ["ray-cluster", "ray-job"])
def test_kuberay_manifests_agree_with_the_image(name):
    spec = yaml.safe_load((ROOT / f"infra/{name}.yaml").read_text())["spec"]
    cluster = spec.get("rayClusterSpec", spec)
    assert f"ray[default,train]=={cluster['rayVersion']}" in (ROOT / "infra/Dockerfile").read_text()
    assert cluster["authOptions"] == {"mode": "token"}
    assert all(
        (ROOT / word.removeprefix("/opt/")).exists()
        for word in spec.get("entrypoint", "").split()
        if word.endswith(".py")
    )


def test_retraining_tunes_a_backbone_on_s3_and_says_first_what_it_costs(site, tiny, bucket, tmp_path, caplog):
    store, labels = f"{bucket}/store", make_labels(tmp_path / "labels", names=("chain", "centric"))
    old = planktonray.run(store, site.archive, labels=labels, **tiny).bank
    planktonray.extract(store, labels=make_labels(labels, names=("pennate", "flagellate")))
    caplog.set_level("INFO", "planktonray")
    result = planktonray.retrain(store, tune=True, epochs=5)
    assert caplog.messages[0] == "If the candidate wins, 240 images must be extracted again, with tuned-1."
    assert (result.current, result.scored) == (result.candidate, 120) and result.candidate != old
    assert planktonray.status(store)["banks"][result.current]["feature_set"] == "tuned-1"
