"""Evaluates expressions, and assigns to targets."""

from __future__ import annotations

import ast
import functools
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import lazytensor as lt
from lazytensor._capture import (
    builtin,
    effects,
    layouts,
    libraries,
    liveness,
    logs,
    numbers,
    objects,
    sequences,
    source,
)
from lazytensor._capture.builtin import negation, truth
from lazytensor._capture.forms import LIMIT
from lazytensor._capture.frames import Frame
from lazytensor._capture.logs import Log
from lazytensor._capture.run import Run, leaves_of, mapped
from lazytensor._capture.signals import UNBOUND, Raised, Restart, Unsupported, asked_by
from lazytensor._capture.world import LONG_LIST, is_data
from lazytensor._language import promotion
from lazytensor._language.tensor import Tensor
from lazytensor._ops.ragged import Ragged
from lazytensor._ops.subscripts import COUNTERPARTS
from lazytensor._sparse import SparseMatrix

OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.Pow: "pow",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.MatMult: "matmul",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
}


def evaluate(frame: Frame, node: ast.expr, is_searched: bool = False) -> Any:
    value = frame.run.world.opened(_unopened(frame, node))
    if type(value) is np.ndarray and is_data(value):
        return frame.run.world.handed_in(value)
    if not (isinstance(value, Tensor | int | float) or (is_searched and type(value) is set)):
        frame.run.born(value)
        frame.run.check_usable(value)
    return value


def _unopened(frame: Frame, node: ast.expr) -> Any:
    if type(node) not in _RULES:
        raise Unsupported(f"a `{type(node).__name__}` expression cannot be compiled")
    return frame.at(node, _RULES[type(node)])


def test(frame: Frame, node: ast.expr) -> Any:
    """The truth of `node`, for which `and` and `or` need not keep their operands."""
    if isinstance(node, ast.BoolOp):
        return frame.at(node, functools.partial(_logic, operand=test))
    return frame.at(node, lambda *_: truth(frame.run, evaluate(frame, node)))


def _logic(frame: Frame, node: ast.BoolOp, operand: Any = evaluate, start: int = 0) -> Any:
    value = operand(frame, node.values[start])
    if start == len(node.values) - 1:
        return value
    is_and = isinstance(node.op, ast.And)
    sides = (
        lambda: _logic(frame, node, operand, start + 1),
        lambda: value if operand is evaluate else not is_and,
    )
    return frame.run.branch(truth(frame.run, value), *(sides if is_and else sides[::-1]))


def _compare(frame: Frame, node: ast.Compare) -> Any:
    run = frame.run

    def one(op: ast.cmpop, a: Any, b: Any) -> Any:
        if type(op) in OPERATORS:
            return builtin.binary(run, OPERATORS[type(op)], a, b)
        holds = (
            builtin.contains(run, b, a)
            if isinstance(op, ast.In | ast.NotIn)
            else builtin.identical(run, a, b)
        )
        return negation(holds) if isinstance(op, ast.NotIn | ast.IsNot) else holds

    def chain(k: int, left: Any) -> Any:
        is_search = isinstance(node.ops[k], ast.In | ast.NotIn)
        right = evaluate(frame, node.comparators[k], is_searched=is_search)
        value = run.split(one, node.ops[k], left, right)
        if k == len(node.ops) - 1:
            return value
        return run.branch(truth(run, value), lambda: chain(k + 1, right), lambda: value)

    return chain(0, evaluate(frame, node.left))


def _unary(frame: Frame, node: ast.UnaryOp) -> Any:
    if isinstance(node.op, ast.Not):
        return negation(test(frame, node.operand))
    return frame.run.split(
        builtin.unary, frame.run, OPERATORS[type(node.op)], evaluate(frame, node.operand)
    )


def _binary(frame: Frame, node: ast.BinOp) -> Any:
    operands = evaluate(frame, node.left), evaluate(frame, node.right)
    return frame.run.split(builtin.binary, frame.run, OPERATORS[type(node.op)], *operands)


