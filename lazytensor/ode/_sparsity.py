"""Reads from the graph of a right-hand side which states each slope can depend on.

The graph is run once on *labels* in place of numbers. A state's label is its position plus one,
and what depends on no state has 0. Moving elements moves their labels, and where several meet, a
new label is made that links to theirs. Whatever is not understood links to all that it reads.
"""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.masking import dissolve
from codegen.graph.node import Graph, Node
from lazytensor._language.sources import Data

MOST_NODES = 400_000  # that are visited, counting each iteration of a loop
MOST_LINKS = 20_000_000
MOST_IN_A_ROW = 200  # on average, and also of the links that are still to be followed

Array = Any


class _TooDense(Exception):
    pass


class _Value(NamedTuple):
    labels: Array  # or None, where all would be 0
    known: Array  # the numbers, if they are fixed by now


_UNKNOWN = _Value(None, None)


def pattern_of(rhs: Graph, operands: Sequence[Node], through_steps: bool = False) -> Any:
    """A boolean CSR matrix that covers the Jacobian, or None if that would be too full to pay.

    With `through_steps` it also covers what has no derivative, such as a comparison.
    """
    state = rhs.params[1]
    reader = _Reader(state.size, through_steps)
    labels = np.arange(1, state.size + 1).reshape(state.shape)
    with contextlib.suppress(_TooDense), np.errstate(all="ignore"):
        given = [_UNKNOWN, _Value(labels, None), _UNKNOWN, *map(_fixed, operands)]
        slope = reader.run(rhs, given)[0]
        return reader.resolved(_labels(slope, rhs.outputs[0]).ravel())
    return None


def _fixed(operand: Node) -> _Value:
    source = ops.source_of(operand)
    if isinstance(source, Data) and source.is_snapshot:
        return _Value(None, source.at(None))
    if not operand.is_view and operand.op not in ("cast", "const"):
        return _UNKNOWN
    return _Value(None, _evaluated(operand, [_fixed(x).known for x in operand.inputs]))


def _labels(value: _Value, node: Node) -> Array:
    return np.zeros(node.shape, int) if value.labels is None else value.labels


def _window(node: ops.Windowed, starts: Sequence[Array]) -> tuple[slice, ...]:
    firsts = (min(max(int(x), 0), n) for x, n in zip(starts, ops.last_starts(node), strict=True))
    spans = zip(firsts, node.window.shape, node.steps, strict=True)
    return tuple(slice(first, first + n * step, step) for first, n, step in spans)


def _data_count(node: Node) -> int:
    """How many first operands it only moves elements of. The others say where to."""
    if node.op == "concat":
        return len(node.inputs)
    return 2 if node.op == "update" else int(node.is_view or node.op in ("gather", "dense"))


def _moved(node: Node, inputs: Sequence[Array]) -> Array:
    x = np.asarray(inputs[0])
    match node:
        case ops.Broadcast():
            return np.broadcast_to(x, node.shape)
        case ops.Transpose(order=order):
            return x.transpose(order)
        case ops.Slice(starts=starts, steps=steps):
            x = x[tuple(slice(a, None, b or 1) for a, b in zip(starts, steps, strict=True))]
            return x[tuple(map(slice, node.shape))]
        case ops.Concat(axis=axis):
            return np.concatenate(inputs, axis)
        case ops.DynamicSlice():
            return x[_window(node, inputs[1:])]
        case ops.Update():
            x = x.copy()
            x[_window(node, inputs[2:])] = inputs[1]
            return x
        case ops.Gather(axes=axes):
            pairs = zip(inputs[1:], axes, strict=True)
            index = tuple(np.clip(i, 0, x.shape[axis] - 1) for i, axis in pairs)
            return np.moveaxis(x, axes, range(len(axes)))[index]
    return x.reshape(node.shape)


def _evaluated(node: Node, inputs: Sequence[Array]) -> Array:
    """Its value, for the primitives that indices and stencils' weights are made of."""
    if any(x is None for x in inputs):
        return None
    match node:
        case ops.Const():
            return np.asarray(prim.constant_value(node))
        case ops.Iota():
            return np.arange(node.size)
        case ops.Pointwise(op="cast"):
            return np.asarray(inputs[0].real if node.dtype.kind != "c" else inputs[0]).astype(
                node.dtype
            )
        case ops.Pointwise(op=op) if op == "where" or isinstance(getattr(np, op, None), np.ufunc):
            return getattr(np, op)(*inputs)
        case ops.Cumulate(fold=fold, axis=axis):
            return getattr(np, fold).accumulate(inputs[0], axis)
        case ops.Scatter(fold=fold):
            targets, is_inside = _targets(node, inputs[2:])
            x, values = np.array(inputs[0]).ravel(), np.asarray(inputs[1])[is_inside]
            (getattr(np, fold).at if fold else np.put)(x, targets[is_inside], values)
            return x.reshape(node.shape)
        case ops.Inside(axes=axes):
            grid = np.indices(node.shape, sparse=True)
            is_inside = np.ones(node.shape, bool)
            for axis, length in zip(axes, inputs[len(inputs) - len(axes) :], strict=True):
                is_inside = is_inside & (grid[axis] < length)
            if not isinstance(node, ops.Lattice):
                return is_inside
            offsets = (x * step for x, step in zip(grid, node.steps, strict=True))
            return np.where(is_inside, sum(offsets, inputs[0]), -1)
    return _moved(node, inputs) if _data_count(node) else None


