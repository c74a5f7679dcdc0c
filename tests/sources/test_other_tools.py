"""Files as other tools write them."""

import io
import json
import zipfile
from datetime import datetime, timedelta

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageOps
from scipy.io import savemat

import planktonray
from planktonray.errors import InputError
from planktonray.sources.files.images import decode_image, decode_organism, encode_png
from planktonray.sources.files.layout import read_layout
from planktonray.sources.files.margins import without_margins
from planktonray.sources.ids import parse_name
from planktonray.sources.tables.label_files import plain_image_id, read_labels
from planktonray.sources.tables.metadata import parse_export, read_metadata
from planktonray.sources.tables.watch_list import read_watch_list
from planktonray.synthetic.raw import write_bin
from tests.support.world import DATA, cli, needs_data, rows, shapes, table, value

TIME, BIN = datetime(2024, 3, 5, 10, 15), "D20240305T101500_IFCB900"
LABELS = "SELECT label, count(*) FROM labels GROUP BY ALL ORDER BY ALL"


@pytest.fixture
def extract(tiny, tmp_path):
    def run(*arguments, **options):
        return tmp_path / "store", planktonray.extract(tmp_path / "store", *arguments, **tiny, **options)

    return run


def put(folder, *names, seed=0):
    for name, image in zip(names, shapes(len(names), seed), strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / name)
    return folder


def test_masks_sheets_and_other_names_of_a_roi_are_no_further_organisms(extract, tmp_path):
    write_bin(tmp_path / "in", TIME, shapes(2))
    others = (
        f"{BIN}_blobs_v4/{BIN}_00007.png",
        f"blobs/{BIN}_00008.png",
        "a_mask.png",
        "x_mosaic.jpg",
        "IFCB900D20240305T101500P00002.png",
    )
    put(tmp_path / "in", "a.png", "detritus_blob.png", "run/r_000001.tif", *others)
    (tmp_path / "in/run/r.lst").touch()
    store, done = extract(tmp_path / "in")
    assert [name.partition("~")[0] for (name,) in rows(store, "SELECT image_id FROM images ORDER BY ALL")] == [
        f"{BIN}_00001",
        f"{BIN}_00002",
        "a",
        "detritus_blob",
    ]
    assert ["FlowCam" in one.reason for one in done.failed] == [True]


def test_the_dashboards_zip_of_a_bin_is_that_bin(extract, tmp_path):
    write_bin(tmp_path / "raw", TIME, images := shapes(3))
    with zipfile.ZipFile(tmp_path / f"{BIN}.zip", "w") as zipped:
        zipped.writestr(f"{BIN}_headers.json", json.dumps({"runTime": 1080.24, "inhibitTime": 0.24}))
        zipped.write(tmp_path / f"raw/{BIN}.adc", f"{BIN}.csv")
        for number, image in enumerate(images, 1):
            zipped.writestr(f"{BIN}_{number:05d}.png", encode_png(image))
    store, _ = extract(tmp_path / f"{BIN}.zip")
    assert rows(store, "SELECT images, round(ml_analyzed, 3) FROM bins") == [(3, 4.5)]
    assert planktonray.export(store, "images", tmp_path / "out", select="FROM images").written == 3
    extract(tmp_path / "raw")
    assert value(store, "SELECT count(*) FROM features") == 3


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        (["a/training_data/1.png", "b/training_data/1.png", "b/2020-01-02/1.png"], [("a", 1), ("b", 2)]),
        ([f"Ditylum_005/{BIN}_00001.png", f"unclassified_001/{BIN}_00002.png"], [("Ditylum", 1)]),
        ([f"type_001/{BIN}_00001.png", f"type_002/{BIN}_00002.png"], [("type_001", 1), ("type_002", 1)]),
        ([f"type_2/{BIN}_00001.png", f"sp_101/{BIN}_00002.png"], [("sp_101", 1), ("type_2", 1)]),
        (["train/a b/1.png", "train/a b/2.png", "test/A_b/1.png"], [("a b", 3)]),
    ],
)
def test_class_folders(names, classes, extract, tmp_path):
    assert rows(extract(labels=put(tmp_path / "set", *names))[0], LABELS) == classes


