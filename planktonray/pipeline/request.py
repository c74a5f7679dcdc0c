"""Which sources a job is to read, and how."""

from dataclasses import dataclass, field
from datetime import datetime

from planktonray import defaults
from planktonray.cluster.sizing import Resources
from planktonray.store.manifest import Manifest

CONFIRM_ADVICE = "If that is deliberate, run once with --confirm-removal"


@dataclass(frozen=True)
class Source:
    location: str
    archive: bool
    labelled: bool

    @property
    def roles(self) -> list[str]:
        return [role for role, has in (("archive", self.archive), ("labels", self.labelled)) if has]


@dataclass(frozen=True)
class Selection:
    """Which archive data to take."""

    since: datetime | None = None
    until: datetime | None = None  # exclusive
    instruments: tuple[str, ...] = ()

    def takes(self, time: datetime | None, instrument: str | None) -> bool:
        return (
            (not self.since or (time is not None and time >= self.since))
            and (not self.until or (time is not None and time < self.until))
            and (not self.instruments or instrument in self.instruments)
        )


@dataclass(frozen=True)
class Request:
    sources: tuple[Source, ...] = ()
    weights: str | None = None
    selection: Selection = field(default_factory=Selection)
    skip_folders: tuple[str, ...] | None = None  # None: those of the last run that named any
    resources: Resources = field(default_factory=Resources)
    withheld: tuple[str, ...] = ()  # classes that a new codebook must not see
    label_map: dict[str, str | None] | None = None  # None: the store's
    keep_label_map: bool = True  # False only tries it out
    confirm_removal: bool = False  # what is missing from the sources is meant to be
    biovolume: bool | None = None  # None: as the last run that said
    connections: int | None = None  # this and the next are kept too
    class_level: int | None = None  # of the labelled sets; 0 goes back to the conventions

    @property
    def origins(self) -> list[str]:
        return [source.location for source in self.sources]


def connections(manifest: Manifest) -> int:
    return manifest.options.get("connections", defaults.CONNECTIONS)
