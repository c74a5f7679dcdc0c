import shutil
from collections import Counter
from datetime import date, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image

import planktonray
from planktonray.errors import InputError
from planktonray.pipeline.alerts.newcomers import newcomer_rows
from planktonray.pipeline.alerts.stage import update_alerts
from planktonray.pipeline.discovery import day_codes, index, similar
from planktonray.records import serial_map
from planktonray.store.schemas import rows_to_table
from planktonray.store.storage import Store
from planktonray.store.writer import writer_for_dry_run, writing
from planktonray.synthetic.raw import write_bin
from tests.support.world import cli, copy_store, make_labels, rows, shapes, table, value

START, USUAL = datetime(2022, 1, 24, 12), ("centric", "pennate", "flagellate")
EPISODES = "SELECT starts, ends, images, first_seen, strength, examples FROM alerts WHERE kind = 'group' ORDER BY ALL"


@pytest.fixture(scope="module")
def unlabelled(tmp_path_factory):
    """Twelve days of three shapes, and chains on the last two."""
    folder, truth = tmp_path_factory.mktemp("unlabelled"), {}
    for day in range(12):
        names = USUAL * 12 + ("chain",) * 12 * (day >= 10)
        bin_id = write_bin(folder / "archive", START + timedelta(days=day), shapes(len(names), day, names))
        truth |= {f"{bin_id}_{roi:05d}": name for roi, name in enumerate(names, 1)}
    result = planktonray.run(folder / "store", folder / "archive", features="ltp")
    return SimpleNamespace(store=folder / "store", archive=folder / "archive", truth=truth, run=result)


@pytest.fixture
def store(unlabelled, tmp_path):
    return copy_store(unlabelled.store, tmp_path)


def leaders(store, truth):
    groups = rows(store, "SELECT group_id, list(image_id) FROM image_groups GROUP BY 1 ORDER BY 1")
    return {group: Counter(truth[one] for one in ids).most_common(1)[0][0] for group, ids in groups}


def test_a_run_without_labels_ends_with_groups_concentrations_and_a_report(unlabelled):
    store, truth, names = unlabelled.store, unlabelled.truth, leaders(unlabelled.store, unlabelled.truth)
    members = rows(store, "SELECT image_id, group_id FROM image_groups")
    assert len(members) == len(truth) and sum(names[group] == truth[one] for one, group in members) > 0.9 * len(truth)
    assert value(store, "SELECT sum(per_ml) FROM group_populations WHERE day = '2022-01-24'") == pytest.approx(36 / 4.5)
    assert value(store, "SELECT sum(per_ml) FROM groups") == pytest.approx(len(truth) / 54)
    page = Path(unlabelled.run.report).read_text()
    assert page.count("Class name for group") == unlabelled.run.groups == len(names) and "Newcomer" in page


def test_from_named_groups_to_a_bank_without_a_verdict_or_test_image(unlabelled, store, tmp_path):
    checked = min(unlabelled.truth)
    planktonray.label(store, table(tmp_path / "v.csv", "image_id,label", f"{checked},detritus"))
    names = leaders(store, unlabelled.truth)
    assert cli("label", "--store", store, *(f"--group={group}={name}" for group, name in names.items())).exit_code == 0
    assert rows(store, "SELECT DISTINCT split FROM labels WHERE by_group") == [("train",)]
    assert planktonray.run(store).bank == "bank-1"
    scored = rows(store, "SELECT image_id, nearest_class FROM scores")
    assert sum(unlabelled.truth[one] == name for one, name in scored) > 0.9 * len(scored)
    assert rows(store, "SELECT image_id, class FROM scores WHERE verified") == [(checked, "detritus")]
    planktonray.audit(store, size=100)
    assert value(store, "SELECT max(verdicts) FROM abundances") == 0

    confined = planktonray.discover(store, of_class="CHAIN", groups=2)
    assert sum(confined["images"].to_pylist()) == value(store, "SELECT count(*) FROM scores WHERE class = 'chain'")
    every = planktonray.discover(store).to_pydict()
    assert set(every["group_id"]) == names.keys() and every["covered"] == sorted(every["covered"])


def test_ids_outlast_new_bins_merging_and_a_split(unlabelled, tmp_path):
    store, grouping = tmp_path / "store", "SELECT image_id, group_id FROM image_groups"
    planktonray.run(store, unlabelled.archive, features="ltp", until="2022-01-27")
    early = set(rows(store, grouping))
    write_bin(tmp_path / "more", START + timedelta(days=30), shapes(150, 99, ("chain",)))
    planktonray.run(store, [unlabelled.archive, tmp_path / "more"], features="ltp")
    planktonray.optimize(store, grace_hours=0)
    later = dict(rows(store, grouping))
    assert early < set(later.items()) and len(later) == len(unlabelled.truth) + 150
    chains = [group for one, group in later.items() if one > "D20220220"]
    assert sum(group > max(group for _, group in early) for group in chains) > 120

    planktonray.discover(store, split=1, groups=2)
    moves = Counter((later[one], group) for one, group in rows(store, grouping) if later[one] != group)
    assert [old for old, _ in moves] == [1, 1] and moves.total() == list(later.values()).count(1)
    planktonray.remove(store, source=tmp_path / "more")
    assert len(rows(store, grouping)) == len(unlabelled.truth)
    with pytest.raises(InputError, match="no group 1 "):
        planktonray.discover(store, split=1)


