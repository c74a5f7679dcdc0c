"""Reading stored images back from the archive."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import pyarrow as pa

from planktonray.errors import InputError, UnreadableError
from planktonray.pipeline.request import connections
from planktonray.pipeline.vectors import files_holding
from planktonray.records import Pixels, Row
from planktonray.sources.files import images
from planktonray.sources.ids import parse_bin_id, parse_name
from planktonray.sources.ifcb.bins import BinFiles, read_rois
from planktonray.sources.listing import FoundBin, list_source
from planktonray.sources.locations import IN_ZIP, Reader
from planktonray.sources.walk import Entry
from planktonray.sources.web.client import limit_connections
from planktonray.store.manifest import Manifest
from planktonray.store.sql.database import connect
from planktonray.store.storage import Store
from planktonray.store.writer import among

_READERS, _FEW = 16, 20


@dataclass(frozen=True, slots=True)
class ImageRef:
    """Where an image's pixels are."""

    image_id: str
    roi: int | None
    source: str
    raw: BinFiles | None  # the bin that holds it, whose pixels win over the file's


def raw_bin_of(row: Row) -> BinFiles | None:
    bin_id = parse_bin_id(row["bin_id"]) if row["roi_source"] else None
    return BinFiles(bin_id, row["hdr_source"], row["adc_source"], row["roi_source"]) if bin_id else None


def read_images[Ref: ImageRef](refs: Iterable[Ref], reader: Reader) -> Iterator[tuple[Ref, Pixels | Exception]]:
    """Each image's pixels, or why there are none. Give them in order of bin, so that each bin is opened once."""
    for raw, together in groupby(refs, lambda ref: ref.raw):
        group = list(together)
        held: dict[int, Pixels] = {}
        fault: Exception = UnreadableError("its bin does not hold it")
        try:
            held = read_rois(raw, [ref.roi for ref in group if ref.roi], reader) if raw else {}
        except (UnreadableError, OSError) as error:
            fault = error
        for ref in group:
            if ref.roi in held:
                yield ref, held[ref.roi]
            elif raw and ref.source == raw.roi:  # no exported file can stand in
                yield ref, fault
            else:
                try:
                    yield ref, images.decode_organism(reader.read(ref.source, images.MAX_BYTES))
                except (UnreadableError, OSError) as error:
                    yield ref, error


def _read_remote[Ref: ImageRef](
    refs: Sequence[Ref], dashboards: Collection[str]
) -> list[tuple[Ref, Pixels | Exception]]:
    """Of one bin or file. A Dashboard sends a single image far sooner than its whole bin."""
    reader, folder = Reader(keeps=True), refs[0].source.rpartition("/")[0]
    if folder in dashboards and len(refs) <= _FEW:
        with suppress(OSError, UnreadableError):
            return [
                (ref, images.decode_image(reader.read(f"{folder}/{ref.image_id}.png", images.MAX_BYTES)))
                for ref in refs
            ]
    return list(read_images(refs, reader))


def _read_ahead[Ref: ImageRef](
    refs: Sequence[Ref], dashboards: Collection[str] = ()
) -> Iterator[tuple[Ref, Pixels | Exception]]:
    """Several remote bins or files at a time, since each read mostly waits. A zip is opened once."""
    remote = [ref for ref in refs if "://" in ref.source and IN_ZIP not in ref.source]
    with Reader() as reader:
        yield from read_images((ref for ref in refs if "://" not in ref.source or IN_ZIP in ref.source), reader)
    groups = [list(own) for _, own in groupby(remote, lambda ref: ref.source)]
    with ThreadPoolExecutor(_READERS) as pool:
        for start in range(0, len(groups), 4 * _READERS):
            for read in pool.map(lambda own: _read_remote(own, dashboards), groups[start : start + 4 * _READERS]):
                yield from read


