"""The verifier refuses malformed graphs, and every primitive has every kind of rule."""

import typing

import numpy as np
import pytest

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.attributes import Failure
from codegen.graph.node import BOOL, INDEX, Graph, Type
from codegen.graph.origin import user_line
from codegen.graph.verify import MalformedGraph, verified

F64 = np.dtype(float)
FOUR, TWO, GRID = (prim.placeholder(Type(shape, F64)) for shape in ((4,), (2,), (2, 3)))
COUNT, TRUTH = prim.placeholder(Type((), INDEX)), prim.placeholder(Type((), BOOL))
GIVEN = [FOUR, TWO, GRID, COUNT, TRUTH]
SAME, DOUBLED = Graph.closing([FOUR], [FOUR]), Graph.closing([COUNT, FOUR], [FOUR])
LOOP = prim.loop([COUNT, FOUR], DOUBLED)[0].maker

MALFORMED = {
    "shapes that differ": prim.elementwise("add", FOUR, FOUR).with_inputs([FOUR, TWO]),
    "dtypes that differ": prim.elementwise("add", FOUR, prim.cast(FOUR, np.dtype("f"))),
    "a choice by a number": prim.elementwise("where", FOUR, FOUR, FOUR),
    "a broadcast that shrinks": prim.broadcast(FOUR, (2,)),
    "a reshape that loses elements": prim.reshape(GRID, (5,)),
    "an axis twice": prim.transpose(GRID, (1, 1)),
    "a slice beyond the end": prim.strided_slice(FOUR, [2], [2], (2,)),
    "a window that cannot fit": prim.dynamic_slice(TWO, [COUNT], (3,)),
    "a start that is no index": prim.update(FOUR, TWO, [TRUTH], [1]),
    "a gather by floats": prim.gather(FOUR, [0], [TWO]),
    "too many values to scatter": prim.scatter(FOUR, [0], [prim.iota(2)], FOUR),
    "pieces of two ranks": prim.concat([TWO, GRID], 0),
    "a sum along no axis": prim.reduce("add", FOUR, [1]),
    "factors that do not meet": prim.dot(GRID, GRID),
    "a check of a number": prim.check(FOUR, COUNT, Failure(ValueError, "", user_line())),
    "a carry that changes": prim.loop([COUNT, TWO], Graph.closing([COUNT, TWO], [prim.iota(2)]))[0],
    "a missing operand": prim.loop([COUNT], DOUBLED)[0],
    "branches that disagree": prim.cond(TRUTH, [FOUR], SAME, Graph(SAME.params, (prim.iota(4),)))[
        0
    ],
    "too few members": prim.map_members(3, [GRID], [True], Graph.closing([TWO], [TWO]))[0],
    "a free variable in a body": prim.loop([COUNT, FOUR], Graph(DOUBLED.params, (FOUR,)))[0],
    "another graph's parameter": ops.Param((), FOUR.types, 9),
    "a result that is not there": ops.Result((LOOP,), FOUR.types, 1),
    "a loop as a value": prim.elementwise("negative", LOOP),
}


@pytest.mark.parametrize("fault", MALFORMED)
def test_a_malformed_graph_is_refused(fault):
    with pytest.raises(MalformedGraph, match="After a test"):
        verified(Graph.closing(GIVEN, [MALFORMED[fault]]), "a test")


def test_a_sound_graph_passes():
    graph = Graph.closing(GIVEN, prim.results(LOOP))
    assert verified(graph, "a test") is graph


def test_no_attribute_of_a_node_is_untyped():
    def mentions_any(hint):
        return hint is typing.Any or any(map(mentions_any, typing.get_args(hint)))

    for record in ops.PRIMITIVES.values():
        hints = typing.get_type_hints(record)
        assert not any(mentions_any(hints[name]) for name in record._fields), record
