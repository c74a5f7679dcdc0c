"""The demo with real weights, and the expert's loop on it in a browser."""

import csv
import re
import shutil
from datetime import date, datetime
from pathlib import Path
from unittest import mock

import pytest
from typer.testing import CliRunner

import planktonray
from planktonray.api.demonstration import QUERY
from planktonray.api.monitoring import use_rules
from planktonray.cli import load_app
from planktonray.store.storage import Store
from planktonray.store.writer import writing
from planktonray.synthetic import archive
from tests.support.browser import browser_page
from tests.support.world import ROOT, command, rows, table, value

NAME = "=1+1 <script>document.title='run'</script> $x^$"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """Only the months around the event, since the real model is slow."""
    folder = tmp_path_factory.mktemp("demo")
    with mock.patch.multiple(archive, START=datetime(2023, 5, 1, 12), END=datetime(2023, 10, 1), YEARS=(2022, 2023)):
        done = CliRunner().invoke(load_app(), ["demo", str(folder)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    assert "synthetic" in done.stdout and done.stdout.endswith(f"review --store {folder}/store\n")
    return folder


@pytest.fixture
def page():
    with browser_page(offline=True) as page:
        yield page


def test_the_unknown_shape_stands_out_in_the_readmes_query(demo):
    assert QUERY in (ROOT / "README.md").read_text()
    (month, _, first), (_, _, second), *_ = rows(demo / "store", QUERY)
    assert month == "2023-08" and first > 2 * second
    episodes = rows(demo / "store", "SELECT kind, starts, len(examples) FROM alerts")
    assert {kind for kind, _, _ in episodes} == {"rate", "group"}
    assert all(date(2023, 8, 1) <= starts < date(2023, 9, 1) and examples > 10 for _, starts, examples in episodes)


def test_the_whole_loop(demo, page, tmp_path):
    store = shutil.copytree(demo / "store", tmp_path / "store")
    august = "FROM scores WHERE strftime(time, '%Y-%m') = '2023-08'"
    anomalies = {image_id for (image_id,) in rows(store, f"SELECT image_id {august} AND is_anomaly")}
    # August also has ordinary anomalies, which the new class should not take.
    new = anomalies & {image_id for (image_id,) in rows(store, "SELECT image_id FROM newcomer_images")}
    page.goto((demo / "report.html").as_uri())
    group = page.locator(".episode", has_text="Anomaly rate").locator(".group").first
    stray = group.locator("input[type=checkbox]").last
    stray.uncheck()
    group.locator("input[type=text]").fill(NAME)
    twin = page.locator(".episode", has_text="Newcomer").locator("input[type=checkbox]")
    for box in twin.all()[:10]:  # which holds for that group alone
        box.uncheck()
    ticked = group.locator("input:checked").count()
    page.reload()
    page.goto("about:blank")
    page.go_back()
    assert not stray.is_checked() and page.inner_text("#save") == f"Save {ticked} labels as CSV"
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(tmp_path / "labels.csv")
    saved = dict(csv.reader((tmp_path / "labels.csv").read_text("utf-8-sig").splitlines()[1:]))
    assert set(saved.values()) == {f"'{NAME}"} and stray.get_attribute("value") not in saved

    planktonray.label(store, tmp_path / "labels.csv")
    result = planktonray.run(store)
    assert result.extraction.images == 0 and result.scored == value(store, "SELECT count(*) FROM scores")
    named = {
        image_id
        for image_id, name in rows(store, "SELECT image_id, nearest_class FROM scores WHERE NOT is_anomaly")
        if name == NAME
    }
    assert len(named & new) > 0.75 * len(new) > 30 and len(named - anomalies) < 5
    assert value(store, "SELECT count(*) FROM alerts WHERE bank = 'bank-1'") == value(
        demo / "store", "SELECT count(*) FROM alerts"
    )

    (tmp_path / "watch.csv").write_text(f"class,per_ml\n{NAME},1\n")
    with writing(Store(store)) as writer:
        use_rules(writer, tmp_path / "watch.csv")
    page.goto(f"file://{planktonray.report(store, tmp_path / 'after.html')}")  # which leaves the episode new
    assert [command("alerts", "--store", store, "--fail-on-new").returncode for _ in range(2)] == [4, 0]
    assert (
        page.title().startswith("planktonray") and NAME in page.locator(".episode", has_text="Watch list").inner_text()
    )
    assert NAME in page.inner_text("#watched") and NAME in page.locator(".legend").first.inner_text()
    assert "not of the current bank" in page.inner_text("main") and "ridge detectors for 5 classes" in page.inner_text(
        "main"
    )
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator("details:not([open])").count() == 0
    exported = command("sql", "--store", store, "SELECT DISTINCT label FROM labels", "--format", "csv").stdout
    assert [f"'{NAME}"] in list(csv.reader(exported.splitlines()))


def test_examples_outlast_the_archive_and_the_report_takes_its_new_place(demo, tmp_path):
    def pictures(**options):
        planktonray.report(demo / "store", tmp_path / "report.html", **options)
        text = (tmp_path / "report.html").read_text()
        return len(re.findall('type="checkbox"', text)), "could not be read back" in text

    whole = pictures()
    moved = shutil.move(demo / "archive", tmp_path / "moved")
    try:
        kept, says_so = pictures()
        assert says_so and 36 <= kept < whole[0]
        assert pictures(archives=moved) == whole
    finally:
        shutil.move(moved, demo / "archive")


def test_a_bank_that_has_not_scored_gives_no_all_clear(store, tmp_path):
    planktonray.train(store, accept=0.9)
    text = Path(planktonray.report(store, tmp_path / "report.html")).read_text()
    assert "bank-2 has not scored 120 images" in text and "</b> alert episodes" not in text


def test_a_day_of_very_little_water_does_not_set_a_charts_scale(site, store, page, tmp_path):
    planktonray.metadata(store, table(tmp_path / "volumes.csv", "pid,ml_analyzed", f"{site.bins[2]},0.01"))
    page.goto(f"file://{planktonray.report(store, tmp_path / 'report.html')}")
    assert 4 < page.evaluate("document.querySelector('.chart').layout.yaxis.range[1]") < 6


def test_lone_days_years_apart_show_on_one_axis(site, store, page, tmp_path):
    planktonray.metadata(store, table(tmp_path / "times.csv", "pid,sample_time", f"{site.bins[0]},2012-06-01"))
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"file://{planktonray.report(store, tmp_path / 'report.html')}")
    ranges = page.eval_on_selector_all("section > .chart", "all => all.map((chart) => chart.layout.xaxis.range)")
    _, start, _, end = page.evaluate("document.querySelector('.chart').data[0].x.slice(0, 4)")
    assert len(ranges) == 2 and ranges[0] == ranges[1] and end - start > 30 * 86_400_000
