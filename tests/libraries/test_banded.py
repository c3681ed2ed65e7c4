"""Banded solves, against SciPy and against the derivatives of a dense solve."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import lazytensor as lt
from tests.conftest import sampled_on

pytestmark = pytest.mark.usefixtures("uncompiled")
FULL = pytest.mark.full


def system(lower, upper, n, dtype=float, stack=()):
    rng = np.random.default_rng(0)
    ab, b = (rng.normal(size=x) for x in ((*stack, lower + upper + 1, n), (n, 2)))
    return (ab + 1j * ab[..., ::-1] if dtype is complex else ab).astype(dtype), b.astype(dtype)


def dense(ab, upper):
    i, j = np.indices((ab.shape[-1],) * 2)
    bands = upper + i - j
    return np.where((bands >= 0) & (bands < len(ab)), ab[bands % len(ab), j], 0)


@pytest.mark.parametrize("backend", sampled_on("cpu"))
@pytest.mark.parametrize(
    "lower, upper, n, dtype",
    [
        (2, 1, 9, float),
        (13, 9, 30, float),
        pytest.param(1, 2, 6, complex, marks=FULL),
        pytest.param(3, 2, 2, float, marks=FULL),
        pytest.param(0, 0, 3, float, marks=FULL),
    ],
)
def test_values_and_derivatives(lower, upper, n, dtype, backend):
    ab, b = system(lower, upper, n, dtype)

    def results(solve):
        def loss(ab, b):
            return lt.sum(abs(solve(ab, b)) ** 2)

        def everything(ab, b):
            return *lt.jvp(solve, (ab, b), (ab * ab, b)), *lt.grad(loss, (0, 1))(ab, b)

        return everything

    found = lt.jit(results(lambda *x: lt.linalg.solve_banded((lower, upper), *x)), backend=backend)
    wanted = lt.jit(results(lambda ab, b: lt.linalg.solve(dense(ab, upper), b)))(ab, b)
    assert_allclose(found(ab, b)[0], scipy.linalg.solve_banded((lower, upper), ab, b), rtol=1e-9)
    for x, y in zip(found(ab, b), wanted, strict=True):
        assert_allclose(x, y, atol=1e-9 * abs(y).max())


@pytest.mark.parametrize("backend", sampled_on("numpy"))
def test_stacks_and_members(backend):
    ab, b = system(1, 1, 7, stack=(3,))
    ab[:, 1, 0], ab[:, 0, 0] = 0, np.nan  # the first needs pivoting, and the second is never read
    wanted = [np.linalg.solve(dense(x, 1), b[:, 0]) for x in ab]

    def solve(ab):
        return lt.linalg.solve_banded((1, 1), ab, b[:, 0])

    assert_allclose(
        lt.jit(lambda x: (solve(x), lt.vmap(solve)(x)), backend=backend)(ab), [wanted] * 2
    )


def test_lists_of_integers():
    assert_allclose(lt.linalg.solve_banded([0, 1], [[0, 1], [2, 4]], [4, 8]), [1, 2])


@pytest.mark.parametrize(
    "bands, ab, error, words",
    [
        ((1, 1), [[0, 1], [1, 1], [1, 0]], np.linalg.LinAlgError, "singular"),
        ((1, 0), np.ones((3, 2)), ValueError, r"l \+ u \+ 1"),
        ((0, 0), np.ones((1, 3)), ValueError, "does not fit"),
        ((0, 0), [[1, np.nan]], ValueError, "NaN"),
    ],
)
def test_bad_input(bands, ab, error, words):
    with pytest.raises(error, match=words):
        np.asarray(lt.linalg.solve_banded(bands, ab, [1, 2], check_finite=True))
