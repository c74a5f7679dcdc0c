"""Joining the newcomer rule's daily findings into episodes, and comparing them with the known classes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date

import pyarrow as pa

from planktonray.detectors.prevalence import TYPICAL_MARGIN
from planktonray.monitor.episodes import LONGEST_PAUSE_DAYS
from planktonray.monitor.newcomers import CLEAR_RISE
from planktonray.pipeline.alerts.rows import Alert
from planktonray.pipeline.discovery.day_codes import DAY_IMAGES
from planktonray.pipeline.discovery.newcomers import compared_set
from planktonray.pipeline.vectors import files_holding
from planktonray.records import Row
from planktonray.store.sql.database import connect
from planktonray.store.sql.views import judged_scores
from planktonray.store.writer import Writer

Classes = dict[str, tuple[str, bool]]  # by image: its nearest class, and whether it is typical of it
_SAME_GROUP, _KNOWN, _KNOWN_IF_FAINT = 0.2, 0.7, 0.5  # shares of the images
_WHOLE_WATER = 0.25  # of a day's images


@dataclass
class _Group:
    findings: list[Row] = field(default_factory=list)
    days: dict[str, date] = field(default_factory=dict)  # of its images; those that were found first come first

    def takes(self, finding: Row, all_is_new: bool) -> bool:
        shared = len(self.days.keys() & finding["image_ids"])
        pause = (finding["day"] - self.findings[-1]["day"]).days
        alike = shared >= _SAME_GROUP * min(len(self.days), len(finding["image_ids"]))
        return (alike and pause <= LONGEST_PAUSE_DAYS) or (all_is_new and not pause)


def newcomer_rows(writer: Writer) -> Iterator[Alert]:
    """Their `examples` are all their images. A form that the bank knows well is no newcomer, wherever it has been."""
    name = compared_set(writer.manifest) or ""
    sampled = {(row["site"], row["day"]): row for row in writer.read("newcomer_days", name).to_pylist()}
    findings, has_bank = writer.read("newcomers", name).to_pylist(), bool(writer.manifest.current_bank)
    classes = _classes(writer, [image_id for finding in findings for image_id in finding["image_ids"]])
    counted = [
        finding
        for finding in findings
        if finding["rise"] > CLEAR_RISE or _is_unknown(finding["image_ids"], classes, _KNOWN_IF_FAINT)
    ]
    for group in _groups(counted, sampled):
        ids = group.findings[0]["image_ids"]
        if not has_bank or _is_unknown(ids, classes, _KNOWN):
            nearest = Counter(classes[image_id][0] for image_id in ids if image_id in classes).most_common(1)
            yield _alert(group, sampled, nearest[0][0] if nearest else None)


def _is_unknown(ids: Sequence[str], classes: Classes, known_share: float) -> bool:
    """Whether the bank has scored most of these images, and finds less than that share typical of any one class."""
    scored = [classes[image_id] for image_id in ids if image_id in classes]
    typical = Counter(label for label, is_typical in scored if is_typical)
    return 2 * len(scored) >= len(ids) and max(typical.values(), default=0) < known_share * len(scored)


def _groups(findings: Sequence[Row], sampled: dict[tuple[str | None, date], Row]) -> list[_Group]:
    groups: dict[str | None, list[_Group]] = defaultdict(list)
    new = Counter[tuple[str | None, date]]()
    for finding in findings:
        new[finding["site"], finding["day"]] += finding["days"].count(finding["day"])
    for finding in findings:
        key, own = (finding["site"], finding["day"]), groups[finding["site"]]
        # When most of the water looks new, as after a change of optics, that is one event.
        all_is_new = new[key] > _WHOLE_WATER * sampled[key]["images"]
        if not (group := next((one for one in reversed(own) if one.takes(finding, all_is_new)), None)):
            own.append(group := _Group())
        group.findings.append(finding)
        group.days |= zip(finding["image_ids"], finding["days"], strict=True)
    return [group for own in groups.values() for group in own]


def _classes(writer: Writer, ids: list[str]) -> Classes:
    if not ids or not (bank := writer.manifest.current_bank):
        return {}
    with connect(writer.store) as db:
        db.define(members=pa.table({"image_id": ids}))
        scores = judged_scores(db, writer.manifest, bank, files_holding(writer.manifest, "scores", bank, ids))
        rows = db.rows(f"""
            SELECT image_id, if(verified, class, nearest_class) AS class,
                   verified OR score >= {TYPICAL_MARGIN} AS typical
            FROM {scores} SEMI JOIN members USING (image_id)""")
    return {row["image_id"]: (row["class"], row["typical"]) for row in rows}


def _alert(group: _Group, sampled: dict[tuple[str | None, date], Row], nearest: str | None) -> Alert:
    first, peak = group.findings[0], max(group.findings, key=lambda finding: finding["rise"])
    day, count = sampled[peak["site"], peak["day"]], list(group.days.values()).count(peak["day"])
    fraction = count / min(day["images"], DAY_IMAGES)
    first_seen = min(day for one in group.findings for day in one["days"][: len(one["days"]) // 2 + 1])  # not a stray's
    summary = f"{len(group.days):,} images, first seen on {first_seen}, resemble each other and little from before."
    return {
        "kind": "group",
        "site": first["site"],
        "class": None,
        "starts": first["day"],
        "ends": group.findings[-1]["day"],
        "peak": peak["day"],
        "images": len(group.days),
        "value": len(group.days),
        "usual": 0,
        "strength": peak["rise"],
        "fraction": fraction,
        "per_ml": day["per_ml"] and fraction * day["per_ml"],
        "summary": summary + (f" The nearest known class is {nearest}." if nearest else ""),
        "examples": list(group.days),
        "first_seen": first_seen,
        "nearest_class": nearest,
    }
