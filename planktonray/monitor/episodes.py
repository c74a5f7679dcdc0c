"""What the rules take and give: sampled days in, episodes out."""

from dataclasses import dataclass, replace
from datetime import date

LONGEST_PAUSE_DAYS = 16  # sampled days this far apart can belong to one episode, which suits fortnightly sampling


@dataclass(frozen=True)
class Day:
    """One site's counts of one thing, such as anomalies, on one sampled day."""

    day: date
    images: int
    count: int
    per_ml: float | None = None


@dataclass(frozen=True)
class Episode:
    kind: str  # rate, morphology, group, watch or silence
    starts: date
    ends: date
    peak: date  # the fields below describe this day
    value: float
    usual: float
    strength: float  # in the rule's own terms; it ranks the days of an episode
    summary: str
    images: int  # that the finding rests on, over all days
    taxon: str | None = None
    examples: tuple[str, ...] = ()
    level: str | None = None

    def joined(self, later: Episode) -> Episode:
        peak = later if later.strength > self.strength else self
        examples = tuple(dict.fromkeys(peak.examples + self.examples + later.examples))
        return replace(peak, starts=self.starts, ends=later.ends, images=self.images + later.images, examples=examples)


def merge_days(findings: list[Episode | None]) -> list[Episode]:
    """Join one finding, or None, for each sampled day into episodes. A single quiet day does not end one."""
    episodes: list[Episode] = []
    last = -3
    for index, finding in enumerate(findings):
        if finding is None:
            continue
        if index - last <= 2 and (finding.starts - episodes[-1].ends).days <= LONGEST_PAUSE_DAYS:
            episodes[-1] = episodes[-1].joined(finding)
        else:
            episodes.append(finding)
        last = index
    return episodes
