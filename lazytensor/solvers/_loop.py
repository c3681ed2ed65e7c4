"""The traced half of the driver: a method's iteration, stopping test and history as one loop."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import lazytensor as lt
from lazytensor._language import nests, scope
from lazytensor._language.control import tensors_of
from lazytensor._language.promotion import as_tensor
from lazytensor._language.tensor import Tensor
from lazytensor.solvers._result import CONVERGED, DIVERGED, MAX_ITER, State

NOT_FINITE, GREW, OWN_FAULT = 1, 2, 3


class Method:
    """An iterative algorithm. A subclass is a frozen dataclass that holds the problem."""

    name: ClassVar[str]
    growth: ClassVar[float] = 1e8  # of the residual, beyond which the run has diverged
    advice: ClassVar[str] = "Check the data for NaN and infinities, and shorten any step."
    fault_text: ClassVar[str] = ""
    confirms: ClassVar[bool] = False  # the residual is an estimate, for `confirmed` to check

    def start(self, x0: Any) -> Any:
        """The first carry."""
        return x0

    def step(self, carry: Any) -> Any:
        raise NotImplementedError

    def observe(self, old: Any, new: Any) -> dict[str, Any]:
        """This iteration's entries of the history. "residual" is compared with `tol`."""
        return {"residual": new.residual, "cost": new.cost}

    def fault(self, new: Any) -> Any:
        """Whether the method knows that it has failed, for the reason in `fault_text`."""
        return False

    def confirmed(self, carry: Any) -> Any:
        """A carry to go on from, whose `residual` is exact."""
        raise NotImplementedError

    def solution(self, carry: Any) -> Any:
        return carry.x

    def keeps_finite(self) -> bool:
        """Whether to undo a step that leaves NaN or infinity, at the price of two passes."""
        return False

    def ranks(self) -> Any:
        """The group that it sends messages to by itself, and not through distributed arrays."""
        return None


class Slice(NamedTuple):
    state: State
    x: Any
    status: Any
    history: dict[str, Any]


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
    return State(nests.unflatten(structure, settled), zero, unknown, unknown, zero, weak)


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
    fault = lt.select([~is_sound, method.fault(new), grew], [NOT_FINITE, OWN_FAULT, GREW], 0)
    reference = lt.where(lt.isfinite(state.reference), state.reference, residual)
    return State(new, state.iterations + 1, residual, reference, fault, state.weak), seen


def advance(
    method: Method, state: State, count: Any, tol: Any, room: int, is_whole: bool = False
) -> Slice:
    """At most `count` more iterations. The history has `room` entries, NaN where none was made.

    Unless it `is_whole`, it may also end early at a convergence that was not confirmed.
    """
    state = dataclasses.replace(
        state, carry=_with_weakness(state.carry, state.weak), history={}, method=None
    )
    first = state.iterations
    with scope.tracing():
        models = _observed(method, state.carry, state.carry)
    blank = {
        name: lt.full((room, *x.shape), math.nan, lt.result_type(x.dtype, "float32"))
        for name, x in models.items()
    }

    def converged(state: State) -> Any:
        return (state.residual <= tol) & (tol > 0)

    def goes_on(loop: tuple[State, Any]) -> Any:
        state, _ = loop
        return (state.iterations - first < count) & (state.fault == 0) & ~converged(state)

    def body(loop: tuple[State, Any]) -> tuple[State, Any]:
        state, history = loop
        slot = lt.minimum(state.iterations - first, room - 1)
        state, seen = _next(method, state)
        return state, {name: history[name].at[slot].set(x) for name, x in seen.items()}

    def confirmed(state: State) -> State:
        carry = method.confirmed(state.carry)
        residual = lt.stop_gradient(lt.astype(carry.residual, "float64"))
        return dataclasses.replace(state, carry=carry, residual=residual)

    def attempt(loop: tuple[State, Any]) -> tuple[State, Any]:
        state, history = lt.while_loop(goes_on, body, loop, max_steps=count)
        if method.confirms:
            state = lt.cond(converged(state), confirmed, lambda state: state, state)
        return state, history

    if is_whole and method.confirms:
        state, history = lt.while_loop(goes_on, attempt, (state, blank), max_steps=count)
    else:
        state, history = attempt((state, blank))
    x = method.solution(state.carry)
    # The residual and the cost need not read all of x, and a method may have neither.
    fault = lt.where(everywhere(lambda x: ~lt.isnan(x), x), state.fault, NOT_FINITE)
    status = lt.select([fault != 0, converged(state)], [DIVERGED, CONVERGED], MAX_ITER)
    return Slice(dataclasses.replace(state, fault=fault), x, status, history)
