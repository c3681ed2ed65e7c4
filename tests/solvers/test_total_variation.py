"""TV's prox is accurate for any weight, origin and units, or raises, and has true derivatives."""

import numpy as np
import pytest
import scipy.optimize

import lazytensor as lt
from lazytensor.prox import TV
from tests.conftest import compiled_only_in_full, sampled_on
from tests.helpers import uniform

norm = np.linalg.norm
IMAGE = np.add.outer(np.arange(6) > 2, np.arange(7) > 3) + 0.3 * uniform((6, 7))


def by_least_squares(v, weight):
    """In one dimension, the dual is least squares in a box."""
    D, limit = np.diff(np.eye(len(v)), axis=0), np.broadcast_to(weight, v.shape)[:-1] + 1e-12
    return v - D.T @ scipy.optimize.lsq_linear(D.T, v, (-limit, limit), "bvls", tol=1e-14).x


def by_admm(v, weight):
    rows, columns = (np.diff(np.eye(n), axis=0, append=np.eye(n)[-1:]) for n in v.shape)
    D = np.vstack([np.kron(rows, np.eye(len(columns))), np.kron(np.eye(len(rows)), columns)])
    inverse, z, u = np.linalg.inv(np.eye(v.size) + 10 * D.T @ D), 0, np.zeros(2 * v.size)
    for _ in range(3000):
        x = inverse @ (v.ravel() + 10 * D.T @ (z - u))
        y = (D @ x + u).reshape(2, -1)
        u = (y * np.minimum(1, np.ravel(weight) / 10 / (norm(y, axis=0) + 1e-300))).ravel()
        z = y.ravel() - u
    return x.reshape(v.shape)


@pytest.mark.parametrize("backend", sampled_on("cpu"))
def test_lines_are_exact(backend):
    k = np.arange(40.0)
    lines = np.stack([uniform(40), k**2 / 99, (-1) ** k * k, k // 7 % 3, 0 * k], axis=1)
    denoise = lt.jit(lambda v, weight: TV(weight, 0).prox(v), backend=backend)
    for weight in 0, 0.01, 0.5, 7, 1e9, np.maximum(uniform(40, seed=1), 0):
        weights = np.broadcast_to(weight, 40).astype(float)
        expected = np.stack([by_least_squares(v, weights) for v in lines.T], axis=1)
        np.testing.assert_allclose(denoise(lines, weights[:, None]), expected, atol=1e-10)


@compiled_only_in_full
@pytest.mark.parametrize("shape", [(4000,), (4000, 1), (1000, 4)])
def test_a_heavy_weight_gives_the_mean(shape, backend):
    v = (np.repeat([0, 1, 0.3, 0.8], 1000) + 0.1 * uniform(4000)).reshape(shape)
    denoise = lt.jit(lambda v, weight: TV(weight).prox(v), backend=backend)
    for weight in 2 * abs(np.cumsum(v - v.mean())).max(), 1e300:
        np.testing.assert_allclose(denoise(v, weight), np.full(shape, v.mean()), 1e-12)


@compiled_only_in_full
@pytest.mark.parametrize("weight", [0.02, 0.3, 1.2, 50, abs(uniform((6, 7), seed=1))])
def test_images_are_as_accurate_as_promised_in_any_units(weight, backend):
    expected = by_admm(IMAGE, weight)
    scales, origins = np.reshape([[1, 1e-200, 1e200, 1], [0, 0, 0, 1e9]], (2, 4, 1, 1))
    denoise = lt.jit(lambda v, weight: TV(weight, (1, 2)).prox(v), backend=backend)
    found = denoise(scales * IMAGE + origins, np.broadcast_to(scales * weight, (4, 6, 7)))
    for x in (found - origins) / scales:
        assert norm(x - expected) < 1e-3 * norm(IMAGE - expected)


def test_heavy_weights_level_each_side_of_a_free_edge(uncompiled):
    v, weight = uniform((12, 12)), np.where(np.arange(12) == 5, 0, 1e12)
    expected = np.repeat([v[:, :6].mean(), v[:, 6:].mean()], 6)
    assert abs(TV(weight).prox(v) - expected).max() < 1e-4


@pytest.mark.parametrize("v", [IMAGE, IMAGE[0]], ids=["image", "line"])
def test_the_slope_at_no_weight(v, uncompiled):
    slope = lt.grad(lambda weight: lt.sum(v * TV(weight).prox(v)))(0.0)
    assert slope == pytest.approx(-TV()(v))


def test_a_hot_pixel_does_not_loosen_the_rest(uncompiled):
    warm, hot = IMAGE.copy(), IMAGE.copy()
    warm[0, 0], hot[0, 0] = 1e5, 1e9
    error = (TV(0.3).prox(hot) - hot) - (by_admm(warm, 0.3) - warm)
    assert norm(error) < 3e-3


def test_too_few_steps_raise_unless_no_accuracy_is_asked_for(uncompiled):
    with pytest.raises(RuntimeError, match="TV's prox is not accurate"):
        TV(1.2, max_iter=20).prox(IMAGE)
    rough = TV(0.3, tol=0, max_iter=20).prox(IMAGE)
    assert 1e-3 < abs(rough - by_admm(IMAGE, 0.3)).max() < 0.1


@pytest.mark.parametrize("v", [IMAGE, IMAGE[0]], ids=["image", "line"])
def test_nan_comes_through(v, uncompiled):
    assert np.isnan(TV(0.3).prox(np.where(v == v.max(), np.nan, v))).any()


@compiled_only_in_full
@pytest.mark.parametrize(
    ("v", "weight", "oracle"),
    [(IMAGE.ravel(), 0.2, by_least_squares), (IMAGE, 0.2, by_admm), (0 * IMAGE, 0.2, by_admm)],
    ids=["line", "image", "constant"],
)
def test_derivatives_by_the_data_and_the_weight(v, weight, oracle, backend):
    dv, ct, h = uniform(v.shape, seed=2), uniform(v.shape, seed=3), 1e-6

    def program(v, weight):
        def denoise(v, weight):
            return TV(weight, tol=1e-10).prox(v)

        return lt.jvp(denoise, (v, weight), (dv, 1.0))[1], lt.vjp(denoise, v, weight)[1](ct)

    expected = (oracle(v + h * dv, weight + h) - oracle(v - h * dv, weight - h)) / (2 * h)
    tangent, (by_data, by_weight) = lt.jit(program, backend=backend)(v, weight)
    np.testing.assert_allclose(tangent, expected, atol=1e-4)
    assert np.vdot(by_data, dv) + by_weight == pytest.approx(np.vdot(ct, expected), abs=1e-4)


@pytest.mark.full
def test_second_derivatives_and_complex_data(uncompiled):
    z, ct, h = IMAGE + 1j * IMAGE[::-1], uniform(IMAGE.shape, seed=3), 1e-4

    def f(t):
        return lt.sum(ct * abs(TV(0.1 + t / 10, tol=1e-13).prox(z + t * ct[::-1])) ** 2)

    low, middle, high = (float(f(t)) for t in (-h, 0.0, h))
    assert lt.grad(f)(0.0) == pytest.approx((high - low) / (2 * h), 1e-4)
    for second in lt.hessian(f), lt.grad(lt.grad(f)):
        assert second(0.0) == pytest.approx((high - 2 * middle + low) / h**2, 1e-2)
