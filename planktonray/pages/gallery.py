"""Which images a gallery shows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date
from itertools import chain, islice

import pyarrow as pa

from planktonray.errors import InputError, require
from planktonray.pages.state import Snapshot
from planktonray.records import ANOMALY, UNCLASSIFIED, Row
from planktonray.store.manifest import File
from planktonray.store.sql import query
from planktonray.store.sql.corrections import corrected_images, environmental
from planktonray.store.sql.database import Database, connect, literal
from planktonray.store.sql.verdicts import PREDICTED, verdicts
from planktonray.store.sql.views import files_between, view_files

ORDERS = ("typical", "doubtful", "random")
PAGE_SIZES = (50, 200, 500, 1000)
_DEEPEST = 100_000  # images into one order


@dataclass(frozen=True)
class Choice:
    name: str = ""  # of a class
    label: str = ""  # labelled images, also those of labelled sets
    group: str = ""  # or a newcomer's id
    sql: str = ""
    site: str = ""
    since: date | None = None
    until: date | None = None
    lowest: float | None = None  # score
    highest: float | None = None
    unseen: bool = False  # only those without a verdict
    order: str = "random"
    size: int = 200
    page: int = 1
    gone: int = 0  # images of earlier pages that verdicts have since taken out of this choice


def read_choice(given: Mapping[str, str], snapshot: Snapshot) -> Choice:
    try:
        since, until = (date.fromisoformat(given[key]) if given.get(key) else None for key in ("since", "until"))
        lowest, highest = (float(given[key]) if given.get(key) else None for key in ("lowest", "highest"))
        size, page = int(given.get("size") or Choice.size), int(given.get("page") or 1)
        gone = max(0, int(given.get("gone") or 0))
    except ValueError as error:
        raise InputError(f"A date or a number in the address is wrong: {error}.") from None
    name, label, group, sql, site = (given.get(key, "").strip() for key in ("class", "label", "group", "sql", "site"))
    order = given.get("order") or Choice.order
    checks = {
        f"The order is {', '.join(ORDERS)}.": order in ORDERS,
        f"A page has 1 to {PAGE_SIZES[-1]:,} images.": 1 <= size <= PAGE_SIZES[-1],
        f"Narrow the choice: pages end after {_DEEPEST:,} images.": 1 <= page <= _DEEPEST // max(1, size),
        "The period must lie between 1900 and 2200.": all(1900 <= day.year <= 2200 for day in (since, until) if day),
    }
    require(checks)
    choice = Choice(
        name, label, group, sql, site, since, until, lowest, highest, bool(given.get("unseen")), order, size, page, gone
    )
    return _of_episode(choice, snapshot, given["episode"]) if given.get("episode") else choice


def _of_episode(choice: Choice, snapshot: Snapshot, alert_id: str) -> Choice:
    if not (episode := next((one for one in snapshot.episodes if one["alert_id"] == alert_id), None)):
        raise InputError(f"The current bank has no episode {alert_id}.")
    if episode["kind"] == "group":
        return replace(choice, group=alert_id)
    period = replace(choice, since=episode["starts"], until=episode["ends"])
    return replace(period, name=episode["class"] or ANOMALY, site=episode["site"] or "")


def choose_images(snapshot: Snapshot, choice: Choice) -> list[Row]:
    """Rows of image_id, predicted and verdict. There is one more than the page holds, if a further page follows."""
    start, count = max(0, (choice.page - 1) * choice.size - choice.gone), choice.size + 1
    with connect(snapshot.store) as db:
        define_verdicts(db, snapshot)
        rows, order, given = _rows(db, snapshot, choice, start + count)
        wanted = ["verdict IS NULL"] * choice.unseen
        wanted += [f"coalesce(verdict, predicted) = {literal(choice.name)}"] if given else []
        return db.rows(f"""
            SELECT image_id, predicted, verdict FROM {rows} LEFT JOIN said USING (image_id)
            WHERE {" AND ".join(wanted) or "true"} ORDER BY {order} LIMIT {count} OFFSET {start}""")


def define_verdicts(db: Database, snapshot: Snapshot) -> None:
    """As `said`, with those in the inbox."""
    new = snapshot.new_verdicts
    db.define(new=pa.table({"image_id": pa.array(new, pa.string()), "verdict": pa.array(new.values(), pa.string())}))
    db.execute(f"""
        CREATE TABLE said AS FROM {verdicts(db, snapshot.manifest, snapshot.manifest.current_bank)}
        ANTI JOIN new USING (image_id) UNION ALL FROM new WHERE lower(verdict) <> '{UNCLASSIFIED}'""")


def _rows(db: Database, snapshot: Snapshot, choice: Choice, needed: int) -> tuple[str, str, bool]:
    """SQL for the candidates, their order, and whether they are still to be narrowed to the class."""
    manifest, unknown = snapshot.manifest, "NULL::VARCHAR AS predicted"

    def order(typical: str) -> str:
        return {"typical": f"{typical} DESC", "doubtful": typical, "random": "hash(image_id)"}[choice.order]

    if choice.sql:
        db.define(chosen=_selected(snapshot, choice.sql, _DEEPEST if choice.unseen else needed))
        return "chosen", "position", False
    if choice.label:
        labels = f"{db.stored(manifest, 'labels')} WHERE label = {literal(choice.label)}"
        return f"(SELECT image_id, label AS predicted FROM {labels})", "hash(image_id)", False
    if choice.group and not (choice.group.isdecimal() and len(choice.group) < 10):
        members = snapshot.store.read_all(manifest, "newcomer_images").to_pylist()
        ids = [row["image_id"] for row in members if row["alert_id"] == choice.group]
        db.define(chosen=pa.table({"image_id": pa.array(ids, pa.string()), "position": range(len(ids))}))
        return f"(SELECT *, {unknown} FROM chosen)", order("-position"), False
    if choice.group:
        rows = _within(db, snapshot, choice, "image_groups", view_files(manifest, "image_groups"))
        if confined := manifest.current_grouping:
            rows = f"(FROM {rows} SEMI JOIN {_scores(db, snapshot, replace(choice, name=confined))} USING (image_id))"
        return f"(SELECT *, {unknown} FROM {rows} WHERE group_id = {int(choice.group)})", order("typicality"), False
    if not manifest.current_bank:
        rows = _within(db, snapshot, choice, "images", manifest.select("images"))
        return f"(SELECT *, {unknown} FROM {rows})", "hash(image_id)", False
    # The most typical anomaly is the oddest.
    return _scores(db, snapshot, choice), order("-score" if choice.name == ANOMALY else "score"), bool(choice.name)


def _scores(db: Database, snapshot: Snapshot, choice: Choice) -> str:
    rows = _within(db, snapshot, choice, "scores", view_files(snapshot.manifest, "scores"))
    bounds = ((">=", choice.lowest), ("<=", choice.highest))
    tests = [f"score {sign} '{bound}'::FLOAT" for sign, bound in bounds if bound is not None]
    if choice.name:  # so that few rows meet the verdicts
        renamed = f"SELECT image_id FROM said WHERE verdict = {literal(choice.name)}"
        in_class = f"predicted = {literal(choice.name)}"
        tests.append(
            f"({in_class} OR image_id IN ({renamed}))" if db.value(f"SELECT count(*) FROM ({renamed})") else in_class
        )
    predicted = f"SELECT image_id, score, coalesce(estimate, {PREDICTED}) AS predicted FROM {rows}"
    return f"(FROM ({predicted}) WHERE {' AND '.join(tests) or 'true'})"


def _within(db: Database, snapshot: Snapshot, choice: Choice, table: str, files: list[File]) -> str:
    """A site's images are those behind its populations."""
    manifest, tests = snapshot.manifest, [f"site = {literal(choice.site)}"] * bool(choice.site)
    if choice.since or choice.until:
        files, period = files_between(
            db, manifest, files, choice.since or date(1900, 1, 1), choice.until or date(2200, 1, 1)
        )
        tests.append(period)
    rows, corrections = db.scan(table, files), db.stored(manifest, "corrections")
    if manifest.select("corrections"):
        rows = corrected_images(
            environmental(rows, corrections) if choice.site else rows, corrections, keep_skipped=False
        )
    else:
        rows = f"(SELECT *, instrument AS site FROM {rows})"
    return f"(FROM {rows} WHERE {' AND '.join(tests) or 'true'})"


def _selected(snapshot: Snapshot, sql: str, count: int) -> pa.Table:
    with query.select(snapshot.store, snapshot.manifest, sql) as batches:
        query.require_column(batches, "image_id")
        columns = [name for name in ("image_id", "class") if name in batches.schema.names]
        rows = list(islice(chain.from_iterable(batch[:count].select(columns).to_pylist() for batch in batches), count))
    return pa.table(
        {
            "image_id": pa.array([str(row["image_id"]) for row in rows], pa.string()),
            "predicted": pa.array([row.get("class") and str(row["class"]) for row in rows], pa.string()),
            "position": pa.array(range(len(rows)), pa.int64()),
        }
    )
