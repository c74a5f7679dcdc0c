import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from planktonray.errors import InputError, ModelError
from planktonray.features.encoders import fastest
from planktonray.features.encoders.compact import CompactEncoder, token_batches, token_plan
from planktonray.features.encoders.interface import build_encoder
from planktonray.features.recipes import RECIPES, parse_spec
from planktonray.features.resize import bicubic, bilinear, resize_by_products
from planktonray.features.vit.backbone import load_timm, load_vit
from planktonray.features.vit.model import Embedder
from planktonray.sources.files.images import decode_image
from planktonray.sources.ifcb.bins import read_bin
from planktonray.sources.listing import FoundBin, list_source
from planktonray.sources.locations import Reader
from tests.support.vectors import cosines, needs_gpu, odd_images
from tests.support.world import DATA, needs_data, shapes

CPU = torch.device("cpu")
DINO, VIT_S = RECIPES["compact"].default_model, "vit_small_patch16_224.augreg_in21k"
SIZES = st.tuples(st.integers(1, 300), st.integers(1, 300))


def real_images():
    with Reader() as reader:
        for source, step in (
            ("ifcb-bins", 1),
            ("chaetoceros.zip", 300),
            ("fish10.zip", 900),
            ("planktonset22.zip", 2000),
        ):
            for item in islice(list_source(str(DATA / source), ()), 0, None, step):
                if isinstance(item, FoundBin):
                    yield from islice(read_bin(item.files, reader).images.values(), 1)
                else:
                    yield decode_image(reader.read(item.location, 2**24))


