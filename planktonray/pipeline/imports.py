"""The record of imports. Each keeps its own rows, so that taking one back uncovers what lies beneath it."""

from collections.abc import Iterable

import pyarrow as pa

from planktonray.store.manifest import ImportRecord, Manifest
from planktonray.store.writer import Writer, now

TABLES = {"labels": "label_imports", "metadata": "metadata_imports", "sizes": "sizes", "predictions": "predictions"}


def record_import(writer: Writer, kind: str, source: str, rows: pa.Table, digest: str, changed: int) -> str | None:
    """Returns its id. Repeating an import that still stands records nothing new."""
    imports = writer.manifest.imports
    same = [name for name, one in imports.items() if (one.kind, one.digest) == (kind, digest)]
    if not len(rows) or (same and not changed):
        return same[-1] if same else None
    name = writer.manifest.new_name("import", imports)
    writer.append(TABLES[kind], rows, owner=name)
    note_import(writer, name, kind, source, len(rows), digest)
    return name


def note_import(writer: Writer, name: str, kind: str, source: str, rows: int, digest: str, bank: str = "") -> None:
    record = ImportRecord(kind, source, now().isoformat(timespec="seconds"), rows, digest, bank)
    writer.update(imports=writer.manifest.imports | {name: record})


def standing_import(manifest: Manifest, kind: str, digest: str) -> str | None:
    """The same import, if none of its rows has been replaced since."""
    same = (name for name, one in manifest.imports.items() if (one.kind, one.digest) == (kind, digest))
    return next((name for name in same if manifest.rows(TABLES[kind], name) == manifest.imports[name].rows), None)


def forget_imports(writer: Writer, names: Iterable[str]) -> None:
    for name in names:
        manifest = writer.manifest
        writer.swap(manifest.select(TABLES[manifest.imports[name].kind], name), [])
        kept = {other: record for other, record in manifest.imports.items() if other != name}
        writer.update(imports=kept, removed=(*manifest.removed, name))
