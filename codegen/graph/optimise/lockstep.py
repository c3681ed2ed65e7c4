"""Turns the body of a loop into array code for many of its iterations at once, one in each *lane*.

The iterations must be independent, so all lanes can write into one array. An index that steps with
the lanes stays affine, and what it reads is a window and no gather.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from codegen.graph import batching, ops, regions
from codegen.graph import primitives as prim
from codegen.graph.expansions import EXPANSIONS, expansion
from codegen.graph.node import BOOL, INDEX, Graph, Node, Nodes, inheriting, rewrite, toposort
from codegen.graph.optimise.affine import Facts
from codegen.graph.optimise.simplify import simplified
from codegen.graph.primitives import elementwise as op
from codegen.graph.regions import ZERO, Line, Region
from codegen.graph.resolve import replaced
from codegen.graph.writes import written_from

MOST_UNCHECKED = 1 << 24  # iterations that may pass before a failure is raised


class Unfit(Exception):
    """The lanes cannot do this together."""


class Kind(enum.IntEnum):
    SAME = 0  # in every lane
    SHARED = 1  # one array, or the token, that all lanes change
    STEPPING = 2  # the node is the first lane's index
    STACK = 3


class Value(NamedTuple):
    node: Node
    kind: Kind = Kind.SAME
    step: int = 0

    @property
    def varies(self) -> bool:
        return self.kind >= Kind.STEPPING


def closed(own: Nodes, outer: Nodes, outputs: Sequence[Nodes]) -> tuple[list[Graph], list[Node]]:
    """Bodies with the parameters `own`, and then those of `outer` that they need; and these."""
    given = {x for x in outer if x.op != "const"}
    needed = toposort([x for each in outputs for x in each], given.__contains__)
    operands = [x for x in needed if x in given]
    return [Graph.closing([*own, *operands], each) for each in outputs], operands


@dataclass(frozen=True)
class Lanes:
    count: int
    length: Node | None  # how many are in use, if not all; never none
    facts: Facts | None  # of the body that is being turned, which hold in every lane in use
    mask: Node | None = None

    @property
    def _lengths(self) -> dict[int, Node]:
        return {0: self.length} if self.length else {}

    def stack(self, value: Value) -> Node:
        if value.kind == Kind.STEPPING:
            steps = op(
                "multiply", prim.iota(self.count), prim.full((self.count,), value.step, INDEX)
            )
            return op("add", prim.broadcast(value.node, steps.shape), steps)
        return batching.stacked(value.node, value.varies, self.count)

    def folded(self, fold: str, stack: Node) -> Node:
        """Over the lanes in use."""
        return prim.reduce(
            fold, prim.limited(stack, self._lengths, prim.identity(fold, stack.dtype)), [0]
        )

    def _stored(self, value: Value, kind: Kind = Kind.STACK) -> Node:
        """As it enters or leaves a body. A stack then has its lanes last, side by side."""
        if kind != Kind.STACK:
            return value.node
        x = _turned(self.stack(value), 0, -1)
        is_table = x.is_write or x.op in ("result", "input", "empty")
        return (
            x if is_table or not self.length else prim.limited(x, {len(x.shape) - 1: self.length})
        )

    def apply(self, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
        done: dict[Node, Value] = dict(zip(graph.params, arguments, strict=True))
        several: dict[Node, list[Value]] = {}

        def get(root: Node) -> Value:
            for node in toposort([root], lambda x: x in done or x in several):
                if node in done or node in several:
                    continue
                with inheriting(node.origin):
                    if isinstance(node, ops.Result):
                        done[node] = several[node.maker][node.position]
                    elif node.has_results:
                        several[node] = self._control(node, [done[x] for x in node.inputs])
                    else:
                        done[node] = self._rule(node, [done[x] for x in node.inputs], get)
            return done[root]

        return list(map(get, graph.outputs))

    def _rule(self, node: Node, given: list[Value], get: Getter) -> Value:
        if isinstance(node, ops.Check):
            return self._check(node, *given)
        is_shared = node.is_write and given[0].kind == Kind.SHARED
        is_indexed = isinstance(node, ops.Windowed | ops.Gather | ops.Scatter)
        if not (any(x.varies for x in given) or is_shared or (is_indexed and self.mask)):
            return Value(node.with_inputs([x.node for x in given]))
        if isinstance(node, ops.Inside) and any(get(x).varies for x in node.lengths):
            raise Unfit
        if stepping := _stepping(node, given):
            return stepping
        if is_indexed and (regular := self._regular(node, given, get)):
            return regular
        if isinstance(node, ops.Windowed):  # its promise, if any, is not for every lane
            node = node.inside(node.starts, False)
        elif is_indexed and any(type(x) is ops.Lattice for x in node.inputs):
            raise Unfit
        if is_shared:
            return Value(self._scattered(node, given), Kind.SHARED)
        return self._batched(node, given)

    def _batched(self, node: Node, given: list[Value]) -> Value:
        xs, flags = (
            [self.stack(x) if x.varies else x.node for x in given],
            [x.varies for x in given],
        )
        if not any(flags):
            return Value(node.with_inputs(xs))
        if isinstance(node, ops.Update):
            return Value(batching.update(node, xs, flags, self.count), Kind.STACK)
        if isinstance(node, ops.Scatter):
            return Value(batching.scatter(node, xs, flags, self.count), Kind.STACK)
        if (rule := batching.RULES.get(node.op)) and (own := rule(node, xs, flags, self.count)):
            return Value(own, Kind.STACK)
        if node.op not in EXPANSIONS:
            raise Unfit
        return self.apply(expansion(node), given)[0]

    def _check(self, node: ops.Check, token: Value, ok: Value) -> Value:
        holds = ok.node
        if ok.varies or self.mask:
            each = op("bitwise_or", self.stack(ok), op("invert", self.mask)) if self.mask else holds
            holds = self.folded("minimum", each)
        return Value(prim.check(token.node, holds, node.failure), Kind.SHARED)

    def _is_inside(self, region: Region) -> bool:
        """Also in the lanes outside the mask."""
        if (facts := self.facts) is None:
            return False
        ends = facts.copy()
        sizes = zip(ends.positions(region), region.array.shape, strict=True)
        return all(ends.holds(at) and ends.holds(at.times(-1).plus(n - 1)) for at, n in sizes)

    def _regular(self, node: Node, given: list[Value], get: Getter) -> Value | None:
        if not (region := regions.region_of(node)) or (self.mask and not self._is_inside(region)):
            return None
        array, starts = given[0], [get(line.start) for line in region.lines]
        if any(start.kind == Kind.STACK for start in starts):
            return None
        if not any(x.varies for x in given) and not (node.is_write and array.kind == Kind.SHARED):
            return Value(node.with_inputs([x.node for x in given]))
        lines = [
            Line(x.node, (x.step, *line.steps))
            for x, line in zip(starts, region.lines, strict=True)
        ]
        is_private = array.varies or (node.is_write and array.kind == Kind.SAME)
        lengths = {k + 1: get(n).node for k, n in region.lengths.items()}
        lengths |= self._lengths if lengths or any(x.varies for x in starts) else {}
        lines += [Line(ZERO, (1, *[0] * len(region.box)))] * is_private
        source = _turned(self.stack(array), 0, -1) if is_private else array.node
        wide = Region(source, tuple(lines), (self.count, *region.box), lengths)
        if not wide.fits() or (node.is_write and not wide.is_unique):
            return None
        if not node.is_write:
            return Value(wide.read(), Kind.STACK)
        values = self.stack(given[1])
        if isinstance(node, ops.Scatter) and node.fold:
            values = op(node.fold, wide.read(), values)
        if self.mask and not is_private:
            values = op("where", batching.per_member(self.mask, values.shape), values, wide.read())
        return _loaded(wide.write(values), Kind.STACK if is_private else Kind.SHARED)

    def _scattered(self, node: Node, given: list[Value]) -> Node:
        array, values, *places = given[0].node, *map(self.stack, given[1:])
        if isinstance(node, ops.Update):
            axes, fold, is_unique = list(range(len(node.shape))), None, True
            indices = list(batching.window(node, node.window, places, node.steps, axes))
        else:
            scatter = ops.narrowed(node, ops.Scatter)
            axes, fold, is_unique, indices = (
                [*scatter.axes],
                scatter.fold,
                scatter.is_unique,
                places,
            )
        first = indices[0]
        if self.mask:
            nowhere = prim.full(first.shape, -1, first.dtype)
            first = op("where", batching.per_member(self.mask, first.shape), first, nowhere)
        indices[0] = prim.limited(first, self._lengths, -1)
        return prim.scatter(array, axes, indices, values, fold, is_unique)

    def _entering(self, node: Node, body: Graph, knows_side: bool = True) -> Lanes:
        return replace(self, facts=self.facts and self.facts.entering(node, body, knows_side))

    def _outer(self, given: Sequence[Value]) -> list[Node]:
        nodes = (_turned(x.node, 0, -1) if x.kind == Kind.STACK else x.node for x in given)
        return [*nodes, *filter(None, (self.length, self.mask))]

    def _control(self, node: Node, given: list[Value]) -> list[Value]:
        if isinstance(node, ops.Cond) and given[0].varies:
            return self._both_sides(node, given)
        # Stand-ins keep a body from seeing through a value to what it was made of.
        stacks = {k: self._stored(x, x.kind) for k, x in enumerate(given) if x.node.shape}
        own = {k: prim.placeholder(x.type) for k, x in stacks.items()}
        given = [_loaded(own[k], x.kind) if k in own else x for k, x in enumerate(given)]
        if not isinstance(node, ops.Loop | ops.Cond):
            raise Unfit
        values = (
            self._loop(node, given) if isinstance(node, ops.Loop) else self._one_side(node, given)
        )
        known = {x: x for x in self._outer(given)} | {own[k]: x for k, x in stacks.items()}
        nodes = rewrite([x.node for x in values], known=known)
        return [value._replace(node=x) for value, x in zip(values, nodes, strict=True)]

    def _one_side(self, node: ops.Cond, given: list[Value]) -> list[Value]:
        sides = [self._entering(node, x).apply(x, given[1:]) for x in node.bodies]
        kinds = [_joined(*pair) for pair in zip(*sides, strict=True)]
        outputs = [list(map(self._stored, side, kinds)) for side in sides]
        bodies, operands = closed([], self._outer(given), outputs)
        return list(map(_loaded, prim.cond(given[0].node, operands, *bodies), kinds))

    def _both_sides(self, node: ops.Cond, given: list[Value]) -> list[Value]:
        """The second side goes on with the shared arrays that the first has left."""
        test, operands, sides, sources = given[0].node, given[1:], [], []
        for holds, body in (test, node.if_true), (op("invert", test), node.if_false):
            mask = op("bitwise_and", self.mask, holds) if self.mask else holds
            sides.append(
                replace(self._entering(node, body, False), mask=mask).apply(body, operands)
            )
            sources.append(_sources(body, sides[-1], operands))
            for k, source in sources[-1].items():
                operands[source] = sides[-1][k]
        if sources[0] != sources[1]:
            raise Unfit
        return [
            self._chosen(test, yes, no) if yes.kind != Kind.SHARED else no
            for yes, no in zip(*sides, strict=True)
        ]

    def _chosen(self, test: Node, yes: Value, no: Value) -> Value:
        if _joined(yes, no) == Kind.SHARED or yes == no:
            return yes
        a, b = self.stack(yes), self.stack(no)
        return Value(op("where", batching.per_member(test, a.shape), a, b), Kind.STACK)

    def _loop(self, node: ops.Loop, given: list[Value]) -> list[Value]:
        count, firsts, fixed = node.parts(given)
        kinds, (test,) = (
            [_joined(x, x) for x in firsts],
            node.predicate.outputs if node.predicate else [None],
        )
        position = test.position if isinstance(test, ops.Param) else None
        if test and position is None:
            raise Unfit
        while True:
            initial = list(map(self._stored, firsts, kinds))
            counter, *carries = prim.fresh([ZERO, *initial])
            params = [Value(counter), *map(_loaded, carries, kinds), *fixed]
            diverges = count.varies or (position is not None and params[position].varies)
            mask = prim.placeholder(prim.full((self.count,), True, BOOL).type)
            inner = (
                replace(self, facts=None, mask=mask)
                if diverges
                else self._entering(node, node.body)
            )
            outputs = inner.apply(node.body, params)
            wider = [_joined(a, b) for a, b in zip(params[node.carried], outputs, strict=True)]
            wider = [Kind.STACK if diverges and x == Kind.SAME else x for x in wider]
            if wider == kinds:
                break
            kinds = wider
        news, limit = list(map(self._stored, outputs, kinds)), count.node
        if not diverges:
            if self.mask:  # what no lane enters might never end
                limit = op("where", self.folded("maximum", self.mask), limit, ZERO)
            tests = [[params[position].node]] if position is not None else []
            bodies, operands = closed([counter, *carries], self._outer(given), [news, *tests])
            return list(map(_loaded, prim.loop([limit, *initial, *operands], *bodies), kinds))

        if any(k + 1 != x for k, x in _sources(node.body, outputs, params).items()):
            raise Unfit

        def going(before: Node | None, number: Node, values: Sequence[Value]) -> list[Node]:
            active = op("less", prim.broadcast(number, mask.shape), self.stack(count))
            for each in before, None if position is None else self.stack(values[position]):
                active = op("bitwise_and", active, each) if each else active
            return [self._stored(Value(active, Kind.STACK)), self.folded("maximum", active)]

        pairs = zip(outputs, params[node.carried], strict=True)
        held = [self._chosen(mask, new, old) for new, old in pairs]
        news = list(map(self._stored, held, kinds))
        news += going(mask, regions.plus(counter, 1), [count, *held, *fixed])
        initial += going(self.mask, ZERO, given)
        own = [counter, *carries, mask, goes := prim.placeholder(initial[-1].type)]
        bodies, operands = closed(own, self._outer(given), [news, [goes]])
        forever = prim.constant(prim.UNBOUNDED, INDEX)
        return list(map(_loaded, prim.loop([forever, *initial, *operands], *bodies), kinds))


Getter = Callable[[Node], Value]


def _turned(x: Node, source: int, destination: int) -> Node:
    turned = prim.move_axis(x, source % len(x.shape), destination % len(x.shape))
    return simplified(turned) if turned.op == "transpose" else turned


def _loaded(x: Node, kind: Kind) -> Value:
    return Value(_turned(x, -1, 0) if kind == Kind.STACK else x, kind)


def _sources(body: Graph, results: Sequence[Value], operands: Sequence[Value]) -> dict[int, int]:
    """For each shared result, the parameter of which it is the only later version."""
    tokens = [k for k, x in enumerate(operands) if x.kind == Kind.SHARED and not x.node.shape]
    sources: dict[int, int] = {}
    for k in (k for k, x in enumerate(results) if x.kind == Kind.SHARED):
        output = body.outputs[k]
        source = written_from(output) if output.shape else body.params[tokens[0]]
        if not isinstance(source, ops.Param) or source.position in sources.values():
            raise Unfit
        sources[k] = source.position
    return sources


def _joined(a: Value, b: Value) -> Kind:
    if (a.kind == Kind.SHARED) != (b.kind == Kind.SHARED):
        raise Unfit
    return Kind.STACK if a.varies or b.varies else a.kind


def _stepping(node: Node, given: Sequence[Value]) -> Value | None:
    if node.type != ((), INDEX) or any(x.kind == Kind.STACK for x in given):
        return None
    steps = [x.step for x in given]
    if node.op in ("add", "subtract", "negative"):
        step = sum(steps[:-1]) + steps[-1] * (1 if node.op == "add" else -1)
    elif node.op == "multiply" and (
        known := [x for x in given if x.node.op == "const" and not x.step]
    ):
        step = sum(steps) * int(prim.constant_value(known[0].node))
    else:
        return None
    if abs(step) >= 2**31:
        return None
    return Value(
        node.with_inputs([x.node for x in given]), Kind.STEPPING if step else Kind.SAME, step
    )


def may_hide_a_failure(body: Graph, repeats: bool = False, has_later_checks: bool = False) -> bool:
    """Whether a lane that is going to fail may wait for a later one, which need not ever end."""
    checks = {
        x for x in body.nodes() if x.op == "check" or any(b.contains("check") for b in x.bodies)
    }
    for node in (x for x in body.nodes() if x.bodies):
        is_followed = has_later_checks or bool(
            checks - {*([node] if repeats else toposort([node]))}
        )
        is_loop = isinstance(node, ops.Loop)
        if is_followed and isinstance(node, ops.Loop) and node.predicate and not _is_short(node):
            return True
        if any(may_hide_a_failure(x, repeats or is_loop, is_followed) for x in node.bodies):
            return True
    return False


def _is_short(loop: ops.Loop) -> bool:
    return loop.count.op == "const" and prim.constant_value(loop.count) <= MOST_UNCHECKED


def with_checks_after(graph: Graph) -> Graph:
    """An innermost loop that ends soon only notes which check failed, and that is raised after it.

    So its lanes need not confer in every iteration.
    """

    def deferred(loop: ops.Loop) -> Nodes | None:
        checks = [x for x in loop.body.nodes() if isinstance(x, ops.Check)]
        is_innermost = not any(x.has_results for x in loop.body.nodes())
        if not (checks and is_innermost and _is_short(loop)) or loop.predicate:
            return None
        last = loop.body.outputs.index(checks[-1])
        operands = [ZERO if k == 1 + last else x for k, x in enumerate(loop.inputs)]
        params, numbers = (
            prim.fresh(operands),
            [regions.plus(ZERO, k + 1) for k in range(len(checks))],
        )
        given = [prim.constant(True, BOOL) if k == 1 + last else x for k, x in enumerate(params)]
        made = Graph(loop.body.params, (*loop.body.outputs, *(x.ok for x in checks)))(given)
        outputs, oks = list(made[: -len(checks)]), made[-len(checks) :]
        failed, token = ZERO, loop.inputs[1 + last]
        for ok, number in zip(oks[::-1], numbers[::-1], strict=True):
            failed = op("where", ok, failed, number)
        before = params[1 + last]
        outputs[last] = op("where", op("equal", before, ZERO), failed, before)
        results = prim.loop(operands, Graph.closing(params, outputs))
        for check, number in zip(checks, numbers, strict=True):
            token = prim.check(token, op("not_equal", results[last], number), check.failure)
        return [token if k == last else x for k, x in enumerate(results)]

    return replaced(graph, ["loop"], deferred)
