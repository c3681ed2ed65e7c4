"""Cases in which a value's age, identity, hash or precision shows."""

import copy
import dataclasses
import functools
import itertools
import math
import operator
import types
from typing import NamedTuple

import numpy as np

from tests.capture.cases import collector

CASES = {}
case = collector(CASES)


def ones():
    return (np.ones(3),)


def singles():
    return (np.array([0, 1, 0.5], np.float32),)


# Containers that a branch is the first to touch


@dataclasses.dataclass
class Stats:
    counts: list = dataclasses.field(default_factory=lambda: [0])
    limits: dict = dataclasses.field(default_factory=dict)


@case(ones, may_refuse=True)
def field_from_a_factory(x):
    stats = Stats()
    if x[0] > 100:
        stats.counts[0] = 1
        stats.limits["top"] = 1
    return stats.counts[0], len(stats.limits)


def _scaled(x, **options):
    if x[0] > 100:
        options["scale"] = 2.0
    return x * options["scale"]


@case(ones)
def gathered_keywords(x):
    return _scaled(x, scale=1.0)


@case(ones)
def starred_target(x):
    first, *rest = 1.0, 2.0, 3.0
    if x[0] > 100:
        rest[0] = 0.0
    return x * rest[0] + first


@case(ones)
def made_by_a_callback(x):
    for row in map(list, [(1.0, 2.0)]):
        if x[0] > 100:
            row[0] = 0.0
    return row[0]


class Tally:
    total = 0.0


TALLY = Tally()


@dataclasses.dataclass
class Job:
    tally: Tally = TALLY


class Task(NamedTuple):
    tally: Tally = TALLY


@case(ones)
def shared_default_of_a_field(x):
    TALLY.total = 0.0
    Job().tally.total += x[0]
    Task().tally.total += x[1]
    return TALLY.total


# What Python's own code compares or hashes


def _move(value):
    return "up" if value > 0 else "down"


@case(ones, may_refuse=True)
def choices_in_a_tuple(x):
    return (_move(x[0]), _move(x[1])) == ("up", "up")


@case(ones, may_refuse=True)
def choices_are_counted(x):
    return [_move(v) for v in x].count("up")


@case(ones, may_refuse=True)
def choice_among_values(x):
    return "up" in {"a": _move(x[0])}.values()


@case(ones, may_refuse=True)
def choices_as_keys(x):
    return len(dict(zip([_move(v) for v in x], "abc", strict=True)))


@case(ones, may_refuse=True)
def choices_are_filtered(x):
    return len(list(filter(None, (v if v > 5 else None for v in x))))


@case(ones, may_refuse=True)
def optional_number_in_a_tuple(x):
    return None in (x[0] if x[0] > 5 else None, 1.0)


@case(ones, may_refuse=True)
def texts_in_a_list(x):
    return [f"{x[0]}"] == ["1.0"]


@case(lambda: (np.array([1.0, 1, 2, 2]),), may_refuse=True)
def floats_in_a_set(x):
    return len(set(x))


@case(lambda: (np.array([1.0, 1, 2, 2]),), may_refuse=True)
def floats_as_keys(x):
    return dict(zip(x, "abcd", strict=True)).get(2.0, "missing")


@case(lambda: (100,))
def product_of_integers(n):
    return str(math.prod(n - i for i in range(12)))


@case(lambda: (2**62 - 5,))
def running_sum_of_integers(n):
    return str(list(itertools.accumulate([n, n, n])))


@case(ones, may_refuse=True)
def item_set_through_operator(x):
    items = [0.0]
    if x[0] > 5:
        operator.setitem(items, 0, 1.0)
    return items


@case(lambda: (np.ones(60),), may_refuse=True)
def iterator_inside_a_partial(x):
    step, total = functools.partial(next, itertools.count()), 0
    for _ in x:
        total += step()
    return total


@dataclasses.dataclass
class Clamped:
    value: float

    def __setattr__(self, name, value):
        object.__setattr__(self, name, max(value, 0.0))


@case(ones, may_refuse=True)
def dataclass_with_its_own_assignment(x):
    return Clamped(-x[0]).value


class Field:
    def __array__(self, dtype=None, copy=None):
        return np.arange(3.0)

    def __rmul__(self, other):
        return "reflected"


class Aloof(Field):
    __array_ufunc__ = None


@case(ones, may_refuse=True)
def array_times_an_instance(x):
    return x * Field(), x[0] * Field()


@case(ones)
def array_times_an_instance_that_opts_out(x):
    return x * Aloof(), 2 * Field()


# Text shows values as they were


