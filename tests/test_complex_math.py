"""Complex functions against NumPy, and against mpmath where the two differ by more than 4 ulp.

NumPy is itself further than that from the truth in places: log1p near zero, powers, sign and log1p
where the modulus is out of range, and occasionally the inverse functions and tangents.
"""

import mpmath
import numpy as np
import pytest

import lazytensor as lt
from codegen.backends.numpy.runtime import NumpyExecutable
from codegen.graph import primitives as prim
from codegen.graph.elementwise import ELEMENTWISE
from codegen.graph.node import Graph, Type
from codegen.graph.optimise.complex_math import COMPLEX
from codegen.graph.optimise.complex_pairs import split_complex
from tests.conftest import sampled_on
from tests.helpers import IS_OLD_NUMPY

ULPS = 4
CIRCULAR = ["sin", "cos", "tan", "sinh", "cosh", "tanh"]
TRUTH = {
    **{name: getattr(mpmath, name) for name in ["sign", "sqrt", "exp", "expm1", *CIRCULAR]},
    **{name: getattr(mpmath, name) for name in ["log", "log10", "log1p"]},
    **{f"arc{name}": getattr(mpmath, f"a{name}") for name in CIRCULAR},
    "log2": lambda z: mpmath.log(z, 2),
    # NumPy rounds the product, and so do we.
    "exp2": None,
}
EXACT = [
    *("divide", "rint", "isnan", "isinf", "isfinite", "equal", "not_equal", "less", "less_equal"),
    *("greater", "greater_equal", "maximum", "minimum", "fmax", "fmin"),
]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(params=["complex64", "complex128"])
def dtype(request):
    return np.dtype(request.param)


def parts(z):
    return z.view(z.real.dtype).reshape(-1, 2)


def from_parts(re, im, dtype):
    return np.stack([re, im], axis=-1).astype(np.finfo(dtype).dtype).view(dtype).ravel()


def pairs(a, b):
    return [each.ravel() for each in np.meshgrid(a, b)]


def grid(values, dtype):
    signed = [*values, *(-value for value in values), np.nan]
    return from_parts(*pairs(signed, signed), dtype)


def specials(dtype):
    return grid([0.0, 0.5, 1.0, 2.0, np.inf], dtype)


def extremes(dtype):
    info = np.finfo(dtype)
    overflow = np.log(info.max)
    small = [0.0, info.smallest_subnormal, info.tiny, np.sqrt(info.tiny), info.eps]
    large = [overflow + 0.25, 2 * overflow, 4 * overflow, np.sqrt(info.max), info.max, np.inf]
    return grid([*small, 0.5, 1 - info.epsneg, 1.0, 1 + info.eps, np.pi / 2, 4.0, *large], dtype)


def samples(dtype, count, seed=0):
    """`count` points from each region in which some formula is delicate."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)

    def spread(low, high):
        return rng.choice([-1, 1], count) * 2 ** rng.uniform(low, high, count)

    def turn():
        return np.exp(1j * rng.uniform(-np.pi, np.pi, count))

    whole = info.minexp - info.nmant, info.maxexp - 0.01
    edge = np.log(float(info.max)) + rng.uniform(-2, 1, count)
    regions = [
        spread(-3, 3) * turn(),
        spread(-30, 30) + 1j * spread(-30, 30),
        spread(*whole) * turn(),
        spread(*whole) + 1j * spread(*whole),
        (1 + spread(-info.nmant, -1)) * turn(),
        rng.choice([1, -1, 1j, -1j], count) + spread(-info.nmant, 0) * turn(),
        rng.choice([1, 1j], count)
        * (rng.integers(-9, 9, count) * np.pi / 2 + spread(-30, 0) * turn()),
        rng.choice([1, -1, 1j, -1j], count) * (edge + 1j * spread(-8, 3)),
    ]
    return np.concatenate(regions).astype(dtype)


def split_graph(name, *arrays):
    inputs = [prim.placeholder(Type(z.shape, z.dtype)) for z in arrays]
    return split_complex(Graph.closing(inputs, [prim.elementwise(name, *inputs)]))


def formula(name, *arrays):
    """The formula's result when NumPy computes its real operations."""
    (result,) = NumpyExecutable(split_graph(name, *arrays)).run([parts(z) for z in arrays])
    return result if result.dtype == bool else result.view(arrays[0].dtype).ravel()


