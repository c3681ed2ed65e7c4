"""Linear systems of which only products are known. Derivatives are those of the exact solution."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import lazytensor as lt
from codegen.graph import primitives as prim
from codegen.graph.node import Graph
from lazytensor import Tensor
from lazytensor._language import scope
from lazytensor._language.library import Partials, Tensors
from lazytensor._transforms.activity import as_partials, from_partials
from lazytensor._transforms.forward import push_forward
from lazytensor._transforms.reverse import pull_back_graph
from lazytensor.ode import _model
from lazytensor.ode._relay import Relay

MEMORY = 16  # directions
MOST_ITERATIONS = 300

Operator = Callable[[Tensor], Tensor]


class _Iterate(NamedTuple):
    x: Tensor
    residual: Tensor
    directions: Tensor
    images: Tensor  # of the directions, and orthonormal
    turns: Tensor


def _orthomin(apply: Operator, b: Tensor) -> Tensor:
    """Eisenstat, Elman and Schultz, SIAM J. Numer. Anal. 20 (1983).

    NaN unless it converges, which rejects the step. A shorter one has an easier system.
    """
    scale = lt.max(abs(b))
    b = b / lt.where(scale > 0, scale, 1)
    goal = 1e-4 * float(lt.finfo(b.dtype).eps) * (b @ b)

    def improved(last: _Iterate) -> _Iterate:
        direction, image = last.residual, apply(last.residual)
        for _ in range(2):  # once would lose orthogonality, as the image is mostly old
            overlaps = last.images @ image
            direction = direction - overlaps @ last.directions
            image = image - overlaps @ last.images
        length, k = lt.sqrt(image @ image), last.turns % MEMORY
        direction, image = direction / length, image / length
        gain = image @ last.residual
        return _Iterate(
            last.x + gain * direction,
            last.residual - gain * image,
            last.directions.at[k].set(direction),
            last.images.at[k].set(image),
            last.turns + 1,
        )

    def goes_on(last: _Iterate) -> Tensor:
        return (last.residual @ last.residual > goal) & (last.turns < MOST_ITERATIONS)

    blank = lt.zeros((MEMORY, len(b)), b.dtype)
    first = _Iterate(lt.zeros_like(b), b, blank, blank, lt.zeros((), int))
    last = lt.while_loop(goes_on, improved, first)
    return lt.where(last.residual @ last.residual <= goal, scale * last.x, lt.nan)


def _solved(product: Graph, b: Tensor, operands: Sequence[Tensor]) -> Tensor:
    """`product` takes a vector and the operands."""

    def iterated(b: Tensor, *operands: Tensor) -> Tensor:
        return _orthomin(lambda v: Tensor(product([x._node for x in (v, *operands)])[0]), b)

    given = [b, *operands]
    (x,) = _model.closed(iterated, *given)([prim.stop_gradient(x._node) for x in given])
    return _Exact(1, product)(given, [Tensor(x)])[0]


@dataclass(frozen=True)
class _Exact(Relay):
    product: Graph

    def jvp(self, operands: Tensors, results: Tensors, tangents: Partials) -> Partials:
        at = [x._node for x in (results[0], *operands[1:-1])]
        _, (change,) = push_forward(self.product, at, [None, *from_partials(tangents[1:-1])])
        b = lt.zeros_like(results[0]) if tangents[0] is None else tangents[0]
        return [_solved(self.product, b - Tensor(change) if change else b, operands[1:-1])]

    def vjp(
        self, operands: Tensors, results: Tensors, cotangents: Partials, wanted: Sequence[bool]
    ) -> Partials:
        if (b := cotangents[0]) is None:
            return [None] * len(operands)
        params, at = self.product.params, [x._node for x in (results[0], *operands[1:-1])]
        by_vector = [k == 0 for k in range(len(params))]
        image = pull_back_graph(self.product, params, params[:1], by_vector)[0]
        assert image
        y = _solved(Graph(params, (image,)), b, operands[1:-1])
        found = pull_back_graph(self.product, at, [(-y)._node], [False, *wanted[1:-1]])
        return [y if wanted[0] else None, *as_partials(found[1:]), None]


def inverse(apply: Operator, like: Tensor) -> Operator:
    with scope.tracing() as inner:
        inner.begin_effects(None)
        v = inner.argument(like._value.type)
        image = apply(Tensor(v))._node
    (product,), operands = scope.close_together([(inner, [v], [image])])
    return lambda b: _solved(product, b, list(map(Tensor, operands)))
