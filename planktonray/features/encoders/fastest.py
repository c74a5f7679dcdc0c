"""Choosing an encoder's arithmetic: 8-bit integers on a CPU, if its vectors stay the same, and else floating point."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from planktonray.arrays import flatten_groups, split_groups, unit_rows
from planktonray.features.cache import cache_file, keep
from planktonray.features.device import fast_dtype, one_thread
from planktonray.features.encoders.interface import Encoder
from planktonray.features.int8.drawings import drawings
from planktonray.features.int8.products import int8_linear, with_graph
from planktonray.features.int8.rounding import Moments, rounded
from planktonray.features.vit.model import Layer, Linear, LinearMaker, Vit, packed_linear
from planktonray.int8_products import IS_FASTER
from planktonray.records import Array, Pixels

Builder = Callable[[torch.dtype, LinearMaker], Encoder]
Rounded = dict[str, dict[str, Tensor]]  # by layer
_WIDTHS = range(256, 769)  # a narrower model gains nothing, and a wider one takes minutes to round
_FLOAT_BLOCKS, _DRAWINGS, _CHECKED, _LEAST_COSINE = 1, 96, 16, 0.999


class OnThreads:
    """Each thread takes a share of the images, which is faster than all sharing each product."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder, self.fingerprint = encoder, encoder.fingerprint

    def encode(self, images: Sequence[Pixels]) -> Array:
        count = min(torch.get_num_threads(), len(images))
        if count == 1:
            return self.encoder.encode(images)
        with one_thread(), ThreadPoolExecutor(count) as pool:
            shares = list(pool.map(self.encoder.encode, [images[start::count] for start in range(count)]))
        order = np.concatenate([np.arange(start, len(images), count) for start in range(count)])
        return np.concatenate(shares)[order.argsort()]


def fastest(vit: Vit, device: str, build: Builder, *settings: object) -> Encoder:
    """`settings` are those of `build` that change what the model is shown."""
    is_faster = device == "cpu" and IS_FASTER and vit.width in _WIDTHS
    if is_faster and (layers := _kept_layers(cache_file("int8-graphs", vit.digest, settings), build)):
        with one_thread():
            return OnThreads(build(torch.float32, partial(_linear, layers)))
    return build(fast_dtype(torch.device(device), vit.bf16_safe), packed_linear)


def _linear(layers: Rounded, layer: Layer) -> Linear:
    return int8_linear(layers[layer.name], layer.kind) if layer.name in layers else packed_linear(layer)


def _kept_layers(cached: Path, build: Builder) -> Rounded:
    with suppress(OSError, safetensors.SafetensorError):
        return split_groups(safetensors.torch.load(cached.read_bytes()))
    layers = _round_layers(build)
    keep(cached, safetensors.torch.save(flatten_groups(layers)))
    return layers


def _round_layers(build: Builder) -> Rounded:
    """None of them, if that would change the model's vectors. The first block is too sensitive in any case."""
    seen: list[Moments] = []

    def observed(layer: Layer) -> Linear:
        if layer.block < _FLOAT_BLOCKS:
            return packed_linear(layer)
        seen.append(Moments(layer))
        return seen[-1]

    encoder, others = build(torch.float32, observed), drawings(_CHECKED, seed=1)
    encoder.encode(drawings(_DRAWINGS))
    layers = {one.layer.name: with_graph(rounded(one), one.layer.kind) for one in seen}
    exact, close = encoder.encode(others), build(torch.float32, partial(_linear, layers)).encode(others)
    return layers if (unit_rows(exact) * unit_rows(close)).sum(1).mean() >= _LEAST_COSINE else {}
