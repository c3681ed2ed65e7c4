"""`lt.compile(f)` has the result and the effects of `f`, which is the oracle throughout."""

import dataclasses
import math
import pickle
import random
import re
import sys
import types
import warnings

import numpy as np
import pytest

import lazytensor as lt
from tests.capture import cases, fuzzer, length_cases, value_cases
from tests.capture.agreement import same
from tests.capture.cases import noise
from tests.conftest import BACKENDS
from tests.helpers import assert_close, run_python, without_source

CASES = cases.CASES | length_cases.CASES | value_cases.CASES
SAMPLE = {
    "cholesky",
    "shrinking_set",
    "loop_with_break_and_count",
    "swapped_buffers_that_the_caller_sees",
    "attributes_are_state",
}
SAMPLE |= {"seeded_generator_in_a_loop", "index_beyond_the_end"}
GAIN = 2.0


def strictly(function, backend="numpy"):
    return lt.compile(function, backend=backend, strict=True)


def traces(action):
    before = lt.cache_info().traces
    action()
    return lt.cache_info().traces - before


def outcome(function, arguments):
    try:
        return function(*arguments)
    except Exception as error:
        return type(error).__name__


def agree(function, compiled, arguments):
    theirs, ours = arguments(), arguments()
    for _ in range(2):  # the second call meets what the first one left
        expected, result = outcome(function, theirs), outcome(compiled, ours)
        assert same(result, expected), (result, expected)
        assert same(ours, theirs)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("backend", "name"),
    [
        pytest.param(on, name, marks=[pytest.mark.full] * (on != "numpy" and name not in SAMPLE))
        for on in BACKENDS
        for name in CASES
    ],
)
def test_plain_python_agrees(name, backend):
    case = CASES[name]
    compiled = lt.compile(case.function, backend=backend, strict=not case.may_refuse)
    agree(case.function, compiled, case.arguments)


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(k, marks=pytest.mark.full) for k in (5052, *range(12, 60)))]
)
def test_a_random_function_agrees(seed):
    assert fuzzer.check(seed, ("numpy", "cpu", "numpy", "cuda-sim")[seed % 4]).total() == 4


def relax(u, source, tol):
    for k in range(100_000):  # noqa: B007
        old = u.copy()
        u[1:-1] = (u[2:] + u[:-2] + source[1:-1]) / 2
        if np.abs(u - old).max() < tol:
            break
    return k


def test_a_loop_with_a_break_fuses_like_its_while_loop():
    def spelt_out(u, source, tol):
        def step(state):
            old, _, k = state
            new = old.at[1:-1].set((old[2:] + old[:-2] + source[1:-1]) / 2)
            return new, abs(new - old).max(), k + 1

        return lt.while_loop(lambda s: ~(s[1] < tol) & (s[2] < 100_000), step, (u, np.inf, 0))

    given = noise(5000), noise(5000), 1e-3
    ours, theirs = (
        f.explain(*given) for f in (strictly(relax, "cpu"), lt.jit(spelt_out, backend="cpu"))
    )
    assert ours.kernels_per_iteration == theirs.kernels_per_iteration == 1
    assert ours.bytes_per_iteration == theirs.bytes_per_iteration and not ours.breaks


def test_new_numbers_compile_nothing_unless_they_decide_a_shape():
    def steps(x, count, rate, width):
        for _ in range(count):
            x = x * rate
        return x[:width]

    f, x = strictly(steps), noise(5)
    f(x, 3, 0.5, 2)
    assert traces(lambda: assert_close(f(x, 900, 0.99, 2), steps(x, 900, 0.99, 2))) == 0
    assert traces(lambda: assert_close(f(x, 1, 0.5, 4), x[:4] / 2)) == 1


def test_nothing_that_it_reads_goes_stale(monkeypatch):
    settings, table, large = types.SimpleNamespace(dt=0.1), {"rate": [1.0]}, np.zeros(100_000)
    blur = lt.linop.Diagonal(mask := np.ones(3))

    def read(x):
        return x * GAIN + settings.dt + table["rate"][0] + large[-1] + blur @ x

    x, compiled = noise(3), [strictly(read), lt.jit(read, backend="numpy")]
    changes = (
        lambda: monkeypatch.setattr(sys.modules[__name__], "GAIN", 5.0),
        lambda: setattr(settings, "dt", 7),
        lambda: table["rate"].__setitem__(0, -3.0),
        lambda: large.fill(4),
        lambda: mask.fill(2),
    )
    for change in lambda: None, *changes:
        change()
        assert_close([f(x) for f in compiled], [read(x)] * 2)


@dataclasses.dataclass
class Grid:
    u: np.ndarray
    steps: int = 0
    log: list = dataclasses.field(default_factory=list)

    @property
    def total(self):
        return self.u.sum()

    def sweep(self, rate):
        self.u[1:] += rate * self.u[:-1]
        self.steps += 1