def _targets(node: ops.Scatter, indices: Sequence[Array]) -> tuple[Array, Array]:
    """For each of its values: the flat position that it goes to, and whether it goes at all."""
    cells = np.moveaxis(np.arange(node.size).reshape(node.shape), node.axes, range(len(node.axes)))
    clamped = tuple(np.clip(i, 0, n - 1) for i, n in zip(indices, cells.shape, strict=False))
    is_inside = np.all([i == j for i, j in zip(indices, clamped, strict=True)], 0)
    targets = np.asarray(cells[clamped])
    is_inside = is_inside.reshape(is_inside.shape + (1,) * (targets.ndim - is_inside.ndim))
    return targets, np.broadcast_to(is_inside, targets.shape)


class _Reader:
    def __init__(self, states: int, through_steps: bool) -> None:
        self._through_steps, self._kinds = through_steps, "fciub" if through_steps else "fc"
        self._states, self._count = states, states + 1
        self._links: list[tuple[Array, Array]] = []
        self._nodes = self._link_count = 0

    def _joined(self, shape: tuple[int, ...], *groups: tuple[Array, Array]) -> Array:
        """New labels. Each group has flat positions among them, and the labels that go there."""
        for positions, labels in groups:
            self._link_count += np.broadcast(positions, labels).size
            if self._link_count > max(MOST_LINKS, MOST_IN_A_ROW * self._states):
                raise _TooDense
            heads, tails = np.broadcast_arrays(positions + self._count, labels)
            self._links.append((heads[tails != 0], tails[tails != 0]))
        new = _positions(shape) + self._count
        self._count += new.size
        return new

    def _union(self, *arrays: Array) -> Array:
        present = [x for x in arrays if x is not None]
        if len(present) < 2:
            return present[0] if present else None
        positions = _positions(np.shape(present[0]))
        return self._joined(positions.shape, *((positions, x) for x in present))

    def _folded(self, labels: Array, axes: Sequence[int]) -> Array:
        """With those axes kept, at length one."""
        shape = tuple(1 if k in axes else n for k, n in enumerate(np.shape(labels)))
        return self._joined(shape, (_positions(shape), labels))

    def run(self, graph: Graph, given: Sequence[_Value]) -> list[_Value]:
        values: dict[Node, Any] = dict(zip(graph.params, given, strict=True))
        nodes = graph.nodes()
        self._nodes += len(nodes)
        if self._nodes > MOST_NODES:
            raise _TooDense
        for node in nodes:
            if node not in values:
                values[node] = self._value(node, [values[x] for x in node.inputs])
        return [values[x] for x in graph.outputs]

    def _value(self, node: Node, inputs: list[Any]) -> Any:
        if isinstance(node, ops.Result):
            return inputs[0][node.position]
        if node.has_results:
            return self._results(node, inputs)
        if node.op in ("check", "stop_gradient"):
            return (
                inputs[0]
                if node.op == "check" or self._through_steps
                else _Value(None, inputs[0].known)
            )
        if all(x.labels is None for x in inputs):
            return _Value(None, _evaluated(node, [x.known for x in inputs]))
        return (
            _Value(self._spread(node, inputs), None) if node.dtype.kind in self._kinds else _UNKNOWN
        )

    def _spread(self, node: Node, inputs: list[_Value]) -> Array:
        def labels(k: int) -> Array:
            return _labels(inputs[k], node.inputs[k])

        count = 2 if node.op == "scatter" else _data_count(node) or 1
        places = [x.known for x in inputs[count:]]
        is_placed = all(x is not None for x in places)
        match node:
            case ops.Pointwise(op="where") if inputs[0].known is not None:
                return np.where(inputs[0].known, labels(1), labels(2))
            case ops.Pointwise(op="multiply") if any(x.known is not None for x in inputs):
                factor, other = sorted(inputs, key=lambda x: x.known is None)
                return np.where(factor.known != 0, other.labels, 0)
            case ops.Pointwise():
                return self._union(*(x.labels for x in inputs))
            case ops.Reduce(axes=axes):
                return self._folded(labels(0), axes).reshape(node.shape)
            case ops.Cumulate(axis=axis):
                return np.broadcast_to(self._folded(labels(0), [axis]), node.shape)
            case ops.Dot():
                return self._product(node, *inputs)
            case ops.Segments() if is_placed:
                rows = np.searchsorted(places[0], np.arange(node.source.shape[0]), "right") - 1
                is_read = (rows >= 0) & (rows < node.shape[0])
                positions = _positions(node.shape)[rows[is_read]]
                return self._joined(node.shape, (positions, labels(0)[is_read]))
            case ops.Scatter() if is_placed:
                targets, is_inside = _targets(node, places)
                written = targets[is_inside], np.asarray(labels(1))[is_inside]
                if node.fold:
                    return self._joined(node.shape, (_positions(node.shape), labels(0)), written)
                x = np.array(labels(0))
                np.put(x, *written)
                return x
        if _data_count(node) and is_placed:
            return _moved(node, [*map(labels, range(count)), *places])
        return np.broadcast_to(self._everything(inputs), node.shape)

    def _product(self, node: Node, a: _Value, b: _Value) -> Array:
        positions = _positions(node.shape)
        if a.known is not None:
            *batch, i, k = np.nonzero(a.known)
            return self._joined(node.shape, (positions[*batch, i], b.labels[*batch, k]))
        if b.known is not None:
            *batch, k, j = np.nonzero(b.known)
            return self._joined(node.shape, (positions.mT[*batch, j], a.labels.mT[*batch, k]))
        sides = (x for x in ((a.labels, -1), (b.labels, -2)) if x[0] is not None)
        folded = (self._folded(x, [x.ndim + axis]) for x, axis in sides)
        return self._union(*(np.broadcast_to(x, node.shape) for x in folded))

    def _everything(self, inputs: Sequence[_Value]) -> Array:
        groups = [(0, x.labels) for x in inputs if x.labels is not None]
        return self._joined((), *groups) if groups else None

    def _results(self, node: Node, inputs: list[_Value]) -> Sequence[_Value]:
        match node:
            case ops.Cond() if inputs[0].known is not None:
                return self.run(node.bodies[not inputs[0].known], inputs[1:])
            case ops.Cond():
                pairs = zip(*(self.run(body, inputs[1:]) for body in node.bodies), strict=True)
                test = inputs[0].labels
                tests = (
                    test if test is None else np.broadcast_to(test, x.shape) for x in node.types
                )
                return [
                    _Value(self._union(a.labels, b.labels, x), None)
                    for (a, b), x in zip(pairs, tests, strict=True)
                ]
            case ops.Map(body=body, mapped=mapped, count=count):
                stacked = prim.function(node.inputs, lambda xs: dissolve(body, xs, mapped, count))
                return self.run(stacked, inputs)
            case ops.Loop(predicate=None) if inputs[0].known is not None:
                _, carries, fixed = node.parts(inputs)
                for k in range(int(inputs[0].known)):
                    carries = self.run(node.body, [_Value(None, np.int64(k)), *carries, *fixed])
                return carries
        if (label := self._everything(inputs)) is None:
            return [_UNKNOWN] * len(node.types)
        return [
            _Value(np.broadcast_to(label, x.shape), None)
            if x.dtype.kind in self._kinds
            else _UNKNOWN
            for x in node.types
        ]

    def resolved(self, labels: Array) -> Any:
        """Follows the links from each of `labels` to the states."""
        from scipy.sparse import csr_array

        def matrix(rows: Array, columns: Array, count: int) -> Any:
            return csr_array((np.ones(len(rows), bool), (rows, columns)), (count, self._count))

        own = np.arange(self._states + 1)
        heads, tails = map(np.concatenate, zip((own, own), *self._links, strict=True))
        links, reached = (
            matrix(heads, tails, self._count),
            matrix(np.arange(len(labels)), labels, len(labels)),
        )
        degrees, work = np.diff(links.indptr), 0
        while np.any(reached.indices > self._states):
            work += (following := int(degrees[reached.indices].sum())) + self._count // 16
            if following > MOST_IN_A_ROW * self._states or work > 20 * MOST_LINKS:
                raise _TooDense
            reached = reached @ links
        return reached[:, 1 : self._states + 1]


def _positions(shape: tuple[int, ...]) -> Array:
    return np.arange(np.prod(shape, dtype=int)).reshape(shape)