class Archive:
    """`moved_to` are further places to look for images that are no longer where they were read."""

    def __init__(self, store: Store, manifest: Manifest, moved_to: Sequence[str] = ()) -> None:
        self.store, self.manifest, self.moved_to = store, manifest, moved_to

    def read(self, ids: Collection[str]) -> Iterator[tuple[str, Pixels | Exception]]:
        """In the order that is fastest to read."""
        limit_connections(connections(self.manifest))
        refs = self.locate(ids)
        for image_id in set(ids) - {ref.image_id for ref in refs}:
            yield image_id, UnreadableError("the store has no such image")
        lost = []
        for ref, pixels in _read_ahead(refs, self.manifest.options.get("dashboards", ())):
            if isinstance(pixels, Exception) and self.moved_to:
                lost.append(self._relocated(ref))
            else:
                yield ref.image_id, pixels
        yield from ((ref.image_id, pixels) for ref, pixels in _read_ahead(lost))

    def read_most(self, ids: Collection[str], warn: Callable[[str], None]) -> Iterator[tuple[str, Pixels]]:
        """For learning, which can spare a few images. If many are lost, so is a source."""
        faults = []
        for image_id, pixels in self.read(ids):
            if isinstance(pixels, Exception):
                faults.append(f"{image_id}: {pixels}")
            else:
                yield image_id, pixels
        if faults:
            message = f"{len(faults):,} of {len(ids):,} labelled images cannot be read, such as {faults[0]}."
            if len(faults) > max(1, len(ids) / 5):
                raise InputError(f"{message} If they have moved, give their new place with --labels.")
            warn(message)

    def links(self, ids: Collection[str], dashboard: str | None) -> dict[str, str]:
        """Each ROI's page on the Dashboard that it came from, or else on the one given."""
        known = self.manifest.options.get("dashboards", ())
        folders = {ref.image_id: ref.source.rpartition("/")[0] for ref in self._in_bins(ids)} if known else {}
        places = {one: folders[one] if folders.get(one) in known else dashboard for one in ids if parse_name(one).roi}
        return {one: f"{place}/{one}.html" for one, place in places.items() if place}

    def locate(self, ids: Collection[str]) -> list[ImageRef]:
        refs = self._in_bins(ids)
        others = set(ids) - {ref.image_id for ref in refs}
        return refs + (self._looked_up(others) if others else [])

    def _in_bins(self, ids: Collection[str]) -> list[ImageRef]:
        """A ROI's id says where it is, which spares a scan of `images`, unless a file might stand in for it."""
        names = {one: name for one in ids if (name := parse_name(one)).bin and name.roi}
        files = self.store.read_all(self.manifest, "files", columns=["image_id"])["image_id"] if names else pa.array([])
        exported = set(files.filter(among(files, names)).to_pylist()) if len(files) else set()
        wanted = {name.bin.text for name in names.values() if name.bin}
        columns = ["bin_id", "status", "source", "hdr_source", "adc_source"]
        rows = self.store.read("bins", files_holding(self.manifest, "bins", None, wanted), columns)
        bins = {
            row["bin_id"]: raw_bin_of(row | {"roi_source": row["source"]})
            for row in rows.filter(among(rows["bin_id"], wanted)).to_pylist()
            if row["status"] == "done"
        }
        found = ((one, name.roi, bins.get(name.bin and name.bin.text)) for one, name in sorted(names.items()))
        return [ImageRef(one, roi, raw.roi, raw) for one, roi, raw in found if raw and one not in exported]

    def _looked_up(self, ids: Collection[str]) -> list[ImageRef]:
        manifest = self.manifest
        with connect(self.store) as db:
            db.define(
                wanted=pa.table({"image_id": pa.array(list(ids), pa.string())}),
                images=db.scan("images", files_holding(manifest, "images", None, ids)),
                bins=db.scan("bins", files_holding(manifest, "bins", None, ids)),
                files=db.stored(manifest, "files"),
            )
            rows = db.rows("""
                SELECT i.* REPLACE (coalesce(f.source, i.source) AS source),
                       b.source AS roi_source, hdr_source, adc_source
                FROM images i SEMI JOIN wanted USING (image_id)
                LEFT JOIN bins b ON b.bin_id = i.bin_id AND b.source = i.source
                LEFT JOIN (SELECT image_id, min(source) AS source FROM files SEMI JOIN wanted USING (image_id)
                           GROUP BY ALL) f ON f.image_id = i.image_id AND b.source IS NOT NULL
                UNION ALL BY NAME -- a labelled file can be read before it has been extracted
                SELECT DISTINCT ON (image_id) image_id, roi, source
                FROM files SEMI JOIN wanted USING (image_id) ANTI JOIN images USING (image_id)
                ORDER BY roi_source, source, roi
            """)
        return [ImageRef(row["image_id"], row["roi"], row["source"], raw_bin_of(row)) for row in rows]

    @cached_property
    def _elsewhere(self) -> tuple[dict[str, BinFiles], dict[str, list[Entry]]]:
        bins: dict[str, BinFiles] = {}
        files: dict[str, list[Entry]] = {}
        for item in (item for root in self.moved_to for item in list_source(root, ())):
            if isinstance(item, FoundBin) and not item.missing:
                bins[item.files.id.text] = item.files
            elif isinstance(item, Entry):
                files.setdefault(item.name, []).append(item)
        return bins, files

    def _relocated(self, ref: ImageRef) -> ImageRef:
        bins, files = self._elsewhere
        old = ref.source
        if ref.raw and (raw := bins.get(ref.raw.id.text)):
            return replace(ref, raw=raw, source=raw.roi)
        # The same name may stand for different images in different folders, so those must match as well.
        plain = old.replace(".zip!/", "/")
        same = [
            e for e in files.get(old.rpartition("/")[2], ()) if plain.endswith("/".join(("", *e.folders[-2:], e.name)))
        ]
        return replace(ref, source=same[0].location) if len(same) == 1 else ref
