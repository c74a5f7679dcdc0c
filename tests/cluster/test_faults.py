"""After each fault, a rerun must give the rows of an undisturbed run."""

import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

import planktonray
from planktonray.cluster.private import environment
from planktonray.cluster.session import Cluster
from planktonray.errors import BusyError, StoreError
from tests.support import kills
from tests.support.ray_cluster import ray_cluster
from tests.support.world import Pause, command, contents, rows, start, value, wait_for


@pytest.fixture
def job(site, tiny, tmp_path):
    """The site's run again, on a copy of its archive that a test may booby-trap."""

    class Job:
        store, archive = tmp_path / "store", shutil.copytree(site.archive, tmp_path / "archive")

        def arguments(self, *more):
            return (
                "run",
                "--store",
                self.store,
                "--labels",
                site.labels,
                self.archive,
                "--features",
                tiny["features"],
                "--weights",
                tiny["weights"],
                *more,
            )

        def run(self):
            return planktonray.run(self.store, self.archive, labels=site.labels, **tiny)

        def check(self):
            """The rerun is small, so it needs no actors."""
            with environment(RAY_ADDRESS=""), mock.patch.object(Cluster, "is_asleep", True):
                assert self.run().extraction.failed == []
            assert contents(self.store) == contents(site.store)

    return Job()


def test_a_killed_actor_a_second_job_and_queries_during_the_write(ray, job, site):
    pause = Pause(job.archive, site.bins[0])
    with ThreadPoolExecutor() as pool:
        running = pool.submit(job.run)
        reader = pause.reached()
        with pytest.raises(BusyError):
            job.run()
        os.kill(reader, signal.SIGKILL)
        pause.release()
        while not running.done():
            whole = "SELECT count(bin_id), (SELECT coalesce(sum(images), 0) FROM bins) FROM features"
            ((vectors, images),) = rows(job.store, whole)
            assert vectors == images
            time.sleep(0.2)
    assert running.result().extraction.failed == []
    job.check()


def test_a_bin_that_always_crashes_its_worker_fails_alone(ray, job, site):
    (marker := job.archive / f"{site.bins[3]}.roi.crash").touch()
    (failure,) = job.run().extraction.failed
    assert failure.bin_id == site.bins[3] and "crashed" in failure.reason
    assert dict(rows(job.store, "SELECT status, count(*) FROM bins GROUP BY ALL")) == {"done": 5, "failed": 1}
    marker.unlink()
    job.check()


def test_a_schedulers_stop_keeps_the_finished_shards_and_the_newest_bins_came_first(ray, job, site):
    pause = Pause(job.archive, site.bins[0])
    process = start(*job.arguments("--actors", "1"))
    pause.reached()
    process.send_signal(signal.SIGTERM)
    _, messages = process.communicate(timeout=60)
    pause.release()
    assert process.returncode == 130 and all(line.startswith("Extracting") for line in messages.splitlines())
    done = [bin_id for (bin_id,) in rows(job.store, "SELECT bin_id FROM bins ORDER BY time")]
    assert done and done == site.bins[-len(done) :]
    job.check()


def test_a_full_disk(job, tmp_path):
    job.store.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=72k", "none", job.store], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        with pytest.raises(StoreError, match="No space left"):
            job.run()
        assert planktonray.verify(job.store) == []
        subprocess.run(["mount", "-o", "remount,size=20m", job.store], check=True)
        job.check()
    finally:
        subprocess.run(["umount", "--lazy", job.store], check=True)


@pytest.fixture(scope="module")
def staged(ray, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kills")
    return folder, kills.prepare(folder)


@pytest.mark.parametrize("stage", kills.STAGES)
def test_a_killed_driver(staged, stage):
    assert any(kills.trial(*staged, stage, seed) for seed in range(5))


def test_nodes_that_cannot_fit_join_and_leave(job, site):
    with ray_cluster(head_cpus=0) as cluster:
        refused = command(*job.arguments("--wait", "1"))
        assert refused.returncode == 1 and "No node has 1 CPU" in refused.stderr

        first = cluster.order("add", {"num_cpus": 1})
        newest = Pause(job.archive, site.bins[-1])
        oldest = Pause(job.archive, site.bins[0])
        process = start(*job.arguments())
        newest.reached()
        cluster.order("add", {"num_cpus": 1})
        assert oldest.reached() != newest.reached()  # the new node took work while the first was stuck
        oldest.release()
        stuck = newest.reached()
        cluster.order("remove", first)
        wait_for(lambda: newest.reached() != stuck)
        newest.release()
        _, messages = process.communicate(timeout=120)
        assert process.returncode == 0, messages
    assert value(job.store, "SELECT count(*) FROM scores") == 120
    job.check()


def test_a_store_that_workers_cannot_see_is_caught_before_work(ray, site, tiny):
    with pytest.raises(StoreError, match="cannot be seen from node"):
        planktonray.extract("memory://only-in-the-driver", site.archive, **tiny)
