"""Grids, polynomials, exact arithmetic, cells and applied functions, each beside NumPy's."""

import warnings

import numpy as np
import pytest

import lazytensor as lt
from tests.conftest import compiled_only_in_full
from tests.helpers import assert_close, assert_like_numpy, assert_same, eager, integers, uniform

X, M, K = uniform(12), uniform((3, 4), seed=1), integers((2, 3, 4), np.int32, seed=2)


def grids(xp, x, m, k, a):
    return [
        *(xp.mgrid[a : x[0] : 5j], xp.mgrid[0:3, a:2:4j], xp.mgrid[:2, 1:7:2], xp.mgrid[a:1:1j]),
        *(xp.ogrid[x[1] : 1 : 3j, 0:1:0.3], xp.ogrid[len(x) : 2 : -3], xp.mgrid[a:1:0j, :2]),
        xp.mgrid[x.astype("f4")[0] : 1 : 3j, :2],
        *(xp.r_[a, x, 1:4, 0:a:3j, [1, 2]], xp.r_[k[0, 0], 7], xp.r_[x.astype("f4"), a], xp.r_[a]),
        *(xp.r_[m, m], xp.r_["-1", m, m], xp.r_["0,2", x, x], xp.r_["1,2,0", x, 0:12]),
        *(
            xp.r_["0,3,1", m, m],
            xp.r_["0,3,0", x, x],
            xp.r_["0,3,-2", m],
            xp.r_["0,3,0", :3, x[:3]],
        ),
        *(xp.c_[x, x], xp.c_[m, m[:, 0], 0:3], xp.c_[a, 1], xp.c_[k, k], xp.r_[x > 0, True]),
    ]


def polynomials(xp, x, m, k, a):
    y, p = xp.sin(x), k[0, 0]
    return [
        *(xp.polyadd(x, p), xp.polysub(p, x[:2]), xp.polyadd(a, p), xp.polyder(p), xp.poly(p)),
        *(xp.polyder(x, 3), xp.polyder(p, 6), xp.polyint(p), xp.polyint(x, 2, [a, 1])),
        *(xp.polyint(x.astype("f4"), 3, 2), xp.poly(x.astype("f4")[:3]), xp.polyfit(x, y, 2)),
        xp.polyfit(x, xp.c_[y, x * x], 2, w=x + 2, cov=True),
        xp.polyfit(x, y, 1, cov="unscaled"),
        xp.polyfit(xp.arange(4), p, 1, full=True),
    ]


def cells(xp, x, m, k, a):
    y, f = xp.cos(7 * x), x.astype("f4")
    return [
        *(xp.histogram2d(x, y), xp.histogram2d(f, f * f, (2, 3)), xp.histogram2d(x[:0], y[:0], 2)),
        xp.histogram2d(x, y, [-1, 0, 0.1, 0.5], weights=x + 2, density=True),
        xp.histogram2d(f, xp.where(x > 0.5, xp.nan, f), [2, [0, 1]], [[-a, a], None]),
        *(xp.histogramdd(k.reshape(8, 3), (2, 3, 4), density=True), xp.histogramdd(x * 0, 3)),
        xp.histogram_bin_edges(m, 4),
    ]


def bends(line, gain, shift=0):
    out = np.zeros(2)
    out[0] = gain * line.max() + shift
    if line[0] > 0:
        out[1] = line.sum()
    return out


def applied(xp, x, m, k, a):
    return [
        xp.piecewise(m, [m < 0, m > 0.5], [lambda t: -t * a, np.sqrt, 7]),
        xp.piecewise(x, [x < 0.3, x < 0], [a, lambda t, s: t - s * t.mean()], 2),
        xp.piecewise(k, [k > 4], [lambda t: t / 2]),
        xp.piecewise(x[0], [x[0] < 0, x[0] >= 0], [-1, lambda t: t * t]),
        *(xp.apply_along_axis(np.sort, 1, k), xp.apply_along_axis(np.sum, 0, x)),
        xp.apply_along_axis(lambda v: np.outer(v, v[:2]) * a, -2, k),
        xp.apply_along_axis(lambda v: (v[0], 1), 0, m),
        xp.apply_over_axes(np.sum, k, [0, -1]),
        xp.fromfunction(lambda i, j: i * a + j, (2, 3), dtype=int),
    ]


