"""The SQL that lays the user's corrected times and volumes, skip flags and sites over what was read."""

LARGEST_ML = 5.25  # a 5 mL syringe and 5%, unless the bin's own volume shows a larger one

FILED_YEAR = r"try_cast(regexp_extract(bin_id, '^(?:IFCB\d+_|[DI])(\d{4})', 1) AS INTEGER)"
# These are conditions on a row of `corrections`.
_NO_WATER_TYPES = "cultur|bead|blank|test([^a-z]|$)|calibrat|experiment|incubat|cleaning|rins(e|ing)([^a-z]|$)"
_NO_WATER_TAGS = ["culture", "cultures", "bead", "beads", "blank", "experiment"]
NO_WATER = f"""coalesce(regexp_matches(lower(sample_type), '(^|[^a-z])({_NO_WATER_TYPES})|^lab(oratory)?$')
    OR list_has_any(list_transform(tags, lambda tag: lower(tag)), {_NO_WATER_TAGS}), false)"""
_DISCRETE = """coalesce(c.cast IS NOT NULL OR niskin IS NOT NULL
    OR regexp_matches(lower(sample_type), 'discrete|cast|ctd|niskin|bottle|bucket|grab|hose|(^|[^a-z])net'), false)"""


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
            if(c.skip, 'marked as skip in the metadata', b.reason) AS reason,
            coalesce(c.latitude, b.latitude) AS latitude,
            coalesce(c.longitude, b.longitude) AS longitude,
            coalesce(c.depth, b.depth) AS depth
        ), coalesce(c.site, b.instrument) AS site, cruise, c.cast, niskin, sample_type, tags,
           NOT {NO_WATER} AS environmental, {_DISCRETE} AS discrete
        FROM {bins} b LEFT JOIN {corrections} c USING (bin_id))"""


def corrected_images(rows: str, corrections: str, keep_skipped: bool) -> str:
    return f"""(
        SELECT r.* REPLACE (coalesce(c.time, r.time) AS time, coalesce(year(c.time)::INTEGER, r.year) AS year),
               coalesce(c.site, r.instrument) AS site
        FROM {rows} r LEFT JOIN {corrections} c USING (bin_id)
        WHERE {keep_skipped} OR c.skip IS NOT TRUE)"""


def without_skipped(rows: str, corrections: str) -> str:
    """Unlike `corrected_images`, it leaves the times as they are stored."""
    return f"(FROM {rows} ANTI JOIN (FROM {corrections} WHERE skip) USING (bin_id))"


def environmental(rows: str, corrections: str) -> str:
    """Without cultures, blanks and the like."""
    return f"(FROM {rows} ANTI JOIN (FROM {corrections} WHERE {NO_WATER}) USING (bin_id))"


def water_bodies(corrections: str) -> str:
    """The bins whose day is adjusted under another name than their instrument's. A culture stands alone."""
    return f"(SELECT bin_id, if({NO_WATER}, bin_id, site) AS body FROM {corrections} WHERE body IS NOT NULL)"


def year_moves(corrections: str) -> str:
    """The years `filed` and `year` between which a corrected time has moved some bin."""
    return f"(SELECT DISTINCT {FILED_YEAR} AS filed, year(time) AS year FROM {corrections} WHERE filed <> year(time))"


def corrected_counts(counts: str, corrections: str) -> str:
    dated = f"(SELECT * EXCLUDE (part), year(time)::INTEGER AS year FROM {counts})"
    return corrected_images(dated, corrections, keep_skipped=False)
