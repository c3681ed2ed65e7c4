"""Layers, activations and losses, and their gradients, against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.signal
import scipy.special

import lazytensor as lt
from lazytensor import nn
from tests.helpers import assert_close, assert_same, uniform
from tests.training import problem


def correlate(params, x, stride, margins):
    weights, x = params["weights"], np.pad(x, [(0, 0), *margins, (0, 0)])
    kernels = np.moveaxis(weights, -1, 0)[:, None]
    y = np.concatenate([scipy.signal.correlate(x, k, "valid", "direct") for k in kernels], -1)
    return y[:, *(slice(None, None, s) for s in stride)] + params.get("bias", 0)


def differences(function, x, step=1e-6):
    shifts = step * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([function(x + h) - function(x - h) for h in shifts], x.shape) / (2 * step)


def test_gradients_of_dense_and_convolutional_networks(backend):
    model = nn.Sequential(
        nn.Conv(2, 2, (3, 2)),
        nn.relu,
        nn.MaxPool((2, 2)),
        nn.Conv(2, 3, (1, 1), bias=False),
        nn.AveragePool((2, 1)),
        nn.flatten,
    )
    x, labels = uniform((2, 5, 2, 2)), np.array([2, 0])
    first, bias, second = uniform((3, 2, 2, 2), seed=1), uniform(2), uniform((1, 1, 2, 3), seed=2)

    def loss(first, bias, second, x, labels):
        logits = model([{"weights": first, "bias": bias}, {"weights": second}], x)
        return nn.cross_entropy(logits, labels)

    def expected(first=first, bias=bias, second=second):
        maps = correlate({"weights": first, "bias": bias}, x, (1, 1), [(1, 1), (0, 1)])
        pooled = np.maximum(maps, 0)[:, :4].reshape(2, 2, 4, 2).max(2)
        logits = (pooled @ second[0, 0]).mean(1)
        return -scipy.special.log_softmax(logits, 1)[[0, 1], labels].mean()

    @lt.jit(backend=backend)
    def both(convolutional, dense):
        return lt.value_and_grad(loss, (0, 1, 2))(*convolutional), lt.grad(problem.loss)(*dense)

    ours, dense = both((first, bias, second, x, labels), (problem.PARAMS, *problem.DATA))
    grads = (
        differences(lambda w: expected(first=w), first),
        differences(lambda b: expected(bias=b), bias),
        differences(lambda w: expected(second=w), second),
    )
    assert_close(ours, (expected(), grads), double=1e-7)
    by_hand = problem.value_and_gradient(problem.flat(problem.PARAMS), *problem.DATA)[1]
    assert_close(problem.flat(dense), by_hand)


@pytest.mark.parametrize(
    "layer, space, margins",
    [
        (nn.Conv(2, 3, (4,), stride=3), (8,), [(1, 1)]),
        (nn.Conv(2, 3, (3, 3), stride=2), (4, 5), [(0, 1), (1, 1)]),
        (nn.Conv(2, 3, (1, 2), stride=(3, 1), bias=False), (6, 3), [(0, 0), (0, 1)]),
        (nn.Conv(2, 1, (2, 2, 3), padding="valid"), (3, 2, 4), [(0, 0)] * 3),
    ],
)
def test_convolution_strides_and_pads(layer, space, margins, uncompiled):
    params = {name: p + 0.5 for name, p in layer.init(0, "float64").items()}
    x = uniform((2, *space, 2))
    assert_close(layer(params, x), correlate(params, x, layer.stride, margins))


def test_activations_and_their_slopes_hold_far_out():
    x = np.array([-800, -2, -0.3, 0.4, 3, 800, np.nan])
    known = {
        nn.relu: lambda x: np.maximum(x, 0),
        nn.leaky_relu: lambda x: np.maximum(x, 0.01 * x),
        nn.elu: lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0)),
        nn.softplus: lambda x: -scipy.special.log_expit(-x),
        nn.silu: lambda x: x * scipy.special.expit(x),
        nn.gelu: lambda x: x * scipy.special.expit(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3)),
    }
    for ours, theirs in known.items():
        value, slope = lt.jit(lt.vmap(lt.value_and_grad(ours)), backend="numpy")(x)
        assert_close(value, theirs(x))
        assert_close(slope[:-1], (theirs(x + 1e-5) - theirs(x - 1e-5))[:-1] / 2e-5, double=1e-7)
        assert ours(lt.zeros(2, "float32")).dtype == np.float32


def test_losses_are_means():
    a, b = 3 * uniform((4, 3)), uniform((4, 3), seed=1)
    chances, masked = scipy.special.softmax(b, 1), np.where(np.eye(4, 3, -1), -np.inf, a)
    labels, log_softmax = np.array([0, 1, 2, 0], np.uint8), scipy.special.log_softmax
    signed = np.where(b > 0, 500 * a, -500 * a)
    cases = [
        (nn.mean_squared_error(a, b), np.mean((a - b) ** 2)),
        (nn.mean_absolute_error(a, b), np.mean(abs(a - b))),
        (nn.huber(a, b, 0.7), np.mean(scipy.special.huber(0.7, a - b))),
        (nn.cross_entropy(a, chances), -np.mean(np.sum(chances * log_softmax(a, 1), 1))),
        (nn.cross_entropy(masked, labels), -np.mean(log_softmax(masked, 1)[range(4), labels])),
        (nn.binary_cross_entropy(500 * a, b > 0), -np.mean(scipy.special.log_expit(signed))),
    ]
    for ours, expected in cases:
        assert_close(lt.evaluate(ours, backend="numpy"), expected)


def test_initializers_have_their_variances():
    key, shape = lt.random.key(0), (3, 3, 40, 60)
    variances = {nn.glorot_uniform: 2 / 900, nn.he_normal: 2 / 360, nn.lecun_normal: 1 / 360}
    for initializer, variance in variances.items():
        weights = lt.evaluate(initializer(key, shape), backend="numpy")
        assert np.mean(weights**2) == pytest.approx(variance, rel=0.03)


def test_each_seed_and_layer_has_weights_of_its_own(uncompiled):
    model = nn.Sequential(nn.MLP([3, 3, 3]), nn.tanh, nn.Dense(3, 3))
    weights = [p["weights"] for inner, last in map(model.init, (0, 1)) for p in (*inner, last)]
    assert np.unique(weights).size == 6 * 9
    assert_same(np.asarray(model.init(lt.random.key(1))[1]["weights"]), weights[-1])


@pytest.mark.parametrize(
    "call, kind, message",
    [
        (lambda: nn.Dense(0, 2), ValueError, "inputs must be at least 1"),
        (lambda: nn.Conv(1, 2, 3), TypeError, r"window needs a size for each axis"),
        (lambda: nn.Sequential([nn.relu]), TypeError, "takes layers and functions"),
        (lambda: problem.MODEL(problem.PARAMS, np.ones((5, 2))), ValueError, r"\(\.\.\., 3\)"),
        (lambda: problem.MODEL(np.ones((2, 3)), problem.PARAMS), ValueError, "list of parameters"),
        (lambda: problem.MODEL(problem.PARAMS[::-1], np.ones(3)), ValueError, r"shape \(3, 4\)"),
        (lambda: nn.MaxPool((2, 2))(np.ones((4, 4, 1))), ValueError, "batch, size, size, channels"),
        (lambda: nn.MaxPool((5,))(np.ones((1, 4, 1))), ValueError, "does not fit"),
        (lambda: nn.cross_entropy(np.ones((4, 3)), np.ones(4)), ValueError, "Give integers"),
        (lambda: float(nn.binary_cross_entropy([0.0], [-1])), ValueError, "from 0 to 1"),
    ],
)
def test_mistakes_are_named(call, kind, message, uncompiled):
    with pytest.raises(kind, match=message):
        call()


def test_a_confident_logit_keeps_its_small_loss(backend):
    losses = lt.jit(lt.vmap(nn.binary_cross_entropy), backend=backend)
    logits = np.float32([20, -20, 0])
    assert_close(
        losses(logits, np.array([1, 0, 1])) / np.logaddexp(0, -abs(logits)), np.ones(3, "f")
    )


def test_huber_refuses_a_negative_delta():
    with pytest.raises(ValueError, match="delta must be positive"):
        nn.huber(np.ones(2), np.zeros(2), -1)
