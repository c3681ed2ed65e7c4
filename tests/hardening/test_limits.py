"""Programs that are too large, or that compile too often, are told so."""

import warnings

import numpy as np
import pytest

import lazytensor as lt
from lazytensor._language import limits
from tests.helpers import assert_like_numpy, assert_same, without_source


def test_an_endless_python_loop_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_OPERATIONS", 500)

    def endless(x):
        while True:
            x = x + 1

    with pytest.raises(ValueError, match=r"more than 500 operations(.|\n)*fori_loop"):
        lt.jit(without_source(endless))(np.ones(2))
    x = y = lt.tensor("x", (2,))
    for _ in range(501):
        y = y + 1
    with pytest.raises(ValueError, match="more than 500 operations"):
        lt.function([x], y)


def test_arrays_have_up_to_64_dimensions(backend):
    x = np.arange(4.0).reshape(2, *[1] * 62, 2)
    assert_like_numpy(backend, lambda xp, x: xp.sum(1j * x * x.T, axis=0), x)
    for grow in (lambda x: x[None]), (lambda x: lt.stack([x, x])), (lambda _: lt.ones((1,) * 65)):
        with pytest.raises(ValueError, match="65 dimensions, and the limit is 64"):
            lt.jit(lambda x, grow=grow: grow(x).sum(), backend=backend)(x)


def test_loops_nest_16_deep(backend):
    def nested(x, trips, depth):
        if not depth:
            return x
        return lt.fori_loop(0, trips, lambda _, x: nested(x, trips, depth - 1) + 1, x)

    f = lt.jit(nested, static="depth", backend=backend)
    assert_same(f(np.zeros(2), 1, 16), np.full(2, 16.0))
    with pytest.raises(RecursionError, match="Loops are nested more than 16 deep"):
        f(np.zeros(2), 1, 17)


def test_an_unrolled_loop_is_pointed_to_fori_loop():
    def unrolled(x):
        for _ in range(2000):
            x = x + 1
        return x

    with pytest.warns(RuntimeWarning, match=r"2000 times.*fori_loop") as caught:
        assert lt.jit(without_source(unrolled), backend="numpy")(0) == 2000
    line = unrolled.__code__.co_firstlineno + 2
    assert [(each.filename, each.lineno) for each in caught] == [(__file__, line)]


def scaled(steady, options, factor=1, rule=abs):
    return rule(steady) + options["x"].sum() * factor


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (lambda k: [{"x": np.ones(k)}], r"`options\['x'\]` changed.*float64\[9\] to float64\[10\]"),
        (lambda k: [{"x": np.ones(1)}, k], "`factor` changed.*from 9 to 10"),
        (lambda k: [{"x": np.ones(1)}, 1, lambda x: x], "`<lambda>` is a new function"),
    ],
)
def test_recompiling_names_the_argument_once(arguments, complaint):
    f = lt.jit(scaled, static="factor", backend="numpy")
    with pytest.warns(RuntimeWarning, match=f"scaled keeps.*{complaint}") as caught:
        for k in range(25):
            f(np.ones(2), *arguments(k))
    assert [each.filename for each in caught] == [__file__]


def test_recompiling_names_a_captured_variable():
    rate = 0
    f = lt.jit(lambda x: x * rate, backend="numpy")
    with pytest.warns(RuntimeWarning, match="captured variable `rate`"):
        for rate in range(12):
            assert f(2) == 2 * rate


@pytest.mark.full
def test_new_numbers_and_new_problems_for_a_solver_are_not_warned_of():
    f = lt.jit(scaled, backend="numpy")
    with warnings.catch_warnings(action="error"):
        for k in range(1, 15):
            assert f(1, {"x": np.ones(2)}, k) == 1 + 2 * k
            assert lt.solvers.cg(np.eye(k), np.ones(k), backend="numpy").status == "converged"


def test_an_unrolled_loop_is_refused_once_it_is_on_course_for_the_limit(monkeypatch):
    def unrolled(x, names):
        for name in names:
            x = lt.sin(x) + len(name)
        return x

    monkeypatch.setattr(limits, "MAX_OPERATIONS", 4000)
    counts, check = [], limits.check_operations
    monkeypatch.setattr(limits, "check_operations", lambda n: counts.append(n) or check(n))
    function = lt.jit(unrolled, static="names", backend="numpy")
    with pytest.raises(ValueError, match="more than 4,000 operations"):
        function(np.ones(2), ("a",) * 2500)
    assert len(counts) < 1500
    assert function(np.ones(2), ("a",) * 1000) == pytest.approx(1.9345632)  # x = sin(x) + 1


@pytest.mark.full
def test_a_loop_whose_first_items_are_costly_is_not_refused(monkeypatch):
    def uneven(x):
        for depth in [4] * 300 + [0] * 9000:
            for weight in [0.5] * depth:
                x = x * weight + 1
        return x

    monkeypatch.setattr(limits, "MAX_OPERATIONS", 20_000)
    assert_same(lt.jit(uneven, backend="numpy")(np.ones(2)), uneven(np.ones(2)))
