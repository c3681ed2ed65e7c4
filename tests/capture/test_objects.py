"""Python's objects under `lt.compile`: nothing read from one goes stale, and no change is lost.

A scenario takes a decorator. It must show the same with `lt.compile` as with none.
"""

import collections
import dataclasses
import functools
import gc
import itertools
import math
import random
import sys
import warnings
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse

import lazytensor as lt
from tests.capture.agreement import same
from tests.capture.test_compile import strictly, traces
from tests.helpers import assert_close, run_python

SCENARIOS, PURE = [], []
Point = collections.namedtuple("Point", "a")


@dataclasses.dataclass
class State:
    v: float


@dataclasses.dataclass(frozen=True)
class Key:
    a: int


class Pair(tuple):
    pass


def ramp():
    return np.arange(1.0, 5)


def scenario(function):
    SCENARIOS.append(function)
    return function


def pure(function):
    PURE.append(function)
    return function


@scenario
def appending_what_the_list_holds(wrap):
    def extend(times):
        times.append(times[-1] + 1)
        for _ in range(3):
            times.append(times[-1] + 0.5)

    times, compiled = [0.0], wrap(extend)
    compiled(times), compiled(times)
    return times


@scenario
def record_replaced_in_a_loop(wrap):
    @wrap
    def double(state):
        for _ in range(10):
            state = State(state.v * 2)
        return state.v

    return double(State(1.0)), double(State(2.0))


@scenario
def arguments_chosen_by_a_branch(wrap):
    smaller, a, b = wrap(lambda a, b: a if a.v < b.v else b), State(5.0), State(3.0)
    return smaller(State(1.0), State(2.0)).v, smaller(a, b) is b


@scenario
def identity_of_a_chosen_list(wrap):
    def is_first(x):
        a, b = [1.0], [2.0]
        return (a if x[0] > 0 else b) is a

    return wrap(is_first)(ramp())


@scenario
def subclasses_of_containers(wrap):
    item, log = wrap(lambda items, k: items[k] * 2), collections.defaultdict(list)
    record = wrap(lambda log, x: log["loss"].append(x.sum()))
    record(log, ramp()), record(log, ramp())
    ordered = [item(collections.OrderedDict(n=n), "n") for n in (1, 2)]
    return ordered, item(Pair([1]), 0), item(Pair([2]), 0), [type(x).__name__ for x in log["loss"]]


@scenario
def arrays_of_other_kinds(wrap):
    total = wrap(lambda m: m.sum())
    kinds = np.ma.array, functools.partial(np.array, dtype=np.float16)
    return [total(kind(k * ramp())) for kind in kinds for k in (1, 2)]


@scenario
def set_from_outside(wrap):
    take, members = wrap(lambda s: s.pop()), {1, 2, 3}
    return take(members), take(members), list(members)


@scenario
def numpy_objects_that_can_be_called(wrap):
    held = SimpleNamespace(k=1)
    each, line = np.vectorize(lambda t: t * held.k), np.poly1d([1.0, 2.0])
    scaled, lifted = wrap(lambda x: x * each(2.0)), wrap(lambda x: x + line(2.0))
    before = scaled(ramp()), lifted(ramp())
    held.k, line[0] = 5, 7.0
    return before, scaled(ramp()), lifted(ramp())


@scenario
def formatted_keys(wrap):
    look = wrap(lambda d, n: (d.get(f"k{n}", 0), f"k{n}" in d))
    return look({"k1": 5}, 1), look({"k1": 5}, 2)


@scenario
def instances_that_are_compared(wrap):
    table, lists = {Key(1): 1.0, Key(2): 5.0}, [[State(2.0), State(1.0)], [State(1.0), State(3.0)]]
    look, drop = wrap(lambda k: table[k]), wrap(lambda items, x: items.remove(x))
    holds = wrap(lambda items, x: x in items)
    found = [holds(items, State(3.0)) for items in lists]
    return look(Key(1)), look(Key(2)), found, [drop(x, State(1.0)) for x in lists], lists


