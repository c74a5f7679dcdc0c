"""The record of imports. Each keeps its own rows, so that taking one back uncovers what lies beneath it."""

from collections.abc import Iterable

import pyarrow as pa

from planktonray.store.manifest import ImportRecord
from planktonray.store.writer import Writer, now

TABLES = {"labels": "label_imports", "metadata": "metadata_imports"}


def record_import(writer: Writer, kind: str, source: str, rows: pa.Table, digest: str, changed: int) -> str | None:
    """Returns its id. Repeating an import that still stands records nothing new."""
    imports = writer.manifest.imports
    same = [name for name, one in imports.items() if (one.kind, one.digest) == (kind, digest)]
    if not len(rows) or (same and not changed):
        return same[-1] if same else None
    name = writer.manifest.new_name("import", imports)
    writer.append(TABLES[kind], rows, owner=name)
    record = ImportRecord(kind, source, now().isoformat(timespec="seconds"), len(rows), digest)
    writer.update(imports=imports | {name: record})
    return name


def forget_imports(writer: Writer, names: Iterable[str]) -> None:
    for name in names:
        manifest = writer.manifest
        writer.swap(manifest.select(TABLES[manifest.imports[name].kind], name), [])
        kept = {other: record for other, record in manifest.imports.items() if other != name}
        writer.update(imports=kept, removed=(*manifest.removed, name))
