import shutil
import zipfile

import h5py
import numpy as np
import pytest
from PIL import Image

import planktonray
from planktonray.errors import InputError
from planktonray.synthetic.raw import write_bin
from tests.support.world import DATA, needs_data, rows, shapes, value


def test_image_folders_hold_the_raw_grey_values(site, tmp_path):
    select = f"SELECT image_id, '../up' AS label FROM images WHERE bin_id = '{site.bins[0]}'"
    assert planktonray.export(site.store, "images", tmp_path / "out", select=select).written == 20
    (folder,) = (tmp_path / "out").iterdir()
    assert np.array_equal(Image.open(folder / f"{site.bins[0]}_00003.png"), shapes(3)[2])
    with pytest.raises(InputError, match="inside the source"):
        planktonray.export(site.store, "images", site.archive / "out")


def test_a_moved_source_is_named_and_can_be_given_anew(store, tmp_path):
    time = value(store, "SELECT max(time) + INTERVAL 1 DAY FROM bins")
    write_bin(tmp_path / "old", time, shapes(2))
    Image.fromarray(shapes(1)[0]).save(tmp_path / "old/loose.png")
    planktonray.extract(store, tmp_path / "old")
    shutil.move(tmp_path / "old", tmp_path / "new")
    select = f"FROM images WHERE source LIKE '{tmp_path}/old%'"
    assert len(planktonray.export(store, "images", tmp_path / "out", select=select).unread) == 3
    assert planktonray.export(store, "images", tmp_path / "out", select=select, archives=tmp_path / "new").written == 3


def test_ecotaxa_archives_are_read_by_pyecotaxa_and_by_us(site, store, tmp_path):
    from pyecotaxa.archive import read_tsv

    select = (
        "SELECT image_id, time, is_anomaly, nearest_class, if(image_id LIKE '%1', '=1+1 é', NULL) AS label FROM scores"
    )
    planktonray.export(store, "ecotaxa", tmp_path / "out.zip", select=select)
    with zipfile.ZipFile(tmp_path / "out.zip") as archive:
        table = read_tsv(archive.extract("ecotaxa_planktonray.tsv", tmp_path))
        assert set(table["img_file_name"]) < set(archive.namelist())
    row = table.set_index("object_id").loc[f"{site.bins[0]}_00001"]
    assert (len(table), row["object_annotation_category"], row["object_annotation_status"]) == (
        120,
        "'=1+1 é",
        "validated",
    )
    assert (str(row["object_date"]), row["sample_id"]) == ("20211229", site.bins[0])
    planktonray.label(store, tmp_path / "out.zip")
    assert rows(store, "SELECT label, count(*) FROM labels WHERE origin LIKE '%out.zip' GROUP BY ALL") == [
        ("=1+1 é", 12)
    ]


@pytest.fixture(scope="module")
def class_files(site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("h5")
    assert planktonray.export(site.store, "h5", folder).written == 6
    return sorted(folder.glob("D20??/D20??????/*_class.h5"))


def test_the_largest_class_score_is_our_verdict(site, class_files):
    verdicts = {}
    for path in class_files:
        with h5py.File(path) as file:
            winners = file["class_labels"].asstr()[:][file["output_scores"][:].argmax(1)]
            verdicts |= {
                f"{path.name[:-9]}_{number:05d}": name
                for number, name in zip(file["roi_numbers"], winners, strict=True)
            }
    assert verdicts == dict(rows(site.store, "SELECT image_id, replace(class, 'anomaly', 'unclassified') FROM scores"))
    assert "unclassified" in verdicts.values()


@needs_data
def test_class_files_have_the_datasets_of_a_real_one(class_files):
    with h5py.File(class_files[0]) as ours, h5py.File(DATA / "ifcb-products/D20220522T003051_IFCB134_class.h5") as real:
        for name, dataset in real.items():
            kinds = [(one.dtype, one.ndim, h5py.check_string_dtype(one.dtype)) for one in (ours[name], dataset)]
            assert kinds[0] == kinds[1], name


def test_similar(site):
    image_id = f"{site.bins[0]}_00002"
    found = planktonray.similar(site.store, image_id, count=5)
    others = f"FROM features a, features b WHERE a.image_id = '{image_id}' AND b.image_id <> a.image_id"
    expected = rows(
        site.store, f"SELECT b.image_id {others} ORDER BY list_cosine_similarity(a.vector, b.vector) DESC LIMIT 5"
    )
    assert set(found["image_id"].to_pylist()) == {name for (name,) in expected}
    with pytest.raises(InputError, match="no compact:test_vit vector"):
        planktonray.similar(site.store, "nonesuch")
