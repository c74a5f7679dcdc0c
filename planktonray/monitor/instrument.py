"""What changed in the instrument around an episode, to tell the instrument from the ocean."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True, slots=True)
class InstrumentState:
    """During one bin."""

    instrument: str
    settings: str | None  # JSON
    brightness: float | None
    ml_analyzed: float | None
    inhibit_fraction: float | None
    y_spread: float | None


# Field -> its name in words, and the relative and the absolute change that are worth a mention.
_MEASURES = {
    "brightness": ("background brightness", 0.03, 0),
    "ml_analyzed": ("mL per bin", 0.15, 0),
    "inhibit_fraction": ("share of time inhibited", 0, 0.1),
    "y_spread": ("spread of ROI positions", 0.4, 0),
}


def instrument_changes(before: Sequence[InstrumentState], during: Sequence[InstrumentState]) -> str:
    """Both are oldest first."""
    if not before or not during:
        return f"No {'earlier ' if during else ''}raw bins to compare."
    changes = []
    if swapped := sorted({state.instrument for state in during} - {before[0].instrument}):
        changes.append(f"instrument {before[0].instrument} to {' and '.join(swapped)}")
    old, new = _settings(before), _settings(during)
    for name in sorted(old.keys() & new.keys()):
        usual = old[name].most_common(1)[0][0]
        if others := [value for value, _ in new[name].most_common(3) if value != usual]:
            changes.append(f"{name.replace('_', ' ')} {usual:g} to {' and '.join(f'{value:g}' for value in others)}")
    for column, (words, relative, absolute) in _MEASURES.items():
        values = [
            [value for state in bins if (value := getattr(state, column)) is not None] for bins in (before, during)
        ]
        if all(values):
            was, now = map(median, values)
            if abs(now - was) > max(relative * was, absolute):
                changes.append(f"{words} {was:.3g} to {now:.3g}")
    return f"Changed: {'; '.join(changes)}." if changes else "No change in settings, brightness or volume."


def _settings(bins: Sequence[InstrumentState]) -> dict[str, Counter[float]]:
    found: dict[str, Counter[float]] = defaultdict(Counter)
    for text, count in Counter(state.settings for state in bins).items():
        for name, value in json.loads(text or "{}").items():
            found[name][value] += count
    return found
