"""Constant folding and algebra. Every rule preserves every bit, signed zeros included."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from codegen.graph import ops, regions
from codegen.graph import primitives as prim
from codegen.graph.elementwise import ELEMENTWISE
from codegen.graph.node import INDEX, Graph, Node, map_bodies, rewrite


def simplify(graph: Graph) -> Graph:
    outputs = rewrite(graph.outputs, lambda node, xs: simplified(map_bodies(node, xs, simplify)))
    return _without_covered_writes(Graph(graph.params, outputs))


def _without_covered_writes(graph: Graph) -> Graph:
    """Of two writes to the same place, the first goes if nothing else reads its array."""
    if sum(node.is_write for node in graph.nodes()) < 2:
        return graph
    readers = Counter(chain(graph.outputs, *(node.inputs for node in graph.nodes())))

    def rule(node: Node, inputs: list[Node]) -> Node:
        new, place = node.with_inputs(inputs), _stored_at(node)
        if place and readers[node.inputs[0]] == 1 and _stored_at(node.inputs[0]) == place:
            return new.with_inputs([inputs[0].inputs[0], *inputs[1:]])
        return new

    return Graph(graph.params, rewrite(graph.outputs, rule))


def _stored_at(node: Node) -> tuple[Any, ...] | None:
    """The place that it overwrites, if that is regular."""
    is_plain = node.op == "update" or (isinstance(node, ops.Scatter) and not node.fold)
    region = regions.region_of(node) if is_plain else None
    return region[1:] if region and region.is_unique else None


def simplified(node: Node) -> Node:
    """By its own rule alone. A loop or a branch may become a tuple of its results."""
    return _RULES[node.op](node) if node.op in _RULES else node


def uniform(node: Node) -> Node | None:
    """The scalar that fills `node`, if there is one."""
    while node.shape and node.is_view:
        node = node.inputs[0]
    return None if node.shape else node


def uniform_value(node: Node) -> Any:
    """The constant that fills `node`, or None."""
    scalar = uniform(node)
    return prim.constant_value(scalar) if scalar and scalar.op == "const" else None


def _is(node: Node, value: float) -> bool:
    scalar = uniform(node)
    return node.dtype.kind in "iuf" and scalar is prim.constant(value, node.dtype)


def _applied(node: Node, inputs: list[Node]) -> Node:
    if node.op == "cast":
        return prim.cast(inputs[0], node.dtype)
    return prim.elementwise(node.op, *inputs)


def _folded(node: Node) -> Node:
    values = [prim.constant_value(x) for x in node.inputs]
    if node.op == "power" and node.dtype.kind == "i" and values[1] < 0:
        return node  # its check fails first
    with np.errstate(all="ignore"):
        if node.op == "cast":
            return prim.constant(values[0].astype(node.dtype), node.dtype)
        function = complex if node.op == "complex" else getattr(np, node.op)
        return prim.constant(function(*values), node.dtype)


def _elementwise(node: Node) -> Node:
    first, last = node.inputs[0], node.inputs[-1]
    if all(x.op == "const" for x in node.inputs):
        return _folded(node)
    if node.op == "where" and (condition := uniform_value(first)) is not None:
        return node.inputs[1 if condition else 2]
    if node.op == "where" and node.inputs[1] is last:
        return last
    if node.op == node.inputs[-2:][0].op == "where" and node.inputs[1].inputs[0] is first:
        return _elementwise(node.with_inputs([first, node.inputs[1].inputs[1], last]))
    neutral = {"add": -0.0, "subtract": 0.0, "multiply": 1, "divide": 1}.get(node.op)
    if neutral is not None and _is(last, neutral):
        return first
    if neutral is not None and node.op in ("add", "multiply") and _is(first, neutral):
        return last
    if node.op == first.op and node.op in ("negative", "conjugate", "invert"):
        return first.inputs[0]
    return _before_broadcasting(node) if node.shape else node


def _before_broadcasting(node: Node) -> Node:
    """Computes on the small operands, and broadcasts the result."""
    scalars = [scalar for x in node.inputs if (scalar := uniform(x))]
    if len(scalars) == len(node.inputs):
        return prim.broadcast(_elementwise(_applied(node, scalars)), node.shape)
    if any(x.op != "broadcast" for x in node.inputs):
        return node
    cores = [x.inputs[0] for x in node.inputs]
    shape = np.broadcast_shapes(*(core.shape for core in cores))
    return prim.broadcast(_applied(node, [prim.broadcast(x, shape) for x in cores]), node.shape)


def _view(node: Node) -> Node:
    source = node.inputs[0]
    if scalar := uniform(source):
        return prim.broadcast(scalar, node.shape)
    match node, source:
        case ops.Reshape(), ops.Reshape():
            return prim.reshape(source.inputs[0], node.shape)
        case ops.Broadcast(), ops.Broadcast():
            return prim.broadcast(source.inputs[0], node.shape)
        case ops.Transpose(order=outer), ops.Transpose(order=inner):
            return prim.transpose(source.inputs[0], [inner[k] for k in outer])
        case ops.Slice() as part, ops.Slice() as whole:
            pairs = list(zip(whole.starts, whole.steps, part.starts, part.steps, strict=True))
            starts = [base + stride * start for base, stride, start, _ in pairs]
            steps = [stride * step for _, stride, _, step in pairs]
            return prim.strided_slice(source.inputs[0], starts, steps, node.shape)
        case ops.Slice() as part, ops.Concat(axis=axis) if part.shape[axis] == 1:
            starts = list(part.starts)
            for piece in source.inputs:
                if starts[axis] < piece.shape[axis]:
                    return simplified(prim.strided_slice(piece, starts, part.steps, part.shape))
                starts[axis] -= piece.shape[axis]
        case ops.Slice() as part, ops.Update() as write:
            place = tuple(map(uniform_value, write.starts)), write.steps, write.window.shape
            return write.window if place == (part.starts, part.steps, part.shape) else node
    return node


def _inside(node: ops.Inside) -> Node:
    """A length that is known to span its axis goes."""
    lengths = {
        k: n
        for k, n in regions.lengths_of(node).items()
        if n.op != "const" or prim.constant_value(n) < node.shape[k]
    }
    if isinstance(node, ops.Lattice):
        return prim.lattice(node.shape, lengths, node.start, node.steps)
    return prim.inside(node.shape, lengths)


def _read(node: Node) -> Node:
    """What is read at run-time positions of a view is read from its array."""
    if uniform(node.inputs[0]) or not (region := regions.region_of(node)):
        return _view(node)
    whole = region.composed()
    if _stored_at(whole.array) == whole[1:]:  # it has just been written
        return whole.array.inputs[1]
    is_static = prim.viewed(region.array) is whole.array and node.op == "dynamic_slice"
    return node if is_static or not whole.fits() else whole.read()


def _write(node: ops.Update | ops.Scatter) -> Node:
    """Writing back a view into which something was written, as in `a[i][j] = x`, writes that."""
    if not (outer := regions.region_of(node)) or (isinstance(node, ops.Scatter) and node.fold):
        return node
    values = regions.unlimited(node.inputs[1])
    reshaped = values.inputs[0] if values.op == "reshape" else values
    inner = regions.region_of(reshaped) if reshaped.is_write else None
    back = inner and regions.region_of(ops.Reshape((values,), reshaped.types))
    if inner and back and outer.is_unique:
        old = simplified(prim.reshape(simplified(outer.read()), reshaped.shape))
        if _same_elements(inner.array, old):
            fold = reshaped.fold if isinstance(reshaped, ops.Scatter) else None
            if not outer.lengths:
                return inner.within(back).within(outer).write(reshaped.inputs[1], fold)
    if isinstance(node, ops.Scatter):
        return outer.write(node.values) if outer.fits() else node
    return node


def _same_elements(a: Node, b: Node) -> bool:
    first, second = (x and x.composed() for x in map(regions.region_of, (a, b)))
    return a is b or (first is not None and not a.is_write and first == second)


def _loop(node: ops.Loop) -> Sequence[Node]:
    """A carry that is only passed on, or is set to what it started as, is what it was."""
    count, (_, params, fixed) = uniform_value(node.count), node.parts(node.body.params)
    if count is not None and count <= 0:
        return node.inputs[1:]
    given = dict(zip(fixed, node.inputs[node.fixed], strict=True))
    node, twins = _with_twins_joined(node)
    results = prim.results(node)
    results = [results[k] for k in twins]
    for k, (first, new) in enumerate(zip(node.inputs[1:], node.body.outputs, strict=False)):
        if new is params[k] or first is (new if new.op == "const" else given.get(new)):
            results[k] = first
    return results


def _firsts(keys: Sequence[Hashable]) -> list[int]:
    """For each key, the first position that has it."""
    found: dict[Hashable, int] = {}
    return [found.setdefault(key, k) for k, key in enumerate(keys)]


def _reading(body: Graph, firsts: Sequence[int], start: int = 0) -> Graph:
    """With the parameters from `start` on replaced by the first of their equals."""
    if list(firsts) == [*range(len(firsts))]:
        return body
    params = list(body.params)
    params[start : start + len(firsts)] = [body.params[start + k] for k in firsts]
    return simplify(Graph(body.params, body(params)))


def _with_twins_joined(loop: ops.Loop) -> tuple[ops.Loop, list[int]]:
    """Lengths that start equal, and stay so if they are taken to be, need only one carry."""
    initial = enumerate(loop.inputs[loop.carried])
    twins = _firsts([x if x.type == ((), INDEX) and x.op != "const" else k for k, x in initial])
    while (body := _reading(loop.body, twins, 1)) is not loop.body:
        if twins == (twins := _firsts(list(zip(twins, body.outputs, strict=True)))):
            return ops.Loop(loop.inputs, loop.types, body, loop.predicate, None), twins
    return loop, twins


def _cond(node: ops.Cond) -> Sequence[Node]:
    if (choice := uniform_value(node.inputs[0])) is not None:
        return node.bodies[not choice](node.inputs[1:])
    operands = _firsts([k if x.shape else x for k, x in enumerate(node.inputs[1:])])
    node = map_bodies(node, node.inputs, lambda body: _reading(body, operands))
    pairs = enumerate(zip(node.if_true.outputs, node.if_false.outputs, strict=True))
    twins, results = _firsts([k if a.shape else (a, b) for k, (a, b) in pairs]), prim.results(node)
    given = dict(zip(node.if_true.params, node.inputs[1:], strict=True))
    own = zip(
        map(results.__getitem__, twins), node.if_true.outputs, node.if_false.outputs, strict=True
    )
    return [
        result if a is not b else a if a.op == "const" else given.get(a, result)
        for result, a, b in own
    ]


_RULES: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys(ops.VIEWS, _view),
    **dict.fromkeys(("dynamic_slice", "gather"), _read),
    **dict.fromkeys(("update", "scatter"), _write),
    **dict.fromkeys(("inside", "lattice"), _inside),
    "check": lambda node: prim.check(node.source, node.ok, node.failure),
    "loop": _loop,
    "cond": _cond,
}
