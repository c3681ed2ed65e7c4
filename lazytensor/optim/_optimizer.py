"""What all optimisers share: their state, the rate's schedule, clipping and the prox."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import lazytensor as lt
from lazytensor._capture import pure
from lazytensor._language import nests
from lazytensor._language.control import tensors_of
from lazytensor._language.errors import public
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import real_like, squared_norm
from lazytensor.optim._settings import settle

Named = dict[str, Any]


class OptimizerState(NamedTuple):
    """The names in it are those of saved files, so they cannot change."""

    steps: Any
    slots: Named  # nests like the parameters
    scalars: Named


def leaves_like(params: Any, nest: Any, what: str) -> list[Tensor]:
    """The leaves of `nest`, in the order of those of `params`."""
    (_, wanted), (leaves, structure) = tensors_of(params), tensors_of(nest)
    ordered = nests.aligned(leaves, structure, wanted)
    if ordered is None:
        raise TypeError(
            f"The parameters are {nests.describe(wanted)}, but {what} {nests.describe(structure)}."
        )
    return ordered


def each(function: Callable[..., Any], params: Any, *others: Any) -> Any:
    """`function` of the corresponding leaves of nests like `params`."""
    leaves, structure = tensors_of(params)
    columns = [leaves_like(params, other, "the optimiser's state has") for other in others]
    return nests.unflatten(structure, map(function, leaves, *columns))


def flushed(x: Any) -> Any:
    """Zero for a subnormal number, on which some processors are a hundred times slower.

    The decaying memory of a dead unit's gradient would otherwise stay at the smallest for good.
    """
    return lt.where(abs(x) < lt.finfo(x.dtype).smallest_normal, 0, x)


def trainable(params: Any) -> Any:
    """`params` as tensors with fixed types."""
    leaves, structure = tensors_of(params)
    if not leaves:
        raise ValueError("params holds no arrays, so there is nothing to train.")
    for path, leaf in zip(nests.leaf_paths(structure, "params"), leaves, strict=True):
        if leaf.dtype.kind not in "fc":
            raise TypeError(
                f"{path} is {leaf.dtype}, which has no gradient.\n"
                "Make it a float, or keep it out of the parameters."
            )
    return nests.unflatten(structure, (Tensor(leaf._node, is_array=True) for leaf in leaves))


@dataclass(frozen=True)
class Optimizer:
    """A rule for steps. Its numbers are run-time values, so new ones compile nothing.

    Args:
        rate: A number, or a schedule: a function of the number of steps taken so far.
        clip_norm: Scales the gradient down to this norm, taken over all parameters.
        clip_value: Limits each element of the gradient to this size, before `clip_norm`.
        prox: Follows each step. A term of `lt.prox` acts on every array, with the rate as its tau;
            a function `prox(params, rate)` gives the new parameters.
    """

    rate: Any
    _: KW_ONLY
    clip_norm: Any = None
    clip_value: Any = None
    prox: Any = None

    @public
    def __post_init__(self) -> None:
        if not callable(self.rate):
            settle(self, "rate")
        limits = [name for name in ("clip_norm", "clip_value") if getattr(self, name) is not None]
        settle(self, *limits, positive=True)
        if self.prox is not None and not callable(self.prox):
            raise TypeError(f"prox must be a term of lt.prox or a function, not {self.prox!r}.")
        self._settle()

    @public
    def init(self, params: Any) -> OptimizerState:
        """The state before the first step, for a loop of your own."""
        state: OptimizerState = _init(self, params)
        return state

    @public
    def update(self, params: Any, grads: Any, state: OptimizerState) -> tuple[Any, OptimizerState]:
        """One step: the new parameters and the new state."""
        params, state = _update(self, params, grads, state)
        return params, state

    def _settle(self) -> None:
        """Checks the method's own settings."""

    def _start(self, params: Any, rows: int | None) -> tuple[Named, Named]:
        """The first slots and scalars, for data with so many rows."""
        return {}, {}

    def _gradient(
        self, loss: Callable[..., Any], params: Any, state: OptimizerState, batch: Any, rows: Any
    ) -> tuple[Any, Any, OptimizerState]:
        """The batch's loss, an estimate of the whole gradient, and the state after making it."""
        value, grads = lt.value_and_grad(loss)(params, *batch)
        return value, grads, state

    def _move(
        self, params: Any, grads: Any, rate: Any, state: OptimizerState
    ) -> tuple[Any, Named, Named]:
        """The new parameters, slots and scalars."""
        raise NotImplementedError

    def _first_state(self, params: Any, rows: int | None) -> OptimizerState:
        return OptimizerState(lt.zeros((), "int64"), *self._start(params, rows))

    def _step(self, params: Any, grads: Any, state: OptimizerState) -> tuple[Any, OptimizerState]:
        rate = lt.asarray(self.rate(state.steps) if callable(self.rate) else self.rate)
        if rate.shape:
            raise ValueError(f"A schedule must give one number, not the shape {rate.shape}.")
        params, slots, scalars = self._move(params, self._clipped(grads), rate, state)
        if hasattr(self.prox, "prox"):
            params = each(lambda p: self.prox.prox(p, real_like(rate, p)), params)
        elif self.prox is not None:
            # As a Python number, the rate suits parameters of any precision.
            moved = pure.call(self.prox, params, Tensor(rate.astype("float64")._node, weak=True))
            ordered = leaves_like(params, moved, "prox returns")
            params = nests.unflatten(tensors_of(params)[1], iter(ordered))
        return params, OptimizerState(state.steps + 1, slots, scalars)

    def _clipped(self, grads: Any) -> Any:
        def limited(g: Any) -> Any:
            limit = real_like(self.clip_value, g)
            if g.dtype.kind == "c":
                return g * lt.minimum(limit / abs(g), 1)
            return lt.clip(g, -limit, limit)

        if self.clip_value is not None:
            grads = each(limited, grads)
        if self.clip_norm is None:
            return grads
        # The squares of an exploding float32 gradient would overflow, and the step become zero.
        wide = (g.astype(lt.result_type(g.dtype, "float64")) for g in tensors_of(grads)[0])
        scale = lt.minimum(self.clip_norm / lt.sqrt(sum(map(squared_norm, wide))), 1)
        return each(lambda g: real_like(scale, g) * g, grads)


