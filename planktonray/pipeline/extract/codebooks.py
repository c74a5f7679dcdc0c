"""Learning a descriptor's codebook from a sample of the training images."""

from collections.abc import Collection

import pyarrow as pa
import safetensors.numpy

from planktonray.cluster.session import Cluster
from planktonray.errors import InputError
from planktonray.features.recipes import CODEBOOK_SCALES, descriptor_fingerprint, recipe_of
from planktonray.log import log
from planktonray.pipeline.feature_sets import publish_model, seen_images
from planktonray.pipeline.labels.sampling import draw_labels, with_label_map
from planktonray.pipeline.pixels import Archive
from planktonray.pipeline.request import Request
from planktonray.pipeline.visibility import check_visible
from planktonray.records import Array, TaskMap
from planktonray.store.manifest import FeatureSet, Manifest
from planktonray.store.storage import Store
from planktonray.store.writer import Writer

_IMAGES = 600


def lacks_codebook(manifest: Manifest, name: str) -> bool:
    return recipe_of(name).has_codebook and name not in manifest.feature_sets


def add_codebook(writer: Writer, cluster: Cluster, name: str, request: Request) -> None:
    writer.commit()
    check_visible(cluster, writer.store)
    manifest = with_label_map(writer.manifest, request.label_map)
    codebook, ids = learn_codebook(writer.store, manifest, cluster.map, name, request.withheld)
    entry = FeatureSet(descriptor_fingerprint(name, codebook), recipe_of(name).width or 0)
    publish_model(writer, name, entry, writer.store.write_blob("models", name, codebook), seen_images(ids))


def learn_codebook(
    store: Store, manifest: Manifest, tasks: TaskMap, name: str, without: Collection[str] = ()
) -> tuple[bytes, pa.ChunkedArray]:
    """Also returns the ids of the images that it has seen."""
    if not manifest.rows("labels"):
        raise InputError(f"{name} learns its codebook from training images. Give a labelled set with --labels.")
    rows, _ = draw_labels(store, manifest, [], _IMAGES, ("train",)).without(without)
    if not len(rows):
        raise InputError(f"No training image is left for {name} to learn its codebook from.")
    ids = rows["image_id"].take(pa.array(range(0, len(rows), -(-len(rows) // _IMAGES))))
    log.info(f"Learning the {name} codebook from {len(ids):,} training images.")
    parts = tasks(_learn, (Archive(store, manifest), name, ids.to_pylist()), range(CODEBOOK_SCALES))
    return safetensors.numpy.save({key: array for part in parts for key, array in part.items()}), ids


def _learn(shared: tuple[Archive, str, list[str]], scale: int) -> dict[str, Array]:
    from planktonray.features.encoders.descriptors import learn_scale

    archive, name, ids = shared
    found = {image_id: pixels.copy() for image_id, pixels in archive.read_most(ids, log.debug)}
    return learn_scale(name, scale, [found[image_id] for image_id in sorted(found)])
