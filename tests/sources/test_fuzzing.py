"""Whatever a file holds, a reader gives a result or a message."""

from contextlib import suppress
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from planktonray.errors import InputError
from planktonray.sources.files.layout import read_layout
from planktonray.sources.files.margins import without_margins
from planktonray.sources.products import read_predictions, read_sizes
from planktonray.sources.tables.class_table import read_class_table
from planktonray.sources.tables.ecotaxa import read_ecotaxa
from planktonray.sources.tables.label_files import read_labels
from planktonray.sources.tables.metadata import read_metadata
from planktonray.sources.tables.watch_list import read_watch_list
from planktonray.sources.web import folders

BIN = "D20220522T003051_IFCB134"
ODD = ["", "0", "-1", "1e400", "1e-320", "9" * 30, "2,5", "NaN", "true", "20220230", "246060", "[t]", "=1", "../x", "²"]
TABLES = [
    (read_watch_list, {"class": "a", "level": "high", "cells_per_l": "5", "cells_per_image": "2"}),
    (read_class_table, {"class": "a", "carbon_group": "diatom", "parent": "b"}),
    (read_sizes, {"roi_number": "1", "summedBiovolume": "5", "Area": "2"}),
    (read_metadata, {"pid": BIN, "date": "2022-05-22", "time": "10:00", "lat": "1", "cast": "2", "tags": "x"}),
    (read_labels, {"bin": BIN, "roi_number": "1", "label": "a", "score": "1", "verified": "1"}),
    (
        read_ecotaxa,
        {"object_id": "a", "object_date": "20220522", "object_time": "1000", "object_lat": "1", "img_rank": "1"},
    ),
]


@pytest.mark.parametrize(("read", "row"), TABLES, ids=[read.__name__ for read, _ in TABLES])
@given(data=st.data())
def test_tables(read, row, data, tmp_path_factory):
    changes = st.dictionaries(st.sampled_from(list(row)), st.sampled_from(ODD) | st.text(max_size=8), max_size=2)
    path = tmp_path_factory.getbasetemp() / "fuzzed.tsv"

    def read_rows(rows):
        path.write_text("\n".join("\t".join(cells) for cells in (row, *(one.values() for one in rows))), "utf-8")
        return read(str(path))

    assert read_rows([row])
    with suppress(InputError):
        read_rows([row | change for change in data.draw(st.lists(changes, min_size=1, max_size=3))])


@given(st.binary(max_size=300))
def test_class_scores(tmp_path_factory, data):
    (path := tmp_path_factory.getbasetemp() / "fuzzed.h5").write_bytes(b"\x89HDF\r\n\x1a\n" + data)
    with pytest.raises(InputError):
        read_predictions(str(path))


@given(
    st.lists(st.from_regex(r"[0-9]{1,8}|D?[0-9]{4}-[0-9]{2}-[0-9]{2}|train|images|[a-z]+", fullmatch=True), max_size=5)
)
def test_a_class_is_one_of_the_folders(names):
    assert read_layout("/labels", tuple(names)).label in (*names, None)


@given(st.lists(st.text("ab/.%2F:?#[", max_size=10), max_size=5))
def test_a_web_listing_never_leaves_its_folder(links):
    page = "".join(f'<a href="{link}">x</a>' for link in links).encode()
    with mock.patch.object(folders, "fetch", lambda *_, **__: page):
        assert all("/" not in one[0] and one[0] not in ("", ".", "..") for one in folders.children("http://host/data"))


@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=70), elements=st.sampled_from([0, 128, 255])))
def test_cutting_margins_leaves_an_image(pixels):
    assert min(without_margins(pixels).shape) >= min(12, *pixels.shape)
