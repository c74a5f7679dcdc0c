"""Keeping `abundances` and the audits' `confusions` in step with the verdicts."""

from collections import Counter
from datetime import date

import numpy as np

from planktonray.detectors.measuring.audits import FEWEST_IN_STRATUM, Stratum, estimate_totals
from planktonray.pipeline.audits.draw import measured_volume
from planktonray.records import UNCLASSIFIED, Row
from planktonray.store import settled
from planktonray.store.manifest import Manifest
from planktonray.store.schemas import rows_to_table
from planktonray.store.settled import digest_of
from planktonray.store.sql.database import Database, connect
from planktonray.store.sql.verdicts import BY_GROUP, class_names, undecided
from planktonray.store.sql.views import define_views
from planktonray.store.writer import Writer


def refresh_audits(writer: Writer) -> None:
    if not writer.manifest.audits and not writer.manifest.select("abundances"):
        return
    writer.commit()  # which brings the volumes in `populations` up to date
    manifest = writer.manifest
    state = digest_of(sorted(file.path for file in manifest.only("labels", "label_imports", "populations").files))
    abundances, confusions = [], []
    if settled.is_settled(manifest, settled.AUDITS, state):
        abundances, confusions = (writer.read(table, "").to_pylist() for table in ("abundances", "confusions"))
        if {row["audit_id"] for row in abundances} == manifest.audits.keys():
            return
    abundances, confusions = (
        [r for r in rows if r["audit_id"] in manifest.audits] for rows in (abundances, confusions)
    )
    done = {row["audit_id"] for row in abundances}
    with connect(writer.store) as db:
        define_views(db, manifest, "populations")
        for name in (name for name in manifest.audits if name not in done):
            own, pairs = _results(writer, db, name)
            abundances += own
            confusions += pairs
    writer.put("abundances", rows_to_table("abundances", abundances))
    writer.put("confusions", rows_to_table("confusions", confusions))
    writer.settle(settled.AUDITS, state)


def _results(writer: Writer, db: Database, name: str) -> tuple[list[Row], list[Row]]:
    record, strata = writer.manifest.audits[name], writer.read("audit_strata", name).to_pylist()
    sampled, counted = ([row for row in strata if row["verified"] == flag] for flag in (False, True))
    images = with_verdicts(db, writer.manifest, name, sampled[0]["classes"])
    judged = [row for row in images if row["verdict"]]
    classes = sorted(
        {*sampled[0]["classes"], *(row["verdict"] for row in judged), *(row["classes"][0] for row in counted)}
    )
    starts, ends = (day and date.fromisoformat(day) for day in (record.starts, record.ends))
    keys = {"audit_id": name, "site": record.site, "starts": starts, "ends": ends, "verdicts": len(judged)}
    if obstacle := _obstacle(images, sampled):
        return [keys | {"class": label, "note": obstacle} for label in classes], []

    given = Counter((row["stratum"], row["verdict"]) for row in judged)
    parts = []
    for row in sampled:
        expected = dict(zip(row["classes"], row["expected"], strict=True))
        verdicts = np.array([given[row["stratum"], label] for label in classes])
        parts.append(Stratum(row["images"], verdicts, np.array([expected.get(label, 0) for label in classes])))
    known = np.array([sum(row["images"] for row in counted if row["classes"] == [label]) for label in classes])
    total, ml = measured_volume(db, record.site, record.starts, record.ends)
    note = None
    if not record.ml or total != record.images:  # else corrected volumes apply
        ml = record.ml
        note = ml and "The period's scored bins have changed since. These figures are for those that it was drawn from."
    abundances = []
    for label, *values in zip(classes, *(part + known for part in estimate_totals(parts)), strict=True):
        figures = dict(zip(("", "_low", "_high"), map(float, values), strict=True))
        row = {f"images{end}": value for end, value in figures.items()}
        row |= {f"per_ml{end}": value / ml for end, value in figures.items() if ml}
        abundances.append(keys | row | {"class": label, "note": note})
    return abundances, _confusions(record.bank, name, judged, [part.images / part.verdicts.sum() for part in parts])


def with_verdicts(db: Database, manifest: Manifest, name: str, classes: list[str]) -> list[Row]:
    """In the working order. An expert who could not tell has answered too, with `unclassified`."""
    rows = db.rows(f"""
        SELECT image_id, position, stratum, predicted_class,
               coalesce(label, if(image_id IN {undecided(db, manifest)}, '{UNCLASSIFIED}', NULL)) AS verdict
        FROM {db.stored(manifest, "audit_images", name)}
        LEFT JOIN (FROM {db.stored(manifest, "labels")} WHERE NOT {BY_GROUP}) USING (image_id)
        ORDER BY position""")
    names = class_names({row["verdict"] for row in rows if row["verdict"]}, manifest.audits[name].label_map, classes)
    return [row | {"verdict": names.get(row["verdict"]) or row["verdict"]} for row in rows]


def _obstacle(images: list[Row], strata: list[Row]) -> str | None:
    """Why the verdicts so far are no random sample. An expert passes over hard images, not random ones."""
    done = next((number for number, row in enumerate(images) if not row["verdict"]), len(images))
    if any(row["verdict"] for row in images[done:]):
        return f"No estimate: image {done + 1} was passed over. Label it, if need be as {UNCLASSIFIED}."
    needed = sum(min(row["images"], FEWEST_IN_STRATUM) for row in strata)
    return f"No estimate until the first {needed:,} images have verdicts." if done < needed else None


def _confusions(bank: str, name: str, judged: list[Row], stands_for: list[float]) -> list[Row]:
    """Under the bank that the audit was drawn with, which cannot have learned from its images."""
    images, in_archive = Counter[tuple[str, str]](), dict[tuple[str, str], float]()
    for row in judged:
        images[pair := (row["verdict"], row["predicted_class"])] += 1
        in_archive[pair] = in_archive.get(pair, 0) + float(stands_for[row["stratum"]])
    keys = {"bank": bank, "audit_id": name}
    return [
        keys | {"true_class": pair[0], "predicted_class": pair[1], "images": count, "in_archive": in_archive[pair]}
        for pair, count in sorted(images.items())
    ]
