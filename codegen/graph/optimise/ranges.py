"""Removes the checks, wraps and clamps of indices that what is known of them disproves.

A check of an index that is affine in a loop's counter is made once before the loop, for the first
and the last iteration. If it fails the loop has no iterations, so what it promises holds in the
body wherever the failure is raised. Checks must be chained on a token by now.
"""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import BOOL, INDEX, Graph, Node, map_bodies, rewrite
from codegen.graph.optimise.affine import Facts, Form
from codegen.graph.primitives import elementwise as op

_SMALL = 2**31  # strides and lengths below this cannot overflow each other


def linear_form(node: Node, depth: int = 8) -> Counter[Node | None]:
    """An integer as a sum of multiples of nodes, with its constant term under None. It may wrap."""
    if node.op == "const":
        return Counter({None: int(prim.constant_value(node))})
    if depth and node.op in ("add", "subtract", "multiply"):
        a, b = (linear_form(each, depth - 1) for each in node.inputs)
        if node.op != "multiply":
            (a.update if node.op == "add" else a.subtract)(b)
            return a
        for factor, other in (a, b), (b, a):
            if set(factor) == {None}:
                return Counter({term: c * factor[None] for term, c in other.items()})
    return Counter({node: 1})


def apply_ranges(graph: Graph) -> Graph:
    return _narrowed(graph, Facts()) if graph.contains("loop") else graph


def _narrowed(graph: Graph, facts: Facts, promises: Sequence[Node] = ()) -> Graph:
    for each in promises:
        facts.assume(each)
    first: dict[Form, Node] = {}  # so that equal lengths and positions are one node

    def rule(node: Node, inputs: list[Node]) -> Node:
        old, node = node, node.with_inputs(inputs)
        if isinstance(node, ops.Loop):
            return _loop(node, facts)
        if isinstance(node, ops.Cond):
            return map_bodies(node, inputs, lambda x: _narrowed(x, facts.entering(node, x)))
        if isinstance(node, ops.Check):
            return inputs[0] if facts.decide(node.ok) else node
        if isinstance(node, ops.Windowed):
            return _window(node, facts)
        if node.has_results or node.shape:
            return node
        if node.op == "where" and (truth := facts.decide(inputs[0])) is not None:
            return inputs[2 - truth]
        if not isinstance(node, ops.Pointwise):
            return node
        if node.dtype == BOOL and (truth := old in promises or facts.decide(node)) is not None:
            return prim.constant(truth, BOOL)
        if node.dtype != INDEX:
            return node
        for each in (x for x in (*inputs, node) if x.dtype == INDEX):
            first.setdefault(form := facts.form(each), each)
        return first[form] if form.terms else prim.constant(form.offset, INDEX)

    return Graph(graph.params, rewrite(graph.outputs, rule))


def _window(node: ops.Windowed, facts: Facts) -> Node:
    """In a loop, a clamp that must stay becomes a node, which can leave an inner loop."""
    if node.is_inside:
        return node
    starts = []
    for start, last in zip(node.starts, ops.last_starts(node), strict=True):
        form = facts.form(start)
        fits = facts.holds(form) and facts.holds(form.times(-1).plus(last))
        starts.append(start if fits else prim.clamp(start, 0, last))
    return node.inside(starts) if facts.depth or tuple(starts) == node.starts else node


def narrowed(loop: ops.Loop, facts: Facts, promises: Sequence[Node] = ()) -> ops.Loop:
    body = _narrowed(loop.body, facts.entering(loop, loop.body), promises)
    return ops.Loop(loop.inputs, loop.types, body, loop.predicate, None)


def _loop(loop: ops.Loop, facts: Facts) -> Node:
    loop = narrowed(loop, facts)  # which brings out the checks of its inner loops
    if loop.predicate or loop.body.contains("effect"):
        return loop
    operands, promises = _checked_ahead(loop)
    return narrowed(loop, facts, promises).with_inputs(operands) if promises else loop


def _conjuncts(test: Node) -> Iterator[Node]:
    if test.op == "bitwise_and":
        for each in test.inputs:
            yield from _conjuncts(each)
    else:
        yield test


def _is_convex(ok: Node, counter: Node, varying: set[Node]) -> bool:
    """Whether it holds for all the counts between two for which it does.

    An index that is bounded on both sides cannot have wrapped on the way.
    """
    if ok.op == "bitwise_or" and len(sides := [x for x in ok.inputs if x in varying]) == 1:
        return _is_convex(sides[0], counter, varying)
    tests = [test for test in _conjuncts(ok) if test in varying]
    for test in tests:
        if test.op == "bitwise_or" and test is not ok and _is_convex(test, counter, varying):
            continue
        if test.op not in ("less_equal", "greater_equal") or test.inputs[0].dtype != INDEX:
            return False
        x, limit = test.inputs
        form = linear_form(x)
        is_affine = abs(form.pop(counter, 0)) < _SMALL and varying.isdisjoint(form)
        if (
            not is_affine
            or limit.op != "const"
            or abs(int(prim.constant_value(limit))) > 2 * _SMALL
        ):
            return False
    return True


def _checked_ahead(loop: ops.Loop) -> tuple[list[Node], list[Node]]:
    """Its operands after the checks that can be made now, and what those promise."""
    (counter, carries, _), count = loop.parts(loop.body.params), loop.count
    zero, varying = prim.constant(0, INDEX), {counter}
    opaque = set(carries)  # and all else that cannot be computed before the loop
    promises, checks = [], []
    for node in loop.body.nodes():
        is_pure = isinstance(node, ops.Pointwise | ops.Const | ops.Param)
        if not is_pure or not opaque.isdisjoint(node.inputs):
            opaque.add(node)
        if not varying.isdisjoint(node.inputs):
            varying.add(node)
        if isinstance(node, ops.Check) and node.ok not in opaque:
            if not _is_convex(node.ok, counter, varying):
                continue
            promises.append(node.ok)
            ends = zero, op("subtract", count, prim.constant(1, INDEX))
            test = Graph(loop.body.params, (node.ok,))
            holds = [test([end, *loop.inputs[1:]])[0] for end in ends]
            if node.ok in varying:
                holds.append(op("less_equal", count, prim.constant(2 * _SMALL, INDEX)))
            ok = functools.reduce(functools.partial(op, "bitwise_and"), holds)
            checks.append((op("bitwise_or", ok, op("less_equal", count, zero)), node.failure))
    operands, token = list(loop.inputs), loop.carried.stop - 1
    for ok, failure in checks:
        operands[0] = op("where", ok, operands[0], zero)
        operands[token] = prim.check(operands[token], ok, failure)
    return operands, promises
