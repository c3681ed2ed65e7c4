"""Every table of rules covers every primitive, and a new one needs only what extending.md lists."""

import numpy as np
import pytest

import lazytensor as lt
from codegen.backends.numpy.emit import EXPRESSIONS
from codegen.graph import batching, masking, ops
from codegen.graph import primitives as prim
from codegen.graph.elementwise import ELEMENTWISE
from codegen.graph.expansions import EXPANSIONS
from codegen.graph.sharding import rules, values
from codegen.schedule import elements
from codegen.schedule import index as ix
from codegen.schedule.lower import STATEMENTS
from lazytensor._transforms.partials import PARTIALS
from lazytensor._transforms.transposes import TRANSPOSES, Read
from tests.helpers import assert_close, uniform

EVERY = set(ops.PRIMITIVES) - {"input", "param"}
TRACED = EVERY - {"tall_product", "dense", "members"}  # the optimiser makes these
FOR_DERIVATIVES = {"custom", "stop_gradient"}  # and removes these first
LEAVES = {"const", "iota", "empty"}
CONTROL = {"loop", "cond", "map", "call", "effect", "result", "check"}


def test_evaluation_covers_every_primitive():
    statements = {"update", "scatter", *CONTROL}
    assert {*EXPRESSIONS, *EXPANSIONS, *statements, "const"} == TRACED - FOR_DERIVATIVES


def test_lowering_covers_every_primitive():
    assert {*elements.RECIPES, *STATEMENTS} == EVERY - FOR_DERIVATIVES - {"map", "dot"}


def test_batching_covers_every_primitive():
    by_the_masks = {"result", "check", "update", "scatter", *masking._SEVERAL}
    assert {*batching.RULES, *EXPANSIONS, *by_the_masks} == TRACED - LEAVES


def test_derivatives_cover_every_primitive():
    reads = {op for op, record in ops.PRIMITIVES.items() if issubclass(record, Read)}
    covered = {*PARTIALS, *TRANSPOSES, *EXPANSIONS, *reads, "concat", *CONTROL, *FOR_DERIVATIVES}
    rest = TRACED - LEAVES - covered
    bitwise = {op for op in ELEMENTWISE if op.startswith("bitwise") or op.endswith("shift")}
    predicates = {op for op, row in ELEMENTWISE.items() if row.predicate}
    assert rest == {*bitwise, *predicates, "invert"}


def test_sharding_covers_every_primitive():
    gathering = set(EXPANSIONS)
    covered = {*ELEMENTWISE, *rules._RULES, *values._VIEWS, *CONTROL, *gathering}
    assert covered == TRACED - LEAVES - FOR_DERIVATIVES


class Roll(ops._Unary):
    op = "roll"
    shift: int


def expanded(node):
    parts = slice(-node.shift, None), slice(-node.shift)
    return prim.concat([prim.slice_axis(node.source, 0, part) for part in parts], 0)


def recipe(node, index, _):
    row = ix.remainder(index[0].plus(node.shape[0] - node.shift), node.shape[0])
    return elements.Recipe([(node.source, (row, *index[1:]))])


def roll(x, shift):
    return lt.Tensor(Roll((x._node,), x._node.types, shift))


@pytest.mark.parametrize("dtype", ["f8", pytest.param("c16", marks=pytest.mark.full)])
def test_a_new_primitive_runs_differentiates_and_batches(backend, dtype, monkeypatch):
    monkeypatch.setitem(EXPANSIONS, "roll", expanded)
    monkeypatch.setitem(elements.RECIPES, "roll", recipe)

    def everything(x, w):
        pulled = lt.grad(lambda y: lt.sum(roll(y, 2) * w.real))(x.real)
        pushed = lt.jvp(lambda y: roll(y, 2), (x,), (w,))[1]
        return roll(x, 2), pulled, pushed, lt.vmap(lambda row: roll(row, 1))(x)

    x, w = (uniform((5, 3), seed=k).astype(dtype) for k in (0, 1))
    expected = np.roll(x, 2, 0), np.roll(w.real, -2, 0), np.roll(w, 2, 0), np.roll(x, 1, 1)
    assert_close(lt.jit(everything, backend=backend)(x, w), expected)
