"""Locations: a local path or an fsspec URL, with `archive.zip!/member` for a file inside a zip."""

import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO
from urllib.parse import parse_qsl, unquote, urlsplit

from fsspec import AbstractFileSystem, filesystem
from fsspec.core import split_protocol

from planktonray.errors import InputError, PlanktonrayError, UnreadableError
from planktonray.sources.web.client import fetch, fetch_kept, is_web

IN_ZIP = "!/"
MAX_ZIP_MEMBERS, _MAX_ZIP_DIRECTORY = 10_000_000, 2**30
_ZIP_MEMBER = re.compile(r"(.*?\.zip)!/(.*)", re.IGNORECASE | re.DOTALL)
_IS_PUBLIC: dict[str, bool] = {}  # by bucket
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, NotImplementedError, RuntimeError)


def absolute(location: str | os.PathLike[str]) -> str:
    """The spelling that is stored and sent to workers, whose working directory differs."""
    text = os.fspath(location)
    protocol, path = split_protocol(text)
    if not text:
        raise InputError("A path is empty.")
    if protocol in (None, "file", "local"):
        return os.path.abspath(os.path.expanduser(path)).replace(os.sep, "/")
    if urlsplit(text).password:
        raise InputError(f"A {protocol} URL holds a password. Give credentials through the environment.")
    return _plain_address(text) if is_web(text) else text.rstrip("/")


def _plain_address(text: str) -> str:
    """A Dashboard's timeline becomes its dataset's folder."""
    url = urlsplit(text)
    asked, path = dict(parse_qsl(url.query)), unquote(url.path).rstrip("/")
    if url.query and "dataset" not in asked:
        raise InputError("An address with a ? must be a Dashboard's, and name a dataset.")
    if filters := asked.keys() & {"instrument", "tags", "cruise", "sample_type"}:
        raise InputError(
            f"Give the dataset's address without {min(filters)}. --instrument, --since and --until narrow it."
        )
    if asked:
        path = re.sub(r"(/t/[^/]+)?/(timeline|bin|image|dashboard)$", "", path) + f"/{asked['dataset']}"
    return f"{url.scheme.lower()}://{url.netloc}{path}"


def resolve(location: str) -> tuple[AbstractFileSystem, str]:
    """The file system and the path on it, with no meaning given to glob characters or `::`."""
    protocol = split_protocol(location)[0] or "file"
    try:
        fs = filesystem(protocol, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        hint = " Install planktonray with its s3 extra." if protocol == "s3" else ""
        raise InputError(f"Cannot open {location}: {error}.{hint}") from None
    return fs, fs._strip_protocol(location)


def make_folder(location: str) -> None:
    """Object storage has no folders, and s3fs would create a mistyped bucket."""
    if split_protocol(location)[0] not in ("s3", "s3a", "gs", "gcs", "az", "abfs"):
        fs, path = resolve(location)
        fs.makedirs(path, exist_ok=True)


def resolve_source(location: str) -> tuple[AbstractFileSystem, str]:
    """The same for reading. A bucket that refuses our credentials may be public, as one at `s3://HOST@bucket` is."""
    if not (match := re.fullmatch(r"(?s)s3a?://(?:([^/@]+)@)?(([^/]+).*)", location)):
        return resolve(location)
    host, path, bucket = match.groups()
    fs, _ = resolve(f"s3://{path}")
    public = filesystem(
        "s3", anon=True, use_listings_cache=False, **({"endpoint_url": f"https://{host}"} if host else {})
    )
    if not host and bucket not in _IS_PUBLIC:
        _IS_PUBLIC[bucket] = _is_refused(fs, path) and not _is_refused(public, path)
    return public if host or _IS_PUBLIC[bucket] else fs, path


def _is_refused(fs: AbstractFileSystem, path: str) -> bool:
    from botocore.exceptions import NoCredentialsError

    try:
        fs.info(path)
    except PermissionError, NoCredentialsError:
        return True
    except Exception:  # whoever reads next meets it too, and reports it
        return False
    return False


def is_inside(location: str, source: str) -> bool:
    """One file of a bin, given as a source, stands for all three."""
    same_bin = source.lower().endswith((".hdr", ".adc", ".roi")) and location[:-4] == source[:-4]
    return location == source or same_bin or location.startswith((f"{source}/", source + IN_ZIP))


def exists(location: str) -> bool:
    """For a web address, only listing it can tell."""
    if is_web(location):
        return True
    fs, path = resolve_source(location)
    return bool(fs.exists(path))


@contextmanager
def os_errors() -> Iterator[None]:
    """Cloud clients raise their own types for a time-out or a missing credential. Make them OSError."""
    try:
        yield
    except OSError, MemoryError, PlanktonrayError:
        raise
    except Exception as error:
        raise OSError(f"{type(error).__name__}: {error}") from error


@os_errors()
def open_zip(location: str, stack: ExitStack) -> zipfile.ZipFile:
    fs, path = resolve_source(location)
    try:
        file = stack.enter_context(fs.open(path, "rb", block_size=2**23))
        # The closing record gives the directory's size before zipfile builds an object for every member.
        end = zipfile._EndRecData(file)  # type: ignore[attr-defined]
        if end and (end[4] > MAX_ZIP_MEMBERS or end[5] > _MAX_ZIP_DIRECTORY):
            raise UnreadableError(f"the zip has more than {MAX_ZIP_MEMBERS:,} members, or a directory above 1 GiB")
        return stack.enter_context(zipfile.ZipFile(file))
    except (*_ZIP_ERRORS, UnicodeDecodeError) as error:
        raise UnreadableError(f"the zip is cut or damaged: {error}") from None


class Reader(ExitStack):
    """Reads whole files. It keeps the last zip open, since parsing a zip's directory is slow."""

    def __init__(self, keeps: bool = False) -> None:
        """With `keeps`, files from the web stay in a cache."""
        super().__init__()
        self.keeps = keeps
        self._zip: tuple[str, zipfile.ZipFile] | None = None

    @os_errors()
    def read(self, location: str, limit: int) -> bytes:
        if match := _ZIP_MEMBER.fullmatch(location):
            return self._read_member(match[1], match[2], limit)
        if is_web(location):
            return (fetch_kept if self.keeps else fetch)(location, limit)
        fs, path = resolve_source(location)
        with fs.open(path, "rb", cache_type="none") as file:
            _check_size(file.size, limit)
            return file.read()

    def open(self, location: str) -> BinaryIO:
        """For reading parts of a file, in rising order."""
        if _ZIP_MEMBER.fullmatch(location) or is_web(location):  # a Dashboard sends no parts
            return io.BytesIO(self.read(location, 2**32))
        fs, path = resolve_source(location)
        return fs.open(path, "rb", block_size=2**22)

    def _read_member(self, container: str, member: str, limit: int) -> bytes:
        if not self._zip or self._zip[0] != container:
            self._zip = None
            self.close()
            self._zip = container, open_zip(container, self)
        archive = self._zip[1]
        try:
            _check_size(archive.getinfo(member).file_size, limit)
            return archive.read(member)
        except KeyError:
            raise FileNotFoundError(f"{member} is no longer in {container}") from None
        except _ZIP_ERRORS as error:
            raise UnreadableError(f"cannot unpack it: {error}") from None


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise UnreadableError(f"the file has {size:,} bytes, and the limit is {limit:,}")
