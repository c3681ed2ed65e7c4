"""Decides whether a graph is a linear function of some of its parameters."""

import enum
import functools
from collections.abc import Sequence
from typing import Any

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import Graph, Node, rewrite
from lazytensor._language.library import Differentiable
from lazytensor._transforms.activity import fold_of

# These elementwise operations are linear in all their inexact operands together.
_JOINTLY = {"add", "subtract", "negative", "conjugate", "real", "imag", "complex", "cast", "where"}


class Kind(enum.Enum):
    ZERO = enum.auto()
    FIXED = enum.auto()
    LINEAR = enum.auto()


Verdict = Kind | Node  # or the operation at which linearity is lost


def judge(graph: Graph, kinds: Sequence[Verdict]) -> Sequence[Verdict]:
    return rewrite(graph.outputs, _rule, dict(zip(graph.params, kinds, strict=True)))


def _summed(node: Node, kinds: Sequence[Verdict]) -> Verdict:
    if lost := next((kind for kind in kinds if isinstance(kind, Node)), None):
        return lost
    first, *others = set(kinds) - {Kind.ZERO} or {Kind.ZERO}
    return node if others else first


def _opaque(node: Node, kinds: Sequence[Verdict]) -> Verdict:
    """For a function about which nothing is known."""
    return _summed(node, [Kind.FIXED, *kinds])


def _rule(node: Node, kinds: list[Any]) -> Any:
    if node.has_results:
        return _several(node, kinds)
    if node.op == "const":
        return Kind.FIXED if prim.constant_value(node) else Kind.ZERO
    if node.op in ("check", "empty"):
        return kinds[0] if kinds else Kind.ZERO
    if node.op == "isnan" and kinds[0] in (Kind.LINEAR, Kind.ZERO):
        return Kind.ZERO  # linearity is a matter of numbers
    if node.op == "bitwise_and" and Kind.ZERO in kinds:
        return Kind.ZERO
    if node.op in ("multiply", "dot") or (node.op == "divide" and kinds[1] is Kind.FIXED):
        if Kind.ZERO in kinds:
            return Kind.ZERO
        if Kind.FIXED in kinds:
            return kinds[kinds[0] is Kind.FIXED]
        return _opaque(node, kinds)
    if (node.is_linear or node.op in _JOINTLY) and fold_of(node) in (None, "add"):
        is_data = [x.dtype.kind in "fc" or node.op in ("cast", "broadcast") for x in node.inputs]
        steering = _opaque(node, [k for k, flag in zip(kinds, is_data, strict=True) if not flag])
        data = [k for k, flag in zip(kinds, is_data, strict=True) if flag]
        if steering is Kind.FIXED and (node.dtype.kind in "fc" or data == [Kind.ZERO]):
            return _summed(node, data)
    return _opaque(node, kinds)


def _several(node: Node, kinds: list[Verdict]) -> Sequence[Verdict]:
    count = len(node.types)
    if isinstance(node, ops.Map):
        return judge(node.body, kinds)
    if node.op == "custom" and Kind.LINEAR in kinds:  # its rule says what its transpose is
        return [Kind.LINEAR] * count
    if isinstance(node, ops.Call) and isinstance(routine := node.routine, Differentiable):
        varying = [kind is not Kind.FIXED for kind in kinds]
        if any(varying) and routine.is_linear(varying):
            return [_summed(node, [k for k in kinds if k is not Kind.FIXED])] * count
    if node.op not in ("loop", "cond") or _opaque(node, kinds[:1]) is not Kind.FIXED:
        return [_opaque(node, kinds)] * count
    either = functools.partial(map, lambda *pair: _summed(node, pair))
    if not isinstance(node, ops.Loop):
        return list(either(*(judge(branch, kinds[1:]) for branch in node.bodies)))
    body, predicate = node.body, node.predicate
    kinds = [Kind.FIXED, *kinds[1:]]
    while (carries := [*either(kinds[1:], judge(body, kinds))]) != kinds[node.carried]:
        kinds[node.carried] = carries
    steering = _opaque(node, judge(predicate, kinds) if predicate else [])
    return carries if steering is Kind.FIXED else [steering] * count
