"""The pages as a person uses them."""

import signal
import zipfile
from collections import Counter
from datetime import datetime, timedelta

import pytest
from playwright.sync_api import expect

import planktonray
from planktonray.sources.files.images import decode_image
from planktonray.store.storage import Store
from planktonray.store.writer import writing
from planktonray.synthetic.raw import write_bin
from tests.support.browser import browser_page
from tests.support.world import DATA, rows, shapes, start, table, value, wait_for

NAME = "=1+1 <img src=x onerror=document.title='run'> %{y} \"'"
TAXA = ("diatom_chain_string", "copepod_cyclopoid_oithona", "hydromedusae_narco_young")
DRAWN = ("centric", "chain", "pennate")


@pytest.fixture(scope="module")
def page():
    with browser_page(viewport={"width": 1200, "height": 800}) as page:
        yield page


def visit(page, url, path):
    page.goto(url)
    page.wait_for_selector("nav")
    page.goto(url.partition("/?")[0] + path)


def name_selection(page, name):
    page.keyboard.press("n")
    page.keyboard.type(name)
    page.keyboard.press("Enter")


def verdicts(page):
    return page.eval_on_selector_all("figure", "all => all.map(one => one.dataset.verdict).filter(Boolean)")


def real_images(count):
    with zipfile.ZipFile(DATA / "planktonset22.zip") as zipped:
        names = [
            sorted(name for name in zipped.namelist() if f"/{taxon}/" in name and name[-1] != "/") for taxon in TAXA
        ]
        return [decode_image(zipped.read(names[number % 3][number // 3])) for number in range(count)]


def test_from_no_labels_to_an_adopted_bank(page, tmp_path):
    """With the real model, on real images where there are any."""
    images, taxa = (real_images(120), TAXA) if DATA.is_dir() else (shapes(120, names=DRAWN), DRAWN)
    for day in range(4):
        write_bin(tmp_path / "raw", datetime(2024, 5, 1) + timedelta(days=day), images[30 * day : 30 * day + 30])
    store = tmp_path / "store"
    planktonray.run(store, tmp_path / "raw")

    def truth(image_id):
        return taxa[(int(image_id[-5:]) - 1) % 3]

    with planktonray.review(store, port=0) as url:
        page.goto(url)
        expect(page.locator(".card")).to_have_count(6)
        page.locator(".card").first.get_by_text("Split").click()
        expect(page.locator(".card")).to_have_count(9)
        for card in page.locator(".card").all():
            expect(card.locator("img[src]").first).to_be_visible()
            shown = card.locator("img").evaluate_all("all => all.map(one => one.dataset.id)")
            card.locator("input[list]").fill(Counter(map(truth, shown)).most_common(1)[0][0])
            page.keyboard.press("Enter")
            expect(card.locator(".saved")).to_be_visible()
        page.click("text=Train a bank")
        page.click("text=Train a candidate")
        expect(page.get_by_text("Adopt bank-1")).to_be_visible()
        assert planktonray.status(store)["current_bank"] is None
        page.click("text=Adopt bank-1")
        expect(page.locator(".tag", has_text="current")).to_be_visible()
    right = [truth(image_id) == name for image_id, name in rows(store, "SELECT image_id, nearest_class FROM scores")]
    assert len(right) == 120 and sum(right) > 100
    assert rows(store, "SELECT count(*), bool_and(by_group) FROM imports, (FROM labels LIMIT 1)") == [(1, True)]


def test_selecting_naming_and_undoing_through_reload_and_back(page, store):
    with planktonray.review(store, port=0) as url:
        visit(page, url, "/images?order=typical")
        tiles = page.locator("figure")
        expect(page.locator("figure img[src]")).to_have_count(120)
        tiles.nth(0).click()
        tiles.nth(2).click(modifiers=["Shift"])
        name_selection(page, NAME)
        expect(tiles.nth(2)).to_have_attribute("data-verdict", NAME)
        first, last = tiles.nth(4).bounding_box(), tiles.nth(5).bounding_box()
        page.mouse.move(first["x"] + 20, first["y"] + first["height"] - 25)
        page.mouse.down()
        page.mouse.move(last["x"] + 20, last["y"] + last["height"] - 5, steps=3)
        page.mouse.up()
        page.keyboard.press("c")
        expect(page.locator("#message")).to_have_text("Saved 2 verdicts.")
        given = verdicts(page)
        page.reload()
        assert verdicts(page) == given and len(given) == 5
        page.click("nav >> text=Health")
        page.go_back()
        assert verdicts(page) == given
        with page.expect_navigation():
            page.keyboard.press("u")
        assert verdicts(page) == [NAME] * 3
        tiles.nth(0).dblclick()
        expect(page.locator("#detail #alike img[src]")).to_have_count(24)
        assert NAME in page.inner_text("#detail") and "px" in page.inner_text("#detail .full")
        wait_for(lambda: not list(store.glob("inbox/*.json")))
        visit(page, url, "/series")
        expect(page.locator(".legend").first).to_contain_text(NAME)
        assert page.title() == "Series · planktonray"
    assert rows(store, "SELECT class, count(*) FROM scores WHERE verified GROUP BY ALL") == [(NAME, 3)]
    planktonray.remove(store, import_id=value(store, "SELECT import_id FROM imports"))
    assert value(store, "SELECT count(*) FROM scores WHERE verified") == 0


def test_a_verdict_during_a_job_outlasts_a_killed_server(page, store):
    with writing(Store(store)):
        server = start("review", "--store", store, "--port", 0)
        try:
            visit(page, server.stdout.readline().strip(), "/images?class=chain")
            page.keyboard.press("a")
            page.keyboard.press("n")
            page.keyboard.type("penn")
            page.keyboard.press("Tab")
            page.keyboard.press("Enter")
            expect(page.locator("figure").last).to_have_attribute("data-verdict", "pennate")
            count = len(verdicts(page))
        finally:
            server.send_signal(signal.SIGKILL)
            server.communicate()
        page.keyboard.press("a")
        name_selection(page, "lost")
        expect(page.locator("#message")).to_contain_text("not saved")
        assert set(verdicts(page)) == {"pennate"}
        assert value(store, "SELECT sum(images) FROM populations WHERE class = 'chain'") == 0
    with planktonray.review(store, port=0) as url:
        visit(page, url, "/images?class=pennate")
        assert len(verdicts(page)) == count
    assert not list(store.glob("inbox/*.json")) and value(store, "SELECT rows FROM imports") == count


def test_an_audit_shows_no_prediction_and_its_interval_reaches_the_chart(page, store, tmp_path):
    planktonray.audit(store, size=20)
    planktonray.alerts(store, watch=table(tmp_path / "watch.csv", "class,per_ml", "chain,0.1", "Dinophysis,1"))
    with planktonray.review(store, port=0) as url:
        visit(page, url, "/audits/audit-1")
        page.locator("figure").first.dblclick()
        expect(page.locator("#detail .full")).to_be_visible()
        shown = page.inner_html("main") + page.inner_html("#detail")
        assert not any(name in shown for name in ("chain", "centric", "pennate", "flagellate", "anomaly"))
        page.keyboard.press("Escape")
        page.keyboard.press("a")
        name_selection(page, "chain")
        expect(page.get_by_text("Every image has a verdict")).to_be_visible()
        page.click("nav >> text=Alerts")
        expect(page.locator("#watched")).to_contain_text("Not monitored")
        page.fill("input[name=note]", "told the farm")
        page.click("text=Acknowledge")
        expect(page.locator(".episode .tag", has_text="acknowledged")).to_be_visible()
    with planktonray.review(store, port=0) as url:
        visit(page, url, "/series?class=chain")
        expect(page.locator(".chart .yerror")).to_have_count(1)
        box = page.locator(".chart .nsewdrag").first.bounding_box()
        page.mouse.move(box["x"] + box["width"] * 0.12, box["y"] + box["height"] * 0.7)
        expect(page.locator(".hoverlayer")).to_contain_text("chain")
        page.mouse.down()
        page.mouse.up()
        page.wait_for_url("**/images?class=chain&site=IFCB900&since=2021-12-29&until=2021-12-29")
        counted = value(store, "SELECT images FROM populations WHERE class = 'chain' AND day = '2021-12-29'")
        expect(page.locator("figure")).to_have_count(counted)
    assert rows(store, "SELECT state, note FROM alerts") == [("acknowledged", "told the farm")]
