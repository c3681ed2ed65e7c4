"""The elementary functions of generated C: accuracy, special values and vectorisation."""

import ctypes
import platform
import re
import subprocess
from pathlib import Path

import mpmath
import numpy as np
import pytest

import lazytensor as lt
from codegen.backends import toolchain
from codegen.emit.text import paragraphs

TEMPLATES = (Path(toolchain.__file__).parent / "cpu" / "elementary.h").read_text(encoding="utf-8")
HEADER = "\n\n".join(paragraphs(TEMPLATES)) + "\n"
PRELUDE = (
    "".join(f"typedef __INT{n}_TYPE__ i{n}; typedef __UINT{n}_TYPE__ u{n};\n" for n in (32, 64))
    + "typedef float f32; typedef double f64;\n"
    + "#define LT_INLINE static inline __attribute__((always_inline))\n"
)
FLAGS = [
    *("-std=c11", "-O2", "-ftree-vectorize", "-fopenmp-simd"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
]
IS_X86 = platform.machine() in ("x86_64", "AMD64")
TYPES = {"f32": np.float32, "f64": np.float64}
PERIODIC = ["sin", "cos", "tan"]
UNARY = ["exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "tanh", *PERIODIC]
UNARY += ["atan", "asin", "acos", "sinh", "cosh", "asinh", "acosh", "atanh", "cbrt"]
BINARY = ["pow", "atan2"]
VECTORISED = [*(f"{name}_near" if name in PERIODIC else name for name in UNARY), *BINARY]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def unit(names):
    """The header, then one line for each function and type, holding a loop over it."""
    loops = (
        f"void {name}_{t}(i64 n, {t} *out, const {t} *x, const {t} *y) {{"
        f' _Pragma("omp simd") for (i64 i = 0; i < n; i++)'
        f" out[i] = lt_{name}_{t}(x[i]{', y[i]' if name in BINARY else ''}); }}\n"
        for name in names
        for t in TYPES
    )
    return PRELUDE + HEADER + "".join(loops)


@pytest.fixture(scope="module")
def library():
    limits = "".join(f"f64 near_limit_{t}(void) {{ return lt_near_limit_{t}; }}\n" for t in TYPES)
    target = ["-march=native", "-mprefer-vector-width=512"] if IS_X86 else []
    source = unit([*VECTORISED, *PERIODIC]) + limits
    return toolchain.find_compiler().load(source, [*FLAGS, *target, "-lm"])


@pytest.fixture(params=TYPES.values(), ids=TYPES)
def dtype(request):
    return request.param


def suffix(dtype):
    return f"f{np.finfo(dtype).bits}"


def evaluate(library, name, *operands):
    operands = [np.ascontiguousarray(a) for a in np.broadcast_arrays(*operands)]
    out = np.empty_like(operands[0])
    pointers = [ctypes.c_void_p(a.ctypes.data) for a in (out, operands[0], operands[-1])]
    getattr(library, f"{name}_{suffix(out.dtype)}")(ctypes.c_int64(out.size), *pointers)
    return out


def reference(name, *operands):
    """The C library's result in a wider type."""
    dtype = operands[0].dtype
    wide = np.float64 if dtype == np.float32 else np.longdouble
    if np.finfo(wide).nmant <= np.finfo(dtype).nmant:
        pytest.skip("long double is no wider than double here")
    name = re.sub(r"^a", "arc", name.removesuffix("_near"))
    function = getattr(np, "power" if name == "pow" else name)
    return function(*(a.astype(wide) for a in operands))


def ulps(got, true):
    """Errors in last places; infinite for a wrong sign, NaN or infinity."""
    info, rounded = np.finfo(got.dtype), true.astype(got.dtype)
    _, exponent = np.frexp(np.maximum(abs(true), info.tiny))
    error = np.ldexp(abs(got - true), info.nmant + 1 - exponent)
    error[np.isinf(got) & (got == rounded)] = 0
    error[np.isnan(error) | (np.signbit(got) != np.signbit(true))] = np.inf
    error[np.isnan(got) & np.isnan(true)] = 0
    return error


def assert_accurate(library, name, *operands, bound=2.0):
    error = ulps(evaluate(library, name, *operands), reference(name, *operands))
    worst = error.argmax()
    assert error[worst] <= bound, f"{name}{tuple(a[worst] for a in operands)}"


def assert_identical(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)
    np.testing.assert_array_equal(*(np.signbit(a[~np.isnan(a)]) for a in (got, expected)))


def any_bits(rng, dtype, n):
    return np.frombuffer(rng.bytes(n * np.dtype(dtype).itemsize), dtype)


def neighbours(x, reach):
    bits = x.view(f"i{x.itemsize}")
    return (bits[:, None] + np.arange(-reach, reach + 1, dtype=bits.dtype)).view(x.dtype).ravel()


def samples(dtype, n=10_000, seed=0):
    """Every magnitude, the ranges where each function varies, and the edges of those ranges."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    ends = np.array([info.smallest_subnormal, info.tiny, info.eps, info.max], np.float64)
    edges = np.r_[0, 0.5, 0.55, 0.5**0.5, 1, 2**0.5, 2, 2**28, np.log(ends[-1]) + np.log(2)]
    edges = np.r_[edges, ends, np.log(ends), np.log2(ends)].astype(dtype)
    parts = [
        any_bits(rng, dtype, n),
        *(rng.uniform(-width, width, n) for width in (1, 3, 25, 1.3 * info.maxexp)),
        rng.choice([-1, 1], n) * 2 ** rng.uniform(-60, 45, n),
        rng.choice([-1, 1], n) + rng.normal(size=n) * 2 ** rng.uniform(-info.nmant, 0, n),
        info.tiny * 2 ** rng.uniform(-info.nmant, 1, n),
        neighbours(np.r_[edges, -edges], 50),
    ]
    return np.concatenate(parts, dtype=dtype)


def power_samples(dtype, n=10_000, seed=0):
    """Bases of every kind, with exponents that spread the results over the whole range."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    x = samples(dtype, n, seed)
    y = rng.uniform(info.minexp - info.nmant - 3, info.maxexp + 3, x.size) / np.log2(abs(x))
    y = np.where(x < 0, np.rint(y), y).astype(dtype)
    return np.r_[x, x], np.r_[y, rng.permutation(x)]


@pytest.mark.parametrize("name", UNARY)
def test_functions_are_accurate_everywhere(library, name, dtype):
    bound = 2.5 if (name, dtype) == ("tanh", np.float32) else 2.0
    assert_accurate(library, name, samples(dtype), bound=bound)


def test_pow_is_accurate_everywhere(library, dtype):
    assert_accurate(library, "pow", *power_samples(dtype))


def test_atan2_is_accurate_everywhere(library, dtype):
    x, rng = samples(dtype), np.random.default_rng(1)
    for y in (rng.permutation(x), x * rng.uniform(-3, 3, x.size).astype(dtype)):
        assert_accurate(library, "atan2", y, x)


@pytest.mark.parametrize("name", ["sin_near", "cos_near", "tan_near"])
def test_near_functions_hold_to_their_limit_even_beside_their_zeros(library, name, dtype):
    read_limit = getattr(library, f"near_limit_{suffix(dtype)}")
    read_limit.restype = ctypes.c_double
    limit, rng = read_limit(), np.random.default_rng(1)
    quarters = np.rint((limit / 2) ** rng.random(10_000))
    zeros = neighbours((quarters * (np.pi / 2)).astype(dtype), 1)
    x = np.r_[zeros, rng.uniform(-limit, limit, 10_000), limit, np.inf, -np.inf, np.nan]
    assert_accurate(library, name, x.astype(dtype))


@pytest.mark.parametrize("name", PERIODIC)
def test_huge_angles_agree_with_mpmath(library, name, dtype):
    x = np.array([1e7, -1e13, 1e22, 1e30, min(1e300, float(np.finfo(dtype).max))], dtype)
    with mpmath.workprec(100):
        true = np.array([float(getattr(mpmath, name)(float(angle))) for angle in x])
    assert ulps(evaluate(library, name, x), true).max() <= 1


def test_compiled_tan_notices_a_huge_angle_among_ordinary_ones(dtype):
    x = np.linspace(-9, 9, 40_000, dtype=dtype)
    x[[7, 30_000]] = 1e22, -1e30
    assert ulps(np.asarray(lt.jit(lambda x: np.tan(x))(x)), reference("tan", x)).max() <= 2


@pytest.mark.parametrize("name", UNARY)
def test_special_values_follow_c99(library, name, dtype):
    x = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan], dtype)
    if name.startswith("log"):
        x = np.append(x, np.array([-1, -2, -np.finfo(dtype).max], dtype))
    if name in ("asin", "acos", "acosh", "atanh"):
        x = np.append(x, np.array([1, -1, -2, -np.finfo(dtype).max], dtype))
    # Repeated, so that both the vector body and the scalar remainder see them.
    x = np.tile(x, 15)
    assert_identical(evaluate(library, name, x), reference(name, x).astype(dtype))


