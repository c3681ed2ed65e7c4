"""What solvers and integrators share: named statuses, and the alarm if one goes unread."""

import itertools
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.attributes import Alarm, Heeded
from codegen.graph.origin import user_line
from lazytensor._language import arrays, nests, scope
from lazytensor._language.control import like
from lazytensor._language.split import Split
from lazytensor._language.tensor import Tensor

_untraced = itertools.count(-1, -1)


def new_alarm(kind: type[Exception], message: str) -> Alarm:
    """For one solve. In a trace its number repeats, so that equal programs stay equal."""
    trace = scope.current()
    return Alarm(kind, message, user_line(), next(trace.tensors if trace else _untraced))


def alarmed(nest: Any, ok: Tensor, alarm: Alarm) -> Any:
    """Tensors whose use raises unless all is `ok`, or the program also reads a `heeded` status."""
    everywhere = ok.all()._node
    return nests.map_leaves(lambda x: like(prim.check(x._node, everywhere, alarm), x), nest)


def heeded(code: Tensor, ok: Tensor, alarm: Alarm) -> Tensor:
    """`code`, by reading which a program takes over the failures that the alarm is for."""
    mark = Heeded(alarm.kind, "", alarm.origin, alarm.solve)
    return like(prim.check(code._node, ok.all()._node, mark), code)


def is_unread_failure(ok: Any, status: "NamedCode") -> bool:
    """For a result that a program has returned whole, and so has not raised for."""
    if isinstance(ok, bool | Tensor) or hasattr(status, "_is_read"):
        return False
    return not arrays.host_array(ok.local if isinstance(ok, Split) else ok).all()


@dataclass(frozen=True, eq=False)
class NamedCode:
    """An integer code, or one for each member of a vmap, that prints and compares as its name."""

    __slots__ = ("__dict__", "_is_read")  # a nest takes in all that is in its __dict__

    names: ClassVar[tuple[str, ...]]
    code: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.code,)

    def _codes(self) -> Any:
        object.__setattr__(self, "_is_read", True)
        return self.code if isinstance(self.code, Tensor | Split) else arrays.host_array(self.code)

    def __eq__(self, other: object) -> Any:
        if isinstance(other, str):
            other = self.names.index(other) if other in self.names else len(self.names)
        same = self._codes() == (other._codes() if isinstance(other, NamedCode) else other)
        return bool(same) if isinstance(same, np.bool) else same

    def __ne__(self, other: object) -> Any:
        return (self == other) ^ True

    def __hash__(self) -> int:
        return hash(str(self))

    def __index__(self) -> int:
        return int(self._codes())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._codes(), dtype)

    def __len__(self) -> int:
        return len(self._codes())

    def __bool__(self) -> bool:
        return True  # a single code has no length to decide by

    def __getitem__(self, member: Any) -> Self:
        return type(self)(self._codes()[member])

    def __repr__(self) -> str:
        if isinstance(self.code, Split):  # one rank alone may print it
            return f"Status(on this rank: {type(self)(self.code.local)!r})"
        if isinstance(self.code, Tensor):
            return f"Status({self.code!r})"
        return str(np.array(self.names)[self._codes()])
