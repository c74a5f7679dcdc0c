"""Drawing a capped sample of each class's labelled vectors, in one pass over the store."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from planktonray.cluster.session import Cluster
from planktonray.detectors.measuring.trials import class_indices
from planktonray.detectors.sample import FEWEST_TRAINING_IMAGES, SPLIT_NAMES, Sample
from planktonray.errors import InputError
from planktonray.features.recipes import members
from planktonray.pipeline.labels.resolve import FEWEST_BINS, labelled_catalogues, share
from planktonray.pipeline.vectors import files_holding, find_vectors, image_sizes, time_in
from planktonray.records import class_key
from planktonray.store.manifest import Manifest
from planktonray.store.sql.database import Database, class_key_sql, connect
from planktonray.store.sql.verdicts import class_names, label_names
from planktonray.store.storage import Store
from planktonray.store.writer import among

_NAMED_CLASSES = 20
_DRAW = f"""
    WITH usable AS (
        SELECT image_id, bin_id, year, name AS label, split FROM labels JOIN renames USING (label)
        WHERE name IS NOT NULL AND image_id IN (FROM present)
    ), carving AS (
        -- A class without validation images gives up a fifth of its training images.
        SELECT label, count(DISTINCT bin_id) >= {FEWEST_BINS} * 2 AS by_bin FROM usable WHERE split <> 'test'
        GROUP BY ALL HAVING count(*) FILTER (split = 'val') = 0
    ), drawn AS (
        SELECT *, {share("if(by_bin, coalesce(bin_id, image_id), image_id)", "val")} AS hash
        FROM usable LEFT JOIN carving USING (label)
    ), parts AS (
        SELECT image_id, bin_id, year, label, CASE
            WHEN image_id IN (FROM seen) THEN 'train' -- the features themselves have learned from it
            WHEN split = 'train' AND by_bin IS NOT NULL AND (hash < 0.2 OR
                hash = min(hash) OVER pool AND count(*) OVER pool > {FEWEST_TRAINING_IMAGES}) THEN 'val'
            ELSE split END AS split
        FROM drawn WINDOW pool AS (PARTITION BY label, split)
    )
    FROM parts WHERE list_contains($splits, split)
        AND (len($years::INT[]) = 0 OR split = 'test' OR list_contains($years, year))
    QUALIFY row_number() OVER (PARTITION BY label, split, if($by_year, year, 0) ORDER BY md5(image_id))
        <= CASE split WHEN 'train' THEN $cap WHEN 'val' THEN greatest(100, $cap // 2) ELSE greatest(1000, $cap) END
    ORDER BY label, image_id
"""


@dataclass(frozen=True)
class LabelSample:
    rows: pa.Table  # image_id, bin_id, year, label, split
    too_small: list[str]
    digest: str = ""  # of the images, their pixels, labels and splits
    tuned_classes: Sequence[str] = ()  # the classes that a backbone was tuned on, as they are named now

    def without(self, names: Collection[str]) -> tuple[pa.Table, list[str]]:
        """The rows of the other classes that are large enough, and these names as the labels spell them."""
        classes = [*pc.unique(self.rows["label"]).to_pylist(), *self.too_small]
        named = sorted({classes[index] for index in class_indices(classes, names)})
        return self.rows.filter(pc.invert(among(self.rows["label"], [*named, *self.too_small]))), named


def with_label_map(manifest: Manifest, renames: dict[str, str | None] | None) -> Manifest:
    return manifest if renames is None else replace(manifest, options=manifest.options | {"label_map": renames})


def draw_labels(
    store: Store,
    manifest: Manifest,
    feature_sets: Sequence[str],
    cap: int,
    splits: Collection[str] = SPLIT_NAMES,
    years: Collection[int] = (),
    by_year: bool = False,
) -> LabelSample:
    """Choose among the labelled images that can be read and have a vector in every set. A repeat chooses alike."""
    if not manifest.rows("labels"):
        raise InputError("The store has no labels. Give a labelled set with --labels, or import some with `label`.")
    feature_sets = [name for fused in feature_sets for name in members(fused)]
    renames = class_names(label_names(store, manifest), manifest.options.get("label_map", {}))
    with connect(store) as db:
        db.define(
            labels=db.stored(manifest, "labels"),
            renames=pa.table(
                {"label": pa.array(renames, pa.string()), "name": pa.array(renames.values(), pa.string())}
            ),
        )
        _define_present(db, manifest, feature_sets)
        db.define(seen=_seen(db, manifest, feature_sets))
        tuned = _tuned_classes(db, manifest, feature_sets)
        rows = db.table(_DRAW, splits=list(splits), years=list(years), by_year=by_year, cap=cap)
        db.define(sample=rows)
        digest = pixels_digest(db, manifest, "sample")
        small = db.rows(f"""
            SELECT DISTINCT name FROM renames
            WHERE name IS NOT NULL AND name NOT IN (SELECT label FROM sample WHERE split = 'train' GROUP BY ALL
                               HAVING count(*) >= {FEWEST_TRAINING_IMAGES}) ORDER BY name""")
    too_small = [row["name"] for row in small]
    if not set(pc.unique(rows["label"]).to_pylist()) - set(too_small):
        where = f" from {', '.join(map(str, years))}" if years else ""
        raise InputError(f"No class has the {FEWEST_TRAINING_IMAGES} training images{where} that a detector needs.")
    return LabelSample(rows, too_small, digest, tuned)


def pixels_digest(db: Database, manifest: Manifest, labels: str) -> str:
    """Of these rows of labels, with their splits and the pixels behind them."""
    return db.value(f"""
        SELECT bit_xor(md5_number(concat_ws(' ', image_id, label, split, coalesce(b.digest, f.digest))))::VARCHAR
        FROM {labels} LEFT JOIN (SELECT bin_id, digest FROM {db.stored(manifest, "bins")}) b USING (bin_id) LEFT JOIN (
            SELECT image_id, min(digest) AS digest FROM {db.stored(manifest, "files")}
            SEMI JOIN {labels} USING (image_id) GROUP BY ALL
        ) f USING (image_id)""")


def _define_present(db: Database, manifest: Manifest, feature_sets: Sequence[str]) -> None:
    bins = db.table("SELECT DISTINCT bin_id FROM labels WHERE bin_id IS NOT NULL")["bin_id"].to_pylist()
    scans = [db.scan("features", files_holding(manifest, "features", name, bins)) for name in feature_sets]
    if not feature_sets:
        images = db.scan("images", files_holding(manifest, "images", None, bins))
        scans = [f"(FROM {images} UNION ALL BY NAME FROM {db.scan('files', labelled_catalogues(manifest))})"]
    each = (f"SELECT image_id FROM {scan} SEMI JOIN labels USING (image_id)" for scan in scans)
    db.define(present=f"({' INTERSECT '.join(each)})")


def _seen(db: Database, manifest: Manifest, feature_sets: Sequence[str]) -> str:
    """A backbone from another store knows its images by their bytes, since their ids differ here."""
    seen = db.scan("model_images", [file for name in feature_sets for file in manifest.select("model_images", name)])
    return f"""(SELECT image_id FROM {seen} UNION ALL
                SELECT image_id FROM {db.stored(manifest, "files")} WHERE digest IN (SELECT digest FROM {seen}))"""


def _tuned_classes(db: Database, manifest: Manifest, feature_sets: Sequence[str]) -> list[str]:
    """Known by name and by their images, so that renaming a class does not make it new."""
    tunings = {
        name: entry.tuning for name, entry in manifest.feature_sets.items() if name in feature_sets and entry.tuning
    }
    if not tunings:
        return []
    rows = db.rows(
        f"""SELECT DISTINCT coalesce(name, label) AS name FROM labels JOIN renames USING (label)
            WHERE image_id IN (FROM {_seen(db, manifest, list(tunings))})
                OR list_has_any($names::VARCHAR[], [{class_key_sql("label")}, {class_key_sql("name")}])""",
        names=[class_key(name) for tuning in tunings.values() for name in tuning["classes"]],
    )
    return [row["name"] for row in rows]


def gather(store: Store, manifest: Manifest, cluster: Cluster, feature_set: str, drawn: LabelSample) -> Sample:
    rows = drawn.rows
    times = [None, *map(time_in, pc.unique(rows["bin_id"]).drop_null().to_pylist())]
    x, _ = find_vectors(store, manifest, members(feature_set), rows["image_id"], times, cluster.map)
    classes = pc.unique(rows["label"])
    y, split = pc.index_in(rows["label"], classes), pc.index_in(rows["split"], pa.array(SPLIT_NAMES))
    names, widths = classes.to_pylist(), tuple(map(manifest.width, members(feature_set)))
    tuned = tuple(index for index, name in enumerate(names) if name in drawn.tuned_classes)
    years, sizes = rows["year"].fill_null(0).to_numpy(), image_sizes(store, manifest, rows["image_id"], times)
    return Sample(x, y.to_numpy(), split.to_numpy(), years, names, tuned, widths, sizes)


def small_class_note(drawn: LabelSample) -> list[str]:
    if not drawn.too_small:
        return []
    more = len(drawn.too_small) - _NAMED_CLASSES
    shown = ", ".join(drawn.too_small[:_NAMED_CLASSES]) + (f" and {more} more" if more > 0 else "")
    return [f"Left out, with fewer than {FEWEST_TRAINING_IMAGES} training images: {shown}."]
