"""Times ensembles of ODEs beside Diffrax and numbalsoda, in float64 and at equal achieved error.

    python -m benchmarks.ode [--backend cuda] [--size small]

A tolerance means something else to each solver. So each gets the loosest, in steps of a quarter
decade, at which it meets the sweep's target error; its timed answers are then checked again.
"""

import argparse
import functools
import importlib.util
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks import markdown as md
from benchmarks.harness import Comparison, Unavailable, best_times
from benchmarks.ode_sweeps import Sweep, lorenz_sweep, robertson_sweep, van_der_pol_sweep
from benchmarks.peers import ode_solvers
from benchmarks.peers.ode_solvers import Solver

SMALL = 16  # members, where the command is only tried
SCALING_MEMBERS = 2**10, 2**15, 2**20
SCALING = "scaling"


class Entrant(NamedTuple):
    name: str
    build: Callable[[Sweep], Solver]
    package: str = "numpy"


def _tolerance(solver: Solver, sweep: Sweep, exact: np.ndarray) -> float:
    """The next tighter one must pass too, as errors can cancel by luck."""
    passing = None
    for rtol in map(float, sweep.target * np.logspace(3, -4, 29)):
        runner = solver(rtol)
        if not sweep.error(runner.fetch(runner.run()), exact) <= sweep.target:
            passing = None
        elif passing:
            return passing
        else:
            passing = rtol
    raise AssertionError(f"no tolerance brings its error down to {sweep.target:.0e}")


def compare(name: str, sweep: Sweep, entrants: Sequence[Entrant], rounds: int) -> Comparison:
    """Times are per member. The first entrant is the one that the others are measured against."""
    comparison, runners = Comparison(name), {}
    comparison.facts = {"members": len(sweep.parameters), "subject": entrants[0].name}
    judged, exact = sweep.judged(), sweep.exact()
    few = sweep._replace(parameters=sweep.parameters[judged])
    for entrant in entrants:
        try:
            if importlib.util.find_spec(entrant.package) is None:
                raise Unavailable(f"{entrant.package} is not installed")
            rtol = _tolerance(entrant.build(few), few, exact)
            runner = entrant.build(sweep)(rtol)
            answers = runner.fetch(runner.run())
            error = sweep.error(answers[judged], exact)
            # Rounding may differ with the number of members, and then so may the steps.
            if not (error <= 1.5 * sweep.target and np.isfinite(answers).all()):
                raise AssertionError(f"its error is {error:.1e}, or some answers are not finite")
        except Exception as failure:
            comparison.record_failure(entrant.name, failure)
        else:
            runners[entrant.name] = runner
            comparison.facts[entrant.name] = {"rtol": rtol, "error": error}
    for entrant_name, seconds in best_times(runners, rounds).items():
        comparison.times[entrant_name] = {"ensemble": seconds / len(sweep.parameters)}
    return comparison


def comparisons(backend: str, rounds: int, is_full: bool, peers: bool) -> Iterator[Comparison]:
    def ours(method: str) -> Entrant:
        build = functools.partial(ode_solvers.lazytensor, method, backend)
        return Entrant(f"lazytensor {method}", build)

    def diffrax(method: str) -> list[Entrant]:
        build = functools.partial(
            ode_solvers.diffrax, method, "gpu" if backend == "cuda" else "cpu"
        )
        return [Entrant(f"Diffrax {method}", build, "diffrax")] if peers else []

    def members(count: int) -> int:
        return count if is_full else SMALL

    lsoda = [Entrant("numbalsoda", ode_solvers.numbalsoda, "numbalsoda")] if peers else []
    mild = [ours("tsit5"), *diffrax("Tsit5")]
    stiff = [ours("rodas5p"), *diffrax("Kvaerno5"), *lsoda]
    mixed = [ours("auto"), ours("tsit5"), ours("rodas5p")]
    costly = 2**15 if backend == "cuda" else 2**11  # fewer would leave a GPU idle
    yield compare("Lorenz", lorenz_sweep(members(2**15)), mild, rounds)
    yield compare("Robertson", robertson_sweep(members(costly)), stiff, rounds)
    yield compare("van der Pol", van_der_pol_sweep(members(costly)), mixed, rounds)
    yield compare("Lorenz gradient", lorenz_sweep(members(2**15), gradient=True), mild, rounds)
    for count in SCALING_MEMBERS if is_full else [SMALL]:
        sweep = lorenz_sweep(count)
        point = compare(f"{SCALING} {count}", sweep, mild[:1], rounds)
        if not point.lazytensor_failed:
            answers, parameters = ode_solvers.compiled("tsit5", backend, sweep)
            point.facts["peak_bytes"] = answers.explain(parameters, sweep.target).peak_bytes
        yield point


def render(results: Sequence[Comparison]) -> str:
    if not results:
        return ""
    points = [c for c in results if c.name.startswith(SCALING)]
    rows = [
        [
            f"{c.name}, {c.facts['members']:,} members: {name}",
            f"{c.facts[name]['rtol']:.1e}",
            f"{c.facts[name]['error']:.1e}",
            md.duration(c.seconds(name)),
            md.ratio(c.speedup(c.facts["subject"], name)),
        ]
        for c in results
        if c not in points
        for name in c.times
    ]
    sizes = [
        [
            f"{c.facts['members']:,}",
            md.duration(c.seconds(*c.times)),
            md.size(c.facts["peak_bytes"] / c.facts["members"]),
        ]
        for c in points
        if c.times
    ]
    return md.paragraphs(
        "## Ensembles of ODEs",
        "In float64, each solver at the loosest tolerance that meets the sweep's target error. "
        "The ratio is to the sweep's first row.",
        md.table(["Sweep and solver", "rtol", "Error", "Time per member", "Ratio"], rows),
        "The Lorenz sweep at other sizes. Peak memory is from `explain()`.",
        md.table(["Members", "Time per member", "Memory per member"], sizes),
        md.notes(results),
    )


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--backend", choices=["cpu", "cuda", "cuda-sim", "numpy"], default="cpu")
    parser.add_argument("--size", choices=["full", "small"], default="full")
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    options, results = parser.parse_args(arguments), []
    for comparison in comparisons(options.backend, 3, options.size == "full", options.peers):
        print(f"[ode] {comparison.name}", file=sys.stderr)
        results.append(comparison)
    print(render(results))
    return int(any(c.lazytensor_failed for c in results))


if __name__ == "__main__":
    sys.exit(main())
