"""The templates that the report and the review pages share."""

from collections.abc import Callable
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import TYPE_CHECKING, Any

from planktonray.errors import InputError
from planktonray.outputs.charts import KIND_COLOURS
from planktonray.phrases import EPISODE_TITLES, amount, counted

if TYPE_CHECKING:
    from jinja2 import Environment


def chart_library() -> Traversable:
    return files("plotly") / "package_data" / "plotly.min.js"


def environment(*further_packages: str) -> Environment:
    from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

    loader = ChoiceLoader([PackageLoader(name) for name in (*further_packages, "planktonray.outputs")])
    templates = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    forms: dict[str, Callable[[Any], str]] = {
        "number": lambda value: f"{value:,}",
        "amount": amount,
        "percent": lambda value: f"{value:.1%}" if 0 < value < 0.1 else f"{value:.0%}",
    }
    templates.filters |= {name: _blank_if_none(form) for name, form in forms.items()} | {"counted": counted}
    templates.globals |= {"titles": EPISODE_TITLES, "kind_colours": KIND_COLOURS}
    return templates


def _blank_if_none(form: Callable[[Any], str]) -> Callable[[Any], str]:
    return lambda value: "" if value is None else form(value)


def dashboard_address(given: str | None) -> str | None:
    if given and not given.startswith(("https://", "http://")):
        raise InputError("A Dashboard's address starts with https:// and ends with the dataset's name.")
    return given and given.rstrip("/")
