"""Says how one element of a node is made from elements of its inputs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.elementwise import ELEMENTWISE
from codegen.graph.node import BOOL, INDEX, Node, Shape
from codegen.graph.regions import region_of
from codegen.schedule import expr as ex
from codegen.schedule import index as ix
from codegen.schedule.expr import Expr
from codegen.schedule.index import Index, Indices


class Recipe(NamedTuple):
    needs: list[tuple[Node, Indices]]
    build: Callable[[Sequence[Expr]], Expr] = lambda values: values[0]


Rule = Callable[[Any, Indices, Sequence[Index]], Recipe]


def recipe(node: Node, index: Indices, offsets: Sequence[Index]) -> Recipe:
    """`offsets` are the node's run-time starts, if it has any, and then its lengths."""
    return RECIPES[node.op](node, index, offsets)


def _pointwise(node: Node, index: Indices, _: object) -> Recipe:
    needs = [(each, index) for each in node.inputs]
    return Recipe(needs, lambda values: ex.apply(node.op, node.dtype, *values))


def _view(position: Callable[[Any, Indices, Sequence[Index]], Sequence[Index]]) -> Rule:
    return lambda node, *where: Recipe([element(node.source, position(node, *where))])


def element(node: Node, index: Sequence[Index]) -> tuple[Node, Indices]:
    """Axes of length one are always read at zero, so that equal elements compare equal."""
    return node, tuple(i if n != 1 else ix.ZERO for i, n in zip(index, node.shape, strict=True))


def segment(node: Node, index: Indices) -> list[tuple[Node, Indices]]:
    """Where one segment starts and stops, and its term."""
    (values, offsets), (row, *rest) = node.inputs, index
    entry = ix.axis(ix.ENTRY, values.shape[0])
    return [(offsets, (row,)), (offsets, (row.plus(1),)), element(values, (entry, *rest))]


def factors(product: ops.TallProduct, index: Indices) -> list[tuple[Node, Indices]]:
    """Of a tall product, in the box of its rows, `a`'s columns and `b`'s."""
    (a, b), (row, inner, column) = product.inputs, index
    return [(a, (row, inner)), (b, (row if product.sums_rows else inner, column))]


def through_views(node: Node, index: Indices) -> tuple[Node, Indices]:
    """The same element, of `prim.viewed(node)`."""
    while node is not prim.viewed(node):
        ((node, index),) = recipe(*element(node, index), ()).needs
    return node, index


def indexed(
    shape: Shape, axes: Sequence[int], positions: Sequence[Expr], others: Sequence[Index]
) -> Indices:
    """An index with `positions`, as operands, along `axes`, and `others` along the rest."""
    given = {k: ex.position(positions[n], n, shape[k]) for n, k in enumerate(axes)}
    rest = iter(others)
    return tuple(given[k] if k in given else next(rest) for k in range(len(shape)))


def window(starts: Sequence[Index], steps: Sequence[int], index: Indices) -> Indices:
    triples = zip(starts, steps, index, strict=True)
    return tuple(ix.total([(start, 1), (i, step)]) for start, step, i in triples)


def _concat(node: ops.Concat, index: Indices, _: object) -> Recipe:
    axis, start = node.axis, 0
    position = index[axis]
    needs: list[tuple[Node, Indices]] = []
    ends: list[int] = []
    for piece in node.inputs:
        end = start + piece.shape[axis]
        is_before = end <= position.low and end < node.shape[axis]
        if not is_before and (start <= position.high or not needs):
            needs.append(element(piece, (*index[:axis], position.plus(-start), *index[axis + 1 :])))
            ends.append(end)
        start = end

    def build(values: Sequence[Expr]) -> Expr:
        result = values[-1]
        for value, end in zip(values[-2::-1], ends[-2::-1], strict=True):
            result = ex.apply("where", node.dtype, ex.is_below(position, end), value, result)
        return result

    return Recipe(needs, build)


def _update(node: ops.Update, index: Indices, starts: Sequence[Index]) -> Recipe:
    base, value = node.source, node.window
    tests, inner = [], []
    for i, start, step, length in zip(index, starts, node.steps, value.shape, strict=True):
        i = i.plus(-start.offset)
        tests += [ex.is_below(i.times(-1), 1), ex.is_below(i, (length - 1) * step + 1)]
        tests.append(ex.is_below(ix.remainder(i, step), 1))
        inner.append(ix.quotient(i, step))
    inside = functools.reduce(functools.partial(ex.apply, "bitwise_and", BOOL), tests)
    needs = [element(value, inner), (base, index)]
    if inside.op == "const":
        return Recipe([needs[not inside.value]])
    return Recipe(needs, lambda values: ex.apply("where", node.dtype, inside, *values))


def positions(
    node: Node, index: Indices, offsets: Sequence[Index], is_exact: bool
) -> Indices | None:
    """Of a regular gather or scatter. They need no guards where `index` stops at its lengths."""
    if not (region := region_of(node)):
        return None
    starts, lengths = offsets[: len(region.lines)], offsets[len(region.lines) :]
    stops = (index[k].stops_at(n) for k, n in zip(region.lengths, lengths, strict=True))
    pairs = zip(
        map(ix.promised, starts) if is_exact and all(stops) else starts, region.lines, strict=True
    )
    return tuple(ix.total([(at, 1), *zip(index, line.steps, strict=True)]) for at, line in pairs)


def _gather(node: ops.Gather, index: Indices, offsets: Sequence[Index]) -> Recipe:
    return Recipe([element(x, index[: len(x.shape)]) for x in node.indices if not offsets])


def _inside(node: ops.Inside, index: Indices, lengths: Sequence[Index]) -> Recipe:
    tests = (
        ex.apply("less", BOOL, ex.index_value(index[k]), *ex.variables((length,)))
        for k, length in zip(node.axes, lengths, strict=True)
        if not index[k].stops_at(length)
    )
    holds = functools.reduce(functools.partial(ex.apply, "bitwise_and", BOOL), tests, ex.TRUE)
    return Recipe([], lambda _: holds)


def _lattice(node: ops.Lattice, index: Indices, lengths: Sequence[Index]) -> Recipe:
    holds, outside = _inside(node, index, lengths).build(()), ex.constant(-1, INDEX)
    moved = ex.index_value(ix.total(zip(index, node.steps, strict=True)))
    return Recipe(
        [(node.start, ())],
        lambda start: ex.apply(
            "where", INDEX, holds, ex.apply("add", INDEX, *start, moved), outside
        ),
    )


RECIPES: dict[str, Rule] = {
    **dict.fromkeys(ELEMENTWISE, _pointwise),
    "const": lambda n, *_: Recipe([], lambda _: ex.constant(prim.constant_value(n), n.dtype)),
    "empty": lambda n, *_: Recipe([], lambda _: ex.unset(n.dtype)),
    "iota": lambda n, i, _: Recipe([], lambda _: ex.index_value(i[0])),
    "broadcast": _view(lambda n, i, _: i),
    "reshape": _view(lambda n, i, _: ix.reshaped(i, n.shape, n.source.shape)),
    "transpose": _view(lambda n, i, _: [i[n.order.index(k)] for k in range(len(i))]),
    "slice": _view(lambda n, i, _: window([*map(ix.fixed, n.starts)], n.steps, i)),
    "dynamic_slice": _view(lambda n, i, offsets: window(offsets, n.steps, i)),
    # Lowering, which knows where the source is, makes the load.
    "gather": _gather,
    "inside": _inside,
    "lattice": _lattice,
    "concat": _concat,
    "update": _update,
}
