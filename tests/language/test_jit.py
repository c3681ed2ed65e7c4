"""What lt.jit takes and gives, and when it traces again."""

import collections
import dataclasses
import functools
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lazytensor as lt
from tests.helpers import assert_same, integers

jit = functools.partial(lt.jit, backend="numpy")  # for what happens before any back end
X = integers(3)
GAIN = 2.0
Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True)
class Problem:
    data: object
    weight: float
    name: str = "lasso"


def traces(call):
    before = lt.cache_info().traces
    call()
    return lt.cache_info().traces - before


def test_a_function_is_traced_once_for_each_shape_dtype_and_layout():
    f, a = jit(lambda a: a + 1), integers((2, 3))
    for array in a, a[:1], a.astype("f4"), np.asfortranarray(a):
        assert [traces(lambda x=x: f(x)) for x in (array, array * 2)] == [1, 0]
    assert traces(lambda: f(a)) == 0


def test_any_layout_of_an_argument_gives_the_same_result(backend):
    f, a = lt.jit(lambda a: a[1:] * 2 + a.sum(0), backend=backend), integers((4, 6))
    frozen = a.copy()
    frozen.flags.writeable = False
    strided = np.repeat(a[::-1], 2, 1)[::-1, ::2]
    for array in a, np.asfortranarray(a), strided, a.astype(">f8"), frozen, a.view(np.recarray):
        result = f(array)
        assert type(result) is np.ndarray
        assert_same(result, a[1:] * 2 + a.sum(0))


def test_arguments_and_results_are_nests(backend):
    @lt.jit(backend=backend)
    def f(problem, items, *, point):
        total = problem.data * problem.weight + items[0] + items[1]["k"]
        return {"p": dataclasses.replace(problem, data=total), "q": [Point(point.y, None), "text"]}

    result = f(Problem(X, 0.5), [X, {"k": 2}], point=Point(1, -X))
    assert type(result["p"]) is Problem and result["p"].name == "lasso"
    assert type(result["q"][0]) is Point and (result["q"][0].y, result["q"][1]) == (None, "text")
    assert_same([result["p"].data, result["p"].weight, result["q"][0].x], [X * 1.5 + 2, 0.5, -X])


def test_a_function_may_take_or_give_nothing(backend):
    assert lt.jit(lambda a: None, backend=backend)(X) is None
    assert_same(lt.jit(lambda: lt.arange(3), backend=backend)(), np.arange(3))


def test_it_is_a_decorator_that_keeps_the_name_and_the_docstring():
    @lt.jit
    def double(x):
        """Twice x."""
        return x * 2

    assert (double.__name__, double.__doc__) == ("double", "Twice x.")


class Model:
    def __init__(self):
        self.weights, self.bias, self.negate, self.count = X.copy(), 1.0, False, 2

    def plain(self, x):
        y = self.weights * x + self.bias
        return -y if self.negate else y

    decorated = jit(plain)

    @jit(static="self.count")
    def head(self):
        return self.weights[: self.count]


@pytest.mark.parametrize("bind", [lambda m: m.decorated, lambda m: jit(m.plain)])
def test_a_method_s_attributes_count_as_arguments(bind):
    model = Model()
    method = bind(model)
    assert_same(method(X), model.plain(X))
    model.weights, model.bias = X + 5, -3.0
    model.weights[0] = 0
    assert traces(lambda: assert_same(method(X), model.plain(X))) == 0
    model.negate = True
    assert_same(method(X), model.plain(X))


def test_an_attribute_can_be_static():
    model = Model()
    assert_same(model.head(), X[:2])
    model.count = 1
    assert_same(model.head(), X[:1])


@pytest.mark.parametrize("static", ["n", 1, -1, ("n",), [1]])
def test_static_takes_names_or_positions_however_the_call_is_written(static):
    f = jit(lambda a, n: a[:n], static=static)
    assert_same([f(X, 1), f(X, n=2), f(n=3, a=X)], [X[:1], X[:2], X])
    assert traces(lambda: f(X, 1)) == 0


