"""Reading and atomically publishing the files of one store."""

import errno
import hashlib
import os
import re
import tempfile
import time
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from http import HTTPStatus
from itertools import chain
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem

from planktonray.errors import REPAIR_ADVICE, ReadOnlyError, StoreError
from planktonray.sources.locations import absolute, os_errors, resolve
from planktonray.store import manifest as manifests
from planktonray.store.manifest import FORMAT, File, Manifest
from planktonray.store.schemas import BY_SITE, SCHEMAS, WIDENED

OWN_NAME = re.compile(r"[0-9a-f]{32}\.(parquet|safetensors|tmp)")  # clean-up touches nothing else
_GROUP_ROWS, _GROUP_BYTES = 122_880, 2**25
_KEPT_MANIFESTS = 10
_CONFLICT_PAUSES = (0.1, 0.3, 1, 3)  # seconds, while another conditional write of the same key is under way


def new_id() -> str:
    return uuid.uuid4().hex


def checksum(file: BinaryIO) -> int:
    crc = 0
    while block := file.read(2**23):
        crc = zlib.crc32(block, crc)
    return crc


def lacks_columns(file: File) -> bool:
    return file.format < WIDENED.get(file.table, 0)


def _widened(rows: pa.Table, table: str, columns: Sequence[str] | None) -> pa.Table:
    if table in BY_SITE:
        rows = rows.append_column("site", rows["instrument"])
    whole = pa.concat_tables([SCHEMAS[table].empty_table(), rows], promote_options="default")
    return whole.select(columns or SCHEMAS[table].names)


