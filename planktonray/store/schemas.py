"""The columns of every stored table. docs/store.md describes them."""

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

TEXT, INT, BIG, REAL, FLAG = pa.string(), pa.int32(), pa.int64(), pa.float64(), pa.bool_()
TIME = pa.timestamp("us")  # UTC


def _schema(**columns: pa.DataType) -> pa.Schema:
    return pa.schema(list(columns.items()))


def _reals(names: str) -> dict[str, pa.DataType]:
    return dict.fromkeys(names.split(), REAL)


_IMAGE = {"image_id": TEXT, "bin_id": TEXT, "time": TIME, "year": INT, "instrument": TEXT}
_LABEL = {"image_id": TEXT, "label": TEXT, "split": TEXT, "origin": TEXT}
_POSITION = _reals("latitude longitude depth")
SAMPLE_FACTS = ("site", "cruise", "cast", "niskin", "sample_type")
_CORRECTION = {"bin_id": TEXT, "time": TIME, "ml_analyzed": REAL, "skip": FLAG, **_POSITION}
_CORRECTION |= {**dict.fromkeys(SAMPLE_FACTS, TEXT), "tags": pa.list_(TEXT)}
# What tells an episode from others under any bank, and how high it had come.
_EPISODE = {"kind": TEXT, "site": TEXT, "class": TEXT, "starts": pa.date32(), "ends": pa.date32()}
_EPISODE |= {"examples": pa.list_(TEXT), **_reals("value usual")}

