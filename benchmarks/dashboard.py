"""Reading from a stand-in Dashboard on loopback: python -m benchmarks.dashboard WORK_FOLDER"""

import shutil
import sys
import time
from datetime import datetime, timedelta
from pathlib import Path

from benchmarks.common import repeat_real_bins, show, timed
from planktonray.sources.dashboard import list_dataset
from tests.support.dashboard import Dashboard, serving


def main(work):
    shutil.rmtree(work, ignore_errors=True)
    archive = repeat_real_bins(work / "archive", 6300)
    with serving(Dashboard()) as server:
        server.ingest(archive)
        server.delay, url = 0.1, f"{server.url}/pier"
        disk, web = (
            timed("extract", "--store", work / name, source).seconds for name, source in (("a", archive), ("b", url))
        )
        header = ["seconds from disk", "with 100 ms a request", "share of the rate", "most connections"]
        show("6,300 real ROIs, 50 a bin", header, [[disk, web, disk / web, server.most_busy]])
        server.rows, server.delay, server.requests = {}, 0, []
        for number in range(10 * 365):
            server.add_row(f"D{datetime(2010, 1, 1) + timedelta(days=number):%Y%m%dT%H%M%S}_IFCB001", 1000, 4.5)
        started = time.perf_counter()
        bins = len(list_dataset(url, None, None, None).bins)
        show(
            "Listing ten years",
            ["bins", "requests", "seconds"],
            [[bins, len(server.requests), time.perf_counter() - started]],
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
