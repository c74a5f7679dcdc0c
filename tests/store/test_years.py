"""What keeps a long-lived store small and quick."""

import time
from datetime import date, datetime, timedelta

import numpy as np
import pyarrow.parquet as pq
import pytest

import planktonray
from planktonray.errors import StoreError
from planktonray.features.encoders.interface import build_encoder
from planktonray.pipeline.discovery import day_codes, newcomers
from planktonray.store import merging
from planktonray.store.sql import query
from planktonray.store.storage import Store
from planktonray.store.writer import writing
from planktonray.synthetic.raw import write_bin
from tests.support.world import contents, make_labels, rows, shapes, table, value


def test_nightly_runs_merge_their_files_and_delete_the_old_ones_a_day_later(lab, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(merging, "_FILES_AT_ONCE", 3)
    for night in range(5):
        write_bin(lab.archive, datetime(2023, 1, 1 + night), shapes(8, night))
        planktonray.run(lab.store)
    planktonray.run(tmp_path / "at once", lab.archive, labels=lab.labels, **tiny)
    manifest = Store(lab.store).manifest()
    assert len([file for file in manifest.select("scores") if file.year == 2023]) < 5
    assert contents(lab.store) == contents(tmp_path / "at once")
    assert manifest.retired and all((lab.store / path).exists() for path in manifest.retired)
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 25 * 3600)
    with writing(Store(lab.store)) as writer:
        writer.keep_option("touched", True)
    assert {str(path.relative_to(lab.store)) for path in lab.store.rglob("*.parquet")} == {
        *(file.path for file in manifest.files if file.path.endswith("parquet"))
    }


def test_a_merge_of_files_that_have_changed_meanwhile_is_dropped(lab, monkeypatch):
    monkeypatch.setattr(merging, "_FILES_AT_ONCE", 2)
    with writing(Store(lab.store)) as writer:
        (file,) = writer.manifest.select("label_history")
        writer.append("label_history", history := writer.read("label_history"))
        (merger := merging.Merger(writer)).step()
        assert merger.running
        writer.swap([file], [])
        merger.finish(), merger.close()
        assert writer.read("label_history") == history


def test_only_unnamed_banks_lose_their_scores_and_only_when_two_behind(lab):
    planktonray.train(lab.store, bank="spring"), planktonray.score(lab.store)
    for seed in range(3):
        make_labels(lab.labels, 3, ("chain",), seed)
        planktonray.run(lab.store)
    scored = "SELECT DISTINCT bank FROM all_scores ORDER BY ALL"
    assert rows(lab.store, scored) == [("bank-4",), ("bank-5",), ("spring",)]
    planktonray.use_bank(lab.store, "bank-1")
    assert planktonray.run(lab.store).scored == value(lab.store, "SELECT sum(images) FROM populations") == 24


def test_new_sets_take_a_byte_a_value_and_read_as_floats(site, tiny):
    file = max(Store(site.store).manifest().select("features"), key=lambda one: one.rows)
    column = pq.read_metadata(site.store / file.path).row_group(0).column(8)
    assert column.path_in_schema.startswith("vector") and column.total_compressed_size < 1.1 * column.num_values
    assert value(site.store, "SELECT DISTINCT typeof(vector) FROM features") == "FLOAT[]"
    exact, close = (
        build_encoder(tiny["features"], weights=tiny["weights"], parameters={"rounded": flag}) for flag in (0, 1)
    )
    assert np.allclose(close.encode(shapes(5)), exact.encode(shapes(5)), 0.02, 0.02)