def test_static_values_that_python_equates_are_kept_apart():
    f, a = jit(lambda a, c: a * c, static="c"), np.int8([1])
    for c in 1, 1.0, True, 0.0, -0.0:
        assert_same(f(a, c), a * c)


@pytest.mark.parametrize("donate", ["a", 0])
def test_donation_changes_no_result_and_no_other_argument(donate, backend):
    def program(a, b):
        return lt.fori_loop(0, 3, lambda _, x: x[::-1] + b, a), a * 2

    f, b = lt.jit(program, backend=backend, donate=donate), X.copy()
    expected = X[::-1] + 2 * X + X[::-1], X * 2
    assert_same(f(X.copy(), b), expected)
    frozen = np.frombuffer(X.tobytes())
    assert_same([f(frozen, b), frozen, b], [expected, X, X])


@pytest.mark.parametrize("other", [lambda a: a, lambda a: a[1:], lambda a: a[::2]])
def test_a_donated_array_may_not_overlap_another_argument(other):
    a = np.ones(6)
    with pytest.raises(ValueError, match="overlaps"):
        jit(lambda a, b: a + b.sum(), donate="a")(a, other(a))


def test_called_on_tensors_it_inlines(backend):
    inner = lt.jit(lambda x, k: x * k, backend="cuda")  # never compiled, so never missed
    outer = lt.jit(lambda x: inner(x, 2) + inner(X, 3), backend=backend)
    assert traces(lambda: assert_same(outer(X), 5 * X)) == 1
    assert isinstance(inner(lt.tensor("x", (3,)), 2), lt.Tensor)


def test_a_rebound_global_traces_again_also_in_a_function_that_is_called(monkeypatch):
    def amplify(x):
        return x * GAIN

    direct, indirect = jit(amplify), jit(lambda x: lt.fori_loop(0, 1, lambda _, y: amplify(y), x))
    assert_same([direct(X), indirect(X)], [X * 2, X * 2])
    monkeypatch.setattr(sys.modules[__name__], "GAIN", 5.0)
    assert_same([direct(X), indirect(X)], [X * 5, X * 5])
    assert traces(lambda: (direct(X), indirect(X))) == 0


def test_a_rebound_closure_variable_traces_again():
    offset, then = np.zeros(100_000), abs
    f = jit(lambda x: then(x + offset[:3]))
    assert_same(f(X), X)
    offset = np.ones(100_000)
    assert_same(f(X), X + 1)
    then = np.negative
    assert_same(f(X), -X - 1)


def test_a_function_passed_as_an_argument_is_guarded_too():
    gain, apply = 2, jit(lambda g, x: g(x))

    def g(x):
        return x * gain

    assert_same(apply(g, X), X * 2)
    gain = 3
    assert_same(apply(g, X), X * 3)


def test_a_small_captured_array_that_changes_traces_again_and_a_large_one_need_not(backend):
    small, large = np.zeros(3), np.zeros(100_000)
    f = lt.jit(lambda: (small + 1, large[:3] + 1), backend=backend)
    f()
    large[:] = 5
    assert traces(lambda: assert_same(f(), (np.ones(3), np.full(3, 6.0)))) == 0
    small[1] = 7
    assert_same(f()[0], small + 1)


def test_python_code_runs_once_for_each_trace():
    count = 0

    @jit
    def f(x):
        nonlocal count
        count += 1
        return x

    for x in X, X, X[1:], X, X[1:]:
        f(x)
    assert count == 2


def test_a_traced_tensor_used_after_its_trace_raises():
    leaked = []

    def body(_, x):
        leaked.append(x + 1)
        return x

    jit(lambda x: body(0, x))(X)
    uses = [lambda: leaked[0] * 2, lambda: np.asarray(leaked[0])]
    uses += [lambda: jit(lambda x: x + leaked[0])(X)]
    uses += [lambda: jit(lambda x: lt.fori_loop(0, 1, body, x) + leaked[-1])(X)]
    for use in uses:
        with pytest.raises(ValueError, match=r"test_jit\.py:\d+, in a trace that has ended"):
            use()


