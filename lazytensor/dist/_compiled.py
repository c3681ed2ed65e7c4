"""One rank's part of a compiled function."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from codegen.backends import registry
from codegen.backends.device import Device
from codegen.backends.executable import Plan
from codegen.graph.node import Graph
from codegen.graph.origin import with_origin
from codegen.graph.sharding import shard
from codegen.graph.sharding.listing import explicit_messages
from codegen.options import Options
from lazytensor._language.split import Distribution, Split
from lazytensor.dist import _fingerprints
from lazytensor.dist._array import DistributedArray
from lazytensor.dist._group import Group

T = TypeVar("T")


class RankExecutable:
    def __init__(
        self,
        group: Group,
        graph: Graph,
        distributions: Sequence[Distribution | None],
        backend: str,
        options: Options,
        device: Device | None,
    ) -> None:
        if any(each and each.ranks is not group for each in distributions):
            raise ValueError(
                "The distributed arrays of one call must share a communicator.\n"
                "Make them all with the same `comm`."
            )
        for message in explicit_messages(graph)[:1]:
            text = (
                f"An explicit {message.kind} is for per-rank code, but this function has "
                "distributed arrays, whose messages are inferred.\nLeave it out, or pass `.local`."
            )
            raise TypeError(with_origin(text, message.origin))
        layouts = [each and each.layout for each in distributions]
        self._group, self._sharded = group, shard(graph, layouts, group)
        # Ranks compile different kernels, and must still round what they share alike.
        options = dataclasses.replace(options, fastmath=False)
        self._own = registry.prepare(self._sharded.graph, backend, options, device)

        types = [
            f"{x.type} in blocks of {[*map(len, at.spans)]} on axis {at.axis}"
            if at
            else f"{x.type}"
            for x, at in zip(graph.params, layouts, strict=True)
        ]
        self._action = f'runs a "{backend}" program of ({", ".join(types)})'
        messages = [(x.kind, x.nbytes, len(x.loops)) for x in self._sharded.messages]
        self._program = f"{_fingerprints.of_graph(graph)} {messages}"
        self._plain = {
            k: f"input {k + 1} of the call, a plain {types[k]},"
            for k, at in enumerate(layouts)
            if at is None
        }

    def _together(self, work: Callable[[list[Any]], T], arguments: Sequence[Any]) -> T:
        """`work` of this rank's operands, once it is known that the others run the same."""
        operands = [x._block if isinstance(x, Split) else x for x in arguments]
        compared = self._plain.items() if self._group.size > 1 else ()
        sums = [(name, _fingerprints.of_array(arguments[k])) for k, name in compared]
        with self._group.committed:
            self._group.agree(self._action, self._program, sums)
            return work(operands)

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        *results, _ = self._together(self._own.run, arguments)
        placed = zip(results, self._sharded.layouts, strict=True)
        return [DistributedArray(x, self._group, at) if at else x for x, at in placed]

    def plan(self) -> Plan:
        return dataclasses.replace(self._own.plan(), messages=tuple(self._sharded.messages))

    def profile(self, arguments: Sequence[Any]) -> dict[str, tuple[int, float]]:
        return self._together(self._own.profile, arguments)
