import json
import os
import re
import shutil
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from benchmarks.common import thinned
from tests.support.world import DATA, cli, command, needs_data, rows


def test_a_plain_run_is_quiet_and_stays_on_loopback(site, tiny, tmp_path):
    """It starts the private Ray with none of the test cluster's settings, and one bin is cut."""
    if not shutil.which("strace"):
        pytest.skip("strace is not installed")
    archive = shutil.copytree(site.archive, tmp_path / "archive")
    os.truncate(archive / f"{site.bins[0]}.roi", 5)
    # Where it may, it runs with no network but loopback, so that a regression is seen and sends nothing.
    up = "import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sh14x', b'lo', 0x41))"
    isolate = ["unshare", "--net", "sh", "-c", f'"$0" -c "{up}" && exec "$@"', sys.executable]
    if subprocess.run([*isolate, "true"], capture_output=True).returncode:
        pytest.skip("a network namespace needs root")
    trace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,bind,sendto", "-o", tmp_path / "trace"]
    arguments = [
        "run",
        "--store",
        "s",
        "--labels",
        site.labels,
        "archive",
        "--actors=2",
        "--features",
        tiny["features"],
        "--weights",
        tiny["weights"],
    ]
    env = {name: text for name, text in os.environ.items() if not name.startswith("RAY_")}
    done = subprocess.run(
        [*isolate, *trace, sys.executable, "-m", "planktonray", *arguments],
        capture_output=True,
        text=True,
        env=env,
        cwd=tmp_path,
    )
    assert (done.returncode, done.stdout) == (3, "220 images extracted, 100 scored with bank-1.\n"), done.stderr
    assert all(re.match("Extract|Trained|Scor|Failed|1 failed", line) for line in done.stderr.splitlines()), done.stderr
    addresses = set(re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', (tmp_path / "trace").read_text()))
    assert addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert "the .roi file is cut" in command("status", "--store", tmp_path / "s").stdout


@needs_data
def test_the_main_job_on_real_data(tmp_path):
    labels = thinned(DATA / "chaetoceros.zip", tmp_path / "labels.zip", 10)
    done = command("run", "--store", tmp_path / "s", "--labels", labels, DATA / "ifcb-bins")
    assert (done.returncode, done.stdout) == (0, "420 images extracted, 300 scored with bank-1.\n"), done.stderr
    assert len(rows(tmp_path / "s", "SELECT bin_id, avg(is_anomaly::INT) FROM scores GROUP BY 1")) == 6


@needs_data
def test_alerts_on_a_table_of_counts():
    episodes = json.loads(command("alerts", "--counts", DATA / "santa-cruz-counts.csv", "--json").stdout)
    assert [(one["starts"], one["ends"], one["instrument"]) for one in episodes] == [
        ("2016-11-04", "2016-11-04", "IFCB104"),
        ("2017-05-20", "2017-05-20", "IFCB104"),
    ]


def test_sql_formats(site, tmp_path):
    select = (
        "SELECT min(time) AS t, sum(images) AS n, '-x, y' AS s, -1.5 AS d, 'nan'::DOUBLE AS f, [1, 2] AS l FROM bins"
    )
    env = os.environ | {"PLANKTONRAY_STORE": str(site.store)}
    assert json.loads(command("sql", select, "--format", "json", env=env).stdout) == [
        {"t": "2021-12-29T12:00:00", "n": 120, "s": "-x, y", "d": -1.5, "f": None, "l": [1, 2]}
    ]
    assert (
        command("sql", select, "--format", "csv", env=env).stdout
        == 't,n,s,d,f,l\n2021-12-29 12:00:00,120,"\'-x, y",-1.5,nan,"[1, 2]"\n'
    )
    command("sql", "FROM scores, range(2000)", "--output", tmp_path / "out.parquet", env=env)
    late = "SELECT if(range < 300000, range, error('late')) FROM range(400000)"
    failed = command("sql", late, "--output", tmp_path / "out.parquet", env=env)
    assert failed.returncode == 1 and "late" in failed.stderr and "Traceback" not in failed.stderr
    assert [pq.read_metadata(path).num_rows for path in tmp_path.iterdir()] == [240_000]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "--years", "last"], "not a year"),
        (["train", "--detector", "magic"], "detector must be"),
        (["run", "--features", "nonesuch"], "no feature set named"),
        (["run", "--since", "03/04/2020"], "not a time"),
        (["score", "--bank", "other"], "no bank named"),
        (["train", "--detector", "lof", "--address", "127.0.0.1:9"], "Cannot join"),
        (["label", __file__], "no header row"),
    ],
)
def test_bad_arguments_get_a_message(arguments, message, store):
    done = command(*arguments, "--store", store)
    assert done.returncode == 1 and message in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("arguments", [["--help"], ["status"], ["sql", "FROM scores"]], ids=lambda words: words[0])
def test_quick_commands_import_neither_torch_nor_ray(arguments, site):
    env = os.environ | {"PLANKTONRAY_STORE": str(site.store), "PYTHONPROFILEIMPORTTIME": "1"}
    done = command(*arguments, env=env)
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "typer" in modules and not modules & {"torch", "ray", "sklearn", "scipy"}


def test_a_table_shows_nested_values_as_plain_numbers_and_dates(site):
    shown = cli("sql", "--store", site.store, "SELECT [sum(2)] AS counts, {day: DATE '2024-03-01'} AS first").stdout
    assert shown.splitlines()[-1].split("  ")[0] == "[2]" and shown.endswith("{'day': '2024-03-01'}\n")