def _settled(run: Run, key: Any) -> Any:
    """Numbers from outside in a slice's bounds become constants, as they may decide its length."""
    key = logs.as_arrays(key)
    parts = key if isinstance(key, tuple) else (key,)
    bounds = [
        x._node
        for x in leaves_of([x for x in parts if isinstance(x, slice)])
        if isinstance(x, Tensor)
    ]
    slices = (x for x in parts if isinstance(x, slice))
    is_window = any(isinstance(x.start, Tensor) and isinstance(x.stop, Tensor) for x in slices)
    if paths := run.sizes_behind(bounds, is_window):
        raise Restart(paths)

    def mask(x: Any) -> Any:
        is_mask = isinstance(x, Tensor) and x.shape and x.dtype.kind == "b"
        return (
            run.static(x) if is_mask and promotion.is_known(x) and not run.world.borrows(x) else x
        )

    return mapped(mask, key)


def get_item(run: Run, container: Any, key: Any) -> Any:
    if method := objects.special(run, container, "__getitem__"):
        return run.call(method, [key])
    if isinstance(container, Log):
        return container.item(run, key)
    if isinstance(container, Tensor | Ragged):
        builtin.refuse_instances(run, key)
        return run.call(Tensor.__getitem__, [container, _settled(run, key)])
    if isinstance(container, SparseMatrix):
        raise Unsupported("a sparse matrix is indexed")
    if type(container) in COUNTERPARTS and builtin.is_deferred(key):
        builtin.refuse_instances(run, key)
        with asked_by("a range in NumPy's brackets, as in `np.r_`,"):
            joined = COUNTERPARTS[type(container)][key]
        return run.folded(layouts.follow(run, joined, container.__getitem__, [key]), key)
    builtin.refuse_instance(run, container)
    if (
        isinstance(container, list | tuple)
        and isinstance(key, Tensor)
        and (len(container) > LONG_LIST or not run.numbers_behind([key._node])[1])
    ):
        kinds = {
            type(x)
            if not isinstance(x, Tensor)
            else (x._weak and x._scalar) and type(x.dtype.type().item())
            for x in container
        }
        fits = kinds != {int} or all(isinstance(x, Tensor) or abs(x) < LIMIT for x in container)
        if kinds in ({int}, {float}, {complex}) and fits and key._scalar and key.dtype.kind in "iu":
            return numbers.weak(lt.asarray(container)[key])
    is_ours = type(container).__module__.startswith("lazytensor.")
    with asked_by(f"an index into a `{type(container).__name__}`"):
        item = container[key if is_ours else builtin.as_key(run, key)]
    return (
        run.folded(libraries.lifted(item))
        if type(container).__module__.startswith("numpy")
        else item
    )


def set_item(run: Run, container: Any, key: Any, value: Any) -> None:
    if method := objects.special(run, container, "__setitem__"):
        run.call(method, [key, value])
    elif isinstance(container, list | dict):
        with asked_by(f"an index into a `{type(container).__name__}`"):
            key = builtin.as_key(run, key)
        run.changing(container)
        container[key] = value
    elif isinstance(container, SparseMatrix):
        raise Unsupported("a sparse matrix is changed in place")
    else:
        builtin.refuse_instances(run, container, key, value)
        run.split(
            lambda x: container.__setitem__(_settled(run, key), _storable(container, x)), value
        )


def _storable(array: Any, value: Any) -> Any:
    """NumPy stores one float in an integer array as `int` would, and so raises for a NaN."""
    is_one = isinstance(value, Tensor) and value._scalar and value.dtype.kind == "f"
    return (
        numbers.to_integer(value)
        if is_one and getattr(array, "dtype", np.dtype(float)).kind in "iu"
        else value
    )


def _key(frame: Frame, node: ast.Subscript) -> Callable[[Callable[[Any], Any]], Any]:
    """Applies a function to the key, with a branch for each type that its parts may have."""
    key = evaluate(frame, node.slice)
    if type(key) is not tuple:
        return lambda use: frame.run.split(use, key)
    return lambda use: frame.run.split(lambda *parts: use(parts), *key)


