"""Draws the Rössler system's route to chaos, from one adaptive solve for each value of c.

    python examples/bifurcation.py [--members 2000] [--out folder]

An event notes each peak of x. A cycle has a few distinct peaks, and chaos a band of them.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import lazytensor as lt

SETTLING, WATCHING = 400, 400  # units of time; a turn takes about six


def rossler(t, state, c):
    x, y, z = state
    return [-y - z, x + 0.2 * y, 0.2 + z * (x - c)]


PEAK = lt.ode.Event(lambda t, state, c: rossler(t, state, c)[0], direction=-1, terminal=False)


def peaks(c):
    """For each c, the peaks of x on the attractor, and NaN after the last."""
    settled = lt.ode.ensemble(rossler, (0, SETTLING), [1, 1, 0], c, over="p", method="tsit5")
    watched = lt.ode.ensemble(
        rossler, (0, WATCHING), settled.y_end, c, method="tsit5", events=PEAK, max_events=80
    )
    print(f"{np.sum(settled.success & watched.success)} of {len(c)} members reached the end")
    print(f"They took from {watched.steps.min()} to {watched.steps.max()} steps while watched")
    return watched.y_events[:, 0, :, 0]


def draw(c, heights, path):
    figure = Figure(figsize=(9, 5), layout="constrained")
    axes = figure.subplots()
    axes.plot(np.repeat(c, heights.shape[1]), heights.ravel(), "k.", markersize=0.5, alpha=0.3)
    axes.set(xlabel="c", ylabel="peaks of x", title="Period doubling in the Rössler system")
    axes.margins(x=0)
    figure.savefig(path, dpi=150)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--members", type=int, default=2000, help="values of c (default: 2000)")
    parser.add_argument("--out", type=Path, default=Path("out"), help="folder (default: out)")
    options = parser.parse_args(arguments)
    if options.members < 1:
        parser.error("--members must be at least 1")
    options.out.mkdir(parents=True, exist_ok=True)

    c, began = np.linspace(2.5, 6, options.members), time.perf_counter()
    heights = peaks(c)
    seconds = time.perf_counter() - began
    print(f"{np.isfinite(heights).sum():,} peaks in {seconds:.1f} s, compiling included")
    draw(c, heights, options.out / "bifurcation.png")
    print(f"The diagram: {options.out / 'bifurcation.png'}")


if __name__ == "__main__":
    main()
