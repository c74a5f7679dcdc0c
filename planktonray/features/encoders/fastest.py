"""Choosing an encoder's arithmetic: 8-bit integers on a CPU, if its vectors stay the same, and else floating point."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from planktonray.arrays import flatten_groups, split_groups, unit_rows
from planktonray.features.cache import cache_file, kept
from planktonray.features.device import fast_dtype, one_thread
from planktonray.features.encoders.interface import Encoder
from planktonray.features.int8.drawings import drawings
from planktonray.features.int8.products import int8_linear, with_graph
from planktonray.features.int8.rounding import Moments, rounded
from planktonray.features.vit.model import Layer, Linear, LinearMaker, Vit, byte_tensor, packed_linear
from planktonray.int8_products import IS_FASTER, overflow_probe, overflows
from planktonray.records import Array, Pixels

Builder = Callable[[torch.dtype, LinearMaker], Encoder]
Rounded = dict[str, dict[str, Tensor]]  # by layer
_WIDTHS = range(256, 769)  # a narrower model gains nothing, and a wider one takes minutes to round
_DRAWINGS, _CHECKED, _LEAST_COSINE = 96, 16, 0.999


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
    dtype = fast_dtype(torch.device(device), vit.bf16_safe)
    if device == "cpu" and IS_FASTER and vit.width in _WIDTHS:
        in_pairs = overflows(_kept_probe())  # machines of several kinds may share a cache
        cached = cache_file("int8-layers", vit.digest, settings, in_pairs)
        if layers := split_groups(kept(cached, lambda: flatten_groups(_round_layers(build, in_pairs)))):
            with one_thread():
                return OnThreads(build(torch.float32, partial(_linear, layers, dtype)))
    return build(dtype, packed_linear)


def _linear(layers: Rounded, dtype: torch.dtype, layer: Layer) -> Linear:
    """The largest layer that was not rounded multiplies in `dtype`."""
    if layer.name in layers:
        return int8_linear(layers[layer.name], layer.kind)
    if dtype == torch.float32 or layer.kind != "fc2":
        return packed_linear(layer)
    linear = packed_linear(replace(layer, weight=layer.weight.to(dtype), bias=layer.bias.to(dtype)))
    return lambda x, residual: residual + linear(x.to(dtype))


def _kept_probe() -> bytes:
    """So that a start needs no import of onnx."""
    made = kept(cache_file("int8-overflow"), lambda: {"graph": byte_tensor(overflow_probe())})
    return made["graph"].numpy().tobytes()


def _round_layers(build: Builder, in_pairs: bool) -> Rounded:
    """None of them, if that would change the model's vectors."""
    seen: list[Moments] = []

    def observed(layer: Layer) -> Linear:
        # The first block is the most sensitive, above all on a nearly blank image.
        if layer.block == 0 and layer.kind == "fc2":
            return packed_linear(layer)
        seen.append(Moments(layer))
        return seen[-1]

    encoder, others = build(torch.float32, observed), drawings(_CHECKED, seed=1)
    encoder.encode(drawings(_DRAWINGS))
    layers = {one.layer.name: with_graph(rounded(one, in_pairs), one.layer.kind) for one in seen}
    exact, close = encoder.encode(others), build(torch.float32, partial(_linear, layers, torch.float32)).encode(others)
    return layers if (unit_rows(exact) * unit_rows(close)).sum(1).mean() >= _LEAST_COSINE else {}
