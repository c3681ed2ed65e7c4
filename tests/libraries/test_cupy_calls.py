"""Runs the routines' GPU branches with no GPU, against a stand-in held to the installed CuPy.

Every name must exist in the real CuPy, and every call must fit the real signature. NumPy and SciPy
make up the results, with CuPy's known differences.
"""

import ast
import functools
import importlib
import inspect
import re
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse

import lazytensor as lt
from codegen.backends.cuda.routines.fourier import Transform
from codegen.graph.routine import Sort
from lazytensor._ops.special_calls import PARTIALS, SLOPES
from lazytensor._sparse import SparseMatrix
from lazytensor.linalg import _decompositions, _elimination
from tests.helpers import assert_close
from tests.libraries.matrices import definite, random, regular

cupy = pytest.importorskip("cupy", reason="CuPy is not installed")
cupyx = pytest.importorskip("cupyx")
cupyx_sparse = pytest.importorskip("cupyx.scipy.sparse")


class Held:
    """Has only what `real` has, and takes only its arguments, but computes with `model`."""

    def __init__(self, real, model, **differences):
        self._real, self._model, self._differences = real, model, differences

    def __getattr__(self, name):
        real = getattr(self._real, name)
        return Held(real, self._differences.get(name) or getattr(self._model, name))

    def __call__(self, *arguments, **keywords):
        if isinstance(self._real, cupy.ufunc):
            assert (len(arguments), keywords) == (self._real.nin, {})
        else:
            inspect.signature(self._real).bind(*arguments, **keywords)
        return self._model(*arguments, **keywords)


def eigh(a, UPLO):
    """cuSOLVER takes some thousand elements of workspace for each, and counts them in 32 bits."""
    if a.size // a.shape[-1] ** 2 * 1024 > _decompositions._LARGEST_STACK:
        raise RuntimeError("CUSOLVER_STATUS_INVALID_VALUE")
    return np.linalg.eigh(a, UPLO)


def eig(a):
    raise RuntimeError("geev needs cuSOLVER 11.7, and reports only a stack's last failure")


def cholesky(a):
    """Unless asked to raise, CuPy returns rubbish."""
    try:
        return np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        if cupyx.geterr()["linalg"] == "raise":
            raise
        return a


def lu_factor(a, **options):
    assert a.ndim == 2
    lu, pivots = scipy.linalg.lu_factor(a, **options)
    if len(zeros := np.flatnonzero(lu.diagonal() == 0)):  # as some versions of cuSOLVER do
        lu[zeros[0] :, zeros[0] :] = np.nan
    return lu, pivots


def read(path):
    return path.read_text(encoding="utf-8")


@functools.cache
def cupyx_linalg():
    """The names that `cupyx.scipy.linalg` exports, from its source: importing it needs cuBLAS."""
    folder = Path(cupyx.__file__).parent / "scipy" / "linalg"
    exports = re.findall(r"from cupyx.scipy.linalg.(\w+) import (.+)", read(folder / "__init__.py"))
    functions = {}
    for module, names in exports:
        for node in ast.parse(read(folder / f"{module}.py")).body:
            if isinstance(node, ast.FunctionDef) and node.name in re.findall(r"\w+", names):
                functions[node.name] = eval(f"lambda {ast.unparse(node.args)}: None")
    return SimpleNamespace(**functions)


@pytest.fixture
def xp(monkeypatch):
    linalg = Held(cupyx_linalg(), scipy.linalg, lu_factor=lu_factor)
    monkeypatch.setitem(sys.modules, "cupyx.scipy.linalg", linalg)
    stand_in = Held(cupy, np, asnumpy=np.array)
    stand_in.fft = Held(cupy.fft, np.fft)
    stand_in.linalg = Held(
        cupy.linalg, np.linalg, cholesky=cholesky, eigh=eigh, eig=eig, eigvals=eig
    )
    return stand_in


