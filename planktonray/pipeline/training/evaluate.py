"""The evaluate stage: fit banks with and without each class, and measure them on held-out images."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from planktonray import defaults
from planktonray.cluster.session import Cluster
from planktonray.detectors.measuring.metrics import Cell, measure
from planktonray.detectors.measuring.trials import Outcome, Trial, class_indices, run_trial, with_folds
from planktonray.detectors.sample import SPLIT_NAMES, TEST, Sample, training_split
from planktonray.detectors.settings import Settings
from planktonray.errors import InputError
from planktonray.features.recipes import members, recipe_of
from planktonray.pipeline.labels.sampling import draw_labels, gather, small_class_note
from planktonray.pipeline.progress import progress
from planktonray.pipeline.training.train import Training
from planktonray.pipeline.visibility import check_visible
from planktonray.records import Row
from planktonray.store.schemas import rows_to_table
from planktonray.store.storage import new_id
from planktonray.store.writer import Writer, among, now


@dataclass(frozen=True)
class EvaluationConfig:
    unknown: tuple[str, ...] = ()  # classes kept from every bank; specificity is then theirs alone
    folds: int = defaults.FOLDS
    refit_projection: bool = False

    def __post_init__(self) -> None:
        if self.folds < 2:
            raise InputError("Classes are left out in 2 folds or more.")


class Evaluator:
    """One feature set's labelled vectors, loaded once for any number of trials."""

    def __init__(
        self, writer: Writer, cluster: Cluster, training: Training, config: EvaluationConfig, by_year: bool = False
    ) -> None:
        store, manifest, self.name = writer.store, writer.manifest, training.feature_set
        drawn = draw_labels(
            store, manifest, [self.name], training.settings.max_per_class, years=training.years, by_year=by_year
        )
        check_visible(cluster, store)
        self.cluster, self.config = cluster, config
        self.sample = gather(store, manifest, cluster, self.name, drawn)
        self.notes = small_class_note(drawn)
        classes = self.sample.classes
        tunings = [tuning for name in members(self.name) if (tuning := manifest.feature_sets[name].tuning)]
        self.withheld = class_indices(classes, config.unknown)
        if tuned := [classes[index] for index in self.withheld if index in self.sample.tuned_classes]:
            raise InputError(
                f"{self.name} was tuned on {', '.join(tuned)}, which therefore cannot count as unknown. "
                "Give the same --unknown to `tune`."
            )
        if not self.withheld:
            meant = {name for tuning in tunings for name in tuning["unknown"]} & {*classes} - {*drawn.tuned_classes}
            self.withheld = class_indices(classes, sorted(meant))
        for name in (name for name in members(self.name) if recipe_of(name).has_codebook):
            seen = among(drawn.rows["image_id"], writer.read("model_images", name)["image_id"].combine_chunks())
            if np.isin(self.sample.y[seen.to_numpy()], self.withheld).any():
                self.notes.append(f"The {name} codebook has seen images of the withheld classes, without labels.")
        if tunings and by_year:
            self.notes.append("The backbone was tuned once, and may have seen training images of later years.")
        if len(training_split(self.sample).class_ids) == 1:
            self.notes.append("A bank of one class has no balanced threshold. The monitoring one stands in.")

    def outcomes(self, trials: Sequence[Trial]) -> list[dict[Settings, list[Outcome]]]:
        """For each trial and each of its settings: the whole bank's outcome, then each fold's."""
        config = self.config
        trials = [replace(trial, withheld=self.withheld, refit_projection=config.refit_projection) for trial in trials]
        if any(not len(training_split(self.sample, trial.years, trial.withheld).class_ids) for trial in trials):
            raise InputError("No class with enough training images is left to build a bank from.")
        families = [with_folds(trial, self.sample, config.folds) for trial in trials]
        tasks = [trial for family in families for trial in family]
        results = self.cluster.map(run_trial, self.sample, tasks)
        found = []
        with progress(f"Fitting banks on {self.name}", len(tasks), "banks") as advance:
            for family in families:
                folds = []
                for outcomes in islice(results, len(family)):
                    folds.append(outcomes)
                    advance(1)
                found.append(
                    {settings: [fold[number] for fold in folds] for number, settings in enumerate(family[0].grid)}
                )
        return found

    def measure(self, cells: Sequence[tuple[Settings, Cell, list[Outcome]]]) -> list[Row]:
        """For each cell its averages, with the rows of its classes under `classes`."""
        items = ((replace(cell, unknown=self.withheld or None), outcomes) for _, cell, outcomes in cells)
        results = []
        for (settings, cell, _), (average, *classes) in zip(
            cells, self.cluster.map(_measure, self.sample, items), strict=True
        ):
            keys = {
                "feature_set": self.name,
                "detector": settings.detector,
                "contamination": settings.heeded("contamination"),
                "components": settings.heeded("components"),
                "train_years": _span(cell.train_years),
                "test_year": cell.test_year,
                "split": SPLIT_NAMES[cell.split],
                "accept": settings.accept,
            }
            note = " ".join(filter(None, [*self.notes, average["note"]])) or None
            results.append(keys | average | {"note": note, "classes": [keys | row for row in classes]})
        return results