def test_an_ambiguous_layout_names_the_option_that_decides(extract, tmp_path):
    labels = put(tmp_path / "set", "a/good/1.png", "b/good/1.png")
    with pytest.raises(InputError, match="--class-level"):
        extract(labels=labels)
    extract(labels=labels, class_level=1)
    assert rows(extract()[0], LABELS) == [("a", 1), ("b", 1)]


def test_an_ecotaxa_export_is_governed_by_its_table(extract, site, tmp_path):
    header = "img_file_name img_rank object_id object_date object_time object_lat "
    header += "object_annotation_status object_annotation_category sample_id"
    lines = [
        header,
        "[t] " * 9,
        "s/1b.png 1 one 20190604 81500 43,5 validated Copepoda s",
        "s/1.png 0 one 20190604 81500 43,5 validated Copepoda s",
    ]
    lines += ["t/2.png 0 two 2020-07-11 14:30:00 44,25 predicted detritus t"]
    for number, name in enumerate(("export", "other project")):
        put(tmp_path / name, "s/1.png", "s/1b.png", "t/2.png", "t/thumbnail.png", seed=number)
        table(
            tmp_path / name / "ecotaxa_x.tsv",
            *(line.strip().replace(" ", "\t").replace("2019", str(2019 - number)) for line in lines[: 5 - number]),
        )
    store, _ = extract(tmp_path / "export")
    assert rows(store, "SELECT image_id, bin_id, time FROM images ORDER BY time") == [
        ("one", "s", datetime(2019, 6, 4, 8, 15)),
        ("two", "t", datetime(2020, 7, 11, 14, 30)),
    ]
    planktonray.label(store, tmp_path / "export")
    assert rows(store, LABELS) == [("Copepoda", 1)]
    extract(labels=tmp_path / "other project")
    assert rows(store, LABELS) == [("Copepoda", 2)] and value(store, "SELECT count(*) FROM images") == 3
    planktonray.run(store, labels=site.labels, features="compact:test_vit")
    assert rows(store, "SELECT bin_id, latitude FROM samples WHERE images > 0 ORDER BY ALL") == [
        ("s", 43.5),
        ("t", 44.25),
    ]


@pytest.mark.parametrize(
    ("path", "time"),
    [
        ("SPCP2-1500000000-000123-001-1500-1100-72-56", "2017-07-14 02:40:00"),
        ("SPC-LAKE-0P5X-1600000000123456-1000000000000-000123-004-1200-2100-72-56", "2020-09-13 12:26:40"),
        ("2021-06-01/net/12_30_45_123456_3", "2021-06-01 12:30:45"),
        ("2019/06/04/7", "2019-06-04 00:00:00"),
        ("2019/20190604/7", "2019-06-04 00:00:00"),
        (f"{BIN}/7", "2024-03-05 10:15:00"),
        ("hdr20190604123045123_7", "2019-06-04 12:30:45"),
        *((name, "None") for name in ("object-1500000000", "obj_20991231", "20190604/7", "12_30_45", "2019/13/04/7")),
    ],
)
def test_times_in_names(path, time):
    *folders, stem = path.split("/")
    assert str(parse_name(stem).time or read_layout("/labels_2023-01-01", tuple(folders)).time_of(stem)) == time


def with_footer(pixels, ground, ink, height=31):
    canvas = ImageOps.expand(Image.fromarray(pixels), (0, 0, 0, height), ground)
    pen = ImageDraw.Draw(canvas)
    pen.rectangle((4, canvas.height - 6, 30, canvas.height - 5), ink)
    pen.text((4, canvas.height - 19), "1 mm", ink)
    return canvas


