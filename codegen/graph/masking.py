"""Turns one member's graph into array code for all members at once.

Where members take different branches, or leave a loop at different times, all are computed and a
mask says which count. One outside the mask fails no check, has no effect and stores nothing.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from codegen.graph import batching, ops
from codegen.graph import primitives as prim
from codegen.graph.attributes import DeferredRule
from codegen.graph.batching import Flags, all_stacked, per_member, stacked
from codegen.graph.dependence import Dependence
from codegen.graph.expansions import expansion
from codegen.graph.node import BOOL, INDEX, Graph, Node, Nodes, Type, rewrite
from codegen.graph.primitives import elementwise as op
from codegen.graph.writes import is_only_written

CHEAP_BRANCH = 32  # nodes; a longer branch is skipped when no member takes it

Value = tuple[Node, bool]  # with whether it is a stack


def dissolve(
    graph: Graph, operands: Nodes, mapped: Flags, count: int, wanted: Flags | None = None
) -> list[Node]:
    """What `prim.map_members` gives, without a node for the map; or stacks only where `wanted`."""
    if not count:
        return [prim.full((0, *output.shape), 0, output.dtype) for output in graph.outputs]
    return _Batch(count, None, Dependence()).stacks(graph, operands, mapped, wanted)


@dataclass(frozen=True)
class _Batch:
    count: int
    mask: Node | None  # wherever it can matter, it holds for at least one member
    dependence: Dependence

    def apply(self, graph: Graph, operands: Nodes, mapped: Flags) -> Sequence[Value]:
        known = dict(zip(graph.params, zip(operands, mapped, strict=True), strict=True))
        return rewrite(graph.outputs, self._rule, known)

    def stacks(
        self, graph: Graph, operands: Nodes, mapped: Flags, wanted: Flags | None = None
    ) -> list[Node]:
        """The outputs, of which those that are `wanted` are stacks; by default, all."""
        values = self.apply(graph, operands, mapped)
        return self._conformed(values, wanted or [True] * len(values))

    def _conformed(self, values: Sequence[Value], wanted: Flags) -> list[Node]:
        pairs = zip(values, wanted, strict=True)
        return [stacked(x, is_stack or not want, self.count) for (x, is_stack), want in pairs]

    def _rule(self, node: Node, inputs: list[Any]) -> Value | list[Value]:
        xs, mapped = [x for x, _ in inputs], [flag for _, flag in inputs]
        if isinstance(node, ops.Check):
            return prim.check(xs[0], self._everywhere(*inputs[1]), node.failure), mapped[0]
        several = _SEVERAL.get(node.op)
        if not any(mapped):
            same = node.with_inputs(xs)
            return [(x, False) for x in prim.results(same)] if several else (same, False)
        if several:
            return several(self, node, xs, mapped)
        if isinstance(node, ops.Update):
            return batching.update(node, xs, mapped, self.count, self.mask), True
        if isinstance(node, ops.Scatter):
            return batching.scatter(node, xs, mapped, self.count, self.mask), True
        rule = batching.RULES.get(node.op)
        own = rule(node, xs, mapped, self.count) if rule else None
        return own or self.stacks(expansion(node), xs, mapped)[0], True

    def _everywhere(self, ok: Node, is_stack: bool) -> Node:
        if is_stack and self.mask is not None:
            ok = op("bitwise_or", ok, op("invert", self.mask))
        return prim.reduce("minimum", ok, [0] * is_stack)

    def _within(self, condition: Node) -> Node:
        return condition if self.mask is None else op("bitwise_and", self.mask, condition)

    def _passed(self, operands: Nodes) -> list[Node]:
        return [*operands] if self.mask is None else [*operands, self.mask]

    def _body(self, graph: Graph, operands: Nodes, mapped: Flags, wanted: Flags) -> Graph:
        """Its parameters are like `operands`, and then the mask if there is one."""
        params = prim.fresh(self._passed(operands))
        inner = self if self.mask is None else replace(self, mask=params[-1])
        return Graph.closing(params, inner.stacks(graph, params[: len(operands)], mapped, wanted))

    def _guarded(self, graph: Graph, operands: Nodes, mapped: Flags) -> list[Node]:
        """Like `stacks`, for a mask that may hold for no member."""
        nodes = graph.nodes()
        may_fail = any(each.op in _SEVERAL or each.op == "check" for each in nodes)
        if self.mask is None or (len(nodes) <= CHEAP_BRANCH and not may_fail):
            return self.stacks(graph, operands, mapped)
        taken = self._body(graph, operands, mapped, [True] * len(graph.outputs))
        skipped = Graph(taken.params, tuple(prim.empty(output.type) for output in taken.outputs))
        return prim.cond(_any(self.mask), self._passed(operands), taken, skipped)

    def cond(self, node: Node, xs: Nodes, mapped: Flags) -> list[Value]:
        if not mapped[0]:
            wanted = self.dependence.results(node, mapped)
            branches = (self._body(each, xs[1:], mapped[1:], wanted) for each in node.bodies)
            return list(zip(prim.cond(xs[0], self._passed(xs[1:]), *branches), wanted, strict=True))
        sides = (
            replace(self, mask=self._within(condition))._guarded(branch, xs[1:], mapped[1:])
            for condition, branch in zip((xs[0], op("invert", xs[0])), node.bodies, strict=True)
        )
        return [(_select(xs[0], yes, no), True) for yes, no in zip(*sides, strict=True)]

    def loop(self, node: ops.Loop, xs: Nodes, mapped: Flags) -> list[Value]:
        body, predicate, own, fixed = node.body, node.predicate, node.carried, node.fixed
        wanted = self.dependence.results(node, mapped)
        carries = self._conformed(list(zip(xs[own], mapped[own], strict=True)), wanted)
        flags = [False, *wanted, *mapped[fixed]]
        if self.dependence.diverges(node, mapped):
            limit = stacked(xs[0], mapped[0], self.count)
            return [(x, True) for x in self._divergent(node, limit, [*carries, *xs[fixed]], flags)]
        operands = [xs[0], *carries, *xs[fixed]]
        test = predicate and self._body(predicate, operands, flags, [False])
        final = prim.loop(self._passed(operands), self._body(body, operands, flags, wanted), test)
        return list(zip(final, wanted, strict=True))

    def _divergent(self, node: ops.Loop, limit: Node, operands: Nodes, flags: Flags) -> list[Node]:
        """Goes on until the slowest member ends. The mask is the first carry."""
        body, predicate, count = node.body, node.predicate, len(node.types)

        def going(batch: _Batch, limit: Node, arguments: Nodes) -> Node:
            mask = batch._within(op("less", prim.broadcast(arguments[0], limit.shape), limit))
            if predicate is None:
                return mask
            (holds,) = replace(self, mask=mask)._guarded(predicate, arguments, flags)
            return op("bitwise_and", mask, holds)

        zero = prim.constant(0, INDEX)
        outer = [prim.constant(prim.UNBOUNDED, INDEX), going(self, limit, [zero, *operands])]
        outer += *operands, limit
        counter, mask, *inner, bound = params = prim.fresh(outer)
        batch = replace(self, mask=mask)
        stepped = batch.stacks(body, [counter, *inner], flags)
        carries = [  # a write leaves members outside the mask alone already
            new if is_only_written(node, k, through_branches=False) else _select(mask, new, old)
            for k, (new, old) in enumerate(zip(stepped, inner, strict=False))
        ]
        following = op("add", counter, prim.constant(1, INDEX))
        outputs = [going(batch, bound, [following, *carries, *inner[count:]]), *carries]
        graphs = Graph.closing(params, outputs), Graph.closing(params, [_any(mask)])
        return prim.loop(outer, *graphs)[1:]

    def map(self, node: ops.Map, xs: Nodes, mapped: Flags) -> list[Value]:
        """The members of members become one stack."""
        body, inner, count, operands = node.body, node.mapped, node.count, []
        if self.mask is not None or not count:
            flat = prim.function(node.inputs, lambda xs: dissolve(body, xs, inner, count))
            return list(self.apply(flat, xs, mapped))
        for x, param, by_outer, by_inner in zip(xs, body.params, mapped, inner, strict=True):
            if by_outer or by_inner:
                lengths = self.count if by_outer else 1, count if by_inner else 1
                x = prim.reshape(x, (*lengths, *param.shape))
                x = prim.broadcast(x, (self.count, count, *param.shape))
                x = prim.reshape(x, (self.count * count, *param.shape))
            operands.append(x)
        either = [a or b for a, b in zip(mapped, inner, strict=True)]
        results = prim.map_members(self.count * count, operands, either, body)
        values = [prim.reshape(x, (self.count, count, *x.shape[1:])) for x in results]
        # What no outer member changes must stay shared, as a loop around this may count on.
        flags = self.dependence.results(node, mapped)
        return [(x if flag else _row(x, 0), flag) for x, flag in zip(values, flags, strict=True)]

    def custom(self, node: ops.Custom, xs: Nodes, mapped: Flags) -> list[Value]:
        """Every operand that gets a cotangent becomes a stack, whose transpose then sums them."""
        primal, backward = node.primal, node.backward
        shares = len(backward.outputs) if isinstance(backward, Graph) else backward.shares
        flags = [flag or k < shares for k, flag in enumerate(mapped)]
        operands = self._conformed(list(zip(xs, mapped, strict=True)), flags)
        params = prim.fresh(operands)
        outputs = replace(self, mask=None).stacks(primal, params, flags)
        types = tuple(x.type for x in (*params, *outputs, *outputs))
        rule = _StackedRule(backward, shares, types, (*flags, *[True] * 2 * len(outputs)))
        return [(x, True) for x in prim.custom(operands, Graph.closing(params, outputs), rule)]

    def call(self, node: ops.Invoking, xs: Nodes, mapped: Flags) -> list[Value]:
        routine = node.routine
        if node.op == "effect" or not routine.stacks:
            return self._one_by_one(node, xs, mapped)
        types = [Type((self.count, *type.shape), type.dtype) for type in node.types]
        results = routine.batched(xs, mapped)
        results = results or prim.call(routine, all_stacked(xs, mapped, self.count), types)
        return [(x, True) for x in results]

    def _one_by_one(self, node: Node, xs: Nodes, mapped: Flags) -> list[Value]:
        stacks = [prim.full((self.count, *type.shape), 0, type.dtype) for type in node.types]
        mask = prim.full((self.count,), True, BOOL) if self.mask is None else self.mask
        operands = [prim.constant(self.count, INDEX), *stacks, *xs, mask]
        counter, *own, inner_mask = params = prim.fresh(operands)
        given = zip(own[len(stacks) :], mapped, strict=True)
        arguments = [_row(x, counter) if flag else x for x, flag in given]
        called = prim.function(arguments, lambda xs: prim.results(node.with_inputs(xs)))
        skipped = Graph(called.params, tuple(prim.full(t.shape, 0, t.dtype) for t in node.types))
        active = prim.constant(True, BOOL) if self.mask is None else _row(inner_mask, counter)
        values = prim.cond(active, arguments, called, skipped)
        outputs = [prim.with_row(x, counter, value) for x, value in zip(own, values, strict=False)]
        return [(x, True) for x in prim.loop(operands, Graph.closing(params, outputs))]


@dataclass(frozen=True)
class _StackedRule:
    """A backward rule for all members at once."""

    member: Graph | DeferredRule
    shares: int
    types: tuple[Type, ...]
    mapped: tuple[bool, ...]

    def graph(self, wanted: tuple[bool, ...]) -> Graph:
        params, count = [prim.placeholder(type) for type in self.types], self.types[-1].shape[0]
        rule = prim.backward_rule(self.member, wanted)
        return Graph.closing(params, dissolve(rule, params, self.mapped, count))


_SEVERAL: dict[str, Callable[[_Batch, Any, Nodes, Flags], list[Value]]] = {
    "cond": _Batch.cond,
    "loop": _Batch.loop,
    "map": _Batch.map,
    "custom": _Batch.custom,
    "call": _Batch.call,
    "effect": _Batch.call,
}


def _row(x: Node, position: Node | int) -> Node:
    return prim.row(x, prim.constant(position, INDEX) if isinstance(position, int) else position)


def _any(mask: Node) -> Node:
    return prim.reduce("maximum", mask, [0])


def _select(mask: Node, yes: Node, no: Node) -> Node:
    return op("where", per_member(mask, yes.shape), yes, no)
