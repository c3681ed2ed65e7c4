"""Elimination from primitives, which a member of a vmapped loop needs in place of a call."""

import numpy as np
import pytest

import lazytensor as lt
from codegen.graph.node import Graph, nested_nodes
from codegen.graph.resolve import replaced, without_derivative_rules
from tests.helpers import assert_close
from tests.libraries.matrices import definite, random, regular
from tests.libraries.test_linalg import ORACLE, more_systems, systems

full = pytest.mark.full


def operations(tensors):
    return [node.op for node in nested_nodes([x._node for x in tensors])]


def flat(results):
    return [x for each in results for x in (each if isinstance(each, tuple | list) else [each])]


def inlined(function, *tensors):
    def expand(node):
        return node.routine.inline(node.inputs, must=True)

    nodes = [x._node for x in tensors]
    graph = Graph.closing(nodes, [x._node for x in flat(function(lt.linalg, *tensors))])
    results = list(
        map(lt.Tensor, replaced(without_derivative_rules(graph), ["call"], expand)(nodes))
    )
    assert "call" not in operations(results)
    return results


@pytest.mark.parametrize(
    ("function", "shape", "dtype"),
    [
        (systems, (11, 11), "f8"),
        pytest.param(systems, (1, 1), "f8", marks=full),
        pytest.param(systems, (8, 8), "f8", marks=full),
        pytest.param(systems, (2, 2, 9, 9), "c16", marks=full),
        pytest.param(more_systems, (9, 9), "c16", marks=full),
    ],
)
def test_primitives_give_lapacks_results(backend, function, shape, dtype):
    arguments = regular(shape, dtype), definite(shape, dtype), random((*shape[:-1], 2), dtype)
    actual = lt.jit(lambda *traced: inlined(function, *traced), backend=backend)(*arguments)
    assert_close(actual, flat(function(ORACLE, *arguments)))


def expansion(n):
    tensors = lt.tensor("a", (n, n)), lt.tensor("positive", (n, n)), lt.tensor("b", (n, 2))
    return operations(inlined(systems, *tensors))


def test_tiny_matrices_need_no_run_time_index():
    assert not {"loop", "dynamic_slice", "update", "gather"} & set(expansion(8))


def test_the_code_for_larger_matrices_does_not_grow():
    assert len(expansion(128)) == len(expansion(30))


def test_a_looped_cholesky_reports_failure():
    factor = lt.jit(lambda a: inlined(lambda la, a: [la.cholesky(a)], a), backend="numpy")
    with pytest.raises(np.linalg.LinAlgError):
        factor(np.diag([1.0] * 9 + [-1.0]))
