import os
import shutil
from datetime import date, datetime, timedelta

import pytest
from PIL import Image

import planktonray
from planktonray.synthetic.raw import write_bin
from tests.support.world import (
    cli,
    contents,
    make_archive,
    make_labels,
    rows,
    shapes,
    value,
)

TIME = datetime(2022, 3, 1, 12)


def cut(folder, bin_id, images, suffixes=("adc", "roi")):
    lines = (folder / f"{bin_id}.adc").read_bytes().splitlines(keepends=True)
    sizes = {"adc": sum(map(len, lines[:images])), "roi": int(lines[images].split(b",")[17]), "hdr": 0}
    for suffix in suffixes:
        os.truncate(folder / f"{bin_id}.{suffix}", sizes[suffix])


@pytest.mark.parametrize(
    ("images", "suffixes"),
    [(0, ("adc", "roi")), (4, ("adc", "roi")), (4, ("adc",)), (4, ("adc", "roi", "hdr")), (4, ("hdr",))],
)
def test_a_stored_bin_that_is_cut_fails_and_keeps_its_rows(lab, images, suffixes):
    before = rows(lab.store, "FROM populations")
    cut(lab.archive, lab.bins[0], images, suffixes)
    for _ in range(2):
        (failure,) = planktonray.run(lab.store).extraction.failed
    assert "is cut" in failure.reason and rows(lab.store, "FROM populations") == before
    assert rows(lab.store, "SELECT status, images FROM bins ORDER BY time") == [("failed", 12), ("done", 12)]


@pytest.mark.parametrize("header", [{}, {"roiCount": ""}], ids=["counted", "by its clocks"])
@pytest.mark.parametrize("images", [0, 1, 4])
def test_a_bin_that_arrives_cut_fails_until_that_is_confirmed(header, images, tiny, tmp_path):
    store, archive = tmp_path / "store", tmp_path / "archive"
    cut(archive, write_bin(archive, TIME, shapes(12), header=header), images)
    (failure,) = planktonray.extract(store, archive, **tiny).failed
    assert "--confirm-removal" in failure.reason and value(store, "SELECT count(*) FROM images") == 0
    assert planktonray.extract(store, archive, confirm_removal=True, **tiny).images == images
    os.utime(next(archive.glob("*.roi")), (1, 1))
    assert planktonray.extract(store, archive, **tiny).failed == []


def test_a_smaller_copy_that_is_whole_replaces_the_stored_one(lab):
    write_bin(lab.archive, value(lab.store, "SELECT min(time) FROM bins"), shapes(5))
    assert planktonray.run(lab.store).extraction.failed == [] and value(lab.store, "SELECT count(*) FROM scores") == 17


def test_a_whole_copy_stands_in_for_a_damaged_one(tiny, tmp_path):
    store, (first, second) = tmp_path / "store", (tmp_path / "a", tmp_path / "b")
    bin_id = write_bin(first, TIME, shapes(12))
    shutil.copytree(first, second)
    cut(first, bin_id, 4, ["adc"])
    done = [planktonray.extract(store, sources, **tiny) for sources in ([first, second], [first, second], first)]
    assert [(one.images, one.bins, one.failed) for one in done] == [(12, 1, []), (0, 0, []), (0, 0, [])]
    assert rows(store, "SELECT status, source FROM bins") == [("done", f"{second}/{bin_id}.roi")]
    assert rows(store, "SELECT kind, source, failed FROM rejects") == [("copy", f"{first}/{bin_id}.roi", False)]