@lt.jit
def _init(optimizer: Optimizer, params: Any) -> OptimizerState:
    return optimizer._first_state(trainable(params), None)


@lt.jit
def _update(optimizer: Optimizer, params: Any, grads: Any, state: OptimizerState) -> Any:
    params = trainable(params)
    check_state(optimizer, params, None, state)
    leaves, structure = tensors_of(params)
    given = leaves_like(params, grads, "the gradient is")
    for path, p, g in zip(nests.leaf_paths(structure, "params"), leaves, given, strict=True):
        if g.shape != p.shape or not lt.can_cast(g.dtype, p.dtype, "same_kind"):
            raise ValueError(f"{path} is {p._value.type}, but its gradient {g._value.type}.")
    return optimizer._step(params, each(lambda p, g: g.astype(p.dtype), params, grads), state)


def check_types(actual: Any, wanted: Any, name: str, cure: str) -> None:
    """Raises unless two nests have the same arrays' names, shapes and dtypes."""

    def types(nest: Any) -> dict[str, str]:
        leaves: list[Any] = []
        paths = nests.leaf_paths(nests.flatten(nest, leaves), name)
        return {p: f"{x.dtype}{list(x.shape)}" for p, x in zip(paths, leaves, strict=True)}

    have, need = types(actual), types(wanted)
    for path in need | have:
        if have.get(path) != need.get(path):
            raise ValueError(
                f"The state does not fit: it has {have.get(path, 'nothing')} for {path}, where "
                f"{need.get(path, 'nothing')} is needed.\n{cure}"
            )


def check_state(optimizer: Optimizer, params: Any, rows: int | None, state: Any) -> None:
    if not isinstance(state, OptimizerState):
        raise TypeError(f"state must come from `init` or `update`; it is a {type(state).__name__}.")
    cure = "It was made for another optimiser, parameters or data. Start without it."
    check_types(state, optimizer._first_state(params, rows), type(optimizer).__name__, cure)
