"""Every term has the value of its formula, and a prox and a gradient that belong to that value."""

import functools

import numpy as np
import pytest
import scipy.special
from scipy import sparse

import lazytensor as lt
from lazytensor import loss, prox
from tests.conftest import compiled_only_in_full, sampled_on
from tests.helpers import assert_close, assert_names_line, uniform

SHAPE, TAU = (4, 6), 0.7
V, B, W = 2 * uniform(SHAPE), uniform(SHAPE, seed=1), abs(uniform(SHAPE, seed=2))
Z = V + 1j * uniform(SHAPE, seed=3)
COUNTS = np.arange(24).reshape(SHAPE) % 4
FFT = lt.linop.FFT(SHAPE)
norm = np.linalg.norm


def inside(holds):
    return 0.0 if np.all(holds) else np.inf


def total_variation(x):
    down, across = np.diff(x, axis=0, append=x[-1:]), np.diff(x, axis=1, append=x[:, -1:])
    return np.hypot(abs(down), abs(across)).sum()


def huber(r, delta):
    return scipy.special.huber(delta, abs(r)).sum()


# Each term, and its formula in NumPy.
ANY = {
    "L1": (prox.L1(W), lambda x: np.sum(W * abs(x))),
    "L0": (prox.L0(0.5), lambda x: 0.5 * np.count_nonzero(x)),
    "Ridge": (prox.Ridge(W[0]), lambda x: np.sum(W[0] * abs(x) ** 2) / 2),
    "ElasticNet": (prox.ElasticNet(0.5, 2), lambda x: np.sum(0.5 * abs(x) + abs(x) ** 2)),
    "L21": (prox.L21(4 * W[0]), lambda x: 4 * W[0] @ norm(x, axis=0)),
    "L21 of rows": (prox.L21(5 * W[:, 0], axis=1), lambda x: 5 * W[:, 0] @ norm(x, axis=1)),
    "Nuclear": (prox.Nuclear(3), lambda x: 3 * norm(x, "nuc")),
    "TV": (prox.TV(0.5, tol=1e-12), lambda x: 0.5 * total_variation(x)),
    "L2Ball": (prox.L2Ball(2, B), lambda x: inside(norm(x - B) <= 2 + 1e-12)),
    "L1Ball": (prox.L1Ball(5), lambda x: inside(abs(x).sum() <= 5 + 1e-12)),
    "multiple": (np.float64(3) * prox.L1(0.1), lambda x: 0.3 * abs(x).sum()),
    "LeastSquares": (loss.LeastSquares(None, B), lambda x: norm(x - B) ** 2 / 2),
    "mask": (loss.LeastSquares(lt.linop.Diagonal(W), B), lambda x: norm(W * x - B) ** 2 / 2),
    "Huber": (loss.Huber(None, B, 0.5), lambda x: huber(x - B, 0.5)),
}
REAL = ANY | {
    "NonNegative": (prox.NonNegative(), lambda x: inside(x >= 0)),
    "Box": (prox.Box(-W, 1), lambda x: inside((x >= -W) & (x <= 1))),
    "Simplex": (prox.Simplex(3), lambda x: inside((x >= 0) & (abs(x.sum() - 3) < 1e-12))),
    "simplices": (prox.Simplex(axis=0), lambda x: inside((x >= 0) & (abs(x.sum(0) - 1) < 1e-12))),
    "sum": (prox.NonNegative() + prox.L1(0.5), lambda x: inside(x >= 0) + 0.5 * x.sum()),
    "Poisson": (loss.Poisson(None, COUNTS, W), lambda x: scipy.special.kl_div(COUNTS, x + W).sum()),
    "Custom": (
        prox.Custom(lambda x, tau, c: x - tau * c, lambda x, c: lt.sum(c * x), args=(B,)),
        lambda x: np.sum(B * x),
    ),
}
COMPLEX = ANY | {"Fourier": (prox.L1(1) @ FFT, lambda x: abs(np.fft.fft2(x, norm="ortho")).sum())}


@functools.cache
def program_for(backend):
    def program(terms, v):
        points = {name: g.prox(v, TAU) for name, g in terms.items()}
        return {name: (x, terms[name](x), terms[name](v)) for name, x in points.items()}

    return lt.jit(program, backend=backend)


def proxes(terms, v, backend):
    return program_for(backend)({name: g for name, (g, _) in terms.items()}, v)


