import numpy as np
import pytest
import scipy.special

import lazytensor as lt
from tests.helpers import assert_close, assert_same, uniform


def test_a_python_function_runs_inside_a_compiled_loop(backend):
    def bessel(z, *, order):
        return {"value": scipy.special.jv(order, z), "size": z.size}

    def iterate(z):
        def step(k, z):
            found = lt.callback(bessel, {"size": 0, "value": z}, z, order=k)
            return found["value"] + found["size"]

        return lt.fori_loop(0, 3, step, z)

    expected = z = uniform(4) + 0.5j
    for k in range(3):
        expected = scipy.special.jv(k, expected) + 4
    assert_close(lt.jit(iterate, backend=backend)(z), expected)


def test_effects_happen_once_each_and_in_order(backend):
    seen = []

    def note(label, *values):
        lt.callback(lambda *got: seen.append((label, *map(int, got))), None, *values)

    def program(n):
        def step(k, x):
            note("same"), note("same")
            lt.cond(k == 1, lambda: note("branch", k), lambda: None)
            return x + 1

        note("first")
        lt.while_loop(lambda x: x < n, lambda x: step(x, x), 0)
        lt.vmap(lambda i: lt.cond(i != 1, lambda: note("member", i), lambda: None))(lt.arange(3))

    compiled = lt.jit(program, backend=backend)
    compiled(2)
    expected = [("first",), *[("same",)] * 4, ("branch", 1), ("member", 0), ("member", 2)]
    assert seen == expected


def test_a_pure_callback_may_leave_its_loop_or_be_dropped():
    calls = []

    def double(x):
        calls.append(x)
        return 2 * x

    def program(x):
        lt.callback(double, x, -x, pure=True)
        return lt.fori_loop(0, 5, lambda _, y: y + lt.callback(double, x, x, pure=True), x)

    assert_same(lt.jit(program, backend="cpu")(np.ones(3)), np.full(3, 11.0))
    assert len(calls) == 1


def test_a_callback_may_keep_and_change_what_it_gets(backend):
    kept = []

    def spoil(x):
        kept.append(x)
        x += 100

    def program(x):
        return lt.fori_loop(0, 2, lambda _, y: (lt.callback(spoil, None, y), y + 1)[1], x)

    assert_same(lt.jit(program, backend=backend)(np.zeros(3)), np.full(3, 2.0))
    assert_same(lt.to_host(kept), [np.full(3, 100.0), np.full(3, 101.0)])


def test_an_exception_comes_through_and_the_function_still_works(backend):
    def picky(x):
        if x.sum() < 0:
            raise KeyError("negative")
        return x[: 3 if x.sum() < 9 else 2]

    compiled = lt.jit(lambda x: lt.callback(picky, x, x) + 1, backend=backend)
    with pytest.raises(KeyError, match="negative"):
        compiled(-np.ones(3))
    with pytest.raises(
        ValueError, match=r"(?s)float64\[2\], where float64\[3\].*test_callbacks.py"
    ):
        compiled(np.full(3, 9.0))
    assert_same(compiled(np.ones(3)), np.full(3, 2.0))


def test_a_callback_is_not_called_after_a_failed_check(backend):
    calls = []
    compiled = lt.jit(lambda x, i: lt.callback(calls.append, None, x[i]), backend=backend)
    with pytest.raises(IndexError):
        compiled(np.ones(3), 3)
    assert not calls


def test_debug_print_is_not_repeated_by_reverse_mode(backend, capsys):
    def square_twice(x):
        def step(k, y):
            lt.debug_print("*/ step {}: {y:.1f}", k, y=y)
            return y * y

        return lt.fori_loop(0, 2, step, x)

    compiled = lt.jit(lt.grad(square_twice), backend=backend)
    assert compiled(2.0) == 32
    assert capsys.readouterr().out == "*/ step 0: 2.0\n*/ step 1: 4.0\n"
    assert "step {" not in compiled.explain(2.0).source


def test_reverse_mode_refuses_to_repeat_a_callback():
    def noisy(x):
        return lt.fori_loop(0, 3, lambda _, y: y * lt.callback(np.random.rand, 0.0), x)

    with pytest.raises(NotImplementedError, match="pure=True"):
        lt.grad(noisy)(1.0)


def test_debug_print_outside_a_trace_prints_at_once(capsys):
    lt.debug_print("{}", lt.arange(3) * 2)
    assert capsys.readouterr().out == "[0 2 4]\n"


def test_a_condition_has_its_effects_though_the_result_is_not_used(backend, capsys):
    def program(n):
        lt.while_loop(lambda k: (lt.debug_print("{}", k), k < n)[1], lambda k: k + 1, 0)

    lt.jit(program, backend=backend)(2)
    assert capsys.readouterr().out.split() == ["0", "1", "2"]


def test_a_jacobian_repeats_no_effect(capsys):
    def cubed(x):
        return lt.fori_loop(0, 2, lambda k, y: (lt.debug_print("{}", k), y * x)[1], x)

    assert_same(lt.jacobian(cubed)(np.ones(2)), 3 * np.eye(2))
    assert capsys.readouterr().out.split() == ["0", "1"]
