"""Groups of like images. A sample of them, the anchors, is clustered, and every image joins its nearest anchors."""

from dataclasses import dataclass, replace

import numpy as np
import safetensors.numpy
import scipy

from planktonray.arrays import flatten_groups, nearest_rows, split_groups, unit_rows
from planktonray.detectors.sample import Arrays
from planktonray.grouping.metric import embed, fit_metric, refit_metric
from planktonray.records import Array

ANCHORS, IMAGES_PER_GROUP = 30_000, 20
_SIZE_WEIGHT = 0.35  # of the log of the side; the vectors say little of size
_DISTANCE_WEIGHT, _DENSITY_NEIGHBOURS = 0.7, 30
_NEIGHBOURS, _VOTERS = 5, 7
_SMOOTHING_NEIGHBOURS, _SMOOTHING_ROUNDS, _HUB_PENALTY = 8, 8, 0.45
_FEWEST_TO_REFIT, _FIRST_CLUSTERS = 10_000, 300
_UNLIKE = 0.95  # a quantile


@dataclass(frozen=True, eq=False)
class Groups:
    metric: Arrays
    anchors: Array
    ids: Array  # each anchor's group
    parents: Array  # the group that was split to make that one, or 0

    @property
    def count(self) -> int:
        return len(np.setdiff1d(self.ids, self.parents))

    def assign(self, points: Array) -> tuple[Array, Array]:
        """Each point's group, and its cosine to that group's centre."""
        groups, typicality = np.zeros(len(points), np.int32), np.zeros(len(points), np.float32)
        for parent in np.unique(self.parents):  # a group's id is higher than its parent's
            if (inside := groups == parent).any():
                own = self.parents == parent
                groups[inside] = _vote(points[inside], self.anchors[own], self.ids[own])
        for group in np.unique(groups):
            centre = unit_rows(self.anchors[self.ids == group].mean(0, keepdims=True))[0]
            typicality[groups == group] = points[groups == group] @ centre
        return groups, typicality

    def with_groups(self, points: Array, count: int, first_id: int, parent: int = 0) -> Groups:
        """With further groups made of these points. No image moves between the earlier ones."""
        return replace(
            self,
            anchors=np.concatenate([self.anchors, points]),
            ids=np.concatenate([self.ids, first_id + cluster(points, count)]),
            parents=np.concatenate([self.parents, np.full(len(points), parent)]),
        )

    def are_unlike(self, points: Array) -> Array:
        """Whether each lies further from the anchors than those do from each other."""
        anchors = self.anchors[self.parents == 0]
        usual = nearest_rows(anchors[:: len(anchors) // 2000 + 1], anchors, 2)[0][:, -1]
        return nearest_rows(points, anchors, 1)[0][:, 0] > max(1e-2, np.quantile(usual, _UNLIKE))

    def to_bytes(self) -> bytes:
        own = {"anchors": self.anchors.astype(np.float16), "ids": self.ids, "parents": self.parents}
        arrays = flatten_groups({"metric": self.metric, "groups": own})
        return safetensors.numpy.save({key: np.ascontiguousarray(array) for key, array in arrays.items()})

    @staticmethod
    def from_bytes(data: bytes) -> Groups:
        arrays = split_groups(safetensors.numpy.load(data))
        own = arrays["groups"]
        return Groups(arrays["metric"], own["anchors"].astype(np.float32), own["ids"], own["parents"])


def no_groups(x: Array, sizes: Array) -> Groups:
    """With a metric for images like these."""
    metric = _with_scales(fit_metric(x), x, sizes)
    if len(x) >= _FEWEST_TO_REFIT:
        some = x[:ANCHORS]
        clusters = cluster(as_points(metric, some, sizes[:ANCHORS]), _FIRST_CLUSTERS)
        metric = _with_scales(refit_metric(some, clusters), x, sizes)
    return Groups(metric, np.empty((0, metric["axes"].shape[1] + 2), np.float32), np.empty(0, int), np.empty(0, int))


def _with_scales(metric: Arrays, x: Array, sizes: Array) -> Arrays:
    metric["log_side"] = np.nan_to_num(np.median(np.log(sizes).mean(1), keepdims=True))
    metric["log_distance"] = np.log(np.median(np.linalg.norm(embed(metric, x), axis=1), keepdims=True) + 1e-6)
    return metric


def as_points(metric: Arrays, x: Array, sizes: Array) -> Array:
    """Where images lie, from their vectors and their widths and heights."""
    log_side = np.nan_to_num(np.log(sizes).mean(1) - metric["log_side"])
    z = embed(metric, x)
    # Where one form dominates, it lies about the mean in every direction, and only distance sets the others apart.
    distance = np.log(np.linalg.norm(z, axis=1) + 1e-6) - metric["log_distance"]
    return unit_rows(np.column_stack([unit_rows(z), _SIZE_WEIGHT * log_side, _DISTANCE_WEIGHT * distance.clip(-1, 3)]))


def favouring_rare(points: Array, count: int) -> Array:
    """A sample in which the commonest form does not take all the room. `points` are in random order."""
    if len(points) <= count:
        return points
    sparseness = nearest_rows(points, points[:2000], 2)[0][:, 1] ** 4 + 1e-9
    return points[np.random.default_rng(0).choice(len(points), count, replace=False, p=sparseness / sparseness.sum())]


def cluster(points: Array, count: int) -> Array:
    """Numbers from 0, the largest cluster first: k-means, after drawing each point towards its neighbours."""
    from sklearn.cluster import KMeans

    distances, neighbours = nearest_rows(points, points, _DENSITY_NEIGHBOURS)
    if len(points) >= 2 * _NEIGHBOURS * count:
        # An image in a dense region is close to those of many kinds, so it counts as further away.
        corrected = distances / (distances[:, 1:11].mean(1)[neighbours] + 1e-6) ** _HUB_PENALTY
        closest = np.take_along_axis(neighbours, corrected.argsort(1, kind="stable")[:, : _SMOOTHING_NEIGHBOURS + 1], 1)
        for _ in range(_SMOOTHING_ROUNDS):
            points = unit_rows(points[closest].mean(1))
    found = _islands(neighbours[:, : _NEIGHBOURS + 1], len(points) // count)
    found[found >= count // 3] = -1
    rest, first = found < 0, found.max() + 1
    count = min(count - first, len(np.unique(points[rest].round(3), axis=0)))
    sparseness = distances[rest, -1] ** 3.5 + 3e-4  # so that the commonest form does not take all the groups
    found[rest] = first + KMeans(count, max_iter=25, random_state=0).fit_predict(points[rest], sample_weight=sparseness)
    return np.argsort(-np.bincount(found), kind="stable").argsort()[found]


def _islands(neighbours: Array, largest: int) -> Array:
    """Numbers from 0 for the rare forms whose images have only each other as neighbours, and -1 for the rest."""
    count, each = neighbours.shape
    graph = scipy.sparse.csr_array(
        (np.ones(count * each), neighbours.ravel(), np.arange(count + 1) * each), (count, count)
    )
    parts = scipy.sparse.csgraph.connected_components(graph, connection="strong")[1]
    sizes, leads_out = np.bincount(parts), np.bincount(parts, (parts[neighbours] != parts[:, None]).any(1))
    islands = np.flatnonzero((sizes <= largest) & (leads_out == 0))
    numbers = np.full(len(sizes), -1)
    numbers[islands[np.argsort(-sizes[islands], kind="stable")]] = np.arange(len(islands))
    return numbers[parts]


def _vote(points: Array, anchors: Array, ids: Array) -> Array:
    """The nearest anchor counts most, and an image that is an anchor keeps its own group."""
    distances, nearest = nearest_rows(points, anchors, _VOTERS)
    voters, weights = ids[nearest], 1 / (distances**2 + 1e-9)
    totals = ((voters[:, :, None] == voters[:, None]) * weights[:, None]).sum(2)
    return voters[np.arange(len(points)), totals.argmax(1)]
