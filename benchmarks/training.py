"""Times `fit` beside JAX, PyTorch and Diffrax, and checks its optimisers against PyTorch's.

    python -m benchmarks.training [tasks] [--backend cuda] [--size small] [--explain]

All start from the same weights and see the same batches, so their losses must agree.
"""

import argparse
import functools
import sys
from collections.abc import Iterator, Sequence

import numpy as np

import lazytensor as lt
from benchmarks import markdown as md
from benchmarks import topics
from benchmarks import training_agreement as agreement
from benchmarks.harness import Comparison, Unavailable, best_times, require
from benchmarks.peers import trainers
from benchmarks.topics import Setting
from benchmarks.training_tasks import Task, classifier, differential_equation, matrix_exponential

TITLE = "Training"
ABOUT = (
    "Time per step of Adam. JAX and Diffrax have the loop inside `jit`, and PyTorch is eager. "
    "Only lazytensor's time includes shuffling."
)
# Each task, with its arguments at the full and at the small size.
TASKS = {
    "full-batch": (matrix_exponential, (10_000, 10_000, 200), (50, 50, 3)),
    "minibatch": (matrix_exponential, (10_000, 32, 10), (50, 32, 2)),
    "wide": (classifier, (10_000, 128, 2), (10, 8, 2, 12)),
    "ode": (differential_equation, (500,), (2,)),
}
TARGETS = {
    "full-batch": {"JAX": 1.5, "PyTorch": 5},
    "minibatch": {"JAX": 3, "PyTorch": None},
    "wide": {"JAX": 1, "PyTorch": 1},
    "ode": {"Diffrax": 10},
}
AGREEMENT = "agreement"
NAMES = [*TASKS, AGREEMENT]
ENTRANTS = {
    "lazytensor": (trainers.lazytensor, "numpy"),
    "JAX": (trainers.jax, "jax"),
    "PyTorch": (trainers.pytorch, "torch"),
    "Diffrax": (trainers.diffrax, "diffrax"),
}
LOSS_TOLERANCE = 0.01  # hundreds of steps amplify rounding, and ODE solvers choose their own steps


def compare(task: Task, peers: Sequence[str], setting: Setting) -> Comparison:
    """Times are per step."""
    comparison, runners, losses = Comparison(task.name), {}, {}
    for name in "lazytensor", *peers:
        forms, package = ENTRANTS[name]
        try:
            require(package)
            for form, build in forms(task, setting.backend).items():
                runner = build()
                losses[name, form] = runner.fetch(runner.run())
                runners[name, form] = runner
        except Exception as error:
            comparison.record_failure(name, error)
    if setting.check and (ours := losses.pop(("lazytensor", "fit"), None)) is not None:
        try:
            _check_losses(ours, losses, task.epochs)
        except AssertionError as error:
            comparison.record_failure("lazytensor", error)
            del runners["lazytensor", "fit"]
    for (name, form), seconds in best_times(runners, setting.rounds).items():
        comparison.times.setdefault(name, {})[form] = seconds / task.steps
    return comparison


def _check_losses(ours: np.ndarray, others: dict, epochs: int) -> None:
    if len(ours) != epochs or not ours[-1] < ours[0]:
        raise AssertionError(f"its loss went from {ours[0]} to {ours[-1]} in {len(ours)} epochs")
    for (name, _), theirs in others.items():
        if not (gap := np.max(abs(ours / theirs - 1))) <= LOSS_TOLERANCE:
            raise AssertionError(f"its losses differ from {name}'s by {gap:.1%}")


def check_agreement(backend: str, optimizers: Sequence[str]) -> Comparison:
    comparison = Comparison(AGREEMENT)
    checks = {"gradient": agreement.of_gradient}
    checks |= {name: functools.partial(agreement.of_steps, name) for name in optimizers}
    try:
        require("torch")
        for name, check in checks.items():
            gap = comparison.facts[name] = check(backend)
            if not gap <= agreement.TOLERANCE:
                raise AssertionError(f"{name} differs from PyTorch's by {gap:.1e}")
    except Unavailable as error:
        comparison.record_failure("The comparison with PyTorch", error)
    except Exception as error:
        comparison.record_failure("lazytensor", error)
    return comparison


def load(name: str, is_full: bool) -> Task:
    make, full, small = TASKS[name]
    return make(*(full if is_full else small))


def comparisons(
    setting: Setting, names: Sequence[str] = NAMES, peers: bool = True
) -> Iterator[Comparison]:
    for name in names:
        if name in TASKS:
            targets = TARGETS[name] if peers else {}
            comparison = compare(load(name, setting.is_full), list(targets), setting)
            yield setting.judged(comparison, targets)
        elif peers and setting.check:
            optimizers = list(agreement.OPTIMIZERS) if setting.is_full else ["Adam"]
            yield check_agreement(setting.backend, optimizers)


def table(results: Sequence[Comparison]) -> str:
    gaps = [f"{k} {gap:.0e}" for c in results if c.name == AGREEMENT for k, gap in c.facts.items()]
    return md.paragraphs(
        topics.speedups([c for c in results if c.name != AGREEMENT]),
        "Relative difference from PyTorch in float64, of a convolutional network's gradient and of "
        f"the weights after 100 steps: {', '.join(gaps)}." * bool(gaps),
    )


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(NAMES)} (default: all)")
    parser.add_argument("--backend", choices=["cpu", "cuda", "cuda-sim", "numpy"], default="cpu")
    parser.add_argument("--size", choices=["full", "small"], default="full")
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    parser.add_argument("--explain", action="store_true", help="print the plans instead")
    options, results = parser.parse_args(arguments), []
    names, is_full = options.names or NAMES, options.size == "full"
    if unknown := set(names) - set(NAMES):
        parser.error(f"there is no task {min(unknown)!r}; choose from {', '.join(NAMES)}")
    if options.explain:
        for task in (load(name, is_full) for name in names if name in TASKS):
            print(lt.solvers.explain(lt.optim.fit, **trainers.fit_arguments(task, options.backend)))
        return 0
    for comparison in comparisons(Setting(options.backend, is_full, 3), names, options.peers):
        print(f"[training] {comparison.name}", file=sys.stderr)
        results.append(comparison)
    print(topics.render("training", results))
    return int(any(c.lazytensor_failed for c in results))


if __name__ == "__main__":
    sys.exit(main())
