"""The batch script under a real Slurm, on two hosts."""

import os
import shutil

import pytest

import planktonray
from tests.support.hosts import network
from tests.support.world import ROOT, TINY, Pause, contents, make_archive, make_labels, rows, tiny_weights, wait_for

pytestmark = [
    pytest.mark.hosts,
    pytest.mark.skipif(os.geteuid() or not shutil.which("slurmd"), reason="needs root and Slurm"),
]
CONFIGURATION = """
ClusterName=lab
SlurmctldHost=head(10.77.0.1)
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2
StateSaveLocation=/tmp/state
SlurmdSpoolDir=/tmp/home
SlurmctldPidFile=/tmp/slurmctld.pid
SlurmdPidFile=/tmp/slurmd.pid
MailProg=/bin/true
NodeName=one NodeAddr=10.77.0.2 CPUs=8 RealMemory=16000
NodeName=two NodeAddr=10.77.0.3 CPUs=8 RealMemory=16000
PartitionName=all Nodes=ALL Default=YES
"""
PROGRAM = """
import sys
from planktonray.cli import main
from planktonray.cluster.session import Cluster
with Cluster() as cluster:
    print("resources", sorted((one.address, one.cpus, one.gpus, one.memory) for one in cluster.nodes()), flush=True)
main(sys.argv[1:])
"""


def test_a_job_keeps_to_its_allocation_stops_at_the_time_limit_and_resumes(tmp_path):
    with network(tmp_path, ("head", "one", "two"), SLURM_CONF=f"{tmp_path}/shared/slurm.conf") as (head, *nodes):
        shared, store, output = head.shared, head.shared / "store", head.shared / "output"
        (shared / "slurm.conf").write_text(CONFIGURATION)
        (shared / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1")  # which is never used, and so is not looked for
        (shared / "program.py").write_text(PROGRAM)
        bins, labels = make_archive(shared / "archive", 12), make_labels(shared / "labels")
        weights = tiny_weights(shared / "tiny.safetensors")
        planktonray.run(tmp_path / "alone", shared / "archive", labels=labels, features=TINY, weights=weights)
        head.start("slurmctld", "-D"), head.await_port(6817)
        for node in nodes:
            node.start("slurmd", "-D"), node.await_port(6818)

        pause = Pause(shared / "archive", bins[0])
        allocation = ("--nodes=2", "--cpus-per-task=1", "--mem=3000", "--time=30", f"--output={output}")
        job = (
            "run",
            "--store",
            store,
            shared / "archive",
            "--labels",
            labels,
            "--features",
            TINY,
            "--weights",
            weights,
        )
        number = head.run(
            "sbatch", "--parsable", *allocation, ROOT / "infra/slurm.sh", shared / "program.py", *job
        ).strip()

        def state():
            return head.run("squeue", "--noheader", "--states=all", "--format=%T", "--job", number).strip()

        wait_for(lambda: pause.reader.exists() or state() == "FAILED")
        assert pause.reader.exists(), output.read_text()
        head.run("scontrol", "update", f"JobId={number}", "TimeLimit=4")  # Slurm itself then sends the signal
        wait_for(lambda: state() == "PENDING")
        pause.release()
        assert 0 < len(rows(store, "FROM bins")) < len(bins) and "Stopped at the time limit" in output.read_text()
        head.run("scontrol", "update", f"JobId={number}", "TimeLimit=30", "StartTime=now")
        wait_for(lambda: state() in ("COMPLETED", "FAILED"), 400)
        assert state() == "COMPLETED" and contents(store) == contents(tmp_path / "alone"), output.read_text()
        assert output.read_text().count(f"resources {[(node.address, 1.0, 0, 2.1e9) for node in nodes]}") == 2
        wait_for(lambda: all(len(node.processes()) == 1 for node in nodes), 60)
        assert not [path for node in nodes for path in node.folder.glob("tmp/pr*")]
