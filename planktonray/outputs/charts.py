"""The report's charts, as SVG."""

import base64
import io
import warnings
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from planktonray.pipeline.alerts.rows import Alert

KIND_COLOURS = {"rate": "#c2410c", "morphology": "#7c3aed", "group": "#0f766e", "watch": "#b91c1c"}
_CLASS_COLOURS = ("#4477aa", "#66ccee", "#228833", "#ccbb44", "#aa3377", "#332288", "#44aa99", "#999933")
_LONGEST_STEP_HOURS = 24 * 75
_STYLE: Any = {
    "svg.fonttype": "none",
    "font.size": 9,
    "text.parse_math": False,  # a class may be named with dollar signs
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9ca3af",
    "date.converter": "concise",
}


def timeline(rates: pa.Table, populations: pa.Table, episodes: Sequence[Alert], unit: str) -> str:
    """One instrument as a data URL. `rates` has day and fraction; `populations` day, class, rank and value."""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the browser draws the text, so a glyph that matplotlib lacks is no loss
        figure = Figure((11, 4.6), layout="constrained")
        upper, lower = figure.subplots(2, sharex=True, height_ratios=(3, 2 if len(rates) else 0.3))
        days, position = np.unique(populations["day"].to_numpy(), return_inverse=True)
        names = dict(sorted(zip(populations["rank"].to_pylist(), populations["class"].to_pylist(), strict=True)))
        values = np.zeros((len(names), len(days)))
        values[np.searchsorted(list(names), populations["rank"].to_numpy()), position] = populations["value"].to_numpy()
        colours = [(*_CLASS_COLOURS, "#cbd5e1", KIND_COLOURS["rate"])[rank] for rank in names]
        layers = upper.stackplot(*_with_gaps(days, values), colors=colours, linewidth=0)
        upper.set_ylabel(unit)
        upper.legend(
            layers[::-1],
            [name[:32] for name in names.values()][::-1],
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
        )

        days, (fraction,) = _with_gaps(rates["day"].to_numpy(), rates["fraction"].to_numpy()[None])
        lower.plot(days, fraction, color="#1f2937", linewidth=0.9)
        lower.set_ylim(bottom=0)
        lower.set_ylabel("anomalous images")
        lower.yaxis.set_major_formatter(PercentFormatter(1))
        lower.yaxis.set_visible(bool(len(rates)))  # there is no rate without a bank
        kinds = {}
        for episode in episodes:
            lane, half = list(KIND_COLOURS).index(episode["kind"]), timedelta(days=1)
            span, colour = (episode["starts"] - half, episode["ends"] + half), KIND_COLOURS[episode["kind"]]
            lower.axvspan(*span, color=colour, alpha=0.1, linewidth=0)
            kinds[episode["kind"]] = lower.axvspan(*span, 0.95 - 0.06 * lane, 1 - 0.06 * lane, color=colour)
        if kinds:
            lower.legend(
                kinds.values(),
                [f"{kind} alert" for kind in kinds],
                loc="upper left",
                bbox_to_anchor=(1, 1),
                frameon=False,
            )
        svg = io.BytesIO()
        figure.savefig(svg, format="svg")
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def _with_gaps(days: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Break the lines where nothing was sampled, and give each stretch a width so that a lone day shows."""
    days = days.astype("datetime64[h]")
    steps, half = np.diff(days).astype(int), np.timedelta64(12, "h")
    starts = (
        np.flatnonzero(steps > min(2.5 * np.median(steps), _LONGEST_STEP_HOURS)) + 1 if len(steps) else np.empty(0, int)
    )
    xs, ys = [], []
    for part, block in zip(np.split(days, starts), np.split(values, starts, 1), strict=True) if len(days) else ():
        xs += [part[:1] - half, part, part[-1:] + half, part[-1:] + half]
        ys += [block[:, :1], block, block[:, -1:], block[:, -1:] * np.nan]
    return (np.concatenate(xs), np.hstack(ys)) if xs else (days, values)
