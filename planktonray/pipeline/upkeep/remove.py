"""Taking back a bank, a feature set, an import, an audit or a source. Sources themselves are never touched."""

from collections.abc import Collection
from dataclasses import dataclass

import pyarrow as pa

from planktonray.errors import InputError
from planktonray.features.recipes import members
from planktonray.pipeline.audits.draw import forget_audits
from planktonray.pipeline.banks import FROM_SCORES, make_current
from planktonray.pipeline.discovery.groups import forget_groupings
from planktonray.pipeline.discovery.newcomers import forget_newcomers
from planktonray.pipeline.feature_sets import find_feature_set
from planktonray.pipeline.imports import forget_imports
from planktonray.pipeline.labels.resolve import refresh_labels
from planktonray.pipeline.metadata import rebuild_corrections
from planktonray.pipeline.upkeep.remove_source import remove_source
from planktonray.store import settled
from planktonray.store.manifest import Manifest
from planktonray.store.writer import Writer

_OF_A_BANK = (*FROM_SCORES, "banks", "confusions", "comparisons", "alerts", "newcomer_images")
_OF_A_FEATURE_SET = ("features", "models", "model_images", "index_axes", "index")
_COUNTED = {"bins": "bins", "images": "images", "vectors": "features", "labels": "labels", "scores": "scores"}


@dataclass(frozen=True)
class Targets:
    sources: tuple[str, ...] = ()
    role: str | None = None  # of the sources; None for all of them
    banks: tuple[str, ...] = ()
    feature_sets: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()
    audits: tuple[str, ...] = ()


@dataclass(frozen=True)
class Removal:
    removed: list[str]  # such as "bank bank-2"
    rows: dict[str, int]  # how many fewer bins, images, vectors, labels and scores the store holds
    bytes: int  # that `optimize` frees once the grace period has passed
    current_bank: str | None  # afterwards


def remove(writer: Writer, targets: Targets) -> Removal:
    writer.commit()
    before = writer.manifest
    feature_sets = [find_feature_set(before, name) for name in targets.feature_sets]
    _require("bank", targets.banks, before.banks)
    _require("feature set", feature_sets, before.feature_sets)
    _require("import", targets.imports, before.imports)
    _require("audit", targets.audits, before.audits)
    _require("source", targets.sources, before.sources)
    _remove_imports(writer, targets.imports)
    for place in targets.sources:
        remove_source(writer, place, targets.role)
    _remove_banks(writer, targets.banks)
    for name in feature_sets:
        _remove_feature_set(writer, name)
    _drop_unused_examples(writer)
    forget_audits(writer, targets.audits)
    after, role = writer.manifest, f"the {targets.role} role of" if targets.role else "source"
    kinds = {role: targets.sources, "bank": targets.banks, "feature set": feature_sets, "import": targets.imports}
    kinds["audit"] = targets.audits
    return Removal(
        [f"{kind} {name}" for kind, names in kinds.items() for name in names],
        {name: before.rows(table) - after.rows(table) for name, table in _COUNTED.items()},
        max(0, _size(before) - _size(after)),
        after.current_bank,
    )


def _require(kind: str, names: Collection[str], known: Collection[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"The store has no {kind} {unknown[0]}. It has: {', '.join(known) or 'none'}.")


def _size(manifest: Manifest) -> int:
    return sum(file.bytes for file in manifest.files)


def _remove_imports(writer: Writer, names: Collection[str]) -> None:
    kinds = {writer.manifest.imports[name].kind for name in names}
    forget_imports(writer, names)
    refresh_labels(writer)
    if "metadata" in kinds:
        rebuild_corrections(writer)


def _remove_banks(writer: Writer, names: Collection[str]) -> None:
    """If the current one goes, the newest of the others takes over, unless it was set aside."""
    manifest = writer.manifest
    kept = {name: record for name, record in manifest.banks.items() if name not in names}
    writer.swap([file for file in manifest.only(*_OF_A_BANK).files if file.owner in names], [])
    for name in names:
        writer.update(settled=settled.without_bank(writer.manifest, name))
    rejected = tuple(name for name in manifest.rejected_banks if name in kept)
    writer.update(banks=kept, removed=(*manifest.removed, *names), rejected_banks=rejected)
    if manifest.current_bank in names:
        writer.update(current_bank=None)
        writer.unsettle(settled.ALERTS)
        if kept:
            make_current(writer, max(reversed(kept), key=lambda name: name not in rejected))


def _remove_feature_set(writer: Writer, name: str) -> None:
    manifest = writer.manifest
    if users := [bank for bank, record in manifest.banks.items() if name in members(record.feature_set)]:
        raise InputError(
            f"Banks still use {name}. To remove them too, add {' '.join(f'--bank {bank}' for bank in users)}."
        )
    writer.swap([file for file in manifest.only(*_OF_A_FEATURE_SET).files if file.owner == name], [])
    writer.update(feature_sets={other: entry for other, entry in manifest.feature_sets.items() if other != name})
    writer.unsettle(settled.images(name))
    forget_groupings(writer, {key for key, record in manifest.groupings.items() if record.feature_set == name})
    forget_newcomers(writer, name)
    bins = writer.read("bins")
    sets = [[other for other in own if other != name] for own in bins["feature_sets"].to_pylist()]
    column = bins.schema.get_field_index("feature_sets")
    writer.upsert_bins(bins.set_column(column, bins.field(column), pa.array(sets, bins.field(column).type)))


def _drop_unused_examples(writer: Writer) -> None:
    used = {image_id for ids in writer.read("alerts", columns=["examples"])["examples"].to_pylist() for image_id in ids}
    kept = writer.read("alert_examples", columns=["image_id"])["image_id"].to_pylist()
    writer.drop(writer.manifest.select("alert_examples"), "image_id", set(kept) - used)
