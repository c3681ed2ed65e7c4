"""Idioms of programs as people write them compile whole, or say why not and lose little."""

import functools
import importlib
import sys
import types
import warnings

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg

import lazytensor as lt
from lazytensor._compile.captured import Captured
from lazytensor._compile.compiled import Compiled
from tests.capture.agreement import same
from tests.helpers import assert_close, uniform

FLOATS = {np.float32, np.float64}


def whole(function, backend="numpy"):
    return lt.compile(function, backend=backend, strict=True)


def causes(function, *arguments):
    compiled = lt.compile(function, backend="numpy")
    with pytest.warns(RuntimeWarning, match="Python"):
        assert_close(compiled(*arguments), function(*arguments))
    return [f"{each.origin}: {each.cause}" for each in compiled.explain(*arguments).breaks]


@pytest.fixture
def runs(monkeypatch):
    """Has an item for each call of a program."""
    made, call = [], Captured.__call__
    monkeypatch.setattr(Captured, "__call__", lambda *args: made.append(1) or call(*args))
    return made


class Fields:
    def __init__(self):
        self.vars, self.data = ["u", "v"], np.ones((2, 8))

    def eval(self, name):
        return self.data[self.vars.index(name)]


def test_attributes_may_have_the_names_of_builtins():
    assert whole(lambda fields: fields.eval("v").sum())(Fields()) == 8


def test_membership_in_a_set_is_a_guard(monkeypatch):
    halved = whole(lambda x: x / 2 if x.dtype.type in FLOATS else x)
    assert halved(np.ones(1)) == 0.5 and halved(np.ones(1, int)) == 1
    monkeypatch.setitem(globals(), "FLOATS", {np.int64})
    assert halved(np.ones(1)) == 1 and halved(np.ones(1, int)) == 0.5


def test_a_path_that_the_arguments_rule_out_need_not_compile(backend):
    def function(x, degree):
        for _ in range(40):
            x = x / 2 + (np.roots(x).sum() if degree > 1 else degree)
        return x

    x, compiled = uniform(3) + 1, lt.compile(function, backend=backend)
    assert_close(whole(function, backend)(x, 1), function(x, 1))
    assert_close(compiled(x, 0), function(x, 0))
    with pytest.warns(RuntimeWarning, match="stays in Python"):
        assert_close(compiled(x, 2), function(x, 2))
    assert_close(compiled(x, 1), function(x, 1))


def test_exit_happens_only_on_its_path():
    @whole
    def function(x):
        x += 1
        if x.max() > 1:
            sys.exit(3)

    function(x := np.zeros(2))
    with pytest.raises(SystemExit, match="3"):
        function(x)
    assert x.tolist() == [2, 2]


@pytest.mark.parametrize("name", ["allclose", "almost_equal", "array_almost_equal", "array_equal"])
@pytest.mark.parametrize("wrong", [1.001, np.nan, np.inf])
def test_numpys_assertions_are_checks(name, wrong):
    check = getattr(np.testing, f"assert_{name}")

    @whole
    def function(x, y):
        check(x, y, err_msg=f"{x}")
        check(x[0], 1)

    function(np.array([1, np.inf]), np.array([1, np.inf]))
    with pytest.raises(AssertionError):
        function(np.ones(2), np.array([1, wrong]))


def test_a_growing_list_converts_as_an_operand_and_an_index(backend):
    def function(x):
        values, places = [], []
        for k in range(len(x)):
            if x[k] > 0.3:
                values.append(x[k] ** 2)
                places.append(k)
        return (values - x.max()).sum() + x[places].sum() + (x[:1] * values).sum()

    assert_close(whole(function, backend)(uniform(40)), function(uniform(40)))


