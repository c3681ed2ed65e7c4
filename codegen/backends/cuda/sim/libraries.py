"""cuBLAS and cuFFT for the simulator: NumPy's results, and only what those libraries promise."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.backends.cuda.sim.kernel import KernelFault
from codegen.backends.device import FftLayout, Gemm, check_gemm
from codegen.graph.node import Type
from codegen.graph.ops import real_dtype

Library = tuple[Sequence[Type], Callable[..., None]]  # its arrays, and what it does to them


def product(gemm: Gemm) -> Library:
    check_gemm(gemm)
    m, n, k = gemm.m, gemm.n, gemm.k
    shapes = (k, m) if gemm.transpose_a else (m, k), (n, k) if gemm.transpose_b else (k, n), (m, n)

    def multiply(a: NDArray[Any], b: NDArray[Any], c: NDArray[Any]) -> None:
        if np.may_share_memory(c, a) or np.may_share_memory(c, b):
            raise KernelFault("gemm: the result overlaps an operand.")
        gemm.fill(np, (a, b), [c])

    return [Type((gemm.batch, *shape), gemm.dtype) for shape in shapes], multiply


def transform(layout: FftLayout) -> Library:
    dtype, batch, lengths, is_inverse, is_real = layout
    if not 1 <= len(lengths) <= 3:
        raise RuntimeError("cuFFT transforms one, two or three axes.")
    axes, halved = tuple(range(1, 1 + len(lengths))), (*lengths[:-1], lengths[-1] // 2 + 1)
    signal = Type((batch, *lengths), real_dtype(dtype) if is_real else dtype)
    spectrum = Type((batch, *(halved if is_real else lengths)), dtype)

    def forward(given: NDArray[Any], result: NDArray[Any]) -> None:
        result[...] = (np.fft.rfftn if is_real else np.fft.fftn)(given, axes=axes)

    def inverse(given: NDArray[Any], result: NDArray[Any]) -> None:
        result[...] = (np.fft.irfftn if is_real else np.fft.ifftn)(given, lengths, axes, "forward")
        if is_real:
            planes = given[..., :: given.shape[-1] if lengths[-1] % 2 else lengths[-1] // 2]
            mirrored = np.roll(np.flip(planes, axes[:-1]), 1, axes[:-1]) if axes[:-1] else planes
            result[(abs(planes - mirrored.conj()) > 0).any(axes)] = np.nan  # it is undefined
            given[...] = np.nan

    return ((spectrum, signal), inverse) if is_inverse else ((signal, spectrum), forward)
