import numpy as np
import pytest

import planktonray
from planktonray.errors import InputError
from planktonray.outputs.evaluations import evaluation_text, sweep_text
from planktonray.pipeline.banks import load_bank
from planktonray.pipeline.labels.sampling import draw_labels
from planktonray.store.storage import Store
from tests.support.world import make_labels, rows, value


def bank(store, name):
    return load_bank(Store(store), Store(store).manifest(), name)


def label_map(folder, text):
    (folder / "map.csv").write_text(f"from,to\n{text}")
    return folder / "map.csv"


def test_adding_a_class_leaves_the_other_detectors_as_they_are(store, tmp_path):
    old = bank(store, planktonray.train(store, detector="ocsvm", label_map=label_map(tmp_path, "chain,ignore")))
    new = bank(store, planktonray.train(store, detector="ocsvm", label_map=label_map(tmp_path, "")))
    x, kept = np.array([row[0] for row in rows(store, "SELECT vector FROM features")]), [0, 2, 3]
    assert new.model.classes == ["centric", "chain", "flagellate", "pennate"]
    assert new.model.scores(x)[:, kept] == pytest.approx(old.model.scores(x), abs=1e-5)
    assert np.array_equal(new.thresholds[kept], old.thresholds)


def test_banks_never_change_and_can_be_compared_and_rolled_back(site, store, tmp_path):
    assert planktonray.train(store) == site.run.bank
    planktonray.train(store, bank="merged", balanced=True, label_map=label_map(tmp_path, "Chain,long\npennate,long"))
    assert (planktonray.score(store), planktonray.score(store)) == (120, 0)
    assert rows(store, "SELECT DISTINCT class FROM populations ORDER BY 1") == [
        ("anomaly",),
        ("centric",),
        ("flagellate",),
        ("long",),
    ]
    assert sum(planktonray.compare_banks(store, site.run.bank, "merged")["images"].to_pylist()) == 120
    with pytest.raises(InputError, match="never change"):
        planktonray.train(store, bank="merged")
    planktonray.use_bank(store, site.run.bank)
    assert planktonray.run(store).bank == site.run.bank
    assert rows(store, "FROM populations") == rows(site.store, "FROM populations")
    assert value(store, "SELECT count(*) FROM all_scores") == 240


def test_samples_are_capped(site):
    drawn = draw_labels(Store(site.store), Store(site.store).manifest(), ["compact:test_vit"], cap=5).rows.to_pylist()
    assert sum(row["split"] == "train" for row in drawn) == 20
    assert sum(row["split"] == "test" for row in drawn) == value(
        site.store, "SELECT count(*) FROM labels WHERE split = 'test'"
    )


def test_evaluate(store):
    result = planktonray.evaluate(store)
    assert result["recall"] > 0.9 and result["specificity"] > 0.6
    assert result["sensitivity"] + result["fnr"] + result["misclassified"] == pytest.approx(1)
    assert value(store, "SELECT avg(specificity) FROM evaluations WHERE class IS NOT NULL") == pytest.approx(
        result["specificity"]
    )
    assert "(average)" in evaluation_text(result)
    withheld = planktonray.evaluate(store, unknown="chain")
    assert [row["class"] for row in withheld["classes"] if "specificity" in row] == ["chain"]
    assert [row["class"] for row in withheld["classes"] if "sensitivity" not in row] == ["chain"]


def test_sweep(store):
    *tried, best = results = planktonray.sweep(
        store, detectors="ocsvm,lof,ridge", contaminations=[0.05, 0.1], components=[5, 0]
    )
    assert len(tried) == 9 and {row["split"] for row in tried} == {"val"} and best["split"] == "test"
    winner = max(tried, key=lambda row: row["sensitivity"] + row["specificity"])
    assert all(best[key] == winner[key] for key in ("detector", "contamination", "components"))
    assert "tables 1 and 2" in sweep_text(results)


def test_across_years_and_retraining(tiny, tmp_path):
    store, labels = tmp_path / "store", tmp_path / "labels"
    for year, names in {
        2007: ("chain", "centric"),
        2008: ("chain", "centric", "pennate"),
        2009: ("chain", "pennate"),
    }.items():
        for split, count in (("train", 25), ("test", 8)):
            make_labels(labels / str(year) / split, count, names, seed=year * 10 + 5 * (split == "test"))
    make_labels(labels / "2009/train", 3, ("star",))
    planktonray.extract(store, labels=labels, **tiny)
    result = planktonray.evaluate(store, features=tiny["features"], across_years=True)
    cells = {(cell["train_years"], cell["test_year"]): cell for cell in result["cells"]}
    assert list(cells) == [
        ("2007", 2007),
        ("2007", 2008),
        ("2007", 2009),
        ("2008", 2008),
        ("2008", 2009),
        ("2009", 2009),
        ("2007-2008", 2009),
    ]
    assert "No images to measure for centric" in cells["2007", 2009]["note"]
    assert "2007 has no pennate" in evaluation_text(result)

    old = planktonray.train(store, features=tiny["features"], years="2007")
    better = planktonray.retrain(store)
    assert better.current == better.candidate != old and len(better.across_years) == 7
    assert better.comparison.sensitivity[old] <= 0.5 < better.comparison.sensitivity[better.candidate]
    assert "star" in planktonray.status(store)["banks"][better.current]["notes"][0]

    for image in (labels / "2008/train/pennate").iterdir():  # a mistake that the candidate learns
        image.rename(labels / "2008/train/chain" / f"wrong-{image.name}")
    for image in (labels / "2009/train/pennate").iterdir():
        image.unlink()
    planktonray.extract(store, labels=labels)
    worse = planktonray.retrain(store)
    assert worse.current == better.current != worse.candidate


def test_a_few_dated_labels_do_not_fail_a_retraining(site, store, tmp_path, caplog):
    (tmp_path / "new.csv").write_text("image_id,label\n" + "".join(f"{name}_00002,chain\n" for name in site.bins))
    planktonray.label(store, tmp_path / "new.csv")
    assert planktonray.retrain(store).across_years == [] and "no evaluation across years" in caplog.text
