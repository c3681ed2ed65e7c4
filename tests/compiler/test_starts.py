"""Stored plans, which must never be stale, and what keeps large programs quick to compile."""

import dataclasses
import os
import re

import numpy as np
import pytest

import lazytensor as lt
from codegen import sources
from codegen.backends.cpu import blas, machine, planner
from codegen.backends.cuda import runtime
from codegen.graph.node import nested_nodes
from lazytensor._language import library
from lazytensor._language.tensor import Tensor
from tests.helpers import assert_close, assert_names_line, assert_same, run_python, uniform


@pytest.fixture
def schedulings(monkeypatch, tmp_path):
    """Grows with each program that is not found in a cache, which starts empty."""
    monkeypatch.setenv("LAZYTENSOR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("LAZYTENSOR_VERIFY")
    made, schedule = [], planner.schedule

    def counted(graph, target, options):
        made.extend([graph] * (not options.stress))  # as a device's tests of itself have
        return schedule(graph, target, options)

    for module in planner, runtime:
        monkeypatch.setattr(module, "schedule", counted)
    return made


def iterated(xp, x, kind="fft", norm=None, shift=1, scale=0.5, fold="max", steps=3, side="L"):
    def step(_, x):
        spectrum = getattr(xp.fft, kind)(xp.roll(x, shift, 0), norm=norm)
        return spectrum.real * scale + getattr(x, fold)() + xp.linalg.eigvalsh(x, side)

    return (
        lt.fori_loop(0, steps, step, x) if xp is lt else [x := step(0, x) for _ in range(steps)][-1]
    )


def check(backend="cpu", x=None, fastmath=False, **changes):
    x = uniform((12, 12)) if x is None else x
    function = lt.jit(lambda x: iterated(lt, x, **changes), backend=backend, fastmath=fastmath)
    assert_close(function(x), iterated(np, x, **changes))


def test_a_program_is_scheduled_once(schedulings, fusing):
    check(fusing)
    check(fusing)
    assert len(schedulings) == 1


@pytest.mark.full
def test_whatever_shapes_a_program_is_in_its_key(schedulings, monkeypatch):
    edits = [{"kind": "ifft"}, {"norm": "ortho"}, {"shift": 2}, {"scale": 0.25}, {"fold": "min"}]
    edits += {"steps": 2}, {"side": "U"}, {"fastmath": True}, {"x": uniform((13, 13))}
    edits += {"x": uniform((12, 12), "f4")}, {"x": uniform((12, 12)).T}
    for changes in {}, *edits:
        check(**changes)
    settings = {"DISABLE": "fuse", "NUM_THREADS": "5", "LARGEST_FIXED": "4"}
    for name, value in settings.items():
        with monkeypatch.context() as patch:
            patch.setenv(f"LAZYTENSOR_{name}", value)
            check()
    facts = [
        (machine, "own_cores", 7),
        (machine, "own_cache_bytes", 12345 * 16),
        (machine, "shared_cache_bytes", 12345 * 256),
        (machine, "registers", machine.Registers(8, 16)),
        (machine, "lacks_long_conversions", not machine.lacks_long_conversions()),
        (blas, "identity", "another"),
    ]
    for module, name, value in facts:
        with monkeypatch.context() as patch:
            patch.setattr(module, name, lambda value=value: value)
            check()
    with monkeypatch.context() as patch:
        patch.setattr(np, "__version__", "9")
        check()
    check()
    assert len(schedulings) == 2 + len(edits) + len(settings) + len(facts)


def test_an_edit_to_the_compiler_ends_its_plans(schedulings, monkeypatch, tmp_path):
    (folder := tmp_path / "source").mkdir()
    (file := folder / "pass.py").write_text("old")
    monkeypatch.setattr(sources, "FOLDERS", [str(folder)])
    monkeypatch.setattr(sources, "imported", sources.state())
    check()
    before = file.stat()
    file.write_text("new")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    check(steps=2)  # by a process that may have parts of both, and so keeps nothing
    check(steps=2)
    monkeypatch.setattr(sources, "imported", sources.state())
    check()
    check()
    assert len(schedulings) == 4


def test_a_stored_plan_has_this_program_s_lines_and_callbacks(schedulings, fusing):
    def first(x, k):
        return lt.callback(np.sort, x, x)[k]

    def second(x, k):
        return lt.callback(np.cumsum, x, x)[k]  # here

    x = np.array([3.0, 1, 2])
    assert lt.jit(first, backend=fusing)(x, 1) == 2
    function = lt.jit(second, backend=fusing)
    assert function(x, 1) == 4
    with pytest.raises(IndexError) as caught:
        function(x, 3)
    assert_names_line(caught.value, second)
    assert len(schedulings) == 1
    assert f":{second.__code__.co_firstlineno + 1}" in str(function.explain(x, 1))


def test_a_routine_that_hides_what_it_computes_has_no_stored_plan(schedulings):
    @dataclasses.dataclass(frozen=True)
    class Applied(library.Routine):
        name = "applied"
        function: object

        def run(self, xp, x):
            return [self.function(x)]

        def inline(self, operands, must):
            return [self.function(Tensor(operands[0]))._node]

    for function in np.exp, np.sqrt:
        applied = lt.jit(lambda x, f=function: library.call(Applied(f), [x], [x._node.type])[0])
        assert_close(applied(np.full(3, 4.0)), function(np.full(3, 4.0)))


def test_a_warm_process_imports_no_scheduler(tmp_path):
    script = """
import sys, numpy as np, lazytensor as lt
assert sys.modules["codegen.sources"].imported  # before any file can have changed
print(lt.jit(lambda x: (x * x).sum())(np.arange(4)), "codegen.schedule" in sys.modules)
"""
    settings = {"LAZYTENSOR_CACHE_DIR": str(tmp_path), "LAZYTENSOR_VERIFY": ""}
    assert [run_python(script, **settings).strip() for _ in range(2)] == ["14 True", "14 False"]


def test_like_kernels_share_a_function():
    def smoothed(xp, x):
        for name in "a" * 30:
            x = (x + xp.roll(x, len(name), 0)) / x.sum()
        return x

    function, x = lt.jit(lambda x: smoothed(lt, x), backend="cpu"), uniform((50, 40)) + 2
    assert_close(function(x), smoothed(np, x))
    explanation = function.explain(x)
    assert (
        len(re.findall(r"void k\d+\(.*{", explanation.source))
        < 8
        < explanation.kernels_per_iteration
    )


@pytest.mark.one_in(2)
@pytest.mark.parametrize("largest_fixed", ["", "32"])
def test_a_long_source_is_compiled_in_parts(largest_fixed, executables, monkeypatch, tmp_path):
    def varied(xp, x):
        for k in list(range(1, 25)):
            x = xp.roll(x, k, 1) / abs(x).max() - x.mean(axis=0) * k
        return x

    monkeypatch.setenv("LAZYTENSOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("LAZYTENSOR_LARGEST_FIXED", largest_fixed)
    monkeypatch.setattr(machine, "own_cores", lambda: 3)
    x = uniform((50, 70))
    assert_close(lt.jit(lambda x: varied(lt, x), backend="cpu")(x), varied(np, x))
    assert executables[-1].launch.unit.parts > 2


LISTS = {
    "ring": lambda y, n: [(y[(k + 1) % n] - y[k - 2]) * y[k - 1] - y[k] + 8 for k in range(n)],
    "ends": lambda y, n: [-y[0], *(y[k - 1] / (k + 1) - y[k] ** 2 for k in range(1, n)), y.max()],
    "pairs": lambda y, n: [x for k in range(n) for x in (y[k * 7 % n] * y[0], k - abs(y[k]))],
    "matrix": lambda y, n: [y.reshape(4, -1).T[k // 4, k % 4] * (k % 3 > 0) for k in range(n)],
}


@pytest.mark.parametrize("name", LISTS)
def test_a_long_list_of_like_scalars_is_one_array_expression(name, backend):
    y, listed = uniform(120), LISTS[name]
    function = lt.jit(lambda y: lt.stack(listed(y, len(y))), backend=backend)
    assert_same(function(y), np.array(listed(y, len(y))))
    assert len(list(nested_nodes([lt.stack(listed(lt.tensor("y", (120,)), 120))._node]))) < 60
    gradient = lt.jit(lt.grad(lambda y: function(y).sum()), backend=backend)(y)
    steps = (np.sum(listed(y + d, 120)) - np.sum(listed(y - d, 120)) for d in 1e-6 * np.eye(120))
    np.testing.assert_allclose(gradient, np.fromiter(steps, float) / 2e-6, atol=1e-4)


def test_a_huge_angle_is_found_behind_those_that_cannot_be():
    def nested(xp, x):
        return xp.sin(xp.cos(x) * 3 + 1) + xp.sin(xp.cos(x) * 2.0**70)

    x = np.zeros(16)
    assert_close(lt.jit(lambda x: nested(lt, x), backend="cpu")(x), nested(np, x))


@pytest.mark.full
def test_the_source_does_not_depend_on_the_hashes_of_names(tmp_path):
    (tmp_path / "searching.py").write_text("""
def search(a, b, step=1.0):
    for _ in range(10):
        first, second, third = a * step, b + step, (a * b).sum() * step
        if third < 1:
            break
        step /= 2
    return first, second, third
""")
    script = f"""
import sys, numpy as np, lazytensor as lt
sys.path.append({str(tmp_path)!r})
from searching import search
print(lt.compile(search, backend="cpu").explain(*np.ones((2, 9))).source)
"""
    assert len({run_python(script, PYTHONHASHSEED=seed) for seed in "123"}) == 1