@pytest.mark.parametrize("mount_point", [True, False], ids=["empty", "gone"])
@pytest.mark.parametrize("source", ["archive", "labels"])
def test_a_source_that_is_away_fails_the_job_and_holds_up_no_other(lab, source, mount_point, tmp_path):
    write_bin(tmp_path / "other", TIME, shapes(2))
    planktonray.run(lab.store, tmp_path / "other")
    place, before = getattr(lab, source), contents(lab.store)
    place.rename(tmp_path / "away")
    if mount_point:
        place.mkdir()
    assert cli("run", "--store", lab.store).exit_code == 3
    assert contents(lab.store) | {"rejects": []} == before
    write_bin(tmp_path / "other", TIME + timedelta(days=1), shapes(2))
    result = planktonray.run(lab.store, [lab.archive, tmp_path / "other"], labels=lab.labels)
    assert (result.scored, result.bank) == (2, "bank-1") and "--confirm-removal" in result.extraction.failed[0].reason
    assert [cli("run", "--store", lab.store, *more).exit_code for more in (["--confirm-removal"], [])] == [0, 0]

    (tmp_path / "away").replace(place)  # once it is back, its next absence is news again
    assert planktonray.run(lab.store).extraction.failed == []
    place.rename(tmp_path / "away")
    assert len(planktonray.run(lab.store).extraction.failed) == 1


def test_an_emptied_class_folder_keeps_its_labels_and_the_bank(lab):
    before = rows(lab.store, "FROM labels")
    shutil.rmtree(lab.labels / "chain")
    for path in sorted((lab.labels / "pennate").iterdir())[:8]:
        path.unlink()
    for _ in range(2):
        result = planktonray.run(lab.store)
        assert (result.bank, len(result.extraction.failed), rows(lab.store, "FROM labels")) == ("bank-1", 2, before)
    assert planktonray.run(lab.store, confirm_removal=True).bank == "bank-2"
    assert value(lab.store, "SELECT count(*) FROM labels") == 28 and planktonray.run(lab.store).extraction.failed == []


def test_weeding_and_moving_labelled_images_is_no_absence(lab, tmp_path):
    (lab.labels / "chain/0.png").unlink()
    (tmp_path / "more").mkdir()
    shutil.move(lab.labels / "pennate", tmp_path / "more/needle")
    assert planktonray.run(lab.store, labels=[lab.labels, tmp_path / "more"]).extraction.failed == []
    counts = dict(rows(lab.store, "SELECT label, count(*) FROM labels GROUP BY ALL"))
    assert counts == {"centric": 12, "chain": 11, "flagellate": 12, "needle": 12}


@pytest.mark.parametrize("together", [True, False])
def test_a_labelled_folder_below_the_archive_is_not_counted(together, tiny, tmp_path):
    store, archive = tmp_path / "store", tmp_path / "archive"
    make_archive(archive, 1, 8)
    labels = make_labels(archive / "labelled", 10)
    if not together:
        planktonray.extract(store, archive, **tiny)
    planktonray.run(store, archive if together else (), labels=labels, **tiny)
    assert rows(store, "SELECT count(*), (SELECT count(*) FROM labels) FROM scores") == [(8, 40)]


def test_files_that_are_renamed_or_copied_count_once_and_skipped_ones_not_at_all(store, tmp_path):
    def counted():
        assert planktonray.run(store, folder).extraction.failed == []
        return rows(
            store, "SELECT day, sum(images)::INT FROM populations WHERE day > '2022-02-01' GROUP BY 1 ORDER BY 1"
        )

    (folder := tmp_path / "files").mkdir()
    for number, image in enumerate(shapes(4, 77)):
        Image.fromarray(image).save(folder / f"2022-03-01_a{number}.png")
    assert counted() == [(date(2022, 3, 1), 4)]
    (folder / "2022-03-01_a0.png").rename(folder / "2022-03-01_renamed.png")
    shutil.copytree(folder, tmp_path / "copy")
    shutil.move(tmp_path / "copy", folder / "backup")
    assert counted() == [(date(2022, 3, 1), 4)]
    Image.fromarray(shapes(1, 78)[0]).save(folder / "backup/2022-03-01_a1.png")  # a copy becomes another image
    assert counted() == [(date(2022, 3, 1), 5)]
    (folder / "backup").rename(folder / "skip")
    (folder / "2022-03-01_a2.png").unlink()
    assert counted() == [(date(2022, 3, 1), 3)]
    shutil.rmtree(folder / "skip")
    (folder / "2022-03-01_a3.png").rename(folder / "2022-03-02_a3.png")
    assert counted() == [(date(2022, 3, 1), 2), (date(2022, 3, 2), 1)]
