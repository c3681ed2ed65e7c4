"""Which elements of a value the output depends on, so that the others add nothing to a gradient.

What `where`, `maximum` or an index did not choose has a cotangent of zero, but zero times an
infinite derivative is NaN. So a mask travels back beside the cotangent, and clears those products.
Testing the cotangent for zero would not do: cos(sqrt(x)) at 0 would get the slope 0, not -1/2.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import lazytensor as lt
from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.elementwise import ELEMENTWISE
from codegen.graph.node import Node, toposort
from lazytensor._language.tensor import Tensor
from lazytensor._transforms import transposes
from lazytensor._transforms.activity import fold_of

_EXTREMES = {"maximum", "minimum", "fmax", "fmin"}
_CHOOSING = {"slice", "dynamic_slice", "gather", "update", "scatter"}
# Their transposes only move, add and select cotangents.
_HARMLESS = {"add", "subtract", "negative", "where", "concat", "result", *_EXTREMES, *_CHOOSING}
_HARMLESS |= transposes.TRANSPOSES.keys() - {"dot"}


class Reach(NamedTuple):
    """A mask is not exact beyond a loop or branch, where it is read off the cotangent instead."""

    mask: Node
    is_exact: bool = True

    @classmethod
    def read_off(cls, cotangent: Node) -> "Reach":
        return cls((Tensor(cotangent) != 0)._node, is_exact=False)

    def to(self, mask: Tensor) -> "Reach":
        return Reach(mask._node, self.is_exact)

    def cleared(self, x: Node) -> Node:
        mask, values = Tensor(self.mask), Tensor(x)
        if self.is_exact:
            return lt.where(mask, values, 0)._node
        return lt.where(lt.isnan(values) & ~mask, 0, values)._node


Reaches = Sequence[Reach | None]  # None reaches every element


def either(a: Reach | None, b: Reach | None) -> Reach | None:
    if a is None or b is None or a == b:
        return a and b
    return Reach((Tensor(a.mask) | Tensor(b.mask))._node, a.is_exact and b.is_exact)


def is_harmless(node: Node) -> bool:
    """Whether a cotangent of zero stays zero on its way through, whatever the operands are."""
    if node.op in ("multiply", "divide"):
        factors = node.inputs[node.op == "divide" :]
        return any(prim.viewed(x).op == "const" for x in factors)
    return node.op in _HARMLESS and fold_of(node) != "multiply"


def exposed(order: Iterable[Node], start: Iterable[Node]) -> set[Node]:
    """The nodes, besides `start`, from which a cotangent goes on to meet a harmful one."""
    found = set(start)
    for node in order:
        if not is_harmless(node) or not found.isdisjoint(node.inputs):
            found.add(node)
    return found


def of_operand(node: Node, reach: Reach | None, k: int) -> Reach | None:
    """What `node` passes on to its operand `k`."""
    operand, fold = node.inputs[k], fold_of(node)
    if node.op == "where":
        test = Tensor(node.inputs[0])
        return _narrowed(reach, test if k == 1 else ~test)
    if node.op in _EXTREMES:
        return _narrowed(reach, _wins(operand, node))
    if node.op in ELEMENTWISE or node.op in ("cast", "check"):
        return reach
    if node.op == "reduce":
        spread = transposes.TRANSPOSES["reduce"]
        reach = reach and reach.to(Tensor(spread(node, reach.mask, 0)))
        if fold in _EXTREMES:
            return _narrowed(reach, _wins(operand, spread(node, node, 0)))
        return reach
    if node.op == "dot":
        lines = _lines(node, reach, k)
        return lines and lines.to(lt.broadcast_to(Tensor(lines.mask), operand.shape))
    if fold not in (None, "add") or (reach is None and node.op not in _CHOOSING):
        return None
    counts = prim.cast(reach.mask, node.dtype) if reach else prim.full(node.shape, 1, node.dtype)
    if isinstance(node, ops.Concat):
        counts = transposes.pieces(node, counts)[k]
    elif node.op in transposes.TRANSPOSES:
        counts = transposes.TRANSPOSES[node.op](node, counts, k)
    elif isinstance(node, transposes.Read):
        counts = transposes.add_into(None, node, counts)
    else:
        return None
    return Reach((Tensor(counts) != 0)._node, reach is None or reach.is_exact)


def with_cleared_factors(dot: Node, reach: Reach | None) -> Node:
    """The product, without the rows and columns that only elements out of reach were made from."""

    def cleared(k: int) -> Node:
        lines, factor = _lines(dot, reach, k), Tensor(dot.inputs[k])
        if lines is None:
            return factor._node
        return lines.to(lt.broadcast_to(Tensor(lines.mask), factor.shape)).cleared(factor._node)

    return dot.with_inputs([cleared(0), cleared(1)])


def _lines(dot: Node, reach: Reach | None, k: int) -> Reach | None:
    """The first factor's rows or the second's columns that are within reach.

    A mask that is made of the product itself, as a rectifier's is, hides no missing data. It is
    dropped, as to reduce it would keep a network's layers from sharing a kernel.
    """
    if reach is None or dot.shape[-2 + k] == 1:
        return None
    if dot.shape[-1 - k] > 1 and dot in toposort([reach.mask], lambda x: x is dot):
        return None
    return reach.to(Tensor(reach.mask).any(-1 - k, keepdims=True))


def _wins(candidate: Node, extreme: Node) -> Tensor:
    return (Tensor(candidate) == Tensor(extreme)) | lt.isnan(Tensor(extreme))


def _narrowed(reach: Reach | None, test: Tensor) -> Reach:
    return reach.to(Tensor(reach.mask) & test) if reach else Reach(test._node)
