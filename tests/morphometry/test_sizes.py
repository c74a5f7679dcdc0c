import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFilter

from planktonray.morphometry.blobs import measure_blob
from planktonray.morphometry.sizes import measure_images
from planktonray.sources.ifcb.stitching import stitch
from tests.support.reference_sizes import reference
from tests.support.vectors import odd_images
from tests.support.world import DATA, needs_data, shapes


def drawn(paint, turn=0):
    canvas = Image.new("L", (240, 240), 205)
    paint(ImageDraw.Draw(canvas))
    canvas = canvas.rotate(turn, Image.Resampling.BILINEAR, fillcolor=205).filter(ImageFilter.GaussianBlur(0.6))
    return (np.asarray(canvas) + np.random.default_rng(0).normal(0, 2, (240, 240))).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("radius", [25, 60])
def test_a_sphere(radius):
    ((area, volume, major, minor, length),) = measure_images(
        [drawn(lambda pen: pen.circle((120, 120), radius - 0.5, 70))]
    )
    assert volume == pytest.approx(4 / 3 * math.pi * radius**3, rel=0.06)
    assert [area / math.pi / radius / 2, major / 4, minor / 4, length / 4] == pytest.approx([radius / 2] * 4, rel=0.04)


@pytest.mark.parametrize("turn", [0, 30, 125])
def test_a_cylinder(turn):
    ((_, volume, _, _, length),) = measure_images([drawn(lambda pen: pen.rectangle((40, 100, 199, 139), 70), turn)])
    assert volume == pytest.approx(math.pi * 20**2 * 160, rel=0.06) and length == pytest.approx(165, rel=0.03)


def test_a_bent_cylinder_goes_by_its_distance_map():
    y, x = np.indices((240, 240)) - 120
    half_ring = ((np.abs(np.hypot(x, y) - 90) < 12) & (y > 0)).astype(np.uint8)
    assert measure_blob(half_ring).volume == pytest.approx(math.pi * 12**2 * math.pi * 90, rel=0.12)


@needs_data
@pytest.mark.parametrize(("name", "step"), [("bins", 1), ("gallery", 3)])
def test_against_ifcb_features(name, step):
    _, images, theirs = reference(DATA, name)
    ours, theirs = measure_images(images[::step]), theirs[::step]
    assert (np.abs(ours - theirs) <= 0.05 * theirs).mean(0).min() > 0.9
    assert ours[:, 1].sum() == pytest.approx(theirs[:, 1].sum(), rel=0.02)


def test_odd_images_and_batch_mates():
    images = [*odd_images(), shapes(1)[0][::-1], np.zeros((3, 4), np.uint8)]
    sizes = measure_images(images)
    assert np.isfinite(sizes).all() and (sizes[:8] > 0).all() and not sizes[8:10].any()
    assert measure_images(images[:1])[0] == pytest.approx(sizes[0])


@given(st.integers(3, 40), st.integers(3, 40), st.integers(0, 255), st.integers(0, 255))
def test_any_small_image_has_a_plausible_size(height, width, low, high):
    pixels = np.random.default_rng(low).integers(min(low, high), max(low, high) + 1, (height, width), np.uint8)
    ((area, volume, major, minor, length),) = measure_images([pixels])
    assert 0 <= area <= pixels.size and volume >= 0 and minor <= major and length <= math.hypot(height, width) + 0.01


def test_the_infill_of_a_stitched_image_has_no_edge():
    crops = [np.full((60, 60), grey, np.uint8) for grey in (215, 190)]
    stitched = stitch(crops, np.array([[0, 0, 60, 60], [55, 55, 60, 60]]))
    with_mask, without = measure_images([stitched, np.asarray(stitched).view(np.ndarray)])[:, 0]
    assert with_mask < without / 2