def _measure(sample: Sample, item: tuple[Cell, list[Outcome]]) -> list[Row]:
    return measure(sample, *item)


def _span(years: Collection[int] | None) -> str | None:
    if not years:
        return None
    first, last = min(years), max(years)
    return f"{first}-{last}" if 1 < len(years) == last - first + 1 else ",".join(map(str, sorted(years)))


def evaluate(writer: Writer, cluster: Cluster, training: Training, config: EvaluationConfig) -> Row:
    evaluator, settings = Evaluator(writer, cluster, training, config), training.settings
    require_test_images(evaluator.sample)
    years = training.years or None
    (outcomes,) = evaluator.outcomes([Trial((settings,), years)])
    return record(writer, evaluator.measure([(settings, Cell(years), outcomes[settings])]))[0]


def across_years(writer: Writer, cluster: Cluster, training: Training, config: EvaluationConfig) -> list[Row]:
    """Train on each year and test on it and each later one. Also train on all the years before each."""
    evaluator, settings = Evaluator(writer, cluster, training, config, by_year=True), training.settings
    sample = evaluator.sample
    require_test_images(sample)
    dated = [
        year for year in np.unique(sample.year).tolist() if year and (not training.years or year in training.years)
    ]
    if not dated:
        raise InputError("No labelled image has a year. Dated file names or year folders such as 2008/ give one.")
    if undated := int((sample.year == 0).sum()):
        evaluator.notes.append(f"{undated:,} labelled images have no year and are left out.")
    tested = [year for year in dated if (sample.split[sample.year == year] == TEST).any()]
    plan: dict[tuple[int, ...], list[int]] = {(year,): [later for later in tested if later >= year] for year in dated}
    plan |= {tuple(dated[:index]): [year] for index, year in enumerate(dated) if index > 1 and year in tested}
    for years in list(plan):
        if not training_split(sample, years, evaluator.withheld).makes_a_bank(settings.kind.fewest_classes):
            evaluator.notes.append(f"{_span(years)} has too few labelled images to train on.")
            del plan[years]
    if not any(plan.values()):
        raise InputError("No year has enough labelled images to train and test on.")
    found = evaluator.outcomes([Trial((settings,), years) for years in plan])
    cells = [
        (settings, Cell(years, year), outcomes[settings])
        for (years, test_years), outcomes in zip(plan.items(), found, strict=True)
        for year in test_years
    ]
    return record(writer, evaluator.measure(cells))


def require_test_images(sample: Sample) -> None:
    if not (sample.split == TEST).any():
        raise InputError("No labelled image is a test image. Add a test folder, or give folders without splits.")


def record(writer: Writer, results: list[Row]) -> list[Row]:
    run: dict[str, Any] = {"run_id": new_id()[:12], "time": now()}
    writer.append(
        "evaluations",
        rows_to_table("evaluations", (run | row for result in results for row in (result, *result["classes"]))),
    )
    return [{"run_id": run["run_id"]} | result for result in results]
