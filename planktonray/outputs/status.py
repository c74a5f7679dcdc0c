"""A store's status as text."""

from typing import TYPE_CHECKING

from planktonray import defaults
from planktonray.phrases import counted
from planktonray.records import Row
from planktonray.store.sql.status import Status

if TYPE_CHECKING:
    from planktonray.pipeline.upkeep.remove import Removal


def size_text(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def removal_text(removal: Removal, dry_run: bool) -> str:
    gone = ", ".join(f"{count:,} {name}" for name, count in removal.rows.items() if count > 0)
    lines = [
        f"{'Would remove' if dry_run else 'Removed'} {' and '.join(removal.removed)}{f': {gone}' if gone else ''}.",
        f"`optimize` then frees {size_text(removal.bytes)}, after its grace period.",
        f"The current bank is then {removal.current_bank}." if removal.current_bank else "No bank is then current.",
    ]
    return "\n".join(lines if dry_run else [*lines, "`planktonray run` trains and scores whatever this has outdated."])


def _rate_rule_text(rules: Row) -> str:
    if not rules.get("paper"):
        return f"the rate rule's budget is {rules.get('budget', defaults.EPISODES_A_YEAR):g} a year"
    return "the rate rule is the paper's" + (f", at {rules['limit']:g} a day" if rules.get("limit") is not None else "")


def status_text(status: Status) -> str:
    lines = [
        f"Store     {status['store']} ({status['files']:,} files, {size_text(status['bytes'])})",
        *(f"Source    {place} ({' and '.join(roles)})" for place, roles in status["sources"].items()),
        f"Bins      {', '.join(f'{count:,} {state}' for state, count in status['bins'].items())}",
        f"Images    {status['images']:,}",
        f"Labels    {status['labels']:,} in {status['classes']:,} classes",
        *(
            f"Features  {name}: {one['vectors']:,} vectors of {one['dimension']:,} values"
            + (f", tuned on {len(one['tuning']['classes'])} classes" if one["tuning"] else "")
            for name, one in status["feature_sets"].items()
        ),
        *(
            f"Bank      {name}{' (current)' if name == status['current_bank'] else ''}: "
            f"{bank['settings']['detector']} on {bank['feature_set']}, "
            f"{len(bank['classes'])} classes, {bank['scored']:,} images scored"
            for name, bank in status["banks"].items()
        ),
        *(
            f"Mismatch  {one['class']}: on {counted(one['days'], 'day')} it won {one['images']:,} images "
            f"that {one['reason']}"
            for one in status["mismatches"]
        ),
        f"Alerts    {status['alerts']:,} ({_rate_rule_text(status['alert_rules'])})",
        f"Rejects   {status['failed']:,} failed, {status['warnings']:,} warnings",
        *(f"  {failure['source']}: {failure['reason']}" for failure in status["failures"]),
    ]
    if status["failed"] > len(status["failures"]):
        lines.append("  The rejects view lists them all.")
    return "\n".join(lines)
