"""Arrays that a call makes and hands to Python share memory exactly where CPython's would."""

import itertools
import warnings

import numpy as np
import pytest

import lazytensor as lt
from tests.helpers import assert_same


def after_a_loop(x):
    a = b = x + 1
    while b.sum() < 0:
        b = b + 5
    return a, b


def after_a_branch(x):
    a = x + 1
    return (a if x[0] > 0 else 2 * x), a


def of_a_hidden_array(x):
    a = x + 1
    return (a if x[0] > 0 else 2 * x), (a if x[1] > 0 else 3 * x), (a if x[2] > 0 else x)


def swapped(x):
    a, b = x + 1, x + 2
    first = a
    for _ in range(int(x[0]) + 4):
        a, b = b, a
    return a, b, first


def view_of_either(x):
    a = x + 1
    return (a if x[0] > 0 else 2 * x)[1:], a


def either_a_view(x):
    a = x + 1
    return a, (a[1:] if x[0] > 0 else 2 * x[1:])


def either_a_view_first(x):
    return either_a_view(x)[::-1]


def last_row(x):
    table = np.outer(np.arange(9.0), x)
    for row in table:
        row += 1
    return row, table


def unpacked(x):
    first, _ = table = np.stack([x, -x])
    return first, table


def split(x):
    a = x + 1
    return *np.split(a, 2), a


def overlapping(x):
    a = x + 1
    return *np.split(a, 2), *np.split(a, 4)


def split_argument(x):
    places, shape = np.array([1, 3]), [2, 2]
    pieces = [*np.split(x, places), x.reshape(shape)]
    places[0], shape[:] = 2, [4, 1]
    return pieces[::-1]


def compiled_call(function, x, backend):
    with warnings.catch_warnings(action="ignore"):  # that some of it is left to Python
        return lt.compile(function, backend=backend)(x)


def sharing(arrays):
    return [np.shares_memory(*pair) for pair in itertools.combinations(arrays, 2)]


WHOLE = after_a_loop, after_a_branch, of_a_hidden_array, swapped, view_of_either
WHOLE += unpacked, split, overlapping, split_argument
VIEWS = either_a_view, either_a_view_first, last_row
SIGNS = [np.array([*signs, -0.5]) for signs in itertools.product((2.0, -3.0), repeat=3)]


@pytest.mark.parametrize("function", WHOLE + VIEWS)
def test_results_share_memory_as_in_python(function):
    for x in SIGNS:
        got, want = compiled_call(function, x, "numpy"), function(x)
        assert_same(got, want)
        assert sharing([x, *got]) == sharing([x, *want])


@pytest.mark.parametrize("function", WHOLE)
def test_results_that_share_memory_compile_whole(function):
    compiled = lt.compile(function, backend="numpy", strict=True)
    for x in SIGNS:
        assert_same(compiled(x), function(x))


def test_a_write_after_a_line_of_python_reaches_both_names(backend):
    def function(x):
        a = b = np.zeros(4)
        while b.sum() < x[0]:
            b = b + 1
        for _ in range(3):
            a += x
            length = len(np.trim_zeros(b))
        return b, length

    for x in SIGNS[0], SIGNS[-1]:
        assert_same(compiled_call(function, x, backend), function(x))
