"""Bringing a store of an earlier format up to this one. Its first commit does so; until then the views make do."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from planktonray.store.manifest import FORMAT, File, ImportRecord, Manifest
from planktonray.store.schemas import rows_to_table
from planktonray.store.storage import Store

_SAME_IMPORT = np.timedelta64(500, "ms")  # earlier formats gave each row its own time


def is_outdated(manifest: Manifest) -> bool:
    """Its rollups then lack verdicts and may hold volumes that corrected nothing, and its imports have no ids."""
    return manifest.format < 3


def imports_of(store: Store, manifest: Manifest) -> dict[str, ImportRecord]:
    if not is_outdated(manifest):
        return manifest.imports
    return {name: record for name, (record, _) in _earlier_imports(store, manifest).items()}


def upgraded(store: Store, manifest: Manifest) -> Manifest:
    """If it `is_outdated`, the caller makes the rollups again."""
    manifest = _with_imports(store, manifest) if is_outdated(manifest) else manifest
    shown = store.write("shown_alerts", (_announced(store, file) for file in manifest.select("alerts")))
    return replace(manifest, format=FORMAT, files=(*manifest.files, *shown))


def _announced(store: Store, file: File) -> pa.Table:
    """Before format 4, an episode's own row said whether it had been shown."""
    with store.reading(file), store.open(file) as handle:
        is_shown = pq.read_table(handle, columns=["announced"])["announced"]
    return rows_to_table("shown_alerts", store.read("alerts", [file]).filter(is_shown).to_pylist())


def _with_imports(store: Store, manifest: Manifest) -> Manifest:
    imports = _earlier_imports(store, manifest)
    files = [file for file in manifest.files if file.table != "label_imports"]
    for name, (record, rows) in imports.items():
        files += store.write("label_imports" if record.kind == "labels" else "metadata_imports", [rows], owner=name)
    records = {name: record for name, (record, _) in imports.items()}
    return replace(manifest, files=tuple(files), imports=records)


def _earlier_imports(store: Store, manifest: Manifest) -> dict[str, tuple[ImportRecord, pa.Table]]:
    found = []
    if len(rows := store.read_all(manifest, "corrections")):  # all metadata was merged, so it is one import
        rows = rows.drop_columns("volumes").append_column("exported", pa.repeat(False, len(rows)))
        found.append((ImportRecord("metadata", None, None, len(rows)), rows))
    rows = store.read_all(manifest, "label_imports").sort_by("recorded")
    times, origins = rows["recorded"].to_numpy(), rows["origin"].to_numpy()
    starts = np.flatnonzero((np.diff(times) > _SAME_IMPORT) | (origins[1:] != origins[:-1])) + 1
    for own in np.split(np.arange(len(rows)), starts) if len(rows) else ():
        time = rows["recorded"][own[0]].as_py().isoformat(timespec="seconds")
        found.append((ImportRecord("labels", origins[own[0]], time, len(own)), rows.take(own)))
    return {f"import-{number}": one for number, one in enumerate(found, 1)}
