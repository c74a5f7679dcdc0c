"""What a tuned backbone sees: the organism turned to lie along its main axis, and cut into patches.

Training and extraction both come through `PoseEmbedder.embed`. Training only adds random distortions to it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from planktonray.features.device import upload
from planktonray.features.resize import alike, stack
from planktonray.features.vit.model import Embedder, Vit
from planktonray.features.vit.pooling import LEAST_RANGE, tone
from planktonray.records import Pixels

TOKENS = 40  # the class token included
SIZE_FEATURES = 6
_GRID, _MOST_CELLS = 100, 102  # patches
_LARGEST_AREA, _LONGEST_SIDE = 200**2, 512
_FOREGROUND = 0.25  # of the strongest contrast
# The largest distortions.
_TURN, _SHEAR, _CROP, _GAMMA, _NOISE, _SIZE_ERROR = 0.15, 0.15, 0.1, 0.3, 0.15, 0.15


@dataclass(frozen=True, slots=True)
class ReducedImage:
    pixels: Pixels
    zoom: float  # pixels of the original for each of these


def reduce_image(image: Pixels) -> ReducedImage:
    """Large images are reduced first, since sampling them directly would alias."""
    height, width = image.shape[:2]
    zoom = max(math.sqrt(height * width / _LARGEST_AREA), max(height, width) / _LONGEST_SIDE)
    if zoom <= 1:
        return ReducedImage(image, 1)
    size = max(1, round(width / zoom)), max(1, round(height / zoom))
    return ReducedImage(np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BICUBIC, reducing_gap=3)), zoom)


def are_scenes(images: Sequence[ReducedImage]) -> bool:
    """Whether the ground is busy, as on a reef. Such images have an up and no outline, so they are not turned."""
    shares = []
    for one in images:
        strength = np.abs(np.atleast_3d(one.pixels) - np.median(one.pixels)).max(2)
        border = np.concatenate([strength[0], strength[-1], strength[:, 0], strength[:, -1]])
        shares.append(np.mean(border > _FOREGROUND * strength.max()))
    return bool(np.median(shares) > 0.1)


class PoseEmbedder(Embedder):
    def __init__(self, vit: Vit, device: torch.device, scenes: bool) -> None:
        super().__init__(vit, device)
        self.scenes = scenes
        # Position embeddings by whether the grid is tall, its short side, and the cell.
        self.grids = torch.zeros(2, math.isqrt(_GRID) + 1, _MOST_CELLS, vit.width, device=device)
        for short in range(2, self.grids.shape[1]):
            long = round(_GRID / short)
            self.grids[:, short, : short * long] = torch.stack(
                [self.positions(short, long), self.positions(long, short)]
            )

    def embed(self, images: Sequence[ReducedImage], budget: int, distort: bool = False) -> tuple[Tensor, Tensor]:
        """Tokens, the strongest first, and the size and contrast that scaling has taken out of them."""
        order, parts = [], []
        for _, indices in alike([one.pixels for one in images], lambda height, width: (), budget):
            order += indices
            parts.append(self._embed([images[index] for index in indices], distort))
        back = upload(torch.tensor(order).argsort(), self.device)
        tokens, size_features = (torch.cat(part)[back] for part in zip(*parts, strict=True))
        return tokens, torch.cat([size_features, (2 * size_features).sin(), (2 * size_features).cos() - 1], 1)

    def _embed(self, images: Sequence[ReducedImage], distort: bool) -> tuple[Tensor, Tensor]:
        shapes = np.array([(*one.pixels.shape[1::-1], one.zoom) for one in images], np.float32)
        size, zoom = upload(torch.from_numpy(shapes), self.device).split([2, 1], 1)
        pixels, inside = _without_background(stack([one.pixels for one in images], self.device), size)
        turn, low, high = _whole(size, distort) if self.scenes else _along_axis(pixels, inside, size, distort)
        if distort:
            low, high = (edge + (high - low) * _CROP * _uniform(edge) for edge in (low, high))
        extent = (high - low).clamp(min=4)

        # The grid is half as elongated as the organism, which spends more patches on its width.
        short = (_GRID * (extent.amin(1) / extent.amax(1)).sqrt()).sqrt().round().clamp(min=2)
        tall, long = extent[:, 1] > extent[:, 0], (_GRID / short).round()
        grid = torch.where(tall[:, None], torch.stack([short, long], 1), torch.stack([long, short], 1))
        patches = _sample(pixels, size, turn, low, extent / grid, grid, self.vit.patch)
        energy = _nearness_to_centre(grid) if self.scenes else patches.square().sum((2, 3))
        energy.masked_fill_(torch.arange(_MOST_CELLS, device=self.device) >= (short * long)[:, None], -math.inf)
        kept = energy.sort(dim=1, descending=True, stable=True).indices[:, : TOKENS - len(self.prefix)]
        contrast = patches.abs().amax((2, 3)).gather(1, kept).amax(1).clamp(min=LEAST_RANGE)
        size_features = torch.stack([extent.prod(1).sqrt() * zoom[:, 0] / 64, contrast / 128], 1).log()
        patches = patches[torch.arange(len(kept), device=self.device)[:, None], kept] / contrast[:, None, None, None]
        if distort:
            each = patches[:, :1, :1, :1]
            patches = patches.sign() * patches.abs() ** (_GAMMA * _uniform(each)).exp()
            patches += torch.randn_like(patches) * (_NOISE * torch.rand_like(each))
            size_features += _SIZE_ERROR * _uniform(size_features)
        return self.tokens(tone(patches), self.grids[tall.long()[:, None], short.long()[:, None], kept]), size_features


def _uniform(like: Tensor) -> Tensor:
    return 2 * torch.rand_like(like) - 1


def _places(grid: Tensor) -> Tensor:
    """(images, cells, 2): each cell's column and row, in grids of these columns and rows."""
    numbers, columns = torch.arange(_MOST_CELLS, device=grid.device), grid[:, :1].long()
    return torch.stack([numbers % columns, numbers // columns], 2)


def _nearness_to_centre(grid: Tensor) -> Tensor:
    """On a busy ground contrast does not find the subject, but a detector's crop has it in the middle."""
    return -((2 * _places(grid) + 1 - grid[:, None]) * grid.flip(1)[:, None]).square().sum(2)


def _without_background(pixels: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """Background and padding become 0. Also returns where the padding is not."""
    rows, columns = (torch.arange(side, device=pixels.device) for side in pixels.shape[2:])
    inside = ((rows < size[:, 1:])[:, :, None] & (columns < size[:, :1])[:, None, :])[:, None]
    pixels = pixels.float()
    sparse = pixels[:, :, ::3, ::3].masked_fill(~inside[:, :, ::3, ::3], math.nan)
    return (pixels - sparse.flatten(1).nanmedian(1).values[:, None, None, None]) * inside, inside[:, 0]


def _bend(turn: Tensor, mirrored_axes: int) -> Tensor:
    signs = torch.ones_like(turn[:, :, :1])
    signs[:, :mirrored_axes] -= 2 * (torch.rand_like(signs[:, :mirrored_axes]) < 0.5)
    return (torch.eye(2, device=turn.device) + _SHEAR * _uniform(turn)) @ (turn * signs)


def _whole(size: Tensor, distort: bool) -> tuple[Tensor, Tensor, Tensor]:
    """A map from the image, centred, to the view, and two corners of the view."""
    turn = torch.eye(2, device=size.device).repeat(len(size), 1, 1)
    return _bend(turn, 1) if distort else turn, -size / 2, size / 2


def _along_axis(pixels: Tensor, inside: Tensor, size: Tensor, distort: bool) -> tuple[Tensor, Tensor, Tensor]:
    """As `_whole`, for the foreground along its main axis and with the margin that it had."""
    strength = pixels.abs().amax(1)
    foreground = (strength >= _FOREGROUND * strength.amax((1, 2), keepdim=True)) & inside
    # Whole numbers in float64 sum exactly, so the angle is the same on every device and in every batch.
    weights = ((strength + 1) * foreground).double()
    y, x = (torch.arange(side, device=size.device, dtype=torch.float64) for side in weights.shape[1:])
    moments = torch.stack([y**0, y, y**2]) @ (weights @ torch.stack([x**0, x, x**2], 1))
    moments = moments / moments[:, :1, :1]
    mean_x, mean_y = moments[:, 0, 1], moments[:, 1, 0]
    xx, yy, xy = moments[:, 0, 2] - mean_x**2, moments[:, 2, 0] - mean_y**2, moments[:, 1, 1] - mean_x * mean_y
    angle = (torch.atan2(2 * xy, xx - yy) / 2).float()
    if distort:  # the axis of a round organism is a matter of chance
        elongation = (torch.hypot(xx - yy, 2 * xy) / (xx + yy).clamp(min=1e-9)).float()
        angle += _uniform(angle) * (_TURN + 3 * ((1 - elongation) / (1 + elongation)) ** 3)
    turn = torch.stack([angle.cos(), angle.sin(), -angle.sin(), angle.cos()], 1).view(-1, 2, 2)
    turn = _bend(turn, 2) if distort else turn

    # The two ends of each row are enough to bound the foreground in any direction.
    x, y = x.float(), y.float()
    ends = torch.cat([x.where(foreground, math.inf).amin(2), x.where(foreground, -math.inf).amax(2)], 1)
    points = torch.stack([ends, y.repeat(2).expand_as(ends)], 2)
    points = points.where(ends.isfinite()[:, :, None], torch.stack([mean_x, mean_y], 1)[:, None].float())
    points = points + 0.5 - size[:, None] / 2
    margin = (size - points.amax(1) + points.amin(1)).sum(1, keepdim=True) / 4
    points = points @ turn.mT
    return turn, points.amin(1) - margin, points.amax(1) + margin


def _sample(pixels: Tensor, size: Tensor, turn: Tensor, low: Tensor, cell: Tensor, grid: Tensor, side: int) -> Tensor:
    """(images, cells, channels, patch pixels) of the view that starts at `low`, in cells of that size."""
    corners = low[:, None] + _places(grid) * cell[:, None]
    steps = (torch.arange(side, device=pixels.device) + 0.5) / side
    within = torch.cartesian_prod(steps, steps).flip(1) * cell[:, None]
    back = torch.linalg.inv_ex(turn).inverse.mT
    corners, within = corners @ back + size[:, None] / 2, within @ back
    for axis, length in enumerate(pixels.shape[:1:-1]):  # grid_sample counts from -1 to 1
        corners[:, :, axis], within[:, :, axis] = corners[:, :, axis] * 2 / length - 1, within[:, :, axis] * 2 / length
    # Adding in this shape keeps the inner loop long.
    points = (corners.repeat(1, 1, side**2) + within.flatten(1)[:, None]).unflatten(2, (-1, 2))
    return F.grid_sample(pixels, points, align_corners=False).transpose(1, 2)
