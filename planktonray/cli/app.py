"""The application object, how commands join it, and their exit codes.

Commands import the API inside their bodies, which keeps `--help` instant.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from planktonray.log import log

if TYPE_CHECKING:
    from planktonray.records import Imported, Reject

EXIT_INPUTS_FAILED, EXIT_NEW_ALERT = 3, 4

app = typer.Typer(
    help="Find what is in a plankton image archive, and when something changes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Add a command. A parameter whose type is a dataclass stands for all of that class's options."""
    own = inspect.signature(function).parameters
    groups: dict[str, Any] = {name: one.annotation for name, one in own.items() if is_dataclass(one.annotation)}

    @wraps(function)
    def with_groups(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        function(**given)

    flat = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name in own
        for parameter in (inspect.signature(groups[name]).parameters.values() if name in groups else [own[name]])
    ]
    vars(with_groups)["__signature__"] = inspect.Signature(flat)
    with_groups.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return app.command()(with_groups)


@app.callback(invoke_without_command=True)
def _root(version: Annotated[bool, Option("--version", help="Show the version.")] = False) -> None:
    if version:
        from importlib import metadata

        print(f"planktonray {metadata.version('planktonray')}")
        raise typer.Exit


def named(done: Imported) -> str:
    return f" This is {done.import_id}." if done.import_id else ""


def exit_if_failed(failed: Sequence[Reject], listed: bool = True) -> None:
    if failed:
        for reject in failed[:10]:
            log.error(f"Failed: {reject.source}: {reject.reason}")
        where = " `status` and the rejects view list them." if listed else ""
        log.error(f"{len(failed):,} failed; the rest is committed.{where}")
        raise typer.Exit(EXIT_INPUTS_FAILED)
