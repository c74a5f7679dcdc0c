"""One rounded layer as a graph for ONNX Runtime, which has integer kernels for x86 and for Arm."""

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


def _graph(layer: Mapping[str, Tensor], kind: str) -> bytes:
    """Each token has a scale of its own, so that its result does not depend on the other tokens."""
    from onnx import TensorProto, helper, numpy_helper

    node, zero = helper.make_node, 48 if kind == "fc2" else 128  # what GELU gives lies mostly above its mean
    arrays: dict[str, Any] = {name: tensor.numpy() for name, tensor in layer.items()}
    arrays |= {"weight": arrays["weight"].T, "one": np.float32(1), "middle": np.uint8(zero), "across": np.array([1])}
    arrays |= {"above": np.float32(1 / (255 - zero)), "below": np.float32(-1 / zero), "least": np.float32(1e-12)}
    nodes = [
        node("Mul", ["x", "gain"], ["smooth"]),
        node("Add", ["smooth", "shift"], ["centred"]),
        node("ReduceMax", ["centred", "across"], ["highest"]),
        node("ReduceMin", ["centred", "across"], ["lowest"]),
        node("Mul", ["highest", "above"], ["step_up"]),
        node("Mul", ["lowest", "below"], ["step_down"]),
        node("Max", ["step_up", "step_down", "least"], ["step"]),
        node("Reciprocal", ["step"], ["per_step"]),
        node("Mul", ["centred", "per_step"], ["levels"]),
        node("QuantizeLinear", ["levels", "one", "middle"], ["bytes"]),
        node("MatMulIntegerToFloat", ["bytes", "weight", "one", "scale", "middle"], ["sums"], domain="com.microsoft"),
        node("Mul", ["sums", "step"], ["products"]),
        node("BiasGelu", ["products", "bias"], ["y"], domain="com.microsoft")
        if kind == "fc1"
        else node("Add", ["products", "bias"], ["y"]),
    ]
    inputs, outputs = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, None])] for name in "xy")
    constants = [numpy_helper.from_array(np.asarray(array), name) for name, array in arrays.items()]
    versions = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "layer", inputs, outputs, initializer=constants)
    return helper.make_model(graph, opset_imports=versions, ir_version=9).SerializeToString()


def int8_linear(layer: Mapping[str, Tensor], kind: str) -> Linear:
    """It runs on the calling thread alone."""
    ort = quiet_onnxruntime()
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.enable_cpu_mem_arena, options.enable_mem_pattern = 1, False, False
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(_graph(layer, kind), options, ["CPUExecutionProvider"])

    def apply(x: Tensor, residual: Tensor | None = None) -> Tensor:
        y = torch.from_numpy(session.run(None, {"x": x.flatten(0, -2).numpy()})[0]).unflatten(0, x.shape[:-1])
        return y if residual is None else y.add_(residual)

    return apply