class Damped(Grid):
    def sweep(self, rate):
        super().sweep(rate / 2)
        self.__last = self.total

    def run(self, count):
        for _ in range(count):
            self.sweep(0.25)
        self.log.append(self.__last)
        return Grid(self.u * 2, self.steps)

    compiled = strictly(run)


def test_a_method_changes_its_object_and_a_growing_list_compiles_nothing():
    ours, theirs = Damped(noise(6)), Damped(noise(6))
    for count in 5, 7, 9:
        made = traces(lambda: same(ours.compiled(count), theirs.run(count)) or pytest.fail(""))  # noqa: B023
        assert same(ours, theirs)
    assert made == 0 and len(ours.log) == 3


def test_results_share_memory_as_python_s_do(backend):
    def parts(a, row):
        own = a * 2
        return a, a[row, ::2], own, own.T, own

    a = noise(3, 4)
    whole, view, own, turned, again = strictly(parts, backend)(a, 1)
    assert whole is a and again is own and np.shares_memory(own, turned)
    assert np.shares_memory(view, a) and np.array_equal(view, a[1, ::2])


def test_overlapping_arguments_are_python_s():
    def shift(a, b):
        for i in range(len(a)):
            a[i] = b[i] + 1

    with pytest.warns(RuntimeWarning, match="overlaps"):
        agree(shift, strictly(shift), lambda: (lambda x: (x[1:], x[:-1]))(noise(9)))
    agree(shift, strictly(shift), lambda: (lambda x: (x[::2], x[1::2]))(noise(20)))


def test_draws_are_python_s(backend):
    def walk(x, rng, count):
        for k in range(count):
            x = x + rng.normal(0, 1 + k, x.shape) + np.random.rand() + random.random()
        return x, rng.integers(10, size=count)

    results = []
    for function in walk, strictly(walk, backend):
        np.random.seed(1), random.seed(2)
        rng = np.random.default_rng(3)
        results.append(
            [
                function(np.zeros(3), rng, 7),
                function(np.ones(3), np.random.default_rng(4), 7),
                rng.random(),
            ]
        )
    assert same(*results)


def test_it_prints_once_and_leaves_python_s_state_when_it_fails(backend, capsys):
    def fill(a, count, rng):
        for i in range(count):
            print(f"step {i}: {a[i - 1]:.2f}", "of %d" % count, end=".\n")  # noqa: UP031
            a[i] = rng.random()

    seen = []
    for function in fill, strictly(fill, backend):
        a, rng = np.zeros(6), np.random.default_rng(0)
        with pytest.raises(IndexError) as caught:
            function(a, 9, rng)
        seen.append((capsys.readouterr().out, a, rng.random(), caught.traceback[-1].lineno))
    assert same(*seen)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "function",
    [
        lambda n, x: n**3 - n,
        lambda n, x: n * n * n * n // 7,
        lambda n, x: (n << 45) + 1,
        lambda n, x: n // (n - n),
        lambda n, x: x % 0.0,
        lambda n, x: x**0.5,
        lambda n, x: 10.0 ** (n * 1.0),
        lambda n, x: math.sqrt(x),
        lambda n, x: math.exp(n),
        lambda n, x: int(x * math.inf),
        lambda n, x: (round(x), math.floor(x), divmod(n, -7), ~(n > 0), abs(x) + True),
        lambda n, x: (isinstance(n, int), np.isscalar(x), type(x) is float, [0] * (n % 3)),
        lambda n, x: 2 ** (3 - n % 7 - 4),
    ],
)
def test_numbers_are_python_s(function):
    expected, result = (outcome(f, (3_000_000, -2.5)) for f in (function, strictly(function)))
    assert repr(result) == repr(expected)


def unsupported(x):
    return float(np.linalg.norm(np.roots(x)))


def test_what_cannot_compile_stays_python_and_the_rest_still_compiles():
    def outer(x, log):
        for k in range(5):
            for _ in range(100):
                x[1:] = (x[1:] + x[:-1]) / 2
            log.append(unsupported(x))
            if log[-1] < 0:
                return k
        return x.sum()

    f = lt.compile(outer, backend="numpy")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert traces(lambda: agree(outer, f, lambda: (noise(8), []))) > 0
    (warning,) = caught
    assert warning.lineno == outer.__code__.co_firstlineno + 1
    assert re.search(r"(?s)This loop stays in Python.*roots", str(warning.message))
    assert "roots" in str(f.explain(noise(8), [])) and f.explain(noise(8), []).breaks
    x = noise(8)
    with pytest.raises(lt.NotCompiledError, match=r"(?s)roots.*test_compile.py:\d+"):
        strictly(outer)(x, [])
    assert np.array_equal(x, noise(8))