def test_a_newcomer_is_found_with_no_bank_and_can_be_named(unlabelled, store):
    (episode,) = unlabelled.run.new_alerts
    members = [unlabelled.truth[one] for (one,) in rows(store, "SELECT image_id FROM newcomer_images")]
    assert episode["first_seen"] == date(2022, 2, 3) and 20 <= members.count("chain") >= 0.8 * len(members)
    assert planktonray.alerts(store).new == []
    planktonray.name_groups(store, {episode["alert_id"]: "chain"})
    assert {unlabelled.truth[one] for (one,) in rows(store, "SELECT image_id FROM labels")} == {"chain"}


def test_a_bank_gives_a_newcomers_nearest_class_and_silences_a_known_one(store, tmp_path):
    result = planktonray.run(store, labels=make_labels(tmp_path / "three", names=USUAL), features="ltp")
    assert value(store, "SELECT nearest_class FROM alerts WHERE bank = 'bank-1' AND kind = 'group'") in USUAL
    assert "group" not in [one["kind"] for one in result.new_alerts]
    planktonray.run(store, labels=make_labels(tmp_path / "fourth", 60, ("chain",), 7))
    assert rows(store, "FROM alerts WHERE bank = 'bank-2' AND kind = 'group'") == []


def test_a_faint_newcomer_counts_only_once_a_bank_rules_out_the_known_classes(store, tmp_path):
    with writing(Store(store)) as writer:
        findings = [row | {"rise": 4} for row in writer.read("newcomers", "ltp").to_pylist()]
        writer.put("newcomers", rows_to_table("newcomers", findings), "ltp")
        assert findings and not list(newcomer_rows(writer))
    planktonray.run(store, labels=make_labels(tmp_path / "three", names=USUAL), features="ltp")
    assert rows(store, "SELECT strength FROM alerts WHERE bank = 'bank-1' AND kind = 'group'") == [(4,)]


def test_a_busy_sites_metric_is_fitted_once(unlabelled, tmp_path, monkeypatch):
    monkeypatch.setattr(day_codes, "_METRIC_IMAGES", 8 * 24)
    metrics = []
    for until in ("2022-01-31", "2022-02-01", None):
        planktonray.run(tmp_path / "store", unlabelled.archive, features="ltp", until=until)
        metrics.append(Store(tmp_path / "store").manifest().select("metrics"))
    assert metrics[0] == metrics[1] == metrics[2] != []


def test_newcomers_do_not_depend_on_batching_or_on_how_days_are_filed(unlabelled, tmp_path, monkeypatch):
    monkeypatch.setattr(day_codes, "START_IMAGES", 10)
    for period in ({"since": "2022-02-04"}, {"until": "2022-01-31"}, {}):
        planktonray.run(tmp_path / "store", unlabelled.archive, features="ltp", **period)
    assert rows(tmp_path / "store", EPISODES) == rows(unlabelled.store, EPISODES) != []


def test_similar_gives_the_same_through_the_index(unlabelled, store, tmp_path, monkeypatch):
    first, *_, last = sorted(unlabelled.truth)
    Image.fromarray(shapes(1, 77, ("chain",))[0]).save(example := tmp_path / "found.png")
    planktonray.metadata(store, table(tmp_path / "m.csv", "pid,sample_time", f"{last[:-6]},2030-01-01"))

    def answers():
        searches = [([first, last], {}), (example, {}), (first, {"since": "2030"}), (first, {"until": "2022-01-24"})]
        return [
            planktonray.similar(store, given, count=10, **period)["image_id"].to_pylist() for given, period in searches
        ]

    exact = answers()
    assert {unlabelled.truth[one] for one in exact[1]} == {"chain"} and not {first, last} & set(exact[0])
    assert [{one[:-6] for one in found} for found in exact[2:]] == [{last[:-6]}, {first[:-6]}]
    for module in (index, similar):
        monkeypatch.setattr(module, "FEWEST_VECTORS", 1)
    planktonray.discover(store)
    monkeypatch.setattr(similar, "_in_vectors", None)
    assert all(len(set(a) & set(b)) >= 8 for a, b in zip(exact, answers(), strict=True))
    shutil.rmtree(store / "index")
    assert len(planktonray.repair(store).dropped) == 1
    planktonray.optimize(store)
    assert len(set(answers()[0]) & set(exact[0])) >= 8


def test_an_episode_is_announced_once_although_its_bank_is_removed(site, tmp_path):
    store, watch = copy_store(site.store, tmp_path), table(tmp_path / "watch.csv", "class,per_ml", "chain,0.3")
    assert planktonray.alerts(store, watch=watch, announce=True).new
    planktonray.remove(store, bank="bank-1")
    assert planktonray.run(store).new_alerts == [] and planktonray.alerts(store).episodes


def test_a_read_only_store_is_judged_without_being_written(store):
    shutil.rmtree(store / "metrics")
    planktonray.repair(store)
    with writer_for_dry_run(Store(store)) as writer:
        update_alerts(writer, serial_map)
        assert len(writer.read("newcomers")) and not (store / "metrics").exists()
