"""Generated C is vectorised by gcc, and right under every compiler that we support."""

import importlib.util
import os
import random
import re
import shutil
import subprocess

import numpy as np
import pytest

import lazytensor as lt
from benchmarks.problems import NAMES, check_agreement, load
from codegen.backends.cpu import machine, native
from codegen.backends.cpu.routines import algebra, fourier, stacks
from codegen.backends.cpu.routines.native import source_of
from codegen.backends.toolchain import processor
from tests.conftest import sampled_on
from tests.helpers import (
    assert_close,
    assert_like_numpy,
    assert_same,
    assert_within_ulps,
    eager,
    integers,
    uniform,
)

PROGRAMS = {
    "functions": lambda a: [f(a) for f in (lt.exp, lt.log, lt.log1p, lt.expm1, lt.tanh)] + [a**a],
    "complex": lambda a: abs((a + 1j) * (2j - a) / (a + 3j)),
    "reductions": lambda a: (
        [lt.max(a, axis=k) for k in (0, 1, None)] + [lt.sum(a, axis=0), lt.argmin(a, axis=1)]
    ),
    "stencil edges": lambda a: lt.sum(a * (lt.pad(a[:, 1:], ((0, 0), (0, 1))) + lt.roll(a, 1, 1))),
    "colour": lambda a: a.reshape(-1, 3) / lt.linalg.norm(a.reshape(-1, 3), axis=1, keepdims=True),
    "choices in a row": lambda a: lt.sum(a - lt.clip(a, -a[0, 0], a[0, 0]) + lt.sign(a + 1)),
    "stored mask": lambda a: lt.sum(a * lt.asarray(np.indices(a.shape)[1] % 3 == 0)),
    "long integers": lambda a: a * (lt.floor(9 * a).astype("i8") + 1).astype(a.dtype),
    "short folds of booleans": lambda a: a * lt.all(lt.stack([a > 0, a < 0.5]), axis=0),
    "booleans of short rows": lambda a: lt.any(lt.exp(a[:, :60]) > 2, axis=1),
    "angles": lambda a: lt.sin(a) + lt.cos(2 * a),
}


def scalar_loops(source, folder):
    """The bodies of the long lane loops that gcc does not report as vectorised."""
    (folder / "unit.c").write_text(source)
    report = ["-fopt-info-vec-optimized", "-fno-tree-loop-distribute-patterns"]
    command = ["gcc", *native.flags(False), *native.GCC_FLAGS, *report, "-c", "unit.c"]
    log = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr
    vectorised = {int(line) for line in re.findall(r"unit.c:(\d+):\d+: optimized: loop", log)}
    loops = list(re.finditer(r"^( *)for \(i32 lane = 0; lane < (.*?);(?s:.*?)^\1}", source, re.M))
    assert loops
    for loop in loops:
        first = source.count("\n", 0, loop.start()) + 1
        lines = range(first - 1, first + loop[0].count("\n") + 1)
        is_short = loop[2].startswith("rest") or (loop[2].isdigit() and int(loop[2]) < 8)
        if not is_short and vectorised.isdisjoint(lines):
            yield loop[0]


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", PROGRAMS)
def test_gcc_vectorises_every_long_loop(name, dtype, tmp_path):
    version = subprocess.run("gcc --version", shell=True, capture_output=True, text=True).stdout
    if "Free Software" not in version or "avx2" not in processor():
        pytest.skip("reads gcc's report for AVX2 or later")
    source = lt.jit(PROGRAMS[name], backend="cpu").explain(np.empty((201, 333), dtype)).source
    # Only a block that holds a huge angle takes the scalar sine.
    assert not [loop for loop in scalar_loops(source, tmp_path) if "lt_sin_f" not in loop]


