import shutil
from datetime import datetime, timedelta

import pytest

from planktonray.api import arguments
from planktonray.errors import InputError
from planktonray.pipeline.inventory.sync import sync_sources
from planktonray.pipeline.labels.imports import import_labels
from planktonray.store.storage import Store
from planktonray.store.writer import writing
from tests.support.world import rows, value


def record(folder, archives=(), labels=()):
    with writing(Store(folder / "store"), create=True) as writer:
        sync_sources(writer, arguments.request(folder / "store", archives, labels))
    return folder / "store"


@pytest.fixture
def labelled(tmp_path):
    """Adds files to a labelled set and records its labels, which needs no extraction."""

    def add(*names, content=None):
        for name in names:
            (path := tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content or name)
        return record(tmp_path, labels=tmp_path / "set")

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


def test_a_copy_in_the_test_folder_keeps_a_picture_out_of_training(labelled):
    store = labelled("train/a/1.png", "test/a/2.png", content="the same bytes")
    assert rows(store, "SELECT DISTINCT split FROM labels") == [("test",)]


def test_ids_survive_renamed_folders_repairs_and_absences(labelled, tmp_path):
    def ids(store):
        return {image_id for (image_id,) in rows(store, "SELECT image_id FROM labels")}

    before = ids(labelled("a/1.png", "a/2.png", "b/1.png"))
    labelled("a/1.png", content="repaired")
    shutil.move(tmp_path / "set/a", tmp_path / "away")
    labelled()
    shutil.move(tmp_path / "away", tmp_path / "set/renamed")
    assert ids(labelled()) == before

    shutil.move(tmp_path / "set", tmp_path / "elsewhere")
    shutil.move(tmp_path / "elsewhere/b", tmp_path / "elsewhere/c")
    store = record(tmp_path, labels=tmp_path / "elsewhere")
    assert ids(store) == before and rows(store, "SELECT DISTINCT label FROM labels ORDER BY 1") == [
        ("c",),
        ("renamed",),
    ]


def test_an_archive_takes_no_labels_from_a_set_that_is_absent(labelled, tmp_path):
    labelled(*roi_names("a", [0], 2))
    shutil.move(tmp_path / "set/a", tmp_path / "archive")
    (tmp_path / "set").rmdir()
    (tmp_path / "archive/bad").mkdir()
    (tmp_path / "archive/bad/1.png").touch()
    store = record(tmp_path, archives=tmp_path / "archive")
    assert value(store, "SELECT count(*) FROM labels") == 2
    assert rows(store, "SELECT reason, failed FROM rejects") == [
        ("1 image files are left out, in folders named bad", False)
    ]
