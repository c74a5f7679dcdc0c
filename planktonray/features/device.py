"""What differs between a CPU and a GPU: precision, batch size and copies."""

import ctypes
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

from planktonray.records import Array

_CPU_TOKENS = 960  # for each thread: enough to pay for streaming the weights, few enough to stay in cache
_GPU_TOKENS = 131_072  # more gains nothing
_BYTES_PER_TOKEN_AND_CHANNEL = 48
_ONEDNN_OPERATORS = ("_reorder_linear_weight", "_linear_pointwise", "_is_mkldnn_bf16_supported")


def fast_dtype(device: torch.device, bfloat16_is_safe: bool = True) -> torch.dtype:
    """On a CPU bfloat16 only where the hardware has it: emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.float16  # as fast as bfloat16, and eight times as precise
    native = has_onednn(device) and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    native = native and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    return torch.bfloat16 if native and bfloat16_is_safe else torch.float32


def tuning_dtype(device: torch.device, bfloat16_is_safe: bool) -> torch.dtype:
    """Gradients need more range than float16 has, so a card without bfloat16 takes float32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float32
    return fast_dtype(device, bfloat16_is_safe)


def has_onednn(device: torch.device) -> bool:
    """Its operators are private to torch, so another version may lack them. The plain ones then serve."""
    wide = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    operators = all(hasattr(torch.ops.mkldnn, name) for name in _ONEDNN_OPERATORS)
    return wide and torch.backends.mkldnn.is_available() and operators


def product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b.T`. On AMD processors oneDNN is far faster at it than torch's default."""
    return torch.ops.mkldnn._linear_pointwise(a, b, None, "none", [], "") if has_onednn(a.device) else a @ b.T


def prepare_process(threads: int) -> None:
    """For a process that runs a model. With 0 threads it keeps those that it has."""
    if threads:
        torch.set_num_threads(threads)
    if platform.libc_ver()[0] == "glibc":
        # By default every large activation goes back to the kernel, and is faulted in again for the next layer.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(-1, 2**28)  # M_TRIM_THRESHOLD
        mallopt(-2, 2**26)  # M_TOP_PAD
        mallopt(-3, 2**25)  # M_MMAP_THRESHOLD


@contextmanager
def one_thread() -> Iterator[None]:
    """For this thread, and for those that start meanwhile."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def host_buffer(shape: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.zeros(shape, dtype=torch.uint8, pin_memory=device.type == "cuda")


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy from pinned memory on a stream of its own, so that neither the host nor the model waits."""
    if device.type != "cuda":
        return tensor
    with torch.cuda.stream(_copy_stream(device)):
        copy = tensor.pin_memory().to(device, non_blocking=True)
    compute = torch.cuda.current_stream(device)
    compute.wait_stream(_copy_stream(device))
    copy.record_stream(compute)
    return copy


def download(tensor: Tensor) -> Array:
    """Through pinned memory, which is many times faster."""
    if tensor.is_cuda:
        tensor = torch.empty_like(tensor, device="cpu", pin_memory=True).copy_(tensor)
    return tensor.numpy()


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


class Budget:
    """How many tokens a batch may hold. It halves whenever the device runs out of memory."""

    def __init__(self, device: torch.device, width: int) -> None:
        self.tokens = _CPU_TOKENS * torch.get_num_threads()
        if device.type == "cuda":  # a quarter of what is free leaves room for actors that share the GPU
            free = torch.cuda.mem_get_info(device)[0] // 4
            self.tokens = min(_GPU_TOKENS, free // (width * _BYTES_PER_TOKEN_AND_CHANNEL))

    def images(self, tokens_each: int) -> int:
        return max(1, self.tokens // tokens_each)

    def run(self, work: Callable[[], Tensor]) -> Tensor:
        while True:
            try:
                return work()
            except torch.OutOfMemoryError:
                if self.tokens <= 1:
                    raise
            self.tokens //= 2
            torch.cuda.empty_cache()
