import zipfile
from datetime import datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from planktonray.errors import InputError
from planktonray.records import Level
from planktonray.sources.site import read_site
from planktonray.sources.tables.counts import Count, read_counts
from planktonray.sources.tables.label_files import read_labels
from planktonray.sources.tables.label_map import read_label_map
from planktonray.sources.tables.parsing import parse_table
from planktonray.sources.tables.watch_list import read_watch_list
from tests.support.world import DATA, ROOT, needs_data

BIN = "D20200101T120000_IFCB101"


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / name)

    return save


@pytest.mark.parametrize(
    "text",
    [
        "time,images,anomalies,ml_analyzed\n2020-03-14T05:00:00Z,1200,3,4.5\n",
        "\ufeffTime;Images;Anomalies;ML analyzed\r\n14.03.2020 05:00;1.200;3;4,5\r\n",
        'Wharf, 2020\n\ntime\timages\tanomalies\tml_analyzed\n\n3/14/2020 5:00 AM\t"1,200"\t3.0\t4.5\n\t\t\t\n',
        "anomalies, images, ml_analyzed, time\r3, 1 200, 4.5, 14 March 2020 06:00 +01:00",
    ],
)
def test_counts_as_people_save_them(saved, text):
    assert list(read_counts(saved(text))) == [Count(datetime(2020, 3, 14, 5), None, 1200, 3, 4.5)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("01/02/2020,5,1,4", "line 2.*day or its month"),
        ("March 2020,5,1,4", "not a date"),
        ("2020-01-02,5,6,4", "more than"),
        ("2020-01-02,five,1,4", "not a number"),
        ("2020-01-02,5.5,1,4", "not a count"),
        ('2020-01-02,5,1,"4,500"', "decimal mark or a thousands"),
        ("2020-01-02,5,1,4,5", "5 values under 4"),
    ],
)
def test_unclear_counts_name_their_cause(saved, row, message):
    with pytest.raises(InputError, match=message):
        list(read_counts(saved(f"time,images,anomalies,ml_analyzed\n{row}\n")))


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=5), st.sampled_from([",.2f", ".2f", ".5f"]), st.booleans())
def test_numbers_round_trip_with_either_mark(values, form, comma):
    texts = [format(value, form) for value in values]
    lines = [text.translate(str.maketrans(".,", ",.")) if comma else text for text in texts]
    table = parse_table("n;x\n" + "\n".join(f"1;{text}" for text in lines), "t", {"x": []}, {})
    assert table.numbers("x") == [float(text.replace(",", "")) for text in texts]


def test_label_map_and_watch_list(saved):
    assert read_label_map(saved("From;To\nMix;detritus\nbead;ignore\nbad;IGNORE\n")) == {
        "mix": "detritus",
        "bead": None,
        "bad": None,
    }
    assert read_watch_list(saved("taxon,per_l\nDinophysis,500\n")) == [Level("Dinophysis", 0.5)]


@pytest.mark.parametrize(
    "header", ["class,limit,unit", "class,per_ml,Units", "class,cells_per_l,cells per chain", "class,per_l,n_cells"]
)
def test_a_watch_list_whose_meaning_is_unclear_is_refused(saved, header):
    with pytest.raises(InputError, match="cells_per_l"):
        read_watch_list(saved(f"{header}\nDinophysis,500,4\n"))


def test_label_tables(saved):
    text = f"image_id,label\nhttps://x.example/d/{BIN}_7.png,'=1+1\n{BIN}_00008,\n"
    assert read_labels(saved(text))[0] == {f"{BIN}_00007": "=1+1"}
    with pytest.raises(InputError, match="both a and b"):
        read_labels(saved(f"image_id,label\n{BIN}_1,a\n{BIN}_1,b\n"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "latin-1"])
def test_only_validated_ecotaxa_rows_are_labels(tmp_path, encoding):
    lines = ["object_id\tobject_annotation_status\tobject_annotation_category", "[t]\t[t]\t[t]"]
    lines += [f'"{BIN}_00001"\t"validated"\t"Müller"', f"{BIN}_00002\tpredicted\tother"]
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as out:
        out.writestr("a/ecotaxa_export.tsv", "\n".join(lines).encode(encoding))
    assert read_labels(str(tmp_path / "export.zip"))[0] == {f"{BIN}_00001": "Müller"}


def test_manual_files_give_manual_labels_without_the_default_class(tmp_path):
    classlist = [[1, np.nan, 2], [2, 1, np.nan], [3, 2, np.nan]]
    content = {
        "classlist": classlist,
        "class2use_manual": np.array(["other", "Ditylum"], object),
        "default_class_original": "other",
    }
    savemat(tmp_path / f"{BIN}.mat", content)
    assert read_labels(str(tmp_path))[0] == {f"{BIN}_00003": "Ditylum"}


@needs_data
def test_real_manual_files():
    labels, _ = read_labels(str(DATA / "ifcb-products"))
    assert [labels.pop(f"D20220522T003051_IFCB134_0000{n}") for n in (2, 3)] == ["Mesodinium_rubrum"] * 2
    assert list(labels.values()) == ["Strombidium_like"] * 2


def test_site_files(saved, tmp_path):
    assert read_site(str(ROOT / "jobs/site.toml"))["actors"] == 4
    assert read_site(saved('store = "s"\narchives = "s3://b/raw"')) == {
        "store": f"{tmp_path}/s",
        "archives": ["s3://b/raw"],
    }
    for text, message in [
        ('store = "s"\nlabel = "x"', "Did you mean labels"),
        ('store = "s"\nactors = true', "whole number"),
        ("", "no store"),
    ]:
        with pytest.raises(InputError, match=message):
            read_site(saved(text))


def test_what_would_be_misread_is_refused(saved):
    with pytest.raises(InputError, match="line 3: from 'mix' has nothing in `to`"):
        read_label_map(saved("from,to\nbead,ignore\nmix,"))
    resaved = f"object_id\tobject_annotation_category\tobject_annotation_status\n{BIN}_00001\tChætoceros\tvalidated"
    with pytest.raises(InputError, match="is garbled"):
        read_labels(saved(resaved))
