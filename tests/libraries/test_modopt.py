"""Every operator, prox and algorithm of ModOpt, beside its counterpart in docs/migrating.md."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest
import pywt

import lazytensor as lt
from lazytensor import linop, loss, optim, prox, solvers
from tests.helpers import assert_close, uniform

algorithms, cost, gradient, linear, proximity, reweight = (
    pytest.importorskip(f"modopt.opt.{name}")
    for name in ("algorithms", "cost", "gradient", "linear", "proximity", "reweight")
)
pytestmark = pytest.mark.usefixtures("uncompiled")

A, B, X0 = uniform((12, 6)), uniform(12, seed=1), np.zeros(6)
V, CUBE = 2 * uniform(6, seed=2), uniform((5, 4, 4), seed=3)
STEP, SAME = float(np.linalg.norm(A, 2) ** -2), linear.Identity()
F, G = loss.LeastSquares(A, B), prox.L1(0.3)
QUIET = {"cost": None, "progress": False}


def their_f():
    return gradient.GradBasic(B.copy(), A.dot, A.T.dot, verbose=False)


def their_g():
    return proximity.SparseThreshold(SAME, 0.3)


def finished(solver, count=600):
    solver.iterate(max_iter=count)
    return solver.x_final


def test_the_guide_names_every_class():
    guide = (Path(__file__).parents[2] / "docs" / "migrating.md").read_text()
    modules = (
        algorithms,
        algorithms.admm,
        cost,
        gradient,
        linear,
        linear.wavelet,
        proximity,
        reweight,
    )
    names = {
        name
        for module in modules
        for name, kind in inspect.getmembers(module, inspect.isclass)
        if kind.__module__.startswith("modopt.opt")
    }
    assert len(names) > 30 and not names - set(re.findall(r"`(\w+)", guide))


def test_operators():
    for theirs, ours in [
        (SAME, linop.Identity(6)),
        (linear.MatrixOperator(A), linop.Matrix(A)),
        (linear.LinearParent(A.dot, A.T.dot), linop.from_function(lambda x: A @ x, 6)),
    ]:
        assert_close([ours @ V, ours.H @ ours @ V], [y := theirs.op(V), theirs.adj_op(y)])
    theirs = linear.LinearCombo([linear.MatrixOperator(A), SAME])
    ours = linop.VStack([A, linop.Identity(6)])
    assert_close(
        [ours @ V, ours.H @ ours @ V / 2], [np.hstack(y := theirs.op(V)), theirs.adj_op(y)]
    )


def test_a_bank_of_filters():
    filters = uniform((2, 3, 3))
    theirs, stack = linear.WaveletConvolve(filters), linop.VStack
    ours = stack([linop.Convolution(CUBE.shape, kernel) for kernel in filters])
    y = theirs.op(CUBE)
    assert_close([ours @ CUBE, ours.H @ ours @ CUBE], [y.swapaxes(0, 1), theirs.adj_op(y)])


def test_wavelets():
    x = uniform((16, 16))
    for name, theirs in [
        ("haar", linear.WaveletTransform("haar", x.shape, 2)),
        ("db2", linear.wavelet.CPUWaveletTransform("db2", x.shape, 2, mode="periodization")),
    ]:
        W, y = linop.Wavelet(x.shape, name, 2), theirs.op(x)
        slices = pywt.coeffs_to_array(pywt.wavedecn(x, name, "periodization", 2))[1]
        assert_close(pywt.ravel_coeffs(pywt.array_to_coeffs(W @ x, slices))[0], y)
        assert_close(W.H @ np.tanh(W @ x), theirs.adj_op(np.tanh(y)))


def test_the_power_method():
    from modopt.math.matrix import PowerMethod

    theirs = PowerMethod((A.T @ A).dot, (6,), rng=np.random.default_rng(0), auto_run=False)
    theirs.get_spec_rad(max_iter=500)
    assert linop.Matrix(A).norm() ** 2 == pytest.approx(theirs.spec_rad, rel=1e-3)


def test_proxes():
    weights, Q = np.linspace(1.5, 0.1, 6), np.linalg.qr(A[:6])[0]
    rows, turned = linop.Reshape(CUBE.shape, (5, 16)), linear.MatrixOperator(Q)
    halved = proximity.ProximityParent(lambda x: x / 2, lambda x: 0)
    for theirs, ours, v in [
        (halved, prox.Custom(lambda x, tau: x / 2), V),
        (proximity.IdentityProx(), prox.Box(), V),
        (proximity.Positivity(), prox.NonNegative(), V),
        (proximity.SparseThreshold(SAME, weights), prox.L1(weights), V),
        (proximity.SparseThreshold(SAME, 1.2, "hard"), prox.L0(1.2**2 / 2), V),
        (proximity.LowRankMatrix(2.0), prox.Nuclear(2) @ rows, CUBE),
        (proximity.LowRankMatrix(2.0, "hard"), prox.Rank(2.0**2 / 2) @ rows, CUBE),
        (
            proximity.LinearCompositionProx(turned, their_g()),
            G @ linop.from_function(lambda x: Q @ x, 6, orthogonal=True),
            V,
        ),
        (proximity.OrderedWeightedL1Norm(weights), prox.OrderedL1(weights), V),
        (proximity.OrderedWeightedL1Norm(weights), prox.OrderedL1(weights), V + 1j * V[::-1]),
        (proximity.Ridge(SAME, 0.4), prox.Ridge(0.8), V),
        (proximity.ElasticNet(SAME, 0.4, 0.3), prox.ElasticNet(0.3, 0.8), V),
        (proximity.KSupportNorm(0.7, 2), prox.KSupport(0.7, 2), V),
        (proximity.KSupportNorm(3.0, 9), prox.KSupport(3, 9), CUBE + 1j * CUBE[::-1]),
        (proximity.GroupLASSO(1.2), prox.L21(1.2), CUBE),
    ]:
        assert_close(ours.prox(v), theirs.op(v.copy()), double=1e-9)


def test_ngoles_thresholds_as_a_custom_prox():
    def shrunk(x, tau):
        u, s, vh = np.linalg.svd(x.reshape(5, 16).T, full_matrices=False)
        limit = 0.1 * tau * np.linalg.norm(u.T * CUBE[0].ravel(), axis=1)[:, None]
        codes = s[:, None] * vh
        return (u @ (codes - np.clip(codes, -limit, limit))).T.reshape(x.shape)

    theirs = proximity.LowRankMatrix(0.1, lowr_type="ngole", operator=lambda x: x * CUBE[0])
    assert_close(prox.Custom(shrunk).prox(CUBE), theirs.op(CUBE))


def test_a_prox_for_each_part():
    theirs, x = proximity.ProximityCombo([their_g(), proximity.Positivity()]), V.reshape(2, 3)
    first, second = (linop.Restriction(x.shape, [k], 0) for k in (0, 1))
    objective = loss.LeastSquares(None, x) + G @ first + prox.NonNegative() @ second
    assert_close(solvers.minimize(objective, x, tol=1e-9).x, np.stack(theirs.op(x)), double=1e-6)


def test_gradients_costs_and_reweighting():
    f, weights = their_f(), reweight.cwbReweight(np.full(6, 0.3), 2.0)
    f.get_grad(V)
    weights.reweight(V)
    assert_close([F.grad(V), loss.Smooth(F).grad(V)], [f.grad, f.grad])
    parent = gradient.GradParent(B.copy(), A.dot, A.T.dot, verbose=False)
    assert_close(loss.Smooth(F).grad(V) + A.T @ B, parent.trans_op_op(V))
    split = algorithms.admm.ADMMcostObj([f.cost, their_g().cost], SAME, SAME, 2 * V, 1.0)
    assert (F + G)(V) == pytest.approx(split._calc_cost(V, V))
    assert (F + G)(V) == pytest.approx(cost.costObj([f, their_g()], verbose=False)._calc_cost(V))
    assert_close(G.reweighted(V, 2.0 * 0.3).weight, weights.weights)


def forward_backward(**options):
    settings = {"beta_param": STEP, "auto_iterate": False, **QUIET, **options}
    return algorithms.ForwardBackward(X0, their_f(), their_g(), **settings)


def admm(kind):
    """Its steps pass x where the multiplier belongs, so these ones read the multiplier instead."""

    def best_u(init, obs):
        return np.linalg.solve(A.T @ A + np.eye(6), A.T @ B + solver._v_old - solver._mu_old)

    def best_v(init, obs):
        return their_g().op(solver._u_new + solver._mu_old)

    minus = linear.MatrixOperator(-np.eye(6))
    # Any momentum would be hidden from those steps, and eta=0 restarts it each time.
    options = {"eta": np.float64(0)} if kind is algorithms.FastADMM else {}
    solver = kind(X0, X0, X0, SAME, minus, X0, (best_u, best_v), progress=False, **options)
    return solver


LATER = {"auto_iterate": False, **QUIET}
MINIMISERS = {
    "ForwardBackward": (
        lambda: forward_backward(lambda_update=None),
        lambda: solvers.forward_backward(F, G, X0),
    ),
    "FISTA": (forward_backward, lambda: solvers.fista(F, G, X0, restart=None)),
    "adaptive": (
        lambda: forward_backward(restart_strategy="adaptive-ii", xi_restart=0.96),
        lambda: solvers.fista(F, G, X0),
    ),
    "greedy": (
        lambda: forward_backward(
            restart_strategy="greedy", xi_restart=0.96, s_greedy=1.1, min_beta=STEP
        ),
        lambda: solvers.fista(F, G, X0, restart="greedy"),
    ),
    "POGM": (
        lambda: algorithms.POGM(X0, X0, X0, X0, their_f(), their_g(), beta_param=STEP, **LATER),
        lambda: solvers.pogm(F, G, X0),
    ),
    "GenForwardBackward": (
        lambda: algorithms.GenForwardBackward(
            X0, their_f(), [their_g(), proximity.Positivity()], gamma_param=STEP, **LATER
        ),
        lambda: solvers.generalized_forward_backward(F, [G, prox.NonNegative()], X0),
    ),
    "Condat": (
        lambda: algorithms.Condat(
            X0, X0, their_f(), proximity.Positivity(), their_g(), SAME, tau=STEP / 2, **LATER
        ),
        lambda: solvers.primal_dual(F, prox.NonNegative(), G, None, X0),
    ),
    "ADMM": (lambda: admm(algorithms.ADMM), lambda: solvers.admm(F, G, None, X0)),
    "FastADMM": (
        lambda: admm(algorithms.FastADMM),
        lambda: solvers.admm(F, G, None, X0, fast=True),
    ),
    "VanillaGenericGradOpt": (
        lambda: algorithms.VanillaGenericGradOpt(X0, their_f(), their_g(), eta=STEP, **QUIET),
        lambda: solvers.forward_backward(F, G, X0),
    ),
}


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:(invalid value|divide by zero) encountered")  # from eta=0
@pytest.mark.parametrize("name", MINIMISERS)
def test_algorithms_find_the_same_minimiser(name):
    theirs, ours = MINIMISERS[name]
    assert_close(ours().x, finished(theirs()), double=1e-4)


@pytest.mark.parametrize(
    ("name", "options", "ours", "count"),
    [
        ("VanillaGenericGradOpt", {}, optim.SGD(0.01), 9),
        ("AdaGenericGradOpt", {}, optim.AdaGrad(0.01, eps=1e-6), 9),
        ("RMSpropGradOpt", {"gamma": 0.5}, optim.RMSProp(0.01, 0.5, eps=1e-6), 9),
        ("MomentumGradOpt", {"beta": 0.9, "epoch_size": 99}, optim.SGD(0.01, 0.9), 9),
        ("ADAMGradOpt", {}, optim.Adam(0.01, eps=1e-6), 1),  # its bias corrections then compound
    ],
)
def test_gradient_methods_take_the_same_steps(name, options, ours, count):
    nothing = proximity.IdentityProx()
    theirs = getattr(algorithms, name)(V, their_f(), nothing, eta=0.01, **options, **QUIET)
    if name == "MomentumGradOpt":
        theirs.reset = lambda: None  # which would drop the first gradient from the velocity
    x, state = V, ours.init(V)
    for _ in range(count):
        x, state = ours.update(x, F.grad(x), state)
    assert_close(x, finished(theirs, count))


def test_saga_finds_the_same_minimiser():
    nothing = proximity.IdentityProx()
    theirs = algorithms.SAGAOptGradOpt(X0, their_f(), nothing, eta=STEP, epsilon=1.0, **QUIET)
    ours = optim.fit(
        lambda x, a, b: lt.mean((a @ x - b) ** 2) / 2,
        X0,
        (A, B),
        optim.SAGA(0.5),
        epochs=200,
        batch_size=6,
    )
    assert_close(ours.params, finished(theirs), double=1e-5)
