"""cuBLAS and cuFFT through their C interfaces, in calls that a stream can capture.

CuPy refuses cuBLAS during a capture, and its transforms allocate. Here every call is given its
scratch memory, or else cuBLAS would record allocations, which a conditional node may not hold.
"""

import ctypes
import weakref
from collections.abc import Callable, Sequence
from ctypes import byref, c_int, c_longlong, c_size_t, c_void_p
from typing import Any

import numpy as np

from codegen import threads
from codegen.backends.device import FftLayout, Queued, check_gemm
from codegen.graph.routine import BLAS_PREFIX, Gemm

Stream = Callable[[], int]  # gives the current one

CUBLAS_SCRATCH = 32 << 20  # what NVIDIA recommends for Hopper, and ample for the others
_CUFFT_ALLOC_FAILED = 2
_CUFFT_TYPES = {"C2C": 0x29, "R2C": 0x2A, "C2R": 0x2C, "Z2Z": 0x69, "D2Z": 0x6A, "Z2D": 0x6C}


def _call(library: Any, name: str, *arguments: Any) -> None:
    if status := getattr(library, name)(*arguments):
        is_full = name.startswith("cufft") and status == _CUFFT_ALLOC_FAILED
        raise (MemoryError if is_full else RuntimeError)(f"{name} failed with status {status}.")


class Blas:
    """A handle of our own, whose modes stay the defaults: scalars on the host, and no TF32."""

    def __init__(self, library: ctypes.CDLL, stream: Stream) -> None:
        self._library, self._stream, self._turn = library, stream, threads.Lock()
        self._handle = c_void_p()
        _call(library, "cublasCreate_v2", byref(self._handle))

    def plan(self, product: Gemm) -> Queued:
        check_gemm(product)
        library, handle, m, n, k = self._library, self._handle, product.m, product.n, product.k
        name = f"cublas{BLAS_PREFIX[product.dtype.name].upper()}gemmStridedBatched"
        one, zero = np.ones(1, product.dtype), np.zeros(1, product.dtype)

        def matrices(address: int, rows: int, columns: int, is_transposed: bool) -> tuple[Any, ...]:
            leading = rows if is_transposed else columns
            return c_void_p(address), c_int(leading), c_longlong(rows * columns)

        def queue(addresses: Sequence[int], scratch: int) -> None:
            a, b, c = addresses
            with self._turn:
                _call(library, "cublasSetStream_v2", handle, c_void_p(self._stream()))
                room = c_void_p(scratch), c_size_t(CUBLAS_SCRATCH)
                _call(library, "cublasSetWorkspace_v2", handle, *room)  # a new stream resets it
                # cuBLAS is column-major, so it is asked for C' = B' A'.
                _call(
                    *(library, name, handle),
                    *map(c_int, (product.transpose_b, product.transpose_a, n, m, k)),
                    c_void_p(one.ctypes.data),
                    *matrices(b, k, n, product.transpose_b),
                    *matrices(a, m, k, product.transpose_a),
                    c_void_p(zero.ctypes.data),
                    *matrices(c, m, n, False),
                    c_int(product.batch),
                )

        return Queued(CUBLAS_SCRATCH, queue)


def plan_fft(library: ctypes.CDLL, layout: FftLayout, stream: Stream) -> Queued:
    real, spectral = "RC" if layout.dtype == np.complex64 else "DZ"
    sides = real if layout.is_real else spectral, spectral
    kind = "2".join(sides[:: -1 if layout.is_inverse else 1])
    plan, size, turn, rank = c_int(), c_size_t(), threads.Lock(), len(layout.lengths)

    def queue(addresses: Sequence[int], scratch: int) -> None:
        direction = [c_int(1 if layout.is_inverse else -1)] * (not layout.is_real)
        with turn:
            _call(library, "cufftSetStream", plan, c_void_p(stream()))
            if size.value:
                _call(library, "cufftSetWorkArea", plan, c_void_p(scratch))
            _call(library, f"cufftExec{kind}", plan, *map(c_void_p, addresses), *direction)

    _call(library, "cufftCreate", byref(plan))
    weakref.finalize(queue, library.cufftDestroy, plan).atexit = False
    _call(library, "cufftSetAutoAllocation", plan, c_int(0))
    packed = None, c_longlong(1), c_longlong(0)  # with no embedding, the strides are not read
    _call(
        *(library, "cufftMakePlanMany64", plan, c_int(rank), (c_longlong * rank)(*layout.lengths)),
        *packed,
        *packed,
        *(c_int(_CUFFT_TYPES[kind]), c_longlong(layout.batch), byref(size)),
    )
    return Queued(size.value, queue)
