"""The review pages on a large store, in a browser: python -m benchmarks.pages WORK_FOLDER [MILLIONS]

The store has ten years, 150 classes and 300 groups, and no vectors. All its bins share the files of 1,000 real ROIs.
"""

import sys
import time
from datetime import datetime
from pathlib import Path

import numpy as np

import planktonray
from benchmarks.common import DATA, show
from benchmarks.stores import score_store
from planktonray.sources.listing import list_source
from planktonray.synthetic.raw import write_bin
from tests.support.browser import browser_page
from tests.support.reference_sizes import reference

PAGES = (
    "series",
    "series?class=class3",
    "series?group=2",
    "images?class=class0&order=typical",
    "images?class=class0",
    "images?class=class90&order=doubtful",
    "images?class=anomaly&since=2015-06-01&until=2015-06-30",
    "images?group=2",
    "images?sql=SELECT image_id FROM scores WHERE year = 2015 ORDER BY score",
    *["groups", "classes", "audits", "retrain", "alerts", "health"],
)
DRAWN = "[...document.querySelectorAll('.chart')].every(chart => chart.querySelector('.main-svg'))"
PICTURES = "[...document.querySelectorAll('img[data-id]')].every(image => image.src)"


def make_store(work, millions):
    if not (store := work / f"pages-{millions}").exists():
        write_bin(work / "bin", datetime(2020, 1, 1), (reference(DATA, "bins")[1] * 4)[:1000])
        score_store(store, 1000 * millions, 1000, 10, 150, next(list_source(str(work / "bin"), ())).files, groups=True)
    return store


def load(page, address):
    """Seconds until the page stands with its charts, and until its pictures have come too."""
    started = time.perf_counter()
    page.goto(address)
    page.wait_for_function(f"() => {DRAWN}", polling=20)
    shown = time.perf_counter() - started
    page.wait_for_function(f"() => {PICTURES}", polling=20)
    return shown, time.perf_counter() - started - shown


def main(work, millions=10):
    store, rows = make_store(work, millions), []
    with planktonray.review(store, port=0) as url, browser_page() as page:
        page.goto(url)
        page.wait_for_selector(".main-svg")
        base = url.partition("?")[0]
        started = time.perf_counter()
        page.goto(f"{base}series?group=1")  # which waits for the server's one pass over the groups
        show("After the server's start", ["seconds until groups are ready"], [[time.perf_counter() - started]])
        for path in PAGES:
            times = np.array([load(page, base + path) for _ in range(3)])
            rows.append([path[:50], *map(float, (times[0, 0], *np.median(times, 0)))])
        load(page, f"{base}images?class=class1&size=1000")
        page.keyboard.press("a")
        seconds = page.evaluate("""async () => {
            const started = performance.now(), last = [...document.querySelectorAll('figure')].at(-1);
            document.querySelector('#confirm').click();
            while (!last.dataset.verdict) await new Promise(done => setTimeout(done, 2));
            return (performance.now() - started) / 1000; }""")
        with page.expect_navigation():
            page.keyboard.press("u")
    show(f"{millions} million images", ["page", "first time", "median", "then its pictures"], rows, ".2f")
    show("A verdict on 1,000 images", ["seconds until it shows"], [[seconds]], ".2f")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), *map(int, sys.argv[2:]))
