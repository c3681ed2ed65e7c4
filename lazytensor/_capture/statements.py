"""Executes statements. After a jump that may or may not have happened, the rest is a branch."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib.util
import operator
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from lazytensor._capture import builtin, expressions, loops, objects
from lazytensor._capture.expressions import assign, evaluate, test
from lazytensor._capture.frames import BROKE, CONTINUED, GOING, RETURNED, Frame
from lazytensor._capture.signals import (
    UNBOUND,
    Raised,
    Restart,
    Unsupported,
    blame,
    is_genuine,
    pass_on_interruption,
)
from lazytensor._capture.state import Unread
from lazytensor._language import scope
from lazytensor._language.tensor import Tensor

_JUMPS: dict[type, int] = {ast.Break: BROKE, ast.Continue: CONTINUED, ast.Return: RETURNED}


def block(frame: Frame, body: Sequence[ast.stmt]) -> None:
    run = frame.run
    for k, node in enumerate(body):
        if isinstance(how := frame.flow.value, Tensor):
            run.branch(how == GOING, functools.partial(_going_on, frame, body[k:]), lambda: None)
            return
        if how != GOING:
            return
        try:
            if isinstance(node, ast.If) and _if(frame, node, body[k + 1 :]):
                return
            if type(node) not in _RULES:
                raise Unsupported(f"a `{type(node).__name__}` statement cannot be compiled")
            frame.at(node, _RULES[type(node)])
        except (Exception, Restart) as error:
            if frame.is_root:
                blame(error, node)
            raise
        if frame.flow.value is GOING:
            frame.keep(frame.source.live.after[node])


def _going_on(frame: Frame, rest: Sequence[ast.stmt]) -> None:
    frame.run.set(frame.flow, GOING)
    block(frame, rest)


def _if(frame: Frame, node: ast.If, rest: Sequence[ast.stmt]) -> bool:
    """Whether it took in the rest of its block, as the other side of a jump."""
    holds, live = test(frame, node.test), frame.source.live.after[node]
    jumps = [bool(side) and type(side[-1]) in _JUMPS for side in (node.body, node.orelse)]
    takes_rest = isinstance(holds, Tensor) and any(jumps)

    def side(body: Sequence[ast.stmt]) -> Callable[[], None]:
        whole = [*body, *rest] if takes_rest else body
        return lambda: block(frame, whole) if whole else frame.keep(live)

    frame.at(node, lambda *_: frame.run.branch(holds, side(node.body), side(node.orelse)))
    return takes_rest


def _jump(frame: Frame, node: ast.Break | ast.Continue | ast.Return) -> None:
    if isinstance(node, ast.Return):
        frame.run.set(frame.result, node.value and evaluate(frame, node.value))
    frame.run.set(frame.flow, _JUMPS[type(node)])
    frame.keep(frame.source.live.after[node])


def _assign(frame: Frame, node: ast.Assign | ast.AnnAssign) -> None:
    if node.value:
        value = evaluate(frame, node.value)
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            assign(frame, target, value)


def _counts(frame: Frame, node: ast.AugAssign) -> bool:
    """A pure function may count its traces in a variable outside it. That is no read of it."""
    run, target, step = frame.run, node.target, node.value
    is_count = (
        isinstance(node.op, ast.Add)
        and isinstance(step, ast.Constant)
        and isinstance(step.value, int)
    )
    if not (run.is_pure and is_count and isinstance(target, ast.Name)) or len(run.regions) > 1:
        return False
    old = (variable := frame.variable(target.id)).save()
    if not isinstance(old, Unread) or type(old.peek()) is not int:
        return False
    amount = operator.attrgetter("value")(step)
    run.set(variable, Unread(lambda: old.value + amount, lambda: old.peek() + amount))
    return True


def _update(frame: Frame, node: ast.AugAssign) -> None:
    if not _counts(frame, node):
        run, (get, put) = frame.run, expressions.place(frame, node.target)
        old, name = run.world.opened(get()), expressions.OPERATORS[type(node.op)]
        put(run.split(builtin.binary, run, name, old, evaluate(frame, node.value), True))


def _message(node: ast.expr | None, default: str) -> str:
    """As written. When Python runs the function again, it makes the real one."""
    is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
    return default if node is None else ast.literal_eval(node) if is_text else ast.unparse(node)


def _raise(frame: Frame, node: ast.Raise) -> None:
    if node.exc is None:
        raise Unsupported("a bare `raise` cannot be compiled")
    call = node.exc if isinstance(node.exc, ast.Call) else None
    kind = evaluate(frame, call.func if call else node.exc)
    is_plain = (
        isinstance(kind, type)
        and issubclass(kind, Exception)
        and not any(
            "__init__" in vars(each) for each in kind.__mro__ if each.__module__ != "builtins"
        )
    )
    message = _message(call.args[0] if call and call.args else None, ast.unparse(node))
    raise Raised(kind if is_plain else RuntimeError, message)


def _assert(frame: Frame, node: ast.Assert) -> None:
    if __debug__:
        builtin.assertion(test(frame, node.test), _message(node.msg, "An assertion failed."))


@contextlib.contextmanager
def _keeping_checks() -> Iterator[None]:
    trace = scope.current()
    assert trace
    before, trace.keeps_checks = trace.keeps_checks, True
    try:
        yield
    finally:
        trace.keeps_checks = before


def _try(frame: Frame, node: ast.Try) -> None:
    """Handlers are not compiled. If a check fails, Python runs the function and gets there."""
    if node.finalbody and any(type(x) in _JUMPS for x in ast.walk(node)):
        raise Unsupported("a jump through `finally` cannot be compiled")
    kinds = (x for each in node.handlers if each.type for x in ast.walk(each.type))
    caught = {getattr(x, "id", "") for x in kinds if not frame.run.is_pure}
    if caught & {"RuntimeWarning", "Warning"}:
        raise Unsupported("a `try` is to catch NumPy's warnings, which compiled code does not give")
    if "KeyboardInterrupt" in caught:
        error = Unsupported("Ctrl-C would undo what `except KeyboardInterrupt` is to keep")
        if frame.is_root:
            blame(error, next((x for x in node.body if isinstance(x, ast.For | ast.While)), node))
        raise error
    frame.run.needs_python()
    try:
        with _keeping_checks():
            block(frame, node.body)
    except Exception as error:
        pass_on_interruption(error)
        if node.handlers and is_genuine(error):
            cause = Unsupported("an exception is raised that a `try` may catch")
            raise cause.with_traceback(error.__traceback__) from None
        raise
    block(frame, [*node.orelse, *node.finalbody])


def _with(frame: Frame, node: ast.With) -> None:
    """Compiled code gives no warnings of NumPy's, so silencing them is all that can be honoured."""
    with contextlib.ExitStack() as stack:
        for item in node.items:
            call = item.context_expr
            manager = (
                isinstance(call, ast.Call) and not item.optional_vars and evaluate(frame, call.func)
            )
            if manager is not np.errstate and manager is not warnings.catch_warnings:
                raise Unsupported(f"`with {ast.unparse(call)}` cannot be compiled")
            assert isinstance(call, ast.Call)
            settings = {str(each.arg): evaluate(frame, each.value) for each in call.keywords}
            if not all(each in ("ignore", "warn") for each in settings.values()):
                raise Unsupported(f"`with {ast.unparse(call)}` cannot be compiled")
            stack.enter_context(manager(**settings))
        block(frame, node.body)


