import shutil
from datetime import datetime, timedelta

import pytest

from planktonray.api import arguments
from planktonray.errors import InputError
from planktonray.pipeline.extract import take_stock
from planktonray.pipeline.imports import import_labels
from planktonray.store.database import connect
from planktonray.store.storage import Store
from planktonray.store.writer import writing
from tests.support.world import rows, value


@pytest.fixture
def labelled(tmp_path):
    """Adds files to a labelled set and records its labels, which needs no extraction."""

    def add(*names, content=None):
        for name in names:
            (path := tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content or name)
        with writing(Store(tmp_path / "store"), create=True) as writer, connect(writer.store) as db:
            take_stock(writer, db, arguments.request((), tmp_path / "set"))
        return tmp_path / "store"

    return add


def roi_names(label, bins, each):
    times = (datetime(2020, 1, 1) + timedelta(hours=number) for number in bins)
    return [f"{label}/D{time:%Y%m%dT%H%M%S}_IFCB001_{roi:05d}.png" for time in times for roi in range(1, each + 1)]


def test_folders_fix_the_split_and_unclassified_is_no_class(labelled):
    store = labelled("training/a/1.png", "Testing/a/2.png", "val/b/3.png", "val/Unclassified/4.png", "stray.png")
    assert rows(store, "SELECT label, split FROM labels ORDER BY ALL") == [("a", "test"), ("a", "train"), ("b", "val")]
    assert rows(store, "SELECT reason, failed FROM rejects") == [("it is in no class folder", False)]


def test_bins_stay_together_where_there_are_enough(labelled):
    store = labelled(*roi_names("many", range(40), 4), *roi_names("few", [100], 60))
    splits = "SELECT max(n) FROM (SELECT count(DISTINCT split) AS n FROM labels WHERE label = '{}' GROUP BY bin_id)"
    assert (value(store, splits.format("many")), value(store, splits.format("few"))) == (1, 3)


def test_a_split_is_for_good(labelled):
    before = set(rows(labelled(*roi_names("a", range(2), 20)), "SELECT image_id, split FROM labels"))
    assert before < set(rows(labelled(*roi_names("a", range(2, 60), 2)), "SELECT image_id, split FROM labels"))


def test_one_image_under_two_labels_is_reported_and_withheld(labelled, tmp_path):
    labelled("a/1.png", "b/copy.png", content="the same bytes")
    store = labelled(*roi_names("a", [0], 1), *roi_names("b", [0], 1), "a/2.png")
    assert value(store, "SELECT count(*) FROM labels") == 1
    assert rows(store, "SELECT kind, failed, count(*) FROM rejects GROUP BY ALL") == [("conflict", False, 4)]
    shutil.rmtree(tmp_path / "set/b")
    assert (value(labelled(), "SELECT count(*) FROM labels"), rows(store, "FROM rejects")) == (3, [])


def test_letter_case_does_not_split_a_class(labelled):
    store = labelled("2007/detritus/1.png", "2007/detritus/2.png", "2008/Detritus/3.png")
    assert rows(store, "SELECT DISTINCT label FROM labels") == [("detritus",)]


def test_imports_outrank_folders_and_history_is_kept(labelled):
    store, image_id = labelled(*roi_names("train/a", [0], 1)), "D20200101T000000_IFCB001_00001"
    for label in ("b", "b", "unclassified", "c"):
        with writing(Store(store)) as writer:
            import_labels(writer, {image_id: label}, "expert.csv")
    assert rows(labelled(), "SELECT label, split, origin FROM labels") == [("c", "train", "expert.csv")]
    assert rows(store, "SELECT label FROM label_history ORDER BY recorded") == [("a",), ("b",), (None,), ("c",)]
    with pytest.raises(InputError, match="name no image"), writing(Store(store)) as writer:
        import_labels(writer, {"typo": "a"}, "expert.csv")
