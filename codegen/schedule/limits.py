"""Finds the run-time lengths beyond which a node's elements count for nothing, so that the sweep
that makes or folds them can stop there.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from codegen.graph import ops, regions
from codegen.graph.node import Node
from codegen.graph.optimise.simplify import uniform_value
from codegen.schedule import elements
from codegen.schedule import index as ix

Lengths = Mapping[int, Node]  # by the node's axis
WHOLE: Lengths = {}


def filled_beyond(node: Node, fill: Any = None) -> dict[int, Node]:
    """Beyond these it is `fill`, or if that is None, `empty`."""
    index = tuple(ix.axis(k, n) for k, n in enumerate(node.shape))
    found: dict[int, Node] = {}
    while node.size:
        node, index = elements.through_views(node, index)
        if isinstance(node, ops.Lattice) and fill == -1:
            return dict(_required(node, index)) | found
        if node.op != "where":
            break
        test, node, rest = node.inputs
        if not (rest.op == "empty" if fill is None else uniform_value(rest) == fill):
            break
        found = dict(_required(test, index)) | found
    return found


def _required(test: Node, index: ix.Indices) -> Iterator[tuple[int, Node]]:
    test, index = elements.through_views(test, index)
    if test.op == "bitwise_and":
        for each in test.inputs:
            yield from _required(each, index)
    elif isinstance(test, ops.Inside):
        for k, length in regions.lengths_of(test).items():
            if axis := index[k].as_axis():
                yield axis.number, length
