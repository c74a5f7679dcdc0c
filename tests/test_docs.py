"""The manual's commands, SQL and Python, run as they are written."""

import csv
import re
import shlex
import shutil
import subprocess
from contextlib import chdir
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

import planktonray
from benchmarks.common import thinned
from planktonray.cli import load_app
from planktonray.features.encoders import descriptors as encoders
from planktonray.features.recipes import RECIPES
from tests.support.world import DATA, ROOT, TINY, make_archive, make_labels, needs_data, value

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WORKED = ROOT / "docs/worked-example.md"
# These need other data, or minutes of processor time. Their options are checked, and other tests run their like.
PARSED_ONLY = re.compile(r"whoi\d\d|\btune\b|features (mine|trial)|sparse|planktonray-demo|^review|https:")


def examples(page):
    """Each is a language and its text, in the page's order."""
    pattern = r"^```(python|sql|console|r|csv \S+)\n(.*?)^```|^(?:    |\d\. `)(planktonray [^\n`]*)"
    for language, block, line in re.findall(pattern, page.read_text().replace("\\\n", ""), re.DOTALL | re.MULTILINE):
        if language == "console":
            yield "command", re.match(r'\$ \S+ ([^"]*"[^"]*")', block)[1]
        else:
            yield language or "command", block or re.sub(r" \[--.*?\]", "", line).removeprefix("planktonray ")


@pytest.fixture(scope="module")
def folder(tiny, tmp_path_factory):
    """The files that the pages name, and a store `s` of them. The default model is the tiny one."""
    folder = tmp_path_factory.mktemp("manual")
    bins = make_archive(folder / "raw", start=datetime(2009, 6, 1))
    for year in (2007, 2008, 2009, 2010):
        make_labels(folder / "labelled" / str(year), each=8, seed=year * 10)
    (folder / "labels.csv").write_text(f"image_id,label\n{bins[0]}_00002,chain")
    (folder / "metadata.csv").write_text(f"pid,ml_analyzed\n{bins[1]},2.5")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(RECIPES, "compact", replace(RECIPES["compact"], default_model=TINY.partition(":")[2]))
        patch.setitem(encoders._SAMPLES, "fisher", 2000)
        planktonray.run(
            folder / "s", folder / "raw", labels=folder / "labelled", biovolume=True, weights=tiny["weights"]
        )
        planktonray.set_scale(folder / "s", 3.4)
        planktonray.evaluate(folder / "s")
        planktonray.audit(folder / "s")
        planktonray.discover(folder / "s")
        yield folder


def has_r():
    loading = ["Rscript", "-e", "library(jsonlite); library(nanoparquet)"]
    return shutil.which("Rscript") and not subprocess.run(loading, capture_output=True).returncode


def follow(page, capsys):
    app = load_app()
    for language, text in examples(page):
        if language == "python":
            exec(text, {})
            assert capsys.readouterr().out
        elif language == "sql":
            assert len(planktonray.sql("s", text)), text
        elif language == "r":
            assert not has_r() or b"chain" in subprocess.check_output(["Rscript", "-e", text])
        elif language.startswith("csv"):
            Path(language.split()[1]).write_text(text)
        elif PARSED_ONLY.search(text):
            name, *words = shlex.split(text, comments=True)
            get_command(app).commands[name].make_context(name, words)
        else:
            done = CliRunner().invoke(app, shlex.split(text, comments=True), catch_exceptions=False)
            assert done.exit_code == 0, (text, done.output)


@needs_data
def test_the_worked_example(tmp_path, capsys):
    """It comes before the fixture that makes the default model a tiny one."""
    (tmp_path / "ifcb-bins").symlink_to(DATA / "ifcb-bins")
    thinned(DATA / "whoi-gallery.zip", tmp_path / "whoi-gallery.zip", 4)  # its large images are slow to measure
    with chdir(tmp_path):
        follow(WORKED, capsys)
    bin_id = "D20220101T221311_IFCB114"
    with open(tmp_path / "published/samples.csv") as file:
        own = [row for row in csv.DictReader(file) if row["bin_id"] == bin_id]
    with open(DATA / "biovolume-bins.csv") as file:
        reference = sum(
            float(row["summedBiovolume"]) for row in csv.DictReader(file) if row["image"].startswith(bin_id)
        )
    ours = sum(float(row["biovolume_um3_per_ml"]) * float(row["ml_analyzed"]) for row in own)
    assert {row["site"] for row in own} == {"Baltic"} and ours == pytest.approx(reference / 3.4**3, rel=0.02)
    assert value(tmp_path / "carbon", "SELECT count(DISTINCT site) FROM populations WHERE carbon_ug_per_l > 0") == 4


@pytest.mark.parametrize(
    "page", [one for one in PAGES if any(examples(one)) and one != WORKED], ids=lambda page: page.name
)
def test_a_pages_examples(page, folder, tmp_path, capsys):
    shutil.copytree(folder / "s", tmp_path / "s")
    try:
        with chdir(folder):
            follow(page, capsys)
    finally:  # each page starts from the same store
        shutil.rmtree(folder / "s")
        shutil.move(tmp_path / "s", folder / "s")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], anchor


def test_every_command_is_in_the_table_of_commands():
    table = (ROOT / "docs/python.md").read_text()
    assert [name for name in get_command(load_app()).commands if not re.search(rf"`{name}\b", table)] == []
