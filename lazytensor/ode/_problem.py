"""A problem as tensors of settled types: what each member has of its own, and what all share."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

import lazytensor as lt
from lazytensor import Tensor
from lazytensor._language.records import STATIC
from lazytensor.ode._events import Event

Rhs = Callable[[Any, Any, Any], Any]


class Member(NamedTuple):
    """The arguments that an ensemble may run over."""

    t_span: Any  # a pair
    y0: Any
    p: Any
    t_eval: Any
    stops: Any

    def typed(self) -> "Member":
        """The state decides the precision, for the times too."""
        y0 = lt.asarray(self.y0)
        y0 = y0 if y0.dtype.kind in "fc" else y0.astype(np.float64)
        t_eval, stops = _as_real((self.t_eval, self.stops), y0)
        return Member(_as_real(self.t_span, y0), y0, self.p, t_eval, stops)


class Tolerances(NamedTuple):
    rtol: Any
    atol: Any
    first_step: Any
    max_step: Any


@dataclass(frozen=True)
class Settings:
    rhs: Rhs
    method: str
    tolerances: Tolerances
    dt: Any
    max_steps: Any
    events: tuple[Event, ...]
    max_events: int = field(metadata=STATIC)

    def typed(self, y0: Tensor) -> "Settings":
        *tolerances, dt = _as_real((*self.tolerances, self.dt), y0)
        max_steps = lt.clip(self.max_steps, 1, np.iinfo(np.int32).max).astype(np.int32)
        return replace(self, tolerances=Tolerances(*tolerances), dt=dt, max_steps=max_steps)

    def slope(self, t: Tensor, y: Tensor, p: Any) -> Tensor:
        value = self.rhs(t.copy(), y.copy(), p)  # copies, as it may write to them
        if value is None:
            raise TypeError("The right-hand side returned None.\nIt must return dy/dt.")
        slope = lt.asarray(value)
        if slope.shape != y.shape and not slope.size == y.size == 1:
            raise ValueError(
                f"The right-hand side gives the shape {slope.shape} for a state of shape "
                f"{y.shape}.\nThey must agree. In an ensemble, it sees one member at a time."
            )
        if slope.dtype.kind == "c" and y.dtype.kind != "c":
            raise TypeError("The right-hand side is complex, but y0 is real.\nMake y0 complex.")
        return slope.reshape(y.shape).astype(y.dtype)


def _as_real(values: tuple[Any, ...], y0: Tensor) -> tuple[Any, ...]:
    dtype = np.finfo(y0.dtype).dtype
    return tuple(None if x is None else lt.asarray(x).astype(dtype) for x in values)
