"""Splits a function around a statement that cannot be compiled.

That statement and those around it stay Python. Each run of the others becomes a nested function,
a *region*, which reaches the variables as `nonlocal` and so compiles like any closure.
"""

from __future__ import annotations

import ast
import copy
import itertools
import types
from collections.abc import Iterator, Sequence
from typing import Any

from lazytensor._capture import liveness, source
from lazytensor._capture.source import Source

HOOKS = "_lazytensor_hooks"  # has `rests(name)`, `region(function)` and `callee(function)`
PART = "_lazytensor_part_"  # begins the name of each region
GOES_ON = "lazytensor: the region did not return"

_numbers = itertools.count()


def _leaves_loop(node: ast.stmt) -> bool:
    """By a `break` or a `continue` of a loop around it."""
    if isinstance(node, liveness.SCOPES):
        return False
    blocks = [node.orelse] if isinstance(node, ast.For | ast.While) else liveness.blocks_of(node)
    return isinstance(node, ast.Break | ast.Continue) or any(
        _leaves_loop(x) for each in blocks for x in each
    )


def _needs_its_frame(node: ast.stmt) -> bool:
    if isinstance(node, (*liveness.SCOPES, ast.Import, ast.ImportFrom, ast.Delete, ast.Raise)):
        return True
    if isinstance(node, ast.Return | ast.Expr) and isinstance(node.value, ast.Constant):
        return True
    declares = any(isinstance(x, ast.Global | ast.Nonlocal) for x in liveness.own_nodes([node]))
    return declares or "super" in liveness.read(node) or _leaves_loop(node)


def _template(text: str, at: ast.AST) -> list[Any]:
    body = ast.parse(text).body
    for node in (y for x in body for y in ast.walk(x)):
        ast.copy_location(node, at)
    return body


class _Entering(ast.NodeTransformer):
    """Has each call look first for a compiled version of its function."""

    def visit_Call(self, node: ast.Call) -> ast.Call:
        self.generic_visit(node)
        if not (isinstance(node.func, ast.Name) and node.func.id == "super"):
            hook = _template(f"{HOOKS}.callee(0)", node)[0].value
            hook.args, node.func = [node.func], hook
        return node

    def visit(self, node: ast.AST) -> Any:
        return (
            node if isinstance(node, (*liveness.SCOPES, ast.GeneratorExp)) else super().visit(node)
        )


class Residual:
    def __init__(self, function: types.FunctionType, tree: Source, culprit: ast.stmt) -> None:
        self._tree, self._culprit = tree, culprit
        self.loops: list[ast.stmt] = []  # that stay in Python
        code, node = function.__code__, tree.node
        first = tree.body[0]
        bound = " = ".join([*tree.locals, "None"]) if tree.locals else "pass"
        outer = _template(
            f"def outer({', '.join([HOOKS, *code.co_freevars])}):\n def inner(): pass", first
        )[0]
        inner = outer.body[0]
        inner.args = tree.parameters
        inner.body = [
            *tree.declarations,
            *_template(f"if 0: {bound}", first),
            *self._block(tree.body),
        ]
        ast.copy_location(inner, node)
        module = ast.fix_missing_locations(ast.Module([outer], []))
        compiled = compile(module, code.co_filename, "exec", dont_inherit=True)
        own = next(each for each in source.nested_codes(compiled) if each.co_name == "inner")
        source.register(own, module)
        self._code = own.replace(co_name=code.co_name, co_qualname=code.co_qualname)

    def bound(self, function: types.FunctionType, hooks: Any) -> types.FunctionType:
        """With the globals, the closure and the defaults of `function`."""
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        cells[HOOKS] = types.CellType(hooks)
        closure = tuple(map(cells.__getitem__, self._code.co_freevars))
        made = types.FunctionType(
            self._code, function.__globals__, None, function.__defaults__, closure
        )
        made.__kwdefaults__ = function.__kwdefaults__
        return made

    def _stays(self, node: ast.stmt) -> bool:
        return self._culprit in ast.walk(node) or _needs_its_frame(node)

    def _block(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        groups = itertools.groupby(body, self._stays)
        parts = (
            map(self._kept, group) if stays else self._region(list(group))
            for stays, group in groups
        )
        return [node for part in parts for node in part]

    def _kept(self, node: ast.stmt) -> ast.stmt:
        if isinstance(node, ast.Global | ast.Nonlocal):
            return ast.copy_location(ast.Pass(), node)
        if isinstance(node, liveness.SCOPES):
            return node
        self.loops += [node] * isinstance(node, ast.For | ast.While)
        blocks = list(liveness.blocks_of(node))
        stand_ins: dict[int, Any] = {id(block): [] for block in blocks}
        kept: ast.stmt = _Entering().visit(copy.deepcopy(node, dict(stand_ins)))
        for block in blocks:
            stand_ins[id(block)] += self._block(block)
        return kept

    def _region(self, body: list[ast.stmt]) -> Iterator[ast.stmt]:
        tree, name, first = self._tree, f"{PART}{next(_numbers)}", body[0]
        if all(isinstance(x, ast.Pass) for x in body):
            yield from body
            return
        live = tree.live.before[first] | tree.live.after[body[-1]] | tree.live.kept[first]
        shared = sorted(liveness.assigned(body) & live & set(tree.locals))
        region = _template(
            f"def {name}():\n {'nonlocal ' + ', '.join(shared) if shared else 'pass'}", first
        )[0]
        plain = list(map(_unannotated, body))
        region.body += [*tree.declarations, *plain, *_template(f"return {GOES_ON!r}", body[-1])]
        (choice,) = _template(f"if {HOOKS}.rests({name!r}): pass", first)
        test = f"if {name}.__class__ is not ''.__class__ or {name} != {GOES_ON!r}: return {name}"
        choice.body = copy.deepcopy(plain)
        choice.orelse = [region, *_template(f"{name} = {HOOKS}.region({name})\n{test}", first)]
        yield choice


def _unannotated(node: ast.stmt) -> ast.stmt:
    """Python refuses an annotation on a `nonlocal` name."""

    class Plain(ast.NodeTransformer):
        def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
            plain = ast.Assign([node.target], node.value) if node.value else ast.Pass()
            return ast.copy_location(plain, node)

        def visit_ClassDef(self, node: ast.ClassDef) -> ast.stmt:
            return node

    plain: ast.stmt = Plain().visit(copy.deepcopy(node))
    return plain
