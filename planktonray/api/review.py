"""The expert's loop: labels and corrections in, look-alikes and images out."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Unpack

import pyarrow as pa

from planktonray import defaults
from planktonray.api import arguments
from planktonray.api.arguments import Locations, Names, job
from planktonray.api.queries import reading
from planktonray.cluster.session import Cluster, ClusterOptions
from planktonray.errors import InputError, require
from planktonray.outputs.class_scores import export_class_scores
from planktonray.outputs.exports import export_ecotaxa, export_folder, export_images
from planktonray.outputs.rankings import rankings
from planktonray.outputs.results import replacing, write_result
from planktonray.pipeline.audits.results import refresh_audits
from planktonray.pipeline.banks import find_bank
from planktonray.pipeline.extract.products import import_products
from planktonray.pipeline.labels.imports import import_labels
from planktonray.pipeline.metadata import import_corrections
from planktonray.pipeline.pixels import Archive
from planktonray.pipeline.scoring.adjust import adjust
from planktonray.pipeline.upkeep.inbox import holding
from planktonray.records import Imported, Location
from planktonray.sources.locations import absolute, is_inside, make_folder, os_errors
from planktonray.sources.products import find_products
from planktonray.sources.tables.label_files import read_labels
from planktonray.sources.tables.metadata import read_metadata
from planktonray.store.sql import query
from planktonray.store.sql.database import connect
from planktonray.store.sql.query import require_column
from planktonray.store.sql.verdicts import PREDICTED
from planktonray.store.sql.views import VIEWS
from planktonray.store.storage import Store

_ANOMALIES = "FROM anomalies ORDER BY time, image_id"


@dataclass(frozen=True)
class Exported:
    written: int  # images, or bins for h5
    unread: list[str]  # each image that could not be read, with the reason


def label(store: Location, sources: Locations) -> list[Imported]:
    """Import labels from CSV tables, manual `.mat` files and EcoTaxa exports: all of them, or on an error none.

    A file of a folder that cannot be read raises nothing: it is in the result's `failed`.
    """
    given = [(*read_labels(location), location) for location in arguments.locations(sources)]
    with holding(Store(store)) as writer:
        done = [replace(import_labels(writer, labels, location), failed=failed) for labels, failed, location in given]
        refresh_audits(writer)
        return done


def metadata(store: Location, table: Location) -> Imported:
    """Import corrected times and volumes and skip flags from the Dashboard's metadata table."""
    rows = read_metadata(absolute(table))
    with holding(Store(store)) as writer:
        done = import_corrections(writer, rows, absolute(table))
        if writer.manifest.select("banks", bank := writer.manifest.current_bank or ""):
            with Cluster() as cluster:
                adjust(writer, cluster, bank)  # the days that have lost or regained a bin
        refresh_audits(writer)
        return done


def import_predictions(store: Location, source: Location, name: str, **where: Unpack[ClusterOptions]) -> Imported:
    """Add another classifier's `_class.h5` files to the set `name`, in the view `predictions`. They are no labels."""
    require(
        {"A name has up to 100 letters, digits, dots, dashes and underscores.": re.fullmatch(r"\w[\w.-]{0,99}", name)}
    )
    files = find_products(absolute(source), "predictions")
    with job(store, where) as (writer, cluster):
        require(
            {
                f"{name} is a bank's name. Choose another.": name not in writer.manifest.banks
                and not re.fullmatch(r"bank-\d+", name)
            }
        )
        return import_products(writer, cluster, "predictions", files, absolute(source), name)


def rank(store: Location, select: str, *, top: int = defaults.TOP_CLASSES, bank: str | None = None) -> pa.Table:
    """The `top` classes of each image whose `image_id` the query selects, the likeliest first."""
    if top < 1:
        raise InputError("Ask for 1 class or more.")
    with reading(store) as (opened, manifest), query.select(opened, manifest, select) as selection:
        return rankings(opened, manifest, find_bank(manifest, bank), selection, top)


def export(
    store: Location,
    form: str,
    output: Location,
    *,
    select: str | None = None,
    bank: str | None = None,
    archives: Locations = (),
) -> Exported:
    """`images` and `ecotaxa` take a query for image_id (default: the anomalies), `h5` one for bin_id (default: all)."""
    if form not in ("images", "ecotaxa", "h5"):
        raise InputError("The format is images, ecotaxa or h5. `export_tables` writes views.")
    select = select or ("FROM bins WHERE images > 0 AND status <> 'skipped'" if form == "h5" else _ANOMALIES)
    with reading(store) as (opened, manifest), query.select(opened, manifest, select) as selection:
        if form == "h5":
            name = find_bank(manifest, bank)
            return Exported(
                export_class_scores(opened, manifest, name, list(_bin_ids(selection)), absolute(output)), []
            )
        archive, target = Archive(opened, manifest, arguments.locations(archives)), export_folder(manifest, output)
        return Exported(*(export_images if form == "images" else export_ecotaxa)(selection, archive, target))


def export_tables(store: Location, output: Location, *, views: Names = (), form: str = "parquet") -> list[str]:
    """A file for each view, all from one commit. By default all but `features`, `all_scores` and `scored_sizes`."""
    names = [name.lower() for name in arguments.names(views)] or [
        v for v in VIEWS if v not in ("features", "all_scores", "scored_sizes")
    ]
    checks = {
        "Tables are written as parquet or csv.": form in ("parquet", "csv"),
        f"The views are: {', '.join(VIEWS)}.": set(names) <= set(VIEWS),
    }
    require(checks)
    with reading(store) as (opened, manifest):
        if is_inside(folder := export_folder(manifest, output), opened.location):
            raise InputError(f"{folder} is inside the store. Export elsewhere.")
        with os_errors():
            make_folder(folder)
        for name in names:
            with query.select(opened, manifest, f"FROM {name}") as rows, replacing(f"{folder}/{name}.{form}") as file:
                write_result(rows, form, file)
    return [f"{folder}/{name}.{form}" for name in names]


def _bin_ids(selection: pa.RecordBatchReader) -> Iterator[str]:
    require_column(selection, "bin_id")
    for batch in selection:
        yield from map(str, batch["bin_id"].unique().drop_null().to_pylist())


def compare_banks(store: Location, first: str, second: str) -> pa.Table:
    """How many images, of those that both have scored, each pair of predictions has."""
    opened = Store(store)
    manifest = opened.manifest()
    predictions = []
    with connect(opened) as db:
        for name in (find_bank(manifest, first), find_bank(manifest, second)):
            scores = db.stored(manifest, "scores", name)
            predictions.append(f"(SELECT image_id, {PREDICTED} AS class FROM {scores})")
        pairs = db.table(f"""SELECT a.class, b.class, count(*) AS images
                             FROM {predictions[0]} a JOIN {predictions[1]} b USING (image_id)
                             GROUP BY 1, 2 ORDER BY a.class = b.class, images DESC, 1, 2""")
    return pairs.rename_columns([first, second, "images"])
