"""The traces in progress on this thread: a jitted function, and the bodies nested inside it."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.attributes import Failure
from codegen.graph.node import BOOL, Graph, Node, Type, toposort
from codegen.graph.origin import user_line
from lazytensor._language import limits

_NO_EFFECT = prim.constant(True, BOOL)


class Misjudged(Exception):
    """What a line assumed was wrong. `lt.compile` traces it again without that."""


class Clipped(Misjudged, IndexError):
    """A slice of fixed length does not fit."""


class Negative(Misjudged, IndexError):
    """An index that comes from data counts from the end, or is out of bounds."""


class Taken(Misjudged):
    """A path is taken that could not be compiled, and was left out."""


class Rounded(Misjudged):
    """A variable is a float32 on some paths, and here a Python number that no float32 equals."""


class Outgrown(Misjudged):
    """An array of run-time length needs more room."""


@dataclass(eq=False)
class Scope:
    parent: Scope | None
    # Values from outside that were read here. They become operands, computed once outside.
    captured: set[Node] = field(default_factory=set)
    is_open: bool = True
    # The token of the last effect in this trace, if it has had any.
    effects: list[Node] = field(default_factory=list)
    first_token: Node | None = None  # by default, the last one from outside
    # Numbers the tensors of the outermost trace, so that an endless Python loop is refused.
    tensors: Iterator[int] = field(default_factory=itertools.count)

    writer: Any = None  # the interpreter's state, which is told of writes into tensors
    keeps_checks: bool = False  # they are effects, and so happen even if their values go unused

    def begin_effects(self, token: Node | None) -> None:
        self.first_token = token or _NO_EFFECT

    @property
    def depth(self) -> int:
        return 1 + self.parent.depth if self.parent else 0

    def argument(self, type: Type) -> Node:
        return prim.placeholder(type, Argument(self))

    def free_values(self, outputs: Sequence[Node]) -> list[Node]:
        def is_free(node: Node) -> bool:
            source = ops.source_of(node)
            if isinstance(source, Argument):
                return source.scope is not self
            return source is not None or (node in self.captured and node.op != "const")

        return [node for node in toposort(outputs, is_free) if is_free(node)]


@dataclass(eq=False)
class Argument:
    """What a placeholder stands for when it is an argument of a traced function."""

    scope: Scope


_current: ContextVar[Scope | None] = ContextVar("scope", default=None)
current = _current.get


def has_failed(kind: type[Misjudged]) -> int:
    """How often the present line has, in earlier traces."""
    return scope.writer.failures(kind) if (scope := current()) and scope.writer else 0


def may_guess_positive(index: Any) -> bool:
    return bool((scope := current()) and scope.writer and scope.writer.guesses_positive(index))


def tensors_made() -> int:
    """In the outermost trace."""
    return next(scope.tensors) if (scope := current()) else 0


def home_of_new_tensor() -> Scope | None:
    if scope := current():
        limits.check_operations(next(scope.tensors))
    return scope


@contextlib.contextmanager
def tracing() -> Iterator[Scope]:
    scope = Scope(parent, tensors=parent.tensors) if (parent := current()) else Scope(None)
    limits.check_nesting(scope.depth)
    token = _current.set(scope)
    try:
        yield scope
    except ValueError as error:  # NumPy hides why `array[i] = tensor` failed behind this one
        cause = error.__cause__
        if str(error).startswith("setting an array element") and isinstance(cause, TypeError):
            raise cause from None
        raise
    finally:
        _current.reset(token)
        scope.is_open = False
        scope.parent = None


@contextlib.contextmanager
def resumed(scope: Scope | None) -> Iterator[None]:
    """Opens a trace again that has ended directly within the current one."""
    if scope is None or scope is current():
        yield
        return
    scope.parent, scope.is_open, token = current(), True, _current.set(scope)
    try:
        yield
    finally:
        _current.reset(token)
        scope.parent, scope.is_open = None, False


def admit(node: Node, home: Scope | None) -> None:
    """Lets the current trace read `node`, which was built in `home`."""
    if home is not None and not home.is_open:
        for leaf in toposort([node]):
            source = ops.source_of(leaf)
            if isinstance(source, Argument) and not source.scope.is_open:
                raise ValueError(
                    f"This tensor was made at {node.origin.short}, in a trace that has ended.\n"
                    "Return it from the traced function, or carry it out of the loop."
                )
        return
    scope = current()
    while scope is not None and scope is not home:
        scope.captured.add(node)
        scope = scope.parent


def last_token() -> Node:
    """What the next effect must follow."""
    home = current()
    while home and not (home.effects or home.first_token):
        home = home.parent
    if home is None:
        return _NO_EFFECT
    token = home.effects[0] if home.effects else home.first_token
    assert token
    admit(token, home)
    return token


def require(ok: Node, failure: Failure) -> None:
    if not (ok.op == "const" and prim.constant_value(ok)):
        after([prim.check(last_token(), ok, failure)], [])


def tied(tokens: Sequence[Node], values: Sequence[Node]) -> list[Node]:
    """`values`, which can be computed only with the effect, if any, that gave a token."""
    for token in tokens:
        never = Failure(AssertionError, "A token is always true.", user_line())
        values = [prim.check(value, token, never) for value in values]
    return list(values)


def after(tokens: Sequence[Node], values: Sequence[Node]) -> list[Node]:
    """Records an effect, if there is a token. Outside a trace it happens with `values`."""
    if (scope := current()) is None:
        return tied(tokens, values)
    scope.effects = list(tokens) or scope.effects
    return list(values)


def close_together(
    parts: Sequence[tuple[Scope, Sequence[Node], Sequence[Node]]],
) -> tuple[list[Graph], list[Node]]:
    """Closes traces of (scope, arguments, outputs) over one list of operands, which it gives."""
    free = [node for scope, _, outputs in parts for node in scope.free_values(outputs)]
    operands = list(dict.fromkeys(free))
    graphs = [Graph.closing([*arguments, *operands], outputs) for _, arguments, outputs in parts]
    return graphs, operands
