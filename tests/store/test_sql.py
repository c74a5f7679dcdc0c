import shutil
from datetime import date, datetime

import pyarrow.parquet as pq
import pytest
from PIL import Image

import planktonray
from planktonray.errors import InputError
from planktonray.store.sql.views import VIEWS
from planktonray.store.storage import Store
from planktonray.store.writer import writing
from planktonray.synthetic.raw import write_bin
from tests.support.world import contents, rows, shapes, value


@pytest.mark.parametrize("view", VIEWS)
def test_an_empty_store_has_every_view_with_the_same_columns(view, site, tmp_path):
    with writing(Store(tmp_path), create=True):
        pass
    assert planktonray.sql(tmp_path, f"FROM {view}").schema == planktonray.sql(site.store, f"FROM {view}").schema


@pytest.mark.parametrize(
    "statement",
    [
        "COPY bins TO '{store}/x.csv'",
        "SELECT 1; SELECT 2",
        "CREATE TABLE t AS SELECT 1",
        "INSTALL httpfs",
        "FROM read_text('{outside}')",
        "SELEC",
        "",
        "SELECT error('late') FROM scores",
    ],
)
def test_only_one_select_inside_the_store_runs(statement, site):
    with pytest.raises(InputError):
        planktonray.sql(site.store, statement.format(store=site.store, outside=__file__))
    assert not (site.store / "x.csv").exists()


@pytest.mark.parametrize(
    ("select", "count"),
    [
        ("scores WHERE time >= '2022-01-01' AND time < '2022-02-01'", 60),
        ("scores s JOIN images i USING (image_id) WHERE s.year = 2022 AND i.year = 2022", 60),
        ("populations WHERE day BETWEEN '2022-01-02' AND '2022-01-31'", 10),
        ("anomalies WHERE time > '2022-01-01' AND score > 0", 0),
    ],
)
def test_a_query_on_one_year_opens_no_other(select, count, store):
    for folder in list(store.rglob("2021")):
        shutil.rmtree(folder)
    assert value(store, f"SELECT count(*) FROM {select}") == count


@pytest.mark.parametrize(
    ("select", "count"),
    [
        ("scores", 120),
        ("scores WHERE time > '2022-01-03' OR time < '2021-12-30'", 40),
        ("scores a, scores b WHERE a.year = 2021 AND b.year = 2022", 3600),
        ("images WHERE time IS NULL", 120),
        ("bins WHERE time = (SELECT min(time) FROM scores)", 1),
        ("(FROM scores ORDER BY time LIMIT 70) WHERE year = 2022", 10),
        ("scores WHERE month(time) = 12", 60),
    ],
)
def test_pruning_years_loses_no_row(select, count, site):
    assert value(site.store, f"SELECT count(*) FROM {select}") == count


def test_a_store_under_an_odd_path_and_plain_parquet(site, tmp_path):
    odd = shutil.copytree(site.store, tmp_path / "it's [a] é* year=1")
    shutil.copytree(site.store, tmp_path / "it's a é-copy year=1")
    assert contents(odd) == contents(site.store)
    assert sum(pq.ParquetFile(path).metadata.num_rows for path in planktonray.files(odd, "scores")) == 120


def test_populations(store, tmp_path):
    def day(number):
        select = "SELECT sum(images)::INT, max(ml_analyzed), sum(per_ml), count(*) FROM populations"
        return rows(store, f"{select} WHERE day = '2022-03-0{number}'")[0]

    archive = tmp_path / "more"
    for hour, (count, ml) in enumerate([(8, 4), (4, 1), (0, 3), (4, 99)]):  # 99 mL is implausible, so unknown
        write_bin(archive, datetime(2022, 3, 1, hour), shapes(count), ml)
    write_bin(archive, datetime(2022, 3, 2), [], 2)
    write_bin(archive, datetime(2022, 3, 4), shapes(4), 99)
    planktonray.extract(store, archive)
    assert day(1) == (0, 3, 0, 5)  # only the empty bin needs no scoring
    planktonray.score(store)
    assert day(1) == pytest.approx((16, 8, 12 / 8, 5))
    assert [day(2), day(3), day(4)] == [(0, 2, 0, 5), (None, None, None, 0), (4, None, None, 5)]


def test_dashboard_metadata_corrects_times_and_volumes_and_skips(site, store, tmp_path):
    moved, smaller, skipped = site.bins[:3]
    table = tmp_path / "metadata.csv"
    table.write_text(
        f"pid,sample_time,ml_analyzed,skip\n{moved},2019-05-05 10:00:00+00:00,,0\n{smaller},,2,0\n{skipped},,,1\n"
    )
    assert (planktonray.metadata(store, table).changed, planktonray.metadata(store, table).changed) == (3, 0)
    days = rows(store, "SELECT day, sum(per_ml) FROM populations WHERE day < '2022-01-01' GROUP BY ALL ORDER BY day")
    assert days == [(date(2019, 5, 5), pytest.approx(20 / 4.5)), (date(2021, 12, 30), pytest.approx(10))]
    assert rows(store, "SELECT bin_id, count(*) FROM scores WHERE time < '2020-01-01' GROUP BY ALL") == [(moved, 20)]
    assert rows(store, f"SELECT status, (SELECT count(*) FROM scores) FROM bins WHERE bin_id = '{skipped}'") == [
        ("skipped", 100)
    ]
    assert planktonray.alerts(store).episodes == []
    table.write_text(f"pid,skip\n{skipped},0\n")
    planktonray.metadata(store, table)
    assert value(store, "SELECT sum(images) FROM populations") == 120


def test_exported_files_are_counted_without_a_volume_and_follow_skip_flags(store, tmp_path):
    bin_id, day = (
        "D20220301T120000_IFCB900",
        "SELECT sum(images)::INT, max(per_ml) FROM populations WHERE day = '2022-03-01'",
    )
    (tmp_path / "files").mkdir()
    for number, image in enumerate(shapes(3), 1):
        Image.fromarray(image).save(tmp_path / f"files/{bin_id}_{number:05d}.png")
    planktonray.run(store, tmp_path / "files")
    assert rows(store, day) == [(3, None)]
    (tmp_path / "metadata.csv").write_text(f"pid,skip\n{bin_id},1\n")
    planktonray.metadata(store, tmp_path / "metadata.csv")
    assert rows(store, day) == [(None, None)]


def test_every_view_joins_a_dated_one(site):
    for view in VIEWS:
        assert value(site.store, f"SELECT count(*) FROM (FROM scores LIMIT 1), {view}") == len(
            rows(site.store, f"FROM {view}")
        )
