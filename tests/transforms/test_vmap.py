import dataclasses

import numpy as np
import pytest

import lazytensor as lt
from tests.helpers import assert_close, assert_same, integers


@dataclasses.dataclass
class Line:
    slope: object
    offset: object


def test_axes_may_be_anywhere_in_any_nest(backend):
    def f(line, points, label, *, shift):
        return {"y": line.slope * points["x"] + line.offset + shift, label: line.offset * 2}

    slope, x, shift = integers((2, 3)), integers((3, 2), seed=1), integers(3, seed=2)
    mapped = lt.vmap(f, (Line(-1, None), {"x": 0}, None), {"y": 1, "same": None})
    found = lt.jit(mapped, backend=backend)(Line(slope, 5.0), {"x": x}, "same", shift=shift)
    assert_same((found["y"], found["same"]), (slope * x.T + 5 + shift, 10.0))


def test_no_members_and_no_arguments():
    def count(x):
        return lt.while_loop(lambda y: y < 9, lambda y: y + 1, x)

    assert_same(lt.vmap(count)(np.zeros(0)), np.zeros(0))
    assert_same(lt.vmap(lambda: 2.0, axis_size=3)(), np.full(3, 2.0))


def test_members_leave_a_loop_at_their_own_times(backend):
    def collatz(n):
        def step(state):
            n, count = state
            return lt.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

        return lt.while_loop(lambda state: state[0] != 1, step, (n, 0))[1]

    published = np.array([0, 1, 7, 2, 5, 8, 16, 3, 19, 6])  # OEIS A006577
    assert_same(lt.jit(lt.vmap(collatz), backend=backend)(np.arange(1, 11)), published)


def test_only_a_member_that_makes_a_mistake_raises(backend):
    table = integers(4)

    def look_up(i, limit):
        found = lt.cond(i < limit, lambda: lt.asarray(table)[i], lambda: -1.0)
        return lt.fori_loop(0, i % 5, lambda k, total: total + lt.asarray(table)[k], found)

    mapped, index = lt.jit(lt.vmap(look_up, (0, None)), backend=backend), np.array([1, 9, 3])
    expected = [table[1] + table[0], table.sum() - 1, table[3] + table[:3].sum()]
    assert_same(mapped(index, 4), np.array(expected))
    with pytest.raises(IndexError, match=r"test_vmap.py:\d+"):
        mapped(index, 10)


def test_a_loop_in_a_branch_that_no_member_takes_does_not_run(backend):
    def f(x, start):
        return lt.cond(
            x > 9, lambda: lt.while_loop(lambda y: y > 0, lambda y: y + 1, start), lambda: x
        )

    x = integers(3)
    assert_same(lt.jit(lt.vmap(f, (0, None)), backend=backend)(x, 1.0), x)


@pytest.mark.parametrize(
    ("members", "product"), [(60, "700x900x60: product"), (650, "library product")]
)
def test_vectors_against_a_shared_matrix_become_one_product(members, product):
    a, xs = integers((700, 900)), integers((members, 900))
    mapped = lt.jit(lt.vmap(lambda a, x: a @ x, (None, 0)), backend="cpu")
    assert_close(mapped(a, xs), xs @ a.T)
    assert str(mapped.explain(a, xs)).count(product) == 1


@pytest.mark.parametrize(
    ("options", "args", "text"),
    [
        ({}, (np.ones(2), np.ones(3)), r"args\[0\] has 2, args\[1\] has 3"),
        ({}, (np.ones(2), 1.0), r"axis 0 of args\[1\]"),
        ({"in_axes": None}, (1.0, 1.0), "axis_size"),
        ({"in_axes": (0,)}, (np.ones(2), np.ones(2)), "in_axes"),
        ({"out_axes": None}, (np.ones(2), np.ones(2)), "differs between members"),
    ],
)
def test_mistakes_are_named(options, args, text):
    with pytest.raises(ValueError, match=text):
        lt.vmap(lt.add, **options)(*args)
