"""A matrix of bytes as a binary column, and back."""

import numpy as np
import pyarrow as pa

from planktonray.records import Array


def byte_column(values: Array) -> pa.Array:
    buffers = [None, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.binary(values.shape[1]), len(values), buffers).cast(pa.binary())


def byte_matrix(column: pa.ChunkedArray, width: int, kind: type = np.uint8) -> Array:
    if not len(column):
        return np.empty((0, width), kind)
    fixed = column.combine_chunks().cast(pa.binary(width))
    return np.frombuffer(fixed.buffers()[1], kind, len(fixed) * width, fixed.offset * width).reshape(-1, width)
