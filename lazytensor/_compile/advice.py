"""Warns of programs that work, but compile far more than their author can have meant."""

import inspect
import re
import reprlib
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

from codegen.backends import families
from codegen.graph.node import INDEX, Graph, Node, Type, toposort
from codegen.graph.origin import Origin, is_library, user_line
from lazytensor._compile.signature import Key, Signature
from lazytensor._language.nests import Static

UNROLLED = 2000  # operations of one kind from one line
RECOMPILED = 10  # traces for one cause


def _warn(message: str, origin: Origin) -> None:
    warnings.warn_explicit(message, RuntimeWarning, origin.file, origin.line)


def _most_in_a_body(roots: Sequence[Node]) -> Counter[tuple[Origin, str]]:
    """Not summed over bodies, which transforms copy although the author wrote no loop."""
    nodes = toposort(roots)
    counts = Counter((node.origin, node.op) for node in nodes)
    for node in nodes:
        for body in node.bodies:
            counts |= _most_in_a_body(body.outputs)
    return counts


def note_unrolling(outputs: Sequence[Node]) -> None:
    counts = _most_in_a_body(outputs)
    repeated = [(count, *key) for key, count in counts.items() if count >= UNROLLED]
    if steps := [each for each in repeated if each[2] not in ("const", "input", "param")]:
        count, origin, _ = max(steps)
        _warn(
            f"This line repeats one operation {count} times, which will be slow to compile. "
            "Its loop had to be unrolled; lt.fori_loop and lt.scan compile their body once.",
            origin,
        )


def note_retracing(name: str, changed: str) -> None:
    what = f"`{changed}`" if changed else "an argument"
    _warn(f"{name} keeps being traced and compiled, because {what} keeps changing.", user_line())


class Retraces:
    """Counts one function's traces by their cause, and names a cause that keeps coming back."""

    def __init__(self, signature: Signature) -> None:
        self._signature, self._counts = signature, Counter[str]()
        self._last: dict[str, Any] | None = None
        # The solvers share their functions among all problems, so new shapes are expected there.
        code = getattr(inspect.unwrap(signature.function), "__code__", None)
        self._is_shared = code is not None and is_library(code.co_filename)

    def note(self, key: Key, changed: str | None) -> None:
        """`changed` names what an earlier trace for the same key had read."""
        last, self._last = self._last, self._signature.describe(key)
        if changed is not None:
            change = "Pass it as an argument, or with `args=` to a solver."
            self._count(f"the captured variable `{changed}` changed", change)
        elif last is not None:
            for path in last | self._last:
                self._compare(path, last.get(path), self._last.get(path))

    def _compare(self, path: str, old: Any, new: Any) -> None:
        if _is_remade(old, new):
            cure = "Define it once, and pass it what varies as arguments."
            self._count(f"`{new.value.__name__}` is a new function at each call", cure)
        elif not self._is_shared and not (type(old) is type(new) and _blind(old) == _blind(new)):
            cure = (
                "A number that is not static may change freely."
                if isinstance(new, Static)
                else "Pad short axes to a few lengths, and keep dtypes and order."
            )
            argument = re.split(r"\[\d", path)[0] if old is None or new is None else path
            change = f"Last it went from {_shown(old)} to {_shown(new)}. {cure}"
            self._count(f"the argument `{argument}` changed", change)

    def _count(self, cause: str, cure: str) -> None:
        self._counts[cause] += 1
        if self._counts[cause] == RECOMPILED:
            name = "A solver" if self._is_shared else self._signature.name
            _warn(f"{name} keeps being traced and compiled, because {cause}. {cure}", user_line())


def _blind(kind: Any) -> Any:
    held = kind.value if isinstance(kind, Static) else None
    if type(held) is tuple and all(type(n) is int for n in held):  # as an operator's shape is
        return families.blind(Type(held, INDEX))
    return (families.blind(Type(*kind[:2])), *kind[2:]) if isinstance(kind, tuple) else kind


def is_resized(old: Graph, new: Graph) -> bool:
    """Whether their arguments differ, but only in sizes that one binary serves."""
    before, after = ([x.type for x in graph.params] for graph in (old, new))
    return before != after and [*map(families.blind, before)] == [*map(families.blind, after)]


def _is_remade(old: Any, new: Any) -> bool:
    codes = [getattr(x.value, "__code__", None) for x in (old, new) if isinstance(x, Static)]
    return len(codes) == 2 and codes[0] is not None and codes[0] is codes[1] and old != new


def _shown(kind: Any) -> str:
    if isinstance(kind, Static):
        return reprlib.repr(kind.value)
    if isinstance(kind, tuple):
        shape, dtype, is_transposed, *_ = kind
        if isinstance(is_transposed, str):
            return f"{is_transposed} {Type(shape, dtype)}"
        return (
            f"{Type(shape[::-1], dtype)} by columns" if is_transposed else str(Type(shape, dtype))
        )
    return "absent" if kind is None else getattr(kind, "__name__", str(kind))
