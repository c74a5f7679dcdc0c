from datetime import datetime

import pytest

import planktonray
from planktonray.errors import InputError
from tests.support.world import DATA, needs_data, rows, table, value

EXPORT = "pid,ml_analyzed,n_images"


def volume(store, bin_id):
    return value(store, f"SELECT ml_analyzed FROM bins WHERE bin_id = '{bin_id}'")


@needs_data
@pytest.mark.parametrize("figure", ["0.386219954", "0.3862", "0.39"])
def test_the_dashboards_own_volume_leaves_a_real_fast_run_alone(figure, store, tmp_path):
    bin_id = "D20180712T065600_IFCB114"
    planktonray.metadata(store, table(tmp_path / "export.csv", "pid,ml_analyzed", f"{bin_id},{figure}"))
    planktonray.run(store, next((DATA / "ifcb-bins").rglob(f"{bin_id}.roi")))
    assert volume(store, bin_id) == pytest.approx(4.927, abs=1e-3)
    assert value(store, "SELECT sum(per_ml) FROM populations WHERE day = '2018-07-12'") == pytest.approx(
        2 / 4.927, 1e-3
    )


def test_an_export_leaves_an_earlier_correction_and_undoing_uncovers_it(site, store, tmp_path):
    def take(header, row):
        done = planktonray.metadata(store, table(tmp_path / "table.csv", header, f"{site.bins[0]},{row}"))
        return done.import_id, volume(store, site.bins[0])

    assert take("pid,ml_analyzed", "2") == take("pid,ml_analyzed", "2") == ("import-1", 2)
    assert take(EXPORT, "4.5,20") == ("import-2", 2)
    assert take(EXPORT, "3,20") == ("import-3", 3)
    assert take("pid,ml_analyzed", "4.5") == ("import-4", pytest.approx(4.5))
    planktonray.remove(store, import_id="import-3,import-4")
    assert value(store, "SELECT max(ml_analyzed) FROM populations WHERE day = '2021-12-29'") == 2
    planktonray.remove(store, import_id=["import-1"])
    assert sorted(rows(store, "FROM populations")) == sorted(rows(site.store, "FROM populations"))
    assert take("pid,skip", "0")[0] == "import-5"


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [("pid,ml_analyzed", "4500", "line 2.*syringe"), (EXPORT, "45,20", "syringe"), ("pid,lat", "4130.5", "degrees")],
)
def test_impossible_values_are_refused(header, row, message, site, store, tmp_path):
    with pytest.raises(InputError, match=message):
        planktonray.metadata(store, table(tmp_path / "table.csv", header, f"{site.bins[0]},{row}"))
    assert rows(store, "FROM imports") == []


@pytest.mark.parametrize(
    ("header", "row", "hour"),
    [
        *(("sample_time", text, 12) for text in ("2021-03-25", "25.03.2021", "3/25/2021", "25 March 2021", "20210325")),
        *(("sample_time", text, 0) for text in ("25.03.2021 00:00", "2021-03-25T00:00:00Z")),
        ("date,time", "25.03.2021,07:00", 7),
    ],
)
def test_a_date_alone_keeps_the_bins_hour(header, row, hour, site, store, tmp_path):
    planktonray.metadata(store, table(tmp_path / "table.csv", f"pid,{header}", f"{site.bins[0]},{row}"))
    assert value(store, "SELECT min(time) FROM bins") == datetime(2021, 3, 25, hour)