def _import(frame: Frame, node: ast.Import | ast.ImportFrom) -> None:
    run = frame.run
    for alias in node.names:
        name = alias.name
        if isinstance(node, ast.ImportFrom):
            package = frame.function.__globals__.get("__package__")
            name = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        if name not in sys.modules:
            raise Unsupported("importing a module for the first time cannot be compiled")
        value: Any = importlib.import_module(
            name if alias.asname or name != alias.name else name.partition(".")[0]
        )
        if isinstance(node, ast.ImportFrom):
            value = objects.attribute(run, sys.modules[name], alias.name)
        run.set(frame.variable(alias.asname or alias.name.partition(".")[0]), value)


def _define(frame: Frame, node: ast.FunctionDef) -> None:
    decorators = [evaluate(frame, each) for each in node.decorator_list]
    value = expressions.function(frame, node)
    for decorator in reversed(decorators):
        value = frame.run.call(decorator, [value])
    frame.run.set(frame.variable(node.name), value)


def _delete(frame: Frame, node: ast.Delete) -> None:
    for target in node.targets:
        if not isinstance(target, ast.Name) or target.id not in frame.locals:
            raise Unsupported("deleting anything but a local variable cannot be compiled")
        frame.load(target.id)
        frame.run.set(frame.locals[target.id], UNBOUND)


_RULES: dict[type, Callable[[Frame, Any], Any]] = {
    **dict.fromkeys((ast.Pass, ast.Global, ast.Nonlocal, ast.If), lambda frame, node: None),
    **dict.fromkeys(_JUMPS, _jump),
    **dict.fromkeys((ast.Assign, ast.AnnAssign), _assign),
    **dict.fromkeys((ast.Import, ast.ImportFrom), _import),
    ast.Expr: lambda frame, node: evaluate(frame, node.value),
    ast.AugAssign: _update,
    ast.For: lambda frame, node: loops.for_loop(frame, node, block),
    ast.While: lambda frame, node: loops.while_loop(frame, node, block),
    ast.Raise: _raise,
    ast.Assert: _assert,
    ast.Try: _try,
    ast.With: _with,
    ast.FunctionDef: _define,
    ast.Delete: _delete,
}