def identical(got, want):
    """For each part, whether it has the same value and sign, or is NaN in both."""
    got, want = parts(got), parts(want)
    same = (got == want) & (np.signbit(got) == np.signbit(want))
    return same | (np.isnan(got) & np.isnan(want))


def ulps(got, want):
    """The distance in ulp of the modulus. A wrong NaN, infinity or sign of zero is infinite."""
    same, got, want = identical(got, want), parts(got), parts(want)
    info = np.finfo(want.dtype)
    modulus = np.hypot(*np.where(np.isfinite(want), want, 0).T)
    ulp = np.spacing(np.minimum(modulus, info.max * 0.75)).astype(float)
    gap = np.where(same, 0, np.abs(got.astype(float) - want))
    gap[~same & ~(gap > 0)] = np.inf
    return np.hypot(*(gap.T / ulp))


def truth(function, *zs):
    """The correctly rounded value. A zero part is nudged to its side of any branch cut."""
    if function is None or not np.isfinite(zs).all():
        return np.nan
    exponent = max(abs(int(np.frexp(part)[1])) for z in zs for part in (z.real, z.imag))
    with mpmath.workprec(400 + 3 * exponent):
        nudge = mpmath.ldexp(1, -150 - exponent)
        points = (
            mpmath.mpc(*(float(x) or nudge * float(np.copysign(1, x)) for x in (z.real, z.imag)))
            for z in zs
        )
        return complex(function(*points))


def has_oracle(name, z):
    return ~(np.isnan(z) & (IS_OLD_NUMPY and name in ("arcsin", "arcsinh", "arccosh")))


def errors(name, got, *arrays, function=None):
    """Ulp from NumPy or, where that is too many, from the truth if it is nearer."""
    want = getattr(np, name)(*arrays)
    error = ulps(got, want)
    has_wrong_zero = ((parts(got) == parts(want)) & ~identical(got, want)).any(axis=1)
    (far,) = np.nonzero((error > ULPS) & np.isfinite(arrays).all(axis=0) & ~has_wrong_zero)
    if far.size and (function := function or TRUTH[name]):
        true = np.array([truth(function, *(z[k] for z in arrays)) for k in far], got.dtype)
        # mpmath has no signed zeros, so NumPy alone judges those.
        error[far] = np.minimum(error[far], ulps(got[far] + 0, true + 0))
    return error


def assert_accurate(name, got, *arrays, function=None, bound=ULPS):
    error = errors(name, got, *arrays, function=function)
    (bad,) = np.nonzero(~(error <= bound) & has_oracle(name, arrays[0]))
    want = getattr(np, name)(*arrays)
    cases = [f"{[z[k] for z in arrays]}: {got[k]}, not {want[k]} ({error[k]})" for k in bad[:8]]
    assert not bad.size, "\n".join([f"{name} is wrong at {bad.size} points", *cases])


def assert_exact(name, got, *arrays):
    want = getattr(np, name)(*arrays)
    assert got.dtype == want.dtype
    same = got == want if want.dtype == bool else identical(got, want).all(axis=1)
    assert same.all(), (name, [z[~same][:8] for z in (*arrays, got, want)])


def assert_accurate_power(got, a, b):
    """In complex128 the rounding of b log a is amplified by its size, in NumPy as here."""
    size = np.nan_to_num(abs(b * np.log(a)), nan=0, posinf=0)
    bound = ULPS * np.maximum(size, 1) if a.dtype == np.complex128 else ULPS
    assert_accurate("power", got, a, b, function=mpmath.power, bound=bound)


