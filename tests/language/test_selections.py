"""Reading through a mask that is known only at run time."""

import copy

import numpy as np
import pytest
import scipy.special

import lazytensor as lt
from tests.helpers import assert_close, assert_like_numpy, assert_same, integers, uniform


def test_masked_updates(backend):
    def program(xp, a, b, k):
        m = a > 4
        a[m] += 8
        b[m] = xp.sqrt(a[m]) * 2 - b[m]
        b[~m] *= -1
        b[1:, 1:][m[1:, 1:]] /= 4
        b[0, m[1]] = a[2, m[1]]
        a[np.where(b > 0)] = 0.5
        a[np.flatnonzero(b[:, 0] > 0), 1] -= 1
        held = b[m]
        alias = held
        alias += a[0, 0]
        b[m] = np.clip(np.where(held > 1, held, 3 - held), 0, 5).astype("float32")
        k[k > 4] = 2 ** (k - 5)[k > 4]  # the exponents left out are negative
        return a, b, k

    assert_like_numpy(backend, program, integers((4, 5)), uniform((4, 5)), integers(9, "int16"))


def test_other_axes_broadcast(backend):
    def program(xp, points, weights, cube):
        m = weights > 4
        points[m] /= weights[m][:, None]
        points[m, 1:] += weights[m, None] * np.array([1.0, 2.0])
        weights[m] = xp.sum(points[m][..., :1], axis=1) + points[m][:, 2]
        plane = cube[0] > 4
        cube[:, plane] *= xp.arange(2.0).reshape(2, 1) + cube[1][plane]
        cube[0, :, plane[0]] -= cube[1, :, plane[0]] * xp.arange(3.0)  # the mask's axis comes first
        return points, weights, cube

    arguments = integers((7, 3)), integers(7, seed=1), integers((2, 3, 4))
    assert_like_numpy(backend, program, *arguments)


@pytest.mark.parametrize("dtype", ["float32", "int8", "complex128"])
def test_reductions(backend, dtype):
    def program(xp, a, cube):
        m, picked = abs(a) > 4, cube[:, abs(a) > 4]
        return (
            *(getattr(xp, name)(a[m]) for name in ("sum", "max", "min", "mean", "std", "any")),
            *(a[m].var(ddof=1), a[~m].prod(), xp.count_nonzero(a[m] == 7), xp.all(a[m] != 1)),
            *(picked.sum(), picked.max(1), picked.mean(-1, keepdims=True), picked.min(0).sum()),
            *(xp.asarray(picked.size), a[abs(a) > 99].sum(), a[abs(a) > 99].max(initial=3)),
        )

    arguments = integers((3, 4), dtype), integers((2, 3, 4), dtype, seed=1)
    assert_like_numpy(backend, program, *arguments, compare=assert_close)


def test_the_extreme_of_nothing_raises(backend):
    least = lt.jit(lambda x: x[x > 0].min(), backend=backend)
    assert least(np.array([-1.0, 3.0, 2.0])) == 2
    with pytest.raises(ValueError, match="minimum of an empty selection"):
        least(-np.ones(3))


def test_elements_left_out_do_not_reach_derivatives(backend):
    def energy(x, p):
        return (
            p * np.log(x[x > 0]) + scipy.special.xlogy(x[x > 0], x[x > 0]) + x[x > 0] ** p
        ).sum()

    x, p = np.array([0.0, 2.0, -1.0, 0.5]), 1.5
    kept = np.array([2.0, 0.5])
    by_x = np.zeros(4)
    by_x[x > 0] = p / kept + np.log(kept) + 1 + p * kept ** (p - 1)
    by_p = np.sum(np.log(kept) * (1 + kept**p))
    assert_close(lt.jit(lt.grad(energy, (0, 1)), backend=backend)(x, p), (by_x, by_p))


def test_a_masked_update_is_one_kernel_and_batches():
    def reflect(x, v):
        out = abs(x) > 0.5
        v[out] *= -x[out]
        return v

    x, v = uniform((6, 50)), uniform((6, 50), seed=1)
    assert lt.jit(reflect, backend="cpu").explain(x, v).kernels_per_iteration == 1
    assert_same(lt.jit(lt.vmap(reflect))(x, v), reflect(x, v.copy()))


def test_loops_capture_selections(backend):
    def program(x):
        at, total = np.flatnonzero(x > 0), x[x > 0]
        return lt.fori_loop(0, 3, lambda _, y: y.at[at].add(total) + total.sum(), x)

    assert_same(lt.jit(program, backend=backend)(np.array([1.0, -2, 3])), np.array([16.0, 10, 24]))


def test_a_fold_leaves_the_other_elements_out_of_derivatives():
    def scaled(v, w):
        return v.at[w == w].multiply(w[w == w]).sum()

    gradient = lt.jit(lt.grad(scaled), backend="numpy")(np.ones(2), np.array([2, np.nan]))
    assert_same(gradient, np.array([2.0, 1.0]))


def test_copies_and_aliases_are_numpy_s():
    def program(xp, x):
        picked = x[x > 4]
        alias, other = picked.astype(np.result_type(picked), copy=False), copy.copy(picked)
        alias += 1
        other += 10
        return picked.sum(), other.sum(), divmod(picked, 2)[1].max(where=True)

    assert_like_numpy("numpy", program, integers(9))


def test_what_numpy_refuses_is_refused():
    def add_a_fraction(k):
        k[k > 0] += 1.5
        return k

    with pytest.raises(TypeError, match="cast"):
        lt.jit(add_a_fraction)(np.array(1))
    with pytest.raises(ValueError, match="empty"):
        lt.jit(lambda x, m: x[m].max())(np.ones((2, 0)), np.ones(2, bool))


def assign(x, key, value):
    x[key] = value
    return x


@pytest.mark.parametrize(
    "use",
    [
        lambda x, m: x[m] + x[~m],
        lambda x, m: x[m] + x[0],
        lambda x, m: x[m][0],
        lambda x, m: x[m][::2].sum(),
        lambda x, m: x[m] @ x[m],
        lambda x, m: np.cumsum(x[m]).sum(),
        lambda x, m: x[m].argmax(),
        lambda x, m: len(x[m]),
        lambda x, m: np.clip(x[m], 0, 1, out=x[m]),
        lambda x, m: np.shape(x[m]),
        lambda x, m: (x[m][:, None] * x[m]).sum(),
        lambda x, m: x[np.nonzero(m)[0]].sum(),
        lambda x, m: x[np.nonzero(m)[::-1]].sum(),
        lambda x, m: assign(x, ~m, x[m]),
        lambda x, m: assign(x, m, x[0]),
        lambda x, m: np.negative(x[m], out=x),
    ],
)
def test_what_depends_on_order_or_length_gives_numpys_result_or_its_error(use):
    compiled = lt.jit(lambda x: use(x.copy(), x > 4), backend="numpy")
    for x in np.arange(9).reshape(3, 3), np.array([[9, 1, 2], [3, 8, 7], [0, 1, 2]]):
        try:
            expected = use(x.copy(), x > 4)
        except ValueError:
            with pytest.raises(ValueError, match="broadcast"):
                compiled(x)
        else:
            assert_same(compiled(x), np.asarray(expected))
