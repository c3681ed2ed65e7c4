"""Bounds integer scalars by intervals, and removes the checks, wraps and clamps they disprove.

In a loop of scalar work, a check of an index that is affine in the counter is made once before the
loop, for the first and the last iteration. If it fails the loop has no iterations, so what it
promises holds in the body wherever the failure is raised.
"""

import functools
import itertools
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import BOOL, INDEX, Graph, Node, map_bodies, rewrite
from codegen.graph.primitives import elementwise as op

_SMALL = 2**31  # strides and lengths below this cannot overflow each other
_MOST_TRIPS = 2**62  # which no loop lives to see


class Range(NamedTuple):
    low: int
    high: int


_ANY = Range(-(2**63), 2**63 - 1)
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "minimum": min,
    "maximum": max,
}
_ORDER = {"less": operator.lt, "less_equal": operator.le}
_ORDER |= {"greater": operator.gt, "greater_equal": operator.ge}


def linear_form(node: Node, depth: int = 8) -> Counter[Node | None]:
    """An integer as a sum of multiples of nodes, with its constant term under None."""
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


def _range(node: Node, known: Mapping[Node, Range]) -> Range:
    """Of an index or a truth value. Each operation here has its extremes at the corners."""
    given = [known.get(x) for x in node.inputs]
    unknown = Range(0, 1) if node.dtype == BOOL else _ANY
    if node.op == "const":
        return Range(*[int(prim.constant_value(node))] * 2)
    if node.op == "check":
        return given[0] or unknown
    if not given or len(spans := [*filter(None, given)]) < len(given):
        return unknown
    if node.op == "where":
        return _chosen(node, *spans)
    if node.op == "remainder" and spans[1].low > 0:
        return Range(0, spans[1].high - 1)
    logic = {"bitwise_and": min, "bitwise_or": max} if node.dtype == BOOL else _ARITHMETIC
    if function := _ORDER.get(node.op) or logic.get(node.op):
        corners = [int(function(*pair)) for pair in itertools.product(*spans)]
        low, high = min(corners), max(corners)
        return Range(low, high) if _ANY.low <= low and high <= _ANY.high else unknown
    return unknown


def _chosen(node: Node, test: Range, yes: Range, no: Range) -> Range:
    if test.low == test.high:
        return yes if test.low else no
    condition, wrapped, x = node.inputs
    is_wrap = condition.op == "less" and condition.inputs == (x, prim.constant(0, INDEX))
    is_shift = wrapped.op == "add" and wrapped.inputs[0] is x and wrapped.inputs[1].op == "const"
    if is_wrap and is_shift:
        length = int(prim.constant_value(wrapped.inputs[1]))
        if length >= 0:
            yes, no = Range(no.low + length, length - 1), Range(0, no.high)
    return Range(min(yes.low, no.low), max(yes.high, no.high))


def apply_ranges(graph: Graph) -> Graph:
    return _narrowed(graph, {}, in_nest=False) if graph.contains("loop") else graph


def _narrowed(graph: Graph, given: Mapping[Node, Range], in_nest: bool) -> Graph:
    known = dict(given)

    def passed(node: Node, body: Graph) -> dict[Node, Range]:
        pairs = zip(body.params[::-1], node.inputs[::-1], strict=False)
        return {param: known[x] for param, x in pairs if x in known}

    def rule(node: Node, inputs: list[Node]) -> Node:
        if isinstance(node, ops.Loop):
            fixed = set(node.body.params[node.fixed])
            facts = {x: span for x, span in passed(node, node.body).items() if x in fixed}
            last = min(known[node.count].high, _MOST_TRIPS) - 1
            facts[node.body.params[0]] = Range(0, max(last, 0))
            return _loop(node.with_inputs(inputs), facts)
        if node.bodies:
            return map_bodies(node, inputs, lambda x: _narrowed(x, passed(node, x), in_nest))
        if not node.has_results and not node.shape and node.dtype in (INDEX, BOOL):
            own, promised = _range(node, known), given.get(node, _ANY)
            known[node] = Range(max(own.low, promised.low), min(own.high, promised.high))
        if isinstance(node, ops.Check) and known[node.ok].low:
            return inputs[0]
        if node.op == "where" and (test := known.get(node.inputs[0])) and test.low == test.high:
            return inputs[2 - test.low]
        if isinstance(node, ops.Windowed):
            return _window(node.with_inputs(inputs), [known[x] for x in node.starts], in_nest)
        return node.with_inputs(inputs)

    return Graph(graph.params, rewrite(graph.outputs, rule))


