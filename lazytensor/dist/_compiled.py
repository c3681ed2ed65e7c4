"""One rank's part of a compiled function."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from codegen.backends import registry
from codegen.backends.cuda.device import Device
from codegen.backends.executable import Plan
from codegen.graph.node import Graph
from codegen.graph.sharding import shard
from codegen.options import Options
from lazytensor._language.split import Distribution, Split
from lazytensor.dist._array import DistributedArray
from lazytensor.dist._group import Group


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
            raise ValueError("The distributed arrays of one call must share a communicator.")
        self._group = group
        self._sharded = shard(graph, [each and each.layout for each in distributions], group)
        # Ranks compile different kernels, and must still round what they share alike.
        options = dataclasses.replace(options, fastmath=False)
        self._own = registry.prepare(self._sharded.graph, backend, options, device)

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        results = zip(self._own.run(_blocks(arguments)), self._sharded.layouts, strict=False)
        return [DistributedArray(x, self._group, at) if at else x for x, at in results]

    def plan(self) -> Plan:
        return dataclasses.replace(self._own.plan(), messages=tuple(self._sharded.messages))

    def profile(self, arguments: Sequence[Any]) -> dict[str, tuple[int, float]]:
        return self._own.profile(_blocks(arguments))


def _blocks(arguments: Sequence[Any]) -> list[Any]:
    return [x.local if isinstance(x, Split) else x for x in arguments]
