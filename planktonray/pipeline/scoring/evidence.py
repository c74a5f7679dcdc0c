"""The column `evidence` of the scores, as a matrix and back."""

import numpy as np
import pyarrow as pa

from planktonray.records import Array


def evidence_column(evidence: Array) -> pa.Array:
    buffers = [None, pa.py_buffer(np.ascontiguousarray(evidence))]
    return pa.Array.from_buffers(pa.binary(evidence.shape[1]), len(evidence), buffers).cast(pa.binary())


def evidence_matrix(rows: pa.Table, classes: int) -> Array:
    if not len(rows):
        return np.empty((0, classes), np.uint8)
    column = rows["evidence"].combine_chunks().cast(pa.binary(classes))
    return np.frombuffer(column.buffers()[1], np.uint8, len(rows) * classes, column.offset * classes).reshape(
        -1, classes
    )
