import os
import shutil
from datetime import datetime

import numpy as np
import pytest
from PIL import Image

import planktonray
from planktonray.errors import InputError, ModelError
from planktonray.synthetic.raw import write_bin
from tests.support.world import contents, make_archive, make_labels, rows, shapes, tiny_weights, value

TIME = datetime(2022, 3, 1, 12)


def test_the_first_run_fills_every_view(site):
    assert (site.run.extraction.images, site.run.scored, site.run.extraction.failed) == (240, 120, [])
    assert rows(site.store, "SELECT status, count(*), sum(images)::INT FROM bins GROUP BY ALL") == [("done", 6, 120)]
    assert value(site.store, "SELECT count(*) FROM scores WHERE is_anomaly <> (score < 0) OR bin_id IS NULL") == 0
    truth = "['centric', 'chain', 'pennate', 'flagellate'][(roi - 1) % 4 + 1]"
    assert (
        value(site.store, f"SELECT avg((nearest_class = {truth})::INT) FROM scores JOIN images USING (image_id)") > 0.9
    )
    assert value(site.store, "SELECT count(*) FROM anomalies") == value(
        site.store, "SELECT sum(is_anomaly::INT) FROM scores"
    )


def test_a_second_run_does_nothing(site, store, monkeypatch):
    before = sorted(store.rglob("*"))
    monkeypatch.setattr("planktonray.cluster.session.Cluster.ray", property(lambda self: pytest.fail("Ray was used")))
    for again in (planktonray.run(store, site.archive, labels=site.labels), planktonray.run(store)):
        assert (again.extraction.images, again.extraction.actors, again.scored, again.bank) == (0, 0, 0, site.run.bank)
    assert sorted(store.rglob("*")) == before


def test_a_move_then_one_new_and_one_changed_bin(site, store, tmp_path):
    archive = shutil.copytree(site.archive, tmp_path / "moved", copy_function=shutil.copy)
    moved = planktonray.run(store, archive)
    assert (moved.extraction.images, moved.scored) == (0, 0)
    assert contents(store) == contents(site.store)
    assert value(store, f"SELECT count(*) FROM images WHERE source LIKE '{archive}%'") == 120

    write_bin(archive, TIME, shapes(5))
    changed = archive / f"{site.bins[1]}.roi"
    changed.write_bytes(bytes(255 - byte for byte in changed.read_bytes()))  # of the same size
    planktonray.optimize(store)
    result = planktonray.run(store, archive)
    assert (result.extraction.bins, result.extraction.images, result.scored) == (2, 25, 25)
    for view, total in {"images": 245, "features": 245, "scores": 125}.items():
        assert rows(store, f"SELECT count(*), count(DISTINCT image_id) FROM {view}") == [(total, total)]
    assert value(store, "SELECT sum(images) FROM populations") == 125
    assert value(store, f"SELECT avg(is_anomaly::INT) FROM scores WHERE bin_id = '{site.bins[1]}'") > 0.8


@pytest.mark.parametrize("order", [("labels", "archive"), ("archive", "labels")], ids="-then-".join)
def test_raw_pixels_win_over_an_export(order, tiny, tmp_path):
    store, images = tmp_path / "store", shapes(3)
    bin_id = write_bin(tmp_path / "archive", TIME, images)
    (tmp_path / "labels/chain").mkdir(parents=True)
    Image.fromarray(255 - images[1][:20]).save(tmp_path / f"labels/chain/{bin_id}_00002.png")
    for name in order:
        planktonray.extract(store, tmp_path / name, labels=tmp_path / name if name == "labels" else (), **tiny)
    found = rows(
        store,
        "SELECT image_id, height, source, vector FROM labels JOIN images USING (image_id) "
        "JOIN features USING (image_id)",
    )
    assert [row[:3] for row in found] == [(f"{bin_id}_00002", len(images[1]), f"{tmp_path}/archive/{bin_id}.roi")]
    assert value(store, "SELECT count(*) FROM images") == value(store, "SELECT count(*) FROM features") == 3

    from planktonray.features.encoders.interface import build_encoder

    raw = build_encoder(tiny["features"], weights=tiny["weights"]).encode([images[1]])[0]
    assert np.array(found[0][3]) == pytest.approx(raw, abs=0.01)
    if order[0] == "archive":  # a further feature set takes the labelled ROI from the bin too
        other = {"features": "paper:test_vit", "weights": tiny["weights"]}
        assert planktonray.extract(store, labels=tmp_path / "labels", **other).images == 1
        raw = build_encoder(other["features"], weights=tiny["weights"]).encode([images[1]])[0]
        assert np.array(value(store, "SELECT vector FROM features WHERE feature_set LIKE 'paper%'")) == pytest.approx(
            raw, abs=0.01
        )


