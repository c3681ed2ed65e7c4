"""Says how one element of a node is made from elements of its inputs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.elementwise import ELEMENTWISE
from codegen.graph.node import BOOL, Node, Shape
from codegen.schedule import expr as ex
from codegen.schedule import index as ix
from codegen.schedule.expr import Expr
from codegen.schedule.index import Index, Indices


class Recipe(NamedTuple):
    needs: list[tuple[Node, Indices]]
    build: Callable[[Sequence[Expr]], Expr] = lambda values: values[0]


Rule = Callable[[Any, Indices, Sequence[Index]], Recipe]


def recipe(node: Node, index: Indices, offsets: Sequence[Index]) -> Recipe:
    """`offsets` are the starts of a dynamic slice or an update."""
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
    "gather": lambda n, i, _: Recipe([element(x, i[: len(x.shape)]) for x in n.indices]),
    "concat": _concat,
    "update": _update,
}
