"""Turns a long list of like scalar expressions into one array expression.

A right-hand side is often written as `[f(y[k - 1], y[k], rates[k]) for k in range(n)]`. Stacked as
it stands, every derivative and every stage of a method would repeat all n. Each element still
comes from the same operations, so no bit changes.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import Node, toposort

SHORTEST = 33  # list; up to there each element does better in a variable of its own
SMALLEST_GROUP = 8
MAX_RUNS = 3  # of evenly spaced elements that are read as slices

Embed = Callable[[Any], Node]  # makes an array part of the program


def _element(node: Node) -> tuple[Node, int] | None:
    """The array of which it is one, and where that has it."""
    window = node.source if isinstance(node, ops.Reshape) else node
    if not isinstance(window, ops.Slice):
        return None
    return window.source, int(np.ravel_multi_index(window.starts, window.source.shape))


def _forms(items: Sequence[Node]) -> dict[Node, int]:
    """Equal for expressions that differ only in their constants, and in the elements they read."""
    numbers: dict[Hashable, int] = {}
    forms: dict[Node, int] = {}
    for node in toposort(items, lambda each: not isinstance(each, ops.Pointwise)):
        form: Hashable = node
        if isinstance(node, ops.Pointwise):
            exponent = node.inputs[1:] if node.op == "power" else ()  # decides how it is computed
            form = node.op, node.dtype, exponent, *(forms[each] for each in node.inputs)
        elif node.op == "const":
            form = node.dtype.str
        elif found := _element(node):
            form = "element", found[0]
        forms[node] = numbers.setdefault(form, len(numbers))
    return forms


def _taken(line: Node, places: Sequence[int], embed: Embed) -> Node:
    runs: list[list[int]] = []
    for place in places:
        last = runs[-1] if runs else []
        if last and place != last[-1] and (len(last) < 2 or place - last[-1] == last[1] - last[0]):
            last.append(place)
        else:
            runs.append([place])
    if len(runs) > MAX_RUNS:
        return prim.gather(line, [0], [embed(np.array(places))])
    steps = (run[1] - run[0] if run[1:] else 1 for run in runs)
    pairs = zip(runs, steps, strict=True)
    return prim.concat([prim.strided_slice(line, r[:1], [k], (len(r),)) for r, k in pairs], 0)


class _Column(NamedTuple):
    """Nodes of one form."""

    nodes: tuple[Node, ...]

    @property
    def inputs(self) -> "list[_Column]":
        if len(set(self.nodes)) == 1 or not isinstance(self.nodes[0], ops.Pointwise):
            return []
        return list(map(_Column, zip(*(node.inputs for node in self.nodes), strict=True)))


def _as_array(nodes: tuple[Node, ...], embed: Embed) -> Node:
    arrays: dict[_Column, Node] = {}
    for each in toposort([_Column(nodes)]):
        first, shape = each.nodes[0], (len(each.nodes),)
        if inputs := each.inputs:
            array = first.like([arrays[x] for x in inputs], first.type._replace(shape=shape))
        elif len(set(each.nodes)) == 1:
            array = prim.broadcast(prim.reshape(first, (1,)), shape)
        elif first.op == "const":
            array = embed(np.array([prim.constant_value(x) for x in each.nodes], first.dtype))
        else:
            sources, places = zip(*filter(None, map(_element, each.nodes)), strict=True)
            array = _taken(prim.reshape(sources[0], (sources[0].size,)), places, embed)
        arrays[each] = array
    return array


def packed(items: Sequence[Node], embed: Embed) -> Node | None:
    """The scalars as a line, unless too few are alike."""
    forms, groups = _forms(items), defaultdict(list)
    for k, item in enumerate(items):
        groups[forms[item]].append(k)
    alike = [group for group in groups.values() if len(group) >= SMALLEST_GROUP]
    if 2 * sum(map(len, alike)) < len(items):
        return None
    parts = sorted([*alike, *([k] for x in groups.values() if len(x) < SMALLEST_GROUP for k in x)])
    line = prim.concat([_as_array(tuple(items[k] for k in part), embed) for part in parts], 0)
    return _taken(line, np.argsort(np.concatenate(parts)).tolist(), embed)