def check_optimality(terms, v, backend):
    """(v - x) / tau is a subgradient at x if and only if no other point does better."""
    found = proxes(terms, v, backend)
    nearby = [proxes(terms, v + 10.0**-k * v[::-1, ::-1], backend) for k in range(-1, 5)]
    for name, (x, value, at_v) in found.items():
        formula = terms[name][1]
        np.testing.assert_allclose([value, at_v], [formula(x), formula(v)], 1e-12, err_msg=name)
        # The proxes of other points serve as rivals that keep to any constraint.
        rivals = [other[name][0] for other in nearby]
        rivals += [x + e * uniform(SHAPE, seed=k) for k in range(9) for e in (1e-3, -1e-3)]
        rivals += [0.999 * x, 1.001 * x, v, 0 * x]
        best, *others = (TAU * formula(u) + norm(u - v) ** 2 / 2 for u in (x, *rivals))
        assert np.isfinite(best) and best <= min(others) + 1e-9, name


@pytest.mark.one_in(2)
@pytest.mark.parametrize(("terms", "v"), [(REAL, V), (COMPLEX, Z)], ids=["real", "complex"])
def test_every_prox_is_optimal_and_keeps_single_precision(terms, v):
    check_optimality(terms, v, "numpy")
    double, single = (
        proxes(terms, x, "numpy")
        for x in (v, v.astype(v.dtype.char.replace("d", "f").replace("D", "F")))
    )
    for name, (x, value, _) in single.items():
        assert (x.real.dtype, value.dtype) == (np.float32, np.float32), name
        np.testing.assert_allclose(x, double[name][0], atol=1e-3, err_msg=name)


@pytest.mark.full
@pytest.mark.parametrize(("terms", "v"), [(REAL, V), (COMPLEX, Z)], ids=["real", "complex"])
def test_every_prox_is_optimal_on_every_back_end(terms, v, backend):
    check_optimality(terms, v, backend)


@pytest.mark.parametrize("backend", sampled_on("numpy"))
@pytest.mark.parametrize(
    ("v", "scales"),
    [(V.astype("f"), (1e-30, 1e30)), (Z.astype("F"), (1e-30, 1e30)), (Z, (1e-250, 1e250))],
    ids=["float32", "complex64", "complex128"],
)
def test_proxes_and_values_follow_a_change_of_units(v, scales, backend):
    def program(v, s):
        norms = [prox.L1(s), prox.L21(3 * s), prox.Nuclear(3 * s), prox.TV(0.5 * s)]
        sets = [prox.L2Ball(2 * s), prox.L1Ball(5 * s), *(g.conjugate() for g in norms[:2])]
        sets += [prox.Simplex(3 * s)] if v.dtype.kind == "f" else []
        values = [g(v) for g in (prox.L1(), prox.L21(), prox.TV(), prox.L2Ball().conjugate())]
        return [g.prox(v) for g in norms + sets] + values

    program = lt.jit(program, backend=backend)
    expected = program(v, 1.0)
    for s in scales:
        for got, plain in zip(program(v * s, s), expected, strict=True):
            np.testing.assert_allclose(got / s, plain, rtol=1e-5, atol=2e-3)


def test_thresholds_and_radii_may_be_far_from_the_data(uncompiled):
    v = np.array([3, -4, 0.5], "f")
    assert_close(prox.L0(1e-60).prox(1e-30 * v) * 1e30, v * [True, True, False])
    assert_close(prox.L0(1e60).prox(1e30 * v) / 1e30, v * [True, True, False])
    assert_close(prox.L2Ball(1).prox(1e30 * v), v / norm(v))
    assert_close(prox.L1Ball(1).prox(1e30 * v), np.array([0, -1, 0], "f"))
    largest = np.full((2, 2), 3e38, "f")
    assert_close(prox.L2Ball(1).prox(largest), np.full((2, 2), 0.5, "f"))
    assert_close(prox.Nuclear(2e38).prox(largest) / 1e38, np.full((2, 2), 2, "f"))
    assert not prox.L21(1e30).prox(v, 1e30).any()


def test_conjugates_meet_fenchel_and_young_with_equality():
    def program(g, v):
        x, y = g.prox(v, TAU), g.conjugate().prox(v / TAU, 1 / TAU)
        return x, y, g(x) + g.conjugate()(y)

    for name, (g, _) in REAL.items():
        if name not in ("L0", "TV", "mask", "multiple", "Huber", "sum", "Poisson", "Custom"):
            x, y, value = lt.jit(program, backend="numpy")(g, V)
            assert_close(x + TAU * y, V)
            assert value == pytest.approx(np.vdot(x, y), abs=1e-12), name


