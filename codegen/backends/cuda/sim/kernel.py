"""Builds CUDA source with the host's C++ compiler, and gives kernels that run on the scheduler."""

import ctypes
import functools
import re
import sys
from collections.abc import Sequence
from importlib import resources
from typing import NamedTuple

import numpy as np

from codegen.backends.toolchain import Compiler, find_compiler
from codegen.errors import BackendUnavailableError

# Linking the C++ library would be much of the time of a small build.
_FLAGS = (
    "-std=c++17",
    "-w",
    "-fvisibility=hidden",
    "-fno-exceptions",
    "-fno-rtti",
    "-fno-threadsafe-statics",
    "-nodefaultlibs",
)
# A fortified longjmp refuses to leave a fiber's stack.
_SCHEDULER_FLAGS = (*_FLAGS, "-O2", "-U_FORTIFY_SOURCE", "-lrt", "-lc")
_PROGRAM_FLAGS = (
    *_FLAGS,
    "-O1",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-strict-aliasing",
    "-fno-delete-null-pointer-checks",  # as for the CPU
    # The compiler would keep what a restricted pointer reads across another thread's writes.
    "-D__restrict__=",
    "-fsanitize=alignment,bounds,signed-integer-overflow,integer-divide-by-zero,shift-exponent",
    "-fsanitize=float-cast-overflow",  # which a GPU saturates, and the host does not
    "-fno-sanitize-recover=all",
    "-lm",
    "-lc",
)
# clang takes minutes to optimise this much sanitised code, where gcc copes.
_LONG_SOURCE = 400_000
_PARAMETER_TYPES = {"P": np.dtype(np.uintp), "i": np.dtype(np.int32), "q": np.dtype(np.int64)}
_MAX_THREADS = 1024

_Segment = ctypes.c_size_t * 2


class KernelFault(RuntimeError):
    """A simulated kernel did something that is undefined on a GPU, or would never end."""


class Grid(NamedTuple):
    blocks: int
    threads: int
    cooperative: bool
    packed: bytes  # the arguments


class Kernel:
    """One kernel of a loaded program. Only one may run at a time."""

    def __init__(
        self, name: str, source: str, program: ctypes.CDLL, scheduler: ctypes.CDLL
    ) -> None:
        self.name = name
        bounds = re.search(rf"__launch_bounds__\((\d+)[^)]*\)\s*(?:void\s+)?{name}\s*\(", source)
        self.max_threads = int(bounds[1]) if bounds else _MAX_THREADS
        signature = program[f"sim_signature_{name}"]
        signature.restype = ctypes.c_char_p
        self.parameters = [_PARAMETER_TYPES[letter] for letter in signature().decode()]

        self._scheduler = scheduler
        self._entry, self._connect = program[f"sim_run_{name}"], program["sim_connect"]
        self._shared = _Segment()
        scheduler.sim_find_shared(self._connect, self._shared)

    def pack(self, arguments: Sequence[np.generic]) -> bytes:
        """Checks what a real launch takes on trust, and gives each argument eight bytes."""
        if len(arguments) != (count := len(self.parameters)):
            raise TypeError(f"{self.name} takes {count} arguments, not {len(arguments)}.")
        for index, (argument, dtype) in enumerate(zip(arguments, self.parameters, strict=True)):
            if not isinstance(argument, np.generic) or argument.dtype != dtype:
                raise TypeError(
                    f"Argument {index} of {self.name} must be a NumPy {dtype}, not {argument!r}."
                )
        return b"".join(argument.tobytes().ljust(8, b"\0") for argument in arguments)

    def run(self, grid: Grid, reverse: bool, time_limit: float) -> None:
        addresses = self._entry, grid.packed, self._connect, self._shared
        sizes = grid.blocks, grid.threads, grid.cooperative
        if fault := self._scheduler.sim_launch(*addresses, *sizes, reverse, time_limit):
            raise KernelFault(f"{self.name}: {fault.decode()}.")


def load(
    source: str, names: Sequence[str], sizes: bytes, *, counted: bool, portable: bool
) -> list[Kernel]:
    """`portable` asks for the context switch that processors other than x86-64 use."""
    if sys.platform != "linux":
        raise BackendUnavailableError("The CUDA simulator needs Linux. Use backend='cpu'.")
    compiler = find_compiler("c++")
    if compiler.is_zig:  # as `zig c++` it would first spend a minute building libc++
        compiler = Compiler(tuple("cc" if w == "c++" else w for w in compiler.command), "c++")
    scheduler = _scheduler(compiler, portable)
    exports = "".join(f"SIM_EXPORT({name})\n" for name in names)
    unit = f'{_read("interface.h", "prelude.h")}#line 1 "program.cu"\n{source}\n{exports}'
    is_long = len(source) > _LONG_SOURCE
    flags = _PROGRAM_FLAGS + ("-O0", "-fstack-clash-protection") * is_long
    program = compiler.load(unit, flags, ("-O1",) * is_long, counted=counted, sizes=sizes)
    return [Kernel(name, source, program, scheduler) for name in names]


@functools.cache
def _scheduler(compiler: Compiler, portable: bool) -> ctypes.CDLL:
    source = _read("interface.h", "fiber.h", "faults.h", "scheduler.cc")
    flags = (*_SCHEDULER_FLAGS, "-DSIM_UCONTEXT") if portable else _SCHEDULER_FLAGS
    scheduler = compiler.load(source, flags, counted=False)
    scheduler.sim_launch.restype = ctypes.c_char_p
    settings = ctypes.c_uint, ctypes.c_uint, ctypes.c_bool, ctypes.c_bool, ctypes.c_double
    scheduler.sim_launch.argtypes = [*[ctypes.c_void_p] * 4, *settings]
    return scheduler


@functools.cache
def _read(*names: str) -> str:
    folder = resources.files(__package__)
    return "".join(folder.joinpath(name).read_text(encoding="utf-8") for name in names)
