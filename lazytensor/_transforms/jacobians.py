"""Whole matrices of derivatives: one mode or the other, mapped over a basis."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import lazytensor as lt
from lazytensor._language import nests
from lazytensor._language.control import tensors_of
from lazytensor._language.errors import public
from lazytensor._language.tensor import Tensor
from lazytensor._transforms.activity import Nodes
from lazytensor._transforms.derivatives import (
    Argnums,
    Function,
    as_tensors,
    called,
    trace_by,
    transposed,
    value_part,
)
from lazytensor._transforms.forward import push_forward
from lazytensor._transforms.replay import with_silent_bodies
from lazytensor._transforms.tracing import Traced, delivered
from lazytensor._transforms.vmap import vmap


def _bounds(models: Sequence[Tensor]) -> list[tuple[int, int]]:
    return list(itertools.pairwise(itertools.accumulate((x.size for x in models), initial=0)))


def _blocks(apply: Function, models: Sequence[Tensor]) -> list[list[Tensor]]:
    """For each model and each result of `apply`: the results for all its unit vectors."""
    bounds = _bounds(models)
    total = sum(x.size for x in models)
    basis = [
        lt.eye(total, x.size, -start, x.dtype).reshape(total, *x.shape)
        for x, (start, _) in zip(models, bounds, strict=True)
    ]
    stacks = vmap(lambda *unit: tensors_of(apply([x._node for x in unit]))[0])(*basis)
    return [
        [stack[start:stop].reshape(*x.shape, *stack.shape[1:]) for stack in stacks]
        for x, (start, stop) in zip(models, bounds, strict=True)
    ]


def _by_output(traced: Traced, is_forward: bool) -> list[list[Tensor]]:
    inputs, (outputs, _) = traced.inputs, value_part(traced)
    if not is_forward:
        return _blocks(lambda unit: transposed(traced, unit, conjugate=False), outputs)
    graph = with_silent_bodies(traced.graph, len(outputs))  # the call itself has had their effects

    def column(unit: Nodes) -> list[Tensor]:
        return as_tensors(push_forward(graph, traced.operands, traced.padded(unit))[1], outputs)

    columns = _blocks(column, inputs)
    return [
        [
            lt.moveaxis(blocks[k], range(x.ndim), range(-x.ndim, 0))
            for x, blocks in zip(inputs, columns, strict=True)
        ]
        for k in range(len(outputs))
    ]


@public
def jacobian(
    fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    """A function that gives the Jacobian of `fun`, with the output's axes before the input's.

    It takes forward mode unless there are more inputs than outputs, or a custom rule. A complex
    argument needs the promise that `fun` is `holomorphic`, and gets the complex derivative.
    """

    @functools.wraps(fun, updated=())
    @public
    def derivative(*args: Any, **kwargs: Any) -> Any:
        traced = trace_by(fun, argnums, args, kwargs, has_aux)
        (outputs, structure), inputs = value_part(traced), traced.inputs
        if not holomorphic and any(x.dtype.kind == "c" for x in inputs):
            raise TypeError(
                "A function of complex values has a Jacobian only if it is holomorphic.\n"
                "Pass holomorphic=True if it is; otherwise use lt.grad, lt.jvp or lt.vjp."
            )
        is_forward = sum(x.size for x in inputs) <= sum(x.size for x in outputs)
        is_forward &= not traced.graph.contains("custom")
        is_forward |= any(x.dtype.kind != "f" for x in (*inputs, *outputs))
        value, aux = called(traced)
        rows = _by_output(traced, is_forward) if inputs and outputs else [[] for _ in outputs]
        blocks = (nests.unflatten(traced.input_structure, iter(row)) for row in rows)
        found = nests.unflatten(structure, blocks)
        # Outside a trace, effects happen with the value.
        found, aux, _ = delivered((found, aux, value), traced.is_eager)
        return (found, aux) if has_aux else found

    return derivative


@public
def hessian(
    fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    """A function that gives the second derivatives of `fun`: the Jacobian of its Jacobian."""
    return jacobian(jacobian(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)
