"""Tables with a row for each vector. Each file of one, a pack, follows some vector files and is redone with them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from planktonray.cluster.session import Cluster
from planktonray.pipeline.progress import progress
from planktonray.pipeline.visibility import check_visible
from planktonray.store.manifest import File
from planktonray.store.storage import Store
from planktonray.store.writer import Writer

_PACK_ROWS = 500_000


@dataclass(frozen=True, eq=False)
class Packing:
    table: str
    owner: str
    feature_set: str
    rows_of: Callable[[Any, File], Iterable[pa.Table]]  # for a vector file, given `shared`; without the column `file`
    shared: Any
    row_groups: Callable[[pa.Table], Iterable[pa.Table]] | None = None


def file_id(file: File) -> str:
    return file.path.rpartition("/")[2][:12]


def refresh_packs(writer: Writer, cluster: Cluster, packing: Packing, title: str) -> None:
    files, packs = (
        writer.manifest.select("features", packing.feature_set),
        writer.manifest.select(packing.table, packing.owner),
    )
    live, packed = set(map(file_id, files)), {name for pack in packs for name in pack.made_from.split()}
    new = [file for file in files if file_id(file) not in packed and (file.part or packing.table == "index")]
    redone = [pack for pack in packs if set(pack.made_from.split()) - live or (new and pack.rows < _PACK_ROWS / 4)]
    if not (batches := list(_batches(sorted(redone + new, key=lambda file: file.first or "")))):
        return
    writer.commit()
    check_visible(cluster, writer.store)
    with progress(title, sum(file.rows for file in redone + new)) as advance:
        for batch, written in zip(batches, cluster.map(_pack, (writer.store, packing, live), batches), strict=True):
            writer.swap([file for file in batch if file.table == packing.table], written)
            advance(sum(file.rows for file in batch))
            if writer.is_due:
                writer.commit()


def _batches(files: list[File]) -> Iterator[list[File]]:
    batch: list[File] = []
    for file in files:
        if batch and sum(one.rows for one in batch) + file.rows > _PACK_ROWS:
            yield batch
            batch = []
        batch.append(file)
    if batch:
        yield batch


def _pack(shared: tuple[Store, Packing, set[str]], batch: list[File]) -> list[File]:
    store, packing, live = shared
    parts, names = [], list[str]()
    for file in batch:
        if file.table == packing.table:
            names += (kept := [name for name in file.made_from.split() if name in live])
            parts.append(store.read(file.table, [file]).filter(pc.field("file").isin(pa.array(kept, pa.string()))))
        else:
            names.append(name := file_id(file))
            parts += [
                rows.append_column("file", pa.repeat(name, len(rows))) for rows in packing.rows_of(packing.shared, file)
            ]
    parts = [part.replace_schema_metadata() for part in parts if len(part)]
    chunks = packing.row_groups(pa.concat_tables(parts)) if packing.row_groups and parts else parts
    return store.write(packing.table, chunks, not packing.row_groups, owner=packing.owner, made_from=" ".join(names))
