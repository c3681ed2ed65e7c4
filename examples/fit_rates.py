"""Fits three rate constants to noisy measurements, by gradients through an ensemble of solves.

    python examples/fit_rates.py [--out folder]

The reaction is 2A ⇌ B → C, run from three starting concentrations. The data are made with SciPy.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.integrate import solve_ivp
from scipy.optimize import minimize

import lazytensor as lt

TRUE_RATES = {"forward": 1.5, "backward": 0.4, "decay": 0.7}
GUESS = 0.1
STARTS = np.array([[0.5, 0, 0], [1, 0, 0], [2, 0, 0]])
END, NOISE = 6.0, 0.02
TIMES = np.linspace(0.25, END, 24)


def reaction(t, y, rates):
    a, b, _ = y
    net, made = rates["forward"] * a * a - rates["backward"] * b, rates["decay"] * b
    return [-2 * net, net - made, made]


def measurements():
    options = {"t_eval": TIMES, "args": (TRUE_RATES,), "rtol": 1e-9}
    exact = np.array([solve_ivp(reaction, (0, END), y0, **options).y.T for y0 in STARTS])
    return exact + NOISE * np.random.default_rng(0).standard_normal(exact.shape)


def simulate(log_rates, times):
    """By experiment, time and species. The logarithms keep the rates positive."""
    rates = dict(zip(TRUE_RATES, np.exp(log_rates), strict=True))
    options = {"over": "y0", "method": "tsit5", "t_eval": times}
    return lt.ode.ensemble(reaction, (0, END), STARTS, rates, **options).ys


@lt.jit
@lt.value_and_grad
def misfit(log_rates, data):
    return lt.mean((simulate(log_rates, TIMES) - data) ** 2) / NOISE**2


def draw(data, guess, fitted, path):
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    times = np.linspace(0, END, 200)
    panels = figure.subplots(1, len(STARTS))
    curves = simulate(guess, times), simulate(fitted, times)
    for axes, start, measured, before, after in zip(panels, STARTS, data, *curves, strict=True):
        for k, species in enumerate("ABC"):
            axes.plot(TIMES, measured[:, k], f"C{k}.")
            axes.plot(times, before[:, k], f"C{k}:", alpha=0.6)
            axes.plot(times, after[:, k], f"C{k}", label=species)
        axes.set(xlabel="time", title=f"From A = {start[0]:g}")
    panels[0].set_ylabel("concentration")
    panels[-1].legend()
    figure.suptitle("Measurements, the first guess (dotted) and the fit")
    figure.savefig(path, dpi=120)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--out", type=Path, default=Path("out"), help="folder (default: out)")
    options = parser.parse_args(arguments)
    options.out.mkdir(parents=True, exist_ok=True)

    data, guess = measurements(), np.log(np.full(len(TRUE_RATES), GUESS))
    fit = minimize(misfit, guess, args=(data,), jac=True, method="L-BFGS-B", tol=1e-4)
    print(f"After {fit.nfev} gradients, the misfit is {fit.fun:.2f} times the noise's variance")
    for (name, true), found in zip(TRUE_RATES.items(), np.exp(fit.x), strict=True):
        print(f"  {name:9} {found:.3f} (true: {true})")
    draw(data, guess, fit.x, options.out / "fit_rates.png")
    print(f"The picture: {options.out / 'fit_rates.png'}")


if __name__ == "__main__":
    main()