def place(frame: Frame, node: ast.expr) -> tuple[Callable[[], Any], Callable[[Any], None]]:
    """How to read a target and how to assign to it, with its own operands evaluated once."""
    run = frame.run
    if isinstance(node, ast.Name):
        return lambda: frame.load(node.id), lambda x: run.set(frame.variable(node.id), x)
    if isinstance(node, ast.Attribute):
        owner = evaluate(frame, node.value)
        return (
            lambda: run.split(objects.attribute, run, owner, node.attr),
            lambda x: run.split(lambda each: objects.set_attribute(run, each, node.attr, x), owner),
        )
    assert isinstance(node, ast.Subscript), node
    container, with_key = evaluate(frame, node.value), _key(frame, node)
    return (
        lambda: with_key(lambda key: run.split(get_item, run, container, key)),
        lambda x: with_key(
            lambda key: run.split(lambda each: set_item(run, each, key, x), container)
        ),
    )


def assign(frame: Frame, target: ast.expr, value: Any) -> None:
    if not isinstance(target, ast.Tuple | ast.List):
        place(frame, target)[1](value)
        return
    count = len(target.elts)
    star = next((k for k, x in enumerate(target.elts) if isinstance(x, ast.Starred)), None)

    def unpacked(whole: Any) -> tuple[Any, ...]:
        given = list(builtin.items(frame.run, whole))
        if star is not None and len(given) >= count - 1:
            end = len(given) - (count - 1 - star)
            return *given[:star], frame.run.seen(given[star:end]), *given[end:]
        if len(given) != count:
            raise Raised(ValueError, f"{len(given)} values cannot be unpacked into {count}")
        return tuple(given)

    for part, item in zip(target.elts, frame.run.split(unpacked, value), strict=True):
        assign(frame, part.value if isinstance(part, ast.Starred) else part, item)


def _listed(frame: Frame, nodes: Sequence[ast.expr], each: Any = evaluate) -> list[Any]:
    values: list[Any] = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            values += builtin.items(frame.run, evaluate(frame, node.value))
        else:
            values.append(each(frame, node))
    return values


def _mapping(frame: Frame, keys: Sequence[Any], values: Sequence[ast.expr]) -> dict[Any, Any]:
    found: dict[Any, Any] = {}
    for key, value in zip(keys, values, strict=True):
        if key is None:
            found |= frame.run.call(dict, [evaluate(frame, value)])
        else:
            name = key if isinstance(key, str) else builtin.as_key(frame.run, evaluate(frame, key))
            found[name] = evaluate(frame, value)
    return found


def _unread(frame: Frame, node: ast.expr) -> Any:
    """Without a look at the items of a list from outside, or at those of the dict that holds it."""
    if not (isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant)):
        return _unopened(frame, node)
    run, container, key = frame.run, _unread(frame, node.value), node.slice.value
    run.check_usable(container)
    if (found := run.world.entry(container, key)) is UNBOUND:
        return run.split(get_item, run, run.world.opened(container), key)
    return found


def _call(frame: Frame, node: ast.Call, heads_loop: bool = False) -> Any:
    run, callee = frame.run, node.func
    if isinstance(callee, ast.Attribute) and callee.attr == "append" and not node.keywords:
        owner, args = _unread(frame, callee.value), _listed(frame, node.args)  # which may read it
        run.check_usable(owner := run.world.for_appending(owner))
        if isinstance(owner := logs.for_appending(run, owner), Log):
            return owner.append(run, *args)
        return run.call(run.split(objects.attribute, run, owner, "append"), args)
    function = evaluate(frame, callee)
    is_combining = heads_loop and any(function is each for each in (enumerate, zip, reversed))
    args = _listed(frame, node.args, iterable if is_combining else evaluate)
    kwargs = _mapping(
        frame, [each.arg for each in node.keywords], [each.value for each in node.keywords]
    )
    if function is super:
        first = frame.function.__code__.co_varnames[0]
        return objects.Super(*args or (frame.load("__class__"), frame.load(first)))
    if heads_loop and (counted := sequences.combined(run, function, args, kwargs)):
        return counted
    return run.call(function, args, kwargs)


def iterable(frame: Frame, node: ast.expr) -> Any:
    """What a `for` runs over, which nothing else can consume."""
    if isinstance(node, ast.Call):
        return frame.run.world.opened(frame.at(node, functools.partial(_call, heads_loop=True)))
    return evaluate(frame, node)


