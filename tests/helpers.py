"""Comparisons with NumPy that the tests share."""

import os
import subprocess
import sys
import textwrap
import warnings

import numpy as np

import lazytensor as lt

# Before 2.3 it refuses norms of empty matrices, and departs from C's complex arcsin at NaN.
IS_OLD_NUMPY = np.lib.NumpyVersion(np.__version__) < "2.3.0"

DTYPES = [np.dtype(code) for code in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")]
DTYPES += [np.dtype(code) for code in ("f4", "f8", "c8", "c16")]


def _pairs(actual, expected):
    """The arrays of two nests of tuples and lists, once their shapes and dtypes agree."""
    if isinstance(expected, tuple | list):
        assert len(actual) == len(expected), f"{len(actual)} results, not {len(expected)}"
        for k, pair in enumerate(zip(actual, expected, strict=True)):
            yield from ((f"[{k}]{path}", a, b) for path, a, b in _pairs(*pair))
    else:
        yield "", np.asarray(actual), np.asarray(expected)


def _compare(actual, expected, agree):
    for path, a, b in _pairs(actual, expected):
        types = f"{a.dtype}{list(a.shape)}, not {b.dtype}{list(b.shape)}"
        assert (a.shape, a.dtype) == (b.shape, b.dtype), f"result{path} is {types}"
        with np.errstate(all="ignore"):
            wrong = ~np.asarray(agree(a, b) if b.dtype.kind in "fc" else a == b)
        if wrong.any():
            first = tuple(map(int, np.argwhere(wrong)[0]))
            raise AssertionError(
                f"result{path} differs in {wrong.sum()} of {b.size} places; "
                f"at {first} it is {a[first]!r}, not {b[first]!r}"
            )


def _identical(a, b, zero_signs):
    if a.dtype.kind == "c":
        return _identical(a.real, b.real, zero_signs) & _identical(a.imag, b.imag, zero_signs)
    same = (a == b) & ((np.signbit(a) == np.signbit(b)) | (not zero_signs))
    return same | (np.isnan(a) & np.isnan(b))


def assert_same(actual, expected, *, zero_signs=True):
    """The same shapes, dtypes and bits, but for NaN payloads."""
    _compare(actual, expected, lambda a, b: _identical(a, b, zero_signs))


def assert_close(actual, expected, *, single=2e-5, double=1e-12, floor=0.0):
    """Within a share of each result's largest finite magnitude, or of `floor` if that is more."""

    def agree(a, b):
        scale = np.max(np.abs(b), where=np.isfinite(b), initial=floor)
        share = single if np.finfo(b.dtype).bits == 32 else double
        return (np.abs(a - b) <= share * scale) | _identical(a, b, zero_signs=False)

    _compare(actual, expected, agree)


def assert_within_ulps(actual, expected, ulps):
    """Element by element. Zeros, infinities and NaN must be the same."""

    def agree(a, b):
        near = (np.abs(a - b) <= ulps * np.spacing(np.abs(b))) & ((a != 0) | (b != 0))
        return near | _identical(a, b, zero_signs=True)

    _compare(actual, expected, agree)


def assert_names_line(error, function, marker="# here"):
    """The error's message names the file and the line of `function` that ends with `marker`."""
    code = function.__code__
    with open(code.co_filename) as file:
        lines = file.read().splitlines()
    later = range(code.co_firstlineno, len(lines) + 1)
    line = next(number for number in later if lines[number - 1].endswith(marker))
    assert f"{os.path.basename(code.co_filename)}:{line} " in str(error), str(error)


def eager(function, *arguments):
    """`function(np, *arguments)` on copies, without NumPy's warnings."""
    copies = [x.copy("K") if isinstance(x, np.ndarray) else x for x in arguments]
    with warnings.catch_warnings(action="ignore"):
        return function(np, *copies)


def compiled(backend, function, *arguments):
    """`function(lt, *arguments)`, through lt.jit."""
    return lt.jit(lambda *traced: function(lt, *traced), backend=backend)(*arguments)


def assert_like_numpy(backend, function, *arguments, compare=assert_same):
    compare(compiled(backend, function, *arguments), eager(function, *arguments))


def integers(shape, dtype=np.float64, seed=0):
    """Small whole numbers, whose sums and products are exact in any order."""
    return np.random.default_rng(seed).integers(1, 10, shape).astype(dtype)


def uniform(shape, dtype=np.float64, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(dtype)


def run_python(source, **environment):
    """What `source` prints in a new interpreter. A variable given as None is unset."""
    variables = {k: v for k, v in (os.environ | environment).items() if v is not None}
    root = os.path.dirname(os.path.dirname(lt.__file__))
    command = [sys.executable, "-c", textwrap.dedent(source)]
    done = subprocess.run(command, cwd=root, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def without_source(function):
    """As if its file had changed since it was imported, so that it cannot be interpreted."""
    code = function.__code__.replace(co_consts=(*function.__code__.co_consts, "changed"))
    closure, defaults = function.__closure__, function.__defaults__
    copy = type(function)(code, function.__globals__, None, defaults, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
