"""Reverse mode through a loop, in memory that does not grow with its length.

Iterations are undone from the last, each from the carries that it started with. Those come from a
stack of checkpoints, spaced as in Griewank and Walther's Revolve (2000): with s slots, s iterations
are computed once more, s^2/2 twice, s^3/6 three times, and so on.
"""

import math
from collections.abc import Callable, Sequence

import lazytensor as lt
from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import INDEX, Graph, Node, Type, toposort
from codegen.graph.optimise.control import prune_results
from lazytensor._language.tensor import Tensor
from lazytensor._transforms.activity import Maybe, Nodes, activity, chosen, filled, spread
from lazytensor._transforms.replay import finished, replayable

USUAL_SLOTS, MOST_SLOTS, FEWEST_SLOTS = 128, 256, 12
SPARE_BYTES = 1 << 25  # that are spent just to save computing again
MOST_BYTES = 1 << 31

PullBack = Callable[[Graph, Nodes, Maybe, Sequence[bool], Maybe], Maybe]


def reverse_loop(
    loop: ops.Loop, cts: Maybe, wanted: Sequence[bool], totals: Maybe, pull_back: PullBack
) -> Maybe:
    """The cotangents of its operands. Those of the wanted invariants are added to `totals`."""
    end, body = loop.carried.stop, replayable(loop.body)
    trips = _trips(loop, body)
    active = [False, *activity().results(loop, wanted), *wanted[end:]]
    given = [None, *cts, *spread(totals, wanted[end:])]
    step, moving = _backward_step(body, active, list(map(bool, given)), pull_back)
    sums = filled(given, loop.inputs, moving)
    needed = _needed_carries(body, step)
    if needed:
        final = _Checkpointed(loop, body, step, needed).run(trips, sums)
    else:
        operands = [trips, *sums, trips, *loop.inputs[1:]]
        params = prim.fresh(operands)
        count, *others = params[1 + len(sums) :]
        number = (Tensor(count) - 1 - Tensor(params[0]))._node
        outputs = step([number, *others, *params[1 : 1 + len(sums)]])
        final = prim.loop(operands, Graph.closing(params, outputs))
    return spread(final, moving)


def _trips(loop: ops.Loop, body: Graph) -> Node:
    count, predicate = loop.count, loop.predicate
    if predicate is None:
        return count
    zero = prim.constant(0, INDEX)
    counted = prim.elementwise("add", body.params[0], prim.constant(1, INDEX))
    for k, output in enumerate(body.outputs):  # a while_loop counts, unless that was pruned
        if output is counted and loop.inputs[1 + k] is zero:
            return prim.results(loop)[k]
    counter, _, *others = params = prim.fresh([count, count, *loop.inputs[1:]])
    own = [counter, *others]
    counting = Graph(body.params, (counted, *body.outputs))
    graphs = (Graph.closing(params, each(own)) for each in (counting, predicate))
    return prim.loop([count, zero, *loop.inputs[1:]], *graphs)[0]


def _backward_step(
    body: Graph, active: Sequence[bool], moving: list[bool], pull_back: PullBack
) -> tuple[Graph, list[bool]]:
    """From (*the body's parameters, *cotangents) to those before the iteration, and whose they are.

    A cotangent that stays zero is left out, as zero times an infinite derivative is not zero.
    """
    end = 1 + len(body.outputs)
    while True:
        primals, sums = prim.fresh(body.params), prim.fresh(chosen(body.params, moving))
        given = spread(sums, moving)
        totals = chosen([None] * end + given[end:], active)
        found = pull_back(body, primals, given[1:end], active, totals)
        grown = [bool(new or old) for new, old in zip(found, moving, strict=True)]
        if grown == moving:
            return finished([*primals, *sums], filled(found, primals, moving)), moving
        moving = grown


def _needed_carries(body: Graph, step: Graph) -> list[int]:
    """The positions of the parameters that the step reads, or that those are made from."""
    carries = range(1, 1 + len(body.outputs))
    needed: set[int] = set()
    outputs = step.outputs
    while added := ops.positions_read(toposort(outputs)) & {*carries} - needed:
        needed |= added
        outputs = prune_results(
            Graph(body.params, tuple(body.outputs[k - 1] for k in added))
        ).outputs
    return sorted(needed)


