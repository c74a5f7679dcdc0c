"""Sizes, carbon, samples and sites."""

import zipfile
from datetime import datetime, timedelta
from unittest import mock

import pytest
from scipy.stats import chi2

import planktonray
from planktonray.errors import InputError
from planktonray.pipeline.extract.worker import Extractor
from planktonray.synthetic.raw import write_bin
from tests.support.world import cli, rows, shapes, table, value

CLASSES = ("Class;Carbon group;Parent", "CHAIN;Diatoms;colonies", "flagellate;other protist;", "centric;non-living;")
SIZES = "SELECT image_id, area_px, biovolume_px FROM sizes ORDER BY ALL"


def test_sizes_added_later_are_those_of_one_pass(lab, tiny, tmp_path, caplog):
    with mock.patch.object(Extractor, "_embed", side_effect=AssertionError):
        planktonray.extract(lab.store, biovolume=True)
    assert "planktonray scale" in caplog.text and value(lab.store, "SELECT count(length_um) FROM sizes") == 0
    write_bin(lab.archive, datetime(2021, 12, 29, 12), shapes(5, 9))  # replaces one
    write_bin(lab.archive, datetime(2022, 3, 1), shapes(3))
    planktonray.run(lab.store)
    planktonray.extract(lab.store, features="ltp")
    planktonray.extract(tmp_path / "other", lab.archive, labels=lab.labels, biovolume=True, **tiny)
    assert rows(lab.store, SIZES) == rows(tmp_path / "other", SIZES) and len(rows(lab.store, SIZES)) == 20 + 48


def test_scored_sizes_is_the_plain_join_in_every_year_with_verdicts_and_corrections(lab, tmp_path):
    write_bin(lab.archive, datetime(2023, 3, 1), shapes(3))
    planktonray.run(lab.store, biovolume=True)
    first = value(lab.store, "SELECT min(image_id) FROM scores")
    planktonray.label(lab.store, table(tmp_path / "v.csv", "image_id,label", f"{first},bead"))
    planktonray.metadata(lab.store, table(tmp_path / "m.csv", "pid,sample_time", f"{first[:-6]},2023-06-01"))
    for within in ("true", "s.year = 2023", "s.class = 'bead'"):
        query = f"SELECT image_id, s.time, s.class, score, area_px FROM {{}} WHERE {within} ORDER BY ALL"
        plain = rows(lab.store, query.format("scores s JOIN sizes USING (image_id)"))
        assert rows(lab.store, query.format("scored_sizes s")) == plain and plain[0][::2][:2] == (first, "bead")


def test_from_feature_files_to_carbon(site, store, tmp_path):
    def features(name, volume, count=20):
        lines = [f"{number},1,{volume},50" for number in range(1, count + 1)]
        table(tmp_path / "features" / name, "roi_number,Biovolume,summedBiovolume,summedArea", *lines)

    def first_day(columns, name):
        return rows(store, f"SELECT {columns} FROM populations WHERE day = '2021-12-29' AND class = '{name}'")[0]

    (tmp_path / "features").mkdir()
    features(f"{site.bins[0]}_fea_v2.csv", 1)
    features(f"{site.bins[0]}_features_v4.csv", 8000)
    features(f"{site.bins[2]}_fea_v4.csv", 8000, count=9)  # cut short
    features(f"{site.bins[3]}_fea_v4.csv", "many")
    assert cli("sizes", "--store", store, tmp_path / "features").exit_code == 3
    # A second bin of that day has no sizes, so its volume must not dilute the first's.
    planktonray.metadata(store, table(tmp_path / "moved.csv", "pid,sample_time", f"{site.bins[1]},2021-12-29 18:00"))
    planktonray.label(
        store,
        table(
            tmp_path / "said.csv",
            "image_id,label",
            *(f"{site.bins[0]}_{n:05d},{'chain' if n < 10 else 'flagellate'}" for n in range(1, 21)),
        ),
    )
    assert first_day("biovolume_um3_per_ml", "chain") == (None,)
    planktonray.set_scale(store, 2, instruments="900")
    assert first_day("biovolume_um3_per_ml, carbon_ug_per_l", "chain") == (pytest.approx(9 * 1000 / 4.5), None)
    assert planktonray.set_classes(store, table(tmp_path / "classes.csv", *CLASSES)) == ["pennate"]
    carbon = [first_day("carbon_ug_per_l * 4500", name)[0] for name in ("chain", "flagellate", "centric", "pennate")]
    assert carbon == [
        pytest.approx(9 * 10 ** (-0.541 + 0.811 * 3)),
        pytest.approx(11 * 10 ** (-0.665 + 0.939 * 3)),
        0,
        None,
    ]
    planktonray.set_scale(store, 1, until="2021-12-29")
    large = 9 * 10**-0.933 * 8000**0.881 / 4500
    assert rows(
        store, "SELECT carbon_ug_per_l FROM samples WHERE class = 'chain' AND biovolume_um3_per_ml NOT NULL"
    ) == [(pytest.approx(large),)]
    planktonray.export(store, "ecotaxa", tmp_path / "out.zip", select=f"SELECT '{site.bins[0]}_00001' AS image_id")
    names, _, cells = (
        line.split("\t")
        for line in zipfile.ZipFile(tmp_path / "out.zip").read("ecotaxa_planktonray.tsv").decode().splitlines()
    )
    assert [cells[names.index(name)] for name in ("object_biovolume_um3", "acq_volume_ml")] == ["8000.0", "4.5"]
    planktonray.remove(store, import_id="import-1")
    assert first_day("carbon_ug_per_l", "chain") == (None,)
    with pytest.raises(InputError, match="line 2: carbon_group 'plant'"):
        planktonray.set_classes(store, table(tmp_path / "classes.csv", "class,carbon_group", "chain,plant"))


