"""Effects, such as printing, which Python has at the same points when the program runs."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable, KeysView, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.node import Node, Type
from codegen.graph.routine import Routine
from lazytensor._capture.forms import CONSTANTS, Either, Later
from lazytensor._capture.logs import Log
from lazytensor._capture.rebuild import Call, Maker, Rebuilder
from lazytensor._capture.run import Run, leaves_of
from lazytensor._capture.signals import Unsupported
from lazytensor._language import scope
from lazytensor._language.tensor import Tensor
from lazytensor._ops.ragged import Ragged

_FIXED = *CONSTANTS, frozenset, FunctionType

current_call: ContextVar[Call] = ContextVar("call")


@dataclass(eq=False)
class _InPython(Routine):
    name = "python"
    stacks = False

    action: Callable[..., Any]
    arguments: Maker
    result: Type | None

    def run(self, xp: Any, *given: Any) -> Sequence[Any]:
        on_host = [x.copy() if xp is np else x.get() for x in given]
        args, kwargs = self.arguments(Call(current_call.get(Call()).slots, on_host))
        value = self.action(*args, **kwargs)
        if self.result is None:
            return []
        if Type(np.shape(value), np.asarray(value).dtype) != self.result:
            raise ValueError("The size or type of a random draw is known only at run time.")
        return [xp.asarray(value, self.result.dtype)]


def ordered(run: Run, routine: Routine, operands: Sequence[Node], result: Type | None) -> Any:
    """Calls it after every effect so far, and gives the node of its result if it has one."""
    run.touch(0)
    run.pauses += 1
    token, *values = prim.effect(routine, scope.last_token(), operands, [result] if result else [])
    return next(iter(scope.after([token], values)), None)


def in_python(
    run: Run, action: Callable[..., Any], args: Any, kwargs: Any, result: Type | None = None
) -> Any:
    builder = Rebuilder(run, is_final=False)
    routine = _InPython(action, builder.of((tuple(args), dict(kwargs))), result)
    return ordered(run, routine, builder.nodes, result)


def _as_it_is(value: Any) -> Any:
    """What no later change reaches."""
    if isinstance(value, Log):
        return value.later()
    if isinstance(value, Tensor | Ragged):
        return value._detached() if isinstance(value, Tensor) else value.copy()
    if isinstance(value, Either):
        return Either(value.tag, _as_it_is(value.options))
    if type(value) is dict:
        return {key: _as_it_is(x) for key, x in value.items()}
    if isinstance(value, list | tuple):
        items = [*map(_as_it_is, value)]
        return items if isinstance(value, list) else tuple.__new__(type(value), items)
    if isinstance(value, _FIXED) or type(value).__module__.startswith("lazytensor."):
        return value
    raise Unsupported(f"a {type(value).__name__} is part of text that is made at run time")


def later(function: Callable[..., Any], *args: Any) -> Later:
    """Of the values that the arguments have now."""
    return Later(function, _as_it_is(args))


def text(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, at once if that cannot show a stand-in."""
    is_known = all(isinstance(x, (*_FIXED, set, KeysView)) for x in leaves_of(args))
    return function(*args) if is_known else later(function, *args)


def _print(*args: Any, flush: bool = False, **options: Any) -> None:
    print(*args, **options, file=(text := io.StringIO()))
    sys.stdout.write(text.getvalue())
    current_call.get(Call()).printed += text.tell()
    if flush:
        sys.stdout.flush()


def printing(run: Run, *args: Any, file: Any = None, **options: Any) -> None:
    if file is not None:
        raise Unsupported("it prints to a file")
    in_python(run, _print, args, options)
