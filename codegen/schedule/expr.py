"""Scalar code: hash-consed expressions over indices.

Every expression is total. A load outside its buffer gives some value without touching memory there,
so both sides of a choice may be computed, and no expression needs to know under which it stands.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from codegen import threads
from codegen.graph.elementwise import ELEMENTWISE
from codegen.graph.node import BOOL, INDEX, DType, toposort
from codegen.schedule import index as ix
from codegen.schedule.buffer import Buffer
from codegen.schedule.index import Index, Indices

SCALAR_COST = 8  # of an instruction that serves one element where a vector's would serve many
_UNSIGNED = np.dtype("u8")  # in which a negative index is too large


class Expr:
    """An elementwise operation, or one of these leaves.

    const: `payload` holds the bits.
    load: the element `index` of the buffer `payload`, which may depend on its `operands`.
    index: the value of `index[0]`.
    negative_index: whether `index[0] < 0`.

    A `segment` folds its last operand while the axis ENTRY runs from its first to its second.
    """

    __slots__ = ("__weakref__", "axes", "dtype", "index", "inputs", "op", "operands", "payload")

    op: str
    dtype: DType
    operands: tuple[Expr, ...]
    inputs: tuple[Expr, ...]  # the operands, and the scalars in `index`
    payload: Any
    index: Indices
    axes: frozenset[int]  # those on which it depends

    def __new__(
        cls, op: str, dtype: DType, inputs: Exprs = (), payload: Any = None, index: Indices = ()
    ) -> Expr:
        key = op, dtype, tuple(inputs), payload, index
        with _interning:
            expr = _interned.get(key)
            if expr is None:
                expr = super().__new__(cls)
                expr.op, expr.dtype, expr.operands, expr.payload, expr.index = key
                expr.inputs = expr.operands + variables(index)
                expr.axes = frozenset().union(*(x.axes for x in inputs), *map(Index.axes, index))
                expr.axes -= {ix.ENTRY} if op == "segment" else set()
                _interned[key] = expr
        return expr

    def __reduce__(self) -> tuple[Any, ...]:
        return Expr, (self.op, self.dtype, self.operands, self.payload, self.index)

    @property
    def value(self) -> Any:
        return np.frombuffer(self.payload, self.dtype)[0]

    @property
    def is_array_load(self) -> bool:
        return self.op == "load" and bool(self.index)

    @property
    def is_named(self) -> bool:
        """A constant or a scalar variable, which takes no computing."""
        return self.op in ("const", "load") and not self.index

    @property
    def is_irregular(self) -> bool:
        """Of a load: its address is not known from the sweep's own axes."""
        return bool(self.operands) or ix.ENTRY in self.axes


Exprs = Sequence[Expr]


class Segment(NamedTuple):
    fold: str
    mean_length: float


_interned: weakref.WeakValueDictionary[Any, Expr] = weakref.WeakValueDictionary()
_interning = threads.Lock()


def constant(value: Any, dtype: DType) -> Expr:
    return Expr("const", dtype, payload=np.asarray(value, dtype).tobytes())


def unset(dtype: DType) -> Expr:
    """A zero that stands for a value on which nothing depends."""
    return Expr("const", dtype, payload=bytes(2 * dtype.itemsize))


def load(buffer: Buffer, index: Indices = (), operands: Exprs = ()) -> Expr:
    if any(i.high < 0 or i.low >= n for i, n in zip(index, buffer.shape, strict=True)):
        return constant(0, buffer.dtype)
    atoms = (atom for each in index for atom in each.atoms()) if operands else ()
    is_indirect = any(isinstance(atom, ix.Operand) for atom in atoms)
    return Expr("load", buffer.dtype, operands if is_indirect else (), buffer, index)


def clamp(value: Expr, high: int) -> Expr:
    value = value if high <= np.iinfo(value.dtype).max else apply("cast", INDEX, value)
    value = apply("maximum", value.dtype, value, constant(0, value.dtype))
    return apply("minimum", value.dtype, value, constant(high, value.dtype))


def unclamped(expr: Expr) -> Expr | None:
    """The integer that `expr` clamps, if it does."""
    if expr.op != "minimum" or expr.dtype.kind != "i" or expr.inputs[0].op != "maximum":
        return None
    (value, low), high = expr.inputs[0].inputs, expr.inputs[1]
    is_clamp = low is constant(0, expr.dtype) and high.op == "const" and high.value >= 0
    return value if is_clamp else None


def is_within(value: Expr, length: int) -> Expr:
    if value.op in ("const", "index"):
        index = value.index[0] if value.index else ix.fixed(int(value.value))
        if 0 <= index.low <= index.high < length:
            return TRUE
    return apply("less", BOOL, apply("cast", _UNSIGNED, value), constant(length, _UNSIGNED))


def position(value: Expr, number: int, length: int) -> Index:
    """`value` as an index below `length`: by itself if it is regular, or else as an operand."""
    if value.op == "const":
        return ix.fixed(min(max(int(value.value), 0), length - 1))
    if value.op == "index" and 0 <= value.index[0].low <= value.index[0].high < length:
        return value.index[0]
    return ix.operand(number, length - 1, value.axes)


def variables(index: Indices) -> tuple[Expr, ...]:
    atoms = (atom for each in index for atom in each.atoms())
    return tuple(load(atom.scalar) for atom in atoms if isinstance(atom, ix.Variable))


