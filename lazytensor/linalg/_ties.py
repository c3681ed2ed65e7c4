"""Reverse mode through eigenvectors and singular vectors whose values may be tied.

Their rules divide by gaps between values. For a result such as (v * f(w)) @ v.T, which does not
depend on the basis chosen among tied vectors, the numerator vanishes with the gap, and l'Hôpital's
rule gives the limit: the vectors' cotangents are graphs, which can be differentiated by the values.
"""

import contextlib
import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.elementwise import ELEMENTWISE
from codegen.graph.node import Graph, Node, rewrite, toposort
from lazytensor._language.library import Partials, Tensors
from lazytensor._language.tensor import Tensor
from lazytensor._ops.creation import arange, zeros_like
from lazytensor._ops.elementwise import maximum, where
from lazytensor._transforms.activity import Nodes, or_zeros
from lazytensor._transforms.forward import push_forward
from lazytensor.linalg._given import Given, only_if
from lazytensor.linalg._matrices import held, noise, provided

_NO_LIMIT = (
    "The derivative depends on vectors whose eigenvalues or singular values are tied or zero.\n"
    "Use them only in a form such as (v * f(w)) @ v.T of eigh or svd, which does not depend on "
    "their choice, and form it in the loop body or branch that has the decomposition."
)
_FORWARD = (
    "Forward mode and higher derivatives cannot follow vectors whose eigenvalues or singular "
    "values are tied or zero.\nUse lt.grad or lt.vjp, once."
)
_SUMS = "add", "subtract", "concat", "update", "scatter", "where", "complex"
_LEEWAY = 32

Numerators = Callable[[Tensors, Tensors], Tensors]  # of the vectors, and their cotangents


class Gaps(NamedTuple):
    """For each pair of values, `down * value[i] + value[j]`. Pairs that are `exempt` are unused."""

    down: int
    exempt: Any = False

    def of(self, values: Tensor) -> Tensor:
        across = values[..., None, :]
        return across + self.down * values[..., None] if self.down else across


def _eps(values: Tensor) -> float:
    return float(np.finfo(values.dtype).eps)


def _largest(values: Tensor) -> Tensor:
    return abs(held(values)).max(-1)[..., None, None]


def _are_within(gaps: Gaps, values: Tensor, share: float) -> Tensor:
    is_close = abs(gaps.of(held(values))) <= share * _largest(values)
    return where(gaps.exempt, False, is_close)


def over_gaps(x: Tensor, gaps: Gaps, values: Tensor) -> Tensor:
    """For forward mode, which cannot see what becomes of the vectors, and so raises at a tie."""
    inverse = where(gaps.exempt, 0, 1 / where(gaps.exempt, 1, gaps.of(values)))
    return x * provided(~_are_within(gaps, values, noise(values)), inverse, _FORWARD)


class _Use(NamedTuple):
    """How the vectors' cotangents depend on the values, which may also be read off the matrix."""

    graph: Graph  # from (values, matrix, *operands)
    operands: list[Node]
    is_whole: bool  # it shows every place where the values meet the vectors


def _gives_only_values(node: Node) -> bool:
    return isinstance(node, ops.Call) and not getattr(node.routine, "gives_vectors", True)


def _treats_values_alike(operands: Nodes, variable: set[Node]) -> bool:
    """Whether these are constants, or the same all along their last axis."""

    def is_settled(node: Node) -> bool:
        return node not in variable or node.op not in (*ELEMENTWISE, "broadcast", "check", "cast")

    def is_alike(node: Node) -> bool:
        return node not in variable or (not node.has_results and node.shape[-1:] in ((), (1,)))

    sources = toposort(operands, lambda node: is_settled(node) or is_alike(node))
    return all(map(is_alike, filter(is_settled, sources)))


def _use_of(values: Node, matrix: Node, vectors: Nodes, cotangents: Nodes) -> _Use:
    """Loops and calls that take values only after they have met the vectors count as constants.

    That changes no limit, and keeps a chain of decompositions from multiplying in size.
    """
    moving, by_values, by_vectors = {values, matrix}, {values}, set(vectors)
    variable = moving | by_vectors
    scaled = set(vectors)  # each of whose terms has a vector as a factor
    is_whole = True
    for node in toposort(cotangents, variable.copy().__contains__):
        if node in variable or (node.op != "input" and variable.isdisjoint(node.inputs)):
            continue
        variable.add(node)
        if node.has_results:
            has_values = not by_values.isdisjoint(set(node.inputs) - by_vectors)
            if not by_vectors.isdisjoint(node.inputs):
                is_whole &= not has_values
            elif has_values or (_gives_only_values(node) and node.inputs[0] in moving):
                moving.add(node)
                by_values.add(node)
            continue
        for dependents in moving, by_values, by_vectors:
            if not dependents.isdisjoint(node.inputs):
                dependents.add(node)
        terms = [
            x in scaled for x in node.inputs if x in variable and x.types[0].dtype.kind in "fc"
        ]
        if terms and (all if node.op in _SUMS else any)(terms):
            scaled.add(node)
    inner = moving - {values, matrix}
    needed = toposort(cotangents, lambda node: node not in inner)
    given = [values, matrix, *(x for x in needed if x not in moving)]
    if vectors:
        is_whole &= all(x in scaled or x not in variable for x in cotangents)
    else:  # a cotangent that came whole from another body would hide how it depends on the values
        is_whole = _treats_values_alike(given[2:], variable)
    params = prim.fresh(given)
    outputs = rewrite(cotangents, known=dict(zip(given, params, strict=True)))
    return _Use(Graph.closing(params, outputs), given[2:], is_whole)


