"""Stores as earlier releases wrote them, with their sources and what their views held."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import planktonray
from planktonray.pipeline.banks import load_bank
from planktonray.pipeline.feature_sets import encoder_factory
from planktonray.pipeline.pixels import Archive
from planktonray.pipeline.vectors import predict_stored
from planktonray.store.manifest import FORMAT
from planktonray.store.storage import Store
from tests.support.release_store import every_view
from tests.support.vectors import cosines
from tests.support.world import rows


def unpack(number, folder):
    shutil.unpack_archive(Path(__file__).parent / f"released/format-{number}.zip", folder)
    return folder / "store"


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_released_store_opens_whole_and_takes_new_work(number, tmp_path):
    store = unpack(number, tmp_path)
    assert json.loads(max(store.glob("manifests/*.json")).read_text())["format"] == number
    assert planktonray.verify(store) == []
    views = every_view(store)
    for view, saved in json.loads((tmp_path / "views.json").read_text()).items():
        assert [{key: row[key] for key in old} for row, old in zip(views[view], saved, strict=True)] == saved, view

    opened = Store(store)
    manifest = opened.manifest()
    for name in {row["bank"] for row in views["all_scores"]} | {manifest.current_bank}:
        stored = planktonray.sql(store, f"FROM all_scores WHERE bank = '{name}'")
        scores = predict_stored(opened, manifest, name, load_bank(opened, manifest, name), stored)[1].margins
        assert len(scores) == 12 and scores == pytest.approx(stored["score"].to_numpy(), rel=0.01, abs=0.02)

    old = manifest.current_bank
    assert planktonray.train(store, features="compact:test_vit", accept=0.9) != old and planktonray.score(store) == 12
    assert (
        "chain" in Path(planktonray.report(store, tmp_path / "report.html", archives=tmp_path / "archive")).read_text()
    )
    planktonray.use_bank(store, old)
    assert every_view(store)["populations"] == views["populations"]


@pytest.mark.parametrize("number", [1, 2])
def test_earlier_imports_can_be_taken_back(number, tmp_path):
    store = unpack(number, tmp_path)
    listed = rows(store, "FROM imports")
    assert [row[:2] for row in listed] == [("import-1", "metadata"), ("import-2", "labels")]
    planktonray.optimize(store)
    assert rows(store, "FROM imports") == listed
    planktonray.remove(store, import_id="import-1,import-2")
    assert rows(
        store, "SELECT count(*), round(min(ml_analyzed), 3) FROM scores JOIN bins USING (bin_id) WHERE NOT verified"
    ) == [(12, 4.5)]


def test_an_earlier_import_of_the_dashboards_own_volume_comes_out_right(tmp_path):
    """The stored 2.5 mL becomes the Dashboard's figure for a fast run of 4.5 mL. Stored populations still use it."""
    store = unpack(2, tmp_path)
    (path,) = (path for path in planktonray.files(store, "bins") if "2021" in path)
    bins = pq.read_table(path)
    pq.write_table(
        bins.set_column(bins.schema.names.index("ml_dashboard"), "ml_dashboard", pa.repeat(2.5, len(bins))), path
    )
    manifest = json.loads((newest := max(store.glob("manifests/*.json"))).read_text())
    next(file for file in manifest["files"] if path.endswith(file["path"]))["bytes"] = Path(path).stat().st_size
    newest.write_text(json.dumps(manifest))
    for _ in ("as it is", "upgraded"):
        assert rows(store, "SELECT DISTINCT round(ml_analyzed, 3) FROM populations") == [(4.5,)]
        planktonray.optimize(store)


def test_a_stored_backbone_gives_the_vectors_that_it_gave(tmp_path):
    opened = Store(unpack(2, tmp_path))
    stored = planktonray.sql(
        opened.location, "FROM features WHERE feature_set = 'tuned' AND bin_id NOT NULL"
    ).to_pydict()
    pixels = dict(Archive(opened, opened.manifest(), [str(tmp_path / "archive")]).read(stored["image_id"]))
    encoder = encoder_factory(opened, opened.manifest(), "tuned", None).build("cpu")
    vectors, expected = encoder.encode([pixels[name] for name in stored["image_id"]]), np.array(stored["vector"])
    assert cosines(vectors - expected.mean(0), expected - expected.mean(0)).min() > 0.99
