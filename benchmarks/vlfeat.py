"""VLFeat's dense SIFT and Fisher encoding through ctypes, as a reference. Debian has it as libvlfeat-dev."""

import ctypes
from ctypes import POINTER, c_double, c_float, c_int, c_size_t, c_void_p
from ctypes.util import find_library
from functools import cache

import numpy as np

LIBRARY = find_library("vl")
_FLOAT, _IMPROVED = 1, 3


class _Filter(ctypes.Structure):
    _fields_ = (
        ("geometry", c_int * 13),
        ("flat_window", c_int),
        ("window", c_double),
        ("frames", c_int),
        ("size", c_int),
        ("keypoints", c_void_p),
        ("descriptors", POINTER(c_float)),
    )


@cache
def _library():
    vl = ctypes.CDLL(LIBRARY)
    vl.vl_dsift_new_basic.restype = POINTER(_Filter)
    vl.vl_dsift_process.argtypes = (POINTER(_Filter), c_void_p)
    vl.vl_fisher_encode.argtypes = (c_void_p, c_int, c_void_p, c_size_t, c_size_t, *[c_void_p] * 3, c_size_t, c_int)
    vl.vl_set_num_threads(c_size_t(1))
    return vl


@cache
def _filter(side, flat):
    sift = _library().vl_dsift_new_basic(side, side, (side - 24) // 24, 6)
    # The bounds centre the same 25 x 25 patches as ours.
    sift.contents.geometry[4:8] = [3, 3, side - 3, side - 3]
    sift.contents.flat_window = flat
    _library()._vl_dsift_update_buffers(sift)
    return sift


def dense_sift(grey, flat=False):
    """(625, 128), valid until the next call. `flat` is VLFeat's fast approximation."""
    sift, image = _filter(len(grey), flat), np.ascontiguousarray(grey, np.float32)
    _library().vl_dsift_process(sift, image.ctypes.data)
    return np.ctypeslib.as_array(sift.contents.descriptors, (sift.contents.frames, sift.contents.size))


def fisher_vector(x, means, variances, priors):
    x, vector = np.ascontiguousarray(x, np.float32), np.empty(2 * means.size, np.float32)
    mixture = (means.ctypes.data, *means.shape[::-1], variances.ctypes.data, priors.ctypes.data)
    _library().vl_fisher_encode(vector.ctypes.data, _FLOAT, *mixture, x.ctypes.data, len(x), _IMPROVED)
    return vector
