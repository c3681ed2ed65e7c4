"""SciPy's BLAS and LAPACK. They are called by address, so nothing is linked."""

import ctypes
import functools
import importlib
import importlib.util
import os

from codegen.backends.cpu import native
from codegen.graph.node import DType
from codegen.graph.routine import BLAS_PREFIX

_OPENMP = 2  # from openblas_get_parallel


@functools.cache
def function(name: str, dtype: DType) -> int:
    library = "blas" if name in ("gemm", "trsm", "trsv") else "lapack"
    exported = vars(importlib.import_module(f"scipy.linalg.cython_{library}"))["__pyx_capi__"]
    return native.capsule_address(exported[BLAS_PREFIX[dtype.name] + name])


@functools.cache
def thread_controls() -> tuple[int, int] | None:
    """The functions that get and set its number of threads, if that holds for every caller.

    threadpoolctl would also slow NumPy's, and lets no thread but the first change the number.
    """
    linked = ctypes.CDLL(importlib.import_module("scipy.linalg.cython_blas").__file__)
    for prefix in "scipy_openblas", "openblas":
        if (kind := getattr(linked, f"{prefix}_get_parallel", None)) and kind() != _OPENMP:
            get, put = (native.symbol(linked, f"{prefix}_{x}_num_threads") for x in ("get", "set"))
            return get, put
    return None


@functools.cache
def identity() -> tuple[object, ...]:
    """Changes with SciPy's build, and loads nothing."""
    path = str(getattr(importlib.util.find_spec("scipy"), "origin", ""))
    return path, os.stat(path).st_ctime_ns
