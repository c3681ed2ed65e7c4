"""Placeholders, shared values, lt.function, and tensors that are computed on demand."""

import numpy as np
import pytest

import lazytensor as lt
from tests.helpers import assert_close, assert_same, integers, uniform


def test_a_function_of_placeholders_takes_positions_names_and_any_layout(backend):
    a, k = lt.tensor("a", (2, 3)), lt.tensor("k", (), "int32")
    f = lt.function([a, k], {"sum": (a * k).sum(0), "same": a}, backend=backend)
    data = integers((2, 3))
    calls = f(data, 2), f(k=np.int16(2), a=data.tolist()), f(np.asfortranarray(data), k=2)
    for result in calls:
        assert_same([result["sum"], result["same"]], [2 * data.sum(0), data])


def test_updates_descend_a_cost(backend):
    a_data, b_data, x_data = uniform((6, 4), "f4"), uniform(6, "f4", 1), np.zeros(4, "f4")
    A, x = lt.shared(a_data, backend=backend), lt.shared(x_data, backend=backend)
    b = lt.tensor("b", (6,), "float32")
    residual = A @ x - b
    cost = 0.5 * lt.sum(residual**2)
    step = lt.function([b], cost, updates={x: x - 0.1 * (A.T @ residual)}, backend=backend)
    for _ in range(5):
        r = a_data @ x_data - b_data
        assert_close(lt.to_host(step(b_data)), 0.5 * np.sum(r**2))
        x_data = x_data - 0.1 * (a_data.T @ r)
    assert_close(x.get(), x_data)


def test_updates_are_simultaneous(backend):
    a, b, c = (lt.shared(np.full(3, k), backend=backend) for k in (1.0, 2.0, 3.0))
    step = lt.function([], a, [(a, b), (b, a + b), (c, 0)], backend=backend)
    assert [lt.to_host(step())[0] for _ in range(5)] == [1, 2, 3, 5, 8]
    assert_same(c.get(), np.zeros(3))


def test_updates_commit_only_if_the_call_succeeds(backend):
    x, i = lt.shared(np.arange(3.0), backend=backend), lt.tensor("i", (), int)
    step = lt.function([i], (x + 1)[i], {x: x + 1}, backend=backend)
    with pytest.raises(IndexError):
        step(3)
    assert_same(x.get(), np.arange(3.0))
    assert_same([lt.to_host(step(2)), x.get()], [3.0, np.arange(1.0, 4)])


def test_a_shared_value_copies_in_and_out(backend):
    data = np.ones(3)
    x = lt.shared(data, backend=backend)
    data[0] = x.get()[1] = 9
    assert_same(x.get(), np.ones(3))
    x.set(data)
    data[:] = 0
    assert_same(x.get(), np.array([9.0, 1, 1]))


def test_compiled_functions_read_a_shared_value_as_it_is_now(backend):
    x = lt.shared(np.ones(3), backend=backend)
    doubled = x * 2
    readers = lt.function([], doubled, backend=backend), lt.jit(lambda: x * 2, backend=backend)
    readers += (lambda: lt.evaluate(doubled, backend=backend),)
    for data in np.ones(3), np.arange(3.0):
        x.set(data)
        assert_same([lt.to_host(read()) for read in readers], [data * 2] * 3)


def test_a_freed_value_raises_until_it_is_set(backend):
    x = lt.shared(np.ones(3), backend=backend)
    read = lt.function([], x * 2, backend=backend)
    x.free()
    for use in read, x.get:
        with pytest.raises(ValueError, match="freed"):
            use()
    x.set([1, 2, 3])
    assert_same(lt.to_host(read()), np.array([2.0, 4, 6]))


def test_a_shared_value_cannot_be_assigned_to():
    x = lt.shared(np.ones(3))
    with pytest.raises(ValueError, match="updates="):
        x[1:][0] = 2


def test_asarray_takes_a_snapshot_unless_it_borrows(backend):
    data = np.ones((2, 3))
    tensors = lt.asarray(data) + 1, lt.asarray(data, copy=False) + 1
    borrowed_transpose = lt.asarray(data.T, copy=False)
    data[0] = 5
    actual = lt.evaluate(*tensors, borrowed_transpose, backend=backend)
    assert_same(actual, (np.full((2, 3), 2.0), data + 1, data.T))


def test_what_cannot_be_borrowed_raises():
    for arguments in (np.ones(6)[::2],), (np.ones(3), "float32"), ([1.0, 2.0],):
        with pytest.raises(ValueError, match="copy"):
            lt.asarray(*arguments, copy=False)


def test_a_write_to_a_borrowing_tensor_leaves_the_array_alone():
    data = np.ones(3)
    t = lt.asarray(data, copy=False)
    t[0] = 7
    assert_same([lt.evaluate(t, backend="numpy"), data], [np.array([7.0, 1, 1]), np.ones(3)])


def test_a_tensor_is_computed_once(backend, monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_BACKEND", backend)
    data = np.ones(3)
    t = lt.asarray(data, copy=False) * 2
    np.asarray(t)[0] = lt.evaluate(t)[1] = data[2] = 99
    assert_same(np.asarray(t), np.full(3, 2.0))


def test_python_s_conversions_compute_a_tensor(backend, monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_BACKEND", backend)
    t = lt.asarray([1, 2]).sum()
    assert (float(t), int(t), complex(t), bool(t), t.item(), t.tolist()) == (3, 3, 3, True, 3, 3)
    assert ("abcd"[t], f"{t:.1f}") == ("d", "3.0")


def test_evaluate_takes_nests_and_new_numbers_compile_nothing(backend):
    def run(scale):
        t = lt.asarray(np.arange(3.0) * scale) * scale
        result = lt.evaluate({"t": t, "more": [t.sum(), 4]}, backend=backend)
        expected = np.arange(3.0) * scale**2
        assert_same([result["t"], result["more"]], [expected, [expected.sum(), 4]])

    run(2.0)
    before = lt.cache_info()
    run(3.0)
    assert lt.cache_info() == before


def test_loops_work_outside_any_trace(backend):
    t = lt.fori_loop(0, 4, lambda i, x: x * 2 + i, lt.asarray([0, 1]))
    assert_same(lt.evaluate(t, backend=backend), np.array([11, 27]))
