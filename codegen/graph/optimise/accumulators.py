"""Keeps in a variable an element that an innermost loop updates again and again, as `f[i] += ...`.

That saves a trip through memory in each iteration, and may show the loop to be a fold.
"""

from __future__ import annotations

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import Graph, Node, Nodes, rewrite
from codegen.graph.optimise.affine import Facts, is_impossible, over_loops, with_laws
from codegen.graph.regions import Line, Region, region_of

Place = tuple[Node, ...]  # the position of an element


def promote(graph: Graph) -> Graph:
    return over_loops(graph, Facts(), _promoted) if graph.contains("update") else graph


def _element(array: Node, place: Place) -> Region:
    return Region(array, tuple(Line(at, ()) for at in place), (), {})


def _place(node: Node) -> Place | None:
    is_element = isinstance(node, ops.Windowed) and node.is_inside and node.window.size == 1
    return tuple(node.inputs[1 + node.is_write :]) if is_element else None


def _misses(region: Region, place: Place, facts: Facts) -> bool:
    own = facts.copy()
    gaps = [x.minus(own.form(at)) for x, at in zip(own.positions(region), place, strict=True)]
    return is_impossible(with_laws([*own.given, *gaps, *(gap.times(-1) for gap in gaps)]))


def _places(loop: ops.Loop, carry: int, facts: Facts) -> tuple[list[Place], set[Node]] | None:
    """The only elements of a carry that are written, and its values, if nothing else sees them."""
    body, steady = loop.body, set(loop.body.params[loop.fixed])
    last, versions, places = body.outputs[carry], {body.params[1 + carry]}, list[Place]()
    while last not in versions:
        place = _place(last) if last.is_write else None
        if place is None or not all(x.op == "const" or x in steady for x in place):
            return None
        places += [place] * (place not in places)
        versions.add(last)
        last = last.inputs[0]
    for node in body.nodes():
        region = region_of(node)
        if not versions.isdisjoint(node.inputs[bool(region) :]):
            return None
        if region and region.array in versions:
            others = (x for x in places if x != _place(node))
            if (node.is_write and node not in versions) or not all(
                _misses(region, x, facts) for x in others
            ):
                return None
    is_shown = sum(x in versions for x in body.outputs) > 1
    return (places, versions) if places and not is_shown else None


def _promoted(loop: ops.Loop, facts: Facts) -> Nodes | None:
    body = loop.body
    if any(node.has_results for node in body.nodes()):
        return None
    for k in range(len(loop.types)):
        if loop.types[k].size > 1 and (found := _places(loop, k, facts.entering(loop, body))):
            array, (places, versions) = loop.inputs[1 + k], found
            outside = [Graph(body.params, place)(loop.inputs) for place in places]
            if all(_is_inside(place, array, facts) for place in outside):  # even with no iteration
                return _in_variables(loop, k, dict(zip(places, outside, strict=True)), versions)
    return None


def _is_inside(place: Place, array: Node, facts: Facts) -> bool:
    ends = zip(map(facts.form, place), array.shape, strict=True)
    return all(facts.holds(at) and facts.holds(at.times(-1).plus(n - 1)) for at, n in ends)


def _in_variables(
    loop: ops.Loop, carry: int, places: dict[Place, Place], versions: set[Node]
) -> Nodes:
    """The array stays a carry, which is only passed on."""
    body, array, end = loop.body, loop.inputs[1 + carry], loop.carried.stop
    initial = [_element(array, place).read() for place in places.values()]
    params, scalars = prim.fresh(body.params), prim.fresh(initial)
    held = {body.params[1 + carry]: dict(zip(places, scalars, strict=True))}

    def rule(node: Node, inputs: list[Node]) -> Node:
        place = _place(node)
        if node in versions and place:
            held[node] = held[node.inputs[0]] | {place: prim.reshape(inputs[1], ())}
            return inputs[0]
        if place in places and node.inputs[0] in versions:
            return prim.reshape(held[node.inputs[0]][place], node.shape)
        return node.with_inputs(inputs)

    outputs = rewrite(body.outputs, rule, dict(zip(body.params, params, strict=True)))
    own = [*params[:end], *scalars, *params[end:]]
    tests = [loop.predicate(params)] if loop.predicate else []
    bodies = (
        Graph.closing(own, x) for x in [[*outputs, *held[body.outputs[carry]].values()], *tests]
    )
    results = prim.loop([*loop.inputs[:end], *initial, *loop.inputs[end:]], *bodies)
    for place, value in zip(places.values(), results[end - 1 :], strict=True):
        array = _element(array, place).write(value)
    return [array if k == carry else x for k, x in enumerate(results[: end - 1])]
