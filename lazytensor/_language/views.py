"""NumPy's views over immutable nodes.

A view remembers how it was read from its parent and how to write back. A write rebinds the root
tensor, and every view of that root is derived again when it is next read.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import BOOL, Node, Shape, Type, toposort
from lazytensor._language import arrays, scope

# Stands for the first value of an argument that was contiguous in neither order.
STRIDED = prim.placeholder(Type((), BOOL), object())
# Values whose axes NumPy would hold in another order, although no transpose in the graph says so.
permuted: weakref.WeakSet[Node] = weakref.WeakSet()


@dataclass(frozen=True)
class Layout:
    ranks: tuple[int, ...]  # of each axis's stride, from 1; 0 if it is broadcast or has one element
    has_gaps: bool = False

    @property
    def axes(self) -> list[int]:
        """From the outermost in memory."""
        return sorted(range(len(self.ranks)), key=lambda k: -self.ranks[k])


UNKNOWN = Layout(())  # as is that of all that is computed from it


class LayoutLost(ValueError):
    """The result depends on a layout that Python could not tell from a program's array either."""


def depending_on(layout: Layout | None, message: str) -> ValueError:
    return (LayoutLost if layout is UNKNOWN else ValueError)(message)


@dataclass(eq=False)
class Unseen:
    """A source whose array comes later, with what the graph has since assumed of its layout."""

    is_contiguous = False
    is_ordered = False

    def check(self, value: Any, name: str) -> None:
        is_strided = arrays.is_strided(value)
        if (self.is_contiguous and is_strided) or (self.is_ordered and is_permuted(value)):
            raise ValueError(
                f"The function writes through a reshape, which NumPy might have copied for an "
                f"array laid out like {name}.\nPass np.ascontiguousarray of it, or call .copy() "
                "before reshaping."
            )


def _ranked(steps: Sequence[int], has_gaps: bool) -> Layout:
    levels = sorted({0, *steps})
    return Layout(tuple(map(levels.index, steps)), has_gaps)


def layout_of(array: Any) -> Layout | None:
    """None if it is C-contiguous. CuPy has other rules than NumPy, which are not followed."""
    if arrays.place_of(array):
        return UNKNOWN
    if not isinstance(array, np.ndarray) or array.flags.c_contiguous:
        return None
    steps = [abs(step) * (n > 1) for step, n in zip(array.strides, array.shape, strict=True)]
    return _ranked(steps, has_gaps=not array.transpose(np.argsort(steps)).flags.f_contiguous)


def layout_of_item(layout: Layout) -> Layout:
    """Of `x[k]`, given that of `x`."""
    if layout is UNKNOWN:
        return layout
    first, *others = layout.ranks
    return _ranked(others, layout.has_gaps or 0 < first < max(others))


def is_permuted(value: Any) -> bool:
    """Whether its axes lie in memory in another order, which NumPy keeps in what it computes.

    A copy has broadcast axes innermost, so those count too.
    """
    if not arrays.is_strided(value):
        return False
    steps = [abs(step) for step, n in zip(value.strides, value.shape, strict=True) if n > 1]
    return steps != sorted(steps, reverse=True)


@dataclass(frozen=True)
class View:
    read: Callable[[Node], Node]  # from the parent's value
    write: Callable[[Node, Node], Node] | None  # from the parent's value and the view's new one
    keeps_contiguity: bool = False
    needs_contiguity: bool = False  # otherwise NumPy may have copied, as reshape does
    operands: tuple[Node, ...] = ()  # its positions, if they are known only at run time

    def of_root(self, shape: Shape) -> View:
        """For a parent that has `shape` now, but may be assigned another."""

        def write(root: Node, value: Node) -> Node:
            assert self.write
            return prim.reshape(self.write(prim.reshape(root, shape), value), root.shape)

        def read(root: Node) -> Node:
            return self.read(prim.reshape(root, shape))

        return replace(self, read=read, write=write if self.write else None)


@dataclass(frozen=True)
class Chain:
    """The views between a root and one tensor."""

    view: View
    parent: Chain | None
    home: scope.Scope | None

    def steps(self, first_value: Node | None, layout: Layout | None = None) -> list[View]:
        """From the root outwards. Raises where NumPy might have made a copy instead."""
        steps: list[View] = []
        link: Chain | None = self
        while link:
            steps.append(link.view)
            for operand in link.view.operands:
                scope.admit(operand, link.home)
            link = link.parent
        steps.reverse()
        if any(step.needs_contiguity for step in steps):
            contiguous = first_value is None or is_row_major(first_value)
            for step in steps:
                if step.needs_contiguity and not contiguous:
                    raise depending_on(
                        layout,
                        "Whether NumPy would show this write through a reshape depends on the "
                        "array's memory layout.\nCall .copy() on the reshaped tensor, or before "
                        "reshaping, to say which you mean.",
                    )
                contiguous &= step.keeps_contiguity
        return steps


def is_row_major(node: Node) -> bool:
    """NumPy lays a result out like its operands, so any transpose upstream leaves a doubt."""
    if node is STRIDED:
        return False

    def has_one_order(each: Node) -> bool:
        maker = each.inputs[0] if each.op == "result" else each
        # A transform, a sort or a special function keeps its operand's order, and LAPACK does not.
        is_fresh = maker.routine.uses_blas if isinstance(maker, ops.Call) else maker.has_results
        return is_fresh or each.op == "dot" or sum(n > 1 for n in each.shape) < 2

    upstream = toposort([node], has_one_order)
    ordered = [each for each in upstream if not has_one_order(each)]
    if any(each.op == "transpose" for each in ordered) or any(x in permuted for x in upstream):
        return False
    for each in node, *ordered:
        if isinstance(each, ops.Input) and isinstance(source := each.source, Unseen):
            source.is_contiguous |= each is node
            source.is_ordered = True
    return True


def by_columns(node: Node) -> Node:
    """The same value, of which `is_row_major` and all that is computed from it have a doubt."""
    order = range(len(node.shape))[::-1]
    return prim.transpose(prim.transpose(node, order), order)


def copied(view: Node, root: Node) -> Node:
    """In order "K", which puts innermost the axes that `broadcast_to` gave a stride of 0."""
    step = view
    while step is not root and step.inputs and sum(n > 1 for n in step.shape) > 1:
        if step.op == "broadcast":
            return by_columns(view)
        step = step.inputs[0]
    return view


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
