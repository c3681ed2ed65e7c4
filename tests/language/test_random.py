"""lt.random, against published answers, exact integer arithmetic and scipy.stats."""

import itertools
from collections import Counter

import numpy as np
import pytest
from scipy import stats

import lazytensor as lt
from lazytensor import random
from tests.helpers import assert_close, assert_same

KEY = np.array([7, 2024], np.uint32)
UNLIKELY = 1e-3

# Key, counter and result, from Random123's kat_vectors for threefry2x32 with 20 rounds.
KNOWN_ANSWERS = [
    (0x00000000_00000000, 0x00000000_00000000, [0x6B200159, 0x99BA4EFE]),
    (0xFFFFFFFF_FFFFFFFF, 0xFFFFFFFF_FFFFFFFF, [0x1CB996FC, 0xBB002BE7]),
    (0x13198A2E_03707344, 0x243F6A88_85A308D3, [0xC4923A9C, 0x483DF7A0]),
]


def drawn(function, *arguments, backend="numpy", **options):
    return lt.jit(lambda key: function(key, *arguments, **options), backend=backend)(KEY)


def test_threefry_gives_the_published_answers(backend):
    hashed = lt.jit(lambda seed, data: random.fold_in(random.key(seed), data), backend=backend)
    for seed, counter, answer in KNOWN_ANSWERS:
        assert_same(hashed(np.uint64(seed), np.uint64(counter)), np.array(answer, np.uint32))


def test_every_back_end_draws_the_same_stream(backend):
    def draw(seed, top):
        a, b = random.split(random.key(seed))
        exact = [
            random.bits(a, (3, 13), "uint8"),
            random.uniform(a, (3, 13), "float32", -2, top),
            random.uniform(a, (3, 13)),
            random.randint(a, (3, 13), -3, top),
            random.bernoulli(a, 0.3, (3, 13)),
        ]
        return exact, [random.normal(b, 39, "complex64"), random.exponential(b, 39)]

    exact, close = lt.jit(draw, backend=backend)(-5, 11)
    expected = lt.jit(draw, backend="numpy")(-5, 11)
    assert_same(exact, expected[0])
    assert_close(close, expected[1], single=1e-6, double=2e-15)


def test_a_key_is_carried_through_a_loop(backend):
    def step(k, state):
        key, total = state
        key, fresh = random.split(key)
        return key, total ^ random.bits(random.fold_in(fresh, k), 5)

    start = KEY, np.zeros(5, np.uint32)
    expected = start
    for k in range(3):
        expected = lt.jit(step, backend="numpy")(k, expected)
    looped = lt.jit(lambda state: lt.fori_loop(0, 3, step, state), backend=backend)
    assert_same(looped(start), expected)


def test_keys_are_mapped_over(backend):
    def draw(key):
        return random.randint(key, 5, 0, 100), random.permutation(key, 5)

    keys = drawn(random.split, 3)
    expected = zip(*map(lt.jit(draw, backend="numpy"), keys), strict=True)
    assert_same(lt.jit(lt.vmap(draw), backend=backend)(keys), list(map(np.stack, expected)))


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
def test_a_draw_is_never_stored(target):
    shake = lt.jit(lambda key, x: x + 0.1 * random.normal(key, x.shape), backend=target)
    x = np.zeros((512, 512))
    plan = shake.explain(KEY, x)
    assert plan.kernels_per_iteration == 1
    assert plan.bytes_per_iteration < 2.1 * x.nbytes


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("function", "law"),
    [(random.uniform, "uniform"), (random.normal, "norm"), (random.exponential, "expon")],
)
def test_floats_follow_their_law_and_are_independent(function, law, dtype):
    x = drawn(function, 50_000, dtype)
    assert x.dtype == dtype
    assert stats.kstest(x, law).pvalue > UNLIKELY
    assert stats.spearmanr(x[1:], x[:-1]).pvalue > UNLIKELY


def test_complex_normals_are_circular():
    z = drawn(random.normal, 50_000, "complex128")
    for part in (z.real, z.imag, (z * np.exp(1j)).real):
        assert stats.kstest(part * np.sqrt(2), "norm").pvalue > UNLIKELY


def test_uniform_never_reaches_its_upper_end():
    x = drawn(random.uniform, 1000, "float32", 2.0**24, 2.0**24 + 4)
    assert set(x) == {2.0**24, 2.0**24 + 2}


