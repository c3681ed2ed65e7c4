"""The native pieces that every CPU program runs on: compiler flags and the pool."""

import ctypes
import functools
import platform
from collections.abc import Callable, Sequence
from importlib import resources

from codegen.backends.cpu import machine
from codegen.backends.toolchain import Compiler
from codegen.emit import interface
from codegen.emit.sizes import TABLE
from codegen.emit.text import header

PRELUDE = f"""{interface.TYPES}#define bool _Bool
#define LT_INLINE static inline __attribute__((always_inline))
#define LT_INF_f32 __builtin_inff()
#define LT_INF_f64 __builtin_inf()
#define LT_NAN_f32 __builtin_nanf("")
#define LT_NAN_f64 __builtin_nan("")
#if defined __FMA__ || defined __ARM_FEATURE_FMA || defined __FP_FAST_FMA
#define LT_HAS_FMA 1
#else
#define LT_HAS_FMA 0
#endif
#ifdef __clang__  // a function that may fuse its products and sums, and its first statement
#define LT_CONTRACTING __attribute__((noinline))
#define LT_CONTRACT _Pragma("clang fp contract(fast)")
#else
#define LT_CONTRACTING __attribute__((noinline, optimize("fp-contract=fast", "no-tree-vectorize")))
#define LT_CONTRACT
#endif

"""

_EXACT = "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"
_FAST = "-ffp-contract=fast", "-freciprocal-math"
# In straight-line vector code, gcc 12 drops a conversion from f64 to f32 and back. It may also
# rebase a reversed loop on address zero, take that for a null pointer, and delete the call.
GCC_FLAGS = "-fno-tree-slp-vectorize", "-fno-delete-null-pointer-checks"
LONG_SOURCE = 300_000


def gcc_flags(source: str) -> tuple[str, ...]:
    # Allocating registers loop by loop takes half of a long compilation.
    flags = GCC_FLAGS + ("-fira-region=one",) * (len(source) > LONG_SOURCE)
    # Accumulators that may go unused would be cleared by narrow stores, which stall wide loads.
    return flags + ("-fno-tree-loop-distribute-patterns",) * (TABLE in source)


def flags(fastmath: bool) -> list[str]:
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    host = ["-march=native", "-mprefer-vector-width=512"] if is_x86 else ["-mcpu=native"]
    vectors = "-ftree-vectorize", "-fopenmp-simd", "-fpeel-loops"
    rounding = _EXACT + (_FAST if fastmath else ())
    return ["-std=gnu11", "-O2", "-w", *host, *vectors, *rounding, "-lm"]


def runtime_source(text: str) -> str:
    """A translation unit for one of this package's C files."""
    return PRELUDE + header(__package__, "team.h").needed_by(text) + text


def pool_source() -> str:
    return resources.files(__package__).joinpath("pool.c").read_text(encoding="utf-8")


_launcher: list[Callable[..., bool]] = []


def launcher(
    compiler: Compiler, library: ctypes.CDLL, team: int, may_shrink: bool, blas: Sequence[int]
) -> Callable[..., bool]:
    """Runs the library's `lt_run` on a state. The caller keeps the library loaded."""
    entry = symbol(library, "lt_run")
    job = (ctypes.c_ssize_t * 6)(entry, team, machine.usable_cores(), may_shrink, *blas)
    return functools.partial(pool(compiler), job)


def pool(compiler: Compiler) -> Callable[..., bool]:
    """`lt_launch` of the process's one pool."""
    if not _launcher:
        source = runtime_source(pool_source())
        launch = compiler.load(source, ["-std=gnu11", "-O2", "-pthread"], counted=False).lt_launch
        launch.restype = ctypes.c_bool
        _launcher.append(launch)
    return _launcher[0]


def symbol(library: ctypes.CDLL, name: str) -> int:
    return ctypes.addressof(ctypes.c_char.in_dll(library, name))


def capsule_address(capsule: object) -> int:
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    label = name(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return int(pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, label))