def test_threads_may_call_one_function_at_once(backend):
    f = lt.jit(lambda a: lt.fori_loop(0, 20, lambda _, x: lt.roll(x, 1) + 1, a), backend=backend)
    inputs = [integers(500, seed=seed) for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(f, inputs)), [np.roll(a, 20) + 20 for a in inputs])


def test_explain_plans_without_compiling_or_running(backend):
    f = lt.jit(lambda a: lt.while_loop(lambda x: x[0] > 0, lambda x: x * 2, a), backend=backend)
    a, before = np.ones(5000), lt.cache_info().compiles
    plan = f.explain(a)  # the loop would never end
    assert lt.cache_info().compiles == before
    assert (plan.backend, plan.kernels_per_iteration) == (backend, 1)
    assert 2 * a.nbytes <= plan.bytes_per_iteration < 2.1 * a.nbytes
    assert plan.peak_bytes >= 2 * a.nbytes and plan.host_syncs_per_iteration <= 1
    assert plan.source and backend in str(plan) and plan.to_networkx().number_of_edges()


def test_what_methods_and_properties_name_is_guarded(monkeypatch):
    class Base:
        damping = 1.0

        @property
        def gain(self):
            return GAIN

    class Solver(Base):
        def rate(self, x):
            return x * self.gain * self.damping

        @jit
        def step(self, x):
            return self.rate(x)

    solver = Solver()
    calls = solver.step, jit(solver.rate), jit(lambda x: solver.rate(x))
    assert_same([f(X) for f in calls], [X * 2.0] * 3)
    monkeypatch.setattr(sys.modules[__name__], "GAIN", 5.0)
    assert_same([f(X) for f in calls], [X * 5.0] * 3)
    Base.damping = 2.0
    assert_same([f(X) for f in calls], [X * 10.0] * 3)
    assert traces(lambda: [f(X) for f in calls]) == 0


def test_an_update_that_would_be_lost_raises():
    @dataclasses.dataclass
    class Solver:
        u: np.ndarray

        @jit
        def assigns(self):
            self.u = self.u * 2
            return self.u.sum()

        @jit
        def writes(self):
            self.u[0] = 1

        @jit
        def returns(self):
            self.u = self.u * 2
            return self

    with pytest.raises(ValueError, match=r"(?s)assigns to `self\.u`.*test_jit\.py.*return the new"):
        Solver(X).assigns()
    for call in Solver(X).writes, lambda: jit(lambda u: u.fill(0))(X):
        with pytest.raises(ValueError, match="writes to an argument but does not return it"):
            call()
    assert_same(Solver(X).returns().u, X * 2)


@dataclasses.dataclass
class Holder:
    held: object


def test_an_assignment_at_any_depth_is_refused_unless_it_is_returned():
    def attribute(s):
        s.held = s.held + 1
        return s.held.sum()

    def item(d):
        d["w"][0] = d["w"][0] + 1
        return d["w"][0].sum()

    def replaced(s):
        s.held = {"w": s.held["w"] + 1}
        return s.held["w"].sum()

    def kept(s):
        replaced(s)
        return s

    def cleared(c):
        c.held = None

    calls = {
        r"c\.held": lambda: jit(cleared)(Holder(X)),
        r"given\.held": lambda: jit(lambda given: attribute(given), donate=0)(Holder(X.copy())),
        r"s\.held": lambda: jit(attribute)(s=Holder(X)),
        r"o\.held\.held": lambda: jit(lambda o: attribute(o.held))(Holder(Holder(X))),
        r"d\['w'\]\[0\]": lambda: jit(item)({"w": [X]}),
        r"s\.held\['w'\]": lambda: jit(replaced)(Holder({"w": X})),
    }
    for path, call in calls.items():
        with pytest.raises(ValueError, match=f"assigns to `{path}`"):
            call()
    assert_same(jit(kept)(Holder({"w": X})).held["w"], X + 1)
