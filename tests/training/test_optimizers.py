"""Each optimiser takes the steps of its paper."""

import numpy as np
import pytest

import lazytensor as lt
from lazytensor import optim
from tests.helpers import assert_close
from tests.training import problem
from tests.training.problem import DATA, PARAMS, ROWS, adam, fit, flat, value_and_gradient


def momentum(p, g, t, memory):
    memory["v"] = 0.9 * memory.get("v", 0) + g
    return p - 0.02 * memory["v"]


def nesterov(p, g, t, memory):
    memory["v"] = 0.9 * memory.get("v", 0) + g
    return p - 0.02 * (g + 0.9 * memory["v"])


def adagrad(p, g, t, memory):
    memory["s"] = memory.get("s", 0) + g**2
    return p - 0.1 * g / (np.sqrt(memory["s"]) + 1e-10)


def rmsprop(p, g, t, memory):
    memory["s"] = 0.99 * memory.get("s", 0) + 0.01 * g**2
    return p - 0.01 * g / (np.sqrt(memory["s"]) + 1e-8)


def adamw(p, g, t, memory):
    return adam(p, g, t, memory) - 0.01 * 0.3 * p


def saga(p, g, t, memory):
    table, rows = memory.setdefault("table", np.zeros((ROWS, p.size))), memory["rows"]
    estimate = g - table[rows].mean(0) + table.mean(0)
    table[rows] = [value_and_gradient(p, *(column[[k]] for column in DATA))[1] for k in rows]
    return p - 0.05 * estimate


