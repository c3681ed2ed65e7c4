"""Plans sorts. They call NumPy's own function, which has code for each processor's vectors."""

import ctypes
import functools
import importlib

import numpy as np

from codegen.backends.cpu import native
from codegen.backends.cpu.routines import stacks
from codegen.backends.cpu.routines.native import Native, members_for
from codegen.graph.node import DType
from codegen.graph.routine import Invocation, Sort

# What NumPy's headers compile into every extension, and so cannot change within one ABI.
_ABI = 0x02000000
_GET_ABI, _GET_ARRAY_FUNCTIONS = 0, 365  # in the table of the C API
_QUICKSORT = 33  # in a PyArray_ArrFuncs


@functools.cache
def _quicksort(dtype: DType) -> int | None:
    table = native.capsule_address(
        importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
    )
    api = ctypes.cast(table, ctypes.POINTER(ctypes.c_void_p))
    if ctypes.PYFUNCTYPE(ctypes.c_uint)(api[_GET_ABI])() != _ABI:
        return None
    functions_of = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object)
    found: int | None = functions_of(api[_GET_ARRAY_FUNCTIONS])(dtype)[_QUICKSORT]
    return found


def planned(sort: Sort, invocation: Invocation, team: int) -> Native | None:
    (given,) = invocation.operands
    length = given.shape[-1]
    function = _quicksort(np.dtype(np.uint64) if sort.gives_order else given.dtype)
    if not function or (sort.gives_order and (given.dtype.kind == "c" or length >= 2**32)):
        return None
    lines = given.size // length
    return stacks.planned(
        "lt_order" if sort.gives_order else "lt_sort",
        invocation.types,
        dtype=given.dtype,
        batch=lines,
        sizes=(1, length, 1),
        grid=stacks.Grid(min(members_for(sort.work(invocation.operands), team), lines)),
        functions=lambda: [function],
    )
