"""Deciding each image's one label and its split, from labelled folders and imported labels."""

from planktonray.log import log
from planktonray.pipeline.rejects import replace_rejects
from planktonray.records import ANOMALY, UNCLASSIFIED, Reject
from planktonray.sources.tables.parsing import BLANKS
from planktonray.store import settled
from planktonray.store.manifest import File, Manifest
from planktonray.store.settled import digest_of
from planktonray.store.sql.database import Database, class_key_sql, connect
from planktonray.store.sql.verdicts import BY_GROUP
from planktonray.store.storage import Store
from planktonray.store.writer import Writer, among, now

FEWEST_BINS = 8  # below this, a class split by bin would be split too unevenly


def share(key: str, salt: str) -> str:
    """SQL for a number from 0 to 1 that depends on nothing but the key."""
    return f"(('0x' || left(md5('{salt}' || {key}), 8))::UBIGINT / 4294967296)"


def _split_by(key: str) -> str:
    """The paper's shares: 20% for testing, and 20% of the rest for validation."""
    return f"CASE WHEN {share(key, '')} < 0.2 THEN 'test' WHEN {share(key, '')} < 0.36 THEN 'val' ELSE 'train' END"


_CLAIMS = f"""
    CREATE OR REPLACE TABLE claims AS
    WITH imported AS (
        -- Earlier releases took NA and its like for a class.
        SELECT DISTINCT ON (image_id) * FROM label_imports WHERE lower(label) NOT IN {tuple(sorted(BLANKS))}
            AND NOT ({BY_GROUP} AND image_id IN (SELECT image_id FROM files WHERE label IS NOT NULL))
        ORDER BY image_id, {BY_GROUP}, recorded DESC),
    fixed AS (SELECT image_id, max(split) FILTER (label IS NOT NULL) AS split FROM files GROUP BY ALL),
    said AS (
        SELECT image_id, label, split, origin, bin_id, year, source, if(roi IS NULL, digest, image_id) AS picture
        FROM files ANTI JOIN imported USING (image_id)
        UNION ALL BY NAME
        SELECT image_id, label, split, origin, bin_id, year, origin AS source, image_id AS picture
        FROM imported LEFT JOIN fixed USING (image_id)
    ),
    spellings AS (
        SELECT {class_key_sql("label")} AS plain,
               first(label ORDER BY label IN (FROM earlier_names) DESC, uses DESC, label) AS label
        FROM (SELECT label, count(*) AS uses FROM said GROUP BY ALL) GROUP BY ALL
    )
    SELECT said.* REPLACE (spellings.label AS label) FROM said JOIN spellings
    ON plain = {class_key_sql("said.label")}
    WHERE plain NOT IN ('{UNCLASSIFIED}', '{ANOMALY}', '')
"""
_CONFLICTS = """
    CREATE OR REPLACE TABLE conflicts AS
    SELECT picture, string_agg(DISTINCT label, ' and ' ORDER BY label) AS labels
    FROM claims SEMI JOIN (SELECT picture FROM claims GROUP BY ALL HAVING min(label) <> max(label)) USING (picture)
    GROUP BY ALL
"""
_LABELS = f"""
    CREATE OR REPLACE TABLE decided AS
    WITH single AS (
        SELECT image_id, min(label) AS label, min(origin) AS origin, min(bin_id) AS bin_id, min(year) AS year,
               min(picture) AS picture
        FROM claims ANTI JOIN conflicts USING (picture) GROUP BY ALL
    ), folders AS (
        -- A picture that the user put in both a training and a test folder is not trained on.
        SELECT picture, if(min(split) = 'test', 'test', max(split)) AS fixed FROM claims GROUP BY ALL
    ), earlier AS (
        SELECT image_id, arg_max(split, coalesce(recorded, 'infinity')) AS kept
        FROM (FROM label_history UNION ALL BY NAME SELECT image_id, split FROM labels) GROUP BY ALL),
    by_bin AS (
        SELECT label FROM (SELECT DISTINCT label, bin_id FROM single WHERE bin_id IS NOT NULL) GROUP BY ALL
        HAVING count(*) >= {FEWEST_BINS} AND count(DISTINCT {_split_by("bin_id")}) = 3
    )
    SELECT image_id, label, coalesce(
        if({BY_GROUP}, 'train', NULL), fixed, kept,
        {_split_by("if(label IN (FROM by_bin), coalesce(bin_id, picture), picture)")}) AS split,
        origin, bin_id, year
    FROM single JOIN folders USING (picture) LEFT JOIN earlier USING (image_id)
"""
_CHANGES = """
    SELECT image_id, new.label, coalesce(new.split, old.split) AS split, coalesce(new.origin, old.origin) AS origin,
           TIMESTAMP '{now}' AS recorded
    FROM decided new FULL JOIN labels old USING (image_id)
    WHERE new.label IS DISTINCT FROM old.label OR new.split IS DISTINCT FROM old.split ORDER BY image_id
"""


def labelled_catalogues(manifest: Manifest) -> list[File]:
    return [file for file in manifest.select("files") if "labels" in manifest.sources.get(file.owner, ())]


def labelled_bins(store: Store, manifest: Manifest) -> str:
    """A digest that changes when a bin with labelled ROIs arrives or is replaced."""
    named = store.read_all(manifest, "labels", columns=["bin_id"])["bin_id"].unique().drop_null()
    bins = store.read("bins", manifest.select("bins") if len(named) else [], ["bin_id", "digest"])
    return digest_of(bins.filter(among(bins["bin_id"], named)).sort_by("bin_id").to_pydict())


def refresh_labels(writer: Writer) -> None:
    manifest = writer.manifest
    labelled, imported = labelled_catalogues(manifest), manifest.select("label_imports")
    state = digest_of(sorted(file.path for file in (*labelled, *imported)))
    if (labelled or imported or manifest.rows("labels")) and not settled.is_settled(manifest, settled.LABELS, state):
        with connect(writer.store) as db:
            _resolve(writer, db)
        writer.settle(settled.LABELS, state)


def _resolve(writer: Writer, db: Database) -> None:
    manifest = writer.manifest
    db.define(files=db.scan("files", labelled_catalogues(manifest)))
    db.define_stored(manifest, "label_imports", "label_history", "labels")
    db.define(earlier_names="(SELECT DISTINCT label FROM labels)")
    for statement in (_CLAIMS, _CONFLICTS, _LABELS):
        db.execute(statement)
    conflicts = [
        Reject(
            row["source"],
            "conflict",
            f"one image is labelled {row['labels']}, so it is not trained on",
            False,
            image_id=row["image_id"],
        )
        for row in db.rows("SELECT source, image_id, labels FROM claims JOIN conflicts USING (picture)")
    ]
    if conflicts:
        log.warning(f"{len(conflicts):,} files carry conflicting labels and are not trained on. See the rejects view.")
    replace_rejects(writer, lambda reject: reject.kind == "conflict", conflicts)
    writer.swap([], writer.store.write("label_history", db.chunks(_CHANGES.format(now=now()), "label_history")))
    altered = db.value("SELECT count(*) FROM (FROM decided EXCEPT FROM labels)")
    if altered or db.value("SELECT count(*) FROM decided") != manifest.rows("labels"):
        writer.swap(
            manifest.select("labels"),
            writer.store.write("labels", db.chunks("FROM decided ORDER BY image_id", "labels")),
        )