def test_special_powers_follow_c99(library, dtype):
    info = np.finfo(dtype)
    last_odd = 2 ** (info.nmant + 1) - 1
    values = [0, info.smallest_subnormal, 0.5, 1, 1.5, 2, 3, last_odd, last_odd + 1, info.max]
    values = np.array([*values, np.inf, np.nan], dtype)
    x, y = (a.ravel() for a in np.meshgrid(np.r_[values, -values], np.r_[values, -values]))
    assert_accurate(library, "pow", x, y)
    special = np.isin(abs(x), [0, 1]) | (y == 0) | ~np.isfinite(x) | ~np.isfinite(y)
    x, y = x[special], y[special]
    assert_identical(evaluate(library, "pow", x, y), reference("pow", x, y).astype(dtype))


def test_special_angles_follow_c99(library, dtype):
    info = np.finfo(dtype)
    values = np.r_[0, info.smallest_subnormal * np.arange(1, 8), 1, info.max, np.inf, np.nan]
    values = np.r_[values, -values].astype(dtype)
    y, x = (a.ravel() for a in np.meshgrid(values, values))
    assert_accurate(library, "atan2", y, x)
    special = (x == 0) | (y == 0) | (abs(x) == abs(y)) | ~np.isfinite(x) | ~np.isfinite(y)
    y, x = y[special], x[special]
    assert_identical(evaluate(library, "atan2", y, x), reference("atan2", y, x).astype(dtype))


