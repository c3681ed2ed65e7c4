"""Times ensembles of ODEs beside Diffrax and numbalsoda, in float64 and at equal achieved error.

A tolerance means something else to each solver. So each gets the loosest, in steps of a quarter
decade, at which it meets the sweep's target error; its timed answers are then checked again.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks import markdown as md
from benchmarks.harness import Comparison, best_times, require
from benchmarks.ode_sweeps import (
    Sweep,
    lorenz_sweep,
    lotka_volterra_sweep,
    robertson_sweep,
    rossler_sweep,
    van_der_pol_sweep,
)
from benchmarks.peers import ode_solvers
from benchmarks.peers.ode_solvers import Solver
from benchmarks.topics import Setting

TITLE = "Ensembles of ODEs"
ABOUT = (
    "In float64, each solver at the loosest tolerance that meets the sweep's target error. "
    "The ratio is to the time of the sweep's first row, and the target is the least that is wanted."
)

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
            require(entrant.package)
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


def comparisons(setting: Setting) -> Iterator[Comparison]:
    backend = setting.backend

    def ours(method: str) -> Entrant:
        build = functools.partial(ode_solvers.lazytensor, method, backend)
        return Entrant(f"lazytensor {method}", build)

    def diffrax(method: str) -> Entrant:
        platform = "gpu" if backend == "cuda" else "cpu"
        build = functools.partial(ode_solvers.diffrax, method, platform)
        return Entrant(f"Diffrax {method}", build, "diffrax")

    def race(name: str, sweep: Sweep, method: str, targets: dict[Entrant, float]) -> Comparison:
        comparison = compare(name, sweep, [ours(method), *targets], setting.rounds)
        return setting.judged(comparison, {rival.name: x for rival, x in targets.items()})

    yield race(
        "Lorenz", lorenz_sweep(2**15 if setting.is_full else SMALL), "tsit5", {diffrax("Tsit5"): 30}
    )
    if not setting.is_full:
        return
    yield race("Lotka-Volterra", lotka_volterra_sweep(2**15), "tsit5", {diffrax("Tsit5"): 30})
    yield race("Rössler", rossler_sweep(2**15), "tsit5", {diffrax("Tsit5"): 30})
    members = 2**15 if backend == "cuda" else 2**11  # fewer would leave a GPU idle
    lsoda = Entrant("numbalsoda", ode_solvers.numbalsoda, "numbalsoda")
    yield race(
        "Robertson", robertson_sweep(members), "rodas5p", {diffrax("Kvaerno5"): 100, lsoda: 2}
    )
    yield race(
        "van der Pol", van_der_pol_sweep(members), "auto", {ours("tsit5"): 1, ours("rodas5p"): 1}
    )
    yield race(
        "Lorenz gradient", lorenz_sweep(2**15, gradient=True), "tsit5", {diffrax("Tsit5"): 10}
    )
    for count in SCALING_MEMBERS:
        sweep = lorenz_sweep(count)
        point = race(f"{SCALING} {count}", sweep, "tsit5", {})
        if not point.lazytensor_failed:
            answers, parameters = ode_solvers.compiled("tsit5", backend, sweep)
            point.facts["peak_bytes"] = answers.explain(parameters, sweep.target).peak_bytes
        yield point


def _verdict(comparison: Comparison, rival: str) -> list[str]:
    ratio = comparison.speedup(comparison.facts["subject"], rival)
    target = comparison.facts.get("targets", {}).get(rival)
    outcome = "" if not (ratio and target) else ", met" if ratio >= target else ", MISSED"
    return [md.ratio(ratio), md.ratio(target) + outcome]


def table(results: Sequence[Comparison]) -> str:
    points = [c for c in results if c.name.startswith(SCALING)]
    rows = [
        [
            f"{c.name}, {c.facts['members']:,} members: {name}",
            f"{c.facts[name]['rtol']:.1e}",
            f"{c.facts[name]['error']:.1e}",
            md.duration(c.seconds(name)),
            *_verdict(c, name),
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
    scaling = md.paragraphs(
        "The Lorenz sweep at other sizes. Peak memory is from `explain()`.",
        md.table(["Members", "Time per member", "Memory per member"], sizes),
    )
    header = "Sweep and solver", "rtol", "Error", "Time per member", "Ratio", "Target"
    return md.paragraphs(md.table(header, rows), scaling if sizes else "")
