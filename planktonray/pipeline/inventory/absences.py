"""What has gone from the sources. Absence is no fact: it changes nothing until the user confirms it."""

from planktonray.pipeline.labels.resolve import labelled_catalogues
from planktonray.pipeline.rejects import replace_rejects
from planktonray.pipeline.request import CONFIRM_ADVICE
from planktonray.records import Reject
from planktonray.sources.locations import exists, is_inside
from planktonray.store import settled
from planktonray.store.manifest import Manifest
from planktonray.store.sql.database import connect
from planktonray.store.writer import Writer

# The files of folders that have lost more than half of theirs, and not to another place among the labelled sets.
_LOST = """
    SELECT *, parse_dirpath(source) AS folder, count(*) OVER same AS had,
           image_id NOT IN (SELECT image_id FROM labelled) AND digest NOT IN (SELECT digest FROM labelled) AS is_lost
    FROM old WHERE label IS NOT NULL WINDOW same AS (PARTITION BY parse_dirpath(source))
"""


def note_vacant_source(writer: Writer, place: str, confirmed: bool) -> None:
    """All that came from it stays. Once its absence is confirmed it is passed over, until it is back."""
    if confirmed and place not in writer.manifest.detached:
        writer.update(detached=(*writer.manifest.detached, place))
    reason = (
        f"it {'is empty' if exists(place) else 'is gone'}, so nothing new can come from it. {CONFIRM_ADVICE}, "
        "which keeps its data, or drop them with `remove --source`"
    )
    if place in writer.manifest.detached:
        replace_rejects(writer, lambda old: old.origin == place and old.kind != "image", [])
    else:
        failure = Reject(place, "absence", reason, origin=place)
        replace_rejects(writer, lambda old: old.origin == place and old.kind == "absence", [failure])


def keep_lost_labels(writer: Writer, before: Manifest, place: str) -> None:
    """Put an emptied folder's files back into the labelled set's catalogue, and report it."""
    old = before.select("files", place)
    if old == writer.manifest.select("files", place):
        return
    with connect(writer.store) as db:
        labelled = db.scan("files", labelled_catalogues(writer.manifest))
        db.define(old=db.scan("files", old), labelled=f"(FROM {labelled} WHERE label IS NOT NULL)")
        lost = db.create(f"FROM ({_LOST}) QUALIFY is_lost AND 2 * count_if(is_lost) OVER (PARTITION BY folder) > had")
        folders = db.rows(f"SELECT folder, had, count(*) AS lost FROM {lost} GROUP BY ALL")
        writer.swap([], writer.store.write("files", db.chunks(f"FROM {lost}", "files"), owner=place))
    if folders:
        writer.unsettle(settled.catalogue(place))
    reason = "{lost:,} of its {had:,} labelled images are gone, and their labels are kept. " + CONFIRM_ADVICE
    replace_rejects(
        writer,
        lambda old: False,
        [Reject(row["folder"], "absence", reason.format(**row), origin=place) for row in folders],
    )


def holdings_of_the_gone(writer: Writer, given: list[str]) -> dict[str, int]:
    """For `forget_moved_sources`, before the `given` sources are read."""
    return {place: _holdings(writer, place) for place in writer.manifest.sources if given and not exists(place)}


def _holdings(writer: Writer, place: str) -> int:
    bins = writer.read("bins", columns=["source"])["source"].to_pylist()
    return writer.manifest.rows("files", place) + sum(is_inside(source, place) for source in bins)


def forget_moved_sources(writer: Writer, before: dict[str, int]) -> None:
    """A source that is gone, and some of whose content has since turned up in others, has moved."""
    sources, detached = dict(writer.manifest.sources), {*writer.manifest.detached}
    moved = [place for place, held in before.items() if place in sources and _holdings(writer, place) < max(1, held)]
    for place in moved:
        if "labels" in sources.pop(place) and writer.manifest.select("files", place):
            sources[place] = ["labels"]  # those that did not come along stay
            detached.add(place)
    if moved:
        writer.update(sources=sources, detached=tuple(sorted(detached & sources.keys())))
        replace_rejects(writer, lambda reject: reject.origin in moved, [])
