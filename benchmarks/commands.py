"""Every command on a small site and on one ten times as large: python -m benchmarks.commands [command|python|job]...

The sites are drawn shapes in raw bins of 100 images a day, with a label for every ten images. Each interface starts
from an empty store. `python` makes all its calls in one process, so only the first pays for imports. `job` submits
each command to a cluster that is already up, and leaves out those that never use Ray.
"""

import resource
import shlex
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, nullcontext
from datetime import datetime, timedelta
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import planktonray as p
from benchmarks.common import show, timed
from planktonray.synthetic.raw import write_bin
from tests.support.ray_cluster import ray_cluster
from tests.support.world import make_archive, make_labels, shapes

SIZES, START = (700, 7000), datetime(2024, 12, 27)
FIRST = "D20241227T000000_IFCB900"
DAILY = "SELECT day, class, per_ml FROM populations"
GRID = {"detectors": "ocsvm,lof", "contaminations": [0.05, 0.1], "components": [20]}
# A row's name, its command, its call and whether it may use Ray.
STEPS = (
    ("--help", "--help", None, False),
    ("extract --dry-run", "extract --dry-run --labels l raw", lambda: p.estimate("s", "raw", labels="l"), True),
    ("extract", "extract --labels l raw", lambda: p.extract("s", "raw", labels="l"), True),
    ("train", "train", lambda: p.train("s"), True),
    ("score", "score", lambda: p.score("s"), True),
    ("alerts", "alerts", lambda: p.alerts("s"), True),
    ("run, nothing new", "run", lambda: p.run("s"), True),
    ("run, one new bin", "run", lambda: p.run("s"), True),
    ("evaluate", "evaluate", lambda: p.evaluate("s"), True),
    (
        "sweep, 4 points",
        "sweep --detector ocsvm,lof --contamination .05,.1 --components 20",
        lambda: p.sweep("s", **GRID),
        True,
    ),
    ("label", "label labels.csv", lambda: p.label("s", "labels.csv"), False),
    ("retrain", "retrain", lambda: p.retrain("s"), True),
    ("tune, 1 epoch", "tune --name t --epochs 1", lambda: p.tune("s", "t", epochs=1), True),
    ("status", "status", lambda: p.status("s"), False),
    ("sql", f"sql '{DAILY}'", lambda: p.sql("s", DAILY), False),
    ("report", "report", lambda: p.report("s"), False),
    ("similar", f"similar {FIRST}_00001", lambda: p.similar("s", f"{FIRST}_00001"), False),
    ("rank", "rank 'FROM scores' --format csv", lambda: p.rank("s", "FROM scores"), False),
    ("export images", "export images out", lambda: p.export("s", "images", "out"), False),
    ("metadata", "metadata metadata.csv", lambda: p.metadata("s", "metadata.csv"), False),
    ("discover", "discover", lambda: p.discover("s"), True),
    ("audit", "audit --size 50 --output audit", lambda: p.audit("s", size=50), False),
    ("sizes, added later", "run --biovolume", lambda: p.run("s", biovolume=True), True),
    ("scale", "scale --px-per-um 3.4", lambda: p.set_scale("s", 3.4), False),
    ("classes", "classes classes.csv", lambda: p.set_classes("s", "classes.csv"), False),
    ("export tables", "export tables tables", lambda: p.export_tables("s", "tables"), False),
    ("export h5", "export h5 h5", lambda: p.export("s", "h5", "h5"), False),
    ("predictions", "predictions --name other h5", lambda: p.import_predictions("s", "h5", "other"), False),
    ("remove", "remove --import import-1", lambda: p.remove("s", import_id="import-1"), False),
    ("banks", "banks --use bank-1", lambda: p.use_bank("s", "bank-1"), False),
    ("verify", "verify", lambda: p.verify("s"), False),
    ("optimize", "optimize", lambda: p.optimize("s"), False),
)


def make_site(folder, images):
    bins = make_archive(folder / "raw", images // 100, 100, START)
    make_labels(folder / "l", images // 40, seed=7000)
    (folder / "labels.csv").write_text("image_id,label\n" + "".join(f"{name}_00002,chain\n" for name in bins))
    (folder / "classes.csv").write_text("class,carbon_group\nchain,diatom")
    (folder / "metadata.csv").write_text("pid,ml_analyzed\n" + "".join(f"{name},4.4\n" for name in bins))


def command(words):
    run = timed(*shlex.split(words), *(() if words == "--help" else ("--store", "s")))
    return run.seconds, run.largest_mb


def measure(interface, site):
    """Seconds, and megabytes of the largest process where that can be seen, by row."""
    results = {}
    with tempfile.TemporaryDirectory() as scratch, chdir(shutil.copytree(site, Path(scratch, "site"))):
        for name, words, call, uses_ray in STEPS:
            if name == "run, one new bin":
                write_bin(Path("raw"), START - timedelta(days=1), shapes(100, 9999))
            started = time.perf_counter()
            if interface == "command":
                results[name] = command(words)
            elif interface == "python" and call:
                call()
                results[name] = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
            elif interface == "job" and uses_ray:
                submit(f"cd {shlex.quote(str(Path.cwd()))} && {sys.executable} -m planktonray {words} --store s")
                results[name] = time.perf_counter() - started, None
    return results


def submit(line):
    from ray.job_submission import JobSubmissionClient

    client = JobSubmissionClient()
    job = client.submit_job(entrypoint=f"export HOME={shlex.quote(str(Path.home()))} && {line}")
    while not (status := client.get_job_status(job)).is_terminal():
        time.sleep(0.1)
    if status != "SUCCEEDED":
        sys.exit(client.get_job_logs(job))


def main(*interfaces):
    with tempfile.TemporaryDirectory() as scratch:
        sites = [Path(scratch, str(images)) for images in SIZES]
        for site, images in zip(sites, SIZES, strict=True):
            make_site(site, images)
        for interface in interfaces or ("command", "python", "job"):
            with (
                ray_cluster(2, dashboard=True) if interface == "job" else nullcontext(),
                ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh,
            ):
                small, large = fresh.map(partial(measure, interface), sites)
            rows = ([name, small[name][0], large[name][0], small[name][1], large[name][1]] for name in small)
            show(interface, ("", "s small", "s large", "MB small", "MB large"), rows, ".2f")


if __name__ == "__main__":
    main(*sys.argv[1:])
