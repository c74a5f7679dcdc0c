"""The sweep stage: a grid of settings, compared on validation images. Only the winner meets the test images."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from planktonray.cluster.session import Cluster
from planktonray.defaults import SWEPT_COMPONENTS, SWEPT_CONTAMINATIONS
from planktonray.detectors.measuring.metrics import Cell
from planktonray.detectors.measuring.trials import Outcome, Trial
from planktonray.detectors.sample import TEST, VAL
from planktonray.detectors.settings import SWEPT_DETECTORS, Settings
from planktonray.errors import InputError
from planktonray.pipeline.training.evaluate import EvaluationConfig, Evaluator, record
from planktonray.pipeline.training.train import Training
from planktonray.records import Row
from planktonray.store.writer import Writer


@dataclass(frozen=True)
class Grid:
    detectors: Sequence[str] = SWEPT_DETECTORS
    contaminations: Sequence[float] = SWEPT_CONTAMINATIONS
    components: Sequence[int] | None = None  # None: as in the paper, 50 for all and SWEPT_COMPONENTS for the best


def merit(result: Row) -> float:
    return ((result["sensitivity"] or 0) + (result["specificity"] or 0)) / 2


def sweep(
    writer: Writer, cluster: Cluster, trainings: Sequence[Training], grid: Grid, config: EvaluationConfig
) -> list[Row]:
    """A validation result for every point, then the test result of the best one."""
    results: list[Row] = []
    best: tuple[float, list[Row]] = (-1, [])
    for training in trainings:
        points = [
            _point(training, detector, {"contamination": contamination, "components": components})
            for detector in grid.detectors
            for contamination in grid.contaminations
            for components in grid.components or [training.settings.components]
        ]
        evaluator = Evaluator(writer, cluster, training, config)
        if len(evaluator.sample.tuned_classes) == len(evaluator.sample.classes):
            raise InputError(
                f"{training.feature_set} was tuned on every class, so it has no honest specificity to be ranked by. "
                "Withhold some with `tune --unknown`."
            )
        if evaluator.withheld:
            evaluator.notes.append(
                f"On {training.feature_set} the withheld classes' validation images guide the sweep."
            )
        tried = _validate(evaluator, points)
        projecting = [settings for settings in tried if "components" in settings.kind.parameters]
        if grid.components is None and projecting:
            leader = max(projecting, key=lambda settings: merit(tried[settings][0]))
            tried |= _validate(
                evaluator, [replace(leader, components=n) for n in SWEPT_COMPONENTS if n != leader.components]
            )
        results += [result for result, _ in tried.values()]
        settings, (result, outcomes) = max(tried.items(), key=lambda item: merit(item[1][0]))
        if merit(result) > best[0] and (evaluator.sample.split == TEST).any():
            best = merit(result), evaluator.measure([(settings, Cell(), outcomes)])
    return record(writer, results + best[1])


def _point(training: Training, detector: str, values: dict[str, Any]) -> Settings:
    settings = replace(training.settings, detector=detector)
    settings = replace(settings, **{name: values[name] for name in settings.kind.parameters})
    return replace(training, settings=settings).settings  # which checks that it suits the features


def _validate(evaluator: Evaluator, points: Sequence[Settings]) -> dict[Settings, tuple[Row, list[Outcome]]]:
    by_projection = defaultdict(list)
    for settings in dict.fromkeys(points):
        by_projection[settings.components].append(settings)
    found = evaluator.outcomes([Trial(tuple(alike)) for alike in by_projection.values()])
    cells = [(settings, Cell(split=VAL), outcomes) for group in found for settings, outcomes in group.items()]
    return {
        settings: (result, outcomes)
        for (settings, _, outcomes), result in zip(cells, evaluator.measure(cells), strict=True)
    }
