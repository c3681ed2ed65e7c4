"""The variables of one call that is being interpreted."""

from __future__ import annotations

import ast
import builtins
import copy
import types
from collections.abc import Callable, Iterable
from typing import Any

from lazytensor._capture import flow, source
from lazytensor._capture.forms import Either, Same, form_of
from lazytensor._capture.run import Run
from lazytensor._capture.signals import DEAD, UNBOUND, Raised
from lazytensor._capture.source import Source
from lazytensor._capture.state import Variable

GOING, BROKE, CONTINUED, RETURNED = range(4)


class Frame:
    def __init__(self, run: Run, function: types.FunctionType, tree: Source) -> None:
        self.run, self.function, self.source, self.line = run, function, tree, 0
        self.is_root, born = not run.depth, next(run.clock)
        self.locals = {name: Variable(UNBOUND, born) for name in tree.locals}
        self.flow, self.result = Variable(GOING, born), Variable(DEAD, born)

    def nested(self, names: Iterable[str]) -> Frame:
        """For a comprehension."""
        inner, born = copy.copy(self), next(self.run.clock)
        inner.locals = self.locals | {name: Variable(UNBOUND, born) for name in names}
        return inner

    def at(self, node: ast.stmt | ast.expr, action: Callable[..., Any]) -> Any:
        """`action(self, node)`, with the node's line as the user's."""
        if node.lineno == self.line:
            return action(self, node)
        outer, self.line = self.line, node.lineno
        try:
            return source.at_line(self.function, node.lineno)(action, self, node)
        finally:
            self.line = outer

    def cell(self, name: str) -> types.CellType:
        """For a function that closes over it."""
        if name not in self.locals:
            self.variable(name)
            closure = self.function.__closure__ or ()
            return closure[self.function.__code__.co_freevars.index(name)]
        return self.run.cells.setdefault(id(self.locals[name].cell), self.locals[name]).cell

    def variable(self, name: str) -> Variable:
        function, run = self.function, self.run
        if name in self.locals:
            return self.locals[name]
        if name not in function.__code__.co_freevars:
            return run.world.item(function.__globals__, name)
        position = function.__code__.co_freevars.index(name)
        cell = (function.__closure__ or ())[position]
        if id(cell) not in run.cells:
            run.world.enter(function)
            run.cells[id(cell)] = run.world.cell(function, position)
        return run.cells[id(cell)]

    def load(self, name: str) -> Any:
        value = self.variable(name).value
        is_global = name not in self.locals and name not in self.function.__code__.co_freevars
        if value is UNBOUND and is_global:
            value = getattr(builtins, name, UNBOUND)
        if isinstance(value, Either) and any(x is UNBOUND for x in value.options):
            value = self._bound(name, value)
        if value is UNBOUND or value is DEAD:  # the latter where every path has jumped away
            raise _unbound(name, name in self.locals)
        return value

    def _bound(self, name: str, value: Either) -> Any:
        position = next(k for k, each in enumerate(value.options) if each is UNBOUND)
        flow.never(value.tag == position, _unbound(name, name in self.locals))
        rest = value.options[:position] + value.options[position + 1 :]
        return Either(value.tag - (value.tag > position), rest) if rest[1:] else rest[0]

    def keep(self, live: Iterable[str]) -> None:
        """The other variables need not be carried."""
        for name in sorted(self.locals.keys() - live):  # the order shapes the program
            if self.locals[name].value is not DEAD:
                self.run.set(self.locals[name], DEAD)

    def changed(self, names: Iterable[str]) -> list[Variable]:
        """Those of these variables that a loop will probably carry."""
        own = (self.locals[name] for name in sorted(names) if name in self.locals)
        return [
            x for x in own if x.value is not DEAD and form_of(x.value, self.run) != Same(UNBOUND)
        ]


def _unbound(name: str, is_local: bool) -> Raised:
    return Raised(UnboundLocalError if is_local else NameError, f"`{name}` has no value here")