def plain_timm(name, images):
    model = load_timm(name, None, **({"img_size": 224} if "vit" in name else {}))
    squashed = np.stack([Image.fromarray(image).convert("RGB").resize((224, 224), Image.BILINEAR) for image in images])
    x = (torch.from_numpy(squashed) / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    with torch.inference_mode():
        return model(x.permute(0, 3, 1, 2))


@pytest.fixture(scope="module")
def compact():
    return build_encoder("compact")


@given(st.lists(SIZES, min_size=1, max_size=3), SIZES, st.booleans(), st.booleans())
def test_resizing_a_mixed_batch_equals_pillow(sizes, target, cubic, colour):
    images = [np.random.default_rng(size).integers(0, 256, (*size, 3) if colour else size, np.uint8) for size in sizes]
    ours = resize_by_products(images, *target, bicubic if cubic else bilinear, CPU).permute(0, 2, 3, 1).numpy()
    for image, result in zip(images, ours, strict=True):
        expected = np.asarray(Image.fromarray(image).resize(target[::-1], Image.BICUBIC if cubic else Image.BILINEAR))
        assert np.array_equal(result.reshape(expected.shape), expected)


@given(st.integers(1, 8000), st.integers(1, 8000))
def test_the_grid_follows_the_shape_and_holds_the_tokens(height, width):
    tokens, rows, columns = token_plan(height, width, 14)
    assert 40 <= tokens <= 64 and tokens <= rows * columns <= 160
    assert height == width or token_plan(width, height, 14) == (tokens, columns, rows)


@pytest.mark.parametrize("name", [VIT_S, DINO, "resnet18.a1_in1k"])
@pytest.mark.parametrize(
    "images", [lambda: shapes(3), pytest.param(real_images, marks=needs_data)], ids=["drawn", "real"]
)
def test_paper_matches_plain_timm(name, images):
    images = list(images())
    assert cosines(build_encoder(f"paper:{name}").encode(images), plain_timm(name, images)).min() >= 0.999


def test_a_vector_does_not_depend_on_its_batch_mates(compact):
    images = odd_images()
    together = compact.encode(images)
    assert together.shape == (len(images), 1024) and np.isfinite(together.astype(np.float16)).all()
    assert cosines(together, np.concatenate([compact.encode([image]) for image in images])).min() > 0.9998


@pytest.mark.parametrize("images", [odd_images, pytest.param(real_images, marks=needs_data)], ids=["drawn", "real"])
@pytest.mark.parametrize("has_vnni", [True, False], ids=["this CPU", "bounded pairs"])
def test_the_fast_path_matches_float32(compact, images, has_vnni, monkeypatch):
    if not has_vnni:
        monkeypatch.setattr(fastest, "overflows", lambda probe: True)
        compact = build_encoder("compact")
    exact = CompactEncoder(load_vit(DINO, None), fewer_tokens=RECIPES["compact"].parameters["fewer_tokens"])
    images = list(images())
    assert cosines(compact.encode(images), exact.encode(images)).min() > 0.998
    assert cosines(compact.encode(images), exact.encode(images)).mean() > 0.9995


def test_a_small_cell_on_a_noisy_ground_gets_fewer_tokens_than_a_large_one_or_a_clean_ground():
    noise = np.random.default_rng(0).normal(200, 3, (50, 70)).astype(np.uint8)
    small, large, clean = noise.copy(), noise.copy(), np.full_like(noise, 255)
    small[20:28, 30:40] = clean[20:28, 30:40] = large[10:40, 15:55] = 90
    embedder = Embedder(load_vit(DINO, None), CPU)
    lengths = {
        at: tokens.shape[1]
        for own, tokens in token_batches(embedder, [small, large, clean, noise], 960, (24, 32))
        for at in own
    }
    assert [lengths[at] for at in range(4)] == [24, 40, 40, 40]


def test_stretched_contrast_hardly_matters(compact):
    (image,) = shapes(1)
    stretched = ((image - image.min()) * (255 / np.ptp(image))).round().astype(np.uint8)
    same, other = cosines(compact.encode([image, image]), compact.encode([stretched, shapes(1, seed=1)[0]]))
    assert same > 0.98 and same > other


def test_running_out_of_memory_halves_the_batch(tiny):
    encoder = build_encoder(tiny["features"], weights=tiny["weights"], parameters={})
    expected, states = encoder.encode(shapes(20)), encoder.trunk.states

    def small_device(x):
        if len(x) > 3:
            raise torch.OutOfMemoryError
        return states(x)

    encoder.trunk.states = small_device
    assert np.allclose(encoder.encode(shapes(20)), expected, atol=1e-4)
    assert encoder.budget.tokens < 4 * 40


def test_names():
    assert [parse_spec(text).name for text in (f"Compact:{DINO}", "paper:timm/resnet18")] == [
        "compact",
        "paper:resnet18",
    ]
    for text in ("paper:", "paper:../x", ""):
        with pytest.raises(InputError):
            parse_spec(text)


def test_bad_models(tiny):
    with pytest.raises(ModelError, match="no model named"):
        build_encoder("paper:nonesuch")
    with pytest.raises(ModelError, match="does not hold weights"):
        build_encoder("paper:resnet18", weights=tiny["weights"])
    with pytest.raises(InputError, match="plain ViT"):
        build_encoder("compact:resnet18")


def test_a_failed_download_says_what_to_do_and_needs_neither_ray_nor_duckdb(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    code = "import sys; sys.modules.update(ray=None, duckdb=None); import planktonray.sources.listing"
    code += "; from planktonray.features.encoders.interface import *; build_encoder('paper:resnet18')"
    assert (
        "give it with --weights" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("features", ["compact", f"paper:{DINO}", "paper:resnet18.a1_in1k"])
def test_gpu_and_cpu_agree(features, monkeypatch):
    images = odd_images() + shapes(200)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)  # the reference is float32
    on_cpu, on_gpu = (build_encoder(features, device).encode(images) for device in ("cpu", "cuda"))
    assert cosines(on_cpu, on_gpu).min() >= 0.999


@pytest.mark.gpu
@needs_gpu
def test_a_crowded_gpu_still_finishes():
    encoder, images = build_encoder("compact", "cuda"), shapes(4000)
    expected, budget = encoder.encode(images), encoder.budget.tokens
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(4e8 / torch.cuda.mem_get_info()[1])
    try:
        assert cosines(encoder.encode(images), expected).min() >= 0.999
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert encoder.budget.tokens < budget


def test_turned_is_the_same_for_an_image_upside_down(tiny):
    images = shapes(6)
    encoder = build_encoder("turned:test_vit", "cpu", tiny["weights"])
    assert cosines(encoder.encode(images), encoder.encode([np.rot90(one, 2) for one in images])).min() > 0.99999
