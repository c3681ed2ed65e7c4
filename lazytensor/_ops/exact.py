"""Powers of two, common divisors and counts of bits, on nodes. Every step is exact."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.graph import primitives as prim
from codegen.graph.node import INDEX, DType, Node
from codegen.graph.primitives import elementwise as op
from lazytensor._language.control import while_loop
from lazytensor._language.promotion import as_node
from lazytensor._language.tensor import Tensor

Pair = tuple[Tensor, Tensor]


def _powers_of_two(dtype: DType) -> NDArray[Any]:
    info = np.finfo(dtype)
    return np.asarray(np.ldexp(np.ones((), dtype), np.arange(info.minexp, info.maxexp, dtype="i4")))


def ldexp(x: Node, exponent: Node) -> Node:
    """Three normal powers of two span every ratio of floats. The most extreme one comes last, so
    an earlier product rounds only if the result is zero or infinite anyway."""
    info, rest, steps = np.finfo(x.dtype), Tensor(exponent), []
    for _ in range(3):
        steps.append(rest.clip(info.minexp, info.maxexp - 1))
        rest = rest - steps[-1]
    powers = as_node(_powers_of_two(x.dtype))  # exp2 need not be exact
    for step in reversed(steps):
        position = prim.cast((step - info.minexp)._node, INDEX)
        x = op("multiply", x, prim.gather(powers, [0], [position]))
    return x


def frexp(x: Node) -> tuple[Node, Node]:
    is_ordinary = Tensor(op("isfinite", x)) & (Tensor(x) != 0)
    size = op("where", is_ordinary._node, op("absolute", x), prim.full(x.shape, 0.5, x.dtype))
    guess = Tensor(op("floor", op("log2", size))).astype(np.int32) + 1
    scaled = Tensor(ldexp(size, (-guess)._node))  # the logarithm may have rounded past an integer
    exponent = (guess + (scaled >= 1) - (scaled < 0.5)) * is_ordinary
    return ldexp(x, (-exponent)._node), exponent._node


def _magnitude(x: Node) -> Tensor:
    """Unsigned, as the most negative integer has none in its own type."""
    return Tensor(prim.cast(op("absolute", x), np.dtype(f"u{x.dtype.itemsize}")))


def _euclid(a: Tensor, b: Tensor) -> Tensor:
    def step(pair: Pair) -> Pair:
        a, b = pair  # where b is zero, so is the remainder
        return Tensor(op("where", (b == 0)._node, a._node, b._node)), a % b

    divisor: Tensor = while_loop(lambda pair: pair[1].any(), step, (a, b))[0]
    return divisor


def gcd(a: Node, b: Node) -> Node:
    return prim.cast(_euclid(_magnitude(a), _magnitude(b))._node, a.dtype)


def lcm(a: Node, b: Node) -> Node:
    x, y = _magnitude(a), _magnitude(b)
    return prim.cast((x // _euclid(x, y) * y)._node, a.dtype)


def bitwise_count(x: Node) -> Node:
    """Adds neighbouring fields of one, two and four bits, and then all the bytes."""
    fields, width = _magnitude(x), 8 * x.dtype.itemsize
    ones = (2**width - 1) // 255  # a one in each byte
    for shift, mask in (1, 0x55), (2, 0x33), (4, 0x0F):
        fields = (fields & mask * ones) + (fields >> shift & mask * ones)
    return prim.cast((fields * ones >> width - 8)._node, np.dtype(np.uint8))
