"""Collects what a block of the program asks of other ranks, and packs it into few messages."""

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.node import INDEX, DType, Node, Nodes, Type, inheriting, toposort
from codegen.graph.origin import Origin
from codegen.graph.sharding.links import Collective, Transport, as_bytes


@dataclass(frozen=True)
class Allreduce(Collective):
    name = "allreduce"
    is_bare_message = True

    def run(self, xp: Any, *arrays: Any) -> Sequence[Any]:
        self.fill(xp, arrays, total := [xp.empty(arrays[0].size, arrays[0].dtype)])
        return total

    def fill(self, xp: Any, operands: Sequence[Any], places: Sequence[Any]) -> None:
        self.link.allreduce(operands[0].ravel(), places[0].ravel(), "sum")


@dataclass(frozen=True)
class _Exchange(Collective):
    name = "exchange"
    is_bare_message = True
    targets: tuple[int, ...]
    expected: tuple[tuple[int, Type], ...]

    def run(self, xp: Any, *arrays: Any) -> Sequence[Any]:
        self.fill(xp, arrays, received := [xp.empty(*type) for _, type in self.expected])
        return received

    def fill(self, xp: Any, operands: Sequence[Any], places: Sequence[Any]) -> None:
        sent = [(rank, as_bytes(x)) for rank, x in zip(self.targets, operands, strict=True)]
        received = [(rank, as_bytes(x)) for (rank, _), x in zip(self.expected, places, strict=True)]
        self.link.exchange(sent, received)


class Message(NamedTuple):
    """One meeting of the ranks, as `explain` lists it."""

    kind: str  # allreduce, halo exchange, redistribution, gather, or an explicit call's name
    nbytes: int  # that the busiest rank sends
    origin: Origin
    loops: tuple[Origin, ...] = ()  # around it, outermost first
    is_per_iteration: bool = False


# From the token and the operands, to the next token and the results.
Builder = Callable[[Node, Nodes], Nodes]


@dataclass(eq=False)
class Request:
    kind: str  # "sum", "exchange", or "alone" for what is packed with nothing
    needs: int  # a bit for each request that must come before
    operands: Nodes
    results: Nodes  # placeholders
    origin: Origin
    targets: Sequence[int] = ()  # of an exchange: a rank for each operand, and for each result
    sources: Sequence[int] = ()
    label: str = ""
    sent_bytes: Sequence[int] = ()  # by each rank
    build: Builder | None = None
    inner: Sequence[Message] = ()
    bit: int = field(init=False)


def union(needs: Iterable[int]) -> int:
    return functools.reduce(operator.or_, needs, 0)


