"""What a chart shows, for charts.js to draw. These read a view `populations`, whose classes may be groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow.compute as pc

from planktonray.phrases import EPISODE_TITLES
from planktonray.pipeline.alerts.rows import Alert
from planktonray.records import ANOMALY, Array, Row
from planktonray.store.sql.database import Database

KIND_COLOURS = {
    "rate": "#c2410c",
    "morphology": "#7c3aed",
    "group": "#0f766e",
    "watch": "#b91c1c",
    "silence": "#475569",
}
MEASURES = {
    "per_ml": "images per mL",
    "fraction": "share of images",
    "images": "images a day",
    "biovolume_um3_per_ml": "µm³ per mL",
    "carbon_ug_per_l": "µg carbon per litre",
}
_COLOURS = ("#4477aa", "#66ccee", "#228833", "#ccbb44", "#aa3377", "#332288", "#44aa99", "#999933")
_OTHERS, _DAILY_UP_TO = "#cbd5e1", 800


@dataclass(frozen=True, eq=False)
class Series:
    """One site's classes over time."""

    site: str | None
    span: tuple[date, date]  # of its sampling, so that all its charts have one axis
    measure: str
    days: Array
    step: int  # days that a point stands for
    ml: Array
    values: dict[str, Array]


def groups_as_classes(rows: str) -> str:
    """From rows of `group_populations`."""
    return f"""(SELECT *, 'group ' || group_id AS class, images / sum(images) OVER (PARTITION BY site, day) AS fraction,
                       NULL::DOUBLE AS biovolume_um3_per_ml, NULL::DOUBLE AS carbon_ug_per_l FROM {rows})"""


def sites(db: Database) -> list[Row]:
    """The most recently sampled first."""
    return db.rows(f"""
        SELECT site, min(day) AS first, max(day) AS last, count(DISTINCT day) AS days, sum(images)::BIGINT AS images,
               coalesce(sum(images) FILTER (class = '{ANOMALY}'), 0)::BIGINT AS anomalies,
               if(count(per_ml) > count(*) / 2, 'per_ml', 'images') AS measure,
               count(biovolume_um3_per_ml) > 0 AS has_biovolume, count(carbon_ug_per_l) > 0 AS has_carbon
        FROM populations GROUP BY ALL ORDER BY last DESC, site""")


def class_colours(db: Database) -> dict[str, str]:
    """By abundance in the whole store, so that a class has one colour in every chart."""
    order = db.rows(
        f"SELECT class FROM populations WHERE class <> '{ANOMALY}' GROUP BY ALL ORDER BY sum(images) DESC, class"
    )
    further = (f"hsl({round(rank * 137.5) % 360}, 45%, {42 + 9 * (rank % 3)}%)" for rank in range(len(order)))
    return dict(zip((row["class"] for row in order), (*_COLOURS, *further), strict=False)) | {
        ANOMALY: KIND_COLOURS["rate"]
    }


def read_series(db: Database, site: Row, measure: str, only: str | None = None) -> Series:
    """All the classes of a long series go by week."""
    weekly = only is None and site["days"] > _DAILY_UP_TO
    weight = "1" if measure in ("images", "fraction") else "ml_analyzed"
    rows = db.table(
        f"""SELECT date_trunc('{"week" if weekly else "day"}', day)::DATE AS day, class, sum(ml_analyzed) AS ml,
                   sum({measure} * {weight}) / sum({weight}) AS value
            FROM populations WHERE site IS NOT DISTINCT FROM $site AND {measure} IS NOT NULL
                AND ($only::VARCHAR IS NULL OR class = $only) GROUP BY ALL""",
        site=site["site"],
        only=only,
    )
    (days, column), names = np.unique(rows["day"].to_numpy(), return_inverse=True), rows["class"].unique()
    values, ml = np.zeros((len(names), len(days))), np.zeros(len(days))
    values[pc.index_in(rows["class"], names).to_numpy(), column] = rows["value"].to_numpy()
    np.maximum.at(ml, column, rows["ml"].fill_null(0).to_numpy())
    return Series(
        site["site"],
        (site["first"], site["last"]),
        measure,
        days,
        7 if weekly else 1,
        ml,
        dict(zip(names.to_pylist(), values, strict=True)),
    )


def overview(series: Series, colours: Mapping[str, str], episodes: Sequence[Alert]) -> Row:
    """The most abundant classes, stacked."""
    present = (name for name, values in series.values.items() if name != ANOMALY and values.any())
    ranked = sorted(present, key=lambda name: (-series.values[name] @ (series.ml + 1e-9), name))
    lines = [_line(series, name, colours) for name in ranked[: len(_COLOURS)]]
    if others := ranked[len(_COLOURS) :]:
        total = np.sum([series.values[name] for name in others], 0)
        lines.append({"name": f"{len(others)} others", "colour": _OTHERS, "values": _rounded(total)})
    lines += [_line(series, ANOMALY, colours)] if ANOMALY in series.values else []
    # Where there is an anomaly rate, the episodes that name no class are marked on that.
    marked = [one for one in episodes if one["class"] or ANOMALY not in series.values]
    return _chart(series, lines, marked) | {"stacked": True}


def line_chart(
    series: Series, colours: Mapping[str, str], episodes: Sequence[Alert], intervals: Sequence[Row] = ()
) -> Row:
    """`intervals` are rows of `abundances`."""
    lines = [_line(series, name, colours) for name in sorted(series.values, key=str.lower)]
    marked = [one for one in episodes if one["class"] in (None, *series.values)]
    return _chart(series, lines, marked) | {"intervals": intervals if series.measure == "per_ml" else []}


def audit_intervals(db: Database, site: str | None) -> list[Row]:
    """It needs the view `abundances`."""
    return db.rows(
        """SELECT audit_id, class, starts::VARCHAR AS starts, ends::VARCHAR AS ends, per_ml, per_ml_low, per_ml_high
           FROM abundances WHERE site IS NOT DISTINCT FROM $site AND per_ml IS NOT NULL""",
        site=site,
    )


def _line(series: Series, name: str, colours: Mapping[str, str]) -> Row:
    return {"name": name, "key": name, "colour": colours.get(name, _OTHERS), "values": _rounded(series.values[name])}


def _rounded(values: Array) -> list[float]:
    return [float(f"{value:.4g}") for value in values.tolist()]


def _chart(series: Series, lines: list[Row], episodes: Sequence[Alert]) -> Row:
    marks = [
        {"starts": str(one["starts"]), "ends": str(one["ends"]), "colour": KIND_COLOURS[one["kind"]]}
        | {
            "title": EPISODE_TITLES[one["kind"]],
            "summary": one["summary"],
            "id": one["alert_id"],
            "class": one["class"],
        }
        for one in episodes
        if one["site"] == series.site and one["state"] != "dismissed"
    ]
    return {
        "site": series.site,
        "span": list(map(str, series.span)),
        "unit": MEASURES[series.measure] + (", by week" if series.step > 1 else ""),
        "percent": series.measure == "fraction",
        "step": series.step,
        "days": series.days.astype(str).tolist(),
        "ml": _rounded(series.ml),
        "lines": lines,
        "episodes": marks,
    }
