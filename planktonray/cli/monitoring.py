"""alerts and report."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Option

import planktonray
from planktonray import defaults
from planktonray.cli import options as o
from planktonray.cli.app import EXIT_NEW_ALERT, command
from planktonray.phrases import amount

if TYPE_CHECKING:
    from planktonray.pipeline.alerts.rows import Alert


def episodes_text(episodes: list[Alert]) -> str:
    lines = []
    for one in episodes:
        per_ml = f" {amount(one['per_ml'])} per mL." if one["per_ml"] is not None and one["kind"] == "rate" else ""
        lines.append(f"{one['starts']} to {one['ends']}  {one['site'] or '-'}  {one['kind']}: {one['summary']}{per_ml}")
        facts = [one.get("alert_id"), "ongoing" if one.get("ongoing") else None, one.get("state"), one.get("note")]
        lines += [f"    {'; '.join(filter(None, facts))}"] if any(facts) else []
        lines += [f"    To name it: label --group {one['alert_id']}=NAME"] if one.get("first_seen") else []
        lines += [f"    {one['instrument_changes']}"] if one.get("instrument_changes") else []
    return "\n".join(lines) or "No alert episodes."


@command
def alerts(
    store: Annotated[str | None, Option(envvar="PLANKTONRAY_STORE", metavar="PATH_OR_URL", help="The store.")] = None,
    counts: Annotated[
        str | None, Option(metavar="FILE", help="Run the rate rule on this table instead of a store.")
    ] = None,
    bank: o.Bank = None,
    watch: o.Watch = None,
    rule: Annotated[
        Literal["default", "paper"] | None, Option(help="The rate rule. The store keeps the choice.")
    ] = None,
    limit: Annotated[float | None, Option(help="Use the paper's rule with this many anomalies a day.")] = None,
    budget: Annotated[
        float | None, Option(help=f"Rate episodes a year to aim for. Default: {defaults.EPISODES_A_YEAR:g}.")
    ] = None,
    acknowledge: Annotated[list[str] | None, Option(metavar="ID", help="Mark an episode as seen to.")] = None,
    dismiss: Annotated[list[str] | None, Option(metavar="ID", help="Mark an episode as a false alarm.")] = None,
    reopen: Annotated[list[str] | None, Option(metavar="ID", help="Take either mark back.")] = None,
    note: Annotated[str, Option(help="Text to keep with the mark.")] = "",
    fail_on_new: o.FailOnNew = False,
    json: o.Json = False,
    *,
    where: o.Cluster,
) -> None:
    """Show alert episodes."""
    from planktonray.outputs.results import to_json

    def show(episodes: list[Alert]) -> None:
        print(to_json(episodes, 2) if json else episodes_text(episodes), flush=True)

    answers = {"acknowledged": acknowledge, "dismissed": dismiss, "open": reopen}
    if note and not any(answers.values()):
        raise typer.BadParameter("--note goes with --acknowledge or --dismiss.")
    if counts:
        if watch or bank or any(answers.values()):
            raise typer.BadParameter("--counts runs the rate rule alone. Those options need a store.")
        show(new := planktonray.alerts_from_counts(counts, rule=rule, limit=limit, budget=budget))
    elif store:
        for state, ids in answers.items():
            if ids:
                planktonray.answer_alerts(store, ids, state, note)
        given: dict[str, Any] = {"bank": bank, "watch": watch, "rule": rule, "limit": limit, "budget": budget}
        found = planktonray.alerts(
            store, announce=fail_on_new, show=lambda result: show(result.episodes), **given, **vars(where)
        )
        new = found.new
    else:
        raise typer.BadParameter("Give --store or --counts.")
    raise typer.Exit(EXIT_NEW_ALERT if fail_on_new and new else 0)


@command
def report(
    store: o.Store,
    output: Annotated[str, Option("--output", "-o", metavar="FILE")] = defaults.REPORT,
    archives: o.MovedTo = None,
    dashboard: o.Dashboard = None,
    address: o.Address = None,
) -> None:
    """Write one HTML file with populations, alerts and their images."""
    print(planktonray.report(store, output, archives=archives or (), dashboard=dashboard, address=address))