# Table -> the format that last added columns to it. In older files those read as null.
WIDENED = dict.fromkeys(("scores", "evaluations", "model_images"), 3)
WIDENED |= dict.fromkeys(("bins", "files", "metadata_imports", "corrections", "label_imports", "counts"), 4)
# In these, the `instrument` of an older file is its `site`.
BY_SITE = (
    "populations",
    "compositions",
    "mismatches",
    "alerts",
    "shown_alerts",
    "day_summaries",
    "newcomer_days",
    "newcomers",
)
WIDENED |= dict.fromkeys(BY_SITE, 4)
SCHEMAS = {
    "bins": _schema(
        bin_id=TEXT,
        time=TIME,
        year=INT,
        instrument=TEXT,
        images=INT,
        ml_analyzed=REAL,
        status=TEXT,
        reason=TEXT,
        ml_method=TEXT,
        **_reals("ml_header ml_adc ml_dashboard fast_factor inhibit_fraction brightness y_spread"),
        settings=TEXT,  # JSON
        source=TEXT,
        hdr_source=TEXT,
        adc_source=TEXT,
        stamp=TEXT,
        digest=TEXT,
        feature_sets=pa.list_(TEXT),
        **_POSITION,  # from the header
    ),
    "metadata_imports": _schema(**_CORRECTION, exported=FLAG),  # the table is the Dashboard's own export
    "corrections": _schema(**_CORRECTION, volumes=pa.list_(REAL)),  # newest first; the first that corrects counts
    "files": _schema(
        **_IMAGE,
        roi=INT,
        source=TEXT,
        position=BIG,
        stamp=TEXT,
        digest=TEXT,
        archive=FLAG,
        label=TEXT,
        split=TEXT,
        origin=TEXT,
        **_POSITION,
    ),
    "departed_files": _schema(image_id=TEXT, source=TEXT, digest=TEXT),
    "images": _schema(**_IMAGE, roi=INT, width=INT, height=INT, source=TEXT),
    "features": _schema(**_IMAGE, feature_set=TEXT, archive=FLAG, digest=TEXT, vector=pa.list_(pa.float16())),
    "sizes": _schema(
        **_IMAGE,
        **dict.fromkeys(("area_px", "biovolume_px", "major_axis_px", "minor_axis_px", "length_px"), pa.float32()),
    ),
    "model_images": _schema(image_id=TEXT, digest=TEXT),
    "labels": _schema(**_LABEL, bin_id=TEXT, year=INT),
    "label_imports": _schema(image_id=TEXT, label=TEXT, origin=TEXT, bin_id=TEXT, year=INT, recorded=TIME, action=TEXT),
    "label_history": _schema(**_LABEL, recorded=TIME),
    "scores": _schema(
        **_IMAGE,
        bank=TEXT,
        nearest_class=TEXT,
        score=pa.float32(),
        is_anomaly=FLAG,
        estimate=TEXT,  # the class, once adjusted to its day; this and the rest are null under a bank of format 1 or 2
        probability=pa.float32(),
        size_deviation=pa.float32(),
        evidence=pa.binary(),  # a byte for each class: four times the log of how much less likely it is than the best
    ),
    "predictions": _schema(**_IMAGE, bank=TEXT, **{"class": TEXT}, nearest_class=TEXT, probability=pa.float32()),
    "compositions": _schema(site=TEXT, day=pa.date32(), state=TEXT, weights=pa.list_(REAL)),
    "mismatches": _schema(
        bank=TEXT, instrument=TEXT, day=pa.date32(), **{"class": TEXT}, images=BIG, reason=TEXT, site=TEXT
    ),
    "audit_images": _schema(audit_id=TEXT, position=INT, image_id=TEXT, stratum=INT, predicted_class=TEXT),
    "audit_strata": _schema(stratum=INT, images=BIG, classes=pa.list_(TEXT), expected=pa.list_(REAL), verified=FLAG),
    "abundances": _schema(
        audit_id=TEXT,
        site=TEXT,
        **{"class": TEXT},
        starts=pa.date32(),
        ends=pa.date32(),
        **_reals("per_ml per_ml_low per_ml_high images images_low images_high"),
        verdicts=INT,
        note=TEXT,
    ),
    "confusions": _schema(bank=TEXT, true_class=TEXT, predicted_class=TEXT, images=BIG, audit_id=TEXT, in_archive=REAL),
    "comparisons": _schema(
        bank=TEXT,
        against=TEXT,
        **{"class": TEXT},
        test_images=BIG,
        **_reals("sensitivity sensitivity_before share share_before"),
    ),
    "counts": _schema(
        bin_id=TEXT,
        time=TIME,
        instrument=TEXT,
        bank=TEXT,
        **{"class": TEXT},
        images=BIG,
        predicted=BIG,
        verified=BIG,
        unadjusted=BIG,  # images that their day's adjustment has not reached yet
        raw=FLAG,
        part=TEXT,
        sized=BIG,  # images that have a size and a pixel scale
        **_reals("biovolume_um3 carbon_pg"),
    ),
    "populations": _schema(
        day=pa.date32(),
        instrument=TEXT,
        **{"class": TEXT},
        images=BIG,
        **_reals("ml_analyzed per_ml fraction"),
        predicted=BIG,
        site=TEXT,
        **_reals("biovolume_um3_per_ml carbon_ug_per_l"),
    ),
    "rejects": _schema(
        source=TEXT, kind=TEXT, reason=TEXT, failed=FLAG, bin_id=TEXT, image_id=TEXT, origin=TEXT, stamp=TEXT
    ),
    "evaluations": _schema(
        run_id=TEXT,
        time=TIME,
        feature_set=TEXT,
        detector=TEXT,
        contamination=REAL,
        components=INT,
        train_years=TEXT,
        test_year=INT,
        split=TEXT,
        **{"class": TEXT},  # null on the row of averages
        images=INT,
        **_reals("sensitivity sensitivity_low sensitivity_high fnr fnr_low fnr_high"),
        **_reals("misclassified misclassified_low misclassified_high specificity specificity_low specificity_high"),
        **_reals("balanced_point auroc recall precision threshold accept accepted caught"),
        note=TEXT,
        bank=TEXT,  # if a stored one was measured
    ),
    "alerts": _schema(
        alert_id=TEXT,
        bank=TEXT,
        kind=TEXT,
        instrument=TEXT,
        **{"class": TEXT},
        starts=pa.date32(),
        ends=pa.date32(),
        peak=pa.date32(),
        images=BIG,
        **_reals("value usual strength fraction per_ml"),
        summary=TEXT,
        instrument_changes=TEXT,
        examples=pa.list_(TEXT),
        raised=TIME,
        first_seen=pa.date32(),  # of a newcomer
        nearest_class=TEXT,
        site=TEXT,
        level=TEXT,  # the highest of the watch list's that it has crossed
        ongoing=FLAG,
        state=TEXT,  # acknowledged or dismissed
        note=TEXT,
    ),
    "shown_alerts": _schema(**_EPISODE, channel=TEXT),  # null for the scheduler
    "alert_notes": _schema(**_EPISODE, state=TEXT, note=TEXT, time=TIME),
    "image_groups": _schema(**_IMAGE, group_id=INT, typicality=pa.float32(), raw=FLAG, file=TEXT),
    "index": _schema(
        image_id=TEXT,
        bin_id=TEXT,
        time=TIME,
        cell=INT,
        code=pa.binary(),
        factor=pa.float32(),
        along_mean=pa.float32(),
        file=TEXT,
    ),
    "day_codes": _schema(day=pa.date32(), image_id=TEXT, code=pa.binary()),
    "newcomer_days": _schema(site=TEXT, day=pa.date32(), state=TEXT, images=BIG, per_ml=REAL),
    "newcomers": _schema(site=TEXT, day=pa.date32(), rise=REAL, image_ids=pa.list_(TEXT), days=pa.list_(pa.date32())),
    "newcomer_images": _schema(alert_id=TEXT, image_id=TEXT),
    "imports": _schema(import_id=TEXT, kind=TEXT, source=TEXT, time=TIME, rows=BIG),  # kept in the manifest
    "alert_examples": _schema(image_id=TEXT, png=pa.binary()),
    "day_summaries": _schema(
        site=TEXT,
        day=pa.date32(),
        state=TEXT,  # changes with the day's bins and scores
        sampled=pa.list_(INT),  # this and the next two have an entry for each class of the bank
        scatter=pa.list_(REAL),
        means=pa.binary(),  # float16
    ),
}


def records_to_table(table: str, records: Iterable[Any]) -> pa.Table:
    """From dataclasses whose fields are named as the columns."""
    names = SCHEMAS[table].names
    return rows_to_table(table, ({name: getattr(record, name, None) for name in names} for record in records))


def rows_to_table(table: str, rows: Iterable[Mapping[str, Any]]) -> pa.Table:
    """Columns that a row does not name are null."""
    return pa.Table.from_pylist(list(rows), SCHEMAS[table])