def test_bad_inputs_cost_only_themselves_and_are_taken_up_once_repaired(tiny, tmp_path):
    store, archive = tmp_path / "store", tmp_path / "archive"
    good, cut, incomplete = make_archive(archive, bins=3, images=4)
    empty, beads = (
        write_bin(archive, TIME, []),
        write_bin(archive, datetime(2022, 3, 2), shapes(2), header={"runBeads": 1}),
    )
    skipped = write_bin(archive / "skip", datetime(2022, 3, 3), shapes(2))
    labels = make_labels(tmp_path / "labels", 2, ("chain",))
    damaged = {
        path: path.read_bytes()
        for path in (archive / f"{cut}.roi", archive / f"{incomplete}.hdr", labels / "chain/0.png")
    }
    for path, data in damaged.items():
        path.unlink() if path.suffix == ".hdr" else path.write_bytes(data[:60])
    (labels / "chain/.DS_Store").touch()

    first, second = (planktonray.extract(store, archive, labels=labels, **tiny) for _ in range(2))
    assert (first.images, len(first.failed), second.actors, second.failed) == (5, 3, 0, first.failed)
    states = {good: "done", cut: "failed", incomplete: "failed", empty: "empty", beads: "skipped", skipped: "skipped"}
    assert dict(rows(store, "SELECT bin_id, status FROM bins")) == states
    assert value(store, "SELECT count(*) FROM bins WHERE reason IS NULL") == 1
    assert planktonray.status(store)["failed"] == 3

    for path, data in damaged.items():
        path.write_bytes(data)
    repaired = planktonray.extract(store, archive, labels=labels, **tiny)
    assert (repaired.images, repaired.failed, rows(store, "FROM rejects")) == (9, [], [])

    os.truncate(archive / f"{good}.roi", 10)  # a new copy is under way
    assert len(planktonray.extract(store, archive, **tiny).failed) == 1
    assert value(store, f"SELECT count(*) FROM features WHERE bin_id = '{good}'") == 4


def test_image_files_keep_their_ids_through_a_move_and_never_collide(tiny, tmp_path):
    store = tmp_path / "store"
    for seed, name in enumerate(("one/2019/a", "one/2019/b", "two/2019/a")):
        (tmp_path / name).mkdir(parents=True)
        Image.fromarray(shapes(1, seed)[0]).save(tmp_path / name / "1.png")
    planktonray.extract(store, [tmp_path / "one", tmp_path / "two"], **tiny)
    ids = rows(store, "SELECT image_id, year, time FROM images ORDER BY ALL")
    assert len(set(ids)) == 3 and {row[1:] for row in ids} == {(2019, None)}

    zipped = shutil.make_archive(tmp_path / "packed", "zip", tmp_path / "one")
    shutil.rmtree(tmp_path / "one")
    assert planktonray.extract(store, zipped, **tiny).images == 0
    assert value(store, "SELECT count(*) FROM images WHERE source LIKE '%packed.zip!/2019/%'") == 2
    Image.fromarray(np.zeros((7, 7), np.uint8)).save(tmp_path / "two/2019/a/1.png")
    assert planktonray.extract(store, **tiny).images == 1
    assert rows(store, "SELECT image_id, year, time FROM images ORDER BY ALL") == ids
    assert rows(store, "SELECT count(*), min(width) FROM images JOIN features USING (image_id)") == [(3, 7)]


def test_filters_and_a_dry_run(site, tiny, tmp_path):
    cost = planktonray.estimate(tmp_path / "store", site.archive, since="2022", **tiny)
    assert (cost.bins, cost.images) == (3, 60) and cost.hours > 0 and 60 * 192 < cost.bytes < 60 * 2 * 192
    assert not (tmp_path / "store").exists()
    assert planktonray.extract(tmp_path / "store", site.archive, instruments="IFCB1", **tiny).images == 0
    planktonray.extract(
        tmp_path / "store", site.archive, since="2021-12-31", until="2022-01-01", instruments="900", **tiny
    )
    assert [row[0] for row in rows(tmp_path / "store", "SELECT bin_id FROM bins ORDER BY time")] == site.bins[2:4]


def test_other_weights_never_join_a_feature_set(store, tmp_path):
    from safetensors.torch import load_file, save_file

    save_file(
        {name: tensor + 0.01 for name, tensor in load_file(tiny_weights(tmp_path / "a")).items()},
        tmp_path / "b.safetensors",
    )
    write_bin(tmp_path / "new", TIME, shapes(2))
    with pytest.raises(ModelError, match="must not mix"):
        planktonray.extract(store, tmp_path / "new", weights=tmp_path / "b.safetensors")
    assert value(store, "SELECT count(*) FROM features") == 240


def test_sources_with_nothing_in_them_are_errors(tmp_path):
    (tmp_path / "empty").mkdir()
    for archive, message in (("absent", "does not exist"), ("empty", "no IFCB bins")):
        with pytest.raises(InputError, match=message):
            planktonray.extract(tmp_path / "store", tmp_path / archive)


def test_labels_that_waited_for_their_bin_are_trained_on_and_a_partial_move_is_a_move(store, tmp_path):
    bin_id = write_bin(tmp_path / "old", TIME, shapes(20, names=("star",)))
    left_behind = write_bin(tmp_path / "old", datetime(2022, 3, 2), shapes(1))
    (tmp_path / "labels.csv").write_text("image_id,label\n" + "".join(f"{bin_id}_{n},star\n" for n in range(1, 21)))
    assert planktonray.label(store, tmp_path / "labels.csv")[0].waiting == 20
    planktonray.run(store)
    bank = planktonray.run(store, tmp_path / "old").bank
    assert "star" in planktonray.status(store)["banks"][bank]["classes"]

    for path in (tmp_path / "old").glob(f"{left_behind}.*"):
        path.unlink()
    planktonray.extract(store, shutil.move(tmp_path / "old", tmp_path / "new"))
    assert planktonray.run(store).bank == bank