def test_stations_bottles_and_cultures_stay_apart(lab, tmp_path, caplog):
    header = {"gpsLatitude": 58.25, "gpsLongitude": 11.5, "depth": 3}
    bins = [write_bin(lab.archive, datetime(2022, 5, 1, hour), shapes(4), 4.587, header=header) for hour in range(5)]
    planktonray.run(lab.store)
    said = [
        f"{name}_{n:05d},{'chain' if n == 1 and name != bins[1] else 'centric'}" for name in bins for n in range(1, 5)
    ]
    planktonray.label(lab.store, table(tmp_path / "said.csv", "image_id,label", *said))
    facts = ("Aa,1.0,5,,", "aa,2.0,20,,", "B,,,underway,night", "B,,,Culture,", "C,,,,culture")
    lines = (f"{name},{fact},calm" for name, fact in zip(bins, facts, strict=True))
    planktonray.metadata(
        lab.store, table(tmp_path / "m.csv", "pid,station,niskin,depth,sample_type,tag1,weather", *lines)
    )
    assert "not used: weather" in caplog.text
    where = "class = 'chain' AND day = '2022-05-01'"
    pooled = rows(lab.store, f"SELECT site, instrument, images, round(per_ml, 3) FROM populations WHERE {where}")
    assert pooled == [("Aa", "IFCB900", 1, 0.109), ("B", "IFCB900", 1, 0.218)]
    each = "SELECT niskin, depth, latitude, per_ml_low * 4.587, per_ml_high * 4.587, environmental FROM samples"
    found = rows(lab.store, f"{each} WHERE class = 'chain' AND year = 2022 ORDER BY time")
    assert found[0] == (
        "1",
        5,
        58.25,
        pytest.approx(chi2.ppf(0.025, 2) / 2),
        pytest.approx(chi2.ppf(0.975, 4) / 2),
        True,
    )
    assert found[1][3:5] == (0, pytest.approx(3.689, abs=0.001)) and [row[-1] for row in found[2:]] == [
        True,
        False,
        False,
    ]
    episodes = planktonray.alerts(lab.store, watch=table(tmp_path / "watch.csv", "class,per_ml", "chain,0.2")).episodes
    assert [(one["site"], round(one["value"], 3)) for one in episodes if one["starts"].year == 2022] == [("Aa", 0.218)]


def test_a_swapped_instrument_continues_its_site(lab, tmp_path):
    later = [
        write_bin(lab.archive, datetime(2021, 12, 31) + timedelta(days=n), shapes(30, n, ("chain",)), instrument=7)
        for n in range(2)
    ]
    planktonray.metadata(
        lab.store, table(tmp_path / "m.csv", "pid,dataset", *(f"{name},pier" for name in lab.bins + later))
    )
    (episode,) = planktonray.run(lab.store, watch=table(tmp_path / "watch.csv", "class,per_ml", "chain,3")).new_alerts
    assert (episode["site"], episode["instrument"]) == ("pier", "IFCB7") and "instrument IFCB900 to IFCB7" in episode[
        "instrument_changes"
    ]
    assert rows(lab.store, "SELECT site, count(DISTINCT day) FROM populations GROUP BY ALL") == [("pier", 4)]
    assert len(planktonray.audit(lab.store, site="Pier", size=20)) == 20


def test_a_class_is_the_same_in_any_case_and_with_spaces(site, store, tmp_path, caplog):
    said = (f"{site.bins[0]}_0000{n},Long_spine" for n in (1, 2))
    planktonray.label(store, table(tmp_path / "said.csv", "image_id,label", *said))
    planktonray.set_classes(store, table(tmp_path / "c.csv", *CLASSES, "long spine;diatom;", "chian;diatom;"))
    joined = rows(store, "SELECT DISTINCT class FROM populations JOIN classes USING (class) ORDER BY ALL")
    assert joined == [("Long_spine",), ("centric",), ("chain",), ("flagellate",)] and "chian" in caplog.text
    found = planktonray.alerts(store, watch=table(tmp_path / "watch.csv", "class,per_ml", "LONG SPINE,0.1"))
    assert [one["class"] for one in found.episodes if one["kind"] == "watch"] == ["Long_spine"]


def test_only_the_scales_in_force_are_kept(store, caplog):
    planktonray.set_scale(store, 2, instruments="900", since="2020")
    planktonray.set_scale(store, 3, instruments="7")
    assert "no bin of IFCB7" in caplog.text and "IFCB900" not in caplog.text
    assert [one["px_per_um"] for one in planktonray.set_scale(store, 4, since="2019")] == [3, 4]
    assert [one["px_per_um"] for one in planktonray.set_scale(store, 5)] == [5]