def _slots(loop: ops.Loop, nbytes: int) -> int:
    count, nbytes = loop.inputs[0], max(nbytes, 1)
    bound = max(int(prim.constant_value(count)), 1) if count.op == "const" else None
    if bound is None or (loop.predicate and bound > USUAL_SLOTS**2 // 2):
        slots = USUAL_SLOTS  # it will most likely end long before that
    else:
        spare = min(SPARE_BYTES // nbytes, USUAL_SLOTS)
        slots = min(max(math.isqrt(2 * bound) + 2, spare), bound + 1, MOST_SLOTS)
    return min(slots, max(MOST_BYTES // nbytes, FEWEST_SLOTS))


def _stride(remaining: Tensor, free: Tensor) -> Tensor:
    """How far to go before the next checkpoint, so that the free slots last."""
    m, f = remaining.astype(float), free.astype(float)
    passes = 2.0 + (m > f * f / 2) + (m > f * f * f / 6) + (m > f * f * f * f / 24)
    stride = lt.ceil(m * passes / (f + passes - 1)).astype(INDEX)
    return lt.where(remaining <= free, 1, lt.minimum(stride, remaining))


class _Checkpointed:
    """The loops here all carry a stack: its top, each slot's iteration, and the needed carries."""

    def __init__(self, loop: ops.Loop, body: Graph, step: Graph, needed: list[int]) -> None:
        self._step, self._needed, self._end = step, needed, loop.carried.stop
        self._forward = finished(body.params, [body.outputs[k - 1] for k in needed])
        self._operands = loop.inputs
        self._slots = _slots(loop, sum(loop.inputs[k].type.nbytes for k in needed))

    def run(self, trips: Node, sums: Nodes) -> Nodes:
        zero = prim.constant(0, INDEX)
        first = [zero, *(self._operands[k] for k in self._needed)]
        rows = (prim.empty(Type((self._slots, *x.shape), x.dtype)) for x in first)
        stack = [zero, *(prim.with_row(x, zero, row) for x, row in zip(rows, first, strict=True))]
        operands = [trips, *sums, *stack, trips, *self._operands[self._end :]]
        counter, *params = everything = prim.fresh(operands)
        own, (count, *invariants) = params[: len(sums)], params[len(sums) + len(stack) :]
        target = (Tensor(count) - 1 - Tensor(counter))._node
        top, *stacks = self._advance(params[len(sums) :][: len(stack)], target, invariants)
        carries = [prim.row(each, top) for each in stacks[1:]]
        undone = self._step([*self._arguments(target, carries, invariants), *own])
        body = Graph.closing(everything, [*undone, (Tensor(top) - 1)._node, *stacks])
        return prim.loop(operands, body)[: len(sums)]

    def _arguments(self, number: Node, carries: Nodes, invariants: Nodes) -> list[Node]:
        given = dict(zip(self._needed, carries, strict=True))
        unread = self._operands[: self._end]
        every = (given.get(k) or prim.empty(unread[k].type) for k in range(1, self._end))
        return [number, *every, *invariants]

    def _advance(self, stack: Nodes, target: Node, invariants: Nodes) -> Nodes:
        """Pushes checkpoints until the top one is at `target`."""
        operands = [prim.constant(self._slots, INDEX), *stack, target, *invariants]
        params = prim.fresh(operands)
        (top, *stacks), (goal, *fixed) = params[1 : 1 + len(stack)], params[1 + len(stack) :]
        at, *carries = (prim.row(each, top) for each in stacks)
        stride = _stride(Tensor(goal) - Tensor(at), self._slots - 1 - Tensor(top))
        reached = [
            (Tensor(at) + stride)._node,
            *self._run_forward(at, stride._node, carries, fixed),
        ]
        top = (Tensor(top) + 1)._node
        pushed = (prim.with_row(x, top, row) for x, row in zip(stacks, reached, strict=True))
        test = Graph.closing(params, [prim.elementwise("less", at, goal)])
        return prim.loop(operands, Graph.closing(params, [top, *pushed]), test)

    def _run_forward(self, first: Node, count: Node, carries: Nodes, invariants: Nodes) -> Nodes:
        operands = [count, *carries, first, *invariants]
        counter, *params = everything = prim.fresh(operands)
        number, own = prim.elementwise("add", params[len(carries)], counter), params[: len(carries)]
        outputs = self._forward(self._arguments(number, own, params[len(carries) + 1 :]))
        return prim.loop(operands, Graph.closing(everything, outputs))
