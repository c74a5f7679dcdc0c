"""The SQL behind the views of groups."""

from planktonray.detectors.prevalence import TYPICAL_MARGIN

_EXAMPLES = 12


def group_populations_sql(members: str, grouped: str, bins: str) -> str:
    """As `populations`, with a row for each group on every sampled day. `grouped` holds the images of all classes."""
    return f"""(
        WITH counted AS (
            SELECT m.time::DATE AS day, m.instrument, group_id, count(*) AS images,
                   count_if(raw AND ml_analyzed IS NOT NULL) AS measured
            FROM {members} m LEFT JOIN {bins} b USING (bin_id) WHERE m.time IS NOT NULL GROUP BY ALL
        ), volumes AS (
            SELECT time::DATE AS day, instrument, sum(ml_analyzed) AS ml_analyzed FROM {bins}
            WHERE status = 'empty' OR status = 'done' AND bin_id IN (SELECT bin_id FROM {grouped} WHERE raw)
            GROUP BY ALL
        ), cells AS (
            FROM (SELECT day, instrument FROM counted UNION SELECT day, instrument FROM volumes),
                 (SELECT DISTINCT group_id FROM counted))
        SELECT k.*, coalesce(images, 0)::BIGINT AS images, ml_analyzed, coalesce(measured, 0) / ml_analyzed AS per_ml
        FROM cells k
        LEFT JOIN volumes v ON v.day = k.day AND v.instrument IS NOT DISTINCT FROM k.instrument
        LEFT JOIN counted c ON c.day = k.day AND c.instrument IS NOT DISTINCT FROM k.instrument
                           AND c.group_id = k.group_id)"""


def groups_sql(members: str, populations: str, scores: str, labels: str) -> str:
    """`covered` is the share of a group's images that are labelled, or typical of a known class."""
    return f"""(
        SELECT * FROM (
            SELECT group_id, count(*) AS images, min(m.time) AS first_seen, max(m.time) AS last_seen,
                   mode(label) AS label, mode(nearest_class) AS nearest_class,
                   avg((label IS NOT NULL OR coalesce(score >= {TYPICAL_MARGIN}, false))::INT) AS covered,
                   arg_max(image_id, (typicality, image_id), {_EXAMPLES}) AS examples
            FROM {members} m LEFT JOIN {scores} s USING (image_id) LEFT JOIN {labels} l USING (image_id) GROUP BY ALL)
        LEFT JOIN (SELECT group_id, sum(per_ml * ml_analyzed) / sum(ml_analyzed) AS per_ml
                   FROM {populations} GROUP BY ALL)
        USING (group_id))"""
