"""A site that has stopped delivering. This is the one rule that reads the clock."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise

from planktonray.monitor.episodes import Episode

RECENT_BINS = 500
ARCHIVED = timedelta(days=120)  # a series that ended longer ago is an archive, and no instrument at work
_SHORTEST = timedelta(hours=36)  # so that files which are copied once a day are never late
_FEWEST_BINS, _TIMES_USUAL = 3, 3


def silence(times: Sequence[datetime], now: datetime) -> Episode | None:
    """`times` are those of the site's latest bins, in order."""
    if len(times) < _FEWEST_BINS:
        return None
    pauses = sorted(later - earlier for earlier, later in pairwise(times))
    allowed, quiet = max(_SHORTEST, _TIMES_USUAL * pauses[int(0.9 * (len(pauses) - 1))]), now - times[-1]
    if not allowed < quiet < ARCHIVED:
        return None
    days, summary = (now.date() - times[-1].date()).days, f"No bin has come since {times[-1]:%Y-%m-%d %H:%M} UTC."
    return Episode(
        "silence", times[-1].date(), now.date(), now.date(), days, allowed / timedelta(days=1), days, summary, 0
    )
