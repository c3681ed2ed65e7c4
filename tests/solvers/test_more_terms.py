"""Shifted terms, affine sets, ordered norms and denoisers, alone and in solvers."""

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
import scipy.optimize
from scipy import sparse

import lazytensor as lt
from lazytensor import linop, loss, prox, solvers
from tests.conftest import sampled_on
from tests.helpers import assert_close, uniform
from tests.solvers.test_terms import B, V, W, Z, check_optimality, inside, norm, total_variation

FALLING, ROWS = np.linspace(2, 0.1, V.size), uniform((3, V.size), seed=5)


def k_support(x, k):
    """Its square is the least sum of x² / share, over shares up to 1 that add up to k."""
    z = abs(x[x != 0])
    if len(z) <= k:
        return np.sum(z**2)
    level = scipy.optimize.brentq(lambda t: np.minimum(z / t, 1).sum() - k, z.min(), 2 * z.sum())
    return np.sum(z * np.maximum(z, level))


def terms():
    return {
        "shifted": (prox.L1(W).shifted(B), lambda x: np.sum(W * abs(x - B))),
        "flat": (prox.Ridge(2).shifted(B.reshape(-1, 1)), lambda x: norm(x - B) ** 2),
        "ball": (prox.L1Ball(2).shifted(B[0]), lambda x: inside(abs(x - B[0]).sum() < 2 + 1e-12)),
        "affine": (
            prox.Affine(ROWS, [1, 2, 3]),
            lambda x: inside(abs(ROWS @ x.ravel() - [1, 2, 3]) < 1e-12),
        ),
        "half": (prox.HalfSpace(B, -6), lambda x: inside(np.sum(B * x.real) < -6 + 1e-12)),
        "ordered": (prox.OrderedL1(FALLING), lambda x: FALLING[::-1] @ np.sort(abs(x), None)),
        "support": (prox.KSupport(0.8, 5), lambda x: 0.4 * k_support(x, 5)),
        "heavy support": (prox.KSupport(30, 2), lambda x: 15 * k_support(x, 2)),
        "whole support": (prox.KSupport(2, 99), lambda x: norm(x) ** 2),
        "rank": (prox.Rank(4), lambda x: 4 * np.linalg.matrix_rank(x)),
    }


@pytest.mark.parametrize("v", [V, Z], ids=["real", "complex"])
def test_every_prox_is_optimal(v, uncompiled):
    check_optimality(terms(), v, "numpy")


@pytest.mark.full
def test_every_prox_compiles_and_keeps_single_precision(backend, uncompiled):
    chosen = [g for g, _ in terms().values()]
    found = lt.jit(lambda all, v: [g.prox(v) for g in all], backend=backend)(chosen, V.astype("f"))
    assert_close(found, [g.prox(V).astype("f") for g in chosen])


@pytest.mark.parametrize("backend", sampled_on("cpu"))
def test_ordered_l1_is_an_isotonic_regression(backend):
    v, weights = np.round(3 * uniform(300), 1), np.sort(abs(2 * uniform(300, seed=1)))[::-1]
    order, expected = np.argsort(-abs(v)), np.empty(300)
    expected[order] = scipy.optimize.isotonic_regression(
        abs(v[order]) - weights, increasing=False
    ).x
    found = lt.jit(lambda v, w: prox.OrderedL1(w).prox(v), backend=backend)(v, weights)
    assert_close(found, np.sign(v) * np.maximum(expected, 0))


@pytest.mark.parametrize("name", ["shifted", "ordered", "support"])
def test_conjugates_meet_fenchels_equality(name, uncompiled):
    g = terms()[name][0]
    x = g.prox(V)
    assert g(x) + g.conjugate()(V - x) == pytest.approx(np.sum(x * (V - x)))


@pytest.mark.parametrize(
    "make",
    [
        lambda t: prox.L1(0.3).shifted(t * B),
        lambda t: prox.OrderedL1(t * FALLING),
        lambda t: prox.KSupport(t, 5),
        lambda t: prox.HalfSpace(B + t, -20 * t),
        lambda t: prox.Affine(ROWS + t, t * lt.ones(3)),
    ],
)
def test_derivatives_match_differences(make, uncompiled):
    score = lt.jit(lambda t: lt.sum(W * make(t).prox(V + t * B)))
    ends = lt.vmap(score)(np.array([0.7 - 1e-6, 0.7 + 1e-6]))
    assert lt.grad(score)(0.7) == pytest.approx((ends[1] - ends[0]) / 2e-6, rel=1e-6)


def test_a_shift_reaches_through_operators_and_sums(uncompiled):
    g = (prox.TV(0.5) + prox.Ridge(1)).shifted(B)
    assert g(V) == pytest.approx(0.5 * total_variation(V - B) + norm(V - B) ** 2 / 2)
    box = prox.Box(0, 0.1).shifted(1e3 * B)
    assert box(box.prox(V)) == 0 and box(V) == np.inf