def test_an_unknown_function_is_called_exactly_as_often_as_by_python(tmp_path):
    def record(x, path):
        y = x * 2
        with path.open("a") as file:
            file.write("once")
        return y + 1

    assert_close(lt.compile(record, backend="numpy")(np.ones(2), tmp_path / "log"), np.full(2, 3.0))
    assert (tmp_path / "log").read_text() == "once"


def test_a_function_without_source_runs_in_python():
    with pytest.warns(RuntimeWarning, match="source cannot be read"):
        agree(relax, lt.compile(without_source(relax)), lambda: (noise(5), noise(5), 1e-3))


def test_a_notebook_cell_compiles():
    source = """
        import ast, linecache
        cell = "import numpy as np\\ndef f(x):\\n    return np.sqrt(x) if x[0] > 0 else x\\n"
        linecache.cache["<cell 1>"] = len(cell), None, cell.splitlines(True), "<cell 1>"
        for statement in ast.parse(cell).body:
            exec(compile(ast.Module([statement], []), "<cell 1>", "exec"))
        import lazytensor as lt
        print(lt.compile(f, strict=True, backend="numpy")(np.array([4.0])))
    """
    assert run_python(source) == "[2.]"


def test_a_new_closure_of_the_same_code_compiles_nothing():
    apply = strictly(lambda g, x: g(x))
    scaled = list(map(lambda c: lambda x: c * x, (2.0, 3.0)))
    apply(scaled[0], np.ones(2))
    assert traces(lambda: assert_close(apply(scaled[1], np.ones(2)), np.full(2, 3.0))) == 0


def test_device_arrays_change_in_place():
    u, source = noise(9), noise(9, seed=1)
    given = lt.to_device((u, source), "cuda-sim")
    assert lt.compile(relax, strict=True)(*given, 1e-6) == relax(u, source, 1e-6)
    assert_close(given[0].get(), u)


def test_code_written_for_cupy_makes_its_arrays_on_the_device():
    cp = pytest.importorskip("cupy")

    def decay(count):
        x = cp.zeros(4, cp.float32) + cp.arange(4, dtype=cp.float32)
        while cp.linalg.norm(x) > count:
            x *= cp.get_array_module(x).float32(0.5)
        return x

    assert_close(strictly(decay, "cuda-sim")(1).get(), np.float32([0, 1, 2, 3]) / 4)
    mixed = strictly(lambda x: cp.asarray(x) * 2, "cuda-sim")
    with pytest.raises(lt.NotCompiledError, match="both on the host and on a GPU"):
        mixed(np.ones(2))


@lt.compile(backend="numpy")
def halved(x):
    x /= 2


def test_it_pickles_and_profiles_without_effects():
    x = np.ones(4)
    assert pickle.loads(pickle.dumps(halved)) is halved
    assert halved.profile(x).kernels and x[0] == 1


def piecewise(t, y, p):
    if t < 1 and y[0] > -5:
        return np.array([y[1], -p * y[0]])
    return np.array([0.0, -y[1]])


def test_transforms_and_integrators_take_the_same_python():
    def newton(c):
        x = c
        while abs(x * x - c) > 1e-13 * c:
            x = (x + c / x) / 2
        return x if c > 1 else -x

    c = np.array([0.25, 4.0, 9.0])
    assert_close(lt.jit(lt.vmap(newton), backend="numpy")(c), np.array([-0.5, 2, 3]))
    assert_close(lt.jit(lt.vmap(lt.grad(newton)), backend="numpy")(c), np.array([-1, 1 / 4, 1 / 6]))
    end = lt.ode.solve(piecewise, (0, 2), [1.0, 0.0], 1.0, rtol=1e-9, backend="numpy").y_end
    np.testing.assert_allclose(end, [np.cos(1), -np.sin(1) / np.e], rtol=1e-6)


def test_jit_refuses_a_write_that_would_be_lost():
    def sweep(out, u):
        out[1:] = u[:-1]
        return out

    u = noise(5)
    with pytest.raises(ValueError, match=r"(?s)would be lost.*lt.compile"):
        lt.jit(lambda a, b: sweep(a, b).sum(), backend="numpy")(u, u.copy())
    with pytest.raises(ValueError, match=r"(?s)overlaps another.*\.copy\(\)"):
        lt.jit(sweep, backend="numpy")(u, u)
    with pytest.raises(ValueError, match="cannot write to a tensor from outside"):
        lt.jit(lambda b: sweep(u, b), backend="numpy")(u.copy())


def test_a_result_is_the_array_that_the_callers_list_holds():
    def doubled(path, x, n):
        for _ in range(n[0]):
            x = x * 2
            path.append(x)
        return x

    path = []
    with pytest.warns(RuntimeWarning, match="list"):
        assert lt.compile(doubled, backend="numpy")(path, np.ones(2), np.array([3])) is path[-1]
