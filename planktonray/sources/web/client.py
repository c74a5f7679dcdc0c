"""A polite client: few connections, time-outs, back-off, and only whole files from the host that was named."""

import random
import re
import threading
import time
from collections import Counter, OrderedDict
from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import quote, urlencode, urljoin, urlsplit

from planktonray import defaults
from planktonray.errors import UnreadableError

if TYPE_CHECKING:
    import requests

TIMEOUT, LONGEST_TRANSFER = (10, 60), 1800  # seconds: to connect and between bytes, and in all
PAUSES = (0.5, 1, 2, 4, 8)  # seconds before each further try
CACHE_BYTES = 2**28
_FAILURES_IN_A_ROW, _REST_SECONDS = 8, 60  # then the host is left alone for that long
_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html)", re.IGNORECASE)

# All of a process's threads share these.
_allowed = defaults.CONNECTIONS
_slots, _lock = threading.Semaphore(_allowed), threading.Lock()
_failures, _resting_until = Counter[str](), dict[str, float]()
_kept: OrderedDict[str, bytes] = OrderedDict()


class _PassingError(OSError):
    """Another try may succeed."""

    pause = 0.0  # that the server has asked for


def is_web(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def limit_connections(count: int) -> None:
    global _slots, _allowed
    if count != _allowed:
        _slots, _allowed = threading.Semaphore(count), count


def fetch(location: str, limit: int, may_be_page: bool = False, **query: str) -> bytes:
    """A location's path is not escaped. Raises FileNotFoundError on a 404."""
    scheme, host, path = re.findall(r"(?s)(\w+)://([^/]*)(.*)", location)[0]
    url = f"{scheme}://{host}{quote(path)}{'?' if query else ''}{urlencode(query)}"
    for pause in (*PAUSES, None):
        if time.monotonic() < _resting_until.get(host, 0):
            raise OSError(f"{host} has failed too often, and is left alone for now")
        try:
            with _slots:
                data = _get(url, limit, may_be_page)
        except _PassingError as error:
            if pause is None:
                _failures[host] += 1
                if _failures[host] >= _FAILURES_IN_A_ROW:
                    _resting_until[host] = time.monotonic() + _REST_SECONDS
                raise OSError(f"{error}, in {len(PAUSES) + 1} tries") from None
            time.sleep(max(error.pause, pause * random.uniform(1, 1.5)))
        else:
            break
    _failures[host] = 0
    return data


def fetch_kept(location: str, limit: int) -> bytes:
    """For images that are looked at, often several from one file."""
    with _lock:
        data = _kept.pop(location, None)
    data = fetch(location, limit) if data is None else data
    with _lock:
        _kept[location] = data
        held = sum(map(len, _kept.values()))
        while held > CACHE_BYTES:
            held -= len(_kept.popitem(last=False)[1])
    return data


@cache
def _session() -> requests.Session:
    import requests

    session = requests.Session()
    session.headers["User-Agent"] = "planktonray"
    return session


def _get(url: str, limit: int, may_be_page: bool) -> bytes:
    import requests

    try:
        for _ in range(5):
            with _session().get(url, timeout=TIMEOUT, stream=True, allow_redirects=False) as reply:
                if not reply.is_redirect:
                    return _body(reply, limit, may_be_page)
                url = _redirected(url, urljoin(url, reply.headers["Location"]))
    except requests.exceptions.SSLError as error:
        raise OSError(f"no trusted connection: {error}") from None
    except requests.RequestException as error:
        raise _PassingError(f"the connection failed ({type(error).__name__})") from None
    raise OSError("it redirects without end")


def _redirected(url: str, target: str) -> str:
    old, new = urlsplit(url), urlsplit(target)
    if (new.scheme, new.netloc) not in ((old.scheme, old.netloc), ("https", old.hostname)):
        raise OSError(f"it redirects to {new.scheme}://{new.netloc}; name that as the source if you trust it")
    return target


def _body(reply: requests.Response, limit: int, may_be_page: bool) -> bytes:
    status = f"the server answered {reply.status_code}"
    if reply.status_code in (404, 410):
        raise FileNotFoundError(status)
    if reply.status_code >= 500 or reply.status_code in (408, 429):
        error, asked = _PassingError(status), reply.headers.get("Retry-After", "")
        error.pause = min(int(asked), 120) if asked.isdecimal() and len(asked) < 9 else 0
        raise error
    if reply.status_code != 200:
        raise PermissionError(status)
    data, deadline, stated = bytearray(), time.monotonic() + LONGEST_TRANSFER, reply.headers.get("Content-Length", "")
    for block in reply.iter_content(2**18):  # which raises if it ends before its stated length
        data += block
        if len(data) > limit or (stated.isdecimal() and float(stated) > limit):
            raise UnreadableError(f"the file has more than {limit:,} bytes, which is the limit")
        if time.monotonic() > deadline:
            raise _PassingError("the transfer is too slow")
    if not may_be_page and _PAGE.match(data):
        raise _PassingError("the server sent a web page in the file's place")
    return bytes(data)
