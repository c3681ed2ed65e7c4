"""The host's half of the driver: runs a method's compiled loop in slices.

A slice's end is a run-time value, so slicing changes no bit. Between slices come the callback, the
metrics, the progress bar and Ctrl-C. On tensors there is no host, and one slice is the whole run.
"""

from __future__ import annotations

import dataclasses
import functools
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import lazytensor as lt
from codegen.backends import registry
from codegen.options import named_backend
from lazytensor._compile.explain import Explanation
from lazytensor._compile.jit import Jitted
from lazytensor._language import arrays, nests, scope
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_tensor
from lazytensor._language.split import Split
from lazytensor._language.status import alarmed, new_alarm
from lazytensor._language.tensor import Tensor
from lazytensor._transforms.closures import as_constant
from lazytensor.solvers import _implicit, _loop, _report
from lazytensor.solvers._loop import Slice
from lazytensor.solvers._method import Method, Minimiser
from lazytensor.solvers._objective import has_denoiser, is_tabular
from lazytensor.solvers._options import ExplainOnly, Options, Settings
from lazytensor.solvers._ranks import Agreement
from lazytensor.solvers._result import (
    CONVERGED,
    DIVERGED,
    INTERRUPTED,
    MAX_ITER,
    MEASURED_AT,
    STALLED,
    ConvergenceError,
    Result,
    State,
    Status,
)
from lazytensor.solvers._scaling import SMALL
from lazytensor.solvers._watch import Watch

SLICE_SECONDS = 0.15
SLICE_ROOM = 4096  # entries of history that a slice has on the device


@functools.cache
def _compiled(function: Callable[..., Any], backend: str | None) -> Jitted:
    """Each part is a program of its own, so that a run compiles only those that it comes to."""
    return lt.jit(function, backend=backend, static=["room"] * (function is _loop.advance))


def run(
    method: Method, x0: Any, options: Options, tol: float = 1e-6, max_iter: int = Settings.max_iter
) -> Result:
    """Runs `method` from `x0`. `tol` and `max_iter` are its defaults."""
    if unknown := sorted(set(options) - set(Options.__annotations__)):
        raise TypeError(
            f"{method.name} has no option {unknown[0]!r}.\n"
            f"Besides its own, every solver takes {', '.join(Options.__annotations__)}."
        )
    settings = Settings(**{"tol": tol, "max_iter": max_iter, **options})  # type: ignore[arg-type]
    if getattr(settings.state, "method", None) not in (None, type(method).__name__):
        raise ValueError(
            f"{method.name} cannot continue the state of another method.\nPass its x as x0 instead."
        )
    if not method.suits_denoiser() and has_denoiser(method):
        raise ValueError(
            f"{method.name} varies its step here, which would move a Denoiser's solution.\n"
            "Use forward_backward or fista, with a `step` if f has no Lipschitz constant, or admm. "
            "Apply any constraint within the denoiser."
        )
    given = nests.leaves_of((method, x0, settings.state, settings.tol, settings.max_iter))
    if scope.current() or any(isinstance(leaf, Tensor) for leaf in given):
        return _run_traced(method, x0, settings, has_budget="max_iter" in options)
    result: Result = _Run(method, x0, settings, given).finish()
    return result


def _run_traced(method: Method, x0: Any, settings: Settings, has_budget: bool) -> Result:
    """A `max_iter` that the user chose is a budget, and to use it up is no breakdown."""
    if settings.callback or settings.metrics or settings.progress:
        raise TypeError(
            f"On tensors, {method.name} is part of one compiled program, so it cannot have a "
            "callback, metrics or a progress bar.\nRead result.history, or call it on arrays."
        )
    count, tol = settings.max_iter, lt.asarray(settings.tol)
    room = SLICE_ROOM if isinstance(count, Tensor) else max(int(count), 1)
    is_unrolled = not isinstance(settings.tol, Tensor) and settings.tol == 0

    method, x0, given = nests.map_leaves(_lazy, (method, x0, settings.state))
    first = _loop.resumed(method, given, tol) if given else _loop.begin(method, x0)

    def solve() -> Slice:
        return _loop.advance(method, first, count, tol, room, True, reviews=not is_unrolled)

    alarm = new_alarm(ConvergenceError, _report.unread_failure(method))
    state, x, status, history, findings = solve() if is_unrolled else as_constant(solve)
    if not is_unrolled:
        start = _loop.as_carried(first).carry
        outcome = _implicit.Outcome(lt.astype(tol, "float64"), status == CONVERGED, start, alarm)
        x = method.differentiable(_loop.as_carried(state).carry, outcome)
        others = state.carry, history, findings
        carry, history, findings = _implicit.without_derivative(others, x, outcome)
        state = dataclasses.replace(state, carry=carry)
    is_sound = (status == CONVERGED) | ((status == MAX_ITER) & (has_budget | (tol == 0)))
    findings = alarmed(findings, is_sound, alarm)
    result: Result = method.result(x, Status(status), state.iterations, history, state, **findings)
    return result._guarded(is_sound, alarm)


