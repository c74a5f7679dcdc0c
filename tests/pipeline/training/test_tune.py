import os
import signal
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

import planktonray
from planktonray.errors import ClusterError, InputError
from planktonray.pipeline.labels.sampling import draw_labels
from planktonray.store.storage import Store
from tests.support.world import copy_store, rows, wait_for

pytestmark = pytest.mark.usefixtures("ray")


def workers():
    """Those of the test cluster, which this process started."""
    started = psutil.Process().children(recursive=True)
    return [one for one in started if one.is_running() and one.name().startswith("ray::RayTrainW")]


@pytest.fixture(scope="module")
def tuned(ray, site, tiny, tmp_path_factory):
    """Two workers, of which one is killed after the first checkpoint."""
    store = copy_store(site.store, tmp_path_factory.mktemp("tuned"))
    arguments = {"unknown": "Chain", "epochs": 100, "resources": planktonray.Resources(2, 1), **tiny}
    with ThreadPoolExecutor() as pool:
        running = pool.submit(planktonray.tune, store, "Shapes", **arguments)
        wait_for(lambda: running.done() or any("checkpoint_2" in f.read_text() for f in store.glob("tuning/*/*.json")))
        victim, _ = workers()
        os.kill(victim.pid, signal.SIGKILL)
    return SimpleNamespace(store=store, result=running.result(), arguments=arguments)


@pytest.fixture
def store(tuned, tmp_path):
    return copy_store(tuned.store, tmp_path)


def test_two_workers_finish_although_one_was_killed(tuned, store):
    result = tuned.result
    assert (result["workers"], result["classes"], result["unknown"]) == (
        2,
        ["centric", "flagellate", "pennate"],
        ["chain"],
    )
    assert result["views"] > 5000 and not list(store.glob("tuning/*"))
    assert planktonray.tune(store, "shapes", **tuned.arguments) == result
    with pytest.raises(InputError, match="never change"):
        planktonray.tune(store, "shapes", **tuned.arguments | {"seed": 1})
    run = planktonray.run(store, features="shapes", resources=planktonray.Resources(actors=1))
    assert run.scored == 120 and planktonray.status(store)["banks"][run.bank]["settings"]["detector"] == "mahalanobis"
    planktonray.optimize(store, grace_hours=0)
    assert planktonray.verify(store) == []


def test_what_tuning_has_seen_never_validates_tests_or_counts_as_unknown(store, tmp_path):
    result = planktonray.evaluate(store, features="Shapes")
    assert [row["class"] for row in result["classes"] if "specificity" in row] == ["chain"]
    opened = Store(store)
    seen = set(opened.read("model_images", opened.manifest().select("model_images"))["image_id"].to_pylist())
    drawn = draw_labels(opened, opened.manifest(), ["Shapes"], 1000).rows.to_pylist()
    assert {row["split"] for row in drawn if row["image_id"] in seen} == {"train"}
    assert {row["label"] for row in drawn if row["split"] == "val"} == {"centric", "chain", "flagellate", "pennate"}
    assert not seen & {
        row for (row,) in rows(store, "SELECT image_id FROM labels WHERE split = 'test' OR label = 'chain'")
    }

    (renames := tmp_path / "map.csv").write_text("from,to\npennate,long\nchain,ignore")
    with pytest.raises(InputError, match="was tuned on long"):
        planktonray.evaluate(store, features="Shapes", unknown="long", label_map=renames)
    result = planktonray.evaluate(store, features="Shapes", label_map=renames)
    assert result["specificity"] is None and result["auroc"] is None and "No honest specificity" in result["note"]
    with pytest.raises(InputError, match="no backbone was tuned on"):
        planktonray.train(store, features="Shapes", balanced=True, label_map=renames)


def test_what_cannot_be_tuned_is_explained(store, tiny):
    planktonray.train(store, balanced=True)
    with pytest.raises(InputError, match="would not compare"):
        planktonray.retrain(store, tune=True)
    with pytest.raises(InputError, match="name of a recipe"):
        planktonray.tune(store, "LTP")
    with pytest.raises(InputError, match="two classes or more"):
        planktonray.tune(store, "one", unknown="chain,pennate,centric", **tiny)
    with pytest.raises(ClusterError, match="room for 2 workers"):
        planktonray.tune(store, "many", resources=planktonray.Resources(3, 1), wait=0, **tiny)


def test_another_store_borrows_the_backbone_and_knows_what_it_has_seen(tuned, site, tmp_path):
    planktonray.extract(other := tmp_path / "other", labels=site.labels, features="ltp")
    with pytest.raises(InputError, match="It has: Shapes"):
        planktonray.tune(other, "absent", from_store=tuned.store)
    assert planktonray.tune(other, "shapes", from_store=tuned.store) == tuned.result
    assert planktonray.evaluate(other, features="Shapes")["caught"] is not None
    with pytest.raises(InputError, match="tuned on"):
        planktonray.evaluate(other, features="Shapes", unknown="pennate")


def test_unlabelled_images_are_learned_from_and_stay_unlabelled(store, tiny):
    labels = rows(store, "FROM labels ORDER BY ALL")
    with pytest.raises(InputError, match="has seen the withheld classes"):
        planktonray.tune(store, "more", unlabelled=1, unknown="chain", **tiny)
    result = planktonray.tune(store, "more", unlabelled=1, epochs=1, **tiny)
    assert 20 < result["pseudo_labelled"] <= result["images"] / 2
    assert rows(store, "FROM labels ORDER BY ALL") == labels