@dataclass(frozen=True)
class _Final(Given):
    """(x, ok): `x`, which has a further derivative only if all is `ok`."""

    name = "final"
    value_at = 0

    def jvp(self, operands: Tensors, results: Tensors, tangents: Partials) -> Partials:
        return [None if tangents[0] is None else provided(operands[1], tangents[0], _FORWARD)]


@dataclass(frozen=True)
class Quotients:
    """`numerators(vectors, cotangents)`, each over its `gaps`. All cotangents are conjugated."""

    matrix: Tensor
    values: Tensor
    vectors: Tensors
    numerators: Numerators
    gaps: Sequence[Gaps]
    # The matrix with these vectors and other values. Without it, no limit is taken.
    composed: Callable[[Tensors, Tensor], Tensor] | None
    are_of_values: bool = False  # the cotangents, and not of the vectors

    def __call__(self, of_values: Tensor, of_vectors: Tensors, sizes: Tensor) -> list[Tensor]:
        """`sizes` has the length of the cotangents that go with each value."""
        values, eps = held(self.values), _eps(self.values)
        near = [_are_within(gaps, values, eps**0.5) for gaps in self.gaps]
        is_needed = functools.reduce(operator.or_, (each.any() for each in near))
        plain = self.numerators(self.vectors, of_vectors)
        limits, is_whole = self._limits(is_needed, of_vectors, plain)
        quotients = []
        for gaps, is_near, top, limit in zip(self.gaps, near, plain, limits, strict=True):
            sums = Gaps(abs(gaps.down))
            bottom, local, size = gaps.of(self.values), sums.of(abs(values)), sums.of(held(sizes))
            if is_whole:  # the numerator must vanish with the gap
                reach = eps**0.5 * local + eps * _largest(values)
                takes = is_near & (abs(top) <= _LEEWAY * (eps**0.5 * size + reach * abs(limit)))
            else:  # nothing at all may be asked of the pair
                takes = is_near & (size == 0) & (limit == 0) & (sums.of(abs(of_values)) == 0)
            fails = _are_within(gaps, values, noise(values)) & ~takes
            skips = takes | gaps.exempt
            found = where(skips, where(takes, limit, 0), top / where(skips, 1, bottom.conj()))
            found = provided(~fails | (top != top), found, _NO_LIMIT)
            quotients.append(_Final()(found, ~takes))
        return quotients

    def _limits(
        self, is_needed: Tensor, cotangents: Tensors, models: Tensors
    ) -> tuple[Tensors, bool]:
        """The quotients' limits as close values move apart, and whether to trust them."""
        vectors = [x._node for x in self.vectors]
        sources = self.values._node, self.matrix._node, [] if self.are_of_values else vectors
        use = _use_of(*sources, [x._node for x in cotangents])

        def limits(*given: Tensor) -> list[Tensor]:
            own, rest = given[: len(vectors)], [x._node for x in given[len(vectors) :]]
            way = _apart(Tensor(rest[0]))
            tangents = [way._node, self.composed(own, way)._node if self.composed else None]
            outputs, moved = push_forward(use.graph, rest, tangents + [None] * len(use.operands))
            changes = [*map(Tensor, map(or_zeros, moved, outputs))]
            steps = (gaps.of(way) for gaps in self.gaps)
            tops = self.numerators(own, changes)
            return [x / where(step == 0, 1, step) for x, step in zip(tops, steps, strict=True)]

        operands = map(held, (*self.vectors, self.values, self.matrix, *map(Tensor, use.operands)))
        with contextlib.suppress(NotImplementedError):  # a rule that has no forward mode
            return only_if(is_needed, limits, *operands), use.is_whole and bool(self.composed)
        return [zeros_like(x) + np.nan for x in models], False


def _apart(values: Tensor) -> Tensor:
    """A direction in which close values separate, and those close to zero leave it."""
    is_close = _are_within(Gaps(-1), values, 2 * _eps(values) ** 0.5)
    order = arange(values.shape[-1])
    # Sorted values have their close ones beside them, so each run counts up from its first.
    joins = (is_close & (order[:, None] == order - 1)).any(-2)
    first = maximum.accumulate(where(joins, 0, order), axis=-1)
    return (1 + order - first).astype(values.dtype)
