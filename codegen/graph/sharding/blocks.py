"""Shards one body of a program: its checks, calls and control flow, and by `Rules` the rest."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.attributes import Failure
from codegen.graph.masking import dissolve
from codegen.graph.node import BOOL, Graph, Node, Type, nested_nodes, rewrite
from codegen.graph.optimise.control import carry_predicates
from codegen.graph.routine import Routine
from codegen.graph.sharding.layout import Layout, Layouts
from codegen.graph.sharding.listing import inside
from codegen.graph.sharding.messages import Builder, Mailbox, Request, union
from codegen.graph.sharding.rules import Rules
from codegen.graph.sharding.values import Local, Value, Values, held, parameters, replicated

Placed = Sequence[Layout | None]


@dataclass(frozen=True)
class SharedFailure(Failure):
    """Every rank raises it at the same point, so none is left waiting."""

    def exception(self) -> Exception:
        error = super().exception()
        error.is_on_every_rank = True  # type: ignore[attr-defined]
        return error


@dataclass(frozen=True)
class OnBlocks(Routine):
    """A function of blocks, which may differ from rank to rank. Only sharding can run it."""

    name = "function of each rank's block"
    stacks = False
    body: Graph
    operands: tuple[Layout | None, ...]
    results: tuple[Layout, ...]

    def run(self, xp: Any, *arrays: Any) -> Sequence[Any]:
        raise TypeError("A function of each rank's block needs a distributed array.")


def required_layouts(graph: Graph) -> Iterator[Layout]:
    for node in nested_nodes(graph.outputs):
        if isinstance(node, ops.Call) and isinstance(routine := node.routine, OnBlocks):
            yield from filter(None, (*routine.results, *routine.operands))


class _Outside:
    """Lets a body read values from around it. What it asks of them is sent once, out there."""

    def __init__(self, rank: int) -> None:
        self._rank = rank
        self.parts: list[Local] = []
        self.params: list[Node] = []

    def _entered(self, part: Local) -> Local:
        self.parts.append(part)
        self.params.append(prim.placeholder(part.node.type))
        return Local(self.params[-1])

    def value(self, outer: Value) -> Value:
        if outer.layout is None:
            return replicated(self._entered(outer.whole()), self._rank)
        type, layout, weight = outer.type, outer.layout, outer.weight
        return Value(type, layout, lambda *rows: self._entered(outer.part(*rows)), weight=weight)


class Block:
    def __init__(self, mailbox: Mailbox, layouts: Layouts, main_loop: Node | None) -> None:
        self._mailbox, self._layouts, self._rules = mailbox, layouts, Rules(mailbox, layouts)
        self._rank, self._main_loop = mailbox.transport.rank, main_loop

    def run(self, graph: Graph, params: Values) -> Values:
        return rewrite(graph.outputs, self._rule, dict(zip(graph.params, params, strict=True)))

    def _rule(self, node: Node, xs: list[Any]) -> Any:
        if isinstance(node, ops.Check):
            self._check(node, xs[1].whole())
            return xs[0]
        if isinstance(node, ops.Loop | ops.Cond):
            return self._loop(node, xs) if isinstance(node, ops.Loop) else self._cond(node, xs)
        if isinstance(node, ops.Map | ops.Invoking):
            return self._map(node, xs) if isinstance(node, ops.Map) else self._call(node, xs)
        return self._rules.apply(node, xs)

    def _held(self, node: Node, layouts: Placed, results: Sequence[Node], needs: int) -> Values:
        triples = zip(node.types, layouts, results, strict=False)
        return [held(type, at, Local(own, needs), self._mailbox) for type, at, own in triples]

    def _check(self, node: ops.Check, ok: Local) -> None:
        """The rank at fault says so, once all know that there is one."""
        failure = SharedFailure(node.failure.kind, node.failure.message, node.failure.origin)
        conditions = {failure: ok.node}
        if own := self._rules.own_parts.get(node.ok):
            places = f"On rank {self._rank}", "On another rank"
            named = (replace(failure, message=f"{x}: {failure.message}") for x in places)
            conditions = dict(zip(named, (own.node, ok.node), strict=True))

        def build(token: Node, operands: Sequence[Node]) -> list[Node]:
            for each, holds in zip(conditions, operands, strict=True):
                token = prim.check(token, holds, each)
            return [token]

        tests = list(conditions.values())
        request = Request("alone", ok.needs, tests, [], node.origin, label="check", build=build)
        self._mailbox.post(request)

    def _call(self, node: ops.Invoking, xs: Values) -> Values:
        routine, wholes, _ = node.invocation
        layout = self._rules.common(xs) if any(x.layout for x in xs) else None
        given: Placed = [None] * len(xs)
        placed: Placed = [None] * len(node.types)
        if isinstance(routine, OnBlocks):
            given, placed = routine.operands, routine.results
        elif layout and node.op == "call" and (leading := routine.leading_axes(wholes)):
            if layout.axis >= leading:  # it needs that axis whole, so another is split instead
                layout = layout.stretched(node.shape[0], axis=0)
            given, placed = [layout] * len(xs), [layout] * len(node.types)
        parts = list(map(Value.at, xs, given))
        operands, needs = [x.node for x in parts], union(x.needs for x in parts)
        pairs = zip(node.types, placed, strict=True)
        types = [at.block(x, self._rank) if at else x for x, at in pairs]
        results: Sequence[Node]
        if isinstance(routine, OnBlocks):
            results = routine.body(operands)
        elif not any(placed):
            results = prim.results(node.with_inputs(operands))
        elif any(type.size for type in types):
            results = prim.call(routine, operands, types)
        else:
            results = [prim.full(type.shape, 0, type.dtype) for type in types]
        return self._held(node, placed, results, needs)

    def _map(self, node: ops.Map, xs: Values) -> Values:
        """Each rank takes its own members, unless it is a member's arrays that are split."""
        body, mapped, count = node.body, node.mapped, node.count
        split = [x for x, is_mapped in zip(xs, mapped, strict=True) if is_mapped and x.layout]
        layout = self._rules.common(split) if split else None
        if any(x.layout for x in xs) and (layout is None or layout.axis):
            masked = prim.function(node.inputs, lambda xs: dissolve(body, xs, mapped, count))
            return self.run(carry_predicates(masked), xs)
        parts = [x.at(layout if flag else None) for x, flag in zip(xs, mapped, strict=True)]
        operands = [x.node for x in parts]
        if own := len(layout.spans[self._rank]) if layout else count:
            results = prim.map_members(own, operands, mapped, body)
        else:
            results = dissolve(body, operands, mapped, 0)
        return self._held(node, [layout] * len(results), results, union(x.needs for x in parts))

    def _inner(self) -> Block:
        return Block(Mailbox(self._mailbox.transport), self._layouts, self._main_loop)

    def _placed(self, old: Layout | None, value: Value) -> Layout | None:
        return old or (value.layout and self._layouts.usual(value.layout))

    def _loop(self, node: ops.Loop, xs: Values) -> Values:
        """A carry that starts the same on every rank is split if the body would split it."""
        body, predicate, end = node.body, node.predicate, node.carried.stop
        layouts: Placed = [None, *(self._placed(None, x) for x in xs[node.carried])]
        while True:
            inner, outside = self._inner(), _Outside(self._rank)
            own, params = parameters(body.params[:end], layouts, inner._mailbox)
            params += map(outside.value, xs[node.fixed])
            outputs = inner.run(body, params)
            settled = [None, *map(self._placed, layouts[1:], outputs)]
            if settled == layouts:
                break
            layouts = settled
        carries = [x.at(at).node for x, at in zip(outputs, layouts[1:], strict=True)]
        going = [x.whole().node for x in inner.run(predicate, params)] if predicate else []
        token = prim.placeholder(Type((), BOOL))
        carries = inner._mailbox.send(carries, token)
        every = [*own, token, *outside.params]
        graphs = Graph.closing(every, carries), Graph.closing(every, going) if going else None

        def build(token: Node, operands: Sequence[Node]) -> list[Node]:
            *results, token = prim.loop([*operands[:end], token, *operands[end:]], *graphs)
            return [token, *results]

        parts = [*map(Value.at, xs, layouts), *outside.parts]
        return self._nested(node, layouts[1:], parts, build, [inner])

    def _cond(self, node: Node, xs: Values) -> Values:
        outside, inners = _Outside(self._rank), [self._inner(), self._inner()]
        params = list(map(outside.value, xs[1:]))
        sides = [x.run(branch, params) for x, branch in zip(inners, node.bodies, strict=True)]
        layouts = [self._placed(self._placed(None, a), b) for a, b in zip(*sides, strict=True)]
        token = prim.placeholder(Type((), BOOL))
        blocks = [[x.node for x in map(Value.at, side, layouts)] for side in sides]
        sent = [x._mailbox.send(own, token) for x, own in zip(inners, blocks, strict=True)]
        graphs = [Graph.closing([token, *outside.params], outputs) for outputs in sent]

        def build(token: Node, operands: Sequence[Node]) -> list[Node]:
            *results, token = prim.cond(operands[0], [token, *operands[1:]], *graphs)
            return [token, *results]

        return self._nested(node, layouts, [xs[0].whole(), *outside.parts], build, inners)

    def _nested(
        self, node: Node, layouts: Placed, parts: list[Local], build: Builder, bodies: list[Block]
    ) -> Values:
        """One that communicates takes its turn among the messages."""
        operands, needs = [x.node for x in parts], union(x.needs for x in parts)
        _, *results = build(prim.constant(True, BOOL), operands)
        if any(each._mailbox.requests for each in bodies):
            messages = max((each._mailbox.messages for each in bodies), key=len)
            if node.op == "loop":
                messages = [inside(node, self._main_loop, each) for each in messages]
            results = prim.fresh(results)
            needs = self._mailbox.post(
                Request("alone", needs, operands, results, node.origin, build=build, inner=messages)
            )
        return self._held(node, layouts, results, needs)
