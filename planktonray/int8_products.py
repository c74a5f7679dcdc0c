"""Matrix products in 8-bit integers through ONNX Runtime, which has kernels for x86 and for Arm."""

import os
import sys
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Product = Callable[[NDArray[Any]], NDArray[Any]]  # of some rows with a fixed matrix
# Without VNNI, pairs of products are summed in 16 bits, which two large weights would overflow.
SAFE_LEVELS, ALL_LEVELS = 63, 127
IS_FASTER = sys.platform != "darwin"  # a Mac has a matrix unit for float32, which these kernels do not use
WIDEST = 2048  # rows up to this width give sums that float32 holds exactly
_PROBE_SIDE, _MIDDLE = 64, 128
_WORTH_IMPORTS = 1e10  # multiplications


@cache
def quiet_onnxruntime() -> Any:
    """By default it reports to its makers, from the moment of its import."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def product_graph(weight: NDArray[Any], scale: NDArray[Any], zero: int) -> bytes:
    """`(x - zero) @ weight * scale`, for bytes `x`. The package onnx takes half a second to import."""
    from onnx import TensorProto, helper, numpy_helper

    arrays: dict[str, Any] = {"weight": weight, "scale": scale, "one": np.float32(1), "zero": np.uint8(zero)}
    node = helper.make_node(
        "MatMulIntegerToFloat", ["x", "weight", "one", "scale", "zero"], ["y"], domain="com.microsoft"
    )
    x = helper.make_tensor_value_info("x", TensorProto.UINT8, [None, None])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, [None, None])
    constants = [numpy_helper.from_array(np.asarray(array), name) for name, array in arrays.items()]
    versions = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "layer", [x], [y], initializer=constants)
    return helper.make_model(graph, opset_imports=versions, ir_version=9).SerializeToString()


def load_graph(graph: bytes) -> Product:
    """It runs on the calling thread alone."""
    ort = quiet_onnxruntime()
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.enable_cpu_mem_arena, options.enable_mem_pattern = 1, False, False
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(graph, options, ["CPUExecutionProvider"])
    return lambda x: session.run(None, {"x": x})[0]


def overflows(probe: bytes) -> bool:
    """Whether this CPU adds pairs of products in 16 bits, by the graph of `overflow_probe`."""
    y = load_graph(probe)(np.full((_PROBE_SIDE, _PROBE_SIDE), 255, np.uint8))
    return bool((y != 255 * ALL_LEVELS * _PROBE_SIDE).any())


def overflow_probe() -> bytes:
    return product_graph(np.full((_PROBE_SIDE, _PROBE_SIDE), ALL_LEVELS, np.int8), np.ones(_PROBE_SIDE, np.float32), 0)


def plain_product(matrix: NDArray[Any]) -> Product:
    return lambda x: x @ matrix


class RoundedProduct:
    """`x @ matrix` with both rounded. Each row has a step of its own, so it does not depend on the others."""

    done = 0  # multiplications, by all of them in this process

    def __init__(self, matrix: NDArray[Any]) -> None:
        self.scale = np.abs(matrix).max(0).clip(1e-12).astype(np.float32) / SAFE_LEVELS
        self.weight = np.rint(matrix / self.scale, dtype=np.float32)

    @cached_property
    def _in_integers(self) -> Product:
        return load_graph(product_graph(self.weight.astype(np.int8), self.scale, _MIDDLE))

    def __call__(self, x: NDArray[Any]) -> NDArray[Any]:
        from planktonray.int8_loops import finish, round_rows  # Numba takes half a second

        height, width = self.weight.shape
        levels, steps = round_rows(x, np.ones(height, np.float32), np.zeros(height, np.float32), _MIDDLE)
        RoundedProduct.done += len(x) * self.weight.size
        if IS_FASTER and RoundedProduct.done > _WORTH_IMPORTS:
            y = self._in_integers(levels)
        else:  # with the same result
            y = (levels - np.float32(_MIDDLE)) @ self.weight * self.scale
        finish(y, steps, np.zeros(width, np.float32), None, False)
        return y
