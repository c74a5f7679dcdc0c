"""alerts and report."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Option

import planktonray
from planktonray import defaults
from planktonray.cli import options as o
from planktonray.cli.app import EXIT_NEW_ALERT, command

if TYPE_CHECKING:
    from planktonray.pipeline.alerts.rows import Alert


def episodes_text(episodes: list["Alert"]) -> str:
    lines = []
    for one in episodes:
        amount = f" {one['per_ml']:,.3g} per mL." if one["per_ml"] is not None and one["kind"] == "rate" else ""
        lines.append(
            f"{one['starts']} to {one['ends']}  {one['instrument'] or '-'}  {one['kind']}: {one['summary']}{amount}"
        )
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
    fail_on_new: o.FailOnNew = False,
    json: o.Json = False,
    *,
    where: o.Cluster,
) -> None:
    """Show alert episodes."""
    from planktonray.outputs.results import to_json

    def show(episodes: list["Alert"]) -> None:
        print(to_json(episodes, 2) if json else episodes_text(episodes), flush=True)

    if counts:
        if watch or bank:
            raise typer.BadParameter("--watch and --bank need a store; --counts runs the rate rule alone.")
        show(new := planktonray.alerts_from_counts(counts, rule=rule, limit=limit, budget=budget))
    elif store:
        given: dict[str, Any] = {"bank": bank, "watch": watch, "rule": rule, "limit": limit, "budget": budget} | vars(
            where
        )
        new = planktonray.alerts(store, show=lambda result: show(result.episodes), **given).new
    else:
        raise typer.BadParameter("Give --store or --counts.")
    raise typer.Exit(EXIT_NEW_ALERT if fail_on_new and new else 0)


@command
def report(
    store: o.Store,
    output: Annotated[str, Option("--output", "-o", metavar="FILE")] = defaults.REPORT,
    archives: o.MovedTo = None,
    dashboard: Annotated[str | None, Option(metavar="URL", help="Link ROIs to this IFCB Dashboard dataset.")] = None,
    address: o.Address = None,
) -> None:
    """Write one HTML file with populations, alerts and their images."""
    print(planktonray.report(store, output, archives=archives or (), dashboard=dashboard, address=address))
