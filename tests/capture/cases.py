"""Small plain Python functions, each with one trap for a compiler that captures control flow.

The oracle is the function itself. A case marked `may_refuse` need not compile whole.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Case:
    function: Callable
    arguments: Callable[[], tuple]
    may_refuse: bool


def collector(cases):
    def case(arguments, may_refuse=False):
        def add(function):
            cases[function.__name__] = Case(function, arguments, may_refuse)
            return function

        return add

    return case


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


CASES: dict[str, Case] = {}
case = collector(CASES)


# Loops and branches


@case(lambda: (noise(40, 9), noise(40), 1e-9))
def loop_with_break_and_count(a, b, tol):
    x = np.zeros(a.shape[1])
    for k in range(100_000):  # noqa: B007
        g = a.T @ (a @ x - b)
        if np.linalg.norm(g) < tol:
            break
        x -= 0.01 * g
    return x, k


@case(lambda: (noise(30), 100.0))
def else_of_a_loop(a, limit):
    for i in range(len(a)):
        if a[i] > limit:
            found = i
            break
    else:
        found = -1
    return found


@case(lambda: (noise(50),))
def continue_and_elif(a):
    low = high = 0
    for value in a:
        if abs(value) < 0.2:
            continue
        elif value < 0:
            low += 1
        else:
            high += 1
    return low, high


@case(lambda: (noise(7, 7), 1.5))
def return_from_nested_loops(a, limit):
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            if a[i, j] > limit:
                return i, j
    return -1, -1


@case(lambda: (np.arange(1.0, 9.0),))
def and_guards_the_index(a):
    i = 0
    while i < len(a) and a[i] > 0:
        i += 1
    return i


@case(lambda: (noise(20),))
def chained_comparison_and_conditional_expression(a):
    total = 0.0
    for i, value in enumerate(a):
        total += value if -1 < value <= 1 and not (i % 3 < 1) else -1.0
    return total


@case(lambda: (noise(12), noise(12, seed=1)))
def zip_reversed_and_negative_step(a, b):
    total = 0.0
    for u, v in zip(a, reversed(b), strict=True):
        total = 0.5 * total + u * v
    for i in range(len(a) - 1, 0, -2):
        total += a[i] * i
    return total


@case(lambda: (noise(5), 0))
def zero_trips_keep_the_old_values(a, n):
    i, total = 7, 1.0
    for i in range(n):
        total += a[i + 100]
    return i, total


@case(lambda: (noise(5), 0))
def name_bound_only_in_a_loop_that_never_ran(a, n):
    for i in range(n):
        last = a[i]
    return last


@case(lambda: (noise(6).astype("float32"),))
def accumulator_starts_as_an_int(a):
    total = 0
    for i in range(3000):
        total += a[i % 6]
    return total


@case(lambda: (noise(6),))
def accumulator_starts_as_a_number_and_becomes_an_array(a):
    velocity = 0.0
    for _ in range(3000):
        velocity = 0.9 * velocity - 0.01 * a
        a = a + velocity
    return a


@case(lambda: (noise(6),))
def previous_starts_as_none(x):
    previous = None
    while previous is None or np.abs(x - previous).max() > 1e-12:
        previous, x = x, np.cos(x)
    return x


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def backtrack(f, x, direction):
    step, start = 1.0, f(x)
    while f(x + step * direction) > start - 1e-4 * step * (direction @ direction):
        step /= 2
    return step


@case(lambda: (np.zeros(4), np.array([2.0, 2.0, 2.0, 0.0])))
def helper_with_a_loop_of_its_own(x, direction):
    return backtrack(rosenbrock, x, direction)


@case(lambda: (np.array([1.0, -2.0]),))
def raise_in_a_branch(a):
    if a.min() < 0:
        raise ValueError("negative")
    return np.sqrt(a)


@case(lambda: (np.array([1.0, 2.0]),))
def assertion_that_holds(a):
    assert a.min() > 0, "negative"
    return np.sqrt(a)


@case(lambda: (2.0, 27))
def math_module_and_builtins(x, n):
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        x = max(math.sqrt(x + n), min(float(steps), 3.0))
        steps += 1
    return int(x), steps


# Memory


@case(lambda: (noise(9, 9), noise(9, 9, seed=1), 3001))
def arguments_change_in_place(a, b, steps):
    for _ in range(steps):
        b[1:-1, 1:-1] = 0.25 * (a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2])
        a[1:-1, 1:-1] = b[1:-1, 1:-1]


@case(lambda: (noise(9), np.zeros(9), 3001))
def swapped_buffers_that_the_caller_sees(old, new, steps):
    for _ in range(steps):
        new[1:-1] = 0.5 * (old[2:] + old[:-2]) + 0.001
        old, new = new, old
    return old


@case(lambda: (noise(6),))
def second_name_for_one_array(x):
    change = 1.0
    for _ in range(3000):
        before = x
        x *= 0.999
        change = np.abs(x - before).max()
    return change


@case(lambda: (noise(6, 6),))
def view_made_before_the_loop(a):
    edge = a[0]
    for i in range(1, 3000):
        edge += 0.001 * a[i % 5 + 1]
        a[-1] = a[0]
    return edge.sum()


@case(lambda: (lambda a: (a, a))(noise(8)), may_refuse=True)
def one_array_passed_twice(a, b):
    for i in range(1, len(a)):
        a[i] = b[i - 1] + 1


@case(lambda: (noise(6, 8)[::2, 1::3],))
def strided_argument_is_written(a):
    a[...] = a * 2


@case(lambda: (np.broadcast_to(1.0, 4),))
def read_only_argument_is_refused(a):
    a[0] = 2


@case(lambda: (noise(10),))
def shifted_copy_reads_before_it_writes(a):
    for _ in range(3):
        a[1:] = a[:-1]
        a[1:] += a[:-1]


@case(lambda: (noise(7), 5))
def empty_zeros_and_out(a, n):
    table, scratch = np.empty((n, len(a))), np.zeros_like(a)
    for i in range(n):
        np.multiply(a, i, out=scratch)
        table[i] = scratch
    return table


@case(lambda: (noise(5),))
def float_into_an_integer_array_truncates(a):
    counts = np.zeros(5, int)
    for i in range(5):
        counts[i] = 10 * a[i]
    return counts


@case(lambda: (noise(5), 6))
def index_beyond_the_end(a, n):
    total = 0.0
    for i in range(n):
        total += a[i]
    return total


@case(lambda: (noise(5),))
def index_minus_one_wraps(a):
    out = np.empty(5)
    for i in range(5):
        out[i] = a[i] - a[i - 1]
    return out


class Oscillator:
    def __init__(self):
        self.x, self.v, self.time = np.ones(3), np.zeros(3), 0.0

    def advance(self, dt):
        self.v -= dt * self.x
        self.x = self.x + dt * self.v
        self.time += dt


@case(lambda: (Oscillator(), 2.5))
def attributes_are_state(model, until):
    while model.time < until:
        model.advance(0.001)


# Lengths known only at run time


@case(lambda: (np.tril(noise(40, 40)) + 9 * np.eye(40), noise(40)))
def growing_slices(lower, b):
    x = np.zeros(len(b))
    for i in range(len(b)):
        x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]
    return x


@case(lambda: (noise(12), np.array([0, 3, 3, 7, 99])))
def slices_from_data_are_clipped(values, starts):
    out = np.zeros(len(starts) - 1)
    for row in range(len(out)):
        out[row] = values[starts[row] : starts[row + 1]].sum()
    return out


@case(lambda: (noise(12), np.array([3, 3])))
def maximum_of_an_empty_slice(values, ends):
    return values[ends[0] : ends[1]].max()


@case(lambda: (noise(6),))
def history_is_a_list(x):
    history = []
    while np.abs(x).max() > 1e-6:
        x = 0.9 * x
        history.append(float(x @ x))
    return x, history


@case(lambda: (noise(6),))
def history_is_cut_to_length(x):
    history = np.zeros(1000)
    for k in range(1000):
        x = 0.9 * x
        history[k] = x @ x
        if history[k] < 1e-9:
            break
    return history[: k + 1]


@case(lambda: (noise(30),))
def selection_is_returned(a):
    return a[a > 0], np.nonzero(a < -1)[0]


# Python that stays Python


@case(lambda: ([noise(3, 4), noise(4, 5), noise(5, 2)], noise(3)))
def layers_of_different_shapes(layers, x):
    for i in range(len(layers)):
        x = np.tanh(x @ layers[i])
    return x


@case(lambda: (noise(64),))
def shape_halves_each_turn(a):
    while len(a) > 1:
        a = a[::2] + a[1::2]
    return a


def cycle(u):
    return u if len(u) == 1 else u + np.repeat(cycle(u[::2]), 2)


@case(lambda: (noise(16),))
def recursion_on_shapes(u):
    return cycle(u)


@case(lambda: (noise(4),), may_refuse=True)
def dict_changes_in_a_loop(x):
    seen = {"steps": 0}
    while x @ x > 1e-6:
        x = x / 2
        seen["steps"] += 1
    return seen["steps"]


@case(lambda: (noise(4),), may_refuse=True)
def seeded_generator_in_a_loop(x):
    rng = np.random.default_rng(5)
    for _ in range(3000):
        x = 0.9 * x + rng.standard_normal(4)
    return x


@case(lambda: (np.zeros((2, 2)), np.ones(2)), may_refuse=True)
def exception_is_caught(a, b):
    try:
        return np.linalg.solve(a, b)
    except np.linalg.LinAlgError:
        return b


@case(lambda: (25,), may_refuse=True)
def python_integers_do_not_wrap(n):
    product = 1
    for i in range(1, n):
        product *= i
    return product % 1000003


@case(lambda: (1.0, 0.0))
def python_floats_raise_on_division_by_zero(x, y):
    return x / y
