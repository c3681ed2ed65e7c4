"""The traced half of the driver: a method's iteration, stopping test and history as one loop."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, NamedTuple

import lazytensor as lt
from lazytensor._language import nests, scope
from lazytensor._language.control import tensors_of
from lazytensor._language.promotion import as_tensor
from lazytensor._language.tensor import Tensor
from lazytensor.solvers import _watch
from lazytensor.solvers._method import Method, Minimiser
from lazytensor.solvers._result import (
    CONVERGED,
    DIVERGED,
    GREW,
    MAX_ITER,
    NO_PROGRESS,
    NOT_FINITE,
    OWN_FAULT,
    STALLED,
    State,
)
from lazytensor.solvers._watch import Watch

TO_REVIEW = -1  # the status of a slice, never of a run


class Slice(NamedTuple):
    state: State
    x: Any
    status: Any
    history: dict[str, Any]
    findings: dict[str, Any]


def everywhere(test: Any, nest: Any) -> Any:
    verdict: Any = True
    for leaf in tensors_of(nest)[0]:
        if leaf.dtype.kind in "fc":
            verdict &= lt.all(test(leaf))
    return verdict


def _with_weakness(nest: Any, weak: tuple[bool, ...]) -> Any:
    leaves, structure = tensors_of(nest)
    marked = (Tensor(x._node, weak=True) if w else x for x, w in zip(leaves, weak, strict=True))
    return nests.unflatten(structure, marked)


def begin(method: Method, x0: Any) -> State:
    """The state before the first iteration, in the types that the loop will settle on."""
    carry = method.start(x0)
    leaves, structure = tensors_of(carry)
    models = leaves
    if any(leaf._weak for leaf in leaves):
        with scope.tracing():
            models, _ = tensors_of(lt.fori_loop(0, 1, lambda _, c: method.step(c), carry))
    settled = (
        lt.full(model.shape, leaf, model.dtype) if leaf._weak else leaf
        for leaf, model in zip(leaves, models, strict=True)
    )
    zero, unknown = lt.zeros((), "int64"), lt.full((), math.inf)
    weak = tuple(model._weak for model in models)
    carry = nests.unflatten(structure, settled)
    return State(carry, zero, unknown, unknown, zero, weak, watch=_first_watch())


def begin_split(method: Method, x0: Any, zero: Any) -> State:
    """`begin`, for distributed data. A loop of `zero` iterations splits the carry as the run will,
    so that no rank holds all of an unknown that starts as zeros.
    """
    return advance(method, begin(method, x0), zero, 0.0, 1).state


def _observed(method: Method, old: Any, new: Any) -> dict[str, Tensor]:
    seen = {name: lt.stop_gradient(as_tensor(x)) for name, x in method.observe(old, new).items()}
    for name in ("residual", "cost"):
        if name in seen and (seen[name].shape or seen[name].dtype.kind == "c"):
            raise TypeError(
                f"The {name} must be one real number, not {seen[name]._value.type}.\n"
                "Reduce it, as with lt.linalg.norm."
            )
    return seen


def _next(method: Method, state: State) -> tuple[State, dict[str, Tensor]]:
    old = state.carry
    new = method.step(nests.map_leaves(Tensor._detached, old))  # a step may write to its carry
    seen = _observed(method, old, new)
    residual = lt.astype(seen["residual"], "float64") if "residual" in seen else state.residual
    is_sound = everywhere(lambda x: ~lt.isnan(x), (residual, seen.get("cost")))
    if method.keeps_finite():
        is_sound &= everywhere(lt.isfinite, (new, seen.get("cost")))
        new = lt.cond(is_sound, lambda: new, lambda: old)
    grew = residual > method.growth * lt.maximum(state.reference, 1)
    own = NO_PROGRESS if method.stall_text else OWN_FAULT
    fault = lt.select([~is_sound, method.fault(new), grew], [NOT_FINITE, own, GREW], 0)
    reference = lt.where(lt.isfinite(state.reference), state.reference, residual)
    watch = state.watch
    if method.extrapolates():
        watch = watch._replace(residual=lt.where(state.residual < math.inf, state.residual, 0))
    count = state.iterations + 1
    return State(new, count, residual, reference, fault, state.weak, watch=watch), seen


def _first_watch() -> Watch:
    watch: Watch = nests.map_leaves(lambda x: lt.full((), x), Watch.first())
    return watch


def as_carried(state: State) -> State:
    carry, watch = _with_weakness(state.carry, state.weak), state.watch or _first_watch()
    return dataclasses.replace(state, carry=carry, watch=watch, history={}, method=None)


def _ended(method: Method, state: State, tol: Any, history: dict[str, Any]) -> Slice:
    x = method.solution(state.carry)
    # The residual and the cost need not read all of x, and a method may have neither.
    fault = lt.where(everywhere(lambda x: ~lt.isnan(x), x), state.fault, NOT_FINITE)
    state = dataclasses.replace(state, fault=fault)
    cases = {
        TO_REVIEW: _watch.needs_review(method, state, tol),
        STALLED: fault == NO_PROGRESS,
        DIVERGED: fault != 0,
        CONVERGED: _watch.has_converged(method, state, tol),
    }
    otherwise = lt.where(_is_stuck(method, state, tol), STALLED, MAX_ITER)
    status = lt.select([*cases.values()], [*cases], otherwise)
    return Slice(state, x, status, history, method.findings(state.carry))


def _is_stuck(method: Method, state: State, tol: Any) -> Any:
    return method.is_stuck(state.carry) & (tol > 0)


def glance(method: Minimiser, state: State, tol: Any) -> Slice:
    """For a slice that ended as `TO_REVIEW`, as this one does too if a glance is not enough."""
    return _ended(method, _watch.glanced(method, as_carried(state), tol), tol, {})


def review(method: Minimiser, state: State, tol: Any) -> Slice:
    """For a slice that ended as `TO_REVIEW`. Its history replaces that slice's last entry."""
    state = _watch.reviewed(method, as_carried(state), tol)
    return _ended(method, state, tol, _costs(method, state))


