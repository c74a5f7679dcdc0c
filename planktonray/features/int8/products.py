"""One rounded layer. Its product is a graph for ONNX Runtime, which has integer kernels for x86 and for Arm."""

import os
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from planktonray.features.vit.model import Linear


@cache
def quiet_onnxruntime() -> Any:
    """By default it reports to its makers, from the moment of its import."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def with_graph(layer: Mapping[str, Tensor], kind: str) -> dict[str, Tensor]:
    """The form that is kept and run. Making it needs the package onnx, which takes half a second to import."""
    zero = 48 if kind == "fc2" else 128  # what GELU gives lies mostly above its mean
    graph = torch.frombuffer(bytearray(_graph(layer, zero)), dtype=torch.uint8)
    return {name: layer[name] for name in ("gain", "shift", "bias")} | {"graph": graph, "zero": torch.tensor(zero)}


def _graph(layer: Mapping[str, Tensor], zero: int) -> bytes:
    from onnx import TensorProto, helper, numpy_helper

    arrays: dict[str, Any] = {"weight": layer["weight"].numpy().T, "scale": layer["scale"].numpy()}
    arrays |= {"one": np.float32(1), "zero": np.uint8(zero)}
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "one", "zero"], ["bytes"]),
        helper.make_node(
            "MatMulIntegerToFloat", ["bytes", "weight", "one", "scale", "zero"], ["y"], domain="com.microsoft"
        ),
    ]
    inputs, outputs = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, None])] for name in "xy")
    constants = [numpy_helper.from_array(np.asarray(array), name) for name, array in arrays.items()]
    versions = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "layer", inputs, outputs, initializer=constants)
    return helper.make_model(graph, opset_imports=versions, ir_version=9).SerializeToString()


def int8_linear(layer: Mapping[str, Tensor], kind: str) -> Linear:
    """It runs on the calling thread alone. The steps around the product are faster in torch."""
    ort, zero = quiet_onnxruntime(), int(layer["zero"])
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.enable_cpu_mem_arena, options.enable_mem_pattern = 1, False, False
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(layer["graph"].numpy().tobytes(), options, ["CPUExecutionProvider"])

    def apply(x: Tensor, residual: Tensor | None = None) -> Tensor:
        levels = torch.addcmul(layer["shift"], x.flatten(0, -2), layer["gain"])
        # Each token has a step of its own, so that its result does not depend on the other tokens.
        step = torch.maximum(levels.amax(1, True) / (255 - zero), levels.amin(1, True) / -zero).clamp_(min=1e-12)
        y = torch.from_numpy(session.run(None, {"x": levels.mul_(step.reciprocal()).numpy()})[0])
        y = torch.addcmul(layer["bias"], y, step, out=y).unflatten(0, x.shape[:-1])
        if kind == "fc1":
            return torch.ops.aten.gelu_(y)
        return y if residual is None else y.add_(residual)

    return apply
