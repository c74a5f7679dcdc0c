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
from urllib.parse import urlsplit

from fsspec import AbstractFileSystem, filesystem
from fsspec.core import split_protocol

from planktonray.errors import InputError, PlanktonrayError, UnreadableError

IN_ZIP = "!/"
MAX_ZIP_MEMBERS, _MAX_ZIP_DIRECTORY = 10_000_000, 2**30
_ZIP_MEMBER = re.compile(r"(.*?\.zip)!/(.*)", re.IGNORECASE | re.DOTALL)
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
    return text.rstrip("/")


def resolve(location: str) -> tuple[AbstractFileSystem, str]:
    """The file system and the path on it, with no meaning given to glob characters or `::`."""
    protocol = split_protocol(location)[0] or "file"
    try:
        fs = filesystem(protocol, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        hint = " Install planktonray with its s3 extra." if protocol == "s3" else ""
        raise InputError(f"Cannot open {location}: {error}.{hint}") from None
    return fs, fs._strip_protocol(location)


def is_inside(location: str, source: str) -> bool:
    """One file of a bin, given as a source, stands for all three."""
    same_bin = source.lower().endswith((".hdr", ".adc", ".roi")) and location[:-4] == source[:-4]
    return location == source or same_bin or location.startswith((f"{source}/", source + IN_ZIP))


def exists(location: str) -> bool:
    fs, path = resolve(location)
    return bool(fs.exists(path))


@contextmanager
def os_errors() -> Iterator[None]:
    """Cloud clients raise their own types for a time-out or a missing credential. Make them OSError."""
    try:
        yield
    except (OSError, MemoryError, PlanktonrayError):
        raise
    except Exception as error:
        raise OSError(f"{type(error).__name__}: {error}") from error


@os_errors()
def open_zip(location: str, stack: ExitStack) -> zipfile.ZipFile:
    fs, path = resolve(location)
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

    _zip: tuple[str, zipfile.ZipFile] | None = None

    @os_errors()
    def read(self, location: str, limit: int) -> bytes:
        if match := _ZIP_MEMBER.fullmatch(location):
            return self._read_member(match[1], match[2], limit)
        fs, path = resolve(location)
        with fs.open(path, "rb", cache_type="none") as file:
            _check_size(file.size, limit)
            return file.read()

    def open(self, location: str) -> BinaryIO:
        """For reading parts of a file, in rising order."""
        if _ZIP_MEMBER.fullmatch(location):
            return io.BytesIO(self.read(location, 2**32))
        fs, path = resolve(location)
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