def test_roots_of_cubes_are_exact(library, dtype):
    reach = int(2 ** (np.finfo(dtype).nmant / 3))
    roots = np.outer(np.arange(-reach, reach + 1), [2.0**-45, 1, 2.0**30])
    assert_identical(evaluate(library, "cbrt", (roots**3).astype(dtype)), roots.astype(dtype))


def test_powers_of_two_are_exact(library, dtype):
    info = np.finfo(dtype)
    whole = np.arange(info.minexp - info.nmant, info.maxexp)
    k, powers = whole.astype(dtype), np.ldexp(dtype(1), whole)
    assert_identical(evaluate(library, "exp2", k), powers)
    assert_identical(evaluate(library, "pow", dtype(2), k), powers)
    assert_identical(evaluate(library, "log2", powers), k)


def test_log10_of_a_power_of_ten_is_exact(library, dtype):
    reach = int(-np.log10(np.finfo(dtype).tiny))
    k = np.arange(-reach, reach + 1)
    powers = np.array([float(f"1e{n}") for n in k], dtype)
    assert_identical(evaluate(library, "log10", powers), k.astype(dtype))


def test_representable_powers_are_exact(library, dtype):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    cases = [(b, n, b**n) for b in range(-999, 1000) for n in range(54) if abs(b**n) <= limit]
    cases += [(10, n, float(10**n)) for n in range(23) if 5**n <= limit]
    cases += [(b * b, 0.5, b) for b in range(1000)]
    x, y, expected = np.array(cases, dtype).T
    assert_identical(evaluate(library, "pow", x, y), expected)


def test_first_power_is_the_identity(library, dtype):
    x = samples(dtype)
    assert_identical(evaluate(library, "pow", x, dtype(1)), x)


def test_tanh_saturates_at_exactly_one(library, dtype):
    x = np.linspace(5, 40, 100_000, dtype=dtype)
    y = evaluate(library, "tanh", x)
    assert (np.diff(y) >= 0).all()
    assert (y[x > 20] == 1).all()


@pytest.mark.one_in(2)
@pytest.mark.skipif(not IS_X86, reason="the targets are x86's")
@pytest.mark.parametrize("target", ["haswell", "skylake-avx512"])
def test_loops_vectorise(target, tmp_path):
    compiler, source = toolchain.find_compiler(), unit(VECTORISED)
    if compiler.is_zig:
        pytest.skip("zig cc prints no vectorisation report")
    version = subprocess.run([*compiler.command, "--version"], capture_output=True, text=True)
    report = "-Rpass=loop-vectorize" if "clang" in version.stdout else "-fopt-info-vec-optimized"
    (tmp_path / "unit.c").write_text(source, encoding="utf-8")
    command = [*compiler.command, *FLAGS, f"-march={target}", report, "-S", "unit.c"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    reported = re.findall(r"unit\.c:(\d+):.*(?:loop vectorized|vectorized loop)", log)
    lines = source.splitlines()
    vectorised = {re.search(r"\w+(?=\()", lines[int(n) - 1])[0] for n in reported}
    assert vectorised == {f"{name}_{t}" for name in VECTORISED for t in TYPES}


def test_each_paragraph_defines_one_name_from_earlier_ones():
    defined = set()
    for paragraph in HEADER.split("\n\n")[1:]:
        code = re.sub(r"//.*", "", paragraph)
        name, *used = re.findall(r"\blt_\w+", code)
        assert len(re.findall(r"^[^\s}]", code, re.MULTILINE)) == 1, name
        assert name not in defined
        assert set(used) <= defined, name
        defined.add(name)
