"""The steps around an 8-bit product, in one pass over each row. As array operations they take four times as long.

Numba compiles them for this CPU at their first use, and keeps the code. No row's result depends on another row.
"""

import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from llvmlite.binding import get_host_cpu_features
from numpy import float32, int32
from numpy.typing import NDArray

Floats = NDArray[float32]
# From -4 to 4, x times this polynomial in x² is the normal distribution function less a half. GELU errs by 0.0003.
_POLYNOMIAL = (2.23162062e-8, -1.57956078e-6, 4.77394977e-5, -8.14669968e-4, 0.00879980013, -0.0647370068, 0.398161461)
_REACH = 4


def _compiled(loop: Callable[..., Any]) -> Callable[..., Any]:
    # It names the cache's files. Nodes of two kinds that share a folder could otherwise overwrite each other's code.
    loop.__qualname__ += f"_{zlib.crc32(get_host_cpu_features().flatten().encode()):08x}"
    compiled = numba.njit(nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz"})(loop)
    with suppress(RuntimeError):  # no folder is writable, which only costs time
        compiled.enable_caching()
    return compiled


@_compiled
def round_rows(x: Floats, gain: Floats, shift: Floats, zero: int) -> tuple[NDArray[np.uint8], Floats]:
    """Bytes, and a step for each row, such that `x * gain + shift` is about `(bytes - zero) * step`."""
    levels, steps, row = np.empty(x.shape, np.uint8), np.empty(len(x), float32), np.empty(x.shape[1], float32)
    above, below, offset = float32(1 / (255 - zero)), float32(-1 / zero), float32(zero + 0.5)
    for at in range(len(x)):
        # Positive floats are ordered as their bits are, and only a maximum of integers is vectorised.
        largest = float32(1e-12).view(int32)
        for column in range(len(row)):
            row[column] = value = x[at, column] * gain[column] + shift[column]
            largest = max(largest, float32(value * (above if value > 0 else below)).view(int32) & int32(2**31 - 1))
        steps[at] = int32(largest).view(float32)
        per_step = float32(1) / steps[at]
        for column in range(len(row)):
            levels[at, column] = int32(row[column] * per_step + offset)
    return levels, steps


@_compiled
def finish(y: Floats, steps: Floats, bias: Floats, residual: Floats | None, gelu: bool) -> None:
    """In place: `y * steps + bias`, through GELU or with a residual added."""
    for at in range(len(y)):
        step = steps[at]
        for column in range(y.shape[1]):
            value = y[at, column] * step + bias[column]
            if residual is not None:
                value += residual[at, column]
            elif gelu:
                near, polynomial = min(max(value, float32(-_REACH)), float32(_REACH)), float32(0)
                for coefficient in _POLYNOMIAL:
                    polynomial = polynomial * (near * near) + float32(coefficient)
                value *= float32(0.5) + near * polynomial
            y[at, column] = value
