"""Large generated stores, written through the store's own writer."""

from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from planktonray.features.encoders.interface import rounded
from planktonray.pipeline.vectors import vector_column
from planktonray.store.manifest import BankRecord, FeatureSet, GroupingRecord
from planktonray.store.schemas import SCHEMAS, rows_to_table
from planktonray.store.storage import Store, new_id
from planktonray.store.writer import writing

WIDTH = 1024


def parts(bins, each, years, per_part, feature_set="compact"):
    """Yields the rows of some bins of one year, and the columns that all tables of their images share."""
    numbers = pa.array([f"{number:05d}" for number in range(1, each + 1)])
    for year in range(2020 - years, 2020):
        times = [
            datetime(year, 1, 1) + timedelta(seconds=int(n * 365 * 86400 * years / bins)) for n in range(bins // years)
        ]
        for start in range(0, len(times), per_part):
            rows = [
                {
                    "bin_id": f"D{time:%Y%m%dT%H%M%S}_IFCB001",
                    "time": time,
                    "year": year,
                    "instrument": "IFCB1",
                    "images": each,
                }
                | {"ml_analyzed": 4.5, "status": "done", "feature_sets": [feature_set]}
                for time in times[start : start + per_part]
            ]
            table = rows_to_table("bins", rows)
            shared = table.select(["bin_id", "time", "year", "instrument"]).take(np.repeat(range(len(rows)), each))
            ids = pc.binary_join_element_wise(shared["bin_id"], numbers.take(np.tile(range(each), len(rows))), "_")
            yield table, shared.add_column(0, "image_id", ids)


def extended(shared, **columns):
    for name, column in columns.items():
        shared = shared.append_column(
            name, pa.repeat(column, len(shared)) if isinstance(column, str | bool | pa.Scalar) else [column]
        )
    return shared


def vector_store(folder, images, classes=100, years=1, each=500, labelled=None):
    """Random vectors around class means. All are archive images, and all are labelled, or only the first so many."""
    random = np.random.default_rng(0)
    means, noise = (
        random.normal(0, 0.3, (classes, WIDTH)).astype(np.float32),
        random.normal(size=(20_011, WIDTH)).astype(np.float32),
    )
    with writing(Store(folder), create=True) as writer:
        labels = []
        for bins, shared in parts(images // each, each, years, 20_000 // each):
            y = random.integers(classes, size=len(shared))
            x = means[y] + 0.7 * sum(noise[random.integers(len(noise), size=len(y))] for _ in range(2))
            x, (width, height) = rounded(x), random.integers(30, 200, (2, len(y)), np.int32)
            facts = extended(shared, roi=pa.scalar(1, pa.int32()), width=width, height=height, source="")
            writer.append("images", facts, year=bins["year"][0].as_py(), raw=True)
            vector = vector_column(x, is_rounded=True)
            rows = extended(
                shared, feature_set="compact", archive=True, digest=pa.scalar(None, pa.string()), vector=vector
            )
            writer.append("features", rows, owner="compact", year=bins["year"][0].as_py(), part=new_id(), raw=True)
            writer.upsert_bins(bins)
            labels.append(
                extended(
                    shared,
                    label=pa.array([f"class{n}" for n in y]),
                    origin="generated",
                    action=pa.scalar(None, pa.string()),
                    recorded=shared["time"].combine_chunks(),
                )
            )
        writer.append("label_imports", pa.concat_tables(labels)[:labelled].select(SCHEMAS["label_imports"].names))
        writer.update(feature_sets={"compact": FeatureSet("generated", WIDTH)})


def with_images(writer, bins, shared, raw):
    side, year = pa.scalar(60, pa.int32()), bins["year"][0].as_py()
    writer.append("images", extended(shared, roi=side, width=side, height=side, source=raw.roi), year=year, raw=True)
    sources = {"source": raw.roi, "hdr_source": raw.hdr, "adc_source": raw.adc}
    return rows_to_table("bins", (row | sources for row in bins.to_pylist()))


def with_groups(writer, shared, random):
    groups = {"group_id": random.zipf(1.3, len(shared)).astype(np.int32) % 300 + 1}
    groups["typicality"] = random.random(len(shared), np.float32).round(3)
    writer.append("image_groups", extended(shared, **groups, raw=True, file=""))
    writer.update(groupings={"": GroupingRecord("compact", 300, 300, 0)}, current_grouping="")


def score_store(folder, bins, each, years, classes=30, raw=None, groups=False, sizes=False, steepness=1.5):
    """Scores without vectors, in files as `optimize` leaves them. With the files of a `raw` bin, images too."""
    random, names = np.random.default_rng(0), pa.array([f"class{n}" for n in range(classes)])
    shares = 1 / np.arange(1, classes + 1) ** steepness
    with writing(Store(folder), create=True) as writer:
        record = BankRecord(
            "compact", "generated", {"detector": "ridge"}, names.to_pylist(), "", "2020-01-01", {}, [], ""
        )
        if not (is_trained := bool(writer.manifest.banks)):
            writer.update(banks={"bank-1": record}, current_bank="bank-1")
            writer.update(feature_sets={"compact": FeatureSet("generated", WIDTH)})
        all_bins = []
        for rows, shared in parts(bins, each, years, 125_000 // each, *writer.manifest.feature_sets):
            score = random.normal(1.65, 1, len(shared)).astype(np.float32)
            nearest = names.take(random.choice(classes, len(shared), p=shares / shares.sum()))
            scores = extended(shared, bank="bank-1", nearest_class=nearest, score=score, is_anomaly=score < 0)
            unadjusted = {field.name: pa.scalar(None, field.type) for field in list(SCHEMAS["scores"])[9:]}
            scores = extended(scores, **unadjusted)
            if raw or is_trained:
                scores = scores.set_column(9, "estimate", pc.if_else(score < 0, "anomaly", nearest))
            if is_trained:
                evidence = pa.repeat(bytes(classes), len(scores))
                scores = scores.set_column(scores.column_names.index("evidence"), "evidence", evidence)
            if raw:
                rows = with_images(writer, rows, shared, raw)
            if sizes:
                measures = dict.fromkeys(
                    SCHEMAS["sizes"].names[5:], pa.array(random.integers(10, 99, len(shared)), pa.float32())
                )
                writer.append("sizes", extended(shared, **measures), year=rows["year"][0].as_py(), raw=True)
            if groups:
                with_groups(writer, shared, random)
            writer.append("scores", scores, owner="bank-1", year=rows["year"][0].as_py(), part=new_id(), raw=True)
            all_bins.append(rows)
        writer.upsert_bins(pa.concat_tables(all_bins))
