"""Recording what the given sources hold, and forgetting what they no longer do."""

from dataclasses import replace

from planktonray.defaults import SKIP_FOLDERS
from planktonray.errors import InputError
from planktonray.pipeline.banks import note_labels_of_choice
from planktonray.pipeline.inventory.absences import keep_lost_labels, note_vacant_source
from planktonray.pipeline.inventory.catalogue import update_catalogue
from planktonray.pipeline.inventory.listing import Listing, empty_listing, take_listing
from planktonray.pipeline.inventory.reconcile import reconcile_files
from planktonray.pipeline.labels.label_map import check_label_map
from planktonray.pipeline.labels.resolve import refresh_labels
from planktonray.pipeline.metadata import follow_dashboard
from planktonray.pipeline.rejects import read_rejects, replace_rejects
from planktonray.pipeline.request import Request, Selection, Source, connections
from planktonray.records import Reject
from planktonray.sources.dashboard import is_dashboard, list_dataset
from planktonray.sources.listing import FoundBin
from planktonray.sources.locations import exists, is_inside
from planktonray.sources.web.client import is_web, limit_connections
from planktonray.store.manifest import Manifest
from planktonray.store.sql.database import connect
from planktonray.store.sql.verdicts import label_names
from planktonray.store.writer import Writer


def with_known_sources(request: Request, manifest: Manifest) -> Request:
    """With no source given, catch up on those that the store knows."""
    if request.sources:
        return request
    if not manifest.sources:
        raise InputError("Give an archive, or a labelled set with --labels.")
    return replace(request, sources=tuple(_known_source(manifest, place) for place in manifest.sources))


def _known_source(manifest: Manifest, place: str) -> Source:
    return Source(place, "archive" in manifest.sources[place], "labels" in manifest.sources[place])


def sync_sources(writer: Writer, request: Request) -> list[FoundBin]:
    """Record the sources, their image files and their labels. Returns their bins."""
    note_labels_of_choice(writer)
    if request.skip_folders is not None:
        writer.keep_option("skip_folders", list(request.skip_folders))
    if request.connections:
        writer.keep_option("connections", request.connections)
    if request.class_level is not None:
        levels = {one.location: request.class_level for one in request.sources if one.labelled}
        writer.keep_option("class_levels", writer.manifest.options.get("class_levels", {}) | levels)
    limit_connections(connections(writer.manifest))
    before = writer.manifest
    roles = {one.location: sorted({*one.roles, *before.sources.get(one.location, ())}) for one in request.sources}
    writer.update(sources=before.sources | roles)
    bins = [item for place in roles for item in _sync_source(writer, place, place in before.sources, request)]
    for place in _around_new_labelled_sets(before, roles):
        _sync_source(writer, place, True, request)
    for place in roles:
        if "labels" in roles[place] and not request.confirm_removal:
            keep_lost_labels(writer, before, place)
    refresh_labels(writer)
    if writer.manifest.select("files") != before.select("files"):
        reconcile_files(writer)
    if request.label_map is not None:
        check_label_map(request.label_map, label_names(writer.store, writer.manifest))
        if request.keep_label_map:
            writer.keep_option("label_map", request.label_map)
    return [item for item in bins if request.selection.takes(item.time or item.files.id.time, item.files.id.instrument)]


def _around_new_labelled_sets(before: Manifest, given: dict[str, list[str]]) -> list[str]:
    """Archives that have been counting what is now a labelled set."""
    new = [place for place, roles in given.items() if roles == ["labels"] and place not in before.sources]
    others = (place for place, roles in before.sources.items() if roles == ["archive"] and place not in given)
    return [place for place in others if any(is_inside(inner, place) for inner in new)]


def _sync_source(writer: Writer, place: str, is_known: bool, request: Request) -> list[FoundBin]:
    manifest, source = writer.manifest, _known_source(writer.manifest, place)
    if place in manifest.options.get("dashboards", ()) or (not is_known and is_dashboard(place)):
        return _sync_dashboard(writer, source, is_known, request.selection)
    labelled_sets = [
        inner for inner, roles in manifest.sources.items() if roles == ["labels"] and is_inside(inner, place)
    ]
    skipped = manifest.options.get("skip_folders", SKIP_FOLDERS)
    with connect(writer.store) as db:
        is_gone = is_known and not exists(place)
        level = manifest.options.get("class_levels", {}).get(place)
        found = None if is_gone else take_listing(db, source, skipped, [] if source.labelled else labelled_sets, level)
        if (
            found
            and not is_known
            and is_web(place)
            and (fault := next((one for one in found.rejects if one.source == place and one.kind == "folder"), None))
        ):
            raise InputError(f"{place} is no Dashboard's dataset and no folder listing: {fault.reason}.")
        if not found or (found.is_empty and is_known):
            note_vacant_source(writer, place, request.confirm_removal)
            return []
        if found.is_empty and not source.labelled:
            raise InputError(f"{place} holds no IFCB bins (.hdr, .adc and .roi) and no images.")
        writer.update(detached=tuple(other for other in manifest.detached if other != place))
        _forget_vanished(writer, place, found, found.rejects + update_catalogue(writer, source, found))
    return found.bins


def _sync_dashboard(writer: Writer, source: Source, is_known: bool, selection: Selection) -> list[FoundBin]:
    place = source.location
    if source.labelled:
        raise InputError(f"{place} is a Dashboard's dataset, which holds no labels. Give it as an archive.")
    instrument = selection.instruments[0] if len(selection.instruments) == 1 else None
    dataset = list_dataset(place, selection.since, selection.until, instrument)
    writer.keep_option("dashboards", sorted({place, *writer.manifest.options.get("dashboards", ())}))
    follow_dashboard(writer, dataset.corrections, place)
    if is_known and not (dataset.bins or dataset.rejects) and selection == Selection():
        dataset.rejects.append(Reject(place, "folder", "the Dashboard lists no bin in this dataset", origin=place))
    with connect(writer.store) as db:
        _forget_vanished(writer, place, replace(empty_listing(db), bins=dataset.bins), dataset.rejects)
    return dataset.bins


def _forget_vanished(writer: Writer, origin: str, found: Listing, new: list[Reject]) -> None:
    """A bad file that the user has removed is no failure any more."""
    own = [reject for reject in read_rejects(writer) if reject.origin == origin]
    listed = {item.files.id.text for item in found.bins}
    unread = [reject.source for reject in own if reject.kind == "image"]
    present = {
        row["source"]
        for row in found.files.db.rows(
            f"SELECT source FROM {found.files} WHERE source IN (SELECT unnest($s::VARCHAR[]))", s=unread
        )
    }
    vanished = {reject for reject in own if reject.kind == "bin" and reject.bin_id not in listed}
    if vanished:
        failed = {
            row["bin_id"]
            for row in writer.read("bins").select(["bin_id", "status"]).to_pylist()
            if row["status"] == "failed"
        }
        writer.drop(writer.manifest.select("bins"), "bin_id", failed & {reject.bin_id for reject in vanished})
    outdated = vanished | {reject for reject in own if reject.kind in ("folder", "name", "absence")}
    outdated |= {reject for reject in own if reject.kind == "image" and reject.source not in present}
    if passed_over := [reject for reject in own if reject.kind == "copy"]:
        copies = {(item.files.roi, item.files.stamp) for item in found.bins}
        outdated |= {reject for reject in passed_over if (reject.source, reject.stamp) not in copies}
    replace_rejects(writer, outdated.__contains__, new)