def others(xp, x, m, k, a):
    placed = m.copy()
    xp.place(placed, m > -0.3, [a, 2, 3])
    return [
        *(placed, xp.ediff1d(m), xp.ediff1d(k, 1, [2, 3]), xp.ediff1d(x[:0], a), xp.i0(9 * x)),
        *(
            xp.i0(k),
            xp.rollaxis(k, 2),
            xp.rollaxis(k, 0, 3),
            xp.rollaxis(k, -3, -1),
            xp.modf(9 * x),
        ),
        *(xp.sort_complex(m), xp.sort_complex(k.astype("i2")), xp.gcd.reduce(6 * k, 1)),
        *(xp.lcm.reduce(k[0, 0]), xp.gcd.outer(k[0, 0], k[1, 0]), xp.lcm(k, 6), xp.ldexp(a, k)),
        *(xp.frexp(k), xp.ldexp(x.astype("f4"), 3), xp.gcd(k[k > 2], 6).sum()),
    ]


GROUPS = [grids, polynomials, cells, applied, others]


@compiled_only_in_full
@pytest.mark.parametrize("group", GROUPS)
def test_plain_numpy_compiles(group, backend):
    compiled = lt.compile(lambda *args: group(np, *args), backend=backend, strict=True)
    for a in 0.75, 0.5:
        assert_close(compiled(X, M, K, a), eager(group, X, M, K, a))


@pytest.mark.parametrize("xp", [lt, np], ids=["lt", "np"])
@pytest.mark.parametrize("group", GROUPS)
def test_they_trace(group, xp):
    jitted = lt.jit(lambda *args: group(xp, *args), backend="numpy")
    assert_close(jitted(X, M, K, 0.75), eager(group, X, M, K, 0.75))


