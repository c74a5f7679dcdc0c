"""Alerts and the report."""

from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Unpack

from planktonray import defaults
from planktonray.api import arguments
from planktonray.api.arguments import Locations, job
from planktonray.cluster.session import ClusterOptions
from planktonray.errors import BusyError, InputError
from planktonray.outputs.report import render_report
from planktonray.outputs.results import replacing
from planktonray.pipeline.alerts.rows import Alert
from planktonray.pipeline.alerts.stage import Rules, alerts_are_current, announce, daily, rate_rows, update_alerts
from planktonray.pipeline.banks import find_bank
from planktonray.records import Location
from planktonray.sources.locations import absolute
from planktonray.sources.tables.counts import read_counts
from planktonray.sources.tables.watch_list import read_watch_list
from planktonray.store.storage import Store
from planktonray.store.writer import Writer


@dataclass(frozen=True)
class Alerts:
    episodes: list[Alert]  # oldest first
    new: list[Alert]  # those that no earlier `run` or `alerts` has shown


def alerts(
    store: Location,
    *,
    bank: str | None = None,
    watch: Location | None = None,
    rule: str | None = None,
    limit: float | None = None,
    **where: Unpack[ClusterOptions],
) -> Alerts:
    """A bank's episodes, brought up to date if it is the current one. The store keeps `watch`, `rule` and `limit`."""
    opened, new = Store(store), []
    manifest = opened.manifest()
    name = find_bank(manifest, bank)
    stored = opened.read_all(manifest, "alerts", name)
    outdated = not alerts_are_current(manifest) or False in stored["announced"].to_pylist()
    if any(choice is not None for choice in (watch, rule, limit)) or (name == manifest.current_bank and outdated):
        with job(store, where) as (writer, cluster):
            use_rules(writer, watch, rule, limit)
            update_alerts(writer, cluster)
            new, stored = announce(writer), writer.read("alerts", name)
    return Alerts(stored.drop_columns("announced").to_pylist(), new)


def alerts_from_counts(table: Location, *, rule: str | None = None, limit: float | None = None) -> list[Alert]:
    """The rate rule on a table of images and anomalies for each bin or day. It needs no store."""
    rows = rate_rows(daily(read_counts(absolute(table))), _rate_rule(Rules(), rule, limit))
    return sorted(rows, key=lambda row: row["starts"])


def use_rules(writer: Writer, watch: Location | None, rule: str | None = None, limit: float | None = None) -> None:
    before = Rules(**writer.manifest.options.get("alerts", {}))
    rules = _rate_rule(before, rule, limit)
    rules = rules if watch is None else replace(rules, watch=read_watch_list(absolute(watch)))
    if rules != before:
        writer.keep_option("alerts", asdict(rules))


def _rate_rule(rules: Rules, rule: str | None, limit: float | None) -> Rules:
    if rule not in (None, "default", "paper"):
        raise InputError("The rule is `default` or `paper`.")
    if limit is not None and (rule == "default" or not limit >= 0):
        raise InputError("A limit is a number of anomalies a day, for the paper's rule.")
    return rules if rule is None and limit is None else replace(rules, paper=rule != "default", limit=limit)


def report(
    store: Location,
    output: Location = defaults.REPORT,
    *,
    archives: Locations = (),
    dashboard: str | None = None,
    **where: Unpack[ClusterOptions],
) -> str:
    """Write the report and return its path. `archives` are the new places of sources that have moved."""
    if dashboard and not dashboard.startswith(("https://", "http://")):
        raise InputError("A Dashboard's address starts with https:// and ends with the dataset's name.")
    opened = Store(store)
    if (manifest := opened.manifest()).current_bank and not alerts_are_current(manifest):
        # Beside a running job, show the episodes that are stored.
        with suppress(BusyError), job(store, where) as (writer, cluster):
            update_alerts(writer, cluster)
    page = render_report(opened, arguments.locations(archives), dashboard)
    with replacing(output) as file:
        file.write(page.encode())
    return absolute(output)
