"""Writes to tensors, and the views that show them."""

import warnings

import numpy as np
import pytest

import lazytensor as lt
from tests.helpers import assert_like_numpy, assert_same, compiled, eager, integers


def test_slices_elements_and_masks_can_be_assigned(backend):
    def program(xp, a, z):
        a[0] = 7
        a[1:, ::-2] = a[0, :3] * 0.5
        a[..., 1] += [1, 2, 3, 4]
        a[2, -1] *= -3
        a[a > 7.5] = 0
        a[a[:, 0] > 4] = a[1]
        z.imag = a[0]
        z.real[1:] -= 2
        filled, squared = xp.ones(3, "int8"), a[:, :4].copy()
        filled.fill(9)
        squared @= squared
        return a, z, filled, squared

    assert_like_numpy(backend, program, integers((4, 5)), integers(5, complex))


def test_a_write_shows_through_every_view(backend):
    def program(xp, a):
        row, column, flat, mirrored = a[1], a.T[2], a.reshape(-1), xp.flip(a)
        element, before = a[1, 2], a.copy()
        a[1][2] = -1
        column[0] = -2
        flat[::5] += 100
        mirrored[None][0, 0] *= 2
        alias = row
        alias -= 1
        element += 1000  # a scalar is a value, not a view
        for each in a:
            each[-1] = 0
        return a, row, column, flat, mirrored, element, before

    assert_like_numpy(backend, program, integers((3, 4)))


SOURCES = [
    *("a", "a.T", "a[:, ::2]", "a[1:]", "a.T + 1", "a.T.copy()", "xp.copy(a.T)", "a.copy('F')"),
    *("xp.zeros_like(a.T)", "xp.ones_like(a)", "a.T.astype('f4')", "xp.roll(a.T, 1, 0)"),
    *("xp.array(a.T)", "xp.pad(a.T, 1)", "xp.full_like(np.ones((4, 6)).T, 3)", "a[::-1]"),
    *("xp.concat([a.T, a.T])", "xp.where(a.T > 4, a.T, 0)", "xp.stack([a.T, a.T]).sum(0)"),
]
DERIVED = [
    *("b.reshape(-1)", "b.ravel()", "b.flatten()", "b.ravel('F')", "b.reshape(2, -1)", "b[...]"),
    *("b.conj()", "xp.conj(b)", "b.real", "+b", "xp.asarray(b)", "xp.array(b)", "xp.diff(b, 0)"),
    *("b.astype(b.dtype)", "b.astype(b.dtype, copy=False)", "xp.squeeze(b[None])", "b.round()"),
    *("xp.roll(b, 0)", "xp.pad(b, 0)", "xp.tile(b, 1)", "xp.concat([b])", "b.sum(axis=())"),
    *("xp.unstack(b)[1]", "xp.moveaxis(b, 0, 1)", "xp.meshgrid(b[0])[0]", "b.T.reshape(-1)"),
]


@pytest.mark.parametrize("derived", DERIVED)
def test_a_write_behaves_as_in_numpy_or_raises(derived):
    for source in SOURCES:

        def program(xp, a, source=source):
            b = eval(source, {"xp": xp, "np": np, "a": a})
            c = eval(derived, {"xp": xp, "b": b})
            c[1:] = -1
            b[0] = -2
            return a, b, c

        try:
            actual = compiled("numpy", program, integers((4, 6)))
        except ValueError as error:
            assert "memory layout" in str(error) and ("reshape" in derived or "ravel" in derived)
            continue
        try:
            assert_same(actual, eager(program, integers((4, 6))))
        except AssertionError as error:
            raise AssertionError(f"b = {source}: {error}") from None


def test_a_broadcast_view_is_read_only():
    view = lt.broadcast_to(lt.ones(3), (2, 3))
    with pytest.raises(ValueError, match="read-only"):
        view[0, 0] = 1


def test_a_run_time_index_reads_and_writes_from_either_end(backend):
    def program(xp, a, i, j):
        row = a[i]
        a[i, 1:] += a[j, :-1]
        a[:, j] = a[i, j]
        return a, row, a[xp.argmax(a[:, 0])]

    a, f = integers((4, 5)), lt.jit(lambda *x: program(lt, *x), backend=backend)
    for i, j in (0, 3), (-1, 1), (-4, 0):
        assert_same(f(a, i, np.uint8(j)), eager(program, a, i, np.uint8(j)))


