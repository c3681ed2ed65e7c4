"""Splitting methods on images as they are measured: in any units, with outliers and dead pixels."""

import functools

import numpy as np
import pytest

from lazytensor import linop, loss, prox, solvers
from tests.helpers import uniform

pytestmark = pytest.mark.usefixtures("uncompiled")

SHAPE = 7, 8
IMAGE = np.pad(np.ones((4, 4)), [(1, 2), (2, 2)])
SPECKLED = np.where(uniform(SHAPE) > 0.8, 1 - IMAGE, IMAGE) + 0.02 * uniform(SHAPE, seed=1)
ZERO = np.zeros(SHAPE, "f")


@functools.cache
def exact(fit, weight, outlier=0):
    """CVXPY's minimiser of a fit to the speckled image, plus total variation."""
    cp = pytest.importorskip("cvxpy")
    x = cp.Variable(SHAPE)
    down, across = (np.diff(np.eye(n), axis=0, append=np.eye(n)[-1:]) for n in SHAPE)
    slopes = cp.vstack([cp.vec(down @ x, "C"), cp.vec(x @ across.T, "C")])
    misfit = x - spiked(outlier)
    cost = cp.sum(cp.abs(misfit)) if fit == "L1" else cp.sum_squares(misfit) / 2
    cp.Problem(cp.Minimize(cost + weight * cp.sum(cp.norm(slopes, axis=0)))).solve("CLARABEL")
    return x.value


def spiked(height):
    return SPECKLED + height * np.outer(np.arange(7) == 3, np.arange(8) == 4)


def assert_reaches(result, expected, unit=1, origin=0):
    assert result.status == "converged"
    error = (result.x.astype(float) - origin) / unit - expected
    assert np.linalg.norm(error) <= 5e-3 * np.linalg.norm(expected)


def tv_l1(image, x0=ZERO):
    return solvers.minimize(prox.L1().shifted(image.astype(x0.dtype)) + prox.TV(0.7), x0)


@pytest.mark.parametrize("dtype", ["f", pytest.param("d", marks=pytest.mark.full)])
def test_a_constant_image_is_its_own_robust_fit(dtype):
    for level in 0.3, 1e6:
        for x0 in ZERO, SPECKLED, ZERO + level:
            assert_reaches(tv_l1(np.full(SHAPE, level), x0.astype(dtype)), ZERO + 1, level)


def test_units_change_neither_a_robust_fit_nor_its_work():
    counts = []
    for unit in 1, 1e-9, 1e9:
        assert_reaches(result := tv_l1(unit * SPECKLED), exact("L1", 0.7), unit)
        counts.append(result.iterations)
    assert max(counts) < 1.2 * min(counts)


def test_a_start_at_large_data_is_not_taken_for_the_solution():
    image = (1e9 * SPECKLED).astype("f")
    assert_reaches(tv_l1(image, image), exact("L1", 0.7), 1e9)


def test_the_height_of_an_outlier_does_not_matter():
    assert_reaches(tv_l1(spiked(1e9)), exact("L1", 0.7, 10))


def test_a_shifted_prox_keeps_a_small_move_towards_distant_data():
    v = np.array([0.5, -2], "f")
    assert np.allclose(prox.L1(0.25).shifted([1e9, -1e9]).prox(v), [0.75, -2.25])
    assert np.allclose(prox.L21(0.5).shifted([3e9, 4e9]).prox(v), [0.8, -1.6])
    assert np.allclose(prox.L1(1e24).shifted([3, -3]).prox(v, 1e-25), [0.6, -2.1])


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_douglas_rachford_takes_its_step_from_the_data(unit):
    data = (unit * SPECKLED).astype("f")
    result = solvers.douglas_rachford(prox.L1().shifted(data), prox.Box(0, unit / 2), data)
    assert_reaches(result, SPECKLED.clip(0, 0.5), unit)


@pytest.mark.parametrize("pedestal", [1000, 5000])
def test_a_pedestal_in_single_precision_does_not_end_the_run_early(pedestal):
    objective = loss.LeastSquares(None, (SPECKLED + pedestal).astype("f")) + prox.TV(0.3)
    assert_reaches(solvers.minimize(objective, ZERO), exact("L2", 0.3), origin=pedestal)


@pytest.mark.parametrize("tiles", [1, 3])  # a small problem is reviewed differently
def test_a_pedestal_that_rounds_away_the_detail_is_a_stall(tiles):
    image = (np.tile(SPECKLED, (tiles, tiles)) + 1e5).astype("f")
    objective = loss.LeastSquares(None, image) + prox.TV(0.3)
    with pytest.warns(solvers.ConvergenceWarning, match="subtract any large offset"):
        assert solvers.minimize(objective, np.zeros_like(image)).status == "stalled"
    assert solvers.minimize(objective, np.zeros(image.shape)).status == "converged"


@pytest.mark.parametrize("kind", [loss.LeastSquares, loss.Huber])
def test_a_sample_without_weight_may_hold_anything(kind):
    data, weights = SPECKLED.copy(), np.ones(SHAPE)
    data[2, :3], weights[2, :3] = [np.nan, np.inf, -np.inf], 0
    ours, clean = (kind(None, b, sample_weight=weights) for b in (data, SPECKLED))
    assert ours(IMAGE) == clean(IMAGE)
    assert np.array_equal(ours.grad(IMAGE), clean.grad(IMAGE))
    assert np.array_equal(ours.conjugate().prox(IMAGE), clean.conjugate().prox(IMAGE))
    assert np.isnan(kind(None, data, sample_weight=weights + 1)(IMAGE))


@pytest.mark.parametrize("solve", [solvers.fista, solvers.coordinate_descent])
def test_a_regression_leaves_out_a_missing_sample_without_weight(solve):
    table, target = uniform((9, 3)), np.append(uniform(8, seed=1), np.nan)
    f = loss.LeastSquares(table, target, sample_weight=np.isfinite(target))
    expected = np.linalg.lstsq(table[:8], target[:8])[0]
    assert_reaches(solve(f, prox.L1(0.0), np.zeros(3)), expected)


def test_a_transposed_sinogram_is_named():
    A = linop.Radon((8, 8), [0, 1, 2])
    with pytest.raises(ValueError, match="Transpose the data"):
        loss.LeastSquares(A, np.zeros((8, 3)))
