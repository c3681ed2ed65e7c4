"""Captured graphs in the simulator, under CUDA's rules for conditional nodes."""

import ctypes
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from codegen.backends.cuda.sim.kernel import KernelFault

_UNSET = 2


@dataclass(eq=False)
class Condition:
    """Its handle is the address of its value, which is undefined until a kernel sets it."""

    value: ctypes.c_uint = field(default_factory=ctypes.c_uint)
    has_node: bool = False


@dataclass(eq=False)
class Recording:
    """A graph, or the body of a conditional node in its `parent`."""

    parent: "Recording | None" = None
    condition: Condition | None = None
    repeats: bool = False
    nodes: list["Callable[[], None] | Recording"] = field(default_factory=list)
    conditions: dict[int, Condition] = field(default_factory=dict)  # that were made for it

    def new_condition(self) -> int:
        made = Condition()
        self.conditions[handle := ctypes.addressof(made.value)] = made
        return handle

    def add_body(self, handle: int, repeats: bool) -> "Recording":
        owner: Recording | None = self
        while owner and handle not in owner.conditions:
            owner = owner.parent
        if not owner or owner.conditions[handle].has_node:
            raise RuntimeError("A condition serves one node, in its own graph or one inside that.")
        owner.conditions[handle].has_node = True
        self.nodes.append(body := Recording(self, owner.conditions[handle], repeats))
        return body

    def all_conditions(self) -> Iterator[Condition]:
        yield from self.conditions.values()
        for node in self.nodes:
            if isinstance(node, Recording):
                yield from node.all_conditions()

    def instantiate(self) -> None:
        if not all(each.has_node for each in self.all_conditions()):
            raise RuntimeError("A graph has a condition that no node uses.")

    def start(self) -> Iterator[None]:
        """Runs a node for each item that is asked for."""
        for each in self.all_conditions():
            each.value.value = _UNSET
        return self._steps()

    def _steps(self) -> Iterator[None]:
        for node in self.nodes:
            if not isinstance(node, Recording):
                yield node()
                continue
            while node._is_set():
                yield from node._steps()
                if not node.repeats:
                    break

    def _is_set(self) -> bool:
        """A value counts once, so that a kernel which fails to set the next is caught."""
        assert self.condition
        value, self.condition.value.value = self.condition.value.value, _UNSET
        if value == _UNSET:
            raise KernelFault("A conditional node was reached before a kernel set its condition.")
        return bool(value)
