"""Concentrations for each day and site, and for each sample. Both take corrected bins and counts."""

from planktonray.records import ANOMALY
from planktonray.store.manifest import Manifest
from planktonray.store.sql.database import text_table
from planktonray.store.sql.units import has_carbon_group

_SIZED_SHARE = 0.95  # of a bin's images; other programs' feature files lack a few
_EXACT_COUNTS = 100  # above this, Wilson and Hilferty's approximation is within 0.01%
_FACTS = 'cruise, "cast", niskin, sample_type, latitude, longitude, depth, tags, environmental, discrete'


def _scored_bins(bins: str, counts: str) -> str:
    """Single files are no full sample of their bin, so its volume does not apply to them."""
    return f"""(
        SELECT b.*, total, sized >= {_SIZED_SHARE} * total AS is_sized FROM {bins} b LEFT JOIN (
            SELECT bin_id, sum(images) AS total, coalesce(sum(sized), 0) AS sized FROM {counts} WHERE raw GROUP BY ALL
        ) USING (bin_id) WHERE status = 'empty' OR status = 'done' AND total IS NOT NULL)"""


def _classes(manifest: Manifest) -> str:
    """A class that only verdicts name has no zeros, since nothing looks for it."""
    bank = manifest.banks.get(manifest.current_bank or "")
    return text_table({"class": [*bank.classes, ANOMALY] if bank else []})


def _biomass(manifest: Manifest) -> str:
    return f"""coalesce(um3, 0) / sized_ml AS biovolume_um3_per_ml,
               if({has_carbon_group(manifest)}, coalesce(pg, 0) / sized_ml / 1000, NULL) AS carbon_ug_per_l"""


def populations_sql(manifest: Manifest, bins: str, counts: str) -> str:
    return f"""(
        WITH water AS (FROM {_scored_bins(bins, counts)} WHERE environmental),
        found AS (
            SELECT c.*, c.time::DATE AS day, raw AND ml_analyzed IS NOT NULL AS has_volume, is_sized
            FROM {counts} c LEFT JOIN water USING (bin_id) WHERE c.time IS NOT NULL
        ), counted AS (
            SELECT day, site, class, sum(images) AS images, sum(predicted) AS predicted,
                   sum(images) FILTER (has_volume) AS measured,
                   sum(biovolume_um3) FILTER (has_volume AND is_sized) AS um3,
                   sum(carbon_pg) FILTER (has_volume AND is_sized) AS pg
            FROM found GROUP BY ALL
        ), sampled AS (
            SELECT day, site, array_to_string(list_sort(list_distinct(list(instrument))), '+') AS instruments,
                   sum(images) AS total, sum(volume)::DOUBLE AS ml,
                   -- An empty bin has no images to measure, and counts where others are measured.
                   if(bool_or(is_sized), sum(volume) FILTER (is_sized IS NOT FALSE)::DOUBLE, NULL) AS sized_ml
            FROM (SELECT day, site, instrument, sum(images) AS images FROM found GROUP BY ALL UNION ALL BY NAME
                  SELECT time::DATE AS day, site, instrument, ml_analyzed::DECIMAL(24, 12) AS volume, is_sized
                  FROM water)
            GROUP BY ALL HAVING total > 0 OR ml > 0
        ), cells AS (
            SELECT day, site, class FROM sampled, {_classes(manifest)} UNION SELECT day, site, class FROM counted)
        SELECT day, nullif(instruments, '') AS instrument, class, images::BIGINT AS images, ml AS ml_analyzed,
               coalesce(measured, 0) / ml AS per_ml, images / total AS fraction, predicted::BIGINT AS predicted, site,
               {_biomass(manifest)}
        FROM (SELECT s.*, k.class, coalesce(images, 0) AS images, coalesce(predicted, 0) AS predicted, measured, um3, pg
              FROM cells k JOIN sampled s ON s.day = k.day AND s.site IS NOT DISTINCT FROM k.site
              LEFT JOIN counted c ON c.day = k.day AND c.site IS NOT DISTINCT FROM k.site AND c.class = k.class)
        ORDER BY day, site, class)"""


def samples_sql(manifest: Manifest, bins: str, counts: str, files: str) -> str:
    """Raw bins, and the samples that image files belong to, which have no volume."""
    return f"""(
        WITH sampled AS (
            SELECT bin_id, true AS raw, time, year, site, instrument, total, ml_analyzed,
                   if(is_sized, ml_analyzed, NULL) AS sized_ml, {_FACTS}
            FROM {_scored_bins(bins, counts)}
            UNION ALL BY NAME
            SELECT bin_id, raw, time, year(time)::INTEGER AS year, site, instrument, total, latitude, longitude, depth
            FROM (SELECT bin_id, raw, min(site) AS site, min(instrument) AS instrument, sum(images) AS total
                  FROM {counts} WHERE NOT raw GROUP BY ALL)
            JOIN (SELECT bin_id, min(time) AS time, median(COLUMNS('latitude|longitude|depth'))
                  FROM {files} GROUP BY ALL)
            USING (bin_id)
        ), counted AS (
            SELECT bin_id, raw, class, sum(images) AS n, sum(predicted) AS predicted, sum(biovolume_um3) AS um3,
                   sum(carbon_pg) AS pg
            FROM {counts} GROUP BY ALL
        ), cells AS (
            SELECT s.*, class, coalesce(n, 0)::BIGINT AS images, coalesce(predicted, 0)::BIGINT AS predicted, um3, pg
            FROM sampled s CROSS JOIN {_classes(manifest)} LEFT JOIN counted USING (bin_id, raw, class)
            UNION ALL
            SELECT s.*, class, n::BIGINT, predicted::BIGINT, um3, pg
            FROM sampled s JOIN (FROM counted ANTI JOIN {_classes(manifest)} USING (class)) USING (bin_id, raw))
        SELECT bin_id, time, year, site, instrument, class, images, ml_analyzed, images / ml_analyzed AS per_ml,
               {_poisson_bound("images", 0.025)} / ml_analyzed AS per_ml_low,
               {_poisson_bound("images + 1", 0.975)} / ml_analyzed AS per_ml_high,
               images / total AS fraction, predicted, {_biomass(manifest)}, {_FACTS}
        FROM cells)"""


def _poisson_bound(shape: str, share: float) -> str:
    """A quantile of the gamma distribution, which gives Garwood's exact interval."""
    from scipy.special import gammaincinv, ndtri

    exact = [0.0, *gammaincinv(range(1, _EXACT_COUNTS + 1), share).tolist()]
    near = f"({shape}) * (1 - 1 / (9 * ({shape})) + ({ndtri(share)}) / (3 * sqrt({shape}))) ** 3"
    return f"coalesce(({exact}::DOUBLE[])[{shape} + 1], {near})"