@scenario
def iterators_that_outlast_a_loop(wrap):
    def held(x):
        numbers = [iter(range(100))]
        for _ in range(10):
            x = x + next(numbers[0])
        return x

    def left(x):
        numbers = iter([0, 1, 2, 3])
        for k in numbers:
            if x[0] == k:
                break
        return list(numbers)

    return wrap(held)(ramp()), wrap(left)(ramp())


@scenario
def draws_made_by_builtins(wrap):
    total, rng = wrap(lambda rng: sum(map(rng.normal, [0.0, 1.0]))), np.random.default_rng(0)
    return total(rng), total(rng)


@scenario
def any_stops_at_the_first(wrap):
    def search(x, calls):
        def is_large(v):
            calls.n += 1
            return v > 1.5

        return any(is_large(v) for v in x)

    return wrap(search)(ramp(), calls := SimpleNamespace(n=0)), calls.n


@scenario
def choice_among_types(wrap):
    choose, rng = wrap(lambda rng: rng.choice([0, 0.5, 1])), random.Random(1)
    return [choose(rng) for _ in range(6)]


@scenario
def generator_as_a_seed(wrap):
    def draw(seed, divisor):
        value = np.random.default_rng(seed).random()
        try:
            return value / divisor
        except ZeroDivisionError:
            return value

    return wrap(draw)(np.random.default_rng(0), 0.0), wrap(draw)(np.random.PCG64(0), 0.0)


@scenario
def sparse_matrices_changed_in_place(wrap):
    def double(m):
        m *= 2

    def poke(m):
        m.data[0] = 7

    pairs = itertools.product((double, poke), (scipy.sparse.csr_array, scipy.sparse.coo_array))
    return [(wrap(f)(m := kind(np.eye(2))), m.data) for f, kind in pairs]


@scenario
def text_of_records(wrap):
    def show(held):
        held.a = 2
        print(held)

    return wrap(show)(SimpleNamespace(a=1)), wrap(lambda p: f"{p}")(Point(1.0))


@scenario
def defaults_known_at_run_time(wrap):
    def delayed(x):
        get = lambda k=0: k  # noqa: E731
        for i in range(10):
            x = x + get()
            get = lambda k=i: k  # noqa: E731
        return x

    return wrap(delayed)(ramp()), wrap(lambda x: lambda y, k=x * 2: y + k)(ramp())(1.0)


@scenario
def attribute_given_to_a_function_later(wrap):
    def scaled(x):
        return x * getattr(scaled, "k", 1)

    before = (compiled := wrap(scaled))(ramp())
    scaled.k = 3
    return before, compiled(ramp())


@scenario
def types_of_results(wrap):
    return wrap(lambda x: np.allclose(x, x) is True)(ramp()), wrap(np.linalg.eigvals)(np.eye(2))


@scenario
def variables_by_name(wrap):
    return wrap(lambda self: vars()["self"])(self=3)


@scenario
def numpy_set_to_raise(wrap):
    with np.errstate(all="raise"), pytest.raises(FloatingPointError):
        wrap(lambda x: x / 0.0)(ramp())


@scenario
def conversion_copies_the_other_byte_order(wrap):
    def poke(x):
        np.asarray(x, float)[0] = 9

    return wrap(poke)(x := ramp().astype(">f8")), x


@scenario
def integer_beyond_a_floats_precision(wrap):
    return wrap(lambda a, b: a == b)(2**53 + 1, 2.0**53)


@pytest.mark.parametrize("play", SCENARIOS, ids=lambda each: each.__name__)
def test_a_scenario_shows_what_python_shows(play, capsys):
    expected, printed = play(lambda function: function), capsys.readouterr().out
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        assert same(play(lt.compile(backend="numpy")), expected)
    assert capsys.readouterr().out == printed


WEIGHTS = {f"w{k}": float(k) for k in range(40)}


@pure
def formatted_key_in_a_loop(x):
    for k in range(40):
        x = x + WEIGHTS[f"w{k}"]
    return x


@pure
def integers_that_only_python_has(x):
    product = 1
    for k in range(1, 40):
        product *= k
        x = x + 1 / product + 2**-k
    return x


@pure
def handler_in_a_loop(x):
    for k in range(40):
        try:
            x = x + 1 / k
        except ZeroDivisionError:
            x = -x
    return x


