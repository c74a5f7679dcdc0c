"""What the tests of encoders share."""

import numpy as np
import pytest
import torch

from tests.support.world import shapes

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def cosines(a, b):
    return torch.cosine_similarity(torch.as_tensor(a), torch.as_tensor(b)).numpy()


def odd_images():
    random = np.random.default_rng(0)
    sizes = [(1, 1), (1, 5000), (2500, 3), (900, 1200), (40, 60, 3)]
    return [*shapes(8), np.full((30, 30), 200, np.uint8), *(random.integers(0, 256, size, np.uint8) for size in sizes)]
