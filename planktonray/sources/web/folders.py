"""A web server's plain folder listing."""

import hashlib
import re
from collections.abc import Iterator
from html.parser import HTMLParser
from urllib.parse import quote, unquote, urljoin, urlsplit

from planktonray.sources.web.client import fetch

_LARGEST_PAGE = 2**28
_SIZE, _UNKNOWN_SIZE = re.compile(r"\s(\d{1,15}(?:\.\d)?)([KMG]?)\s*$"), 100_000


class _Links(HTMLParser):
    """Each link with the text that follows it, in which Apache and nginx give its date and size."""

    def __init__(self) -> None:
        super().__init__()
        self.links: list[list[str]] = []
        self.follows = False

    def handle_starttag(self, tag: str, attributes: list[tuple[str, str | None]]) -> None:
        self.follows &= tag not in ("a", "tr", "li", "hr", "address")
        if tag == "a":
            self.links.append([dict(attributes).get("href") or "", ""])

    def handle_endtag(self, tag: str) -> None:
        self.follows = tag == "a" or (self.follows and tag not in ("tr", "li", "pre"))

    def handle_data(self, data: str) -> None:
        if self.follows and self.links:
            self.links[-1][1] += f" {data}"


def children(folder: str) -> Iterator[tuple[str, str, int, str]]:
    """Name, kind, size and stamp. A link that leads anywhere but into this folder is not followed."""
    page, host = _Links(), folder.split("/")[2]
    page.feed(fetch(f"{folder}/", _LARGEST_PAGE, may_be_page=True).decode(errors="replace"))
    path, found = folder[folder.index(host) + len(host) :] + "/", {}
    for link, text in page.links:
        try:
            target = urlsplit(urljoin(f"//{host}{quote(path)}", link))
        except ValueError:
            continue
        name = unquote(target.path).removeprefix(path)
        if target.netloc == host and not target.query and name.strip("./") and "/" not in name[:-1]:
            found[name] = " ".join(text.split())
    for name, text in sorted(found.items()):
        size = _SIZE.search(text)
        length = int(float(size[1]) * 1024 ** " KMG".index(size[2] or " ")) if size else _UNKNOWN_SIZE
        yield (
            name.rstrip("/"),
            "directory" if name.endswith("/") else "file",
            length,
            hashlib.sha256(text.encode()).hexdigest()[:8],
        )