class Store:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.location = absolute(location)
        self.fs, self.root = resolve(self.location)
        self.is_local = isinstance(self.fs, LocalFileSystem)
        self.folders = [self.location]  # all that SQL may read

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.location,)  # a worker makes its own client, with its own credentials

    def url(self, file: File) -> str:
        return f"{self.location}/{file.path}"

    @contextmanager
    def errors(self, doing: str) -> Iterator[None]:
        try:
            with os_errors():
                yield
        except OSError as error:
            refused = isinstance(error, PermissionError) or error.errno == errno.EROFS
            kind = ReadOnlyError if refused and not doing.startswith(("read", "list")) else StoreError
            raise kind(f"Cannot {doing} in the store {self.location}: {error}") from error

    @contextmanager
    def reading(self, file: File) -> Iterator[None]:
        try:
            with self.errors(f"read {file.path}"):
                yield
        except StoreError as error:
            raise StoreError(f"{str(error).rstrip('.')}. {REPAIR_ADVICE}") from error

    def versions(self) -> list[int]:
        with self.errors("list the manifests"):
            try:
                paths = self.fs.ls(f"{self.root}/manifests", detail=False)
            except FileNotFoundError:
                return []
        return sorted(int(match[1]) for path in paths if (match := re.search(r"/(\d{12})\.json$", path)))

    def manifest(self) -> Manifest:
        while versions := self.versions():
            path = self._manifest_path(versions[-1])
            with self.errors("read the manifest"):
                try:
                    return manifests.decode(self.fs.cat_file(path), path)
                except FileNotFoundError:
                    if self.versions() == versions:
                        raise  # it was not a running job that removed it
        raise StoreError(f"There is no store at {self.location}. `planktonray run` or `extract` creates one.")

    def manifest_or_empty(self) -> Manifest:
        return self.manifest() if self.versions() else Manifest()

    def put_manifest(self, manifest: Manifest) -> None:
        """The commit. It fails if another job has committed this version."""
        path, data = self._manifest_path(manifest.version), manifests.encode(manifest)
        with self.errors("commit"):
            created = self.create(path, data)
        versions = self.versions()
        if not created or versions[-1] > manifest.version:
            raise StoreError(f"Another job has written to {self.location}. Run this again when it has ended.")
        for version in versions[:-_KEPT_MANIFESTS]:
            with suppress(OSError), os_errors():
                self.fs.rm_file(self._manifest_path(version))

    def create(self, path: str, data: bytes) -> bool:
        """Write a whole file, unless it exists."""
        if self.is_local:
            with suppress(FileExistsError):
                with self._staged(path, _link_new) as file:
                    file.write(data)
                return True
            return False
        for pause in (*_CONFLICT_PAUSES, None):
            try:
                self.fs.pipe_file(path, data, mode="create")
                break
            except OSError as error:
                # s3fs knows only AWS's wording of a failed condition, so go by the status.
                status = getattr(error.__cause__, "response", {}).get("ResponseMetadata", {}).get("HTTPStatusCode")
                if isinstance(error, FileExistsError) or status == HTTPStatus.PRECONDITION_FAILED:
                    return self.fs.cat_file(path) == data  # our own retry after a lost reply
                if status != HTTPStatus.CONFLICT or pause is None:
                    raise
                time.sleep(pause)
        return True

    def set_aside_manifest(self) -> str:
        """The newest, so that the commit before it is the store again."""
        path = self._manifest_path(self.versions()[-1])
        with self.errors("set a manifest aside"):
            self.fs.pipe_file(f"{path}.damaged", self.fs.cat_file(path))
            self.fs.rm_file(path)
        return path.removeprefix(f"{self.root}/")

    def write(self, table: str, chunks: Iterable[pa.Table], regroup: bool = True, **keys: Any) -> list[File]:
        """Publish one Parquet file, or none if there are no rows. Readers see it after a commit."""
        groups = _row_groups(chunks) if regroup else iter(chunks)
        if (first := next(groups, None)) is None:
            return []
        path = _path(table, "parquet", keys)
        narrow = [name for name in first.column_names if name not in ("vector", "code", "means", "png")]
        rows, times = 0, []
        with self.errors(f"write {path}"), self._staged(f"{self.root}/{path}") as file:
            with pq.ParquetWriter(
                file,
                first.schema,
                compression=dict.fromkeys(narrow, "zstd"),
                use_dictionary=[
                    *(name for name in narrow if name not in ("image_id", "score", "evidence")),
                    *_rounded(first),
                ],
                write_statistics=[name for name in narrow if name != "evidence"],
                write_batch_size=2**16,  # the default writes vectors at half the speed
            ) as writer:
                for group in chain([first], groups):
                    writer.write_table(group, len(group))
                    rows += len(group)
                    if "time" in narrow:
                        times += [one.isoformat() for one in pc.min_max(group["time"]).as_py().values() if one]
            size = file.tell()
            file.seek(0)
            crc = checksum(file)
        span: dict[str, Any] = {"first": min(times, default=None), "last": max(times, default=None)}
        return [File(table, path, rows, size, crc, format=FORMAT, **keys, **span)]

    def write_blob(self, table: str, owner: str, data: bytes) -> File:
        path = _path(table, "safetensors", {"owner": owner})
        self.publish(path, data)
        return File(table, path, 0, len(data), zlib.crc32(data), owner, format=FORMAT)

    def publish(self, path: str, data: bytes) -> None:
        with self.errors(f"write {path}"), self._staged(f"{self.root}/{path}") as file:
            file.write(data)

    def remove(self, paths: Iterable[str]) -> None:
        """What cannot be removed now is left for `optimize`."""
        for path in paths:
            if OWN_NAME.fullmatch(path.rpartition("/")[2]) and ".." not in path.split("/"):
                with suppress(OSError), os_errors():
                    self.fs.rm_file(f"{self.root}/{path}")

    def read_blob(self, file: File) -> bytes:
        with self.reading(file):
            data = self.fs.cat_file(f"{self.root}/{file.path}")
        if zlib.crc32(data) != file.crc32:
            raise StoreError(f"{self.url(file)} is damaged. {REPAIR_ADVICE}")
        return data

    def chunks(self, file: File, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """One row group at a time."""
        with self.reading(file), self.open(file) as handle:
            parquet = pq.ParquetFile(handle)
            for group in range(parquet.num_row_groups):
                if lacks_columns(file):
                    held = columns and [name for name in parquet.schema_arrow.names if name in (*columns, "instrument")]
                    yield _widened(parquet.read_row_group(group, held, use_threads=False), file.table, columns)
                else:
                    yield parquet.read_row_group(group, columns, use_threads=False)

    def open(self, file: File) -> BinaryIO:
        return self.fs.open(f"{self.root}/{file.path}", "rb", cache_type="none", size=file.bytes)

    def read(self, table: str, files: Iterable[File], columns: Sequence[str] | None = None) -> pa.Table:
        chunks = [chunk for file in files for chunk in self.chunks(file, columns)]
        empty = SCHEMAS[table].empty_table()
        return pa.concat_tables(chunks or [empty.select(columns) if columns else empty])

    def read_all(
        self, manifest: Manifest, table: str, owner: str | None = None, columns: Sequence[str] | None = None
    ) -> pa.Table:
        return self.read(table, manifest.select(table, owner), columns)

    def _manifest_path(self, version: int) -> str:
        return f"{self.root}/manifests/{version:012d}.json"

    @contextmanager
    def _staged(self, path: str, move: Callable[[str, str], None] = os.replace) -> Iterator[BinaryIO]:
        """A local file that takes the name `path` only if the block finishes."""
        folder = os.path.dirname(path) if self.is_local else tempfile.gettempdir()
        os.makedirs(folder, exist_ok=True)
        staged = f"{folder}/{new_id()}.tmp"
        try:
            with open(staged, "w+b") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if self.is_local:
                move(staged, path)
            else:
                self.fs.put_file(staged, path)
        finally:
            with suppress(FileNotFoundError):
                os.remove(staged)


class DryRunStore(Store):
    """Reads the real store, and keeps what is written in a scratch folder."""

    def __init__(self, store: Store, scratch: str) -> None:
        super().__init__(store.location)
        self.scratch, self.written = Store(scratch), set[File]()
        self.folders.append(self.scratch.location)

    def write(self, table: str, chunks: Iterable[pa.Table], regroup: bool = True, **keys: Any) -> list[File]:
        files = self.scratch.write(table, chunks, regroup, **keys)
        self.written.update(files)
        return files

    def write_blob(self, table: str, owner: str, data: bytes) -> File:
        self.written.add(file := self.scratch.write_blob(table, owner, data))
        return file

    def read_blob(self, file: File) -> bytes:
        return self.scratch.read_blob(file) if file in self.written else super().read_blob(file)

    def put_manifest(self, manifest: Manifest) -> None:
        pass

    def remove(self, paths: Iterable[str]) -> None:
        pass

    def url(self, file: File) -> str:
        return self.scratch.url(file) if file in self.written else super().url(file)

    def open(self, file: File) -> BinaryIO:
        return self.scratch.open(file) if file in self.written else super().open(file)


def _link_new(source: str, target: str) -> None:
    """Raises FileExistsError. A file system without links, such as exFAT, has locks, which make the second way safe."""
    try:
        os.link(source, target)
    except OSError:
        if os.path.exists(target):
            raise FileExistsError(target) from None
        os.replace(source, target)


def _rounded(rows: pa.Table) -> list[str]:
    """The path of the vectors' values, if a dictionary is to hold them: see `vector_column`."""
    is_rounded = "vector" in rows.column_names and rows["vector"].type.value_type == pa.float32()
    return ["vector.list.element"] if is_rounded else []


def _path(table: str, suffix: str, keys: dict[str, Any]) -> str:
    folders = [table]
    if owner := keys.get("owner"):
        plain = re.sub(r"[^A-Za-z0-9_-]+", "-", owner)[-60:].strip("-")
        folders.append(plain if plain == owner else f"{plain}-{hashlib.sha256(owner.encode()).hexdigest()[:6]}")
    if keys.get("year"):
        folders.append(str(keys["year"]))
    return "/".join([*folders, f"{new_id()}.{suffix}"])


def _row_groups(chunks: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Regroup so that a row group is large enough to scan fast and small enough to stream."""
    held: list[pa.Table] = []
    rows = size = 0
    for chunk in filter(len, chunks):
        held.append(chunk)
        rows, size = rows + len(chunk), size + chunk.nbytes
        limit = max(1, min(_GROUP_ROWS, _GROUP_BYTES * rows // size))
        if rows >= limit:
            whole = pa.concat_tables(held)
            full = rows - rows % limit
            yield from (whole.slice(start, limit) for start in range(0, full, limit))
            held, rows, size = [whole.slice(full)], rows - full, size * (rows - full) // rows
    if rows:
        yield pa.concat_tables(held)
