"""Times large stiff systems beside SciPy's BDF, and stochastic ensembles beside Diffrax."""

from collections.abc import Iterator

import numpy as np
from scipy.integrate import solve_ivp

import lazytensor as lt
from benchmarks import markdown as md
from benchmarks import topics
from benchmarks.harness import Comparison, Runner, best_times, require
from benchmarks.peers import sde_solvers
from benchmarks.stiff_problems import System, brusselator_1d, brusselator_2d
from benchmarks.topics import Setting

TITLE = "Large stiff systems, and stochastic ones"
ABOUT = (
    "The Brusselator runs under default arguments. SciPy's BDF is given the Jacobian's sparsity, "
    "and the loosest tolerance, in half decades, at which its error is at most 1.5 times ours. "
    "Stochastic ensembles take the same steps, with methods of the same order; Diffrax draws its "
    "increments as it goes, which is its fastest way."
)

BDF = "SciPy BDF"
MEMORY = "memory"
SIDES = 50, 100, 158  # of grids with 5,000 to 50,000 states


def _last_state(system: System, backend: str):
    def last_state(y0, rtol):
        return lt.ode.solve(system.rhs, (0, system.end), y0, rtol=rtol).y_end.ravel()

    return lt.jit(last_state, backend=backend)


def _by_bdf(system: System, rtol: float) -> np.ndarray:
    def flat(t, y):
        return system.rhs(t, y.reshape(system.y0.shape), None).ravel()

    options = {"rtol": rtol, "atol": 1e-3 * rtol, "jac_sparsity": system.sparsity}
    span = 0, system.end
    return solve_ivp(flat, span, system.y0.ravel(), "BDF", span[1:], **options).y[:, -1]


def _beside_bdf(name: str, system: System, setting: Setting, first_rtol: float) -> Comparison:
    """The reference is ours at a tight tolerance, which BDF must then be seen to approach."""
    solve, y0 = _last_state(system, setting.backend), setting.placed(system.y0)
    exact = lt.to_host(solve(y0, 1e-9))

    def error(found: np.ndarray) -> float:
        return float(np.sqrt(np.mean((found / exact - 1) ** 2)))

    ours = error(lt.to_host(solve(y0, 1e-6)))
    for rtol in first_rtol * 10 ** -np.arange(0, 5, 0.5):
        if (theirs := error(_by_bdf(system, rtol))) <= 1.5 * max(ours, 1e-8):
            break
    else:
        raise AssertionError(f"BDF does not come within {ours:.1e} of our answer")
    runners = {
        "lazytensor": Runner(lambda: lt.to_host(solve(y0, 1e-6))),
        BDF: Runner(lambda: _by_bdf(system, rtol)),
    }
    comparison = Comparison(f"{name}, {system.y0.size:,} states")
    comparison.times = {k: {"": t} for k, t in best_times(runners, min(setting.rounds, 2)).items()}
    comparison.notes.append(f"Our error is {ours:.1e}, and BDF's {theirs:.1e} at rtol={rtol:.1e}.")
    return setting.judged(comparison, {BDF: 4})


def _memory(setting: Setting) -> Comparison:
    """The largest systems are also run, briefly, so that their plans are seen to work."""
    comparison, rows = Comparison(MEMORY), []
    for side in SIDES:
        for name, system in ("2-D", brusselator_2d(side)), ("1-D", brusselator_1d(side**2)):
            solve = _last_state(system._replace(end=0.05), setting.backend)
            y0 = setting.placed(system.y0)
            if side == SIDES[-1] and not np.isfinite(lt.to_host(solve(y0, 1e-6))).all():
                raise AssertionError(f"the {name} system of {system.y0.size} states failed")
            rows.append([name, system.y0.size, solve.explain(y0, 1e-6).peak_bytes])
    comparison.facts["peaks"] = sorted(rows)
    return comparison


def _beside_diffrax(name: str, ensemble: sde_solvers.Ensemble, setting: Setting) -> Comparison:
    comparison = Comparison(f"{name}, {ensemble.members:,} paths of {ensemble.steps:,} steps")
    runners = {"lazytensor": sde_solvers.lazytensor(ensemble, setting.backend)}
    ours = runners["lazytensor"].fetch(runners["lazytensor"].run())
    rival = f"Diffrax {ensemble.rival}"
    try:
        require("diffrax")
        if setting.is_full:
            runner = sde_solvers.diffrax(ensemble, "gpu" if setting.backend == "cuda" else "cpu")
            _check_moments(ours, runner.fetch(runner.run()))
            runners[rival] = runner
    except Exception as failure:
        comparison.record_failure(rival, failure)
    comparison.times = {k: {"": t} for k, t in best_times(runners, setting.rounds).items()}
    return setting.judged(comparison, {rival: 10})


def _check_moments(ours: np.ndarray, theirs: np.ndarray) -> None:
    for a, b in (ours, theirs), ((ours - ours.mean(0)) ** 2, (theirs - theirs.mean(0)) ** 2):
        if not np.all(abs(a.mean(0) - b.mean(0)) <= 5 * np.sqrt((a.var(0) + b.var(0)) / len(a))):
            raise AssertionError("the ensembles' moments differ by more than chance allows")


def comparisons(setting: Setting) -> Iterator[Comparison]:
    members, steps = (2**13, 1000) if setting.is_full else (16, 10)
    yield _beside_diffrax("Noisy Lorenz", sde_solvers.lorenz(members, steps), setting)
    if not setting.is_full:
        yield _beside_bdf("1-D Brusselator", brusselator_1d(3)._replace(end=0.01), setting, 1e-6)
        return
    yield _beside_diffrax("Double well", sde_solvers.double_well(members, steps), setting)
    if setting.backend == "cpu":  # one system of this size leaves a GPU idle
        yield _beside_bdf("1-D Brusselator", brusselator_1d(2500), setting, 1e-6)
        yield _beside_bdf("2-D Brusselator", brusselator_2d(50), setting, 1e-7)
        yield _memory(setting)


def table(results: list[Comparison]) -> str:
    peaks = [row for c in results for row in c.facts.get("peaks", [])]
    rows = [[f"{name}, {n:,} states", md.size(x), md.size(x / n)] for name, n, x in peaks]
    memory = md.table(["Brusselator", "Peak memory, from `explain()`", "Per state"], rows)
    return md.paragraphs(
        topics.speedups([c for c in results if c.name != MEMORY]), memory if rows else ""
    )
