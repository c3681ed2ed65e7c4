"""Chooses how each matrix product is computed: as a sum that fuses, by tiles, or by a library."""

import math

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.elementwise import SHORT_REDUCTION
from codegen.graph.node import Node
from codegen.graph.optimise.thresholds import Thresholds
from codegen.graph.routine import Gemm

SMALLEST_TILED = 32  # elements of the small matrix; with fewer, each term is cheaper spelt out
FEWEST_ROWS = 8


def _swapped(x: Node) -> Node:
    rank = len(x.shape)
    order = (*range(rank - 2), rank - 1, rank - 2)
    if isinstance(x, ops.Transpose) and x.order == order:
        return x.source
    return prim.transpose(x, order)


def _is_transposed(x: Node) -> bool:
    return x.op == "transpose" and _swapped(x) is x.inputs[0]


def product(a: Node, b: Node, machine: Thresholds) -> Node:
    """A plain `reduce` is left for the caller to unroll, if it is short."""
    *batch, m, k = a.shape
    n = b.shape[-1]
    if min(m, n, k) < 2 or a.dtype.kind not in "fc" or max(m, n, k) >= 2**31:
        return _summed(a, b)
    is_stacked = machine.stacked_product and m * n * k >= machine.stacked_product
    is_large = m * n * k * (math.prod(batch) if is_stacked else 1) >= machine.library_product
    smallest = m * n * k // max(m, n, k)
    is_dense = is_large and machine.library_matrix and smallest >= machine.library_matrix
    is_dense = is_dense and min(m, n, k) > SHORT_REDUCTION
    if a.dtype.kind == "f" and not batch and not is_dense and (tiled := _tiled(a, b, machine)):
        return tiled
    if k <= SHORT_REDUCTION or not is_large:
        return _summed(a, b)
    flips = list(map(_is_transposed, (a, b)))
    stored = [x.inputs[0] if flip else x for x, flip in zip((a, b), flips, strict=True)]
    is_symmetric = stored[0] is stored[1] and flips[0] != flips[1]
    gemm = Gemm(a.dtype, math.prod(batch), m, n, k, flips[0], flips[1], is_symmetric)
    return prim.call(gemm, stored, [a.type._replace(shape=(*batch, m, n))])[0]


def _tiled(a: Node, b: Node, machine: Thresholds) -> Node | None:
    """One of the three lengths counts rows of samples, and the other two make a small matrix.

    Products that agree on their rows share a kernel, as those of a network's passes do.
    """
    (m, k), n = a.shape, b.shape[1]

    def is_small(rows: int, columns: int, nbytes: int) -> bool:
        return SMALLEST_TILED <= rows * columns <= nbytes // a.dtype.itemsize

    sums_samples = k >= 4 * max(m, n) or (_is_transposed(a) and 8 * k >= m)
    if sums_samples and k >= FEWEST_ROWS and is_small(m, n, machine.summed_matrix_bytes):
        if n >= min(m, 16):  # the columns go into vectors
            return prim.tall_product(_swapped(a), prim.dense(b), sums_rows=True)
        return _swapped(prim.tall_product(b, prim.dense(_swapped(a)), sums_rows=True))
    ways = [(a, b, False), (_swapped(b), _swapped(a), True)]
    for left, right, is_swapped in ways[:: -1 if n > 8 * m else 1]:
        is_thin = right.shape[1] <= machine.thin_product and right.size >= SMALLEST_TILED
        # Tiles read a transposed operand by a cache line for each term, which leaves less room.
        room = machine.shared_matrix_bytes // (4 if _is_transposed(left) else 1)
        is_shared = is_small(k, right.shape[1], room)
        if left.shape[0] >= FEWEST_ROWS and (is_thin or is_shared):
            result = prim.tall_product(left, prim.dense(right), sums_rows=False)
            return _swapped(result) if is_swapped else result
    return None


def _summed(a: Node, b: Node) -> Node:
    *batch, m, k = a.shape
    box = (*batch, m, k, b.shape[-1])
    left = prim.broadcast(prim.reshape(a, (*batch, m, k, 1)), box)
    right = prim.broadcast(prim.reshape(b, (*batch, 1, *b.shape[-2:])), box)
    return prim.reduce("add", prim.elementwise("multiply", left, right), (len(batch) + 1,))