@pytest.mark.parametrize("writes", [False, True])
def test_a_run_time_index_out_of_range_raises_index_error(writes, backend):
    @lt.jit(backend=backend)
    def f(a, i):
        if writes:
            a[i] = 0
        return a if writes else a[i]

    for i in 3, -4, 2**62:
        with pytest.raises(IndexError, match=r"(?s)size 3.*test_assignment\.py:\d+"):
            f(np.ones(3), i)
    assert_same(f(np.ones(3), -3), np.array([0.0, 1, 1]) if writes else 1.0)


def test_a_dynamic_window_moves_within_its_array(backend):
    @lt.jit(backend=backend)
    def f(a, i):
        return lt.dynamic_update_slice(a, -lt.dynamic_slice(a, (i, 1), (2, 3)), (0, i))

    a = integers((4, 5))
    expected = a.copy()
    expected[:2, 2:] = -a[2:, 1:4]
    assert_same(f(a, 2), expected)
    for i in -1, 3:
        with pytest.raises(IndexError, match="out of bounds"):
            f(a, i)


def test_a_body_writes_to_its_carry_and_leaves_the_initial_value_alone(backend):
    def body(i, x):
        x[i] += x[i - 1]
        return x

    a = integers(6)
    actual = lt.jit(lambda a: (lt.fori_loop(1, 6, body, a), a), backend=backend)(a)
    assert_same(actual, (np.cumsum(a), a))


@pytest.mark.parametrize("view", [lambda t: t, lambda t: t[1:], lambda t: t.reshape(2, 2).T])
def test_writing_to_a_captured_tensor_raises(view):
    def program(a):
        def body(i, total):
            view(a)[0] = i
            return total

        return lt.fori_loop(0, 2, body, 0.0)

    with pytest.raises(ValueError, match="cannot write to a tensor from outside"):
        lt.jit(program, backend="numpy")(np.ones(4))


def test_a_jitted_function_never_changes_its_caller_s_tensor():
    def clear(x):
        x[...] = 0
        return x

    t = lt.ones(3)
    inlined, branched = lt.jit(clear)(t), lt.cond(True, clear, clear, t)
    expected = np.ones(3), np.zeros(3), np.zeros(3)
    assert_same(lt.evaluate(t, inlined, branched, backend="numpy"), expected)


def test_arguments_never_change_and_results_are_the_caller_s_own(backend):
    captured = np.arange(4.0)

    @lt.jit(backend=backend)
    def f(a, b):
        a += 1
        return a, a, b, b[:], b.reshape(2, 2), captured

    a, b = np.ones(4), np.ones(4)
    arrays = [a, b, captured, *f(a, b), *f(a, b)]
    assert_same([a, b, arrays[3]], [np.ones(4), np.ones(4), np.full(4, 2.0)])
    for k, array in enumerate(arrays):
        array[...] = k
    assert [set(array.flat) for array in arrays] == [{k} for k in range(len(arrays))]


def test_what_numpy_copies_and_what_it_does_not():
    def program(xp, a, i):
        for index in i, np.array(0):  # 0-d arrays, unlike scalars, select a copy
            row = a[index]
            row += 1
        a[i] *= 2
        xp.linalg.matrix_power(a, 1)[0] = 0
        return a, row

    assert_like_numpy("numpy", program, integers((3, 3)), np.array(1))


@pytest.mark.parametrize("strided", [integers((4, 6))[:, :3], integers(8)[::2]])
def test_a_write_that_a_strided_argument_might_hide_is_refused(strided):
    def program(a):
        flat = a.ravel()  # in NumPy, a copy
        a += 1
        return flat, a

    f = lt.jit(program, backend="numpy")
    assert_same(f(strided.copy())[0], strided.ravel() + 1)
    with pytest.raises(ValueError, match="memory layout"):
        f(strided)


@pytest.mark.parametrize(
    "copied",
    [lambda x: x.astype("f4"), np.copy, np.array, np.ones_like, lambda x: x[1:].astype(float)],
)
@pytest.mark.parametrize("shape", [(4,), (5, 4)])
def test_a_copy_of_a_broadcast_has_numpys_layout(copied, shape):
    def function(x):
        table = copied(x if x.ndim == 2 else np.broadcast_to(x, (5, 4)))
        flat = table.reshape(-1)
        table[0] = 9
        return flat

    x = np.broadcast_to(np.arange(4.0), shape)
    with warnings.catch_warnings(action="ignore"):  # that Python must decide
        assert_same(lt.compile(function, backend="numpy")(x), function(x))