def _window(node: ops.Windowed, spans: Sequence[Range], in_nest: bool) -> Node:
    """In a nest, a clamp that must stay becomes a node, which can leave the inner loop."""
    lasts = ops.last_starts(node)
    fits = [span.low >= 0 and span.high <= last for span, last in zip(spans, lasts, strict=True)]
    if not (in_nest or all(fits)):
        return node
    triples = zip(node.starts, lasts, fits, strict=True)
    return node.inside([x if fit else prim.clamp(x, 0, last) for x, last, fit in triples])


def _loop(loop: ops.Loop, facts: dict[Node, Range]) -> Node:
    count, is_nest = loop.count, _is_scalar(loop.body)
    if is_nest and loop.predicate is None:
        count, promises = _checked_ahead(loop, facts)
        facts |= promises
    body = _narrowed(loop.body, facts, is_nest)
    return ops.Loop((count, *loop.inputs[1:]), loop.types, body, loop.predicate)


def _is_scalar(body: Graph) -> bool:
    """Whether it does only scalar work, and nothing whose order could be seen from outside."""

    def is_scalar(node: Node) -> bool:
        if node.has_results:
            return node.op in ("loop", "cond") and all(map(_is_scalar, node.bodies))
        touched = node.window if isinstance(node, ops.Update) else node
        is_element = touched.size == 1 and node.op in (*ops.VIEWS, "update")
        is_plain = all(x.size == 1 for x in (node, *node.inputs))
        return is_element or is_plain or node.op in ("param", "result")

    return all(map(is_scalar, body.nodes()))


def _conjuncts(test: Node) -> Iterator[Node]:
    if test.op == "bitwise_and":
        yield from itertools.chain.from_iterable(map(_conjuncts, test.inputs))
    else:
        yield test


def _bounded(ok: Node, counter: Node, varying: set[Node]) -> dict[Node, Range] | None:
    """The varying indices that `ok` compares, with their bounds, if it is monotone in `counter`."""
    tests = [test for test in _conjuncts(ok) if test in varying]
    spans = {x: _ANY for test in tests for x in test.inputs if x in varying}
    for test in tests:
        if test.op not in ("less_equal", "greater_equal") or test.inputs[0].dtype != INDEX:
            return None
        if (x := test.inputs[0]) in spans and test.inputs[1].op == "const":
            side = "high" if test.op == "less_equal" else "low"
            spans[x] = spans[x]._replace(**{side: int(prim.constant_value(test.inputs[1]))})
    for x, span in spans.items():
        form = linear_form(x)
        is_affine = 0 < abs(form.pop(counter, 0)) < _SMALL and varying.isdisjoint(form)
        if not is_affine or max(map(abs, span)) >= _SMALL:
            return None
    return spans


def _checked_ahead(loop: ops.Loop, facts: Mapping[Node, Range]) -> tuple[Node, dict[Node, Range]]:
    """The count that is left after the checks that can be made now, and what they promise."""
    (counter, carries, _), count = loop.parts(loop.body.params), loop.count
    zero, known, varying = prim.constant(0, INDEX), dict(facts), {counter}
    opaque = set(carries)  # and all else that cannot be computed before the loop
    promises: dict[Node, Range] = {}
    checks = []
    for node in loop.body.nodes():
        if not node.has_results and not node.shape and node.dtype in (INDEX, BOOL):
            known.setdefault(node, _range(node, known))
        is_pure = isinstance(node, ops.Pointwise | ops.Const | ops.Param)
        if not is_pure or not opaque.isdisjoint(node.inputs):
            opaque.add(node)
        if not varying.isdisjoint(node.inputs):
            varying.add(node)
        if isinstance(node, ops.Check) and node.ok not in opaque and not known[node.ok].low:
            if (spans := _bounded(node.ok, counter, varying)) is None:
                continue
            promises |= spans | {node.ok: Range(1, 1)}
            ends = zero, op("subtract", count, prim.constant(1, INDEX))
            test = Graph(loop.body.params, (node.ok,))
            holds = [test([end, *loop.inputs[1:]])[0] for end in ends]
            holds += [op("less_equal", count, prim.constant(2 * _SMALL, INDEX))] * bool(spans)
            ok = functools.reduce(functools.partial(op, "bitwise_and"), holds)
            checks.append((op("bitwise_or", ok, op("less_equal", count, zero)), node.failure))
    for ok, failure in checks:
        count = prim.check(op("where", ok, count, zero), ok, failure)
    return count, promises
