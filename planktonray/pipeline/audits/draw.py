"""Drawing an audit."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import pyarrow as pa

from planktonray.detectors.measuring.audits import FEWEST_IN_STRATUM, allocate, working_order
from planktonray.detectors.prevalence import probabilities
from planktonray.errors import InputError, require
from planktonray.pipeline.byte_columns import byte_matrix
from planktonray.pipeline.request import Selection
from planktonray.records import ANOMALY, UNCLASSIFIED, Array, Row
from planktonray.store.manifest import AuditRecord, Manifest
from planktonray.store.schemas import SCHEMAS, rows_to_table
from planktonray.store.settled import digest_of
from planktonray.store.sql.database import Database, Relation, connect
from planktonray.store.sql.verdicts import undecided
from planktonray.store.sql.views import define_views, judged_scores
from planktonray.store.writer import Writer

_SURE = 0.9  # probability
_PRIOR_IMAGES = 300  # of each stratum, whose probabilities say what to expect in it
_LEAST_DOUBT = 0.1


@dataclass(frozen=True)
class AuditPlan:
    selection: Selection
    site: str | None
    size: int
    seed: int

    def __post_init__(self) -> None:
        require({"An audit has 20 to 100,000 images.": 20 <= self.size <= 100_000})


def draw_audit(writer: Writer, bank: str, plan: AuditPlan) -> str:
    """Returns its id. The same request on the same scores gives the audit that exists."""
    manifest = writer.manifest
    with connect(writer.store) as db:
        frame, record = _frame(db, manifest, bank, plan)
        if same := [name for name, other in manifest.audits.items() if other.digest == record.digest]:
            return same[0]
        cells = db.rows(
            f"SELECT class, sure, count(*) AS images FROM {frame} WHERE NOT verified GROUP BY ALL ORDER BY ALL"
        )
        if not cells:
            raise InputError("Every image there has a verdict, so nothing is left to audit.")
        db.define(cells=pa.Table.from_pylist(_with_strata(cells, plan.size)))
        sample = db.table(f"""
            SELECT image_id, class, stratum, evidence, row_number() OVER (
                PARTITION BY stratum ORDER BY md5(image_id || ' {plan.seed}')) - 1 AS rank
            FROM {frame} JOIN cells USING (class, sure) WHERE NOT verified
            QUALIFY rank < {max(plan.size, _PRIOR_IMAGES)} ORDER BY stratum, rank""")
        counted = db.rows(f"SELECT class, count(*) AS images FROM {frame} WHERE verified GROUP BY ALL ORDER BY ALL")
    classes, strata = manifest.banks[bank].classes, sample["stratum"].to_numpy()
    images = np.bincount([cell["stratum"] for cell in cells], [cell["images"] for cell in cells]).astype(int)
    expected = _expected(sample, cells, classes)
    doubt = _LEAST_DOUBT + 1 - expected.max(1)
    drawn = sample.filter(sample["rank"].to_numpy() < allocate(images, doubt, plan.size)[strata])

    name = manifest.new_name("audit", manifest.audits)
    position = working_order(drawn["stratum"].to_numpy(), np.random.default_rng(plan.seed)) + 1
    columns = [pa.repeat(name, len(drawn)), position, drawn["image_id"], drawn["stratum"], drawn["class"]]
    writer.append(
        "audit_images",
        pa.table(columns, SCHEMAS["audit_images"].names).cast(SCHEMAS["audit_images"]).sort_by("position"),
        owner=name,
    )
    rows = [
        {"stratum": number, "images": count, "classes": classes, "expected": shares, "verified": False}
        for number, (count, shares) in enumerate(zip(images.tolist(), expected.tolist(), strict=True))
    ]
    # Images that had a verdict before are counted as they are. The bank may have learned from them.
    rows += [{"images": row["images"], "classes": [row["class"]], "verified": True} for row in counted]
    writer.append("audit_strata", rows_to_table("audit_strata", rows), owner=name)
    writer.update(audits=manifest.audits | {name: record})
    return name


def forget_audits(writer: Writer, names: Collection[str]) -> None:
    manifest = writer.manifest
    writer.swap([file for file in manifest.only("audit_images", "audit_strata").files if file.owner in names], [])
    kept = {name: record for name, record in manifest.audits.items() if name not in names}
    writer.update(audits=kept, removed=(*manifest.removed, *names))


def measured_volume(db: Database, site: str | None, starts: object, ends: object) -> tuple[int, float | None]:
    """The images from bins of known volume, and that volume. It needs the view `populations`."""
    (row,) = db.rows(
        """SELECT coalesce(round(sum(images)), 0)::BIGINT AS images, sum(ml) AS ml FROM (
               SELECT sum(per_ml * ml_analyzed) AS images, max(ml_analyzed) AS ml FROM populations
               WHERE site IS NOT DISTINCT FROM $site AND day BETWEEN $starts::DATE AND $ends::DATE
               GROUP BY day)""",
        site=site,
        starts=starts,
        ends=ends,
    )
    return row["images"], row["ml"]


def _frame(db: Database, manifest: Manifest, bank: str, plan: AuditPlan) -> tuple[Relation, AuditRecord]:
    """The images to draw from: those of whole days and, if there are any, of bins with a known volume."""
    define_views(db, manifest, "bins", "populations")
    since, until = plan.selection.since, plan.selection.until
    first, last = since.date() if since else date.min, (until - timedelta.resolution).date() if until else date.max
    within = f"time::DATE BETWEEN '{first}' AND '{last}'" if since or until else "true"
    files = [
        f
        for f in manifest.select("scores", bank)
        if manifest.select("corrections") or not f.year or first.year <= f.year <= last.year
    ]
    scores = f"""(SELECT * REPLACE (verified OR unnamed AS verified, if(unnamed, '{UNCLASSIFIED}', class) AS class)
                 FROM (
                    SELECT *, image_id IN {undecided(db, manifest)} AS unnamed
                    FROM {judged_scores(db, manifest, bank, files)}))"""
    frame = db.create(
        f"""SELECT image_id, site, class, verified, coalesce(probability >= {_SURE}, false) AS sure, evidence,
                   image_id IN (SELECT image_id FROM {db.scan("scores", [f for f in files if not f.raw])}) OR
                   bin_id NOT IN (SELECT bin_id FROM bins WHERE ml_analyzed IS NOT NULL) AS unmeasured
            FROM {scores}
            WHERE {within} AND ($site::VARCHAR IS NULL OR lower($site) = lower(site)
                                OR site = 'IFCB' || regexp_extract($site, '(?i)^(?:ifcb)? *0*([0-9]+)$', 1))""",
        site=plan.site,
    )
    db.execute(f"DELETE FROM {frame} WHERE unmeasured AND EXISTS (FROM {frame} WHERE NOT unmeasured)")
    sites = db.rows(f"""
        SELECT site, count(*) AS images, bool_or(unmeasured) AS unmeasured
        FROM {frame} GROUP BY ALL ORDER BY ALL""")
    if len(sites) != 1:
        several = f"Choose one with --site: {', '.join(str(site['site']) for site in sites)}."
        raise InputError(
            f"An audit is of one site. {several}" if sites else "No scored image is from that site and period."
        )
    (site,) = sites
    # Days of empty bins at either end belong to the period too.
    (span,) = db.rows(
        "SELECT min(day)::VARCHAR AS starts, max(day)::VARCHAR AS ends FROM populations "
        f"WHERE site IS NOT DISTINCT FROM $site AND day BETWEEN '{first}' AND '{last}'",
        site=site["site"],
    )
    ml = None if site["unmeasured"] else measured_volume(db, site["site"], span["starts"], span["ends"])[1]
    digest = digest_of(bank, site["site"], span, site["images"], plan.size, plan.seed)
    renames = manifest.banks[bank].settings.get("label_map", {})
    return frame, AuditRecord(bank, site["site"], span["starts"], span["ends"], site["images"], ml, renames, digest)


def _with_strata(cells: list[Row], size: int) -> list[Row]:
    """A stratum for the sure and the other images of each class, as far as half of the audit gives each its fewest."""
    room, totals = size // (2 * FEWEST_IN_STRATUM), dict.fromkeys((cell["class"] for cell in cells), 0)
    for cell in cells:
        totals[cell["class"]] += cell["images"]
    largest = sorted(totals, key=lambda name: (name != ANOMALY, -totals[name]))
    split = set(largest[: max(0, room - len(largest))])
    apart = set(largest[: size // FEWEST_IN_STRATUM - 1])  # past that, the smallest classes share one
    numbers: dict[tuple[str | None, bool], int] = {}
    for cell in cells:
        key = cell["class"] if cell["class"] in apart else None, cell["sure"] and cell["class"] in split
        cell["stratum"] = numbers.setdefault(key, len(numbers))
    return cells


def _expected(sample: pa.Table, cells: list[Row], classes: list[str]) -> Array:
    """(strata, classes): the mean probabilities, in water of the whole period's composition."""
    shares = np.array([1.0 + sum(cell["images"] for cell in cells if cell["class"] == name) for name in classes])
    if sample["evidence"].null_count:  # a bank of an earlier format
        own = np.array(sample["class"].to_pylist())[:, None] == np.array(classes)
        each = 4 * own + shares / shares.sum()
        each /= each.sum(1, keepdims=True)
    else:
        each = probabilities(byte_matrix(sample["evidence"], len(classes)), shares)
    strata = sample["stratum"].to_numpy()
    return np.stack([each[strata == number].mean(0) for number in range(strata.max() + 1)])
