import numpy as np
import pytest
import safetensors.numpy
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from sklearn.decomposition import sparse_encode

from benchmarks import vlfeat
from planktonray.features.descriptors import fisher, lasso, ltp, sparse
from planktonray.features.descriptors.grid import quadrants, squares
from planktonray.features.descriptors.sift import dense_sift
from planktonray.features.encoders import descriptors as encoders
from planktonray.features.encoders.interface import build_encoder
from tests.support.vectors import cosines, needs_gpu, odd_images
from tests.support.world import shapes

CPU = torch.device("cpu")
needs_vlfeat = pytest.mark.skipif(not vlfeat.LIBRARY, reason="VLFeat is not installed")


def naive_codes(grey, block):
    padded = np.pad(grey.astype(int), 6, "edge")

    def total(y, x):
        top, left = y + 6 - (block - 1) // 2, x + 6 - (block - 1) // 2
        return padded[top : top + block, left : left + block].sum()

    codes = np.zeros((2, *grey.shape), int)
    for y, x in np.ndindex(grey.shape):
        for down, across in ((-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1)):
            difference = (total(y + down * block, x + across * block) - total(y, x)) / block**2
            codes[:, y, x] = 2 * codes[:, y, x] + [difference >= 10, difference <= -10]
    return codes


def naive_histogram(codes):
    counts = np.concatenate([np.bincount(half.ravel(), minlength=256) for half in codes])
    return np.sqrt(counts / counts.sum())


@settings(max_examples=12)
@given(st.integers(1, 5), st.sampled_from([21, 40, 256]), st.integers(0, 99))
def test_ltp_equals_a_naive_implementation(half, levels, seed):
    images = np.random.default_rng(seed).integers(0, levels, (2, 2 * half, 2 * half), np.uint8)
    halves = (slice(half), slice(half, None))
    windows = [(slice(None), slice(None)), *((rows, columns) for rows in halves for columns in halves)]
    for image, vector in zip(images, ltp.describe(torch.from_numpy(images)), strict=True):
        codes = [naive_codes(image, block) for block in (1, 2, 3)]
        expected = [naive_histogram(one[:, rows, columns]) for one in codes for rows, columns in windows]
        assert vector.numpy() == pytest.approx(np.concatenate(expected), abs=1e-6)


def test_a_patch_histogram_counts_its_own_pixels():
    grey = squares(shapes(2), ltp.SIDE, CPU)
    codes, patches = ltp.ternary_codes(grey, 2).numpy(), sparse.local_descriptors(grey, 2).numpy()
    for row, column in ((0, 0), (3, 17), (24, 24)):
        own = codes[1, :, 2 * row :, 2 * column :][:, :24, :24]
        assert patches[1, 25 * row + column] == pytest.approx(naive_histogram(own), abs=1e-6)


@needs_vlfeat
@pytest.mark.parametrize("side", fisher.SIDES)
def test_dense_sift_matches_vlfeat(side):
    grey = squares(shapes(1), side, CPU)
    assert cosines(dense_sift(grey)[0].T, vlfeat.dense_sift(grey[0].numpy()).copy()).min() > 0.999


@needs_vlfeat
def test_fisher_encoding_matches_vlfeat():
    descriptors = fisher.local_descriptors(squares(shapes(12), 72, CPU))
    book = fisher.learn(descriptors.mT.flatten(0, 1), torch.Generator().manual_seed(0))
    inside = quadrants(25, CPU).flatten() == torch.arange(4)[:, None]
    ours = fisher.encode(book, descriptors[:1], inside.float()).view(5, -1)
    x = (descriptors[0].T @ book["axes"].T - book["shift"]).numpy()
    mixture = [book[name].contiguous().numpy() for name in ("means", "variances", "priors")]
    theirs = [vlfeat.fisher_vector(part, *mixture) for part in (x, *(x[rows] for rows in inside))]
    assert cosines(ours, np.stack(theirs)).min() > 0.9999


def objective(x, codes, atoms):
    return ((x - codes @ atoms) ** 2).sum(1) / 2 + lasso.PENALTY * codes.sum(1)


def dense_codes(x, atoms):
    chosen, weights = lasso.sparse_codes(x, atoms, atoms @ atoms.T)
    return torch.zeros(len(x), len(atoms)).scatter_add_(1, chosen, weights)


def test_sparse_codes_reach_scikit_learns_objective_and_learning_lowers_it():
    patches = sparse.local_descriptors(squares(shapes(12), ltp.SIDE, CPU), 2)
    seen, x = patches[:8, ::3].flatten(0, 1), patches[8:, ::25].flatten(0, 1)
    atoms = lasso.learn_dictionary(seen, 128, torch.Generator().manual_seed(0))
    codes = dense_codes(x, atoms)
    theirs = sparse_encode(x.double().numpy(), atoms.double().numpy(), algorithm="lasso_lars", alpha=0.2, positive=True)
    assert codes.min() >= 0 and atoms.min() >= 0 and atoms.norm(dim=1) == pytest.approx(1, abs=1e-5)
    assert (objective(x, codes, atoms) / objective(x, torch.tensor(theirs).float(), atoms)).max() < 1.01
    unlearned = seen[::13][:128]
    assert objective(x, codes, atoms).mean() < objective(x, dense_codes(x, unlearned), unlearned).mean()


def codebook(recipe, images):
    """One scale's part, three times over."""
    part = {} if recipe == "ltp" else encoders.learn_scale(recipe, 0, images)
    tensors = {f"{scale}{key[1:]}": array for scale in range(3) for key, array in part.items()}
    return safetensors.numpy.save(tensors) if tensors else b""


@pytest.mark.parametrize(("recipe", "length"), [("ltp", 7680), ("fisher", 38400), ("sparse", 15360)])
@pytest.mark.parametrize("learned_from", [shapes(2), [np.zeros((9, 9), np.uint8)]], ids=["shapes", "flat"])
def test_odd_images_get_finite_vectors_that_ignore_their_batch_mates(recipe, length, learned_from):
    encoder, images = build_encoder(recipe, learned=codebook(recipe, learned_from)), odd_images()[6:]
    together = encoder.encode(images)
    assert together.shape == (len(images), length) and np.isfinite(together.astype(np.float16)).all()
    grey = np.asarray(Image.fromarray(images[-1]).convert("L"))
    assert cosines(together[[0, -1]], encoder.encode([images[0], grey])).min() > 0.999


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("recipe", ["ltp", "fisher", "sparse"])
def test_gpu_and_cpu_agree(recipe):
    book, images = codebook(recipe, shapes(30, 1)), shapes(40) + odd_images()
    on_cpu, on_gpu = (build_encoder(recipe, device, learned=book).encode(images) for device in ("cpu", "cuda"))
    assert cosines(on_cpu, on_gpu).min() >= 0.999