def test_a_huge_angle_among_ordinary_ones_is_still_right():
    def waves(xp, a):
        return xp.sin(a), xp.cos(a)

    a = uniform(50_000)
    a[[7, 30_000]] = 1e22, -1e300
    assert_within_ulps(lt.jit(lambda a: waves(lt, a), backend="cpu")(a), eager(waves, a), 4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
@pytest.mark.parametrize("channels", [2, 3, 4])
def test_interleaved_loads_under_a_condition_are_right(channels, dtype):
    """gcc 12 miscompiles them if they become masked loads."""

    def chosen(xp, a, mask):
        shifted = xp.pad(a[:, :-1], ((0, 0), (1, 0), (0, 0)))
        return shifted * 2, xp.where(mask[..., None], a, 0), xp.pad(a[:, ::-1, 0], 3)

    assert_like_numpy("cpu", chosen, integers((5, 70, channels), dtype), integers((5, 70)) > 4)


def _zig():
    wheel = importlib.util.find_spec("ziglang")
    return wheel and f"{os.path.dirname(wheel.origin)}/zig cc"


@pytest.mark.full
@pytest.mark.parametrize("compiler", ["clang", "zig"])
@pytest.mark.parametrize("name", NAMES)
def test_other_compilers_agree(name, compiler, monkeypatch):
    if not (command := _zig() if compiler == "zig" else shutil.which(compiler)):
        pytest.skip(f"{compiler} is not installed")
    monkeypatch.setenv("CC", command)
    monkeypatch.setenv("LAZYTENSOR_STRESS", "1")
    problem = load(name, "odd")
    check_agreement(problem.jit("cpu")(problem.state, problem.data), problem.eager())


@pytest.mark.full
@pytest.mark.parametrize("target", ["aarch64-linux-gnu", "aarch64-macos"])
def test_the_c_source_needs_neither_x86_nor_linux(target, tmp_path):
    if not (command := _zig()):
        pytest.skip("cross-compiles with ziglang")
    everything = lt.jit(lambda a: [f(a) for f in PROGRAMS.values()], backend="cpu")
    program = everything.explain(uniform((30, 30))).source
    single = np.dtype("f4")
    codes = (
        stacks.CALLS,
        algebra.product_code(single)[0],
        ("fourier.c", fourier.settings_for(single)),
    )
    routines = [source_of(*each) for each in codes]
    for source in program, native.runtime_source(native.pool_source()), *routines:
        (tmp_path / "unit.c").write_text(source)
        build = [*command.split(), "-target", target, "-c", "-w", "unit.c"]
        assert subprocess.run(build, cwd=tmp_path).returncode == 0


def test_a_huge_angle_that_all_elements_share_is_still_right():
    def weighted(xp, x, m):
        return (xp.sin(x)[:2, None] * xp.sin(m)).sum(0)

    assert_like_numpy("cpu", weighted, np.full(1000, 1e22), uniform((2, 50)), compare=assert_close)


@pytest.mark.parametrize("length", [6, 19, 1002])
def test_vector_code_rounds_every_operation(length, backend):
    """gcc 12 would fuse the first as a complex product, and drop the conversions of the rest."""

    def rounded(xp, p, q):
        turned = [xp.stack([x * 0.6 - y * 0.8, y * 0.6 + x * 0.8], 1) for x, y in (p.T, q.T)]
        narrowed = (p[:, 0] + 1j * p[:, 1]).astype("complex64").astype("complex128")
        return *turned, p[:, 0].copy() - p[:, 0].astype("float32"), narrowed

    assert_like_numpy(backend, rounded, uniform((length, 2)), uniform((length, 2), np.float32))


def test_shuffled_channels_are_right(backend):
    """gcc 12 would pick a shuffle that cannot cross 128 bits for one that must."""

    def differences(xp, q):
        return xp.stack([q[:, 0] - q[:, 2], q[:, 2] - q[:, 0], q[:, 2] - q[:, 2]], axis=1)

    assert_like_numpy(backend, differences, uniform((66, 3)))


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(k, marks=pytest.mark.full) for k in range(1, 40))]
)
def test_random_arithmetic_on_interleaved_channels_is_exact(seed):
    """Each channel computes alike, on other operands: what tempts a vectoriser most."""
    rng = random.Random(seed)
    channels, dtype = rng.choice([2, 3, 4]), rng.choice([np.float32, np.float64])

    def operand():
        column = f"{rng.choice('pq')}[:, {rng.randrange(channels)}]"
        return rng.choice([column] * 4 + [f"{column}[::-1]", f"xp.roll({column}, 1)"])

    def stacked(form):
        terms = (form.format(*(operand() for _ in range(4)), "-+"[k % 2]) for k in range(channels))
        return f"xp.stack([{', '.join(terms)}], axis=1)"

    forms = "{} - {}", "{0} * {1} {4} {2} * {3}", "xp.where({} > {}, {}, 0)", "{} / {} + {}"
    program = eval(f"lambda xp, p, q: [{', '.join(map(stacked, forms))}]")
    shape = rng.choice([7, 18, 70, 1002]), channels
    assert_like_numpy("cpu", program, uniform(shape, dtype), uniform(shape, dtype, seed=1))