TRUE = constant(True, BOOL)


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
    if op in _AFFINE and "index" in (first.op, last.op) and first.dtype == INDEX:
        a, b = _as_index(first), _as_index(last)
        if a is not None and b is not None and (found := _AFFINE[op](a, b)):
            return found
    return Expr(op, dtype, inputs)


def _as_index(expr: Expr) -> Index | None:
    """Only if it is so small that no sum or product with another can wrap."""
    if expr.op not in ("const", "index"):
        return None
    index = expr.index[0] if expr.index else ix.fixed(int(expr.value))
    return index if max(-index.low, index.high, abs(index.offset)) < 2**31 else None


def _gap(a: Index, b: Index) -> Index:
    return ix.total([(a, 1), (b, -1)])


def _product(a: Index, b: Index) -> Expr | None:
    varying, fixed = (a, b) if a.terms else (b, a)
    return None if fixed.terms else index_value(varying.times(fixed.offset))


def _extreme(a: Index, b: Index, pick: int) -> Expr | None:
    """The smaller for 0 and the larger for 1, if that is always the same one."""
    gap = _gap(a, b)
    return index_value((a, b)[pick ^ (gap.high > 0)]) if gap.high <= 0 or gap.low >= 0 else None


# Arithmetic on `arange` stays an index, so that a window such as `x[i[:, None] + k]` is no gather.
_AFFINE: dict[str, Callable[[Index, Index], Expr | None]] = {
    "add": lambda a, b: index_value(ix.total([(a, 1), (b, 1)])),
    "subtract": lambda a, b: index_value(_gap(a, b)),
    "multiply": _product,
    "minimum": lambda a, b: _extreme(a, b, 0),
    "maximum": lambda a, b: _extreme(a, b, 1),
    "less": lambda a, b: is_below(_gap(a, b), 0),
    "less_equal": lambda a, b: is_below(_gap(a, b), 1),
    "greater": lambda a, b: is_below(_gap(b, a), 0),
    "greater_equal": lambda a, b: is_below(_gap(b, a), 1),
}


def transform(roots: Exprs, leaf: Callable[[Expr], Expr]) -> list[Expr]:
    """Rebuilds `roots` with `leaf` applied to each load and index."""
    done: dict[Expr, Expr] = {}
    for expr in toposort(roots):
        if expr.op in ELEMENTWISE:
            done[expr] = apply(expr.op, expr.dtype, *(done[x] for x in expr.inputs))
        elif expr.operands:
            operands = [done[x] for x in expr.operands]
            rebuilt = Expr(expr.op, expr.dtype, operands, expr.payload, expr.index)
            done[expr] = leaf(rebuilt) if expr.op == "load" else rebuilt
        else:
            done[expr] = expr if expr.op == "const" else leaf(expr)
    return [done[root] for root in roots]


def substitute(roots: Exprs, axes: Mapping[int, Index]) -> list[Expr]:
    def leaf(expr: Expr) -> Expr:
        if expr.axes.isdisjoint(axes) and not expr.operands:
            return expr
        index = tuple(each.substitute(axes) for each in expr.index)
        if expr.op == "load":
            return load(expr.payload, index, expr.operands)
        return index_value(index[0]) if expr.op == "index" else is_below(index[0], 0)

    return transform(roots, leaf)


def loads(roots: Iterable[Expr]) -> list[Expr]:
    """Of arrays and of scalars."""
    return [expr for expr in toposort(roots) if expr.op == "load"]


def cost(roots: Iterable[Expr]) -> int:
    """Roughly the instructions for one element."""
    return sum(map(_own_cost, toposort(roots)))


def _own_cost(expr: Expr) -> int:
    if expr.op == "segment":
        return SCALAR_COST * int(2 + expr.payload.mean_length * cost(expr.operands[2:]) / 8)
    if expr.op in ELEMENTWISE:
        return ELEMENTWISE[expr.op].cost
    return SCALAR_COST if expr.operands else expr.is_array_load


def guards(expr: Expr) -> Iterator[Index]:
    """The indices whose sign a leaf tests. A load happens if all of its own are negative."""
    if expr.op == "negative_index":
        yield expr.index[0]
    elif expr.op == "load":
        for each, length in zip(expr.index, expr.payload.shape, strict=True):
            yield from bounds(each, length)


def bounds(position: Index, length: int) -> Iterator[Index]:
    """The guards that keep `position` within [0, length)."""
    if any(isinstance(atom, ix.Variable) and atom.is_promised for atom in position.atoms()):
        return
    if position.low < 0:
        yield position.times(-1).plus(-1)
    if position.high >= length:
        yield position.plus(-length)


def segments(roots: Exprs, number: int, span: range) -> list[range]:
    """Cuts an axis wherever a guard that depends on it alone changes."""
    cuts = {span.start, span.stop}
    for expr in toposort(roots):
        for guard in guards(expr):
            if len(guard.terms) == 1 and (step := guard.stride(number)):
                cuts.add(-(guard.offset // step) if step > 0 else guard.offset // -step + 1)
    inside = sorted(cut for cut in cuts if span.start <= cut <= span.stop)
    return list(itertools.starmap(range, itertools.pairwise(inside)))
