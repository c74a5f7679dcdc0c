"""Recording what the given sources hold, and forgetting what they no longer do."""

import re
from dataclasses import dataclass, field

import pyarrow.compute as pc

from planktonray.cluster.sizing import Resources
from planktonray.errors import InputError
from planktonray.pipeline.catalogue import update_catalogue
from planktonray.pipeline.labels import refresh_labels
from planktonray.pipeline.rejects import read_rejects, replace_rejects
from planktonray.pipeline.survey import Selection, Source, survey
from planktonray.records import Reject
from planktonray.sources.listing import SKIP_FOLDERS, FoundBin
from planktonray.sources.locations import exists
from planktonray.store.database import Database
from planktonray.store.manifest import Manifest
from planktonray.store.writer import Writer


@dataclass(frozen=True)
class Request:
    sources: tuple[Source, ...] = ()
    weights: str | None = None
    selection: Selection = field(default_factory=Selection)
    skip_folders: tuple[str, ...] | None = None  # None: those of the last run that named any
    resources: Resources = field(default_factory=Resources)
    withheld: tuple[str, ...] = ()  # classes that a new codebook must not see
    label_map: dict[str, str | None] | None = None  # under which those are named, if not the store's


def take_stock(writer: Writer, db: Database, request: Request) -> list[FoundBin]:
    """Record the sources, their image files and their labels. Returns their bins."""
    bins: list[FoundBin] = []
    if request.skip_folders is not None:
        writer.update(options=writer.manifest.options | {"skip_folders": list(request.skip_folders)})
    skipped = writer.manifest.options.get("skip_folders", SKIP_FOLDERS)
    for source in request.sources:
        roles = {*writer.manifest.sources.get(source.location, ())}
        roles |= {role for role, given in (("archive", source.archive), ("labels", source.labelled)) if given}
        source = Source(source.location, "archive" in roles, "labels" in roles)
        found = survey(db, source, skipped)
        if not (
            found.bins or found.files or found.rejects or source.labelled or source.location in writer.manifest.sources
        ):
            raise InputError(f"{source.location} holds no IFCB bins (.hdr, .adc and .roi) and no images.")
        writer.update(sources=writer.manifest.sources | {source.location: sorted(roles)})
        rejects = found.rejects + update_catalogue(writer, db, source, found)
        _forget_vanished(writer, db, source.location, found.bins, rejects)
        bins += found.bins
    refresh_labels(writer, db)
    return [item for item in bins if request.selection.takes(item.files.id.time, item.files.id.instrument)]


def _forget_vanished(writer: Writer, db: Database, origin: str, bins: list[FoundBin], new: list[Reject]) -> None:
    """A bad file that the user has removed is no failure any more."""
    own = [reject for reject in read_rejects(writer) if reject.origin == origin]
    listed = {item.files.id.text for item in bins}
    unread = [reject.source for reject in own if reject.kind == "image"]
    present = {
        row["source"]
        for row in db.rows("SELECT source FROM listed WHERE source IN (SELECT unnest($s::VARCHAR[]))", s=unread)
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
        bins = writer.store.read("bins", manifest.select("bins"), ["source"])["source"]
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