def _costs(method: Method, state: State) -> dict[str, Tensor]:
    seen = _observed(method, state.carry, state.carry)
    return {name: x for name, x in seen.items() if name == "cost"}


def resumed(method: Method, state: State, tol: Any) -> State:
    """`state`, if it belongs to this problem; or else a new start from its solution."""
    state = as_carried(state)
    if method.remembers:
        carry = method.refreshed(state.carry)
        residual = _observed(method, carry, carry)["residual"].astype("float64")
        return dataclasses.replace(state, carry=carry, residual=residual)
    if isinstance(method, Minimiser):
        kept = method.invariants(state.carry)
        fresh = as_carried(begin(method, method.solution(state.carry)))
        fresh = dataclasses.replace(fresh, iterations=state.iterations)
        fits: Any = True
        for old, new in zip(kept, method.invariants(fresh.carry), strict=True):
            fits &= lt.all(lt.isclose(old, new, lt.finfo(new.dtype).eps ** 0.5, 0) | lt.isnan(old))
        state = lt.cond(fits, lambda: state, lambda: fresh)

    def doubted() -> State:
        """Not all of a problem shows in the invariants, but it does in the next step."""
        trial = _next(method, state)[0].residual
        residual = lt.where(trial <= 100 * tol, state.residual, trial)  # it need not fall each time
        watch = _first_watch()._replace(residual=state.watch.residual)
        return dataclasses.replace(state, residual=residual, watch=watch)

    is_over = (state.residual <= tol) | state.watch.is_near
    result: State = lt.cond(is_over & (tol > 0), doubted, lambda: state)
    return result


def advance(
    method: Method,
    state: State,
    count: Any,
    tol: Any,
    room: int,
    is_whole: bool = False,
    reviews: bool = False,
) -> Slice:
    """At most `count` more iterations. The history has `room` entries, NaN where none was made.

    Unless it `is_whole`, it may also end early at a convergence that was not confirmed. Unless it
    `reviews`, it ends where a review is needed.
    """
    state = as_carried(state)
    first = state.iterations
    # Finished lanes are refilled only in a member's outermost loop, so no idle one may enclose it.
    reviews = reviews and isinstance(method, Minimiser)
    with scope.tracing():
        models = _observed(method, state.carry, state.carry)
    blank = {
        name: lt.full((room, *x.shape), math.nan, lt.result_type(x.dtype, "float32"))
        for name, x in models.items()
    }

    def goes_on(loop: tuple[State, Any]) -> Any:
        state, _ = loop
        pauses = _watch.has_converged(method, state, tol) | _watch.needs_review(method, state, tol)
        pauses |= _is_stuck(method, state, tol)
        return (state.iterations - first < count) & (state.fault == 0) & ~pauses

    def recorded(
        history: dict[str, Tensor], seen: dict[str, Tensor], state: State
    ) -> dict[str, Tensor]:
        slot = lt.clip(state.iterations - 1 - first, 0, room - 1)
        return history | {name: history[name].at[slot].set(x) for name, x in seen.items()}

    def body(loop: tuple[State, Any]) -> tuple[State, Any]:
        state, seen = _next(method, loop[0])
        return state, recorded(loop[1], seen, state)

    def confirmed(state: State) -> State:
        carry = method.confirmed(state.carry)
        residual = lt.stop_gradient(lt.astype(carry.residual, "float64"))
        return dataclasses.replace(state, carry=carry, residual=residual)

    def attempt(loop: tuple[State, Any]) -> tuple[State, Any]:
        state, history = lt.while_loop(goes_on, body, loop, max_steps=count)
        if method.confirms:
            state = lt.cond(_watch.is_small(state, tol), confirmed, lambda state: state, state)
        if reviews and isinstance(method, Minimiser):
            asks = _watch.needs_review(method, state, tol)
            state = lt.cond(asks, lambda: _watch.reviewed(method, state, tol), lambda: state)
            history = recorded(history, _costs(method, state), state)
        return state, history

    def is_open(loop: tuple[State, Any]) -> Any:
        return goes_on(loop) | (_watch.needs_review(method, loop[0], tol) & reviews)

    if reviews or (is_whole and method.confirms):
        state, history = lt.while_loop(is_open, attempt, (state, blank), max_steps=count + 1)
    else:
        state, history = attempt((state, blank))
    return _ended(method, state, tol, history)
