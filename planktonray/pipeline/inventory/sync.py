"""Recording what the given sources hold, and forgetting what they no longer do."""

import re
from dataclasses import replace

import pyarrow.compute as pc

from planktonray.defaults import SKIP_FOLDERS
from planktonray.errors import InputError
from planktonray.log import log
from planktonray.pipeline.inventory.catalogue import update_catalogue
from planktonray.pipeline.inventory.listing import Listing, take_listing
from planktonray.pipeline.labels.resolve import refresh_labels
from planktonray.pipeline.rejects import read_rejects, replace_rejects
from planktonray.pipeline.request import Request, Source
from planktonray.records import Reject
from planktonray.sources.listing import FoundBin
from planktonray.sources.locations import exists
from planktonray.store.database import connect
from planktonray.store.manifest import Manifest
from planktonray.store.writer import Writer


def with_known_sources(request: Request, manifest: Manifest) -> Request:
    """With no source given, catch up on those that the store knows."""
    if request.sources:
        return request
    if not manifest.sources:
        raise InputError("Give an archive, or a labelled set with --labels.")
    known = [Source(place, "archive" in roles, "labels" in roles) for place, roles in manifest.sources.items()]
    for source in [source for source in known if not exists(source.location)]:
        if source.archive:
            raise InputError(f"The archive {source.location} is gone. Name the archives to catch up on.")
        log.warning(f"The labelled set {source.location} is gone. Its labels stay as they are.")
        known.remove(source)
    return replace(request, sources=tuple(known))


def sync_sources(writer: Writer, request: Request) -> list[FoundBin]:
    """Record the sources, their image files and their labels. Returns their bins."""
    if request.skip_folders is not None:
        writer.keep_option("skip_folders", list(request.skip_folders))
    bins = [item for source in request.sources for item in _sync_source(writer, source)]
    refresh_labels(writer)
    return [item for item in bins if request.selection.takes(item.files.id.time, item.files.id.instrument)]


def _sync_source(writer: Writer, given: Source) -> list[FoundBin]:
    known = writer.manifest.sources.get(given.location, ())
    source = Source(given.location, given.archive or "archive" in known, given.labelled or "labels" in known)
    with connect(writer.store) as db:
        found = take_listing(db, source, writer.manifest.options.get("skip_folders", SKIP_FOLDERS))
        if not (found.bins or found.files.count() or found.rejects or source.labelled or known):
            raise InputError(f"{source.location} holds no IFCB bins (.hdr, .adc and .roi) and no images.")
        writer.update(sources=writer.manifest.sources | {source.location: source.roles})
        _forget_vanished(writer, source.location, found, found.rejects + update_catalogue(writer, source, found))
    return found.bins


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
    outdated = vanished | {
        r for r in own if r.kind in ("folder", "name") or (r.kind == "image" and r.source not in present)
    }
    replace_rejects(writer, outdated.__contains__, new)


def forget_moved_sources(writer: Writer, before: Manifest, given: list[str]) -> None:
    """A source that is gone, and some of whose content has turned up in the `given` ones since `before`, has moved."""

    def holdings(manifest: Manifest, place: str) -> int:
        bins = writer.store.read_all(manifest, "bins", columns=["source"])["source"]
        return manifest.rows("files", place) + (
            pc.sum(pc.match_substring_regex(bins, f"^{re.escape(place)}(!?/|$)")).as_py() or 0
        )

    sources = dict(writer.manifest.sources)
    gone = (place for place in sources if given and place not in given and not exists(place))
    moved = [place for place in gone if holdings(writer.manifest, place) < max(1, holdings(before, place))]
    for place in moved:
        if "labels" in sources.pop(place) and writer.manifest.select("files", place):
            sources[place] = ["labels"]  # those that did not come along stay
    if moved:
        writer.update(sources=sources)
        replace_rejects(writer, lambda reject: reject.origin in moved, [])