def test_table_has_every_operation_that_numpy_defines_on_complex_values():
    ufuncs = {name: getattr(np, name, None) for name in ELEMENTWISE}
    defined = {
        name
        for name, ufunc in ufuncs.items()
        if isinstance(ufunc, np.ufunc) and any(types.startswith("D") for types in ufunc.types)
    }
    assert set(COMPLEX) == defined


@pytest.mark.parametrize("name", TRUTH)
def test_special_values_and_branch_cuts_are_numpys(name, dtype):
    z = specials(dtype)
    got, want = formula(name, z), getattr(np, name)(z)
    is_special = (parts(want) == 0) | ~np.isfinite(parts(want))
    assert identical(got, want)[is_special & has_oracle(name, z)[:, None]].all()
    assert_accurate(name, got, z)


@pytest.mark.parametrize("name", TRUTH)
def test_extreme_arguments_neither_overflow_nor_underflow(name, dtype):
    z = extremes(dtype)
    assert_accurate(name, formula(name, z), z)


@pytest.mark.parametrize("count", [500, pytest.param(20_000, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", TRUTH)
def test_functions_are_within_4_ulp_of_the_modulus(name, dtype, count):
    z = samples(dtype, count)
    assert_accurate(name, formula(name, z), z)


@pytest.mark.parametrize("name", EXACT)
def test_division_rounding_and_comparisons_are_exactly_numpys(name, dtype):
    a, b = pairs(extremes(dtype)[::5], specials(dtype))
    first = np.concatenate([a, b, samples(dtype, 500)])
    second = np.concatenate([b, a, samples(dtype, 500, seed=1)])
    arrays = (first, second)[: getattr(np, name).nin]
    assert_exact(name, formula(name, *arrays), *arrays)


def test_small_integer_powers_are_exactly_numpys(dtype):
    bases = np.concatenate([specials(dtype), samples(dtype, 20)])
    a, b = pairs(bases, np.arange(-99, 100).astype(dtype))
    assert_exact("power", formula("power", a, b), a, b)


def test_powers_of_special_values_are_numpys(dtype):
    a, b = pairs(specials(dtype), specials(dtype))
    assert_accurate_power(formula("power", a, b), a, b)


def test_general_powers_are_as_accurate_as_their_condition_allows(dtype):
    rng = np.random.default_rng(2)
    a = samples(dtype, 100)
    b = from_parts(rng.normal(size=a.size), rng.normal(size=a.size) * (a.real > 0), dtype)
    assert_accurate_power(formula("power", a, b), a, b)


@pytest.mark.parametrize("name", ["divide", "sign", "sqrt", "exp"])
def test_inner_loop_functions_stay_in_single_precision(name):
    graph = split_graph(name, *[np.zeros(3, "complex64")] * getattr(np, name).nin)
    assert {node.dtype.name for node in graph.nodes()} == {"float32", "bool"}


@pytest.mark.parametrize("backend", sampled_on("cuda-sim"))
@pytest.mark.parametrize(
    "dtype", [np.dtype("c8"), pytest.param(np.dtype("c16"), marks=pytest.mark.full)]
)
def test_compiled_functions_agree_with_numpy(backend, dtype):
    z = np.concatenate([extremes(dtype), samples(dtype, 100, seed=3)])
    a, b = pairs(specials(dtype), specials(dtype)[::3])

    def everything(z, a, b):
        functions = {name: getattr(lt, name)(z) for name in TRUTH}
        exact = {name: getattr(lt, name)(*(a, b)[: getattr(np, name).nin]) for name in EXACT}
        return functions, exact, lt.power(a, b)

    functions, exact, power = lt.jit(everything, backend=backend)(z, a, b)
    for name, got in functions.items():
        assert_accurate(name, got, z)
    for name, got in exact.items():
        assert_exact(name, got, *(a, b)[: getattr(np, name).nin])
    assert_accurate_power(power, a, b)
