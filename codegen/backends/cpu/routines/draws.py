"""Plans random draws. They call NumPy's own functions, which it exports for use through CFFI."""

import ctypes
import functools
import importlib

from codegen.backends.cpu import native
from codegen.backends.cpu.routines import stacks
from codegen.backends.cpu.routines.native import Native
from codegen.graph.routine import Invocation, Variates

_FUNCTIONS = {  # ours, and NumPy's that it calls
    "uniform": ("lt_reals", "random_standard_uniform_fill"),
    "normal": ("lt_reals", "random_standard_normal_fill"),
    "exponential": ("lt_reals", "random_standard_exponential_fill"),
    "polar": ("lt_polar", "random_standard_uniform_fill"),
    "lemire": ("lt_integers", "random_bounded_uint64_fill"),
    "masked": ("lt_integers", "random_bounded_uint64_fill"),
}


@functools.cache
def _numpys() -> ctypes.CDLL:
    return ctypes.CDLL(importlib.import_module("numpy.random._generator").__file__)


def planned(what: Variates, invocation: Invocation) -> Native | None:
    (result,), (ours, theirs) = invocation.results, _FUNCTIONS[what.method]
    if not hasattr(_numpys(), theirs):
        return None
    return stacks.planned(
        ours,
        invocation.types,
        dtype=result.dtype,
        batch=1,
        sizes=(result.size, 1, 1),
        grid=stacks.Grid(1),
        functions=lambda: [native.symbol(_numpys(), theirs)],
        flags=[what.method == "masked"],
        code=("stacks.h draws.c", ""),
    )