def test_ranges_and_partials_are_returned():
    steps, scaled = whole(lambda n, x: (range(1, n), functools.partial(np.multiply, x)))(5, 2.0)
    assert steps == range(1, 5) and scaled(3) == 6


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_matrix, sparse.coo_matrix])
def test_a_star_multiplies_scipys_older_matrices(kind, backend):
    def function(a, x):
        return a * x, x[:4] * a, (2 * a * 3) * np.outer(x, x)

    a, x = kind(np.triu(uniform((4, 6)))), uniform(6)
    assert_close(whole(function, backend)(a, x), function(a, x))


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_array])
def test_spsolve_factors_each_matrix_once(kind, backend, monkeypatch):
    def function(a, x):
        for _ in range(40):
            x = np.sin(linalg.spsolve(a, x)) + 1
        return x

    made, splu = [], linalg.splu
    monkeypatch.setattr(linalg, "splu", lambda a: made.append(1) or splu(a))
    a, compiled = kind(np.triu(uniform((6, 6)), -1) + 3 * np.eye(6)), whole(function, backend)
    for count in 1, 2:
        assert_close(compiled(a, np.ones(6)), function(a, np.ones(6)))
        assert len(made) == count
        a.data[0] += 1


def test_a_break_names_what_needs_a_value():
    def masked(x):
        for _ in range(100):
            x = x + np.ma.array(x, mask=x > 3).count()
        return x

    def picked(x):
        rows = [x, -x]
        for _ in range(100):
            x = x + rows[x.argmax() % 2]
        return x

    assert "`array` needs a value" in causes(masked, uniform(4))[0]
    assert "an index into a `list` needs a value" in causes(picked, uniform(4))[0]


def test_a_number_that_never_settles_splits_its_part_at_its_line(runs):
    def smoothed(x):
        for _ in range(50):
            x = (x + np.roll(x, 1)) / 2
        return x

    def function(x, rows):
        for k in sorted(set(np.roots([1, 0]).astype(int)) | set(range(20))):
            x = x + rows[int(k)]
            x = smoothed(x)
        return x

    found = causes(function, uniform(30), list(uniform((20, 30))))
    assert any("rows[int(k)]: `k` keeps changing" in each for each in found) and len(runs) == 20


def test_parts_that_do_not_pay_are_seldom_looked_at(runs, monkeypatch):
    def helper(x):
        return x + np.roots(x).size

    def function(x):
        for _ in range(2000):
            x = helper(x) / 2
        return x

    looks, lookup = [], Compiled._lookup
    monkeypatch.setattr(Compiled, "_lookup", lambda *a, **k: looks.append(1) or lookup(*a, **k))
    assert causes(function, uniform(2) + 1) and not runs and len(looks) < 100


class Tracker:
    best = -1.0

    def follow(self, x):
        steps = 0.0
        for value in x:
            if value > 0:
                steps += value - getattr(self, "last", value) + hasattr(self, "last")
                self.last = self.best = value
        return steps, self.best


@pytest.mark.parametrize("sign", [1, -1])
def test_an_attribute_that_only_some_paths_assign_exists_only_on_those(sign):
    ours, theirs, x = Tracker(), Tracker(), sign * np.arange(9.0)
    assert whole(Tracker.follow)(ours, x) == theirs.follow(x)
    assert vars(ours) == vars(theirs)


def test_closures_of_one_function_are_different_keys():
    first, second = map(lambda k: lambda: k, range(2))
    known, names = {first}, {first: "first", second: "second"}
    assert list(map(whole(lambda f: f in known), (first, second))) == [True, False]
    assert list(map(whole(lambda f: names[f]), (first, second))) == ["first", "second"]


def test_integers_are_not_rounded_on_their_way_through_lists_and_assertions():
    table = [2**63 + 1, *range(40)]
    assert lt.compile(lambda k: table[k], backend="numpy")(0) == table[0]
    with pytest.raises(AssertionError):
        whole(lambda a, b: np.testing.assert_almost_equal(a, b))(2**60, 2**60 + 1)


def test_an_attribute_and_an_item_of_the_objects_own_dict_are_one():
    def function(tracker, space):
        tracker.best = 2.0
        return space["best"]

    compiled, tracker = lt.compile(function, backend="numpy"), Tracker()
    for is_own in False, True:
        tracker.best = 1.0
        assert compiled(tracker, vars(tracker) if is_own else {"best": 1.0}) == 1 + is_own


def test_the_settings_of_an_installed_module_are_read_anew():
    settings = types.ModuleType("settings")
    scaled = whole(lambda x: settings.function(x) * settings.rate + len(settings.name))
    for settings.rate, settings.name, settings.function in [
        (2.0, "a", np.sin),
        (3.0, "a", np.sin),
        (3.0, "ab", np.sin),
        (3.0, "ab", np.cos),
    ]:
        assert_close(scaled(np.ones(2)), scaled.__wrapped__(np.ones(2)))


