"""Grows a Turing pattern from noise: a stiff reaction-diffusion system, solved with no hints.

    python examples/turing.py [--side 128] [--out folder]

In Schnakenberg's reaction an activator feeds on a substrate that spreads 40 times as fast. That
sets a limit on explicit steps which is far below the pace at which the spots form.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import lazytensor as lt

WIDTH, SPREAD, SUPPLY = 50.0, 40.0, (0.1, 0.9)
TIMES = np.array([5.0, 15.0, 25.0, 200.0])


def laplacian(u):
    around = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1)
    return (around - 4 * u) * (len(u) / WIDTH) ** 2


def reaction(t, y, spread):
    activator, substrate = y
    made = activator**2 * substrate
    return [
        laplacian(activator) + SUPPLY[0] - activator + made,
        spread * laplacian(substrate) + SUPPLY[1] - made,
    ]


def draw(states, path):
    figure = Figure(figsize=(3 * len(states), 3.3), layout="constrained")
    for axes, t, state in zip(figure.subplots(1, len(states)), TIMES, states, strict=True):
        axes.imshow(state[0], cmap="magma")
        axes.set_title(f"t = {t:g}")
        axes.set_axis_off()
    figure.savefig(path, dpi=120)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--side", type=int, default=128, help="cells on a side (default: 128)")
    parser.add_argument("--out", type=Path, default=Path("out"), help="folder (default: out)")
    options = parser.parse_args(arguments)
    if options.side < 4:
        parser.error("--side must be at least 4")
    options.out.mkdir(parents=True, exist_ok=True)

    at_rest = np.array([sum(SUPPLY), SUPPLY[1] / sum(SUPPLY) ** 2])[:, None, None]
    y0 = at_rest + 0.01 * np.random.default_rng(0).standard_normal((2, options.side, options.side))
    began = time.perf_counter()
    solution = lt.ode.solve(reaction, (0, TIMES[-1]), y0, SPREAD, rtol=1e-4, t_eval=TIMES)
    print(
        f"{y0.size:,} states: {solution.status} after {solution.steps:,} steps, "
        f"{solution.stiff_steps:,} of them stiff, in {time.perf_counter() - began:.1f} s"
    )
    print(f"The activator ranges over {np.ptp(solution.y_end[0]):.2f}")
    draw(solution.ys, options.out / "turing.png")
    print(f"The picture: {options.out / 'turing.png'}")


if __name__ == "__main__":
    main()
