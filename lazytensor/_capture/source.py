"""Finds the syntax tree of a function, and makes sure that it is the one that Python would run."""

from __future__ import annotations
import __future__ as future

import ast
import copy
import dis
import functools
import inspect
import linecache
import sysconfig
import warnings
import weakref
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

from codegen import threads
from codegen.graph.origin import is_library
from lazytensor._capture import liveness

Definition = ast.FunctionDef | ast.Lambda

_INSTALLED = (*{sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")}, "<frozen")
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_INTROSPECTS = {"locals", "vars", "eval", "exec", "breakpoint"}

_known: weakref.WeakKeyDictionary[CodeType, Source | None] = weakref.WeakKeyDictionary()


class Source:
    def __init__(self, node: Definition) -> None:
        self.node = node
        self.body: list[ast.stmt] = (
            [ast.copy_location(ast.Return(node.body), node.body)]
            if isinstance(node, ast.Lambda)
            else node.body
        )
        nodes = list(liveness.own_nodes(self.body))
        self.declarations = [x for x in nodes if isinstance(x, ast.Global | ast.Nonlocal)]
        parameters = (x.arg for x in ast.walk(self.parameters) if isinstance(x, ast.arg))
        names = liveness.assigned(self.body).union(parameters)
        self.locals = sorted(names.difference(*(each.names for each in self.declarations)))

    @property
    def parameters(self) -> ast.arguments:
        """Without defaults and annotations."""
        bare = copy.deepcopy(self.node.args)
        bare.defaults, bare.kw_defaults = [], [None] * len(bare.kwonlyargs)
        for each in ast.walk(bare):
            if isinstance(each, ast.arg):
                each.annotation = None
        return bare

    @threads.lazy
    def live(self) -> liveness.Liveness:
        positional = *self.node.args.posonlyargs, *self.node.args.args
        return liveness.Liveness(self.body, [x.arg for x in positional[:1]])

    @threads.lazy
    def binder(self) -> CodeType:
        """Of a function with the same parameters, which gives them by name."""
        everything = ast.Call(ast.Name("locals", ast.Load()), [], [])
        tree = ast.fix_missing_locations(ast.Expression(ast.Lambda(self.parameters, everything)))
        return next(nested_codes(compile(tree, __file__, "eval")))


def is_installed(file: str) -> bool:
    return file.startswith(_INSTALLED) or is_library(file)


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield each
            yield from nested_codes(each)


def _first_line(node: ast.AST) -> int:
    return int(min(x.lineno for x in (node, *getattr(node, "decorator_list", ()))))  # type: ignore[union-attr]


def definition_of(code: CodeType, tree: ast.AST) -> Definition | None:
    """Of several lambdas on a line, the innermost whose body spans all the instructions."""
    found = [
        x
        for x in ast.walk(tree)
        if isinstance(x, Definition)
        and (getattr(x, "name", "<lambda>"), _first_line(x)) == (code.co_name, code.co_firstlineno)
    ]
    if len(found) > 1:
        spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if c or d]

        def covers(body: Any) -> bool:
            start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
            return bool(spans) and all(start <= low and high <= end for low, high in spans)

        found = [x for x in found if isinstance(x, ast.Lambda) and covers(x.body)]
    return found[-1] if found else None


def register(code: CodeType, tree: ast.AST) -> None:
    """For `code` and the functions within it, which were compiled from `tree`."""
    for each in code, *nested_codes(code):
        if each not in _known:
            _known[each] = _source(each, tree)


def _source(code: CodeType, tree: ast.AST) -> Source | None:
    node = definition_of(code, tree)
    return Source(node) if node and not code.co_flags & _SUSPENDS and not _peeks(code) else None


def _peeks(code: CodeType) -> set[str]:
    """The built-in functions that it calls which see its frame. An attribute is none of them."""
    if _INTROSPECTS.isdisjoint(code.co_names):
        return set()
    return _INTROSPECTS & {
        x.argval for x in dis.get_instructions(code) if x.opname == "LOAD_GLOBAL"
    }


def why_unread(code: CodeType) -> str:
    """Of a function that has no `Source`."""
    if code.co_flags & _SUSPENDS:
        return "is a generator"
    return (
        f"calls `{min(names)}`"
        if (names := _peeks(code))
        else "is a function whose source cannot be read"
    )


def _mangle(node: ast.AST, owner: str = "") -> None:
    for field in "id", "attr", "arg":
        name = getattr(node, field, None) if not isinstance(node, ast.keyword) else None
        if owner and name and name.startswith("__") and not name.endswith("__"):
            setattr(node, field, f"_{owner}{name}")
    for child in ast.iter_child_nodes(node):
        _mangle(child, node.name.lstrip("_") if isinstance(node, ast.ClassDef) else owner)


@functools.lru_cache(maxsize=16)
def _parsed(text: str) -> ast.Module:
    _mangle(tree := ast.parse(text))
    return tree


@functools.lru_cache(maxsize=64)
def _compiled(text: str, flags: int, part: int | None) -> frozenset[CodeType]:
    tree = _parsed(text) if part is None else ast.Module([_parsed(text).body[part]], [])
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    return frozenset(nested_codes(compile(tree, "", "exec", flags, dont_inherit=True)))


def _read(function: FunctionType) -> Source | None:
    """The file may have changed since it was imported, so it is compiled again and compared."""
    code = function.__code__
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    flags = code.co_flags & future.annotations.compiler_flag
    try:
        with warnings.catch_warnings(action="ignore"):
            parts = {
                k: part
                for k, part in enumerate(_parsed(text).body)
                if _first_line(part) <= code.co_firstlineno <= (part.end_lineno or 0)
            }
            # A notebook compiles each statement alone, which gives other instructions.
            if any(code in _compiled(text, flags, each) for each in (None, *parts)):
                return _source(code, ast.Module([*parts.values()], []))
    except (SyntaxError, ValueError):
        return None
    return None


def source_of(function: FunctionType) -> Source | None:
    if function.__code__ not in _known:
        _known[function.__code__] = _read(function)
    return _known[function.__code__]


@functools.lru_cache(maxsize=4096)
def _line_code(file: str, line: int, name: str) -> CodeType:
    code = (lambda function, *args: function(*args)).__code__
    return code.replace(co_filename=file, co_firstlineno=line, co_name=name, co_qualname=name)


def at_line(function: FunctionType, line: int) -> Callable[..., Any]:
    """Calls from a frame of the user's, so that nodes, errors and warnings have that line."""
    code = function.__code__
    return FunctionType(_line_code(code.co_filename, line, code.co_name), function.__globals__)
