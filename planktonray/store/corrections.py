"""The SQL that lays the user's corrected times, volumes and skip flags over what was read."""


def corrected_bins(bins: str, corrections: str) -> str:
    return f"""(
        SELECT b.* REPLACE (
            coalesce(c.time, b.time) AS time,
            year(coalesce(c.time, b.time))::INTEGER AS year,
            coalesce(c.ml_analyzed, b.ml_analyzed) AS ml_analyzed,
            if(c.ml_analyzed IS NULL, b.ml_method, 'metadata') AS ml_method,
            if(c.skip, 'skipped', b.status) AS status,
            if(c.skip, 'marked as skip in the metadata', b.reason) AS reason
        ), c.latitude, c.longitude, c.depth
        FROM {bins} b LEFT JOIN {corrections} c USING (bin_id))"""


def corrected_images(rows: str, corrections: str, keep_skipped: bool) -> str:
    return f"""(
        SELECT r.* REPLACE (coalesce(c.time, r.time) AS time, coalesce(year(c.time)::INTEGER, r.year) AS year)
        FROM {rows} r LEFT JOIN {corrections} c USING (bin_id)
        WHERE {keep_skipped} OR c.skip IS NOT TRUE)"""


def corrected_counts(counts: str, corrections: str) -> str:
    dated = f"(SELECT * EXCLUDE (part), year(time)::INTEGER AS year FROM {counts})"
    return corrected_images(dated, corrections, keep_skipped=False)
