"""Rewrites a small member's real-valued graph so that each element is a value of its own.

An array that is too large for that, or is indexed at run time, stays a *table* in memory, which is
read and written one element at a time.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.elementwise import ELEMENTWISE
from codegen.graph.node import BOOL, INDEX, Graph, Node, Shape, Type, rewrite
from codegen.graph.optimise.simplify import simplified
from codegen.graph.writes import written_from

MAX_OPERATIONS = 12_000  # beyond which the C compiler takes longer than a user will wait
MAX_CARRIES = 200  # scalars of one loop, beyond which vectors along the arrays do as well
MAX_CELLS = 1024  # of one array
MAX_CHOICES = 32  # elements among which an index at run time chooses, rather than use memory

Cells = Any  # a NumPy array of nodes


class TooLarge(Exception):
    """The member needs loops over its arrays."""


class _Value(NamedTuple):
    """An array in either form, or in both."""

    type: Type
    cells: Cells | None = None
    table: Node | None = None

    @property
    def nodes(self) -> list[Node]:
        return [*(() if self.cells is None else self.cells.flat), *filter(None, [self.table])]

    def like(self, nodes: Iterator[Node]) -> _Value:
        cells = None if self.cells is None else _cells(self.type.shape, lambda _: next(nodes))
        return _Value(self.type, cells, self.table and next(nodes))


def scalarise(graph: Graph, mapped: Sequence[bool]) -> Graph:
    """The same function. Its parameters and outputs are tables, or scalars."""
    maker = _Scalariser()
    params = prim.fresh(graph.params)
    values = [_Value(x.type, table=x) if x.shape else _of_cells(x.type, [x]) for x in params]
    # A member's own data is fetched once. What all share is as cheap to load as to keep.
    values = [
        x._replace(cells=maker.cells(x)) if is_own and x.type.size <= MAX_CELLS else x
        for x, is_own in zip(values, mapped, strict=True)
    ]
    return Graph.closing(params, list(map(maker.table, maker.run(graph, values))))


def _cells(shape: Shape, element: Callable[[tuple[int, ...]], Any]) -> Cells:
    cells = np.empty(shape, object)
    for index in np.ndindex(shape):
        cells[index] = element(index)
    return cells


def _of_cells(type: Type, cells: Any) -> _Value:
    return _Value(type, np.asarray(cells, object).reshape(type.shape))


def _number(value: int) -> Node:
    return prim.constant(value, INDEX)


def _flat(values: Iterable[_Value]) -> list[Node]:
    return [node for value in values for node in value.nodes]


def _alike(models: Iterable[_Value], nodes: Iterable[Node]) -> list[_Value]:
    remaining = iter(nodes)
    return [model.like(remaining) for model in models]


class _Scalariser:
    def __init__(self) -> None:
        self._budget = MAX_OPERATIONS

    def run(self, graph: Graph, arguments: Sequence[_Value]) -> Sequence[_Value]:
        return rewrite(graph.outputs, self._rule, dict(zip(graph.params, arguments, strict=True)))

    def _paid(self, node: Node) -> Node:
        result = simplified(node)
        if result is node:
            self._budget -= 2 * ELEMENTWISE[node.op].cost - 1 if node.op in ELEMENTWISE else 4
        if self._budget < 0:
            raise TooLarge
        return result

    def _op(self, op: str, *operands: Node) -> Node:
        return self._paid(prim.elementwise(op, *operands))

    def cells(self, value: _Value) -> Cells:
        if value.cells is not None:
            return value.cells
        if value.type.size > MAX_CELLS:
            raise TooLarge
        return _cells(value.type.shape, lambda index: self._read(value, [*map(_number, index)]))

    def table(self, value: _Value) -> Node:
        if value.table:
            return value.table
        cells = self.cells(value)
        table = prim.empty(value.type)
        for index in np.ndindex(cells.shape):
            table = self._store(table, [*map(_number, index)], cells[index])
        return table

    def _store(self, table: Node, index: Sequence[Node], element: Node) -> Node:
        return prim.update(table, prim.reshape(element, (1,) * len(index)), index, [1] * len(index))

    def _read(self, value: _Value, index: Sequence[Node]) -> Node:
        """Indices are clamped."""
        is_fixed = all(x.op == "const" for x in index)
        if value.table and (value.cells is None or not is_fixed):
            window = self._paid(prim.dynamic_slice(value.table, index, (1,) * len(index)))
            return simplified(prim.reshape(window, ()))
        choices: Any = self.cells(value)
        for axis in sorted(range(len(index)), key=lambda k: index[k].op != "const"):
            choices = self._chosen(choices, axis, index[axis])
        element: Node = choices.item()
        return element

    def _chosen(self, cells: Cells, axis: int, position: Node) -> Cells:
        def part(k: int) -> Cells:
            return cells.take([k], axis, mode="clip")

        if position.op == "const":
            return part(int(prim.constant_value(position)))
        result = part(0)
        for k in range(1, cells.shape[axis]):
            test = self._op("greater_equal", position, _number(k))
            result = np.frompyfunc(functools.partial(self._op, "where", test), 2, 1)(
                part(k), result
            )
        return result

    def _rule(self, node: Node, xs: list[Any]) -> Any:
        if isinstance(node, ops.Result):
            return xs[0][node.position]
        if node.op in ("loop", "cond"):
            return self._loop(node, xs) if isinstance(node, ops.Loop) else self._cond(node, xs)
        if node.op == "empty" and node.size > MAX_CHOICES:
            return _Value(node.type, table=node)
        if node.is_view and node.op != "dynamic_slice":
            return self._view(node, xs[0])
        if isinstance(node, ops.Update | ops.Scatter):
            return self._written(node, xs)
        if node.size > MAX_CELLS or node.op == "segments":
            raise TooLarge
        if isinstance(node, ops.DynamicSlice | ops.Gather):
            places = (self._read(xs[0], index) for index, _ in self._places(node, xs))
            return _of_cells(node.type, list(places))
        return _of_cells(node.type, self._computed(node, list(map(self.cells, xs))))

    def _view(self, node: Node, x: _Value) -> _Value:
        table = x.table and node.with_inputs([x.table])
        if x.type.size == 1 and node.size > MAX_CHOICES:
            table = prim.broadcast(self.cells(x).item(), node.shape)
        if x.cells is None or (table and node.size > MAX_CELLS):
            value = _Value(node.type, table=table)
            return value if node.size > 1 else _Value(node.type, self.cells(value))
        if isinstance(node, ops.Slice):
            spans = zip(node.starts, node.steps, node.shape, strict=True)
            axes = (start + step * np.arange(n) for start, step, n in spans)
            return _Value(node.type, x.cells[np.ix_(*axes)], table)
        if isinstance(node, ops.Transpose):
            cells = x.cells.transpose(node.order)
        else:
            cells = (np.reshape if node.op == "reshape" else np.broadcast_to)(x.cells, node.shape)
        return _Value(node.type, cells, table if node.size > 1 else None)

    def _computed(self, node: Node, xs: list[Cells]) -> Any:
        if node.op in ELEMENTWISE:
            type, rows = Type((), node.dtype), zip(*(x.flat for x in xs), strict=True)
            return [self._paid(node.like(operands, type)) for operands in rows]
        match node:
            case ops.Const():
                return [node]
            case ops.Empty():
                return [prim.constant(0, node.dtype)] * node.size
            case ops.Iota():
                return list(map(_number, range(node.size)))
            case ops.Check():
                return [prim.check(xs[0].item(), xs[1].item(), node.failure)]
            case ops.Concat():
                return np.concatenate(xs, node.axis)
            case ops.Cumulate():
                step = np.frompyfunc(functools.partial(self._op, node.fold), 2, 1)
                return step.accumulate(xs[0], node.axis)
        assert isinstance(node, ops.Reduce), node
        op, axes = node.fold, node.axes
        rows = np.moveaxis(xs[0], axes, range(-len(axes), 0)).reshape(node.size, -1)
        start = prim.constant(prim.identity(op, node.dtype), node.dtype)
        return [self._folded(op, [start] * (op == "add") + list(row)) for row in rows]

    def _folded(self, op: str, terms: list[Node]) -> Node:
        """In halves, which is accurate and keeps the chain short."""
        half = len(terms) // 2
        halves = (self._folded(op, part) for part in (terms[:half], terms[half:]))
        return self._op(op, *halves) if half else terms[0]

    def _places(
        self, node: ops.Windowed | ops.Gather | ops.Scatter, xs: list[_Value]
    ) -> Iterator[tuple[list[Node], Node]]:
        """For each element that is read or written: its index, and whether that is in range."""
        is_write, whole = node.is_write, xs[0].type.shape
        shape, given = node.inputs[1].shape if is_write else node.shape, xs[1 + is_write :]
        indices = [self._as_index(self.cells(x)) for x in given]
        always = prim.constant(True, BOOL)
        if isinstance(node, ops.Windowed):
            steps = node.steps
            spans = zip(indices, whole, shape, steps, strict=True)
            starts = [
                self._clamped(i.item(), size - 1 - (n - 1) * step) for i, size, n, step in spans
            ]
            for at in np.ndindex(shape):
                offsets = (_number(k * step) for k, step in zip(at, steps, strict=True))
                yield [self._op("add", *pair) for pair in zip(starts, offsets, strict=True)], always
            return
        for at in np.ndindex(shape):
            rank, inside = indices[0].ndim, always
            chosen = {k: index[at[:rank]] for k, index in zip(node.axes, indices, strict=True)}
            for k, position in chosen.items() if is_write else ():
                is_same = self._op("equal", position, self._clamped(position, whole[k] - 1))
                inside = is_same if inside is always else self._op("bitwise_and", inside, is_same)
            rest = map(_number, at[rank:])
            yield [chosen.get(k) or next(rest) for k in range(len(whole))], inside

    def _as_index(self, cells: Cells) -> Cells:
        return _cells(cells.shape, lambda at: simplified(prim.cast(cells[at], INDEX)))

    def _clamped(self, position: Node, last: int) -> Node:
        if not last:
            return _number(0)
        return self._op("minimum", self._op("maximum", position, _number(0)), _number(last))

    def _written(self, node: ops.Update | ops.Scatter, xs: list[_Value]) -> _Value:
        fold = node.fold if isinstance(node, ops.Scatter) else None
        if xs[1].type.size > MAX_CELLS:
            raise TooLarge
        places = list(self._places(node, xs))
        is_fixed = all(x.op == "const" for index, _ in places for x in index)
        value = xs[0]
        in_memory = value.cells is None or (node.size > MAX_CHOICES and not is_fixed)
        value = (
            _Value(node.type, table=self.table(value)) if in_memory else value._replace(table=None)
        )
        for (index, inside), new in zip(places, self.cells(xs[1]).flat, strict=True):
            if fold or inside.op != "const" or not prim.constant_value(inside):
                old = self._read(value, index)
                new = self._op("where", inside, self._op(fold, old, new) if fold else new, old)
            if value.table:
                value = value._replace(table=self._store(value.table, index, new))
            else:
                value = value._replace(cells=self._replaced(self.cells(value), index, new))
        return value

    def _replaced(self, cells: Cells, index: Sequence[Node], new: Node) -> Cells:
        cells = cells.copy()
        spans = [
            [min(max(int(prim.constant_value(x)), 0), n - 1)] if x.op == "const" else range(n)
            for x, n in zip(index, cells.shape, strict=True)
        ]
        for at in itertools.product(*spans):
            tests = [
                self._op("equal", x, _number(k))
                for x, k in zip(index, at, strict=True)
                if x.op != "const"
            ]
            is_here = (
                functools.reduce(functools.partial(self._op, "bitwise_and"), tests)
                if tests
                else None
            )
            cells[at] = self._op("where", is_here, new, cells[at]) if is_here else new
        return cells

    def _in_form(self, value: _Value, is_table: bool) -> _Value:
        if is_table:
            return _Value(value.type, table=self.table(value))
        return _Value(value.type, self.cells(value))

    def _body(self, graph: Graph, models: Sequence[_Value], tables: Sequence[bool]) -> Graph:
        params = prim.fresh(_flat(models))
        outputs = self.run(graph, _alike(models, params))
        return Graph.closing(params, _flat(map(self._in_form, outputs, tables)))

    def _loop(self, node: ops.Loop, xs: list[_Value]) -> list[_Value]:
        body, predicate = node.body, node.predicate
        tables = [
            output.size > MAX_CHOICES and written_from(output) is param
            for output, param in zip(body.outputs, body.params[1:], strict=False)
        ]
        carries = list(map(self._in_form, xs[node.carried], tables))
        if len(_flat(carries)) > MAX_CARRIES:
            raise TooLarge
        operands = [xs[0], *carries, *xs[node.fixed]]
        test = predicate and self._body(predicate, operands, [False])
        return _alike(carries, prim.loop(_flat(operands), self._body(body, operands, tables), test))

    def _cond(self, node: Node, xs: list[_Value]) -> list[_Value]:
        tables = [
            pair[0].size > MAX_CHOICES
            and all(written_from(x).op in ("param", "empty") for x in pair)
            for pair in zip(*(branch.outputs for branch in node.bodies), strict=True)
        ]
        branches = [self._body(branch, xs[1:], tables) for branch in node.bodies]
        results = prim.cond(self.cells(xs[0]).item(), _flat(xs[1:]), *branches)
        models = (
            _Value(type, table=node) if is_table else _Value(type, np.empty(0, object))
            for type, is_table in zip(node.types, tables, strict=True)
        )
        return _alike(models, results)
