import shutil

import numpy as np
import pytest

import planktonray
from planktonray.errors import InputError
from planktonray.features.encoders import descriptors as encoders
from planktonray.store.storage import Store
from tests.support.world import TINY, make_archive, rows, value


@pytest.fixture(autouse=True)
def small_codebooks(monkeypatch):
    monkeypatch.setattr(encoders, "_SAMPLES", {"fisher": 2000, "sparse": 1100})


def seen(store, name):
    files = Store(store).manifest().select("model_images", name)
    return set(Store(store).read("model_images", files)["image_id"].to_pylist())


def test_rank_puts_the_likeliest_class_first(store):
    chances = np.reshape(planktonray.rank(store, "FROM scores", top=4)["probability"], (120, 4))
    assert (np.diff(chances) <= 0).all() and chances.sum(1) == pytest.approx(1, abs=1e-5)


def test_fused_sets_train_score_rank_and_follow_the_archive(site, store, tmp_path):
    fused = f"ltp+{TINY}+fisher"
    result = planktonray.run(store, features=f"LTP + {TINY}+fisher")
    bank = planktonray.status(store)["banks"][result.bank]
    assert (result.scored, bank["feature_set"], bank["settings"]["detector"]) == (120, fused, "linear-svm")
    assert seen(store, "fisher") <= {row for (row,) in rows(store, "SELECT image_id FROM labels WHERE split = 'train'")}
    drawn = np.tile(["centric", "chain", "pennate", "flagellate"], 30)
    scored = rows(store, "SELECT image_id, nearest_class FROM scores ORDER BY image_id")
    assert (np.array([name for _, name in scored]) == drawn).mean() > 0.95

    ranked = planktonray.rank(store, "FROM scores ORDER BY image_id", top=9).to_pydict()
    posteriors = np.reshape(ranked["posterior"], (120, 4))
    assert list(zip(ranked["image_id"][::4], ranked["class"][::4], strict=True)) == scored
    assert (np.diff(posteriors) <= 0).all() and posteriors.sum(1) == pytest.approx(1, abs=1e-5)

    archive = shutil.copytree(site.archive, tmp_path / "archive")
    make_archive(archive, 7)
    planktonray.extract(store, archive, features="fisher")
    assert planktonray.score(store) == 0  # the new bin lacks the other two
    assert len(planktonray.rank(store, "FROM images", top=1)) == 240
    assert planktonray.run(store, archive).scored == 20
    planktonray.optimize(store, grace_hours=0)
    assert value(store, "SELECT count(DISTINCT image_id) FROM scores") == 140 and planktonray.verify(store) == []
    assert planktonray.report(store, tmp_path / "report.html") and len(planktonray.similar(store, scored[0][0])) == 20


def test_an_image_that_lacks_one_vector_holds_up_no_other_and_is_scored_once_it_has_it(site, tiny, tmp_path):
    store, archive = tmp_path / "store", shutil.copytree(site.archive, tmp_path / "archive")
    planktonray.extract(store, archive, labels=site.labels, features="ltp")
    roi = archive / f"{site.bins[0]}.roi"
    roi.rename(tmp_path / "away")
    assert planktonray.run(store, features=f"{TINY}+ltp", weights=tiny["weights"]).scored == 100
    planktonray.optimize(store)
    (tmp_path / "away").rename(roi)
    assert [planktonray.run(store).scored for _ in range(2)] == [20, 0]
    assert rows(store, "SELECT count(*), count(DISTINCT image_id) FROM scores") == [(120, 120)]
    assert value(store, "SELECT sum(images) FROM populations") == 120


def test_a_codebook_is_learned_without_the_withheld_classes_and_suits_any_detector(store, tmp_path):
    with pytest.raises(InputError, match="No labelled class is named chian"):
        planktonray.evaluate(store, features="fisher", unknown="chian")
    (renames := tmp_path / "map.csv").write_text("from,to\nchain,long")
    result = planktonray.evaluate(store, features="fisher", unknown="Long", label_map=renames)
    assert result["detector"] == "ridge" and result["recall"] > 0.9 and not result["note"]
    assert not seen(store, "fisher") & {
        row for (row,) in rows(store, "SELECT image_id FROM labels WHERE label = 'chain'")
    }
    assert "codebook has seen" in planktonray.evaluate(store, features="fisher", unknown="pennate")["note"]


def test_what_cannot_work_is_explained(site, store, tmp_path):
    with pytest.raises(InputError, match="Give a labelled set"):
        planktonray.extract(tmp_path / "other", site.archive, features="sparse")
    with pytest.raises(InputError, match="Only linear-svm"):
        planktonray.train(store, features="ltp+fisher", detector="ocsvm")
    with pytest.raises(InputError, match="no feature set named ''"):
        planktonray.train(store, features="ltp+")