def _generated(frame: Frame, node: Any) -> Iterator[Any]:
    loops, run = node.generators, frame.run
    first, born = evaluate(frame, loops[0].iter), next(run.clock)
    inner = frame.nested(liveness.assigned(each.target for each in loops))

    def level(k: int, values: Any) -> Iterator[Any]:
        for item in builtin.items(run, values):
            run.unroll()
            assign(inner, loops[k].target, item)
            with asked_by("the `if` of a comprehension"):
                if not all(run.static(test(inner, each)) for each in loops[k].ifs):
                    continue
            if k + 1 < len(loops):
                yield from level(k + 1, evaluate(inner, loops[k + 1].iter))
            elif isinstance(node, ast.DictComp):
                yield builtin.as_key(run, evaluate(inner, node.key)), evaluate(inner, node.value)
            else:
                yield evaluate(inner, node.elt)

    run.born(generator := level(0, first), born)
    return generator


def function(frame: Frame, node: ast.FunctionDef | ast.Lambda) -> types.FunctionType:
    """A real one, over the interpreter's cells."""
    outer, tree = frame.function, frame.source.node
    codes = [
        x for x in source.nested_codes(outer.__code__) if source.definition_of(x, tree) is node
    ]
    if not codes:
        raise Unsupported("a nested function's code cannot be told from another's")
    source.register(codes[0], node)
    defaults, cells = (
        _listed(frame, node.args.defaults),
        tuple(map(frame.cell, codes[0].co_freevars)),
    )
    made = types.FunctionType(codes[0], outer.__globals__, None, tuple(defaults) or None, cells)
    named = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
    made.__kwdefaults__ = {x.arg: evaluate(frame, value) for x, value in named if value} or None
    frame.run.own_functions[id(made)] = made
    return made


def _formatted(frame: Frame, node: ast.FormattedValue) -> Any:
    value, call = evaluate(frame, node.value), frame.run.call
    if node.conversion > 0:
        value = call({"s": str, "r": repr, "a": ascii}[chr(node.conversion)], [value])
    return call(format, [value, evaluate(frame, node.format_spec) if node.format_spec else ""])


def _joined(frame: Frame, node: ast.JoinedStr) -> Any:
    parts = _listed(frame, node.values)
    return effects.later("".join, parts) if builtin.is_deferred(parts) else "".join(parts)


def _named(frame: Frame, node: ast.NamedExpr) -> Any:
    assign(frame, node.target, value := evaluate(frame, node.value))
    return value


def _optional(frame: Frame, *nodes: ast.expr | None) -> list[Any]:
    return [node and evaluate(frame, node) for node in nodes]


_RULES: dict[type, Callable[[Frame, Any], Any]] = {
    ast.Constant: lambda frame, node: node.value,
    **dict.fromkeys(
        (ast.Name, ast.Attribute, ast.Subscript), lambda frame, node: place(frame, node)[0]()
    ),
    ast.Slice: lambda frame, x: slice(*_optional(frame, x.lower, x.upper, x.step)),
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.BoolOp: _logic,
    ast.Compare: _compare,
    ast.IfExp: lambda frame, x: frame.run.branch(
        test(frame, x.test), lambda: evaluate(frame, x.body), lambda: evaluate(frame, x.orelse)
    ),
    ast.Call: _call,
    ast.Lambda: function,
    ast.NamedExpr: _named,
    ast.Tuple: lambda frame, node: tuple(_listed(frame, node.elts)),
    ast.List: lambda frame, node: logs.new_list(frame.run, node, _listed(frame, node.elts)),
    ast.Set: lambda frame, node: set(builtin.as_key(frame.run, _listed(frame, node.elts))),
    ast.Dict: lambda frame, node: _mapping(frame, node.keys, node.values),
    ast.GeneratorExp: _generated,
    ast.ListComp: lambda frame, node: list(_generated(frame, node)),
    ast.SetComp: lambda frame, node: set(builtin.as_key(frame.run, list(_generated(frame, node)))),
    ast.DictComp: lambda frame, node: dict(_generated(frame, node)),
    ast.JoinedStr: _joined,
    ast.FormattedValue: _formatted,
}
