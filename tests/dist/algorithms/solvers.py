"""Solvers, terms and ensembles on distributed arrays give what one process gives."""

import signal
import warnings
from collections import Counter

import numpy as np
import pytest
from scipy import sparse

import lazytensor as lt
from tests.dist.algorithms.parts import close, uneven, whole

SIDE = 7
RNG = np.random.default_rng(0)
MATRIX, DATA, IMAGE = RNG.normal(size=(17, 6)), RNG.normal(size=17), RNG.normal(size=(SIDE, SIDE))


def poisson(u):
    p = lt.pad(u, 1)
    return 4 * u - p[:-2, 1:-1] - p[2:, 1:-1] - p[1:-1, :-2] - p[1:-1, 2:]


def stencil_cg(split):
    return lt.solvers.cg, lt.linop.from_function(poisson, IMAGE.shape), split(IMAGE)


def complex_cgls(split):
    return lt.solvers.cgls, split(MATRIX + 1j * MATRIX[::-1]), split(DATA)


def lasso(split, solver=lt.solvers.fista):
    return solver, lt.loss.LeastSquares(split(MATRIX), split(DATA)), lt.prox.L1(0.5), np.zeros(6)


def denoising(split):
    fidelity = lt.loss.LeastSquares(None, split(IMAGE))
    total_variation = lt.prox.L21(0.3), lt.linop.Gradient(IMAGE.shape)
    return lt.solvers.primal_dual, None, fidelity, *total_variation, np.zeros_like(IMAGE)


def weighted_box(split):
    f = lt.loss.LeastSquares(lt.linop.Diagonal(split(2 + IMAGE**2)), split(IMAGE))
    return lt.solvers.pogm, f, lt.prox.Box(split(-abs(IMAGE) / 5), 0.1), split(0 * IMAGE)


def logistic(split):
    return lt.solvers.lbfgs, lt.loss.Logistic(split(MATRIX), split(DATA > 0)), np.zeros(6)


def by_columns(split):
    return lt.solvers.lsqr, split(MATRIX, 1), DATA


def split_variables(split):
    f, A = lt.loss.LeastSquares(None, split(IMAGE)), lt.linop.Gradient(IMAGE.shape)
    return lt.solvers.admm, f, lt.prox.L1(0.3), A, split(IMAGE)


def coordinates(split):
    return lasso(split, lt.solvers.coordinate_descent)


def matches(problem, iterations=6):
    options = {"max_iter": iterations, "tol": 0}
    (solver, *plain), (_, *split) = problem(lambda x, axis=0: x), problem(uneven)
    result, expected = solver(*split, **options), solver(*plain, **options, backend="numpy")
    close(result.x, expected.x)
    close(result.history["residual"], expected.history["residual"])
    return result


def messages(problem):
    plan = lt.solvers.explain(*problem(lt.dist.scatter))
    assert "gather" not in [each.kind for each in plan.messages]
    return Counter(each.kind for each in plan.messages if each.is_per_iteration)


def solves_a_stencil():
    result = matches(stencil_cg)
    assert isinstance(result.x, lt.dist.DistributedArray)
    solver, A, b = stencil_cg(uneven)
    result = solver(A, b, tol=1e-12, state=result.state)
    line = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (SIDE, SIDE))
    assert result.status == "converged"
    close(sparse.kronsum(line, line) @ whole(result.x).ravel(), IMAGE.ravel())


def solves_general_systems():
    """On a stencil, without gathering, and on a matrix that is split by rows."""
    square = MATRIX @ MATRIX.T - np.eye(17)
    for solver in lt.solvers.gmres, lt.solvers.bicgstab, lt.solvers.minres:
        _, A, b = stencil_cg(uneven)
        result = solver(A, b, tol=1e-13)
        assert result.status == "converged" and isinstance(result.x, lt.dist.DistributedArray)
        close(whole(A @ result.x), IMAGE)
        assert "gather" not in [each.kind for each in lt.solvers.explain(solver, A, b).messages]
        close(solver(uneven(square), uneven(DATA), tol=1e-12).x, np.linalg.solve(square, DATA))


def solves_the_rest():
    for problem in complex_cgls, lasso, denoising:
        matches(problem)


def solves_in_one_program():
    """Which compiles in half the time that the four solvers would take apart."""

    def solutions(problems):
        return [solver(*arguments, max_iter=5, tol=0).x for solver, *arguments in problems]

    problems = stencil_cg, complex_cgls, lasso, denoising
    found = lt.jit(solutions)([problem(uneven) for problem in problems])
    expected = lt.jit(solutions, backend="numpy")([problem(lambda x: x) for problem in problems])
    for x, y in zip(found, expected, strict=True):
        close(x, y)


def solves_rarer_ones():
    for problem in weighted_box, logistic, by_columns, split_variables, coordinates:
        matches(problem, 4)


def sends_the_fewest_messages():
    assert messages(stencil_cg) == {"allreduce": 2, "halo exchange": 1}
    assert messages(lasso) == {"allreduce": 1}


def decay(t, y, rate):
    return -rate * y


def splits_an_ensemble():
    rates, ends = np.linspace(0.5, 2, 5), np.linspace(1, 2, 5)
    spans = uneven(np.stack([0 * ends, ends], 1))
    solution = lt.ode.ensemble(
        decay, spans, np.ones(2), uneven(rates), over=("p", "t_span"), method="tsit5", rtol=1e-9
    )
    assert solution.y_end.sizes == spans.sizes
    close(whole(solution.y_end)[:, 0], np.exp(-rates * ends), 1e-7)
    assert whole(solution.status == "success").tolist() == [True] * 5
    assert repr(solution.status).count("success") == len(spans.local)


def refuses_on_every_rank():
    weights = np.ones(9)
    weights[-1] = -2
    with pytest.raises(ValueError, match=r"cannot be negative.* -2"):
        lt.prox.L1(uneven(weights))
    with pytest.raises(ValueError, match="Box is empty"):
        lt.prox.Box(0, uneven(weights))
    close(lt.prox.L1(uneven(abs(weights))).prox(uneven(3 * weights), 1.0), 2 * weights)


def stops_together():
    rank, is_last = lt.dist.rank(), lt.dist.rank() == lt.dist.size() - 1
    solver, *arguments = lasso(uneven)

    def ended(**options):
        result = solver(*arguments, max_iter=50, tol=0, **options)
        return str(result.status), result.iterations

    def press_ctrl_c(result):
        if is_last and result.iterations == 4:
            signal.raise_signal(signal.SIGINT)

    assert ended(callback=(lambda r: r.iterations == 3) if is_last else None) == ("interrupted", 3)
    assert ended(callback=press_ctrl_c) == ("interrupted", 4)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        solver(*arguments, max_iter=2, progress=True)
    assert len(caught) == (rank == 0)

    captured = uneven(DATA)
    result = lt.solvers.iterate(
        lambda x: x + lt.sum(captured), 0.0, callback=lambda r: is_last and r.iterations == 2
    )
    close(result.x, 2 * DATA.sum())
