"""Calls: into the user's functions and classes, which are interpreted, or out to libraries."""

from __future__ import annotations

import contextlib
import functools
import operator
import types
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from codegen.graph.node import Graph, Node
from lazytensor._capture import (
    builtin,
    draws,
    libraries,
    logs,
    objects,
    statements,
    worth,
)
from lazytensor._capture.forms import Either
from lazytensor._capture.frames import RETURNED, Frame
from lazytensor._capture.run import Run
from lazytensor._capture.signals import Unsupported, asked_by
from lazytensor._capture.source import source_of, why_unread
from lazytensor._language import scope
from lazytensor._language.tensor import Tensor

MAX_DEPTH = 40  # of calls, which must fit in Python's own stack

active: ContextVar[Interpreter | None] = ContextVar("interpreter", default=None)


class Transparent:
    """A wrapper whose call has the effects of its `__wrapped__` function's."""

    __wrapped__: Any


class Interpreter(Run):
    seeks_speed = False  # by leaving to Python what it does faster

    def grown(self, container: Any, form: Any) -> None:
        logs.restart_for(self, container, form)
        super().grown(container, form)

    def check_worth(self, count: Node, body: Graph) -> None:
        if self.seeks_speed and not self.open_loops and worth.is_mostly_python(count, body):
            raise Unsupported("a loop does little but draw or print, at which Python is faster")

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        trace = scope.current()
        assert trace
        outer, token, trace.writer = trace.writer, active.set(self), self
        try:
            yield
        finally:
            trace.writer = outer
            active.reset(token)

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any] = {}) -> Any:
        if isinstance(function, Either):
            return self.split(lambda each: self.call(each, args, kwargs), function)
        if isinstance(function, functools.partial):
            return self.call(
                function.func, [*function.args, *args], {**function.keywords, **kwargs}
            )
        if isinstance(function, Transparent):
            return self.call(function.__wrapped__, args, kwargs)
        if isinstance(function, types.MethodType) and self._is_entered(function.__func__):
            return self.call(function.__func__, [function.__self__, *args], kwargs)
        if isinstance(function, types.FunctionType) and self.is_users(function):
            return self.enter(function, args, kwargs)
        if isinstance(function, type) and self.is_users(function):
            return objects.instantiate(self, function, args, kwargs)
        if method := objects.special(self, function, "__call__"):
            return self.call(method, args, kwargs)
        if getattr(function, "__name__", "") == "append":  # which does not look at its argument
            return libraries.call(self, function, args, kwargs)
        count = len(args)

        def call(*given: Any) -> Any:
            return self._call_out(
                function, given[:count], dict(zip(kwargs, given[count:], strict=True))
            )

        return self.seen(self.split(call, *args, *kwargs.values()))

    def _is_entered(self, function: Any) -> bool:
        return self.is_users(function) or (
            hasattr(function, "__wrapped__") and not isinstance(function, types.FunctionType)
        )

    def _call_out(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        for each in args:
            if isinstance(each, Iterator):
                self.check_usable(each)
        if isinstance(function, draws.Draw):
            return libraries.lifted(draws.draw(self, function, args, kwargs))
        if getattr(function, "__objclass__", None) is object and function.__name__ == "__init__":
            return None
        if (
            isinstance(function, Hashable)
            and not isinstance(function, Tensor)
            and function in builtin.FUNCTIONS
        ):
            return builtin.FUNCTIONS[function](self, *args, **kwargs)
        if not callable(function):
            raise TypeError(f"A {type(function).__name__} is not callable.")
        with asked_by(f"`{libraries.name_of(function)}`"):
            return libraries.call(self, function, args, kwargs)

    def _bind(
        self,
        function: types.FunctionType,
        binder: types.CodeType,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> dict[str, Any]:
        bind, code = types.FunctionType(binder, {}), function.__code__
        bind.__qualname__ = function.__qualname__
        for name in "__defaults__", "__kwdefaults__":
            value = getattr(function, name)
            if (
                value
                and id(function) not in self.own_functions
                and (name != "__defaults__" or len(args) < code.co_argcount)
            ):
                value = self.world.opened(
                    self.world.read(self.world.enter(function), name, operator.attrgetter(name))
                )
            setattr(bind, name, value)
        given: dict[str, Any] = bind(*args, **kwargs)
        return given

    def enter(
        self, function: types.FunctionType, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        if (source := source_of(function)) is None:
            raise Unsupported(f"`{function.__name__}` {why_unread(function.__code__)}")
        self.calls += 1
        if self.depth > MAX_DEPTH:
            raise Unsupported(f"its calls are nested more than {MAX_DEPTH} deep")
        frame = Frame(self, function, source)
        given, opened = self._bind(function, source.binder, args, kwargs), self.world.opened
        if rest := source.node.args.vararg:  # a container holds nothing unopened
            given[rest.arg] = tuple(map(opened, given[rest.arg]))
        if named := source.node.args.kwarg:
            given[named.arg] = {name: opened(x) for name, x in given[named.arg].items()}
        for name, value in given.items():
            self.set(frame.locals[name], self.seen(value))
        self.world.guards.entered.add(id(function))
        self.depth += 1
        try:
            statements.block(frame, source.body)
            self.branch(
                frame.flow.value == RETURNED, lambda: None, lambda: self.set(frame.result, None)
            )
        finally:
            self.depth -= 1
        return frame.result.value
