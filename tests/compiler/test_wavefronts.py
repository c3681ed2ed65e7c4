"""Stencil chains and time tiling change the order of the work, and not one bit of its result."""

import re

import numpy as np
import pytest

import lazytensor as lt
from tests.helpers import assert_same, uniform


def padded(xp, u, t):
    g = xp.pad(u, 1)
    return u + t * (g[:-2, 1:-1] + g[2:, 1:-1] + g[1:-1, :-2] + g[1:-1, 2:] - 4 * u)


def reflected_and_wide(xp, u, t):
    g = xp.pad(u, ((2, 2), (0, 0)), mode="reflect")
    return u + t * (g[:-4] + g[4:] - g[1:-3] - g[3:-1])


def assigned(xp, u, t):
    new = u.copy()
    new[1:-1, 1:-1] += t * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    new[0] = new[1]
    return new / 2


def periodic(xp, u, t):
    return u + t * (xp.roll(u, 1, axis=0) - xp.roll(u, (-2, 1), axis=(0, 1)))


def chained(xp, u, t):
    flux = xp.diff(u, axis=0) / (1 + xp.diff(u, axis=0) ** 2) / 3
    return u + t * xp.diff(xp.pad(flux, ((1, 1), (0, 0))), axis=0)


def solid(xp, u, t):
    new = u.copy()
    new[1:-1, 1:-1, 1:-1] = t * (u[:-2, 1:-1, 1:-1] + u[2:, 1:-1, 1:-1] + u[1:-1, 2:, :-2])
    return new


def evolve(step, u, count):
    def body(_, state):
        return step(lt, *state), state[1] * 0.99

    return lt.fori_loop(0, count, body, (u, np.float32(0.2)))[0]


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    "threads",
    [pytest.param(1, marks=pytest.mark.full), 3, pytest.param(16, marks=pytest.mark.full)],
)
@pytest.mark.parametrize("step", [padded, reflected_and_wide, assigned, periodic, chained, solid])
def test_a_tiled_loop_gives_numpys_bits(step, threads, monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_NUM_THREADS", str(threads))
    u = uniform((301, 130, 129) if step is solid else (4099, 1030), np.float32)
    f = lt.jit(lambda u, count: evolve(step, u, count), backend="cpu")
    assert "wavefront," in str(f.explain(u, 0))
    expected, t = u, np.float32(0.2)
    for count in range(36):
        if count in (0, 1, 35):  # nothing, part of a pass, and more than one
            assert_same(f(u, count), expected)
        expected, t = step(np, expected, t), t * 0.99


def test_a_chain_that_ends_in_a_sum_keeps_the_sums_bits(monkeypatch):
    def smoothed(u):
        v = lt.exp(u)
        return lt.sum(lt.pad(v[1:] - v[:-1], ((0, 1), (0, 0))) ** 2), v

    u = uniform((2048, 1500), np.float32)
    shared = lt.jit(smoothed, backend="cpu")
    assert "wavefront," in str(shared.explain(u))
    monkeypatch.setenv("LAZYTENSOR_DISABLE", "tile")
    apart = lt.jit(smoothed, backend="cpu")
    assert "wavefront," not in str(apart.explain(u))
    assert_same(shared(u), apart(u))


@pytest.mark.parametrize(
    "step", [lambda u: u / lt.sum(u), lambda u: u + u[::-1], lambda u: u + u.T]
)
def test_a_step_that_reaches_far_is_not_tiled_in_time(step):
    f = lt.jit(lambda u: lt.fori_loop(0, 9, lambda _, u: step(u), u), backend="cpu")
    assert "wavefront," not in str(f.explain(np.empty((2048, 2048))))


def test_threads_are_used_only_where_they_pay(monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_NUM_THREADS", "16")
    f = lt.jit(lambda u: evolve(padded, u, 1000), backend="cpu")
    plans = [str(f.explain(np.empty((n, n), np.float32))) for n in (32, 256, 2048)]
    assert "on one thread" in plans[0]
    assert any(f"on {team} threads" in plans[1] for team in range(2, 16))
    assert "on 16 threads" in plans[2]


@pytest.mark.parametrize("threads", ["2", "16"])
def test_a_loop_that_one_member_runs_is_in_no_wavefront(threads, monkeypatch):
    """The others would wait at its barriers for ever."""
    monkeypatch.setenv("LAZYTENSOR_NUM_THREADS", threads)
    monkeypatch.setenv("LAZYTENSOR_LARGEST_FIXED", "4")

    def function(xp, small, large):
        def step(_, pair):
            return pair[0] + pair[1], 3 * pair[1]

        return xp.fori_loop(0, 5, step, (small + 1, 2 * small)), 3 * large

    arguments = np.arange(256, dtype="i4"), np.arange(10**6)
    run = lt.jit(lambda *x: function(lt, *x), backend="cpu")
    source = run.explain(*arguments).source
    lone = re.findall(r"goto wait(\d+);\n(.*?)done\1:", source, re.S)
    assert lone and not any("lt_flush" in body for _, body in lone)
    pair = arguments[0] + 1, 2 * arguments[0]
    for _ in range(5):
        pair = pair[0] + pair[1], 3 * pair[1]
    assert_same(run(*arguments), (pair, 3 * arguments[1]))