def _lazy(leaf: Any) -> Any:
    return as_tensor(leaf)._detached() if arrays.is_array(leaf) else leaf


@dataclass(frozen=True)
class _Reached:
    """Replaced as a whole, so that Ctrl-C finds it consistent wherever it strikes."""

    last: Slice
    status: int
    iterations: int
    lengths: dict[str, int]  # of each history


class _Run:
    def __init__(self, method: Method, x0: Any, settings: Settings, given: list[Any]) -> None:
        self._advance = _compiled(_loop.advance, settings.backend)
        state = settings.state if isinstance(settings.state, State) else None
        self._history = {name: x.copy() for name, x in (state.history if state else {}).items()}
        state = state and dataclasses.replace(state, history={}, method=None)
        if state and state.watch is None:  # it was loaded from a file
            state = dataclasses.replace(state, watch=Watch.first())
        # Host arguments would be uploaded again for every slice.
        places = [place[0] for place in map(arrays.place_of, given) if place]
        backend = settings.backend or named_backend() or next(iter(places), "")
        self._downloads = backend in registry.DEVICE_BACKENDS and not places
        if backend in registry.DEVICE_BACKENDS:
            method, x0, state = lt.to_device((method, x0, state), backend)
        self._method, self._settings, self._tol = method, settings, float(settings.tol)
        is_split = any(isinstance(leaf, Split) for leaf in given)
        method = method if is_split else method.measured(settings.backend)
        if state and (self._tol or method.remembers or isinstance(method, Minimiser)):
            state = _compiled(_loop.resumed, settings.backend)(method, state, self._tol)
        elif not state and is_split:
            state = _compiled(_loop.begin_split, settings.backend)(method, x0, 0)
        self._initial: State = state or _compiled(_loop.begin, settings.backend)(method, x0)

    def finish(self) -> Any:
        method, settings = self._method, self._settings
        if isinstance(settings.state, ExplainOnly):
            return self._advance.explain(method, self._initial, 1, self._tol, SLICE_ROOM)
        first = _number(self._initial.iterations)
        end = first + int(settings.max_iter)
        agreement = Agreement(method.ranks() or self._ranks_of_data())
        bar = _report.ProgressBar(method.name, end - first, settings.progress and agreement.speaks)
        lengths = {name: len(x) for name, x in self._history.items()}
        # An empty slice compiles the loop, and leaves something for Ctrl-C to return.
        self._slice(self._initial, first, 0, lengths)
        del self._initial
        interrupted = True
        with agreement.interruptible():
            interrupted = self._iterate(first, end, bar, agreement)
        reached = self._reached
        is_open = reached.status in (MAX_ITER, _loop.TO_REVIEW)
        status = INTERRUPTED if interrupted and is_open else reached.status
        result = self._result(status, copied=False)
        bar.draw(reached.iterations - first, result.history, ending=str(result.status))
        if not agreement.speaks:
            return result
        state = reached.last.state
        if status == DIVERGED:
            _report.warn_of_divergence(method, _number(state.fault), reached.iterations)
        elif status == STALLED:
            _report.warn_of_stall(method, reached.iterations, _number(state.watch.error))
        elif status == MAX_ITER and self._tol > 0:
            _report.warn_of_limit(method, reached.iterations, _number(state.residual), self._tol)
        return result

    def _ranks_of_data(self) -> Any:
        """The program is asked, since a step may have captured the distributed arrays."""
        arguments = self._method, self._initial, 0, self._tol, SLICE_ROOM
        distributions = self._advance._concrete(arguments, {})[0].traced.distributions
        return next((each.ranks for each in distributions if each), None)

    def _iterate(
        self, first: int, end: int, bar: _report.ProgressBar, agreement: Agreement
    ) -> bool:
        """Runs until it ends, and says whether a callback or another rank stopped it."""
        settings, pace, stops = self._settings, 1, False
        is_watched = bool(settings.callback or settings.metrics)
        self._review()
        while (reached := self._reached).status == MAX_ITER and reached.iterations < end:
            count = min(pace, end - reached.iterations, SLICE_ROOM)
            if is_watched:
                count = min(count, settings.every - reached.iterations % settings.every)
            if not (count := agreement.least(0 if stops else count)):
                return True
            began = time.perf_counter()
            self._slice(reached.last.state, reached.iterations, count, reached.lengths)
            made = self._reached.iterations - reached.iterations
            pace = max(1, int(made * SLICE_SECONDS / (time.perf_counter() - began)))
            self._review()
            bar.draw(self._reached.iterations - first, self._recorded())
            stops = is_watched and self._reached.iterations % settings.every == 0 and self._watch()
        return not agreement.least(0 if stops else 1)

    def _slice(self, state: State, first: int, count: int, lengths: dict[str, int]) -> None:
        last = self._advance(self._method, state, count, self._tol, SLICE_ROOM)
        iterations = _number(last.state.iterations)
        made = {name: x[: iterations - first] for name, x in lt.to_host(last.history).items()}
        if taken := set(self._settings.metrics or ()) & {*made, MEASURED_AT}:
            raise ValueError(f"A metric cannot be named {min(taken)!r}: the history has that name.")
        self._reached = _Reached(last, _number(last.status), iterations, self._add(made, lengths))

    def _review(self) -> None:
        """A large problem of the library's own operators seldom needs more than a glance."""
        if self._reached.status != _loop.TO_REVIEW:
            return
        method = self._method
        is_image = self._reached.last.x.size > SMALL and not is_tabular(method)
        for review in [_loop.glance] * is_image + [_loop.review]:
            if (reached := self._reached).status != _loop.TO_REVIEW:
                return
            last = _compiled(review, self._settings.backend)(method, reached.last.state, self._tol)
            for name, value in lt.to_host(last.history).items():
                self._recorded()[name][-1:] = value
            self._reached = dataclasses.replace(reached, last=last, status=_number(last.status))

    def _add(self, entries: dict[str, Any], lengths: dict[str, int]) -> dict[str, int]:
        """Appends to the history, whose arrays grow by doubling, and gives its new lengths."""
        lengths = dict(lengths)
        for name, values in entries.items():
            start = lengths.get(name, 0)
            stop = lengths[name] = start + len(values)
            kept = self._history.setdefault(name, values[:0])
            if stop > len(kept):
                self._history[name] = kept = np.resize(kept, (2 * stop, *values.shape[1:]))
            kept[start:stop] = values
        return lengths

    def _recorded(self) -> dict[str, Any]:
        return {name: self._history[name][:n] for name, n in self._reached.lengths.items()}

    def _watch(self) -> bool:
        reached, settings = self._reached, self._settings
        if settings.metrics:
            x = self._delivered(reached.last.x, copied=False)
            entries = {name: arrays.host_array(f(x))[None] for name, f in settings.metrics.items()}
            entries[MEASURED_AT] = np.array([reached.iterations])
            lengths = self._add(entries, reached.lengths)
            self._reached = dataclasses.replace(reached, lengths=lengths)
        if not settings.callback:
            return False
        answer = settings.callback(self._result(reached.status, copied=True))
        return isinstance(answer, bool | np.bool) and bool(answer)

    def _delivered(self, nest: Any, copied: bool) -> Any:
        if self._downloads:
            return lt.to_host(nest)
        return nests.map_leaves(lambda x: x.copy(), nest) if copied else nest

    def _result(self, status: int, copied: bool) -> Result:
        reached = self._reached
        last = reached.last
        x, state, findings = self._delivered((last.x, last.state, last.findings), copied)
        history = {name: values.copy() for name, values in self._recorded().items()}
        state = dataclasses.replace(
            state, history=dict(history), method=type(self._method).__name__
        )
        kind = self._method.result
        return kind(x, Status(status), reached.iterations, history, state, **findings)


def _number(scalar: Any) -> Any:
    return arrays.host_array(scalar).item()


@public
def explain(solver: Callable[..., Result], /, *args: Any, **options: Any) -> Explanation:
    """The plan of the loop that `solver(*args, **options)` would run. Only its set-up is run."""
    plan: Any = solver(*args, **options | {"state": ExplainOnly()})
    if not isinstance(plan, Explanation):
        raise TypeError("explain takes one of lt.solvers, and arrays rather than tensors.")
    return plan
