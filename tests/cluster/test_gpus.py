"""Cards that Ray advertises and torch cannot use, with stand-ins for the cards."""

import socket
import subprocess
import sys
import tempfile
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml

import planktonray
from planktonray.cluster import private
from planktonray.cluster.allocation import allowed_bytes, allowed_cpus
from planktonray.cluster.gpus import gpu_fault, has_own_gpu
from planktonray.cluster.session import Node
from planktonray.cluster.sizing import Resources
from planktonray.errors import InputError
from planktonray.features.device import tuning_dtype
from planktonray.features.finetune.config import FinetuneConfig
from planktonray.pipeline.training import retrain
from planktonray.pipeline.training.tune import _choose_workers
from tests.support.ray_cluster import ray_cluster
from tests.support.world import ROOT, TINY, command


@pytest.fixture
def card(monkeypatch):
    def plug_in(capability):
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"])

    return plug_in


def test_old_cards_old_drivers_and_other_makers(card, monkeypatch):
    card((7, 5))
    assert gpu_fault() is None and tuning_dtype(torch.device("cuda"), True) == torch.float32
    card((8, 0))
    assert tuning_dtype(torch.device("cuda"), True) == torch.bfloat16
    monkeypatch.setattr(torch.version, "cuda", None)  # as in a build for AMD's cards
    assert not has_own_gpu()
    card((6, 1))
    assert "6.1, and this torch needs 7.5" in gpu_fault()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: warnings.warn("The driver is too old.", stacklevel=1))
    assert gpu_fault() == "The driver is too old"


@pytest.mark.parametrize(("capability", "gpus"), [((6, 1), 0), ((9, 0), None)])
def test_a_private_ray_offers_only_a_usable_card(capability, gpus, card, monkeypatch):
    advertised = SimpleNamespace(get_resource_name=lambda: "GPU", get_current_node_num_accelerators=lambda: 1)
    monkeypatch.setattr("ray._private.accelerators.get_all_accelerator_managers", lambda: [advertised])
    card(capability)
    assert private.own_resources().get("num_gpus") == gpus


def test_a_slurm_allocation_bounds_a_private_ray(card, monkeypatch):
    for name, value in {"JOB_ID": 7, "CPUS_ON_NODE": 1, "MEM_PER_CPU": 4000}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    card((9, 0))
    assert (allowed_cpus(), allowed_bytes(), has_own_gpu()) == (1, 4000 * 2**20, False)
    assert private.own_resources()["_memory"] < allowed_bytes()


def test_windows_keeps_its_own_temporary_folder(monkeypatch):
    monkeypatch.setattr(tempfile, "gettempdir", lambda: "C:/Users/someone/AppData/Local/Temp")
    assert private.short_temp() == "/tmp"
    monkeypatch.setattr(sys, "platform", "win32")
    assert private.short_temp().startswith("C:")


def test_tuning_workers_never_share_a_card():
    cluster = SimpleNamespace(nodes=lambda: [Node("g", "", 16, 1, 64e9)])
    config = FinetuneConfig(np.arange(10**6) % 9, np.zeros(10**6, bool), None, 60, 0)
    assert _choose_workers(cluster, Resources(gpus=0.5), config)[1] == 1
    with pytest.raises(InputError, match="share a GPU"):
        _choose_workers(cluster, Resources(2, None, 0.5), config)


def test_retrain_hands_its_resources_on(store, monkeypatch):
    asked = []
    monkeypatch.setattr(retrain, "tune", lambda *given: asked.append(given[3]) or {"name": TINY})
    monkeypatch.setattr(retrain, "extract", lambda *given: asked.append(given[3].resources))
    planktonray.retrain(store, tune=True, resources=Resources(3, 2, 1))
    assert asked == [Resources(None, 2, 1), Resources(3, 2, 1)]


PLACING = """
import ray
from planktonray.cluster.pool import *
from planktonray.cluster.sizing import choose_slot

class Placed:
    done = 0
    def run(self, work):
        return tuple(map(int, ray.get_gpu_ids()))

with Cluster() as cluster:
    slot, places = choose_slot(cluster.nodes(), Resources(), 9), {None}
    pool = ActorPool(cluster, lambda slot: Placed(), slot, Resources(), 9)
    for place in pool.map(lambda: len(places) < 3, lambda done: None):
        places.add(place)
    print(slot, len(pool.actors), sorted(places - {None}))
"""


@pytest.mark.skipif(torch.cuda.is_available(), reason="the logical GPUs must be unusable")
def test_actors_go_to_logical_gpus_and_an_unusable_one_is_named(site, tiny, tmp_path):
    with ray_cluster(1) as remote:
        remote.order("add", {"num_cpus": 2, "num_gpus": 2})
        placed = subprocess.check_output([sys.executable, "-c", PLACING], text=True, timeout=180)
        assert placed.endswith("Slot(threads=1, gpus=1.0) 2 [(0,), (1,)]\n")
        refused = command("extract", "--store", tmp_path, site.archive, "--features", "ltp")
    (line,) = (line for line in refused.stderr.splitlines() if not line.startswith("Extracting"))
    assert refused.returncode == 1 and line.startswith(f"Error: The GPU of node {socket.gethostname()} cannot be used")


def test_the_deployment_files_give_gpus_only_to_gpu_workers():
    image, machines = (
        (ROOT / "infra/Dockerfile").read_text(),
        yaml.safe_load((ROOT / "infra/vm-cluster.yaml").read_text()),
    )
    assert all(word in image for word in ("openssh-client", "NVIDIA_VISIBLE_DEVICES", "/usr/local/nvidia/lib64"))
    kinds = machines["available_node_types"]
    assert kinds["gpu"]["docker"]["worker_run_options"] == ["--gpus=all"] and "docker" not in kinds["cpu"]
    for name in ("ray-cluster", "ray-job"):
        spec = yaml.safe_load((ROOT / f"infra/{name}.yaml").read_text())["spec"]
        groups = spec.get("rayClusterSpec", spec)["workerGroupSpecs"]
        assert [group["rayStartParams"].get("num-gpus") for group in groups] == [None, "0"]
