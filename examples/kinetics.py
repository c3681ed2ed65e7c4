"""Solves one enzyme reaction for binding rates from slow to very fast, stiff and not, together.

    python examples/kinetics.py [--members 1000] [--out folder]

Enzyme + substrate ⇌ complex → enzyme + product. Each member finds the method that suits it.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import lazytensor as lt

ENZYME, TURNOVER, DISSOCIATION = 0.3, 1.0, 0.5
START, END = (1.0, 0.0, 0.0), 15.0  # substrate, complex and product
TIMES = np.geomspace(1e-6, END, 200)
MAX_STEPS = 5000


def reaction(t, y, binding):
    substrate, bound, _ = y
    net = binding * ((ENZYME - bound) * substrate - DISSOCIATION * bound)
    return [-net, net - TURNOVER * bound, TURNOVER * bound]


def solve(binding, method):
    options = {"over": "p", "method": method, "t_eval": TIMES, "max_steps": MAX_STEPS}
    solution = lt.ode.ensemble(reaction, (0, END), START, binding, **options)
    print(
        f"{method:>8}: {solution.steps.sum():9,} steps, {solution.stiff_steps.sum():7,} of them "
        f"stiff; {np.sum(solution.status == 'max_steps')} members ran out of steps"
    )
    return solution


def draw(binding, solutions, path):
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    courses, work = figure.subplots(1, 2)
    auto = solutions["auto"]
    mesh = courses.pcolormesh(TIMES, binding, auto.ys[..., 1], shading="gouraud")
    courses.set(xscale="log", yscale="log", xlabel="time", ylabel="binding rate")
    courses.set_title("The complex forms on every time scale")
    figure.colorbar(mesh, label="complex")

    for method, colour in ("tsit5", "C1"), ("rodas5p", "C2"), ("auto", "C0"):
        solution = solutions[method]
        steps = np.where(solution.success, solution.steps, np.nan)
        work.loglog(binding, steps, colour, label=method)
    stiff = np.where(auto.stiff_steps > 0, auto.stiff_steps, np.nan)
    work.loglog(binding, stiff, "C0:", label="auto's stiff steps")
    work.set(xlabel="binding rate", ylabel="steps", title="Each member picks its own method")
    work.legend()
    figure.savefig(path, dpi=120)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--members", type=int, default=1000, help="binding rates (default: 1000)")
    parser.add_argument("--out", type=Path, default=Path("out"), help="folder (default: out)")
    options = parser.parse_args(arguments)
    if options.members < 2:
        parser.error("--members must be at least 2")
    options.out.mkdir(parents=True, exist_ok=True)

    binding = np.geomspace(0.1, 1e6, options.members)
    solutions = {method: solve(binding, method) for method in ("auto", "tsit5", "rodas5p")}
    drift = np.max(abs(solutions["auto"].ys.sum(-1) - 1))
    print(f"Mass is conserved to {drift:.1e}")
    draw(binding, solutions, options.out / "kinetics.png")
    print(f"The picture: {options.out / 'kinetics.png'}")


if __name__ == "__main__":
    main()
