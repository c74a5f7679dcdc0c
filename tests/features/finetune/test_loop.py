from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from planktonray.features.encoders.tuned import TunedEncoder
from planktonray.features.finetune import loop, model
from planktonray.features.finetune.config import FinetuneConfig, balancing_chances
from planktonray.features.vit.backbone import from_timm
from planktonray.features.vit.model import Vit
from planktonray.features.vit.pose import PoseEmbedder, are_scenes, reduce_image
from planktonray.records import WorkerContext
from tests.support.vectors import cosines, needs_gpu, odd_images
from tests.support.world import shapes

IMAGES = shapes(120)
CONFIG = FinetuneConfig(np.arange(120) % 4, np.arange(120) >= 96, epochs=30)


@pytest.fixture(scope="module")
def base():
    """Its weights are random, so it needs a far higher rate than a pretrained backbone."""
    torch.manual_seed(0)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"_RATE": 0.1, "_HEAD_RATE": 0.02, "_TEACHER_SHARE": 0.1}.items():
            patch.setattr(model, name, value)
        yield from_timm(timm.create_model("test_vit", num_classes=0, depth=5))


def tune(base, config=CONFIG, asked=None, **context):
    def read(rows):
        (asked if asked is not None else []).append(rows)
        return ((row, IMAGES[row]) for row in rows[::-1])

    return loop.tune(base, config, read, WorkerContext(**context))


@pytest.fixture(scope="module")
def tuned(base):
    checkpoints = []
    return *tune(base, save=lambda state: checkpoints.append(state())), checkpoints


def test_it_learns_and_a_resumed_run_ends_with_the_same_weights(base, tuned):
    vit, progress, checkpoints = tuned
    assert progress.accuracy > 0.7 and (progress.ended, progress.views) == ("schedule", 30 * 96)
    told = []
    shuffled = replace(base, tensors=dict(reversed(base.tensors.items())))
    resumed, _ = tune(shuffled, resumed=checkpoints[0], report=lambda progress: told.append(progress.steps))
    assert resumed.digest == vit.digest and told[0] > 5


def test_odd_images_get_finite_vectors_that_ignore_their_batch_mates(tuned):
    encoder, images = TunedEncoder(Vit.from_bytes(tuned[0].to_bytes())), odd_images()
    together = encoder.encode(images)
    assert np.isfinite(together.astype(np.float16)).all()
    assert cosines(together, np.concatenate([encoder.encode([image]) for image in images])).min() > 0.999


def test_an_organism_is_seen_the_same_however_it_lies(base):
    bar = np.full((120, 120), 200, np.uint8)
    bar[54:66, 20:100], bar[50:70, 80:100] = 90, 40
    turned = [np.asarray(Image.fromarray(bar).rotate(angle, Image.BICUBIC, fillcolor=200)) for angle in (20, -20, 65)]
    embedder = PoseEmbedder(base, torch.device("cpu"), scenes=False)
    means = embedder.embed([reduce_image(image) for image in (*turned, IMAGES[0])], 1000)[0].mean(1)
    *same, other = (means[1:] - means[0]).norm(dim=1)
    assert max(same) < other / 2


def test_busy_grounds_are_scenes():
    noise = np.random.default_rng(0).integers(0, 256, (5, 60, 80, 3), np.uint8)
    assert are_scenes(list(map(reduce_image, noise))) and not are_scenes(list(map(reduce_image, IMAGES)))


def test_many_images_are_streamed_within_the_time_budget(base, monkeypatch):
    monkeypatch.setattr(loop, "WINDOW", 32)
    asked = []
    _, progress = tune(base, replace(CONFIG, epochs=1e5, minutes=0.04), asked)
    assert (progress.ended, progress.done) == ("time", 1)
    assert max(map(len, asked)) == 32 and len({*np.concatenate(asked[1:])} & {*range(96)}) > 50
    assert not {*np.concatenate(asked[1:])} & {*range(96, 120)}


def test_it_stops_when_validation_gets_worse_and_keeps_the_earlier_weights(base):
    wrong = np.where(CONFIG.held, (CONFIG.y + 1) % 4, CONFIG.y)
    _, progress = tune(base, replace(CONFIG, y=wrong, epochs=45))
    assert progress.ended == "validation" and progress.views < 45 * 96


@given(st.lists(st.integers(1, 400), min_size=1, max_size=8))
def test_a_classs_share_follows_the_root_of_its_size(counts):
    y = np.repeat(np.arange(len(counts)), counts)
    assert np.bincount(y, balancing_chances(y)) == pytest.approx(np.sqrt(counts) / np.sqrt(counts).sum())


@pytest.mark.gpu
@needs_gpu
def test_tuning_on_a_gpu(base):
    vit, progress = tune(base, device="cuda")
    on_cpu, on_gpu = (TunedEncoder(vit, device).encode(odd_images() + IMAGES) for device in ("cpu", "cuda"))
    assert progress.accuracy > 0.7 and cosines(on_cpu, on_gpu).min() >= 0.999
