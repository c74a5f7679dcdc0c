"""Evaluations and sweeps as text."""

import re
from collections import defaultdict
from collections.abc import Sequence

from planktonray.outputs.results import format_table
from planktonray.pipeline.training.sweep import merit
from planktonray.records import Row

_RATES = ("sensitivity", "fnr", "specificity")


def _table(rows: Sequence[Row], *columns: str) -> str:
    shown = (
        [f"{row[name]:g}" if name == "contamination" and row[name] else row.get(name) for name in columns]
        for row in rows
    )
    return format_table(columns, shown, ".3f")


def _rate(result: Row, name: str) -> str:
    if result[name] is None:
        return f"{name} not measured"
    interval = f" ({result[f'{name}_low']:.3f}-{result[f'{name}_high']:.3f})" if f"{name}_low" in result else ""
    return f"{name} {result[name]:.3f}{interval}"


def evaluation_text(result: Row) -> str:
    if "cells" in result:
        cells = result["cells"]
        lines = [_table(cells, "train_years", "test_year", "images", *_RATES, "accepted", "caught")]
        for cell in cells:
            new = [row["class"] for row in cell["classes"] if row.get("note")]
            if new:
                lines.append(
                    f"{cell['train_years']} has no {', '.join(new)}, so in {cell['test_year']} it counts as unknown."
                )
        notes = defaultdict(list)
        for cell in cells:
            for note in re.split(r"(?<=\.) (?=[A-Z0-9])", cell["note"]) if cell["note"] else ():
                notes[note].append(f"{cell['train_years']} on {cell['test_year']}")
        lines += [note if len(where) == len(cells) else f"{', '.join(where)}: {note}" for note, where in notes.items()]
        return "\n".join(lines)
    columns = (
        "class",
        "images",
        "sensitivity",
        "fnr",
        "misclassified",
        "specificity",
        "auroc",
        "recall",
        "precision",
    )
    where = "Balanced threshold"
    if result["threshold"] is None:
        where = "Monitoring threshold" if result["balanced_point"] is None or result.get("bank") else "Balanced point"
    lines = [
        _table([*result["classes"], result | {"class": "(average)"}], *columns, "accepted", "caught"),
        f"\n{result['detector']} on {result['feature_set']}, with 95% intervals",
        f"{where}: {_rate(result, 'sensitivity')}, {_rate(result, 'specificity')}",
        f"Monitoring at {result['accept']:g}: {_rate(result, 'accepted')} of known images, "
        f"{_rate(result, 'caught')} of unknown ones",
        result["note"],
    ]
    return "\n".join(filter(None, lines))


def sweep_text(results: Sequence[Row]) -> str:
    tried = [row for row in results if row["split"] == "val"]
    best = max(tried, key=merit)
    point = ("feature_set", "detector", "contamination", "components")

    def varying(*free: str) -> list[Row]:
        return [row for row in tried if all(row[name] in (None, best[name]) for name in point if name not in free)]

    sets = dict.fromkeys(row["feature_set"] for row in tried)
    usual = max({row["components"] for row in tried}, key=lambda n: sum(row["components"] == n for row in tried))
    sections = {
        "Detectors and contamination, on validation images (the paper's tables 1 and 2)": [
            row for row in tried if row["components"] in (None, usual)
        ],
        "The best point, on test images (table 3)": [row for row in results if row["split"] == "test"],
        "The best point of each feature set, on validation images (tables 4 and 5)": [
            max((row for row in tried if row["feature_set"] == name), key=merit) for name in sets
        ],
        "PCA sizes, where 0 is none, on validation images (tables 6 and 7)": sorted(
            varying("components")
            if best["components"] is not None
            else [row for row in tried if row["components"] not in (None, usual)],
            key=lambda row: row["components"] or 10**9,
        ),
    }
    tables = [f"{title}\n{_table(rows, *point, *_RATES, 'auroc')}" for title, rows in sections.items() if rows]
    return "\n\n".join([*tables, *dict.fromkeys(row["note"] for row in results if row["note"])])
