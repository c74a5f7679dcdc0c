import os
import resource
import shutil
import subprocess
from datetime import datetime
from pathlib import Path

import pytest
from PIL import Image

import planktonray
from planktonray.errors import InputError, StoreError
from tests.support.world import (
    cli,
    command,
    contents,
    make_archive,
    rows,
    shapes,
    table,
    value,
)


def snapshot(*folders):
    return {path: path.stat().st_mtime_ns for folder in folders for path in folder.rglob("*")}


def test_a_source_goes_with_its_data_and_a_dry_run_says_so_first(site, store, tmp_path):
    make_archive(other := tmp_path / "other", 2, 5, datetime(2023, 1, 1))
    Image.fromarray(shapes(1, 9)[0]).save(other / "2023-01-05_loose.png")
    planktonray.run(store, other)
    before = snapshot(store, other)
    planned = planktonray.remove(store, source=other, dry_run=True)
    assert planned.rows == {"bins": 2, "images": 11, "vectors": 11, "labels": 0, "scores": 11}
    assert snapshot(store, other) == before
    assert "2 bins, 11 images" in cli("remove", "--store", store, "--source", other).stdout
    assert snapshot(other).items() <= before.items() and contents(store) == contents(site.store)
    assert planktonray.run(store).extraction.images == 0
    planktonray.optimize(store)
    assert list(store.glob("features/*/2023/*"))
    planktonray.optimize(store, grace_hours=0)
    assert not list(store.glob("*/*/2023/*"))


@pytest.mark.parametrize(("role", "scores", "labels"), [("archive", 24, 48), ("labels", 72, 0)])
def test_one_role_of_a_source(lab, role, scores, labels):
    planktonray.run(lab.store, lab.labels)
    planktonray.remove(lab.store, source=lab.labels, role=role)
    for _ in range(2):
        assert rows(lab.store, "SELECT count(*), (SELECT count(*) FROM labels) FROM scores") == [(scores, labels)]
        assert planktonray.run(lab.store).extraction.images == 0


def test_banks_and_feature_sets(site, store):
    second = planktonray.run(store, features="ltp").bank
    with pytest.raises(InputError, match=f"add --bank {second}"):
        planktonray.remove(store, features="ltp")
    with pytest.raises(InputError, match="no import 7"):
        planktonray.remove(store, bank=second, import_id="7")
    assert planktonray.remove(store, bank=second, features="LTP").current_bank == "bank-1"
    assert contents(store) == contents(site.store) and list(planktonray.status(store)["banks"]) == ["bank-1"]
    assert planktonray.run(store, features="ltp").bank == "bank-3"


def test_undoing_an_import_restores_the_labels_beneath_it(store, tmp_path):
    before = rows(store, "FROM labels")
    image_id = before[0][0]
    for label in ("one", "unclassified"):
        planktonray.label(store, table(tmp_path / "v.csv", "image_id,label", f"{image_id},{label}"))
    listed = rows(store, "SELECT import_id, kind, source, rows FROM imports")
    assert listed == [(f"import-{number}", "labels", f"{tmp_path}/v.csv", 1) for number in (1, 2)]
    planktonray.remove(store, import_id="import-2")
    assert value(store, f"SELECT label FROM labels WHERE image_id = '{image_id}'") == "one"
    planktonray.remove(store, import_id="import-1")
    assert rows(store, "FROM labels") == before and planktonray.run(store).bank == "bank-1"


@pytest.mark.parametrize(
    "lost",
    ["bins", "images", "features", "scores", "counts", "populations", "files", "labels", "banks", "day_summaries"],
)
def test_run_makes_a_lost_table_again(lost, site, store):
    for path in planktonray.files(store, lost):
        os.remove(path)
    assert planktonray.repair(store).lost == []
    assert planktonray.run(store).bank == "bank-1" and contents(store) == contents(site.store)


def test_errors_point_to_the_repair_which_names_what_is_gone_for_good(site, store, tmp_path):
    planktonray.label(store, table(tmp_path / "v.csv", "image_id,label", f"{site.bins[0]}_1,chain"))
    for name in ("label_imports", "scores", "features"):
        os.truncate(planktonray.files(store, name)[0], 30)
    for work in (
        lambda: planktonray.sql(store, "FROM scores"),
        lambda: planktonray.similar(store, f"{site.bins[0]}_1"),
    ):
        with pytest.raises(StoreError, match="verify --repair"):
            work()
    assert cli("verify", "--store", store).exit_code == 1
    assert f"Import {tmp_path}/v.csv again" in cli("verify", "--store", store, "--repair").stdout
    planktonray.run(store)
    assert contents(store) == contents(site.store)


def test_a_damaged_manifest_gives_way_to_the_one_before(site, store):
    os.truncate(max(store.glob("manifests/*.json")), 100)
    with pytest.raises(StoreError, match="verify --repair"):
        planktonray.status(store)
    assert len(planktonray.repair(store).lost) == 1
    planktonray.run(store)
    assert contents(store) == contents(site.store)


def test_scores_outlast_lost_vectors_whose_archive_is_away(lab, tmp_path):
    before = rows(lab.store, "FROM populations")
    lab.archive.rename(tmp_path / "away")
    shutil.rmtree(next(lab.store.glob("features/*/2021")))
    assert str(lab.archive) in planktonray.repair(lab.store).lost[0]
    planktonray.run(lab.store)
    assert rows(lab.store, "FROM populations") == before


def test_a_read_only_store_answers_with_alerts_that_are_up_to_date(site, store, tmp_path):
    planktonray.alerts(store, watch=table(tmp_path / "watch.csv", "class,per_ml", "chain,2"))
    planktonray.metadata(store, table(tmp_path / "m.csv", "pid,ml_analyzed", f"{site.bins[0]},0.5"))
    if subprocess.run(["mount", "--bind", "-o", "ro", store, store], capture_output=True).returncode:
        pytest.skip("a read-only mount needs root")
    try:
        assert [one["kind"] for one in planktonray.alerts(store).new] == ["watch"]
        assert "Watch list" in Path(planktonray.report(store, tmp_path / "report.html")).read_text()
        assert value(store, "SELECT count(*) FROM scores") == 120
    finally:
        subprocess.run(["umount", "--lazy", store], check=True)


def test_a_job_that_runs_out_of_memory_gets_a_message(site, tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (1_200_000_000,) * 2)

    done = command("extract", "--store", tmp_path, "--features", "ltp", site.archive, preexec_fn=cap)
    assert done.returncode == 1 and "out of memory" in done.stderr and "Traceback" not in done.stderr, done.stderr
