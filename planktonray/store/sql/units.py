"""From pixels to micrometres and carbon, by the pixel scales and the class table that the store keeps."""

from planktonray.records import ANOMALY, CARBON_GROUPS, class_key
from planktonray.store.manifest import Manifest
from planktonray.store.sql.database import Database, class_key_sql, literal, text_table

CLASS_COLUMNS = ("class", "carbon_group", "parent", "scientific_name")
_LARGE_DIATOM = 3000  # cubic micrometres


def scale_sql(manifest: Manifest) -> str:
    """Pixels per micrometre for a row's instrument and time, or null. A later setting overrides an earlier one."""
    cases = []
    for one in reversed(manifest.options.get("scales", [])):
        tests = {"instrument": "instrument = {}", "since": "time >= {}", "until": "time < {}"}
        holds = " AND ".join(test.format(literal(one[key])) for key, test in tests.items() if one[key])
        cases.append(f"WHEN {holds or 'true'} THEN {float(one['px_per_um'])!r}::DOUBLE")
    return f"CASE {' '.join(cases)} END" if cases else "NULL::DOUBLE"


def with_micrometres(manifest: Manifest, sizes: str) -> str:
    return f"""(
        SELECT * EXCLUDE (scale), length_px / scale AS length_um, 2 * sqrt(area_px / pi()) / scale AS esd_um,
               biovolume_px / scale ** 3 AS biovolume_um3
        FROM (SELECT *, {scale_sql(manifest)} AS scale FROM {sizes}))"""


def class_table(db: Database, manifest: Manifest) -> str:
    """Each class is spelt as in the counts, so that the two join."""
    rows, bank = manifest.options.get("classes", []), manifest.banks.get(manifest.current_bank or "")
    given = text_table({name: [row[name] for row in rows] for name in CLASS_COLUMNS})
    known = f"""FROM {text_table({"label": [ANOMALY, *(bank.classes if bank else ())]})} SELECT label, 0 AS place
                UNION SELECT label, 1 FROM {db.stored(manifest, "labels")}"""
    return f"""(SELECT given.* REPLACE (coalesce(spelt, class) AS class) FROM {given} given
                LEFT JOIN (SELECT {class_key_sql("label")} AS plain, arg_min(label, place) AS spelt
                           FROM ({known}) GROUP BY ALL) ON plain = {class_key_sql("class")})"""


def has_carbon_group(manifest: Manifest, *groups: str) -> str:
    """A condition on `class`."""
    rows = manifest.options.get("classes", [])
    names = [literal(class_key(row["class"])) for row in rows if row["carbon_group"] in (groups or CARBON_GROUPS)]
    return f"{class_key_sql('class')} IN ({', '.join(names)})" if names else "false"


def carbon_sql(manifest: Manifest) -> str:
    """Picograms, for a row's `class` and `biovolume_um3` (Menden-Deuer and Lessard 2000)."""
    diatom, protist, not_living = (has_carbon_group(manifest, group) for group in CARBON_GROUPS)
    return f"""CASE
        WHEN {diatom} AND biovolume_um3 > {_LARGE_DIATOM} THEN pow(10, -0.933) * biovolume_um3 ** 0.881
        WHEN {diatom} THEN pow(10, -0.541) * biovolume_um3 ** 0.811
        WHEN {protist} THEN pow(10, -0.665) * biovolume_um3 ** 0.939
        WHEN {not_living} THEN 0 * biovolume_um3 END"""


def units_advice(manifest: Manifest) -> str | None:
    """Why micrometres or carbon are null."""
    if not manifest.select("sizes"):
        return "Sizes, biovolume and carbon are empty until `planktonray run --biovolume`, or `sizes`, gives some."
    if not manifest.options.get("scales"):
        return (
            "Micrometres and carbon are null until the pixel scale is set: `planktonray scale --px-per-um N "
            "--instrument IFCBn`. It is a calibration of each instrument, often 3.4 or 2.77."
        )
    if not manifest.options.get("classes"):
        return "Carbon is null until `planktonray classes FILE` gives each class its carbon group."
    return None
