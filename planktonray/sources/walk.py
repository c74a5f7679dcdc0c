"""Listing every file below a location, zips included, one folder at a time."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack
from stat import S_ISDIR, S_ISREG
from typing import Any, NamedTuple

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from planktonray.errors import InputError, UnreadableError
from planktonray.records import Reject
from planktonray.sources.locations import IN_ZIP, exists, open_zip, os_errors, resolve_source
from planktonray.sources.web.client import is_web
from planktonray.sources.web.folders import children as web_children

MAX_DEPTH = 100  # folders
_TOO_DEEP = f"it lies {MAX_DEPTH} folders deep, which is the limit"
_CLUTTER = {
    "__macosx",
    "thumbs.db",
    "desktop.ini",
    "$recycle.bin",
    "system volume information",
    "@eadir",
    "lost+found",
}
_Child = tuple[str, str, int, str]  # path below the folder, kind, size, stamp


class Entry(NamedTuple):
    location: str
    folders: tuple[str, ...]  # below the root; a zip counts as a folder named like its stem
    name: str
    size: int
    stamp: str  # changes when the file does
    crc32: int | None = None  # known without reading, for zip members


def walk(root: str) -> Iterator[Entry | Reject]:
    if is_web(root):
        yield from _on_the_web(root)
        return
    fs, path = resolve_source(root)
    try:
        with os_errors():
            info = fs.info(path)
    except FileNotFoundError:
        raise InputError(f"{root} does not exist.") from None
    if info["type"] == "directory":
        prefix = root.removesuffix(path) if root.endswith(path) else ""
        yield from _folder(fs, prefix, path, (), set())
    elif root.lower().endswith(".zip"):
        yield from _zip(root, ())
    else:
        yield Entry(root, (), root.rpartition("/")[2], info["size"], _stamp(info))


def _on_the_web(root: str) -> Iterator[Entry | Reject]:
    name = root.rpartition("/")[2]
    if name.lower().endswith(".zip"):
        yield from _zip(root, ())
    elif re.search(r"\.[a-zA-Z]\w\w?\w?$", name) and root.count("/") > 2:
        yield Entry(root, (), name, 0, "web")
    else:
        yield from _folder(None, "", root, (), set())


def is_vacant(root: str) -> bool:
    """Gone, or without any file, as an empty mount point is."""
    return not is_web(root) and (not exists(root) or next(walk(root), None) is None)


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER


def _stamp(info: dict[str, Any]) -> str:
    return f"{info['size']}:{info.get('ETag') or info.get('mtime') or info.get('created')}"


def _local_children(path: str) -> Iterator[_Child]:
    """fsspec's own listing is much slower, and describes a link instead of what it points to."""
    with os.scandir(path) as found:
        entries = sorted(found, key=lambda entry: (entry.is_symlink(), entry.name))
    for entry in entries:
        try:
            status = entry.stat()
        except OSError:
            yield entry.name, "broken link" if entry.is_symlink() else "gone", 0, ""
            continue
        kind = "directory" if S_ISDIR(status.st_mode) else "file" if S_ISREG(status.st_mode) else "device"
        yield entry.name, kind, status.st_size, f"{status.st_size}:{status.st_mtime}"


def _remote_children(fs: AbstractFileSystem, path: str, deep: bool) -> Iterator[_Child]:
    """An object store lists a whole subtree in a few requests, where `ls` would take one for each folder."""
    infos = fs.find(path, detail=True).values() if deep else fs.ls(path, detail=True)
    for info in sorted(infos, key=lambda info: info["name"]):
        yield info["name"][len(path) :].lstrip("/"), info["type"], info["size"], _stamp(info)


def _folder(
    fs: AbstractFileSystem | None, prefix: str, path: str, folders: tuple[str, ...], seen: set[str]
) -> Iterator[Entry | Reject]:
    local = isinstance(fs, LocalFileSystem)
    if local:
        real = os.path.realpath(path)
        if real in seen:  # a symbolic link leads back here
            return
        seen.add(real)
    try:
        with os_errors():
            remote = _remote_children(fs, path, deep=bool(folders)) if fs else web_children(path)
            children = list(_local_children(path) if local else remote)
    except (OSError, UnreadableError) as error:
        yield Reject(prefix + path, "folder", f"cannot list it: {error}")
        return
    path = path.rstrip("/")
    for relative, kind, size, stamp in children:
        *between, name = relative.split("/")
        if not name or _is_clutter(name) or (between and any(map(_is_clutter, between))):
            continue
        location, above = f"{prefix}{path}/{relative}", (*folders, *between)
        if not location.isascii() and location != (shown := location.encode(errors="replace").decode()):
            yield Reject(shown, "folder", "its name is not valid UTF-8; rename it")
        elif kind == "broken link":
            yield Reject(location, "folder", "it is a link that leads nowhere")
        elif len(above) >= MAX_DEPTH:
            yield Reject(location, "folder", _TOO_DEEP)
        elif kind == "directory":
            yield from _folder(fs, prefix, f"{path}/{relative}", (*above, name), seen)
        elif kind == "file" and name.lower().endswith(".zip"):
            yield from _zip(location, (*above, name[:-4]))
        elif kind == "file":
            yield Entry(location, above, name, size, stamp)


def _zip(location: str, folders: tuple[str, ...]) -> Iterator[Entry | Reject]:
    try:
        with ExitStack() as stack:
            members = open_zip(location, stack).infolist()
    except (UnreadableError, OSError) as error:
        yield Reject(location, "folder", str(error))
        return
    for member in members:
        *between, name = (part for part in _member_name(member).replace("\\", "/").split("/") if part != ".")
        if not name or any(map(_is_clutter, (*between, name))):
            continue
        inside = location + IN_ZIP + member.filename
        if len(between) >= MAX_DEPTH:
            yield Reject(inside, "folder", _TOO_DEEP)
        elif name.lower().endswith(".zip"):
            yield Reject(inside, "folder", "a zip inside a zip is not read; unpack the outer one")
        else:
            size = member.file_size
            yield Entry(inside, (*folders, *filter(None, between)), name, size, f"{size}:{member.CRC}", member.CRC)


def _member_name(member: Any) -> str:
    """Zips made on macOS or Linux hold UTF-8 names without setting the flag that says so."""
    if member.create_system == 3 and not member.flag_bits & 0x800 and member.filename == member.orig_filename:
        return member.filename.encode("cp437").decode(errors="replace")
    return member.filename
