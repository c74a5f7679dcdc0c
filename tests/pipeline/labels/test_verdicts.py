import csv
import shutil
import zipfile
from datetime import date

import h5py
import pytest

import planktonray
from planktonray.errors import InputError
from planktonray.store.storage import Store
from tests.support.world import (
    make_labels,
    rows,
    table,
    value,
)


def test_a_verdict_outranks_the_prediction_everywhere(site, store, tmp_path):
    day = "day = '2021-12-29'"
    chains = [
        name
        for (name,) in rows(store, f"SELECT image_id FROM scores WHERE class = 'chain' AND bin_id = '{site.bins[0]}'")
    ]
    (odd,), *_ = rows(store, f"SELECT image_id FROM anomalies WHERE bin_id <> '{site.bins[0]}' ORDER BY ALL")
    watch = table(tmp_path / "watch.csv", "class,per_ml", "chain,0.3")
    assert planktonray.alerts(store, watch=watch).episodes[0]["starts"] == date(2021, 12, 29)
    lines = [f"{name},detritus" for name in chains[:-1]]
    (done,) = planktonray.label(store, table(tmp_path / "v.csv", "image_id,label", *lines, f"{odd},CHAIN"))

    counts = {
        name: pair for name, *pair in rows(store, f"SELECT class, images, predicted FROM populations WHERE {day}")
    }
    assert (counts["chain"], counts["detritus"]) == ([1, len(chains)], [len(lines), 0])
    assert rows(store, "SELECT sum(images), sum(predicted) FROM populations") == [(120, 120)]
    assert rows(store, "SELECT class, sum(images) FROM counts GROUP BY 1 ORDER BY 1") == rows(
        store, "SELECT class, count(*) FROM scores GROUP BY 1 ORDER BY 1"
    )
    assert value(store, "SELECT count(*) FROM scores WHERE verified") == len(chains)
    assert value(store, f"SELECT count(*) FROM anomalies WHERE image_id = '{odd}'") == 0
    assert planktonray.alerts(store).episodes[0]["starts"] > date(2021, 12, 29)

    planktonray.export(store, "h5", tmp_path / "h5")
    with h5py.File(next((tmp_path / "h5").rglob(f"{site.bins[0]}_class.h5"))) as file:
        winners = file["class_labels"].asstr()[:][file["output_scores"][:].argmax(1)]
        assert list(winners) == list(file["class_name"].asstr()) and list(winners).count("detritus") == len(lines)
    planktonray.export(store, "images", tmp_path / "png", select="SELECT image_id, nearest_class FROM scores")
    assert len(list((tmp_path / "png/detritus").iterdir())) == len(lines)

    planktonray.remove(store, import_id=done.import_id)
    assert rows(store, "FROM populations") == rows(site.store, "FROM populations")


def test_verdicts_follow_a_change_of_bank_and_its_label_map(site, store, tmp_path):
    renames = table(tmp_path / "map.csv", "from,to", "pennate,Chain")
    bank = planktonray.run(store, label_map=renames).bank
    assert planktonray.status(store)["banks"][bank]["classes"] == ["centric", "chain", "flagellate"]
    planktonray.label(store, table(tmp_path / "v.csv", "image_id,label", f"{site.bins[0]}_1,pennate"))
    for name in ("chain", "pennate"):
        assert rows(store, "SELECT class FROM scores WHERE verified") == [(name,)]
        assert value(store, f"SELECT sum(images) FROM populations WHERE class = '{name}'") == value(
            store, f"SELECT count(*) FROM scores WHERE class = '{name}'"
        )
        planktonray.use_bank(store, "bank-1")


def test_exports_carry_corrected_times_whatever_the_query_selects(site, store, tmp_path):
    planktonray.metadata(store, table(tmp_path / "m.csv", "pid,sample_time", f"{site.bins[0]},2019-05-05 10:00"))
    planktonray.export(store, "ecotaxa", tmp_path / "out.zip", select=f"SELECT '{site.bins[0]}_00001' AS image_id")
    text = zipfile.ZipFile(tmp_path / "out.zip").read("ecotaxa_planktonray.tsv").decode("utf-8-sig")
    *_, row = csv.DictReader(text.splitlines(), delimiter="\t")
    assert (row["object_date"], row["object_time"]) == ("20190505", "100000")


def test_blanks_are_no_class_and_spreadsheet_errors_are_refused(site, store, tmp_path):
    lines = (f"{site.bins[0]}_{number},{text}" for number, text in enumerate(("NA", "#N/A", "nan", "chain"), 1))
    assert planktonray.label(store, table(tmp_path / "v.csv", "image_id,label", *lines))[0].read == 1
    with pytest.raises(InputError, match="spreadsheet's error"):
        planktonray.label(store, table(tmp_path / "v.csv", "image_id,label", f"{site.bins[0]}_1,#REF!"))


def test_a_misspelt_label_map_is_refused_and_not_kept(store, tmp_path, caplog):
    for rows_given, message in (
        (["penate,chain", "centric,disc"], "Did you mean pennate"),
        (["bead,ignore"], "no labelled"),
    ):
        with pytest.raises(InputError, match=message):
            planktonray.run(store, label_map=table(tmp_path / "map.csv", "from,to", *rows_given))
    assert planktonray.run(store).bank == "bank-1"
    planktonray.train(store, label_map=table(tmp_path / "map.csv", "from,to", "bead,ignore", "centric,disc"))
    assert "no image has the label: bead" in caplog.text


def test_a_class_is_found_with_a_space_for_its_underscore(lab, tmp_path):
    shutil.move(lab.labels / "chain", lab.labels / "long_chain")
    assert planktonray.run(lab.store).bank == "bank-2"
    assert len(planktonray.discover(lab.store, of_class="Long chain", groups=1)) == 1
    assert planktonray.evaluate(lab.store, unknown="long chain")["specificity"] is not None
    bank = planktonray.train(lab.store, label_map=table(tmp_path / "map.csv", "from,to", "Long chain,pennate"))
    assert "long_chain" not in Store(lab.store).manifest().banks[bank].classes


def test_what_is_not_trained_on_is_named_and_not_counted(lab, caplog):
    caplog.set_level("INFO", "planktonray")
    make_labels(lab.labels, 3, ("star",))
    shutil.move(make_labels(lab.labels / "new", 5, ("star",), seed=7) / "star", lab.labels / "Anomaly")
    (failure,) = planktonray.run(lab.store).extraction.failed
    assert "5 images are not used" in failure.reason
    used = value(lab.store, "SELECT count(*) FROM labels WHERE split <> 'test' AND label <> 'star'")
    assert f"4 classes, {used} images" in caplog.text and "fewer than 4 training images: star" in caplog.text
