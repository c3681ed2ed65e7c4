"""A traced computation, and how a call of it reaches a back end: which one, on which device, and
with its data moved there and its results moved back.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from codegen.backends import registry
from codegen.backends.executable import Executable, Plan
from codegen.graph import ops
from codegen.graph.alarms import with_alarms_settled
from codegen.graph.node import Graph, Node, nested_nodes, toposort
from codegen.graph.sharding.listing import explicit_messages
from codegen.graph.verify import verified
from codegen.options import Options, named_backend
from codegen.threads import collector_paused
from lazytensor._compile import advice, statistics
from lazytensor._compile.signature import Kind, distribution_in, stand_in
from lazytensor._language import arrays, limits, scope
from lazytensor._language.arrays import Place
from lazytensor._language.sources import Data, Named
from lazytensor._language.split import Distribution, distribution_of
from lazytensor._language.tensor import Tensor

Executables = dict[tuple[Any, ...], tuple[Executable, Place | None]]


class Traced:
    def __init__(
        self,
        arguments: Sequence[Node],
        outputs: Sequence[Node],
        *,
        backend: str | None,
        distributions: Sequence[Distribution | None] = (),
        **options: Any,
    ) -> None:
        nodes = list(nested_nodes(outputs))
        limits.check_operations(len(nodes))
        limits.check_loops(outputs)
        advice.note_unrolling(outputs)
        bound = set(arguments)
        leaves = [n for n in toposort(outputs) if n.op == "input" and n not in bound]
        graph = verified(Graph.closing([*arguments, *leaves], outputs), "tracing")
        self.graph = with_alarms_settled(graph)
        self.sources = [_data_of(leaf) for leaf in leaves]
        held = (distribution_of(data.array) for data in self.sources)
        self.distributions = (*(distributions or [None] * len(arguments)), *held)
        self._backend, self._options = backend, options
        self.executables: Executables = {}

    @classmethod
    def of(
        cls, kinds: Sequence[Kind], build: Callable[[list[Tensor]], Sequence[Node]], **settings: Any
    ) -> "Traced":
        """Traces `build` for arguments of these kinds."""
        with collector_paused(), scope.tracing() as trace:
            inputs = [stand_in(trace, kind) for kind in kinds]
            outputs = [*build([tensor for _, tensor in inputs]), *trace.effects]
        statistics.count_trace()
        distributions = list(map(distribution_in, kinds))
        return cls([node for node, _ in inputs], outputs, distributions=distributions, **settings)

    def executable(self, place: Place | None) -> tuple[Executable, Place | None]:
        """For data at `place`: the executable, and where it runs."""
        named = self._backend or named_backend()
        if not (found := self.executables.get((named, place))):
            backend = named or (place[0] if place else registry.host_default())
            target = device = None
            if backend in registry.DEVICE_BACKENDS:
                target = place if place and place[0] == backend else arrays.current_place(backend)
                device = arrays.device_at(target)
            options = Options.from_environment(**self._options)
            if split := next(filter(None, self.distributions), None):
                executable = split.ranks.prepare(
                    self.graph, self.distributions, backend, options, device
                )
            else:
                executable = registry.prepare(self.graph, backend, options, device)
            found = self.executables[named, place] = executable, target
        return found

    def plan(self, place: Place | None) -> Plan:
        plan = self.executable(place)[0].plan()
        return dataclasses.replace(plan, messages=(*plan.messages, *explicit_messages(self.graph)))

    def place(self, arguments: Sequence[Any]) -> Place | None:
        """The device that holds some of the data, if any does."""
        places = set(map(arrays.place_of, [*arguments, *(data.array for data in self.sources)]))
        places.discard(None)
        if len(places) > 1:
            listed = " and ".join(sorted(f"{p[0]}:{p[1]}" for p in places if p))
            raise ValueError(
                f"The arrays of this call are on two devices, {listed}.\n"
                "Copy them to one, for example with cupy.asarray inside `with cupy.cuda.Device(k)`."
            )
        return places.pop() if places else None

    def operands(self, arguments: Sequence[Any], target: Place | None) -> list[Any]:
        # A device's executable uploads host arguments itself, so that scalars travel together.
        moved = [
            x if target and not arrays.place_of(x) else arrays.moved(x, target) for x in arguments
        ]
        return moved + [data.at(target) for data in self.sources]

    def run(self, arguments: Sequence[Any], place: Place | None) -> list[Any]:
        """The results, where the back end left them."""
        executable, target = self.executable(place)
        if place or target or self.sources:
            arguments = self.operands(arguments, target)
        return executable.run(arguments)

    def __call__(self, arguments: Sequence[Any], place: Place | None) -> list[Any]:
        """The results, where the data came from."""
        results = self.run(arguments, place)
        if place or (results and type(results[0]) is not np.ndarray):
            return [arrays.moved(result, place) for result in results]
        return results


def _data_of(leaf: Node) -> Data:
    source = ops.source_of(leaf)
    if isinstance(source, Data):
        return source
    if isinstance(source, Named):
        raise ValueError(
            f"The result depends on the placeholder {source.name!r}, which has no value.\n"
            "List it among the inputs of lt.function."
        )
    raise ValueError(
        f"The result depends on a traced value from {leaf.origin.short}, which has none yet.\n"
        "Inside a trace, call the operations themselves or a function made by lt.jit."
    )
