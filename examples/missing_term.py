"""A network inside a differential equation learns the missing term of a predator-prey model.

    python examples/missing_term.py [--epochs 1000] [--out folder]

We know that prey multiply and predators starve, but not how they interact. The network stands for
that, and is trained through the solver on noisy counts: a universal differential equation
(Rackauckas and others, 2020). A regression on its output then names the term.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import lazytensor as lt

GROWTH = np.array([1.3, -1.8])  # known
INTERACTION = np.array([-0.9, 0.8])  # unknown, times prey times predators
START = np.array([1.0, 2.5])
INTERVAL, SAMPLES, NOISE = 0.1, 81, 0.01
WINDOW = 8  # intervals that one solve spans; over a long one, a poor model loses the phase
CANDIDATES = {"1": (0, 0), "x": (1, 0), "y": (0, 1), "x^2": (2, 0), "x y": (1, 1), "y^2": (0, 2)}

network = lt.nn.MLP([2, 16, 16, 2])


def true_rhs(t, y, _):
    return GROWTH * y + INTERACTION * y[0] * y[1]


def learned_term(params, y):
    return 3 * network(params, y / 2 - 1)  # scaled, so that the network's values are near 1


def learned_rhs(t, y, params):
    return GROWTH * y + learned_term(params, y)


def simulate(rhs, params, times):
    return lt.ode.solve(rhs, (0, times[-1]), START, params, method="tsit5", t_eval=times).ys


def loss(params, starts, observed):
    times = INTERVAL * np.arange(1, WINDOW + 1)
    options = {"method": "tsit5", "rtol": 1e-4, "t_eval": times, "max_steps": 64}
    solution = lt.ode.ensemble(learned_rhs, (0, times[-1]), starts, params, over="y0", **options)
    return lt.nn.mean_squared_error(solution.ys, observed)


def train(counts, epochs):
    windows = np.stack([counts[k : k + WINDOW + 1] for k in range(0, SAMPLES - WINDOW, 3)])
    optimizer = lt.optim.Adam(lt.optim.CosineDecay(0.02, epochs), clip_norm=1.0)
    data = windows[:, 0], windows[:, 1:]
    return lt.optim.fit(loss, network.init(0, "float64"), data, optimizer, epochs=epochs)


def formula(states, values):
    """The one candidate that explains `values` best, and its coefficient."""
    terms = {name: np.prod(states**powers, axis=1) for name, powers in CANDIDATES.items()}
    name = max(terms, key=lambda name: abs(terms[name] @ values) / np.linalg.norm(terms[name]))
    return f"{terms[name] @ values / (terms[name] @ terms[name]):+.3f} {name}"


def draw(result, counts, path):
    times = np.linspace(0, 2 * INTERVAL * (SAMPLES - 1), 400)
    truth, learned = simulate(true_rhs, None, times), simulate(learned_rhs, result.params, times)
    figure = Figure(figsize=(13, 3.8), layout="constrained")
    populations, terms, losses = figure.subplots(1, 3, width_ratios=[2, 1.2, 1])
    observed_at, cycle = INTERVAL * np.arange(SAMPLES), times < times[-1] / 3
    true_term = INTERACTION * truth.prod(axis=1, keepdims=True)
    for k, name in enumerate(["prey x", "predators y"]):
        populations.plot(observed_at, counts[:, k], f"C{k}.", label=f"{name}, observed")
        populations.plot(times, learned[:, k], f"C{k}", lw=1, label=f"{name}, learned")
        terms.plot(times[cycle], learned_term(result.params, truth)[cycle, k], f"C{k}", lw=3)
    populations.plot(times, truth, "k:", lw=1, label=["true", None])
    populations.set(title="Fit and forecast", xlabel="time", ylim=(0, 1.3 * truth.max()))
    populations.legend(ncols=3, loc="upper center", fontsize="small")
    terms.plot(times[cycle], true_term[cycle], "k:")
    terms.set(title="Missing term: learned, and true (dots)", xlabel="time")
    losses.semilogy(result.history["loss"])
    losses.set(title="Loss", xlabel="epoch")
    figure.savefig(path, dpi=120)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--epochs", type=int, default=1000, help="default: 1000")
    parser.add_argument("--out", type=Path, default=Path("out"), help="folder (default: out)")
    options = parser.parse_args(arguments)
    if options.epochs < 1:
        parser.error("--epochs must be at least 1")
    options.out.mkdir(parents=True, exist_ok=True)

    truth = simulate(true_rhs, None, INTERVAL * np.arange(SAMPLES))
    counts = truth * (1 + NOISE * np.random.default_rng(0).standard_normal(truth.shape))
    began = time.perf_counter()
    result = train(counts, options.epochs)
    print(f"{result.iterations} epochs in {time.perf_counter() - began:.1f} s with compiling")

    learned, missing = learned_term(result.params, truth), INTERACTION * truth.prod(1)[:, None]
    error = np.linalg.norm(learned - missing) / np.linalg.norm(missing)
    print(f"Along the true path, the network is within {error:.1%} of the missing term.")
    for k, name in enumerate("xy"):
        found = formula(counts, learned_term(result.params, counts)[:, k])
        print(f"  d{name}/dt = {GROWTH[k]:+} {name} {found}    (true: {INTERACTION[k]:+} x y)")
    draw(result, counts, options.out / "missing_term.png")
    print(f"Fit, forecast and term: {options.out / 'missing_term.png'}")


if __name__ == "__main__":
    main()
