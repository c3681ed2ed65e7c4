"""Gives a loop a transposed copy of a matrix that it reads, many times over, down the columns."""

from __future__ import annotations

import math
from collections import Counter

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import Graph, Node, Nodes
from codegen.graph.optimise.affine import Facts, over_loops
from codegen.graph.optimise.hoist import place_invariants
from codegen.graph.optimise.independence import expected_trips
from codegen.graph.regions import region_of

REREAD = 4  # times, after which the copy has paid for itself
RUN = 8  # elements along an axis, from which it matters that they are neighbours


def transpose_tables(graph: Graph) -> Graph:
    has_windows = graph.contains("dynamic_slice", "lattice")
    new = over_loops(graph, Facts(), _transposed, outermost_first=True) if has_windows else graph
    return (
        graph if new == graph else place_invariants(new)
    )  # which takes the views to their readers


def _reads(node: Node, position: int, facts: Facts) -> Counter[int]:
    """How many elements of an operand its bodies read in runs along each axis."""
    found, trips = Counter[int](), expected_trips(node, facts) if isinstance(node, ops.Loop) else 1
    for body in node.bodies:
        param, inner = body.params[position - (node.op == "cond")], facts.entering(node, body)
        for reader in (each for each in body.nodes() if param in each.inputs):
            if reader.bodies:
                own = _reads(reader, reader.inputs.index(param), inner)
            else:
                own = _runs(reader, inner)
            found.update({axis: count * trips for axis, count in own.items()})
    return found


def _runs(reader: Node, facts: Facts) -> Counter[int]:
    region = region_of(reader)
    if region is None or reader.op not in ("dynamic_slice", "gather"):
        return Counter({1: reader.inputs[0].size})
    guesses = {k: int(facts.form(n).typical) for k, n in region.lengths.items()}
    box = [min(n, max(guesses.get(k, n), 1)) for k, n in enumerate(region.box)]
    long = [k for k, n in enumerate(box) if n >= RUN]
    axes = [axis for axis, line in enumerate(region.lines) if any(line.steps[k] for k in long)]
    return Counter({axis: math.prod(box) for axis in axes[-1:]})


def _transposed(loop: ops.Loop, facts: Facts) -> Nodes | None:
    operands = list(loop.inputs)
    for k, x in [*enumerate(loop.inputs)][loop.fixed]:
        if len(x.shape) == 2 and min(x.shape) > 1 and x not in loop.inputs[: loop.carried.stop]:
            reads = _reads(loop, k, facts)
            if reads[0] > REREAD * (x.size + reads[1]):
                operands[k] = prim.transpose(prim.dense(prim.transpose(x, (1, 0))), (1, 0))
    if tuple(operands) == loop.inputs:
        return None
    return prim.results(loop.with_inputs(operands))
