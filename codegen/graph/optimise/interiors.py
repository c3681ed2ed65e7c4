"""Parts a loop's iterations into an interior, in which no index is clipped or wraps, and a border.

In the interior a window then has one size, and its position steps evenly.
"""

from __future__ import annotations

import functools

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import INDEX, Graph, Node, Nodes, rewrite, toposort
from codegen.graph.optimise.affine import Facts
from codegen.graph.optimise.lockstep import closed
from codegen.graph.optimise.ranges import linear_form
from codegen.graph.primitives import elementwise as op
from codegen.graph.regions import ZERO, added, plus

_MODEST = 2**40  # so that no bound that is worked out here can wrap

# A node, the operand that it gives in the interior, and the difference that is not negative there.
Clip = tuple[Node, Node, tuple[Node, Node]]


def clips_of(loop: ops.Loop, facts: Facts) -> list[Clip]:
    """Of indices that step by one with its counter. `facts` are those of its body."""
    counter, carries, _ = loop.parts(loop.body.params)
    varying, opaque, found = {counter}, set(carries), list[Clip]()
    for node in loop.body.nodes():
        if not isinstance(node, ops.Pointwise | ops.Const | ops.Param) or opaque & {*node.inputs}:
            opaque.add(node)
        if varying.isdisjoint(node.inputs):
            continue
        varying.add(node)
        if node in opaque or node.type != ((), INDEX) or not (sides := _sides(node)):
            continue
        (high, low), (if_high, if_low) = sides
        resolved = rewrite([op("subtract", high, low)], known={x: kept for x, kept, _ in found})
        form = linear_form(*resolved)
        step, bounds = form.pop(counter, 0), (facts.form(x).bounds for x in (high, low))
        is_steady = all(x is None or counter not in toposort([x]) for x in form)
        if abs(step) == 1 and is_steady and max(abs(x) for each in bounds for x in each) < _MODEST:
            keeps_high = if_high in varying and (if_low not in varying or low is ZERO)
            kept, gap = (if_high, (high, low)) if keeps_high else (if_low, (low, high))
            (kept,) = rewrite([kept], known={x: each for x, each, _ in found})
            found.append((node, kept, gap))
    return found


def _sides(node: Node) -> tuple[tuple[Node, Node], tuple[Node, Node]] | None:
    """Two values, and what the node gives if the first is the larger, and if the second is."""
    if node.op in ("minimum", "maximum"):
        a, b = node.inputs
        return (a, b), (a, b) if node.op == "maximum" else (b, a)
    if node.op != "where" or node.inputs[0].op not in ("less", "greater"):
        return None
    test, yes, no = node.inputs
    a, b = test.inputs if test.op == "greater" else test.inputs[::-1]
    if {a, b} == {yes, no}:
        return (a, b), (yes, no)
    return ((b, a), (no, yes)) if a is ZERO and b is no else None


def parted(loop: ops.Loop, clips: list[Clip]) -> Nodes:
    """The interior comes first, so the iterations must be independent."""
    body, (count, carries, fixed) = loop.body, loop.parts(loop.inputs)
    known = {node: kept for node, kept, _ in clips}
    count = op("maximum", count, ZERO)
    lows, highs = [ZERO], [count]
    for _, _, pair in clips:
        (gap,) = rewrite([op("subtract", *pair)], known=known)
        (first,) = Graph(body.params, (gap,))([ZERO, *loop.inputs[1:]])
        if linear_form(gap)[body.params[0]] > 0:
            lows.append(op("negative", first))
        else:
            highs.append(plus(first, 1))
    low = op("minimum", functools.reduce(functools.partial(op, "maximum"), lows), count)
    size = op(
        "maximum",
        op("subtract", functools.reduce(functools.partial(op, "minimum"), highs), low),
        ZERO,
    )
    inner = Graph(body.params, rewrite(body.outputs, known=known))
    for graph, trips in (inner, size), (body, op("subtract", count, size)):
        k, *own = prim.fresh([count, *carries])
        at = added(k, low) if graph is inner else op("where", op("less", k, low), k, added(k, size))
        (each,), operands = closed([k, *own], [low, size, *fixed], [graph([at, *own, *fixed])])
        carries = prim.loop([trips, *carries, *operands], each)
    return carries
