"""Small matrix products are tiled in registers, and fuse with what lies around them."""

import itertools
import math

import numpy as np
import pytest

import lazytensor as lt
from codegen.backends.cpu import machine
from codegen.backends.cpu.target import PRODUCT_ROWS, _whole_vectors
from tests.helpers import assert_close, assert_like_numpy, integers, uniform

SHAPES = [(53, 7, 31), (200, 20, 3), (9, 300, 48), (5, 600, 17), (40, 2, 100), (33, 33, 33)]


@pytest.mark.parametrize("dtype", ["f4", pytest.param("f8", marks=pytest.mark.full)])
@pytest.mark.parametrize("stress", ["0", pytest.param("1", marks=pytest.mark.full)])
def test_every_remainder_and_layout_is_exact(dtype, stress, backend, monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_STRESS", stress)
    layouts = itertools.cycle(itertools.product("CF", repeat=2))
    pairs = [
        (
            np.asarray(integers((m, k), dtype), order=x),
            np.asarray(integers((k, n), dtype, 1), order=y),
        )
        for (m, k, n), (x, y) in zip(SHAPES * (1 + (backend == "cpu")), layouts, strict=False)
    ]
    assert_like_numpy(backend, lambda xp, pairs: [(a + 1) @ b for a, b in pairs], pairs)


def gradient_in_numpy(weights, x, y):
    layers = [x]
    for w in weights[:-1]:
        layers.append(np.tanh(layers[-1] @ w))
    error, found = layers[-1] @ weights[-1] - y, []
    for w, layer in zip(weights[::-1], layers[::-1], strict=True):
        found.insert(0, layer.T @ error)
        error = error @ w.T * (1 - layer**2)
    return found


def squared_error(weights, x, y):
    for w in weights[:-1]:
        x = lt.tanh(x @ w)
    return lt.sum((x @ weights[-1] - y) ** 2) / 2


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
@pytest.mark.parametrize(
    "sizes", [(4, 32, 16, 4), pytest.param((3, 20, 50, 1), marks=pytest.mark.full)]
)
def test_a_block_of_samples_goes_forward_and_back_without_leaving_the_cache(sizes, target):
    weights = [uniform(shape, seed=k) for k, shape in enumerate(itertools.pairwise(sizes))]
    x, y = uniform((100_000, sizes[0])), uniform((100_000, sizes[-1]), seed=9)
    gradient = lt.jit(lt.grad(squared_error), backend=target)
    assert_close(gradient(weights, x[:301], y[:301]), gradient_in_numpy(weights, x[:301], y[:301]))
    hidden = len(x) * sum(sizes[1:-1]) * x.itemsize
    assert gradient.explain(weights, x, y).bytes_per_iteration < x.nbytes + y.nbytes + hidden / 2


def test_a_large_transposed_factor_is_exact():
    a, b = integers((1501, 1203), "f4"), integers((1501, 19), "f4", 1)
    assert_like_numpy("cpu", lambda xp, a, b: xp.maximum(a.T @ b, 0), a, b)


@pytest.mark.parametrize(("share", "passes"), [(0.4, 1), (1.2, 2)])
def test_a_batch_stays_in_one_kernel_while_its_weights_stay_in_l2(share, passes):
    width = int(share * machine.own_cache_bytes() / (4 * 1200))
    weights = [uniform(shape, np.float32) / 30 for shape in [(1200, width), (width, 10)]]
    x, y = uniform((330, 1200), np.float32), uniform((330, 10), np.float32)
    loss = lt.jit(squared_error, backend="cpu")
    expected = np.sum((np.tanh(x @ weights[0]) @ weights[1] - y) ** 2) / 2
    assert_close(loss(weights, x, y), expected)
    assert loss.explain(weights, x, y).kernels_per_iteration == passes


@pytest.mark.parametrize("team", [2, 3, 16])
@pytest.mark.parametrize("rows", [128, 200, 777])
def test_a_few_blocks_are_shared_out_evenly(rows, team):
    block = _whole_vectors(rows, PRODUCT_ROWS, team)
    busiest = block * math.ceil(rows / block / team)
    assert block % 16 == 0 and busiest <= 1.25 * rows / team + 16