@pytest.mark.parametrize("form", ["PNG", "JPEG"])
def test_footers_and_frames_are_cut_off(form):
    def read(image):
        image.save(file := io.BytesIO(), form, quality=97)
        return decode_organism(file.getvalue()).shape

    for pixels in shapes(8):
        on_white = np.where(pixels > 190, 255, pixels).astype(np.uint8)
        dressed = [with_footer(pixels, 255, 0, 22), with_footer(pixels, 0, 255), with_footer(on_white, 255, 0)]
        dressed += [ImageOps.expand(Image.fromarray(pixels), (9, 2, 0, 30), 0), ImageOps.expand(dressed[0], 3, 0)]
        assert [read(one) for one in (*dressed, Image.fromarray(pixels), Image.fromarray(on_white))] == [
            pixels.shape
        ] * 7


@needs_data
@pytest.mark.parametrize("name", ["planktonset99", "whoi-gallery"])
def test_real_images_keep_their_pixels(name):
    with zipfile.ZipFile(DATA / f"{name}.zip") as zipped:
        images = [decode_image(zipped.read(one)) for one in zipped.namelist()[::5] if one.endswith(("jpg", "png"))]
    assert max(sum(one.shape) - sum(without_margins(one).shape) for one in images) <= 2


@given(st.integers(1, 40), st.integers(1, 40), st.integers(0, 999))
def test_any_image_keeps_something(height, width, seed):
    blocks = np.random.default_rng(seed).choice(np.array([0, 128, 255], np.uint8), (4, 4))
    assert min(without_margins(blocks.repeat(height, 0).repeat(width, 1)).shape) >= min(12, 4 * height, 4 * width)


@pytest.mark.parametrize(
    "link", [f"image?dataset=a&bin={BIN}&image=2", f"a/{BIN}_00002.html", f"a/{BIN}/2.html", f"data/{BIN}_2.png?x=1"]
)
def test_the_dashboards_links(link):
    assert plain_image_id(f"https://host.example/{link}") == f"{BIN}_00002"


def test_the_dashboards_spellings(tmp_path):
    (row,) = read_metadata(str(table(tmp_path / "m.csv", "sample,bad,y,x,z,bottle", f"{BIN},noskip,1,2,3,4")))
    assert (row.skip, row.latitude, row.longitude, row.depth, row.niskin) == (False, 1, 2, 3, "4")


def test_annotation_tables_give_only_what_a_person_has_said(tmp_path):
    def read(*lines):
        return read_labels(str(table(tmp_path / "t.csv", *lines)))[0]

    first = {f"{BIN}_00001": "a"}
    assert read("sample_name,roi_number,class_name,is_manual", f"{BIN},1,a,1", f"{BIN},2,b,0") == first
    assert read("file_name,class_name", f"{BIN}_00001.png,a") == first
    assert read("image_id,class,score,verified,label", f"{BIN}_00001,b,0.3,false,a") == first
    assert read("image_id,class,probability,verified", f"{BIN}_00001,a,1,true", f"{BIN}_00002,a,0.9,false") == first
    assert read("image_id,label,confidence,verified", f"{BIN}_00001,a,1,true", f"{BIN}_00002,a,0.9,false") == first
    with pytest.raises(InputError, match="may be predictions"):
        read("file_name,class_name,score", f"{BIN}_00001.png,a,0.9")


def test_subdivided_classes_and_an_empty_mat_file(store, tmp_path):
    (tmp_path / "manual").mkdir()
    names = {
        "class2use_manual": ["ciliate", "Ditylum"],
        "class2use_sub4": ["not_ciliate", "Laboea"],
        "list_titles": ["roi", "manual", "auto", "ciliate"],
    }
    chosen = [[1, 1, np.nan, 2], [2, 1, np.nan, 1], [3, 2, np.nan, 2]]
    savemat(
        tmp_path / f"manual/{BIN}.mat",
        {"classlist": chosen} | {key: np.array(value, object) for key, value in names.items()},
    )
    (tmp_path / "manual/D20240306T101500_IFCB900.mat").touch()
    assert cli("label", "--store", store, tmp_path / "manual").exit_code == 3
    assert rows(store, f"SELECT label FROM labels WHERE bin_id = '{BIN}' ORDER BY image_id") == [
        ("Laboea",),
        ("ciliate",),
        ("Ditylum",),
    ]