def test_a_float32_keeps_one_program_unless_a_python_float_is_rounded():
    def normalised(x):
        total = 0.0
        for k in range(len(x)):
            total += x[k]
        return x / max(total, 1e-12)

    compiled, x = whole(normalised), np.ones(100, np.float32)
    before = lt.cache_info().traces
    assert_close(compiled(x), normalised(x))
    assert lt.cache_info().traces == before + 1
    assert_close(compiled(x * 1e-20), normalised(x * 1e-20))


def test_a_try_that_catches_warnings_stays_in_python():
    def logarithm(x):
        try:
            return np.log(x)
        except RuntimeWarning:
            return np.zeros_like(x)

    compiled = lt.compile(logarithm, backend="numpy")
    assert "NumPy's warnings" in compiled.explain(np.ones(3)).breaks[0].cause
    with warnings.catch_warnings(action="error"):
        assert_close(compiled(-np.ones(3)), np.zeros(3))


def test_out_and_what_follows_it_may_be_given_by_position():
    def function(a):
        x, rows, kept, square = a * 1, np.zeros(3), np.zeros((1, 4)), np.zeros((3, 3))
        is_same = x.clip(0.3, np.inf, x) is x
        np.clip(x, 0, 0.8, x)
        np.cumsum(x, 1, None, x)
        x.max(1, rows)
        np.mean(x, 0, None, kept, True)
        x.dot(x.T, square)
        chosen = x[x > 1]
        chosen.clip(0, 1.5, chosen)
        return is_same, x, rows, kept, square, chosen, x.sum(0, None, None, True)

    a = np.arange(12.0).reshape(3, 4) / 12
    assert same(whole(function)(a), function(a))


def test_relative_imports_and_casts_compile(tmp_path, monkeypatch):
    (inner := tmp_path / "outer_package" / "inner").mkdir(parents=True)
    (inner.parent / "steps.py").write_text("def half(x):\n    return x / 2\n")
    (inner / "solver.py").write_text(
        "import typing\n"
        "def solve(x):\n"
        "    from .. import steps\n"
        "    from ..steps import half\n"
        "    return typing.cast('Array', steps.half(half(x)))\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    solve, x = importlib.import_module("outer_package.inner.solver").solve, uniform(4)
    assert same(solve(x), whole(solve)(x))


def test_a_split_helper_keeps_its_compiled_loops_at_any_number_of_sizes(runs):
    def total(x):
        found = 0.0
        for k in range(len(x)):
            found = found / 2 + x[k]
        return found + len(np.roots([1, x[0]]))

    def function(x):
        totals = []
        for n in range(2000, 2010):
            totals.append(total(x[:n]))
        return totals

    x = uniform(2010)
    with pytest.warns(RuntimeWarning, match="stays in Python"):
        assert same(lt.compile(function, backend="numpy")(x), function(x))
    assert len(runs) == 10


def test_a_helper_that_only_draws_again_is_left_to_python(runs):
    def inside(rng, tries):
        for _ in range(tries):
            x = rng.randn(3)
            if np.abs(x).max() < 3:
                return x
        return np.zeros(3)

    def walked(rng, limit):
        x = np.zeros(3)
        while np.abs(x).max() < limit:
            x = x + rng.randn(3)
        return x

    def function(helper, rng):
        roots = []
        for _ in range(5):
            roots.append(np.roots(helper(rng, 20)))
        return roots

    for helper, calls in (inside, 0), (walked, 5):
        with pytest.warns(RuntimeWarning, match="stays in Python"):
            got = lt.compile(function, backend="numpy")(helper, np.random.RandomState(0))
        assert same(got, function(helper, np.random.RandomState(0))) and len(runs) == calls


def test_a_function_that_refuses_none_takes_what_is_none_only_at_first():
    def function(x, steps):
        scales = None
        for k in range(steps):
            if k % 3 == 0:
                scales = 1 / (1 + x * x)
            x = np.diag(scales) @ x
        return x

    assert same(whole(function)(uniform(4), 100), function(uniform(4), 100))
