"""Resizing a batch of images of many sizes: with Pillow on a CPU, and as two matrix products on a GPU.

The filters and roundings are Pillow's. Weights are multiples of 2^-22 and pixels are whole numbers, so every
sum is exact in float64: the result is Pillow's, on any device and beside any batch mates.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from planktonray.features.device import host_buffer, upload
from planktonray.records import Pixels

Filter = Callable[[Tensor], Tensor]
_LONGEST_SIDE = 2048
_STEPS = 2**22


def bilinear(distance: Tensor) -> Tensor:
    return (1 - distance).clamp_(min=0)


def bicubic(distance: Tensor) -> Tensor:
    d = distance.clamp(max=2)
    return torch.where(d < 1, (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2)


_IN_PILLOW: dict[Filter, Image.Resampling] = {bilinear: Image.Resampling.BILINEAR, bicubic: Image.Resampling.BICUBIC}


def alike(
    images: Sequence[Pixels], key: Callable[[int, int], tuple[int, ...]], tokens: int
) -> Iterator[tuple[tuple[int, ...], list[int]]]:
    """Indices of images with one `key(height, width)` and colour, and a size that needs little padding."""
    by_shape = defaultdict(list)
    for index, image in enumerate(images):
        by_shape[image.shape].append(index)
    groups: dict[tuple[tuple[int, ...], int, int, int], list[int]] = defaultdict(list)
    for (height, width, *colour), indices in sorted(by_shape.items()):
        groups[key(height, width), len(colour), (height >> 7).bit_length(), (width >> 7).bit_length()] += indices
    for (shared, _, *magnitudes), indices in sorted(groups.items()):
        step = max(1, tokens // 32 >> sum(magnitudes))
        for start in range(0, len(indices), step):
            yield shared, indices[start : start + step]


def stack(images: Sequence[Pixels], device: torch.device) -> Tensor:
    """(images, channels, height, width), padded with zeros below and to the right. All are grey or all colour."""
    buffer = host_buffer((len(images), *map(max, zip(*(image.shape for image in images), strict=True))), device)
    for slot, image in zip(buffer.numpy(), images, strict=True):
        slot[: image.shape[0], : image.shape[1]] = image
    pixels = upload(buffer, device)
    return pixels[:, None] if pixels.ndim == 3 else pixels.permute(0, 3, 1, 2)


def resize(images: Sequence[Pixels], height: int, width: int, kernel: Filter, device: torch.device) -> Tensor:
    """(images, channels, height, width), whole numbers from 0 to 255. The images are all grey or all colour."""
    images = [_bounded(image) if max(image.shape) > _LONGEST_SIDE else image for image in images]
    if device.type == "cpu":
        each = (Image.fromarray(image).resize((width, height), _IN_PILLOW[kernel]) for image in images)
        resized = np.stack(list(map(np.asarray, each)))
        return torch.from_numpy(resized.reshape(len(images), height, width, -1)).permute(0, 3, 1, 2).float()
    return resize_by_products(images, height, width, kernel, device)


def resize_by_products(
    images: Sequence[Pixels], height: int, width: int, kernel: Filter, device: torch.device
) -> Tensor:
    sizes = np.array([image.shape[:2] for image in images])
    pixels = stack(images, device).double()
    down, across = _weights(sizes[:, 0], height, kernel, device), _weights(sizes[:, 1], width, kernel, device).mT
    # The order of the two passes shows in the rounding. Pillow 13 goes down first where that saves much work.
    down_first = sizes[:, 0] - height > np.maximum(0, 2 * (sizes[:, 1] - width))
    usual = None if down_first.all() else _whole(down @ _whole(pixels @ across).double())
    if usual is not None and not down_first.any():
        return usual.float()
    other = _whole(_whole(down @ pixels).double() @ across)
    chosen = upload(torch.from_numpy(down_first), device)[:, None, None, None]
    return (other if usual is None else torch.where(chosen, other, usual)).float()


def _bounded(image: Pixels) -> Pixels:
    factors = [-(-side // _LONGEST_SIDE) for side in image.shape[:2]]
    return np.asarray(Image.fromarray(image).reduce((factors[1], factors[0])))


def _whole(pixels: Tensor) -> Tensor:
    return pixels.add_(0.5).int().clamp_(0, 255)


def _weights(lengths: np.ndarray, target: int, kernel: Filter, device: torch.device) -> Tensor:
    """(images, 1, target, longest length), zero over each image's padding."""
    distinct, which = np.unique(lengths, return_inverse=True)
    longest = int(distinct[-1])
    length = upload(torch.from_numpy(distinct).double(), device)[:, None, None]
    centre = (torch.arange(target, device=device, dtype=torch.float64)[:, None] + 0.5) * (length / target)
    reach = math.ceil(2 * max(1, longest / target))  # of the widest filter
    source = centre.floor() + torch.arange(-reach, reach + 1, device=device)
    band = kernel((source + 0.5 - centre).abs_() / (length / target).clamp(min=1)) * ((source >= 0) & (source < length))
    band = (band / band.sum(2, keepdim=True) * _STEPS).round_() / _STEPS
    weights = band.new_zeros(len(distinct), target, longest).scatter_add_(2, source.long().clamp_(0, longest - 1), band)
    return weights[upload(torch.from_numpy(which), device), None]
