import shutil
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from PIL import Image

import planktonray
from planktonray.synthetic.raw import write_bin
from tests.support.world import cli, copy_store, make_labels, rows, shapes, table, value

DAY = datetime(2023, 5, 1, 6)


def resized(pixels, size):
    return np.asarray(Image.fromarray(pixels).resize(size))


def test_counts_do_not_depend_on_the_order_of_arrival(site, tmp_path):
    archives = [tmp_path / name for name in "abc"]
    for hour, (archive, names) in enumerate(zip(archives, ["chain", "pennate", "chain"], strict=True)):
        write_bin(archive, DAY + timedelta(hours=hour), shapes(40, hour, (names,) * 7 + ("centric",)))
    results = []
    for number, arrivals in enumerate([[archives], archives[::-1]]):
        store = copy_store(site.store, tmp_path / str(number))
        for arrival in arrivals:
            planktonray.run(store, arrival)
        results.append(rows(store, "SELECT image_id, class, probability FROM scores ORDER BY ALL"))
        assert rows(store, "SELECT sum(images), sum(predicted) FROM populations") == [(240, 240)]
        assert rows(store, "SELECT class, sum(images) FROM populations WHERE images > 0 GROUP BY 1 ORDER BY 1") == rows(
            store, "SELECT class, count(*) FROM scores GROUP BY 1 ORDER BY 1"
        )
    assert results[0] == results[1]
    assert {name == "anomaly" for _, name, chance in results[0] if chance is None} == {True}
    assert all(0.25 <= chance <= 1 for _, _, chance in results[0] if chance is not None)


def test_the_same_shapes_at_another_size_are_not_counted_and_the_user_is_told(store, tmp_path, caplog):
    large = [resized(one, (6 * one.shape[1], 6 * one.shape[0])) for one in shapes(60, 1, ("centric",))]
    write_bin(tmp_path / "other", DAY, large)
    planktonray.run(store, tmp_path / "other")
    assert value(store, "SELECT fraction FROM populations WHERE class = 'anomaly' AND day = '2023-05-01'") > 0.95
    ((name, day, reason),) = rows(store, "SELECT class, day, reason FROM mismatches ORDER BY images DESC LIMIT 1")
    assert day == DAY.date() and "times larger" in reason
    report = Path(planktonray.report(store, tmp_path / "report.html")).read_text()
    for text in (caplog.text, cli("status", "--store", store).output, report):
        assert name in text and reason in text
    planktonray.remove(store, source=tmp_path / "other")
    assert rows(store, "FROM mismatches") == []


def test_labels_resized_to_one_size_do_not_reject_everything(site, tiny, tmp_path, caplog):
    for path in make_labels(tmp_path / "labels").rglob("*.png"):
        image = Image.open(path)
        image.resize([round(side * 224 / max(image.size)) for side in image.size]).save(path)
    planktonray.run(tmp_path / "store", site.archive, labels=tmp_path / "labels", **tiny)
    assert "Size is not used for 4 of the 4 classes" in caplog.text
    assert value(tmp_path / "store", "SELECT avg((class = 'anomaly')::INT) FROM scores") < 0.5


def test_a_bank_of_an_earlier_release_gives_way_to_one_with_probabilities(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[2] / "store/released/format-1.zip", tmp_path)
    store = tmp_path / "store"
    assert value(store, "SELECT count(probability) FROM scores WHERE NOT verified") == 0
    planktonray.train(store)
    planktonray.score(store)
    assert value(store, "SELECT count(probability) FROM scores WHERE NOT verified") > 0


def test_a_skipped_bin_has_no_say_in_its_day(site, store, tmp_path):
    day = f"SELECT image_id, class, probability FROM scores WHERE bin_id = '{site.bins[0]}' ORDER BY ALL"
    before, beads = rows(store, day), [resized(one, (500, 500)) for one in shapes(200, 1, ("centric",))]
    bin_id = write_bin(tmp_path / "beads", datetime(2021, 12, 29, 18), beads)
    planktonray.run(store, tmp_path / "beads")
    assert rows(store, "FROM mismatches")
    planktonray.metadata(store, table(tmp_path / "m.csv", "pid,skip", f"{bin_id},1"))
    assert (rows(store, "FROM mismatches"), rows(store, day)) == ([], before)