@pure
def iterator_in_a_dict(x):
    held = {"numbers": itertools.count()}
    for _ in range(40):
        x = x + next(held["numbers"])
    return x


@pytest.mark.parametrize("function", PURE, ids=lambda each: each.__name__)
def test_a_pure_loop_that_needs_python_is_unrolled(function):
    assert_close(lt.jit(function, backend="numpy")(ramp()), function(ramp()))


def test_bounded_powers_leave_a_pure_loop_a_loop():
    def series(x):
        for k in range(1, 1000):
            x = x + (-1) ** k / k**2
        return x

    compiled = lt.jit(series, backend="cpu")
    assert_close(compiled(ramp()), series(ramp()))
    assert compiled.explain(ramp()).bytes_per_iteration > 0


def test_a_loop_body_may_fill_a_memo():
    memo = {}

    def body(_, total):
        return total + memo.setdefault(3, math.factorial(3))

    assert_close(
        lt.jit(lambda x: lt.fori_loop(0, 3, body, x), backend="numpy")(ramp()), ramp() + 18
    )


def test_functions_given_to_map_and_constants_of_sys_compile():
    def total(a, b):
        a, b = map(np.array, (a, b))
        return a + b + sys.float_info.epsilon

    assert_close(strictly(total)(ramp(), ramp()), total(ramp(), ramp()))


def test_strict_refuses_an_exception_that_is_always_caught():
    def lookup(x):
        try:
            return x + WEIGHTS["none"]
        except KeyError:
            return x

    with pytest.raises(lt.NotCompiledError, match="`try`"):
        strictly(lookup)(ramp())


def test_an_array_given_twice_is_not_kept():
    compiled, reference = strictly(lambda a, b: a + b), weakref.ref(x := np.ones(10**5))
    compiled(x, x)
    del x
    gc.collect()
    assert reference() is None


def test_a_log_in_a_dict_grows_without_new_traces():
    held = SimpleNamespace(u=ramp(), log={"total": []})
    record = strictly(lambda held: held.log["total"].append(held.u.sum()))
    assert traces(lambda: [record(held) for _ in range(5)]) == 1
    assert held.log == {"total": [10.0] * 5}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_python_takes_over_a_short_function_that_keeps_changing():
    head, x, means = lt.compile(lambda x, n: x[:n].mean(), backend="numpy"), np.arange(99.0), []
    assert traces(lambda: means.extend(head(x, n) for n in range(1, 40))) < 15
    assert means == [x[:n].mean() for n in range(1, 40)]


def test_a_loop_that_only_draws_stays_in_python_unless_strict():
    def walk(rng, n):
        x = 0.0
        for _ in range(n):
            x += rng.zipf(3)
        return x

    arguments = np.random.default_rng(0), 100
    (found,) = lt.compile(walk, backend="numpy").explain(*arguments).breaks
    assert "draw" in found.cause
    assert strictly(walk)(*arguments) == walk(np.random.default_rng(0), 100)


@pytest.mark.parametrize("kind", ["csr", "coo", "dia"])
def test_a_large_captured_sparse_matrix_is_traced_once_and_followed(kind):
    matrix, x = scipy.sparse.eye_array(50_000, format=kind), np.ones(50_000)
    product = lt.jit(lambda v: matrix @ v, backend="numpy")
    assert traces(lambda: [product(x) for _ in range(3)]) == 1
    matrix.data *= 2
    assert_close(product(x), 2 * x)


def test_lambdas_in_statements_on_one_line_keep_their_own_source(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import lazytensor as lt\n"
        "f = lambda x: x + 1; g = lambda x: x * 10\n"
        "print([lt.compile(h, backend='numpy', strict=True)(2.0) for h in (f, g)])\n"
    )
    assert run_python(f"import runpy; runpy.run_path({str(script)!r})").strip() == "[3.0, 20.0]"


def test_a_shape_from_an_argument_of_jit_points_to_static():
    with pytest.raises(TypeError, match=r"(?s)np\.zeros\(n\).*static="):
        lt.jit(lambda n: np.zeros(n))(3)
