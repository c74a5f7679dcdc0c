"""Fine-tuning the backbone."""

from typing import Any

from planktonray.api import arguments
from planktonray.api.arguments import Locations, Names, Years, job
from planktonray.cluster.sizing import Resources
from planktonray.pipeline import tune as tuning
from planktonray.pipeline.stock import take_stock
from planktonray.records import Location
from planktonray.store.database import connect


def tune(
    store: Location,
    name: str,
    *,
    labels: Locations = (),
    features: str = "compact",
    weights: Location | None = None,
    unknown: Names = (),
    years: Years = None,
    epochs: float | None = None,
    minutes: float = 25,
    max_per_class: int = 20_000,
    seed: int = 0,
    label_map: Location | None = None,
    resources: Resources | None = None,
    address: str | None = None,
    wait: float = 60,
) -> dict[str, Any]:
    """Fine-tune the backbone of `features` on the store's labels, and publish it as the feature set `name`."""
    asked = arguments.request((), labels, weights, resources=resources)
    plan = tuning.Tuning(
        name,
        features,
        asked.weights,
        arguments.names(unknown),
        arguments.years(years),
        epochs,
        minutes,
        max_per_class,
        seed,
    )
    with job(store, address, wait, create=bool(asked.sources)) as (writer, cluster):
        arguments.use_label_map(writer, label_map)
        with connect(writer.store) as db:
            take_stock(writer, db, asked)
        writer.commit()
        return tuning.tune(writer, cluster, plan, asked.resources)
