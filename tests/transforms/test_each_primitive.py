"""Each primitive's derivatives against finite differences, and its batching against a loop."""

import itertools

import numpy as np
import pytest

import lazytensor as lt
from codegen.graph.elementwise import ELEMENTWISE
from lazytensor._transforms.partials import PARTIALS
from lazytensor._transforms.transposes import TRANSPOSES
from tests.conftest import BACKENDS
from tests.helpers import assert_close
from tests.transforms.cases import COMPLEX, REAL

CASES = [
    (name, dtype) for dtype, table in (("f8", COMPLEX | REAL), ("c16", COMPLEX)) for name in table
]
SAMPLE = {("written_at_run_time", "f8"), ("scatter_set", "c16"), ("nested_control", "f8")}


def matrix(cases):
    """Every case on the reference, and a few on the others unless the whole matrix is asked for."""
    for (name, dtype), backend in itertools.product(cases, BACKENDS):
        is_quick = backend == "numpy" or (name, dtype) in SAMPLE
        is_plain = name in ELEMENTWISE or name == "angle"
        if is_quick or not (is_plain and backend != "cpu"):
            yield pytest.param(name, dtype, backend, marks=[] if is_quick else pytest.mark.full)


def draw(dtype, count, shape=(3, 4), seed=0):
    rng = np.random.default_rng(seed)
    parts = rng.uniform(0.2, 0.9, (2, count, *shape))
    return list(parts[0] + 0.3j * parts[1] if np.dtype(dtype).kind == "c" else parts[0])


def difference(function, point, direction, step=1e-6):
    ahead, behind = (
        [x + h * d for x, d in zip(point, direction, strict=True)] for h in (step, -step)
    )
    return (function(*ahead) - function(*behind)) / (2 * step)


def inner(xs, ys):
    return sum(np.vdot(x, y).real for x, y in zip(xs, ys, strict=True))


def test_every_elementwise_operation_has_a_derivative_or_gives_no_float():
    without = {name for name, row in ELEMENTWISE.items() if not row.predicate} - {
        *PARTIALS,
        *TRANSPOSES,
    }
    assert all(set("".join(ELEMENTWISE[name].c)).issubset("biuf") for name in without)
    assert without == {
        "bitwise_and",
        "bitwise_or",
        "bitwise_xor",
        "invert",
        "left_shift",
        "right_shift",
    }


@pytest.mark.parametrize(("name", "dtype", "backend"), list(matrix(CASES)))
def test_derivatives_match_finite_differences_and_pass_the_dot_test(name, dtype, backend):
    case = (COMPLEX | REAL)[name]
    a, b, da, db = draw(dtype, 4)
    value = np.asarray(case(np, a, b))
    (weights,) = draw(value.dtype, 1, value.shape, seed=1)

    def both(a, b, da, db, weights):
        def f(a, b):
            return case(lt, a, b)

        return *lt.jvp(f, (a, b), (da, db)), lt.vjp(f, a, b)[1](weights)

    primal, tangent, cotangents = lt.jit(both, backend=backend)(a, b, da, db, weights)
    assert_close(primal, value)
    expected = difference(lambda a, b: case(np, a, b), (a, b), (da, db))
    assert_close(tangent, expected, double=1e-7, floor=1)
    assert inner(cotangents, (da, db)) == pytest.approx(inner([weights], [tangent]), rel=1e-11)


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_second_derivatives_match_differences_of_the_first(name, dtype):
    a, b, da, db = draw(dtype, 4)

    def gradient(a, b):
        return lt.stack(
            lt.grad(lambda a, b: lt.sum(abs((COMPLEX | REAL)[name](lt, a, b) + 1) ** 2), (0, 1))(
                a, b
            )
        )

    def along(a, b):
        forward = lt.jvp(gradient, (a, b), (da, db))[1]
        return forward, lt.stack(lt.vjp(gradient, a, b)[1](np.stack([da, db])))

    expected = difference(lt.jit(gradient, backend="numpy"), (a, b), (da, db))
    assert_close(lt.jit(along, backend="numpy")(a, b), (expected, expected), double=1e-6, floor=1)


@pytest.mark.parametrize(("name", "dtype", "backend"), list(matrix(CASES)))
def test_batching_matches_a_python_loop(name, dtype, backend):
    case = (COMPLEX | REAL)[name]
    a, b = draw(dtype, 2, (5, 3, 4))

    def batched(a, b):
        def f(a, b):
            return case(lt, a, b)

        some = lt.vmap(f)(a, b), lt.vmap(f, (0, None))(a, b[0]), lt.vmap(f, (None, 0))(a[0], b)
        return *some, lt.vmap(lt.vmap(f, (None, 0)), (0, None))(a[:2], b)

    table = np.array([[case(np, x, y) for y in b] for x in a])
    expected = table[range(5), range(5)], table[:, 0], table[0], table[:2]
    assert_close(lt.jit(batched, backend=backend)(a, b), expected)


@pytest.mark.parametrize(("name", "dtype", "backend"), list(matrix(CASES)))
def test_gradients_and_batching_commute(name, dtype, backend):
    if name in ELEMENTWISE and backend != "numpy":
        pytest.skip("the other tests cover its code")
    a, b = draw(dtype, 2, (5, 3, 4))

    def cost(a, b):
        return lt.sum(abs((COMPLEX | REAL)[name](lt, a, b) + 1) ** 2)

    def both(a, b):
        outside = lt.grad(lambda a, b: lt.vmap(cost, (None, 0))(a, b).sum(), (0, 1))(a, b)
        return lt.vmap(lt.grad(cost, (0, 1)), (None, 0))(a, b), outside

    one = lt.jit(lt.grad(cost, (0, 1)), backend="numpy")
    by_a, by_b = map(np.stack, zip(*(one(a[0], y) for y in b), strict=True))
    found = lt.jit(both, backend=backend)(a[0], b)
    assert_close(found, ((by_a, by_b), (by_a.sum(0), by_b)), double=1e-10, floor=1)