def test_metadata_of_one_year_leaves_the_others_alone(site, store, tmp_path):
    planktonray.metadata(store, table(tmp_path / "all.csv", "pid,site", *(f"{one},Pier" for one in site.bins)))
    planktonray.alerts(store, announce=True)
    before = {file for file in Store(store).manifest().files if file.year == 2021}
    planktonray.metadata(store, table(tmp_path / "one.csv", "pid,site,skip", f"{site.bins[-1]},PIER,1"))
    planktonray.run(store)
    assert {
        file for file in Store(store).manifest().files if file.year == 2021 and file.table == "corrections"
    } < before
    assert rows(store, "SELECT DISTINCT site FROM bins") == [("Pier",)]
    for file in before:
        (store / file.path).unlink(missing_ok=True) if file.table in ("scores", "corrections") else None
    assert value(store, "SELECT count(*) FROM scores WHERE time >= '2022-01-01'") == 40


def test_a_watch_episode_goes_on_over_the_new_year_and_an_old_one_stays(lab, tiny, tmp_path):
    watch = table(tmp_path / "watch.csv", "class,per_ml", "chain,1")
    for day in (date(2022, 6, 1), date(2023, 12, 30), date(2024, 1, 1), date(2024, 1, 2)):
        write_bin(lab.archive, datetime(day.year, day.month, day.day), shapes(20, day.day, ("chain",)))
        planktonray.run(lab.store, watch=watch)
    planktonray.run(tmp_path / "at once", lab.archive, labels=lab.labels, watch=watch, **tiny)
    episodes = "SELECT starts, ends, images FROM alerts WHERE kind = 'watch' ORDER BY ALL"
    assert rows(lab.store, episodes) == rows(tmp_path / "at once", episodes) and len(rows(lab.store, episodes)) == 2


def test_old_days_codes_are_thinned_and_made_again_when_needed(tmp_path, monkeypatch):
    monkeypatch.setattr(day_codes, "START_IMAGES", 5)
    monkeypatch.setattr(newcomers, "_NEAR_DAYS", 6)
    judged, find = [], newcomers.find_newcomers
    monkeypatch.setattr(newcomers, "find_newcomers", lambda *given: judged.append(len(given[1])) or find(*given))
    for day in range(15):
        write_bin(tmp_path / "raw", datetime(2022, 1, 1) + timedelta(days=day), shapes(10, day))
    monkeypatch.setattr(day_codes, "_METRIC_DAYS", 2)
    planktonray.run(store := tmp_path / "store", tmp_path / "raw", features="ltp")
    assert len(Store(store).manifest().select("day_codes")) == 1 + 12
    write_bin(tmp_path / "raw", datetime(2022, 1, 5, 12), shapes(1))
    planktonray.run(store)
    assert judged[15] == judged[4] + 1 == 51


@pytest.mark.parametrize("select", ["len(list(md5(range::VARCHAR)))", "count(DISTINCT md5(range::VARCHAR))"])
def test_a_query_that_needs_more_memory_than_usual_still_answers(select, site, monkeypatch):
    monkeypatch.setattr(query, "_LEAST_MB", 20)
    monkeypatch.setattr(query, "_MB_A_THREAD", 0)
    assert value(site.store, f"SELECT {select} FROM range(1000000)") == 1_000_000


def test_a_damaged_file_is_not_merged(lab):
    file = Store(lab.store).manifest().select("features")[0]
    data = bytearray((lab.store / file.path).read_bytes())
    data[len(data) // 2] ^= 1
    (lab.store / file.path).write_bytes(data)
    with pytest.raises(StoreError, match="has changed"):
        merging.merge(Store(lab.store), [[file, file]])


def test_a_longer_grace_period_holds_for_later_jobs(lab, monkeypatch):
    planktonray.optimize(lab.store, grace_hours=72)
    planktonray.remove(lab.store, bank="bank-1")
    retired = Store(lab.store).manifest().retired
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 48 * 3600)
    planktonray.run(lab.store)
    assert retired and all((lab.store / path).exists() for path in retired)


def test_training_twice_keeps_the_only_scores(lab):
    for accept in (0.9, 0.8):
        planktonray.train(lab.store, accept=accept)
    assert rows(lab.store, "SELECT DISTINCT bank FROM all_scores") == [("bank-1",)]
