"""The SQL behind the views of groups."""

from planktonray.detectors.prevalence import TYPICAL_MARGIN
from planktonray.store.manifest import Manifest

_EXAMPLES = 12


def group_populations_sql(members: str, grouped: str, bins: str) -> str:
    """As `populations`, with a row for each group on every sampled day. `grouped` holds the images of all classes."""
    return f"""(
        WITH counted AS (
            SELECT m.time::DATE AS day, m.site, group_id, count(*) AS images, min(m.instrument) AS instrument,
                   count_if(raw AND ml_analyzed IS NOT NULL) AS measured
            FROM {members} m LEFT JOIN {bins} b USING (bin_id)
            WHERE m.time IS NOT NULL AND environmental IS NOT FALSE GROUP BY ALL
        ), volumes AS (
            SELECT time::DATE AS day, site, min(instrument) AS instrument, sum(ml_analyzed) AS ml_analyzed FROM {bins}
            WHERE environmental
              AND (status = 'empty' OR status = 'done' AND bin_id IN (SELECT bin_id FROM {grouped} WHERE raw))
            GROUP BY ALL
        ), cells AS (
            FROM (SELECT day, site, min(instrument) AS instrument FROM (FROM counted UNION ALL BY NAME FROM volumes)
                  GROUP BY ALL),
                 (SELECT DISTINCT group_id FROM counted))
        SELECT k.day, k.instrument, k.group_id, coalesce(images, 0)::BIGINT AS images, ml_analyzed,
               coalesce(measured, 0) / ml_analyzed AS per_ml, k.site
        FROM cells k
        LEFT JOIN volumes v ON v.day = k.day AND v.site IS NOT DISTINCT FROM k.site
        LEFT JOIN counted c ON c.day = k.day AND c.site IS NOT DISTINCT FROM k.site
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


def group_order(manifest: Manifest) -> str:
    return f"{'covered, ' if manifest.current_bank else ''}images DESC, group_id"
