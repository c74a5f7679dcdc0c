import os
import uuid
from types import SimpleNamespace

import fsspec
import pytest
import torch
from hypothesis import settings
from threadpoolctl import threadpool_limits

import planktonray
from planktonray.cluster.private import environment
from tests.support.ray_cluster import ray_cluster
from tests.support.s3 import s3_server
from tests.support.world import TINY, copy_store, make_archive, make_labels, tiny_weights

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
os.environ.pop("PLANKTONRAY_STORE", None)
if "PYTEST_XDIST_WORKER" in os.environ:  # the other process needs the other core
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    threadpool_limits(1)
    torch.set_num_threads(1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """In parallel, one process takes all tests of the shared cluster and starts first. Other modules stay whole."""
    items.sort(key=lambda item: "cluster" not in item.fixturenames)
    for item in items:
        item.add_marker(pytest.mark.xdist_group("cluster" if "cluster" in item.fixturenames else item.path.stem))


@pytest.fixture(scope="session")
def s3():
    with s3_server() as server:
        yield server


@pytest.fixture(scope="session")
def cluster(s3):
    """The address of one cluster for all tests. It starts after the S3 server, whose address its workers need."""
    with ray_cluster(2):
        yield os.environ.pop("RAY_ADDRESS")


@pytest.fixture(scope="module")
def ray(cluster):
    """With this, work runs on the cluster. Without it, the tests' small jobs run in their own process."""
    with environment(RAY_ADDRESS=cluster), planktonray.session():
        yield


@pytest.fixture
def bucket(s3):
    name = f"bucket-{uuid.uuid4().hex[:8]}"
    fsspec.filesystem("s3").mkdir(name)
    yield f"s3://{name}"
    s3.fault = lambda method, path: None


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Arguments that select a very small backbone with random weights."""
    return {"features": TINY, "weights": tiny_weights(tmp_path_factory.mktemp("weights") / "tiny.safetensors")}


@pytest.fixture(scope="session")
def site(tiny, tmp_path_factory):
    """An undisturbed run over six bins in two years and four labelled classes. Tests only read it."""
    folder = tmp_path_factory.mktemp("site")
    bins, labels = make_archive(folder / "archive"), make_labels(folder / "labels")
    result = planktonray.run(folder / "store", folder / "archive", labels=labels, **tiny)
    return SimpleNamespace(store=folder / "store", archive=folder / "archive", labels=labels, bins=bins, run=result)


@pytest.fixture
def lab(tiny, tmp_path):
    """A small run whose sources a test may change."""
    bins, labels = make_archive(tmp_path / "archive", 2, 12), make_labels(tmp_path / "labels", 12)
    planktonray.run(tmp_path / "store", tmp_path / "archive", labels=labels, **tiny)
    return SimpleNamespace(store=tmp_path / "store", archive=tmp_path / "archive", labels=labels, bins=bins)


@pytest.fixture
def store(site, tmp_path):
    """A copy of the site's store, to change."""
    return copy_store(site.store, tmp_path)