def calls(batch):
    a, positive = regular((*batch, 3, 3), "c16"), definite((*batch, 3, 3), "c16")
    b = random((*batch, 3, 2), "c16")
    factors, pivots = _elimination.LU().run(np, a)
    yield _elimination.LU(), a
    for flag in (False, True):
        yield _elimination.Exchange(flag), pivots, b
        yield _elimination.SolveLU(transposed=flag), factors, pivots, b
        yield _elimination.Triangular(True, transposed=flag), positive, b
        yield _elimination.Triangular(False, unit=True, transposed=flag), a, b
        yield _decompositions.Eigh(lower=flag, gives_vectors=flag), a
        yield _decompositions.Eig(gives_vectors=flag), a
        yield _decompositions.SVD(gives_vectors=flag, is_full=flag), b
        yield Sort(gives_order=flag), a.real
    yield _decompositions.Cholesky(), positive
    for mode in ("reduced", "complete", "r"):
        yield _decompositions.QR(mode), b
    for is_inverse in False, True:
        yield Transform(a.dtype, (3, 3), is_inverse, False), a
        yield Transform(a.dtype, (3, 4), is_inverse, True), a if is_inverse else a.real


@pytest.mark.parametrize("batch", [(), (2,), (4, 5)])
def test_every_call_fits_cupy_and_changes_no_operand(xp, batch):
    for routine, *arrays in calls(batch):
        before = [x.copy() for x in arrays]
        assert_close(list(routine.run(xp, *arrays)), list(routine.run(np, *arrays)))
        assert_close(arrays, before, double=0)


def test_failures_on_a_gpu_are_flags_for_each_matrix(xp):
    stack = np.stack([np.eye(3), -np.eye(3), np.eye(3)])
    assert _decompositions.Cholesky().run(xp, stack)[-1].tolist() == [True, False, True]
    stack[0, 0, 0] = np.nan
    assert _decompositions.SVD(True).run(xp, stack)[-1].tolist() == [False, True, True]
    with warnings.catch_warnings(action="error"):
        factors, _ = _elimination.LU().run(xp, np.ones((3, 3)))
    assert factors[1, 1] == 0


def test_a_stack_too_large_for_cusolver_is_taken_in_parts(xp, monkeypatch):
    monkeypatch.setattr(_decompositions, "_LARGEST_STACK", 7 * 1024)
    a, routine = definite((4, 5, 3, 3), "f8"), _decompositions.Eigh(True, True)
    assert_close(list(routine.run(xp, a))[:2], list(np.linalg.eigh(a)))


def test_cupy_raises_the_error_that_is_caught():
    assert cupy.linalg.LinAlgError is np.linalg.LinAlgError


def test_cupy_has_every_special_function_in_both_precisions():
    special = importlib.import_module("cupyx.scipy.special")
    for name in SLOPES:
        assert {"f->f", "d->d"} <= set(getattr(special, name).types), name
    for name, slopes in (PARTIALS | {"zeta": [None] * 2}).items():
        assert {f"{k * len(slopes)}->{k}" for k in "fd"} <= set(getattr(special, name).types), name


def test_cupy_sorts_stably():
    assert "'stable'" in inspect.getsource(cupy.argsort)


def test_cupy_arrays_have_the_methods_used():
    for name in ("T", "astype", "copy", "imag", "real", "reshape", "swapaxes", "tolist", "flags"):
        assert hasattr(cupy.ndarray, name)
    assert cupy.ndarray.__module__ == "cupy"


@pytest.mark.parametrize("name", ["csr_matrix", "csc_matrix"])
def test_a_cupy_sparse_matrix_is_an_operand(name):
    """A real instance, around host arrays, as no others can be made."""
    kind, host = getattr(cupyx_sparse, name), getattr(scipy.sparse, name)(random((3, 4)))
    inspect.signature(kind).bind((host.data, host.indices, host.indptr), shape=host.shape)
    a = object.__new__(kind)
    vars(a).update(data=host.data, indices=host.indices, indptr=host.indptr, _shape=host.shape)
    assert np.shares_memory(SparseMatrix._of(a).data, host.data)
    x = random(4)
    assert_close(lt.jit(lambda a, x: a @ x, backend="numpy")(a, x), host @ x)
    if name == "csr_matrix":  # converting another format, like CuPy's own `@`, needs cuSPARSE
        assert_close(lt.jit(lambda x: lt.matmul(a, x), backend="numpy")(x), host @ x)
