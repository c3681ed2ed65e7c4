"""NumPy's views over immutable nodes.

A view remembers how it was read from its parent and how to write back. A write rebinds the root
tensor, and every view of that root is derived again when it is next read.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from codegen.graph import primitives as prim
from codegen.graph.node import BOOL, Node, Type, toposort

# Stands for the first value of an argument that was contiguous in neither order.
STRIDED = prim.placeholder(Type((), BOOL), object())


@dataclass(frozen=True)
class View:
    read: Callable[[Node], Node]  # from the parent's value
    write: Callable[[Node, Node], Node] | None  # from the parent's value and the view's new one
    keeps_contiguity: bool = False
    needs_contiguity: bool = False  # otherwise NumPy may have copied, as reshape does


@dataclass(frozen=True)
class Chain:
    """The views between a root and one tensor."""

    view: View
    parent: Chain | None

    def steps(self, first_value: Node | None) -> list[View]:
        """From the root outwards. Raises where NumPy might have made a copy instead."""
        steps: list[View] = []
        link: Chain | None = self
        while link:
            steps.append(link.view)
            link = link.parent
        steps.reverse()
        if any(step.needs_contiguity for step in steps):
            contiguous = first_value is None or _is_row_major(first_value)
            for step in steps:
                if step.needs_contiguity and not contiguous:
                    raise ValueError(
                        "Whether NumPy would show this write through a reshape depends on the "
                        "array's memory layout.\nCall .copy() on the reshaped tensor, or before "
                        "reshaping, to say which you mean."
                    )
                contiguous &= step.keeps_contiguity
        return steps


def _is_row_major(node: Node) -> bool:
    """NumPy lays a result out like its operands, so any transpose upstream leaves a doubt."""
    if node is STRIDED:
        return False

    def has_one_order(each: Node) -> bool:
        return each.op in ("dot", "result") or sum(n > 1 for n in each.shape) < 2

    upstream = toposort([node], has_one_order)
    return all(each.op != "transpose" or has_one_order(each) for each in upstream)


def read_through(steps: list[View], root: Node) -> Node:
    for step in steps:
        root = step.read(root)
    return root


def write_through(steps: list[View], root: Node, value: Node) -> Node:
    """The root's value after `value` is written to the view."""
    parents = [root]
    for step in steps[:-1]:
        parents.append(step.read(parents[-1]))
    for step, parent in zip(reversed(steps), reversed(parents), strict=True):
        if step.write is None:
            raise ValueError("The assignment's destination is read-only.\nWrite to a .copy().")
        value = step.write(parent, value)
    return value
