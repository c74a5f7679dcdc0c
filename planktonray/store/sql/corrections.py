"""The SQL that lays the user's corrected times, volumes and skip flags over what was read."""

LARGEST_ML = 5.25  # a 5 mL syringe and 5%, unless the bin's own volume shows a larger one


def repeats_dashboard(ml: str) -> str:
    """For the bin `b`. The Dashboard's figure lacks the fast-run factor. A repeat of it corrects nothing."""

    def repeats(figure: str) -> str:
        return f"(abs({ml} - {figure}) <= 1e-4 * {figure} OR {ml} = round({figure}, 2) OR {ml} = round({figure}, 3))"

    return f"coalesce({repeats('b.ml_dashboard')} OR b.fast_factor <> 1 AND {repeats('b.ml_header')}, false)"


def is_possible(ml: str) -> str:
    return f"{ml} <= greatest({LARGEST_ML}, 1.05 * b.ml_analyzed)"


def corrected_bins(bins: str, corrections: str) -> str:
    corrects = f"lambda ml: {is_possible('ml')} AND NOT {repeats_dashboard('ml')}"
    volume = f"list_filter(coalesce(c.volumes, [c.ml_analyzed]), {corrects})[1]"
    return f"""(
        SELECT b.* REPLACE (
            coalesce(c.time, b.time) AS time,
            year(coalesce(c.time, b.time))::INTEGER AS year,
            coalesce({volume}, b.ml_analyzed) AS ml_analyzed,
            if({volume} IS NULL, b.ml_method, 'metadata') AS ml_method,
            if(c.skip, 'skipped', b.status) AS status,
            if(c.skip, 'marked as skip in the metadata', b.reason) AS reason
        ), c.latitude, c.longitude, c.depth
        FROM {bins} b LEFT JOIN {corrections} c USING (bin_id))"""


def corrected_images(rows: str, corrections: str, keep_skipped: bool) -> str:
    return f"""(
        SELECT r.* REPLACE (coalesce(c.time, r.time) AS time, coalesce(year(c.time)::INTEGER, r.year) AS year)
        FROM {rows} r LEFT JOIN {corrections} c USING (bin_id)
        WHERE {keep_skipped} OR c.skip IS NOT TRUE)"""


def without_skipped(rows: str, corrections: str) -> str:
    """Unlike `corrected_images`, it leaves the times as they are stored."""
    return f"(FROM {rows} ANTI JOIN (FROM {corrections} WHERE skip) USING (bin_id))"


def corrected_counts(counts: str, corrections: str) -> str:
    dated = f"(SELECT * EXCLUDE (part), year(time)::INTEGER AS year FROM {counts})"
    return corrected_images(dated, corrections, keep_skipped=False)