def test_another_classifiers_predictions(site, store, tmp_path):
    planktonray.export(store, "h5", tmp_path / "h5")
    for day in range(8):  # of bins that the store lacks
        with h5py.File(tmp_path / f"h5/D{TIME + timedelta(days=day):%Y%m%dT%H%M%S}_IFCB007_class_v2.h5", "w") as file:
            file["roi_numbers"], file["scores"] = (
                range(1, 401),
                np.eye(2)[(np.arange(400) < (200 if day == 7 else 20)).astype(int)],
            )
            file["scores"].attrs["class_labels"] = ["chain", "unclassified"]
    labels = rows(store, LABELS)
    assert [planktonray.import_predictions(store, tmp_path / "h5", "cnn").changed for _ in range(2)] == [3320, 0]
    assert (
        value(store, "SELECT count(*) FROM predictions p JOIN scores s USING (image_id) WHERE p.class = s.class") == 120
    )
    found = planktonray.alerts(
        store, bank="cnn", watch=table(tmp_path / "w.csv", "class,per_ml", "chain,0.1", "star,1")
    )
    assert [(one["kind"], one["site"]) for one in found.episodes] == [("watch", "IFCB900"), ("rate", "IFCB7")]
    assert found.unmonitored == ["star"] and rows(store, LABELS) == labels


@needs_data
def test_a_real_file_of_class_scores(store):
    planktonray.import_predictions(store, DATA / "ifcb-products", "smhi")
    assert rows(store, "SELECT right(image_id, 1), class FROM predictions ORDER BY ALL") == [
        (n, "Mesodinium_rubrum") for n in "23"
    ]


@pytest.mark.parametrize("folders", ["Ditylum/2019/06/04", "Ditylum/2019/20190604", "2019/06/04/Ditylum"])
def test_nested_dates_are_no_class(folders):
    assert read_layout("/labels", tuple(folders.split("/"))).label == "Ditylum"


def test_real_names_that_look_like_a_convention_survive(tmp_path):
    folders = ["small/unknown_001", "large/unknown_002", "other/type_2_blob"]
    for number, (folder, image) in enumerate(zip(folders, shapes(3), strict=True), 1):
        (path := tmp_path / "2020_blobs" / folder).mkdir(parents=True)
        Image.fromarray(image).save(path / f"D20220522T003051_IFCB134_{number:05d}.png")
    (tmp_path / "2020_blobs/EcoTaxa_readme.txt").write_text("Notes")
    planktonray.extract(tmp_path / "store", labels=tmp_path / "2020_blobs", features="ltp")
    assert rows(tmp_path / "store", "SELECT label FROM labels ORDER BY ALL") == [
        ("type_2_blob",),
        ("unknown_001",),
        ("unknown_002",),
    ]


def test_cells_an_image_convert_only_limits_in_cells(tmp_path):
    for unit, per_ml in (("images_per_ml", 8), ("per_ml", 2), ("cells_per_ml", 2), ("cells_per_l", 0.002)):
        path = table(tmp_path / "watch.csv", f"class,{unit},cells_per_image", "chain,8,4")
        assert read_watch_list(str(path))[0].per_ml == per_ml


def test_an_impossible_number_in_a_dashboards_listing_costs_only_its_cell():
    ((row,), _) = parse_export(
        "pid,n_images,latitude,ml_analyzed,skip\nD20220522T003051_IFCB134,5,4132.5,inf,1\n", "it"
    )
    assert (row.latitude, row.ml_analyzed, row.skip) == (None, None, True)