def test_split_keys_give_unrelated_streams():
    x = drawn(lambda key: [random.uniform(k, 20_000) for k in random.split(key, 3)])
    for a, b in itertools.combinations(x, 2):
        assert stats.pearsonr(a, b).pvalue > UNLIKELY
    assert_same(drawn(random.split, (2, 3))[1, 2], drawn(random.fold_in, 5))


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (-3, 4, "int64"),
        (0, 256, "uint8"),
        (-128, 128, "int8"),
        (5, 2**32, "uint32"),
        (-(2**63), 2**62 + 12345, "int64"),
        (0, 2**64, "uint64"),
    ],
)
def test_randint_scales_its_bits_exactly(low, high, dtype):
    x = drawn(random.randint, 2000, low, high, dtype)
    assert x.dtype == dtype
    for value, word in zip(x.tolist(), drawn(random.bits, 2000, "uint64").tolist(), strict=True):
        span = high - low
        assert (word * span) >> 64 <= value - low <= ((word + 1) * span - 1) >> 64


def test_integers_and_booleans_have_their_frequencies():
    assert stats.chisquare(np.bincount(drawn(random.randint, 50_000, 0, 37))).pvalue > UNLIKELY
    chances = np.array([0, 0.1, 0.7, 1], np.float32)
    hits = drawn(random.bernoulli, chances, (20_000, 4)).sum(0)
    for count, chance in zip(hits, chances, strict=True):
        assert stats.binomtest(count, 20_000, float(chance)).pvalue > UNLIKELY


def test_every_order_is_as_likely():
    orders = drawn(lambda key: lt.vmap(lambda k: random.permutation(k, 3))(random.split(key, 120)))
    counts = Counter(map(tuple, orders))
    assert set(counts) == set(itertools.permutations(range(3)))
    assert stats.chisquare(list(counts.values())).pvalue > UNLIKELY


def test_choices_follow_their_weights():
    weights = np.array([0, 1, 5, 0, 4, 0])
    counts = np.bincount(drawn(random.choice, 6, 20_000, p=weights), minlength=6)
    assert not counts[weights == 0].any()
    assert stats.chisquare(counts[weights > 0], 2000 * weights[weights > 0]).pvalue > UNLIKELY
    # Half of the items weigh three times as much, and so few are taken that this hardly changes.
    few = drawn(random.choice, 40_000, 400, False, np.tile([1.0, 3.0], 20_000))
    assert len(set(few)) == 400
    assert stats.binomtest(np.sum(few % 2), 400, 0.75).pvalue > UNLIKELY
    with pytest.raises(ValueError, match="at least 4 above zero"):
        drawn(random.choice, 6, 4, False, weights)


def test_arrays_are_shuffled_and_sampled_along_an_axis(backend):
    def draw(key, table):
        sample = random.choice(key, table, (2, 2), p=table[1], axis=1)
        return random.permutation(key, table, axis=1), sample

    table = np.arange(18).reshape(2, 9)
    shuffled, sample = lt.jit(draw, backend=backend)(KEY, table)
    assert_same(shuffled, table[:, drawn(random.permutation, 9)])
    assert_same(sample, table[:, drawn(random.choice, 9, (2, 2), p=table[1])])


@pytest.mark.parametrize(
    ("kind", "message", "call"),
    [
        (TypeError, "lt.random.key", lambda: random.uniform(0)),
        (TypeError, "lt.vmap", lambda: random.normal(random.split(KEY))),
        (TypeError, "one integer", lambda: random.key(0.5)),
        (TypeError, "one integer", lambda: random.fold_in(KEY, [1, 2])),
        (OverflowError, "too large", lambda: random.key(2**64)),
        (TypeError, "float32 or float64", lambda: random.uniform(KEY, 3, "int32")),
        (TypeError, "unsigned", lambda: random.bits(KEY, 3, "int32")),
        (ValueError, "broadcast", lambda: random.uniform(KEY, 3, minval=np.zeros((2, 3)))),
        (TypeError, "integers", lambda: random.randint(KEY, 3, 0, 2.5)),
        (ValueError, "minval < maxval", lambda: random.randint(KEY, 3, 4, 4)),
        (ValueError, "within uint8", lambda: random.randint(KEY, 3, 0, 257, "uint8")),
        (ValueError, "4 different", lambda: random.choice(KEY, 3, 4, replace=False)),
        (ValueError, "p has shape", lambda: random.choice(KEY, 3, p=[0.5, 0.5])),
    ],
)
def test_bad_arguments_are_refused(kind, message, call):
    with pytest.raises(kind, match=message):
        call()


def test_an_empty_range_is_refused_at_run_time():
    draw = lt.jit(lambda top: random.randint(KEY, 3, 0, top), backend="numpy")
    assert_same(draw(1), np.zeros(3, np.int64))
    with pytest.raises(ValueError, match="minval < maxval"):
        draw(0)