def test_windows_made_with_arange_are_plain_loads(backend):
    def windows(xp, x):
        i, k = xp.arange(40), xp.arange(7)
        band = (2 * i[:, None] - 5 <= 9 * k) & (xp.minimum(i, 50)[:, None] > xp.maximum(k, -1))
        return xp.where(band, x[2 * i[:, None] + (6 - k)], 0), x[i - 3], i * 2**62 * 4 >= 0

    x = integers(90)
    assert_like_numpy(backend, windows, x)
    assert "gather" not in str(lt.jit(lambda x: windows(lt, x)[0], backend="cpu").explain(x))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_wide_stencil_has_an_interior_without_guards(axis):
    def stencil(xp, x):
        wide = xp.moveaxis(xp.pad(x, [(6, 6) if k == axis else (0, 0) for k in (0, 1)]), axis, 0)
        return xp.moveaxis(sum((k + 2) * wide[k : k + 300] for k in range(13)), 0, axis)

    x = integers((300, 300))
    assert_like_numpy("cpu", stencil, x)
    source = lt.jit(lambda x: stencil(lt, x), backend="cpu").explain(x).source
    loops = re.findall(r"^( *)for \(i32 lane((?s:.*?))^\1}", source, re.M)
    assert any(body.count("a0[") == 13 and "blend" not in body for _, body in loops)


def test_long_integers_convert_exactly_without_the_instruction(monkeypatch):
    monkeypatch.setattr(machine, "lacks_long_conversions", lambda: True)
    rng = np.random.default_rng(0)
    powers = 2 ** np.arange(64, dtype=np.uint64)
    ties = np.concatenate([powers + (powers >> k) * j for k in (24, 53) for j in (0, 1, 3)])
    noise = rng.integers(0, 2**64, 3000, np.uint64) >> rng.integers(0, 64, 3000, np.uint64)
    bits = np.concatenate([ties - 1, ties, ties + 1, noise])
    bits = np.concatenate([bits, -bits])
    reals = rng.uniform(-1, 1, 3000) * 2.0 ** rng.integers(-3, 63, 3000)
    reals = np.append(reals, [0.0, -0.0, -1, -(2.0**63), 2.0**32, -(2.0**32), 2.0**32 - 0.5])

    def casts(xp, unsigned, signed, reals):
        floats = [x.astype(kind) for x in (unsigned, signed) for kind in ("f4", "f8")]
        return *floats, reals.astype("i8"), reals.astype("f4").astype("i8")

    assert_like_numpy("cpu", casts, bits, bits.view(np.int64), reals)


def test_a_round_trip_through_integers_loses_the_sign_of_zero(backend):
    def trips(xp, *arrays):
        kinds = "i1", "i2", "i4", "i8"
        return [y.astype(k).astype(x.dtype) for x in arrays for y in (x, x[0]) for k in kinds]

    x = np.linspace(-0.9, 2.5, 37)
    assert_like_numpy(backend, trips, x, x.astype("f4"))


@pytest.mark.one_in(3)
@pytest.mark.parametrize("backend", sampled_on("cpu"))
@pytest.mark.parametrize("length", [4, 100])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
def test_truth_values_as_positions(dtype, length, backend):
    """gcc 12 would index with the vector mask, in which true is -1."""

    def lookups(xp, mask, x, table, rows):
        written = rows.copy()
        written[xp.arange(length), mask.astype("int32")] = 0
        return (
            *(table[bit.astype(kind)] for bit in (mask, x > 4) for kind in ("int32", "int64")),
            *(table[2 * mask.astype(int)], table[xp.where(mask, 1, 0)], written),
            xp.take(table, xp.minimum(x.astype("uint8") // 5, 1), mode="clip"),
        )

    x, table = integers(length, dtype), np.arange(1, 5).astype(dtype)
    arguments = np.arange(length) % 3 > 0, x, table, integers((length, 2), dtype)
    for k in range(len(lookups(np, *arguments))):  # apart, so that each is a vector loop
        assert_like_numpy(backend, lambda xp, *a, k=k: lookups(xp, *a)[k], *arguments)


@pytest.mark.parametrize("dtype", ["int16", "float32", "float64"])
def test_truth_values_as_positions_in_lanes(dtype, backend):
    def climb(x, table):
        return lt.while_loop(lambda y: y < 20, lambda y: y + table[(y > 9).astype(int)], x)

    xs, table = integers(100, dtype), np.arange(1, 300).astype(dtype)
    climbed = lt.jit(lt.vmap(climb, (0, None)), backend=backend)(xs, table)
    assert_same(climbed, np.full(100, 20, dtype))