def clipped_scheduled_and_shrunk(p, g, t, memory):
    g, rate = np.clip(g, -0.3, 0.3), 0.2 * 0.5 ** ((t - 1) // 30)
    p = p - rate * g * min(1, 0.5 / np.linalg.norm(g))
    return np.sign(p) * np.maximum(abs(p) - rate * 0.02, 0)


CASES = {
    "SGD": (optim.SGD(0.1), lambda p, g, t, memory: p - 0.1 * g),
    "momentum": (optim.SGD(0.02, 0.9), momentum),
    "Nesterov": (optim.SGD(0.02, 0.9, nesterov=True), nesterov),
    "AdaGrad": (optim.AdaGrad(0.1), adagrad),
    "RMSProp": (optim.RMSProp(0.01), rmsprop),
    "Adam": (optim.Adam(0.01), adam),
    "AdamW": (optim.AdamW(0.01, weight_decay=0.3), adamw),
    "SAGA": (optim.SAGA(0.05), saga),
    "extras": (
        optim.SGD(
            optim.StepDecay(0.2, 30, 0.5), clip_value=0.3, clip_norm=0.5, prox=lt.prox.L1(0.02)
        ),
        clipped_scheduled_and_shrunk,
    ),
}


def check_steps(name, backend):
    optimizer, rule = CASES[name]
    result = fit(optimizer, backend=backend)
    assert_close((flat(result.params), result.history["loss"]), problem.train(rule), double=1e-9)


def test_100_steps_of_adam_agree_with_numpy(backend):
    check_steps("Adam", backend)


@pytest.mark.parametrize("name", CASES)
def test_each_rule_is_that_of_its_paper(name):
    check_steps(name, "numpy")


@pytest.mark.full
@pytest.mark.parametrize("name", CASES)
def test_100_steps_agree_with_numpy_everywhere(name, backend):
    check_steps(name, backend)


def test_update_serves_a_loop_of_ones_own(uncompiled):
    optimizer, gradient = optim.Adam(0.01), lt.jit(lt.grad(problem.loss))
    params, state, expected, memory = PARAMS, optimizer.init(PARAMS), flat(PARAMS), {}
    for t in 1, 2, 3:
        reordered = [dict(reversed(layer.items())) for layer in gradient(params, *DATA)]
        params, state = optimizer.update(params, reordered, state)
        expected = adam(expected, value_and_gradient(expected, *DATA)[1], t, memory)
    assert_close(flat(params), expected)
    with pytest.raises(ValueError, match=r"params\[0\]\['weights'\] is float64\[3, 4\], but its"):
        optimizer.update(params, [{"weights": np.ones(4), "bias": np.ones(4)}, params[1]], state)
    with pytest.raises(ValueError, match="velocity"):
        optim.SGD(0.1, 0.9).update(params, params, state)
    with pytest.raises(TypeError, match=r"through lt\.optim\.fit"):
        optim.SAGA(0.1).init(params)


def test_schedules_have_their_closed_forms():
    steps = np.array([0, 3, 4, 10, 16, 30])
    schedules = (
        optim.CosineDecay(1.0, 16, final=0.2, warmup=4),
        optim.ExponentialDecay(2.0, 10, 0.5),
        optim.StepDecay(2.0, 10, 0.5),
    )
    rates = lt.jit(lambda all, steps: [s(steps) for s in all], backend="numpy")(schedules, steps)
    cosine = np.array([0.2, 0.8, 1, 0.6, 0.2, 0.2])
    assert_close(rates, [cosine, 2 * 0.5 ** (steps / 10), 2 * 0.5 ** (steps // 10)])


def test_saga_reaches_the_lasso_with_a_constant_rate():
    x, y = DATA[0], DATA[1][:, 0]

    def loss(w, x, y):
        return lt.mean((x @ w - y) ** 2) / 2

    optimizer = optim.SAGA(0.1, prox=lt.prox.L1(0.1))
    w = optim.fit(loss, np.zeros(3), (x, y), optimizer, epochs=99, batch_size=2, backend="numpy").x
    slope = x.T @ (x @ w - y) / ROWS
    assert 0 < np.count_nonzero(w) < 3
    assert np.allclose(slope[w != 0], -0.1 * np.sign(w[w != 0]), atol=1e-9, rtol=0)
    assert np.all(abs(slope[w == 0]) <= 0.1)


def test_complex_and_python_parameters_are_learned():
    z = np.exp(1j * np.arange(8.0))

    def loss(params, z, target):
        return lt.nn.mean_squared_error(params["gain"] * z + params["offset"], target)

    def positive(params, rate):
        return params | {"offset": lt.maximum(params["offset"], 0)}

    start, data = {"gain": 0j, "offset": 0.0}, (z, (1 - 2j) * z + 0.5)
    optimizer = optim.Adam(0.1, clip_value=1, prox=positive)
    found = optim.fit(loss, start, data, optimizer, epochs=300, backend="numpy").params
    assert np.allclose([found["gain"], found["offset"]], [1 - 2j, 0.5], atol=1e-5)


def test_clipping_survives_a_gradient_whose_square_overflows():
    optimizer, p = optim.SGD(1, clip_norm=5), np.zeros(2, np.float32)
    step = lt.jit(lambda p, g: optimizer.update(p, g, optimizer.init(p))[0], backend="numpy")
    assert_close(step(p, np.float32([3e30, 4e30])), np.float32([-3, -4]))


def test_the_memory_of_a_gradient_decays_to_zero_and_not_to_a_subnormal():
    def decayed(optimizer, p):
        start = optimizer.update(p, p, optimizer.init(p))
        return lt.fori_loop(0, 500, lambda _, c: optimizer.update(c[0], 0 * p, c[1]), start)[1]

    for optimizer in optim.SGD(0.1, 0.8), optim.Adam(0.1, 0.8, 0.8):
        state = lt.jit(decayed, backend="numpy")(optimizer, np.ones(2, np.float32))
        assert np.max(list(state.slots.values())) == 0


@pytest.mark.parametrize(
    "make, kind, message",
    [
        (lambda: optim.SGD(-1), ValueError, "SGD's rate must be zero or more"),
        (lambda: optim.SGD(np.nan), ValueError, "SGD's rate"),
        (lambda: optim.SGD("fast"), TypeError, "SGD's rate must be a number"),
        (lambda: optim.SGD(0.1, nesterov=True), ValueError, "needs a momentum"),
        (lambda: optim.Adam(0.1, beta2=1), ValueError, "Adam's beta2 .* below 1"),
        (lambda: optim.Adam(0.1, clip_norm=0), ValueError, "clip_norm must be above zero"),
        (lambda: optim.Adam(0.1, prox=0.1), TypeError, "prox must be"),
        (lambda: optim.CosineDecay(0.1, 10, warmup=10), ValueError, "warmup .* below 10"),
    ],
)
def test_bad_settings_are_refused_by_name(make, kind, message):
    with pytest.raises(kind, match=message):
        make()


def test_a_rate_has_a_derivative_although_a_parameter_is_unused():
    def trained(rate):
        optimizer, data = lt.optim.AdaGrad(rate), (np.ones(3),)
        fitted = lt.optim.fit(
            lambda w, x: lt.mean(w[0] ** 2 * x), np.ones(2), data, optimizer, epochs=2
        )
        return fitted.params.sum()

    def by_hand(rate):
        return 2 - rate - rate * (1 - rate) / np.sqrt(1 + (1 - rate) ** 2)

    slope = lt.jit(lt.grad(trained), backend="numpy")(0.1)
    assert slope == pytest.approx(by_hand(0.1 + 1e-20j).imag / 1e-20)
