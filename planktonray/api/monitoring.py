"""Alerts and the report."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from typing import Unpack

from planktonray import defaults
from planktonray.api import arguments
from planktonray.api.arguments import Locations, Names, job
from planktonray.api.queries import reading
from planktonray.cluster.session import ClusterOptions
from planktonray.errors import BusyError, InputError, ReadOnlyError
from planktonray.log import log
from planktonray.outputs.report import render_report
from planktonray.outputs.results import replacing
from planktonray.outputs.templating import dashboard_address
from planktonray.pipeline.alerts.news import mark_shown, new_alerts
from planktonray.pipeline.alerts.notes import note_on
from planktonray.pipeline.alerts.predictions import prediction_alerts
from planktonray.pipeline.alerts.rows import Alert
from planktonray.pipeline.alerts.stage import Rules, alerts_are_current, daily, rate_rows, update_alerts
from planktonray.pipeline.alerts.watch import limit_texts, warn_of_unmonitored, watch_list
from planktonray.pipeline.alerts.webhook import post_news, webhook_url
from planktonray.pipeline.banks import find_bank
from planktonray.pipeline.discovery.newcomers import compared_set
from planktonray.pipeline.upkeep.inbox import holding, with_actions
from planktonray.records import Location, serial_map
from planktonray.sources.locations import absolute
from planktonray.sources.tables.counts import read_counts
from planktonray.sources.tables.watch_list import read_watch_list
from planktonray.store.inbox import action_ids, put_action, read_actions
from planktonray.store.manifest import Manifest, prediction_files
from planktonray.store.storage import Store
from planktonray.store.writer import Writer


@dataclass(frozen=True)
class Alerts:
    episodes: list[Alert]  # oldest first
    new: list[Alert]  # those that the scheduler has not been shown
    unmonitored: list[str]  # classes on the watch list that the bank lacks


def alerts(
    store: Location,
    *,
    bank: str | None = None,
    watch: Location | None = None,
    rule: str | None = None,
    limit: float | None = None,
    budget: float | None = None,
    announce: bool = False,
    show: Callable[[Alerts], None] | None = None,
    **where: Unpack[ClusterOptions],
) -> Alerts:
    """A bank's episodes, brought up to date if it is the current one.

    The store keeps `watch`, `rule`, `limit` and `budget`, which is in episodes a year. With `announce`, new episodes
    go to the webhook, and are new no more once `show` has returned.
    """
    manifest = Store(store).manifest()
    is_imported = bool(bank and bank not in manifest.banks and prediction_files(manifest, bank))
    name = (
        str(bank)
        if is_imported
        else find_bank(manifest, bank)
        if bank or not manifest.groupings or manifest.current_bank
        else ""
    )
    if any(choice is not None for choice in (watch, rule, limit, budget)):
        with job(store, where) as (writer, _):
            use_rules(writer, watch, rule, limit, budget)
    if is_imported:
        episodes, lacking = prediction_alerts(Store(store), Store(store).manifest(), name)
        result = Alerts(episodes, [], lacking)
        if show:
            show(result)
        return result
    is_current = name == (manifest.current_bank or "")
    with _with_current_alerts(store, where) if is_current else reading(store) as (opened, manifest):
        episodes = opened.read_all(manifest, "alerts", name).to_pylist()
        result = Alerts(episodes, new_alerts(opened, manifest) if is_current else [], warn_of_unmonitored(manifest))
    if announce and is_current and webhook_url():
        with suppress(BusyError, ReadOnlyError), holding(Store(store)) as writer:
            post_news(writer)
    if show:
        show(result)
    count_as_shown(store, result.new if announce else [])
    return result


def answer_alerts(store: Location, alert_ids: Names, state: str = "acknowledged", note: str = "") -> None:
    """Mark episodes as `acknowledged`, `dismissed` or `open` again. It works while a job holds the store."""
    opened = Store(store)
    for action in [note_on(opened, opened.manifest(), one, state, note) for one in arguments.names(alert_ids)]:
        put_action(opened, action)
    with suppress(BusyError), holding(opened, wait=False):
        pass


def count_as_shown(store: Location, episodes: list[Alert]) -> None:
    """Where the store cannot be written now, they stay new: an alert is better shown twice than never."""
    if episodes:
        with suppress(BusyError, ReadOnlyError), holding(Store(store)) as writer:
            mark_shown(writer, episodes)


@contextmanager
def _with_current_alerts(store: Location, where: ClusterOptions) -> Iterator[tuple[Store, Manifest]]:
    """The store with its alerts brought up to date: in a scratch folder if it is read-only."""
    opened = Store(store)
    try:
        if compared_set(manifest := opened.manifest()) and (
            action_ids(opened) or not alerts_are_current(opened, manifest)
        ):
            with job(store, where) as (writer, cluster):
                update_alerts(writer, cluster.map)
    except BusyError:
        log.warning("A job is writing to the store. These are the alerts of its last commit.")
    except ReadOnlyError:
        with with_actions(opened, read_actions(opened)) as writer:
            update_alerts(writer, serial_map)
            yield writer.store, writer.manifest
        return
    with reading(store) as current:
        yield current


def alerts_from_counts(
    table: Location, *, rule: str | None = None, limit: float | None = None, budget: float | None = None
) -> list[Alert]:
    """The rate rule on a table of images and anomalies for each bin or day. It needs no store."""
    rows = rate_rows(daily(read_counts(absolute(table))), _rate_rule(Rules(), rule, limit, budget))
    return sorted(rows, key=lambda row: row["starts"])


def use_rules(
    writer: Writer,
    watch: Location | None,
    rule: str | None = None,
    limit: float | None = None,
    budget: float | None = None,
) -> None:
    before = Rules(**writer.manifest.options.get("alerts", {}))
    rules = _rate_rule(before, rule, limit, budget)
    rules = rules if watch is None else replace(rules, watch=list(map(asdict, read_watch_list(absolute(watch)))))
    if rules != before:
        writer.keep_option("alerts", asdict(rules))
    if rules.watch != before.watch:
        watched = (f"{own[0].taxon} ({'; '.join(limit_texts(own))})" for own in watch_list(writer.manifest).values())
        log.info(f"Watching {', '.join(watched) or 'no class'}.")


def _rate_rule(rules: Rules, rule: str | None, limit: float | None, budget: float | None) -> Rules:
    if rule not in (None, "default", "paper"):
        raise InputError("The rule is `default` or `paper`.")
    if limit is not None and (rule == "default" or not limit >= 0):
        raise InputError("A limit is a number of anomalies a day, for the paper's rule.")
    if budget is not None and not 0.1 <= budget <= 100:
        raise InputError("A budget is 0.1 to 100 episodes a year.")
    rules = replace(rules, budget=budget or rules.budget)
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
    dashboard = dashboard_address(dashboard)
    with _with_current_alerts(store, where) as (opened, manifest):
        page = render_report(opened, manifest, arguments.locations(archives), dashboard)
    with replacing(output) as file:
        file.write(page.encode())
    return absolute(output)
