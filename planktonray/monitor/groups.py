"""An emerging group: low-margin images that resemble each other and nothing seen before.

If nothing is new, the nearest neighbours of today's anomalies are spread over the past and the labelled
images in proportion. If they are nearly all recent, something has arrived.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

import numpy as np

from planktonray.arrays import unit_rows
from planktonray.monitor.episodes import Episode, merge_days
from planktonray.monitor.summaries import DaySummary, class_moments
from planktonray.records import Array

_WINDOWS, _FULL_DAYS = (1, 3, 7, 14), 40  # sampled days
_OLDER_IMAGES, _FEWEST_DAYS = 4000, 3
_NEIGHBOURS, _WIDER = (5, 10, 20, 40, 80), 2
_CHANCE = 3e-4  # that an ordinary day holds so surprising an image
_LEAST_RECENT, _FEWEST_ANOMALIES = 0.5, 3
_SEEDS_BELOW = 0.75  # score
_SAME_GROUP = 0.55  # cosine distance


def group_episodes(
    days: Sequence[DaySummary], labelled: Array, classes: Array, since: date = date.min
) -> list[Episode]:
    """`labelled` are vectors of the known `classes`."""
    # Directions in which one class varies anyway, such as orientation, say little about kinship.
    residuals = labelled - class_moments(labelled.astype(np.float32), classes, classes.max() + 1)[2][classes]
    variances, axes = np.linalg.eigh(residuals.T @ residuals)
    whiten = (axes / np.sqrt(variances.clip(0) + 0.1 * variances.mean() + 1e-9)).astype(np.float32)
    days = [replace(day, vectors=unit_rows(day.vectors @ whiten).astype(np.float16)) for day in days]
    labelled = unit_rows(labelled @ whiten)
    ends = (end for end, day in enumerate(days, 1) if day.day >= since)
    return merge_days([_find(days[:end], labelled) if end > _FEWEST_DAYS else None for end in ends])


def _find(days: Sequence[DaySummary], labelled: Array) -> Episode | None:
    from scipy.special import bdtrc

    today = days[-1]
    seeds = np.flatnonzero(today.low_margin_scores < _SEEDS_BELOW)
    older = max(1, _OLDER_IMAGES // max(1, len(days) - _FULL_DAYS))
    taken = [(age, day, day.vectors[: None if age < _FULL_DAYS else older]) for age, day in enumerate(reversed(days))]
    ages = np.concatenate(
        [*(np.full(len(vectors), age) for age, _, vectors in taken), np.full(len(labelled), len(days))]
    )
    if not len(seeds) or len(ages) <= _NEIGHBOURS[0]:
        return None
    pool = np.concatenate([*(vectors for _, _, vectors in taken), labelled])
    similarity = pool[seeds] @ pool.T  # today's images come first in the pool
    similarity[np.arange(len(seeds)), seeds] = -2
    reach = min(len(ages) - 1, _WIDER * _NEIGHBOURS[-1])
    nearest = np.argpartition(-similarity, reach - 1, axis=1)[:, :reach]
    nearest = np.take_along_axis(nearest, np.argsort(-np.take_along_axis(similarity, nearest, 1), 1), 1)

    counts, stream = np.array([day.counts for day in reversed(days[-_FULL_DAYS:])]), ages < len(days)
    best: tuple[float, int, int, int] = (1, 0, 0, 0)
    for window in (window for window in _WINDOWS if window <= len(days) - _FEWEST_DAYS):
        # In a bloom of a known class, that class's low-margin images are mostly recent too.
        by_class = counts[:window].sum(0) / counts.sum(0).clip(1) * (ages[stream] < _FULL_DAYS).mean()
        share = np.maximum((ages[stream] < window).mean(), by_class[today.low_margin_classes[seeds]])
        recent = (ages[nearest] < window).cumsum(1)
        for k in (k for k in _NEIGHBOURS if k <= reach):
            # The wider neighbourhood shows how much of this region the labelled images fill.
            expected = share * stream[nearest[:, : _WIDER * k]].mean(1)
            chances = np.where(recent[:, k - 1] >= _LEAST_RECENT * k, bdtrc(recent[:, k - 1] - 1, k, expected), 1)
            best = min(best, (float(chances.min()) * len(seeds), int(chances.argmin()), k, window))
    chance, seed, k, window = best
    if chance > _CHANCE:
        return None
    members = [seeds[seed], *(index for index in nearest[seed, :k] if ages[index] < window)]
    ids = [image_id for _, day, _ in taken[:window] for image_id in day.low_margin_ids]
    anomalies = int((np.concatenate([day.low_margin_scores for _, day, _ in taken[:window]])[members] < 0).sum())
    if anomalies < _FEWEST_ANOMALIES:
        return None
    summary = (
        f"{len(members)} recent images, {anomalies} of them anomalous, resemble each other and nothing seen before."
    )
    strength, examples = -float(np.log10(max(chance, 1e-300))), tuple(ids[index] for index in members)
    new = int((ages[members] == 0).sum())
    return Episode("group", today.day, today.day, today.day, len(members), 0, strength, summary, new, None, examples)


def look_alike_groups(vectors: Array) -> list[Array]:
    """Indices in groups of look-alikes, the largest first and each with its most typical member first.

    Images that resemble fewer than two others form the last group, which may be empty.
    """
    from scipy.cluster.hierarchy import fcluster, linkage

    if len(vectors) < 3:
        return [np.arange(len(vectors))]
    vectors = unit_rows(vectors)
    numbers = fcluster(linkage(vectors, "average", "cosine").clip(0), _SAME_GROUP, "distance")
    sizes = np.bincount(numbers)
    groups = [np.flatnonzero(numbers == number) for number in np.argsort(-sizes, kind="stable") if sizes[number] >= 3]
    groups = [group[np.argsort(-vectors[group] @ vectors[group].mean(0))] for group in groups]
    return [*groups, np.flatnonzero(sizes[numbers] < 3)]