def test_an_affine_set_takes_dependent_rows_in_any_units_and_follows_changes(uncompiled):
    A = np.vstack([ROWS, ROWS[0] + ROWS[1]]) * np.array([[1e12], [1], [1e-9], [1]])
    b, null = A @ B.ravel(), scipy.linalg.null_space(ROWS)
    g = prox.Affine(A, b[:, None])
    assert_close(g.prox(V).ravel(), B.ravel() + null @ null.T @ (V - B).ravel())
    A *= 2
    assert_close(g.prox(V).ravel(), B.ravel() / 2 + null @ null.T @ (V - B / 2).ravel())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: prox.Affine([[1, 1], [2, 2]], [1, 3]), "Affine is empty"),
        (lambda: prox.Affine([[1, np.nan]], 1), "cannot hold NaN"),
        (lambda: prox.Affine(ROWS, [1, 2]), "b has shape"),
        (lambda: prox.Affine(sparse.csr_array(ROWS), [1, 2, 3]).prox(V), "no closed-form prox"),
        (lambda: prox.HalfSpace(0 * B).prox(V), "not all zero"),
        (lambda: prox.HalfSpace(ROWS, [1, 2, 3]), r"Box\(upper=b\)"),
        (lambda: prox.OrderedL1([1, 2]), "cannot rise"),
        (lambda: prox.OrderedL1([2, 1]).prox(V), "2 weights"),
        (lambda: prox.KSupport(1, 0), "at least 1"),
        (lambda: prox.L1().shifted(np.ones(5))(V), "does not broadcast"),
        (lambda: 2 * prox.Denoiser(np.tanh), "cannot be scaled"),
        (lambda: prox.Denoiser(np.ravel).prox(V), "took shape"),
        (lambda: solvers.minimize(prox.Denoiser(np.tanh) + prox.Box(), V), "must be smooth"),
        (lambda: solvers.pogm(prox.Ridge(), prox.Denoiser(np.tanh), V), "varies its step"),
    ],
)
def test_bad_input_names_its_cause(call, message, uncompiled):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def least_deviations(A, b):
    """By the dual linear programme, whose multipliers are x."""
    return -scipy.optimize.linprog(-b, A_eq=A.T, b_eq=np.zeros(A.shape[1]), bounds=(-1, 1)).eqlin[
        "marginals"
    ]


@pytest.mark.parametrize("backend", sampled_on("numpy")[:2])
def test_an_l1_fit_takes_raw_columns_and_outliers(default_backend):
    A = np.c_[uniform((15, 2)) + np.array([50, 0]), np.ones(15)]
    b, units = A @ [1, 2, 3] + 0.1 * uniform(15, seed=1), np.array([1e4, 1e-3, 1])
    b[7] += 1000
    fit = solvers.minimize(prox.L1().shifted(b) @ (A * units), np.zeros(3))
    assert fit.status == "converged"
    np.testing.assert_allclose(fit.x * units, least_deviations(A, b), 3e-3)


@pytest.mark.full
@pytest.mark.parametrize("pedestal", [0, 1000])
def test_tv_l1_reaches_the_optimum_of_its_linear_programme(pedestal, uncompiled):
    b = np.repeat([0.0, 2, 1], 20) + 0.1 * uniform(60) + 5 * (np.arange(60) % 7 == 0)
    b += pedestal
    objective = prox.L1().shifted(b) + prox.TV(1.5)
    A, data = np.vstack([np.eye(60), 1.5 * np.diff(np.eye(60), axis=0)]), np.r_[b, np.zeros(59)]
    result = solvers.minimize(objective, np.zeros(60))
    assert result.status == "converged"
    assert objective(result.x) == pytest.approx(objective(least_deviations(A, data)), rel=1e-4)


@pytest.mark.full
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_basis_pursuit_recovers_a_sparse_vector(form, uncompiled):
    A, truth = uniform((20, 40)), 1.0 * (np.arange(40) % 13 == 1)
    result = solvers.minimize(prox.L1() + prox.Affine(form(A), A @ truth), np.zeros(40))
    assert result.status == "converged"
    assert_close(result.x, truth, double=1e-3)


def blur(x, share):
    """Linear, and not symmetric, so that it is the prox of nothing."""
    return (1 - share) * x + 0.9 * share * np.roll(x, 1)


def opaque_blur(x, share):
    return scipy.ndimage.generic_filter(x, lambda w: w @ [0.9 * share, 1 - share], 2, mode="wrap")


def plug_and_play(method, function, share=0.3, **options):
    f, x0 = loss.LeastSquares(linop.Diagonal(W.ravel()), B.ravel()), np.zeros(W.size)
    g = prox.Denoiser(function, args=(share,))
    if method == "admm":
        return solvers.admm(f, g, None, x0, **options)
    return solvers.minimize(f + g, x0, **options)


def fixed_point(share=0.3):
    w, eye = W.ravel() / W.max(), np.eye(W.size)
    D = np.stack([blur(unit, share) for unit in eye], 1)
    return np.linalg.solve(eye - D * (1 - w**2), D @ (w * B.ravel() / W.max()))


@pytest.mark.parametrize("function", [blur, pytest.param(opaque_blur, marks=pytest.mark.full)])
@pytest.mark.parametrize("method", ["minimize", pytest.param("admm", marks=pytest.mark.full)])
def test_a_denoiser_leads_to_its_fixed_point(method, function, uncompiled):
    result = plug_and_play(method, function)
    assert result.status == "converged"
    assert_close(result.x, fixed_point(), double=1e-3)


@pytest.mark.full
@pytest.mark.parametrize("method", ["minimize", "admm"])
def test_a_denoisers_fixed_point_has_derivatives(method, uncompiled):
    slope = lt.grad(lambda share: plug_and_play(method, blur, share, tol=1e-9).x[3])(0.3)
    assert slope == pytest.approx((fixed_point(0.3 + 1e-7) - fixed_point())[3] / 1e-7, rel=1e-4)


@pytest.mark.full
@pytest.mark.parametrize("method", ["minimize", "admm"])
def test_a_denoiser_with_no_fixed_point_does_not_converge(method, uncompiled):
    with pytest.warns(solvers.ConvergenceWarning):
        result = plug_and_play(method, lambda x, _: np.where(x > 0, -50.0, 50.0), max_iter=300)
    assert result.status != "converged"
