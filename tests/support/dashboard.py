"""A stand-in for an IFCB Dashboard on loopback, with the traps of the real one (WHOIGit/ifcbdb at 8aa49fe)."""

import csv
import io
import json
import re
import threading
import time
from contextlib import contextmanager
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from planktonray.sources.files.images import encode_png
from planktonray.sources.ids import parse_bin_id
from planktonray.sources.ifcb.bins import read_bin
from planktonray.sources.listing import list_source
from planktonray.sources.locations import Reader

PAGE = b"<!DOCTYPE html><html><body>Something went wrong</body></html>"
COLUMNS = (
    "dataset pid sample_time ifcb ml_analyzed latitude longitude depth cruise cast niskin sample_type n_images tag1 "
    "comment_summary trigger_selection skip"
)


class Dashboard(ThreadingHTTPServer):
    """Its one dataset is `pier`. `rows` are the metadata, by bin id, and a test may change them."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.rows, self.requests = {}, {}, []
        self.fault = lambda path: None  # gives None, a status, "drop", "cut", "page", "stall" or "redirect"
        self.delay, self.most_rows, self.busy, self.most_busy, self.lock = 0, 500_000, 0, 0, threading.Lock()

    def handle_error(self, request, address):
        pass  # a client has hung up

    def ingest(self, folder):
        for found in list_source(str(folder), ()):
            content = read_bin(found.files, Reader())
            if content.images and found.files.id.text not in self.rows:
                self.files[found.files.id.text] = found.files
                self.add_row(found.files.id.text, len(content.images), content.volume.ml_dashboard)

    def add_row(self, pid, images, ml):
        name = parse_bin_id(pid)
        row = {"dataset": "pier", "pid": pid, "sample_time": name.time, "ifcb": int(name.instrument[4:]), "skip": 0}
        self.rows[pid] = row | {"ml_analyzed": ml or -9999999, "n_images": images, "latitude": 41.5, "longitude": -70.5}
        self.rows[pid]["comment_summary"] = 'spans\n"lines", too'

    def export(self, start_date="1900-01-01", end_date="2200-01-01", instrument=None):
        start, end = datetime.fromisoformat(start_date), datetime.fromisoformat(end_date) + timedelta(days=1)
        number = instrument and int(instrument.removeprefix("IFCB"))
        rows = [
            row for row in self.rows.values() if start <= row["sample_time"] <= end and number in (None, row["ifcb"])
        ]
        table = csv.DictWriter(text := io.StringIO(), COLUMNS.split(), lineterminator="\n")
        table.writeheader()
        for row in sorted(rows, key=lambda row: row["pid"])[: self.most_rows]:
            table.writerow(row | {"sample_time": f"{row['sample_time']}+00:00"})
        return text.getvalue().encode() if rows else None

    def answer(self, path, query):
        """The body, or None for a 404."""
        if path == "/api/list_datasets":
            return b'{"datasets": ["pier"]}'
        if path == "/api/export_metadata/pier":
            return self.export(**query)
        if path == "/api/extent" and (kept := [pid for pid, row in self.rows.items() if not row["skip"]]):
            ends = zip(
                ("start", "end"),
                (pick(kept, key=lambda pid: parse_bin_id(pid).time) for pick in (min, max)),
                strict=True,
            )
            return json.dumps(
                {key: {"bin": pid, "timestamp": f"{parse_bin_id(pid).time.isoformat()}Z"} for key, pid in ends}
            ).encode()
        match = re.fullmatch(r"/(?:data|pier)/(\w+?)(?:\.(hdr|adc|roi)|_(\d+)\.png)", path)
        if not match or not (files := self.files.get(match[1])):
            return None
        if match[2]:
            return Reader().read(getattr(files, match[2]), 2**32)
        return encode_png(read_bin(files, Reader()).images[int(match[3])])


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        with server.lock:
            server.requests.append(url.path)
            server.busy += 1
            server.most_busy, fault = max(server.most_busy, server.busy), server.fault(url.path)
        time.sleep(server.delay)
        body = server.answer(url.path, dict(parse_qsl(url.query)))
        with server.lock:
            server.busy -= 1
        time.sleep(1 if fault == "stall" else 0)
        self.close_connection = bool(fault)
        if fault in ("drop", "stall"):
            return
        status = fault if isinstance(fault, int) else 302 if fault == "redirect" else 404 if body is None else 200
        body = body if status == 200 and fault != "page" else PAGE
        self.send_response(status)
        self.send_header("Location", f"http://localhost:{server.server_port}{self.path}")
        streamed = "export_metadata" in url.path
        self.send_header(*(("Transfer-Encoding", "chunked") if streamed else ("Content-Length", len(body))))
        self.end_headers()
        body = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body) if streamed else body
        self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)


@contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    with server:
        yield server
        server.shutdown()
