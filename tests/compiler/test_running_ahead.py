"""A stencil that is tested in every step is tiled in time, and stops where Python would."""

import numpy as np
import pytest

import lazytensor as lt
from tests.helpers import assert_close, uniform


@pytest.fixture(autouse=True)
def _small_arrays_count_as_large(monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_NUM_THREADS", "2")
    monkeypatch.setenv("LAZYTENSOR_STRESS", "1")


def relaxed(u, tol, most):
    changes, k = np.zeros(60), -1
    for k in range(most):
        old = u.copy()
        u[1:-1, 1:-1] = (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2]) / 4.5
        changes[k] = np.abs(u - old).max()
        if changes[k] < tol:
            break
    return k, changes


def driven_wave(u, tol, most):
    before, t, k, change = u.copy(), 0.0, 0, 1.0
    while change > tol and k < most:
        pull = np.roll(u, 1, 0) + np.roll(u, -1, 0) - 2 * u
        before, u = u, 1.2 * u - 0.3 * before + 0.1 * pull + 0.01 / (1 + t)
        change = np.linalg.norm(u - before) / np.sqrt(u.size) + (u < 0).sum()
        t, k = t + 0.5, k + 1
    return u, before, t, k, change


@pytest.mark.parametrize("function", [relaxed, driven_wave])
def test_it_stops_at_the_same_step(function):
    compiled, u = lt.compile(function, backend="cpu", strict=True), uniform((96, 12))
    ends = [(0.0, most) for most in range(12)] + [(0.3 * 0.87**k, 55) for k in range(45)]
    for tol, most in ends:
        ours, theirs = u.copy(), u.copy()
        assert_close((compiled(ours, tol, most), ours), (function(theirs, tol, most), theirs))
    assert "wavefront" in str(compiled.explain(u, 0.1, 5))


def test_an_error_in_a_step_that_python_never_takes_is_not_raised():
    compiled, u = lt.compile(relaxed, backend="cpu", strict=True), uniform((96, 12))
    changes = relaxed(u.copy(), 0.0, 60)[1]
    assert compiled(u.copy(), (changes[-1] + changes[-2]) / 2, 100)[0] == 59
    with pytest.raises(IndexError):
        compiled(u.copy(), 0.0, 100)
