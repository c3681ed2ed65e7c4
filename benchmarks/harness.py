"""Checks and times several implementations of one problem, in turns."""

import gc
import importlib.util
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from benchmarks.isolation import alone
from benchmarks.problems import Problem, check_agreement
from benchmarks.workloads import Arrays

TURN_SECONDS = 0.1  # a short run repeats for this long, so that it is timed on warm cores
LONG_SECONDS = 1  # a longer run varies little, and sits out the last of three or more rounds


class Runner(NamedTuple):
    run: Callable[[], Any]  # all the iterations; returns only once they are finished
    fetch: Callable[[Any], Arrays] = tuple  # run's result on the host; not timed
    reset: Callable[[], None] = lambda: None  # restores what a run overwrote; not timed
    leading: int | None = None  # if only so many of the state's entries come back


Forms = dict[str, Callable[[], Runner]]


class Contender(NamedTuple):
    """One column of a table. Its time is that of its fastest form that gives the right answer."""

    name: str
    forms: Callable[[Problem], Forms]
    package: str = "numpy"


class Unavailable(Exception):
    """A contender cannot run here, through no fault of its own."""


def require(package: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise Unavailable(f"{package} is not installed")


@dataclass
class Comparison:
    name: str
    times: dict[str, dict[str, float]] = field(default_factory=dict)  # s/iteration, by form
    notes: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)  # contenders with a broken or wrong form
    facts: dict[str, Any] = field(default_factory=dict)

    def seconds(self, *contenders: str) -> float | None:
        """The time per iteration of the fastest of these, if any ran."""
        return min((t for c in contenders for t in self.times.get(c, {}).values()), default=None)

    def form(self, contender: str) -> str | None:
        forms = self.times.get(contender, {})
        return min(forms, key=forms.__getitem__, default=None)

    def speedup(self, ours: str, *theirs: str) -> float | None:
        mine, other = self.seconds(ours), self.seconds(*theirs)
        return other / mine if mine and other else None

    def record_failure(self, contender: str, error: Exception, form: str = "") -> None:
        reason = next(iter(str(error).strip().splitlines()), "")[:200]
        if isinstance(error, Unavailable):
            self.notes.append(f"{contender} was skipped: {reason}")
        else:
            self.failed.append(contender)
            who = f"{contender} ({form})" if form else contender
            self.notes.append(f"{who} failed: {type(error).__name__}: {reason}")

    @property
    def lazytensor_failed(self) -> bool:
        return any(name.startswith("lazytensor") for name in self.failed)


def compare(
    problem: Problem, contenders: Sequence[Contender], rounds: int, check: bool = True
) -> Comparison:
    """The best time of each form of each contender. One that fails leaves a note instead."""
    comparison = Comparison(problem.name)
    expected = problem.eager() if check else None
    runners = {}
    for contender in contenders:
        try:
            require(contender.package)
            forms = contender.forms(problem)
        except Exception as error:
            comparison.record_failure(contender.name, error)
            continue
        for form, build in forms.items():
            try:
                runners[contender.name, form] = _warmed(build(), expected)
            except Exception as error:
                comparison.record_failure(contender.name, error, form)
    for (name, form), seconds in best_times(runners, rounds).items():
        comparison.times.setdefault(name, {})[form] = seconds / problem.iterations
    return comparison


def _warmed(runner: Runner, expected: Arrays | None) -> Runner:
    runner.reset()
    result = runner.run()
    if expected is not None:
        check_agreement(runner.fetch(result), expected[: runner.leading])
    return runner


@alone()
def best_times(runners: dict[Any, Runner], rounds: int) -> dict[Any, float]:
    """Interleaved, so that a slow spell of the machine falls on all alike."""
    best = dict.fromkeys(runners, np.inf)
    for finished in range(rounds):
        for key, runner in runners.items():
            if finished < rounds - 1 or rounds < 3 or best[key] < LONG_SECONDS:
                best[key] = min(best[key], _take_turn(runner))
    return best


def _take_turn(runner: Runner) -> float:
    _wait_for_quiet()
    best, deadline = np.inf, time.perf_counter() + TURN_SECONDS
    gc.disable()  # the peers' compilers leave millions of objects for a collection to walk
    try:
        while best == np.inf or time.perf_counter() < deadline:
            runner.reset()
            best = min(best, seconds_of(runner.run))
    finally:
        gc.enable()
    return best


def seconds_of(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    result = work()
    ended = time.perf_counter()
    del result  # freeing a large result is not part of computing it
    return ended - began


def _wait_for_quiet(interval: float = 0.02, attempts: int = 25) -> None:
    """BLAS's and OpenMP's threads spin after their work, and would take cores from the next run."""
    for _ in range(attempts):
        used = time.process_time()
        time.sleep(interval)
        if time.process_time() - used < interval / 10:
            return