@case(lambda: (np.arange(6.0),))
def text_before_a_change(x):
    chosen, short, grown = x[x > 3], [1], []
    for v in x:
        grown.append(float(v))
    text = f"{chosen} {grown} " + "{} {}".format(short, x[0])  # noqa: UP032
    chosen *= 2
    short.append(2)
    grown.append(9.0)
    return text


@case(ones, may_refuse=True)
def text_of_a_namespace(x):
    return f"{types.SimpleNamespace(mean=x.mean())}"


@case(ones, may_refuse=True)
def text_of_a_view_of_a_dict(x):
    return str({"mean": x.mean()}.values())


@case(ones)
def text_of_keys(x):
    fields = {"u": x}
    return f"{fields.keys()}"


# Identity


@case(lambda: (np.arange(60.0),), may_refuse=True)
def copy_of_a_grown_list(x):
    first = []
    for v in x:
        first.append(v)
    second = copy.copy(first)
    second.append(x[0])
    return len(first), len(second)


@case(ones, may_refuse=True)
def copied_unless_converted(x):
    y = np.ascontiguousarray(x)
    if y is x:
        y = y.copy()
    y += 1
    return y


BOUNDS = 0.0, 1.0


@case(ones)
def tuple_as_a_sentinel(x, bounds=BOUNDS):
    return x if bounds is BOUNDS else x + 100


@case(ones, may_refuse=True)
def tuple_after_a_branch(x):
    first = x[0], 1.0
    chosen = first if x[0] > 0 else (x[1], 2.0)
    return chosen is first


@case(lambda: (np.eye(3), [(1.0, 2.0), (3.0, 5.0)]))
def all_pairs_of_different_things(table, bodies):
    rows = list(table)
    apart = sum(((a - b) ** 2).sum() for a in rows for b in rows if a is not b)
    return apart + sum(a[0] * b[1] for a in bodies for b in bodies if a is not b)


@case(lambda: (np.zeros((3, 4)),), may_refuse=True)
def view_copied_unless_converted(x):
    y = np.ascontiguousarray(part := x[1:])
    if y is part:
        y = y.copy()
    y += 1
    return y


@case(ones)
def array_from_a_function_without_dispatch(x):
    u = np.asarray_chkfinite(np.zeros(3), np.float32)
    u += x
    return u


@case(ones, may_refuse=True)
def alias_from_a_function_without_dispatch(x):
    u = np.zeros((3, 3), order="F")
    np.asfortranarray(u)[0] += x
    np.asarray_chkfinite(u)[1] += x
    return u


@case(ones, may_refuse=True)
def array_in_an_object_of_numpys(x):
    coefficients = np.poly1d([1.0, 2.0, 3.0]).coeffs
    coefficients += x
    return coefficients.sum()


class Base:
    def step(self, x):
        return x * 2


class Child(Base):
    def step(self, x):
        x = x + 1
        return super().step(x)


@case(lambda: (Child(), np.ones(2)))
def super_after_a_statement(model, x):
    for _ in range(10):
        x = model.step(x)
    return x


# Python's numbers beside narrower ones


@case(singles)
def floor_below_the_least_float32(x):
    return np.log(max(1e-60, x[0]))


@case(singles)
def clock_with_a_limited_step(x):
    t = 0.0
    for _ in range(1000):
        t += min(0.1, x[1])
    return t


@case(singles)
def step_that_is_never_cut(x):
    t, dt = 0.0, 0.1
    for _ in range(1000):
        if x[0] > t:
            dt = dt * x[2]
        t += dt
    return t


@case(singles)
def best_above_the_greatest_float32(x):
    best = 1e300
    for k in range(100):
        if x[k % 3] > 5:
            best = x[k % 3]
    return best


@case(singles)
def rate_that_becomes_a_float32(x):
    rate, error = 0.1, 1e30
    while error > 1e-3:
        total = 0.0
        for k in range(30):
            total += x[k % 3]
        x = x - rate * x
        rate, error = rate + total / 1000, total
    return x, rate, error


@case(singles)
def history_of_the_best_float32(x):
    history, best = [], 1e30
    for _ in range(100):
        x = x * 0.9
        best = min(best, x.max())
        history.append(best)
    return history


@case(ones)
def sign_of_a_constant_nan(x):
    return np.copysign(x, -float("nan"))


@case(lambda: (*singles(), 2**24 + 1))
def integer_that_no_float32_equals(x, n):
    return float(x[0] if x[0] > 5 else n)


@case(lambda: (300,))
def integer_too_large_for_a_new_array(n):
    return np.array([[n, 1]], np.int8)


@case(lambda: (np.zeros(2, np.uint8), -1))
def integer_out_of_range_in_an_assigned_list(a, n):
    a[:] = [n, 1]
