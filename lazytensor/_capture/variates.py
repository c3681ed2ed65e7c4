"""NumPy's commonest draws, as standard variates that a back end can make without Python.

The arithmetic that shifts and scales them is NumPy's own, so the numbers are the same.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import lazytensor as lt
from codegen.graph.node import Type
from codegen.graph.routine import Routine, Variates
from lazytensor._capture import effects
from lazytensor._capture.run import Run
from lazytensor._capture.state import failure, require
from lazytensor._capture.streams import Stream
from lazytensor._language.tensor import Tensor

Standard = Callable[..., Any]  # draws by a method of `Variates`

_IN_PYTHON = {
    "uniform": "random",
    "normal": "standard_normal",
    "polar": "standard_normal",
    "exponential": "standard_exponential",
    "lemire": "integers",
    "masked": "randint",
}


@dataclass(eq=False)
class _Draw(Routine):
    name = "draw"
    stacks = False
    shaping_fields = ("method",)

    method: Any
    stream: Stream
    result: Type

    def as_standard(self) -> Variates:
        return Variates(self.method)

    def run(self, xp: Any, *given: Any) -> Sequence[Any]:
        ends = [int(span) + 1 for span in given[1:]]
        value = self.stream.draw(_IN_PYTHON[self.method], *ends, size=self.result.shape)
        return [xp.asarray(value, self.result.dtype)]


def _valid(ok: Any) -> None:
    require(ok, failure("A random draw has a parameter that NumPy may refuse.", ValueError))


def _real(x: Any) -> Any:
    return lt.asarray(x, float)


def _scale(x: Any) -> Any:
    _valid(~lt.signbit(scale := _real(x)))
    return scale


def _uniform(standard: Standard, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    span = _real(high) - _real(low)
    _valid(lt.isfinite(span) & ~lt.signbit(span))
    return _real(low) + span * standard("uniform")


def _normal(method: str) -> Callable[..., Any]:
    def normal(standard: Standard, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return _real(loc) + _scale(scale) * standard(method)

    return normal


def _integers(method: str) -> Callable[..., Any]:
    def integers(standard: Standard, low: Any, high: Any = None, size: Any = None) -> Any:
        low, high = map(lt.asarray, (0, low) if high is None else (low, high))
        if not all(np.can_cast(x.dtype, int) for x in (low, high)):
            return None
        span = high.astype(int) - low.astype(int)
        _valid((low < high) & (span > 0))
        return low.astype(int) + standard(method, lt.maximum(span - 1, 0))

    return integers


def _plain(method: str) -> Callable[..., Any]:
    return lambda standard, size=None: standard(method)


_MODERN: dict[str, Callable[..., Any]] = {
    "random": _plain("uniform"),
    "standard_normal": _plain("normal"),
    "standard_exponential": _plain("exponential"),
    "exponential": lambda standard, scale=1.0, size=None: _scale(scale) * standard("exponential"),
    "uniform": _uniform,
    "normal": _normal("normal"),
    "integers": _integers("lemire"),
}
_LEGACY: dict[str, Callable[..., Any]] = {
    "random": _plain("uniform"),
    "random_sample": _plain("uniform"),
    "rand": lambda standard, *size: standard("uniform"),
    "randn": lambda standard, *size: standard("polar"),
    "standard_normal": _plain("polar"),
    "uniform": _uniform,
    "normal": _normal("polar"),
    "randint": _integers("masked"),
}
_RULES: dict[type, dict[str, Any]] = {np.random.Generator: _MODERN, np.random.RandomState: _LEGACY}


def native(
    run: Run,
    kind: type,
    name: str,
    given: tuple[Sequence[Any], Mapping[str, Any]],
    stream: Stream,
    handle: Tensor,
    result: Type,
) -> Tensor | None:
    """The draw `name` of a generator of this class, unless it or an argument of it needs Python."""

    def standard(method: str, *span: Tensor) -> Tensor:
        stream.polar += [True] * (method == "polar")
        operands = [handle._node, *(x._node for x in span)]
        return Tensor(effects.ordered(run, _Draw(method, stream, result), operands, result))

    if (rule := _RULES.get(kind, {}).get(name)) is None or not result.size:
        return None
    try:
        bound = inspect.signature(rule).bind(standard, *given[0], **given[1])
    except TypeError:
        return None
    parameters = [x for key, x in bound.arguments.items() if key not in ("standard", "size")]
    if any(np.ndim(x) for x in parameters if x is not None):
        return None
    drawn: Tensor | None = rule(*bound.args, **bound.kwargs)
    return drawn