@pytest.mark.parametrize("group", GROUPS)
def test_they_take_deferred_tensors(group):
    results = group(lt, *map(lt.asarray, (X, M, K)), 0.75)
    assert_close(lt.evaluate(results, backend="numpy"), eager(group, X, M, K, 0.75))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_of_two_are_exact(backend, dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    powers = np.ldexp(dtype(1), np.arange(info.minexp - info.nmant, info.maxexp))
    ends = np.array([0, np.inf, np.nan, info.max], dtype)
    x = np.r_[powers, np.nextafter(powers, 0), np.nextafter(powers, np.inf), ends]
    x = np.r_[x, -x, powers * rng.uniform(1, 1.9, powers.size).astype(dtype)]
    wide = rng.integers(-3 * info.maxexp, 3 * info.maxexp, x.size)
    subnormal = info.minexp - np.frexp(x)[1] - rng.integers(0, info.nmant + 3, x.size)
    n = np.c_[wide, subnormal, np.full(x.size, -(2**63)), np.full(x.size, 2**63 - 1)].T
    assert_like_numpy(backend, lambda xp, x, n: (xp.frexp(x), xp.ldexp(x, n)), x, n)


@pytest.mark.parametrize(
    "dtype", ["i1", "i8", *(pytest.param(x, marks=pytest.mark.full) for x in ("u1", "i4", "u8"))]
)
def test_divisors_and_bits_wrap_as_numpy_s(backend, dtype):
    info = np.iinfo(dtype)
    drawn = np.random.default_rng(0).integers(info.min, info.max, 20, dtype)
    k = np.r_[drawn, drawn // 12 * 6, np.array([0, 1, 12, info.min, info.max], dtype)]
    assert_like_numpy(
        backend,
        lambda xp, k: (xp.gcd(k, k[:, None]), xp.lcm(k, k[:, None]), xp.bitwise_count(k)),
        k,
    )


def test_narrow_integers_overflow_where_numpy_s_do(backend):
    def f(xp, k, u):
        folds = xp.lcm.reduce(k), xp.lcm.accumulate(k), xp.lcm.reduce(k[:1])
        return *folds, xp.unwrap(u), xp.unwrap(k * 9), (u > 3) ** 2, (u > 3) ** 3, (u[0] > 3) ** 2

    k, u = np.array([7, 11, 13, 3, 5, 9, 4], "i1"), np.array([5, 1, 200, 3], "u1")
    assert_like_numpy(backend, f, k, u)


def test_derivatives_pass_through():
    def cost(x):
        root = lt.piecewise(x, [x > 0], [lt.sqrt, 0])
        return (root + lt.ldexp(x, lt.gcd(lt.arange(12), 4)) + lt.frexp(x)[0]).sum()

    root = np.where(X > 0, 0.5 / np.sqrt(abs(X)), 0)
    slope = root + 2.0 ** np.gcd(np.arange(12), 4) + 2.0 ** -np.frexp(X)[1]
    assert_close(lt.jit(lt.grad(cost), backend="numpy")(X), slope)


def test_each_line_takes_its_own_branch(backend):
    def function(m):
        return np.apply_along_axis(bends, 0, m, 2.0, shift=m[0, 0])

    assert_same(lt.compile(function, backend=backend, strict=True)(M), function(M))


@pytest.mark.parametrize(
    "call",
    [
        lambda xp, x: xp.gcd(x, 2),
        lambda xp, x: xp.ldexp(x, x),
        lambda xp, x: xp.frexp(x * 1j),
        lambda xp, x: xp.i0(x * 1j),
        lambda xp, x: xp.r_[x, "0"],
        lambda xp, x: xp.mgrid[3:0, :2],
        lambda xp, x: xp.polyfit(x, x[1:], 1),
        lambda xp, x: xp.polyfit(x, x, -1),
        lambda xp, x: xp.polyint(x, 3, [1, 2]),
        lambda xp, x: xp.piecewise(x, [x > 0], [1, 2, 3]),
        lambda xp, x: xp.apply_along_axis(xp.sum, 1, x.reshape(3, 4)[:0]),
        lambda xp, x: xp.histogram2d(x, x[1:]),
        lambda xp, x: xp.histogram2d(x, x * xp.nan),
        lambda xp, x: xp.ediff1d(x.astype(int), 0.5),
        lambda xp, x: (xp.place(x, x > 0, []), x),
        lambda xp, x: xp.rollaxis(x, 0, 2),
    ],
)
def test_what_numpy_refuses_is_refused(call):
    with pytest.raises((TypeError, ValueError)) as expected:
        eager(call, X)
    with warnings.catch_warnings(action="ignore"), pytest.raises(expected.type):
        lt.jit(lambda x: call(lt, x), backend="numpy")(X)


@pytest.mark.parametrize("at", [[0, 1, 2, 3, 4], [0, 1, 2, 4, 5], [0, 1, 1, 2, 3]])
@pytest.mark.parametrize("middle", [3, np.nan, np.inf])
def test_a_gradient_by_coordinates_has_numpys_gaps(at, middle):
    def slopes(xp, y, x):
        return [xp.gradient(y, h, edge_order=k) for h in (x, 0.5) for k in (1, 2)]

    assert_like_numpy("numpy", slopes, np.array([1, 2, middle, 9, 16.0]), np.array(at, float))


@pytest.mark.parametrize("dtype", ["i2", "f4", "f8"])
def test_the_dtype_of_q_decides_a_quantiles_position_and_dtype(dtype):
    def quantiles(xp, x, q):
        return [
            f(x, share, method=method)
            for f in (xp.quantile, xp.nanquantile, xp.percentile)
            for share in (1, [0, 1], q)
            for method in ("linear", "lower", "midpoint")
        ]

    x, q = np.arange(11, dtype=dtype), np.array([0.7, 0.9, 0.33], "f4")
    assert_like_numpy("numpy", quantiles, x, q, compare=assert_close)
