import numpy as np
import pytest

import lazytensor as lt
from tests.helpers import assert_like_numpy, assert_same, integers


def random_key(rng, shape):
    def item(n):
        choices = [
            int(rng.integers(-n, n)),
            *(slice(None), slice(1, None, 2), slice(None, None, -1), slice(1, 3)),
            rng.integers(-n, n, 3).astype(rng.choice(["i1", "i4", "i8"])),
            rng.integers(0, n, (2, 1)).astype("u8"),
            rng.integers(0, n, 3).tolist(),
            rng.permutation(n) < 3,
        ]
        return choices[rng.integers(len(choices))]

    key = [item(n) for n in shape[: rng.integers(1, len(shape) + 1)]]
    for extra, is_possible in (..., len(key) == len(shape)), (None, True):
        if is_possible and rng.random() < 0.3:
            key.insert(rng.integers(len(key) + 1), extra)
    return tuple(key)


@pytest.mark.parametrize("seed", [0, *(pytest.param(k, marks=pytest.mark.full) for k in (1, 2))])
def test_random_keys_read_write_and_accumulate_as_in_numpy(seed, backend):
    rng, a = np.random.default_rng(seed), integers((4, 5, 6))
    keys = [random_key(rng, a.shape) for _ in range(300 if backend == "numpy" else 8)]
    # Every other key's integers are run-time values.
    traced = {
        (n, k): item
        for n, key in enumerate(keys)
        for k, item in enumerate(key)
        if n % 2 and isinstance(item, int | np.ndarray) and np.asarray(item).dtype.kind in "iu"
    }

    def program(xp, a, traced):
        results = []
        for n, key in enumerate(keys):
            key = tuple(traced.get((n, k), item) for k, item in enumerate(key))
            values = xp.arange(a[key].size).reshape(a[key].shape) * 1.0
            written, added = a.copy(), a.copy()
            written[key] = values
            if xp is np:
                np.add.at(added, key, values)
            results += a[key], written, added if xp is np else a.at[key].add(values)
        return results

    assert_like_numpy(backend, program, a, traced)


def test_many_writes_that_meet(backend):
    index, values = integers(700, "i8") * 3 - 12, integers(700, seed=1)

    def program(xp, x, index, values):
        results = [x.copy() for _ in range(5)]
        results[0][index] = values
        for out, fold in zip(
            results[1:], (np.add, np.minimum, np.maximum, np.subtract), strict=True
        ):
            name = {"minimum": "min", "maximum": "max"}.get(fold.__name__, fold.__name__)
            if xp is np:
                fold.at(out, index, values)
            else:
                out[...] = getattr(x.at[index], name)(values)
        return results

    assert_like_numpy(backend, program, np.full(20, 5.0), index, values)


def test_masks_and_slices_at_run_time(backend):
    def program(xp, a, i):
        b, c = a.copy(), a.copy()
        b[1:, a[0] > 4] = a[1:, :1]
        b[a > 7] = -1
        c[2 * i : 2 * (i + 1)] += a[i : i + 2] * a[i, i - 1 : i + 5]
        return b, c

    assert_like_numpy(backend, program, integers((5, 6)), 1)


MISTAKES = {
    "read": lambda a, i: a[i][:1],
    "add": lambda a, i: a.at[i].add(1),
    "second_axis": lambda a, i: a[0, i],
    "slice": lambda a, i: a[i[1] : i[1] + 2],
}


@pytest.mark.parametrize("name", MISTAKES)
def test_an_index_out_of_range_raises_and_the_function_still_works(name, backend):
    compiled, a = lt.jit(MISTAKES[name], backend=backend), integers((3, 3))
    for bad in 3, -4, 2**62:
        with pytest.raises(IndexError, match=r"test_index_arrays.py:\d+"):
            compiled(a, np.array([0, bad]))
    assert_same(
        compiled(a, np.array([0, 1])), lt.jit(MISTAKES[name], backend="numpy")(a, np.arange(2))
    )


UPDATES = {
    "element": lambda k, x, i: x.at[k].add(x[k + 1]),
    "indices": lambda k, x, i: x.at[i + k].add(x[i]),
    "set": lambda k, x, i: x.at[i + k].set(2 * x[i]),
    "branch": lambda k, x, i: lt.cond(x[k] > 3, lambda: x.at[i].add(1), lambda: x),
}


@pytest.mark.parametrize("name", UPDATES)
@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
def test_updating_a_few_elements_in_a_loop_costs_only_those(name, target):
    def program(x, i):
        return lt.fori_loop(0, 9, lambda k, x: UPDATES[name](k, x, i), x)

    x, i = integers(100_000), np.array([5, 1, 5])
    compiled = lt.jit(program, backend=target)
    assert compiled.explain(x, i).bytes_per_iteration < 1000
    if target == "cpu":
        assert_same(compiled(x, i), lt.jit(program, backend="numpy")(x, i))


def test_run_time_slices_take_any_integer_and_never_differ_silently():
    x = integers(5)
    assert_same(lt.jit(lambda x, i: x[i : i + 2], backend="numpy")(x, np.int32(1)), x[1:3])
    assert_same(lt.jit(lambda x, i: x[i : i - 2], backend="numpy")(x, 1), x[1:-1])


def test_a_branch_that_passes_a_carry_on_copies_nothing():
    def program(x, r):
        return lt.fori_loop(0, 9, lambda j, r: lt.cond(x[j] != 0, lambda: r - x[j], lambda: r), r)

    plan = str(lt.jit(program, backend="cpu").explain(np.ones(9), np.ones(1000)))
    assert "copy" not in plan.partition("loop for")[2]