@compiled_only_in_full
def test_losses_have_their_values_and_gradients(backend):
    a, x, labels = abs(uniform((24, 5))), abs(uniform(5, seed=1)), COUNTS.ravel() % 2
    b, counts = B.ravel(), COUNTS.ravel()
    cases = [
        (loss.LeastSquares(sparse.csr_array(a), b), lambda x: norm(a @ x - b) ** 2 / 2),
        (loss.Huber(a, b, 1.5), lambda x: huber(a @ x - b, 1.5)),
        (loss.Logistic(a, labels), lambda x: np.logaddexp(0, (1 - 2 * labels) * (a @ x)).sum()),
        (loss.Poisson(a, counts), lambda x: scipy.special.kl_div(counts, a @ x).sum()),
        (
            2 * (prox.Ridge(3) + (lambda x: lt.sum(lt.sin(x)))),
            lambda x: 3 * x @ x + 2 * np.sin(x).sum(),
        ),
    ]
    program = lt.jit(lambda terms, x: [(f(x), f.grad(x)) for f in terms], backend=backend)
    for (value, gradient), (_, formula) in zip(
        program([f for f, _ in cases], x), cases, strict=True
    ):
        differences = [(formula(x + e) - formula(x - e)) / 2e-6 for e in 1e-6 * np.eye(5)]
        assert_close([value, gradient], [formula(x), np.array(differences)], double=1e-8)


def test_reweighting_divides_each_weight(uncompiled):
    size, groups = abs(np.fft.fft2(Z, norm="ortho")), norm(V, axis=0)
    assert_close((prox.L1(W) @ FFT).reweighted(Z, 0.5)(Z), np.sum(W * size / (1 + 2 * size)))
    assert_close(prox.L21(3).reweighted(V, 0.5)(V), np.sum(3 * groups / (1 + 2 * groups)))


def test_nothing_is_lost_at_zero_or_hidden_at_nan():
    def program(terms, zero):
        slopes = [lt.grad(lambda x, g=g: lt.sum(g.prox(x).real))(zero) for g in terms]
        return [g.prox(zero) for g in terms], slopes, [g.prox(zero * np.nan) for g in terms]

    terms = [prox.L1(0), prox.L1(1), prox.L21(0), prox.L21(1), prox.L0(1), prox.L2Ball(0)]
    points, slopes, spoilt = lt.jit(program, backend="numpy")(terms, 0 * Z)
    assert not np.any(points) and np.isfinite(slopes).all() and np.isnan(spoilt).all()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: prox.L1(-1), "L1's weight cannot be negative"),
        (lambda: prox.TV(W - 0.5), "TV's weight cannot be negative"),
        (lambda: prox.ElasticNet(1, np.nan), "ElasticNet's l2"),
        (lambda: -2 * prox.L1(1), "factor cannot be negative"),
        (lambda: lt.jit(lambda w: prox.L1(w).prox(V))(-1.0), "L1's weight cannot be negative"),
        (lambda: prox.L1(1).prox(V, -1), "tau cannot be negative"),
        (lambda: prox.Box(1, 0), "Box is empty"),
        (lambda: prox.L1(W).prox(V[0]), r"L1's weight has shape \(4, 6\)"),
        (lambda: prox.NonNegative().prox(Z), "NonNegative applies to real arrays"),
        (lambda: prox.L1(1).grad(V), "L1 is not smooth"),
        (lambda: prox.L0(1).conjugate(), "L0 has no conjugate"),
        (lambda: (prox.L1(1) @ lt.linop.Gradient(SHAPE)).prox(V), "L1 @ <Gradient.* no closed"),
        (lambda: (prox.L1(1) @ lt.linop.Wavelet(SHAPE, "haar", 2)).prox(V), "pad the image"),
        (lambda: (prox.L1(1) + prox.L21(1)).prox(V), r"\(L1 \+ L21\) has no closed-form"),
        (
            lambda: loss.LeastSquares(V, B[0]),
            r"data of shape \(6,\), but its operator gives \(4,\)",
        ),
        (lambda: loss.LeastSquares(V, B[:, 0])(V[:, 0]), r"takes an array of shape \(6,\)"),
        (lambda: loss.LeastSquares(None, B)(V.T), "LeastSquares has data of shape"),
        (lambda: loss.Logistic(V, [1, 2, 1, 2]), "must be -1, 0 or 1"),
        (lambda: loss.Poisson(None, B), "count cannot be negative"),
    ],
)
def test_mistakes_are_refused_by_name(mistake, message, uncompiled):
    with pytest.raises((TypeError, ValueError), match=f"(?s){message}"):
        mistake()


def test_an_error_names_the_users_line():
    def mistake():
        prox.L1(W).prox(V.T)  # here

    with pytest.raises(ValueError) as caught:
        mistake()
    assert_names_line(caught.value, mistake)
