"""How nodes lie in memory. It estimates for each what it costs to compute from memory, and along
which axes that memory runs. From the latter comes the order of a stage's loops.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from codegen.graph import ops
from codegen.graph.elementwise import ELEMENTWISE
from codegen.graph.node import Node, Shape
from codegen.graph.regions import region_of
from codegen.schedule import expr as ex
from codegen.schedule import index as ix
from codegen.schedule.buffer import Buffer, Buffers
from codegen.schedule.target import Target

CHEAP = 8  # operations that are worth repeating for each element to save a store and a load
THIN = 8  # a part of an array is thin if the whole is this many times as large
_MANY = 16  # sources, beyond which their number no longer matters


class Stored(NamedTuple):
    """A node's place in memory."""

    buffer: Buffer
    order: tuple[int, ...]  # the node's axis for each of the buffer's

    def at(self, index: ix.Indices) -> ix.Indices:
        return tuple(index[k] for k in self.order)

    def load(self, index: ix.Indices = ()) -> ex.Expr:
        return ex.load(self.buffer, self.at(index))


def row_major(shape: Shape) -> tuple[int, ...]:
    return tuple(k for k, n in enumerate(shape) if n != 1)


def new_stored(node: Node, buffers: Buffers, order: Sequence[int] | None = None) -> Stored:
    order = row_major(node.shape) if order is None else tuple(order)
    return Stored(buffers.new(tuple(node.shape[k] for k in order), node.dtype), order)


class Estimate(NamedTuple):
    cost: int  # operations for one element, down to the arrays in `sources`
    sources: frozenset[Node]
    strides: tuple[int, ...]  # in the largest source; 0 along an axis that is broadcast
    weight: int  # how many of that source's elements are read


def stored(node: Node, order: Sequence[int]) -> Estimate:
    """For a node in memory, with its axes in this order."""
    strides = dict(zip(order, ix.strides([node.shape[k] for k in order]), strict=True))
    sources = frozenset([node] if node.size > 1 else [])
    return Estimate(0, sources, tuple(strides.get(k, 0) for k in range(len(node.shape))), node.size)


def is_thin(part: Node, whole: Node) -> bool:
    return THIN * part.size <= whole.size


def is_pairwise(node: Node, estimate: Estimate) -> bool:
    """Whether broadcasting makes it far larger than everything that it reads."""
    return node.size > 1 and 4 * estimate.weight <= node.size


def memory_order(shape: Shape, strides: Sequence[int]) -> list[int]:
    """The axes longer than one, slowest first. Broadcast axes keep their places."""
    axes = row_major(shape)
    moving = iter(sorted((k for k in axes if strides[k]), key=lambda k: -strides[k]))
    return [next(moving) if strides[k] else k for k in axes]


def rows_first(shape: Shape, order: Sequence[int], target: Target) -> list[int]:
    """Moves to the front the slowest axis that shares the work out well."""
    size = math.prod(shape)
    suitable = (k for k in order if shape[k] >= target.enough_rows)
    if order and size <= target.long_row * shape[order[0]] and shape[order[0]] > 4:
        return list(order)
    row = next(suitable, max(order, key=shape.__getitem__, default=None))
    return sorted(order, key=lambda k: k != row)


def estimate_all(order: Sequence[Node], known: Mapping[Node, Estimate]) -> dict[Node, Estimate]:
    """Each node's estimate, given those of the parameters."""
    readers = Counter(source for node in order for source in set(node.inputs))
    estimates, as_read = dict(known), dict(known)
    for node in order:
        if node not in known:
            own = estimates[node] = _estimate(node, [as_read[source] for source in node.inputs])
            is_shared = readers[node] > 1 and own.cost > CHEAP and not is_pairwise(node, own)
            # Its readers will most likely find it in memory.
            if is_shared or node.size == 1 or node.op == "reduce":
                own = stored(node, memory_order(node.shape, own.strides))
            as_read[node] = own
    return estimates


def _estimate(node: Node, inputs: Sequence[Estimate]) -> Estimate:
    rank = len(node.shape)
    if node.op in ("const", "iota", "empty", "inside", "lattice"):
        return Estimate(0, frozenset(), (0,) * rank, 0)
    if node.op in ELEMENTWISE or node.op in ("concat", "update"):
        arrays = inputs[:2] if node.op == "update" else inputs
        largest = max(arrays, key=lambda each: (each.weight, list(each.strides)))
        sources = frozenset().union(*(each.sources for each in _streamed(node, arrays)))
        costs = [each.cost for each in dict(zip(node.inputs, arrays, strict=False)).values()]
        cost = max(costs) if node.op == "update" else sum(costs)  # an element comes from one
        cost += ELEMENTWISE[node.op].cost if node.op in ELEMENTWISE else 0
        weight = sum(each.weight for each in arrays) if node.op == "concat" else largest.weight
        if len(sources) > _MANY:
            return Estimate(cost + len(sources), frozenset([node]), largest.strides, weight)
        return Estimate(min(cost, 1000), sources, largest.strides, weight)
    if isinstance(node, ops.Reduce):
        kept = (s for k, s in enumerate(inputs[0].strides) if k not in node.axes)
        return Estimate(0, frozenset([node]), tuple(kept), node.size)
    if node.op == "gather" and (region := region_of(node)):
        strides = region.strides(inputs[0].strides)
        read = math.prod(n for n, stride in zip(node.shape, strides, strict=True) if stride)
        return Estimate(0, frozenset([node]), strides, min(read, node.inputs[0].size))
    if node.op == "gather":
        cost = CHEAP // 2 + sum(each.cost for each in inputs[1:])
        return stored(node, range(rank))._replace(cost=cost)
    if not node.is_view:
        return stored(node, range(rank))
    source, (cost, sources, strides, weight) = node.inputs[0], inputs[0]
    if isinstance(node, ops.Transpose):
        strides = tuple(strides[k] for k in node.order)
    elif node.op == "broadcast":
        strides = tuple(s * (n != 1) for s, n in zip(strides, source.shape, strict=True))
    elif node.op == "reshape":
        strides = _reshaped_strides(strides, source.shape, node.shape)
    else:
        moving = [(n, m) for n, m, s in zip(node.shape, source.shape, strides, strict=True) if s]
        weight = weight * math.prod(n for n, _ in moving) // max(math.prod(m for _, m in moving), 1)
    return Estimate(cost, sources, strides, weight)


def _streamed(node: Node, arrays: Sequence[Estimate]) -> Sequence[Estimate]:
    """Without the thin edges of a concatenation, such as halos, which add next to no traffic."""
    if node.op != "concat":
        return arrays
    bulk = max(range(len(arrays)), key=lambda k: node.inputs[k].size)
    return [arrays[bulk]] if THIN * (node.size - node.inputs[bulk].size) <= node.size else arrays


def _reshaped_strides(strides: Sequence[int], old: Shape, new: Shape) -> tuple[int, ...]:
    """They survive if only axes of length one come or go; otherwise row-major is the guess."""
    if [n for n in old if n != 1] != [n for n in new if n != 1]:
        return tuple(ix.strides(new))
    kept = (stride for stride, n in zip(strides, old, strict=True) if n != 1)
    return tuple(next(kept) if n != 1 else 0 for n in new)
