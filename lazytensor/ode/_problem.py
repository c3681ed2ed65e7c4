"""A problem as tensors of settled types: what each member has of its own, and what all share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

import lazytensor as lt
from lazytensor import Tensor
from lazytensor._language import nests
from lazytensor._language.records import STATIC
from lazytensor.ode._events import Event

Rhs = Callable[[Any, Any, Any], Any]
TIME = np.dtype(np.float64)  # whatever the state's precision


class Member(NamedTuple):
    """The arguments that an ensemble may run over."""

    t_span: Any  # a pair
    y0: Any
    p: Any
    t_eval: Any
    stops: Any

    def typed(self) -> "Member":
        y0 = lt.asarray(self.y0)
        y0 = y0 if y0.dtype.kind in "fc" else y0.astype(np.float64)
        t_eval, stops = _cast((self.t_eval, self.stops), TIME)
        return Member(_cast(self.t_span, TIME), y0, self.p, t_eval, stops)


class Limits(NamedTuple):
    """What decides the steps."""

    rtol: Any
    atol: Any
    first_step: Any
    max_step: Any
    dt: Any
    max_steps: Any
    depth: Any = None  # the default atol over rtol and the state's peak, or 0 if one is given

    def typed(self, y0: Tensor) -> "Limits":
        tolerances = (self.rtol, self.atol, self.depth) if self.dt is None else (None,) * 3
        rtol, atol, depth = _cast(tolerances, np.finfo(y0.dtype).dtype)
        first_step, max_step, dt = _cast((self.first_step, self.max_step, self.dt), TIME)
        max_steps = lt.clip(self.max_steps, 1, np.iinfo(np.int32).max).astype(np.int32)
        return Limits(rtol, atol, first_step, max_step, dt, max_steps, depth)


@dataclass(frozen=True)
class Settings:
    rhs: Rhs
    method: str
    limits: Limits
    events: tuple[Event, ...]
    max_events: int = field(metadata=STATIC)
    mass: tuple[Any, ...] | None = field(metadata=STATIC)  # its compressed rows
    patterns: dict[int, Any] = field(metadata=STATIC)  # leaves of `p` that are part of the program

    def with_patterns(self, p: Any) -> Any:
        leaves: list[Any] = []
        structure = nests.flatten(p, leaves)
        known = {k: lt.asarray(x) for k, x in self.patterns.items()}
        return nests.unflatten(structure, (known.get(k, x) for k, x in enumerate(leaves)))


def _cast(values: tuple[Any, ...], dtype: Any) -> tuple[Any, ...]:
    return tuple(None if x is None else lt.asarray(x).astype(dtype) for x in values)
