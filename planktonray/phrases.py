"""Names and numbers as readers write them."""

EPISODE_TITLES = {
    "rate": "Anomaly rate",
    "morphology": "Changed morphology",
    "group": "Newcomer",
    "watch": "Watch list",
    "silence": "No data",
}


def amount(value: float) -> str:
    """Three significant digits or more, and never an exponent."""
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{float(f'{value:.3g}'):.8f}".rstrip("0").rstrip(".")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
