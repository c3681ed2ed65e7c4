"""Random draws under `lt.compile` are Python's, and leave each generator where Python would."""

import copy
import random
import threading

import numpy as np
import pytest

import lazytensor as lt
from tests.helpers import assert_same


def legacy(rng, n, scale):
    out = np.zeros((n, 9))
    for k in range(n):
        out[k, :3] = rng.rand(), rng.randn(), rng.randint(-k - 1, 3 * k + 2**k)
        out[k, 3:5] = rng.normal(k, scale * k), rng.standard_t(3)  # which takes a spare normal
        out[k, 5:8] = rng.randn(3) + rng.uniform(-scale, k, size=3) + rng.randint(7, size=3)
        out[k, 8] = rng.random_sample() if out[k, 0] < 0.5 else rng.normal(scale=np.ones(1))[0]
    return out, rng.randint(5), rng.randn(), rng.rand(2, 1)


def modern(rng, n, scale):
    out = np.zeros((n, 9))
    for k in range(n):
        out[k, :3] = rng.random(), rng.standard_normal(), rng.integers(-k - 1, 3 * k + 2**k)
        out[k, 3:5] = rng.normal(k, scale * k), rng.poisson(3)
        out[k, 5:8] = (
            rng.exponential(scale, 3) + rng.uniform(-scale, k, 3) + rng.integers(7, size=3)
        )
        out[k, 8] = rng.random(dtype="f") + rng.integers(3, endpoint=True) + rng.integers(1)
    return out, rng.integers(5), rng.standard_exponential(), rng.random((2, 1))


@pytest.mark.parametrize(
    "function, make", [(legacy, np.random.RandomState), (modern, np.random.Generator)]
)
def test_draws_are_numpys_bit_for_bit(function, make, backend):
    compiled = lt.compile(function, backend=backend, strict=True)
    for bits, n in (np.random.MT19937, 41), (np.random.MT19937, 6), (np.random.PCG64, 7):
        (ours := make(bits(n))).standard_normal(n)
        theirs = copy.deepcopy(ours)
        for got, expected in zip(compiled(ours, n, 0.3), function(theirs, n, 0.3), strict=True):
            assert type(got) is type(expected)
            assert_same(np.asarray(got), np.asarray(expected))
        assert_same(ours.standard_normal(3), theirs.standard_normal(3))


def metropolis(spins, sweeps, seed):
    np.random.seed(seed)
    own = np.random.default_rng(seed)
    for _ in range(sweeps):
        for _ in range(len(spins)):
            k = np.random.randint(0, len(spins))
            cost = 2 * spins[k] * (spins[k - 1] + spins[(k + 1) % len(spins)])
            if cost <= 0 or own.random() < 2.0**-cost + 1e-3 * np.random.randn():
                spins[k] *= -1


def test_common_draws_do_not_leave_the_program():
    compiled, (ours, theirs) = lt.compile(metropolis, backend="cpu"), np.ones((2, 30), int)
    compiled(ours, 200, 1)
    following = np.random.randn()
    metropolis(theirs, 200, 1)
    assert_same(ours, theirs)
    plan = compiled.explain(ours, 200, 1)
    assert following == np.random.randn() and not plan.breaks and not plan.host_syncs_per_iteration


@pytest.mark.parametrize(
    "draw",
    [lambda r, x: r.normal(0, x), lambda r, x: r.integers(int(x)), lambda r, x: r.uniform(0, x)],
)
def test_a_bad_parameter_raises_numpys_error_after_the_same_draws(draw):
    def function(rng, x):
        return rng.random() + draw(rng, x[0])

    ours, theirs = np.random.default_rng(0), np.random.default_rng(0)
    for each, rng in (lt.compile(function, backend="numpy"), ours), (function, theirs):
        with pytest.raises(ValueError, match=r"< 0|<= 0"):
            each(rng, -np.ones(1))
    assert ours.random() == theirs.random()


def test_a_size_that_is_drawn_is_drawn_at_each_call(backend):
    def function(x):
        return x + np.ones(int(random.random() * 10) + 1).sum()

    compiled, results = lt.compile(function, backend=backend), []
    for each in compiled, function:
        random.seed(0)
        results.append([each(np.zeros(1))[0] for _ in range(6)])
    assert results[0] == results[1]


def test_generators_that_share_their_bits_see_each_others_draws():
    def both(a, b):
        return [a.random(), b.random(), a.random()]

    bits = np.random.PCG64(0)
    with pytest.warns(RuntimeWarning, match="share their bits"):
        got = lt.compile(both, backend="numpy")(*map(np.random.Generator, (bits, bits)))
    assert got == list(np.random.default_rng(0).random(3))


@pytest.mark.filterwarnings("ignore:This call ran again")
def test_threads_that_share_a_generator_get_each_number_once():
    @lt.compile(backend="cpu")
    def fill(rng, out):
        for k in range(len(out)):
            out[k] = rng.random()

    rng, rows = np.random.default_rng(0), np.zeros((4, 20_000))
    workers = [threading.Thread(target=fill, args=(rng, row)) for row in rows]
    for each in workers:
        each.start()
    for each in workers:
        each.join()
    assert_same(np.sort(rows, None), np.sort(np.random.default_rng(0).random(rows.size)))