class Mailbox:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.requests: list[Request] = []
        self.messages: list[Message] = []  # those that `send` made

    def post(self, request: Request) -> int:
        """Gives what its results need."""
        request.bit = 1 << len(self.requests)
        self.requests.append(request)
        return request.needs | request.bit

    def _rounds(self) -> Iterator[list[Request]]:
        """The longest chain goes first, and takes along whatever of its kind is ready."""
        height: dict[Request, int] = {}
        for k, request in reversed(list(enumerate(self.requests))):
            later = (height[x] for x in self.requests[k + 1 :] if x.needs & request.bit)
            height[request] = max(later, default=0) + 1
        waiting, done = list(self.requests), 0
        while waiting:
            ready = [each for each in waiting if not each.needs & ~done]
            first = max(ready, key=lambda each: (each.label == "check", height[each]))
            batch = [first] if first.build else [x for x in ready if x.kind == first.kind]
            yield batch
            done |= union(each.bit for each in batch)
            waiting = [each for each in waiting if not each.bit & done]

    def send(self, outputs: Nodes, token: Node) -> list[Node]:
        """The outputs with every request in place, and then the last token."""
        real: dict[Node, Node] = {}

        def resolved(roots: Nodes) -> list[Node]:
            for node in toposort(roots, real.__contains__):
                if node not in real:
                    with inheriting(node.origin):
                        real[node] = node.with_inputs([real[x] for x in node.inputs])
            return [real[root] for root in roots]

        for batch in self._rounds():
            first, operands = batch[0], resolved([x for each in batch for x in each.operands])
            with inheriting(first.origin):
                if first.build:
                    token, *results = first.build(token, operands)
                    self.messages += first.inner
                elif first.kind == "sum":
                    token, *results = self._summed(token, operands, first.origin)
                else:
                    token, *results = self._exchanged(token, operands, batch)
            real |= zip((x for each in batch for x in each.results), results, strict=True)
        return [*resolved(outputs), token]

    def _summed(self, token: Node, terms: Nodes, origin: Origin) -> list[Node]:
        """Floats travel as one vector and integers, if there are any, as another."""
        parts = [part for x in terms for part in _real_parts(x)]
        floats = np.result_type(np.float32, *(x.dtype for x in parts if x.dtype.kind == "f"))
        keys = [INDEX if x.dtype.kind in "iu" else floats for x in parts]
        sums: dict[DType, Iterator[Node]] = {}
        for dtype, group in _grouped(keys, map(prim.cast, parts, keys)).items():
            packed = _packed(group)
            token, total = prim.effect(Allreduce(self.transport), token, [packed], [packed.type])
            sums[dtype] = _unpacked(total, group)
            self.messages.append(Message("allreduce", packed.type.nbytes, origin))
        found = (prim.cast(next(sums[k]), x.dtype) for x, k in zip(parts, keys, strict=True))
        return [token, *(_from_parts(x, found) for x in terms)]

    def _exchanged(self, token: Node, operands: Nodes, batch: list[Request]) -> list[Node]:
        """What goes to one rank in one dtype is one vector."""
        targets = (rank for each in batch for rank in each.targets)
        sources = (rank for each in batch for rank in each.sources)
        models = [x for each in batch for x in each.results]
        sent = [(rank, x.dtype.str) for rank, x in zip(targets, operands, strict=True)]
        keys = [(rank, x.dtype.str) for rank, x in zip(sources, models, strict=True)]
        outgoing, incoming = _grouped(sent, operands), _grouped(keys, models)
        types = [Type((sum(x.size for x in xs),), xs[0].dtype) for xs in incoming.values()]
        expected = tuple((rank, type) for (rank, _), type in zip(incoming, types, strict=True))
        routine = _Exchange(self.transport, tuple(rank for rank, _ in outgoing), expected)
        token, *vectors = prim.effect(routine, token, list(map(_packed, outgoing.values())), types)
        pieces = dict(zip(incoming, map(_unpacked, vectors, incoming.values()), strict=True))
        for label, group in _grouped([each.label for each in batch], batch).items():
            busiest = max(map(sum, zip(*(each.sent_bytes for each in group), strict=True)))
            self.messages.append(Message(label, busiest, group[0].origin))
        return [token, *(next(pieces[key]) for key in keys)]


def _real_parts(x: Node) -> list[Node]:
    return [prim.elementwise(part, x) for part in ("real", "imag")] if x.dtype.kind == "c" else [x]


def _from_parts(model: Node, parts: Iterator[Node]) -> Node:
    first = next(parts)
    return prim.elementwise("complex", first, next(parts)) if model.dtype.kind == "c" else first


def _grouped(keys: Sequence[Any], items: Iterable[Any]) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    for key, item in zip(keys, items, strict=True):
        groups[key].append(item)
    return dict(groups)


def _packed(arrays: Nodes) -> Node:
    return prim.concat([prim.reshape(x, (x.size,)) for x in arrays], 0)


def _unpacked(vector: Node, models: Nodes) -> Iterator[Node]:
    ends = itertools.pairwise(itertools.accumulate((x.size for x in models), initial=0))
    for model, bounds in zip(models, ends, strict=True):
        yield prim.reshape(prim.slice_axis(vector, 0, slice(*bounds)), model.shape)
