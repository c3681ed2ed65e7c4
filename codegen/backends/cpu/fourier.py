"""Plans Fourier transforms for `fourier.c`, which runs on our pool with the host's widest vectors.

SciPy's wheels have 16-byte vectors and threads of their own, so they keep only what does not fit
here: few lines, very long or real ones, and lengths with a large prime factor.
"""

import ctypes
import functools
import math
import struct

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from codegen.backends.cpu import machine, native
from codegen.backends.cpu.blocks import address, allocator
from codegen.backends.toolchain import Compiler
from codegen.emit.scalar import value_type
from codegen.graph import primitives as prim
from codegen.graph.node import DType, Type
from codegen.graph.routine import FourierTransform
from codegen.schedule.memory import PAGE

MAX_RADIX = 31
MAX_LENGTH = 8192  # a group of longer lines would not stay in a core's cache
BYTES_PER_THREAD = 1 << 16

_RADICES = 4, 2, *range(3, MAX_RADIX + 1, 2)
_STATE = struct.Struct("8qd")


def _radices(length: int) -> list[int]:
    """Their product falls short of a length that has a larger prime factor."""
    found = []
    for radix in _RADICES:
        while length % radix == 0:
            found.append(radix)
            length //= radix
    return found


def _lanes(dtype: DType) -> int:
    return machine.registers().nbytes // prim.real_dtype(dtype).itemsize


def suits(transform: FourierTransform, source: Type, target: Type) -> bool:
    if len(transform.axes) == 1 and source.dtype != target.dtype:
        return False  # real lines take twice the work here, which no further axis makes up for
    size, lanes = min(source.size, target.size), _lanes(source.dtype)
    return all(
        length == math.prod(_radices(length)) <= MAX_LENGTH and size >= lanes * length
        for length in transform.lengths
    )


def source_for(real: DType) -> str:
    settings = f"typedef {value_type(real)} real;\n#define REAL_BYTES {real.itemsize}\n"
    settings += f"enum {{ LANES = {_lanes(real)}, MAX_RADIX = {MAX_RADIX} }};\n"
    return native.runtime_source("fourier.c", settings)


@functools.cache
def _library(compiler: Compiler, real: DType) -> ctypes.CDLL:
    flags = *native.flags(False), "-ffp-contract=fast", "-fno-strict-aliasing"
    return compiler.load(source_for(real), flags, native.GCC_FLAGS, counted=False)


def _tables(length: int, dtype: DType) -> list[NDArray[np.generic]]:
    """The roots, radices and places of a `Pass`."""
    radices = _radices(length)
    roots = scipy.fft.fft(np.arange(length) == 1)  # exact on the axes, as `exp` is not
    places = np.arange(length).reshape(radices).T
    return [roots.astype(dtype), np.array(radices, np.int64), places.astype(np.int64).ravel()]


class Plan:
    def __init__(
        self, transform: FourierTransform, source: Type, target: Type, compiler: Compiler
    ) -> None:
        spectrum = source if target.dtype.kind == "f" else target
        # A half spectrum is halved along the last axis named, where it must meet the real signal.
        passes = list(zip(transform.axes, transform.lengths, strict=True))
        passes = passes if target.dtype.kind == "f" else passes[::-1]
        rows, self._tables = [], []
        for k, (axis, length) in enumerate(passes):
            before, after = spectrum if k else source, spectrum if k + 1 < len(passes) else target
            outer = math.prod(before.shape[:axis])
            inner = before.size // (outer * before.shape[axis])
            self._tables.append(tables := _tables(length, spectrum.dtype))
            counts = before.shape[axis], after.shape[axis]
            are_real = before.dtype.kind == "f", after.dtype.kind == "f"
            rows.append([outer, length, inner, *counts, *are_real, *map(address, tables)])
        self._passes = np.array(rows, np.int64)
        team = max(min(machine.thread_limit(), spectrum.nbytes // BYTES_PER_THREAD), 1)
        own = max(transform.lengths) * 2 * machine.registers().nbytes
        self._scratch_bytes = team * own
        between = spectrum.nbytes if spectrum != target and len(passes) > 1 else 0
        # An array of a page or more is aligned, as vectors must be.
        self._memory = allocator(Type((max(team * own + between, PAGE),), np.dtype(np.uint8)), 0)
        self._has_own_between = bool(between)
        self._rest = own, len(passes), transform.is_inverse, address(self._passes), transform.scale
        library = _library(compiler, prim.real_dtype(spectrum.dtype))
        self._launch = native.launcher(compiler, library, team)

    def __call__(self, source: int, target: int) -> None:
        """Takes the arrays' addresses."""
        memory = self._memory()
        scratch = address(memory)
        between = scratch + self._scratch_bytes if self._has_own_between else target
        self._launch(_STATE.pack(source, between, target, scratch, *self._rest))
