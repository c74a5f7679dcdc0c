import os
from datetime import datetime

import numpy as np
import pytest

import planktonray
from planktonray.errors import InputError
from planktonray.pipeline.training.retrain import Comparison
from planktonray.synthetic.raw import write_bin
from tests.support.world import (
    cli,
    make_labels,
    rows,
    shapes,
    table,
)


def touch_a_label(lab):
    os.utime(lab.labels / "chain/0.png", (1, np.random.default_rng().integers(10**9)))


def test_a_rollback_holds_until_the_labels_say_something_new(lab, tmp_path):
    make_labels(lab.labels, 12, ("star",))
    assert planktonray.run(lab.store).bank == "bank-2"
    planktonray.use_bank(lab.store, "bank-1")
    touch_a_label(lab)
    assert planktonray.run(lab.store).bank == "bank-1"

    (image_id,), *_ = rows(lab.store, "SELECT image_id FROM labels WHERE split = 'train' AND label = 'star'")
    (done,) = planktonray.label(lab.store, table(tmp_path / "v.csv", "image_id,label", f"{image_id},chain"))
    assert planktonray.run(lab.store).bank == "bank-3"
    planktonray.use_bank(lab.store, "bank-1")
    planktonray.remove(lab.store, import_id=done.import_id)  # which are bank-2's labels again
    assert planktonray.run(lab.store).bank == "bank-1"


def test_a_candidate_is_not_adopted_on_a_few_images_and_stays_refused(lab):
    planktonray.extract(lab.store, labels=make_labels(lab.labels, 12, ("star",)))
    result = planktonray.retrain(lab.store)
    assert result.comparison.images < 15 and result.current == "bank-1" != result.candidate
    touch_a_label(lab)
    assert planktonray.run(lab.store).bank == "bank-1"


def test_a_tie_keeps_the_current_bank():
    assert [Comparison(None, 500, {"new": new, "old": 0.9}).favours("new", "old") for new in (0.9, 0.91)] == [
        False,
        True,
    ]


def test_an_episode_stays_new_until_the_whole_routine_has_ended(store, tmp_path):
    table(tmp_path / "watch.csv", "class,per_ml", "chain,0.1")
    config = table(tmp_path / "site.toml", 'store = "store"', 'watch = "watch.csv"', 'report = "absent/report.html"')
    (tmp_path / "absent").touch()
    with pytest.raises(InputError, match="Cannot write"):
        cli("site", config, "--fail-on-new")
    config.write_text('store = "store"')
    assert [cli("site", config, "--fail-on-new").exit_code for _ in range(2)] == [4, 0]


def test_a_new_bank_announces_only_recent_episodes(lab, tmp_path):
    for year in (2022, 2024):
        write_bin(lab.archive, datetime(year, 6, 1), shapes(8, year, ("star",)))
    write_bin(lab.archive, datetime(2023, 1, 1), shapes(4))
    assert planktonray.run(lab.store, watch=table(tmp_path / "watch.csv", "class,per_ml", "star,1")).new_alerts == []
    result = planktonray.run(lab.store, labels=make_labels(lab.labels, 30, ("star",)))
    assert [one["starts"].year for one in planktonray.alerts(lab.store).episodes] == [2022, 2024]
    assert [one["starts"].year for one in result.new_alerts] == [2024]
