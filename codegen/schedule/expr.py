"""Scalar code: hash-consed expressions over indices.

Every expression is total. A load outside its buffer gives some value without touching memory there,
so both sides of a choice may be computed, and no expression needs to know under which it stands.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from codegen.graph.elementwise import ELEMENTWISE
from codegen.graph.node import BOOL, INDEX, DType, toposort
from codegen.schedule import index as ix
from codegen.schedule.buffer import Buffer
from codegen.schedule.index import Index, Indices


class Expr:
    """An elementwise operation, or one of these leaves.

    const: `payload` holds the bits.
    load: the element `index` of the buffer `payload`.
    index: the value of `index[0]`.
    negative_index: whether `index[0] < 0`.
    """

    __slots__ = ("__weakref__", "axes", "dtype", "index", "inputs", "op", "payload")

    op: str
    dtype: DType
    inputs: tuple[Expr, ...]
    payload: Any
    index: Indices
    axes: frozenset[int]  # those on which it depends

    def __new__(
        cls,
        op: str,
        dtype: DType,
        inputs: Sequence[Expr] = (),
        payload: Any = None,
        index: Indices = (),
    ) -> Expr:
        key = op, dtype, tuple(inputs), payload, index
        with _interning:
            expr = _interned.get(key)
            if expr is None:
                expr = _interned[key] = super().__new__(cls)
                expr.op, expr.dtype, expr.inputs, expr.payload, expr.index = key
                expr.inputs += variables(index)
                expr.axes = frozenset().union(*(x.axes for x in inputs), *map(Index.axes, index))
        return expr

    @property
    def value(self) -> Any:
        return np.frombuffer(self.payload, self.dtype)[0]

    @property
    def is_array_load(self) -> bool:
        return self.op == "load" and bool(self.index)


_interned: weakref.WeakValueDictionary[Any, Expr] = weakref.WeakValueDictionary()
_interning = threading.RLock()


def constant(value: Any, dtype: DType) -> Expr:
    return Expr("const", dtype, payload=np.asarray(value, dtype).tobytes())


def load(buffer: Buffer, index: Indices = ()) -> Expr:
    if any(i.high < 0 or i.low >= n for i, n in zip(index, buffer.shape, strict=True)):
        return constant(0, buffer.dtype)
    return Expr("load", buffer.dtype, payload=buffer, index=index)


def variables(index: Indices) -> tuple[Expr, ...]:
    atoms = (atom for each in index for atom in each.atoms())
    return tuple(load(atom.scalar) for atom in atoms if isinstance(atom, ix.Variable))


def index_value(index: Index) -> Expr:
    return Expr("index", INDEX, index=(index,)) if index.terms else constant(index.offset, INDEX)


def is_below(index: Index, limit: int) -> Expr:
    if index.high < limit or index.low >= limit:
        return constant(index.high < limit, BOOL)
    return Expr("negative_index", BOOL, index=(index.plus(-limit),))


def apply(op: str, dtype: DType, *inputs: Expr) -> Expr:
    """Resolves the choices that index bounds have settled."""
    first, last = inputs[0], inputs[-1]
    if op == "where" and (first.op == "const" or inputs[1] is last):
        return inputs[1] if first.op == "const" and first.value else last
    if op == "bitwise_and" and dtype == BOOL and "const" in (first.op, last.op):
        known, other = (first, last) if first.op == "const" else (last, first)
        return other if known.value else known
    return Expr(op, dtype, inputs)


def transform(roots: Sequence[Expr], leaf: Callable[[Expr], Expr]) -> list[Expr]:
    """Rebuilds `roots` with `leaf` applied to each load and index."""
    done: dict[Expr, Expr] = {}
    for expr in toposort(roots):
        if expr.op in ELEMENTWISE:
            done[expr] = apply(expr.op, expr.dtype, *(done[x] for x in expr.inputs))
        else:
            done[expr] = expr if expr.op == "const" else leaf(expr)
    return [done[root] for root in roots]


def substitute(roots: Sequence[Expr], axes: Mapping[int, Index]) -> list[Expr]:
    def leaf(expr: Expr) -> Expr:
        if expr.axes.isdisjoint(axes):
            return expr
        index = tuple(each.substitute(axes) for each in expr.index)
        if expr.op == "load":
            return load(expr.payload, index)
        return index_value(index[0]) if expr.op == "index" else is_below(index[0], 0)

    return transform(roots, leaf)


def loads(roots: Iterable[Expr]) -> list[Expr]:
    """Of arrays and of scalars."""
    return [expr for expr in toposort(roots) if expr.op == "load"]


def cost(roots: Iterable[Expr]) -> int:
    """Roughly the instructions for one element."""
    exprs = toposort(roots)
    return sum(ELEMENTWISE[x.op].cost if x.op in ELEMENTWISE else x.is_array_load for x in exprs)


def guards(expr: Expr) -> Iterator[Index]:
    """The indices whose sign a leaf tests. A load happens if all of its own are negative."""
    if expr.op == "negative_index":
        yield expr.index[0]
    elif expr.op == "load":
        for each, length in zip(expr.index, expr.payload.shape, strict=True):
            yield from bounds(each, length)


def bounds(position: Index, length: int) -> Iterator[Index]:
    """The guards that keep `position` within [0, length)."""
    if position.low < 0:
        yield position.times(-1).plus(-1)
    if position.high >= length:
        yield position.plus(-length)


def segments(roots: Sequence[Expr], number: int, span: range) -> list[range]:
    """Cuts an axis wherever a guard that depends on it alone changes."""
    cuts = {span.start, span.stop}
    for expr in toposort(roots):
        for guard in guards(expr):
            if len(guard.terms) == 1 and (step := guard.stride(number)):
                cuts.add(-(guard.offset // step) if step > 0 else guard.offset // -step + 1)
    inside = sorted(cut for cut in cuts if span.start <= cut <= span.stop)
    return list(itertools.starmap(range, itertools.pairwise(inside)))
