"""Operators on real-valued nodes, so that formulas read as they do on paper."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from codegen.graph import primitives as prim
from codegen.graph.node import DType, Node


def _binary(op: str, reflected: bool = False) -> Callable[[Real, Real | float], Real]:
    return lambda a, b: apply(op, b, a) if reflected else apply(op, a, b)


class Real:
    """A real or Boolean node. Python numbers take its shape and dtype."""

    def __init__(self, node: Node) -> None:
        self.node = node

    __add__, __radd__ = _binary("add"), _binary("add", reflected=True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", reflected=True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", reflected=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", reflected=True)
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __and__, __or__ = _binary("bitwise_and"), _binary("bitwise_or")
    equals = _binary("equal")

    def __neg__(self) -> Real:
        return apply("negative", self)

    def __abs__(self) -> Real:
        return apply("absolute", self)

    def __invert__(self) -> Real:
        return apply("invert", self)

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    def like(self, value: Real | float) -> Real:
        if isinstance(value, Real):
            return value
        return Real(prim.full(self.node.shape, value, self.dtype))

    def astype(self, dtype: DType) -> Real:
        return Real(prim.cast(self.node, dtype))


class Pair(NamedTuple):
    re: Real
    im: Real

    def like(self, re: float, im: float) -> Pair:
        return Pair(self.re.like(re), self.im.like(im))

    def astype(self, dtype: DType) -> Pair:
        """Both parts converted to the real `dtype`."""
        return Pair(self.re.astype(dtype), self.im.astype(dtype))

    def scaled(self, factor: Real | float) -> Pair:
        return Pair(self.re * factor, self.im * factor)

    def either(self, predicate: str) -> Real:
        return apply(predicate, self.re) | apply(predicate, self.im)

    def both(self, predicate: str) -> Real:
        return apply(predicate, self.re) & apply(predicate, self.im)


def apply(op: str, *operands: Real | float) -> Real:
    """The elementwise operation `op`. Its last `Real` operand gives the numbers their dtype."""
    model = next(x for x in reversed(operands) if isinstance(x, Real))
    return Real(prim.elementwise(op, *(model.like(x).node for x in operands)))


def where(condition: Real, yes: Real | float, no: Real | float) -> Real:
    assert isinstance(yes, Real) or isinstance(no, Real), "two numbers have no dtype"
    return apply("where", condition, yes, no)


def choose(condition: Real, yes: Pair, no: Pair) -> Pair:
    return Pair(where(condition, yes.re, no.re), where(condition, yes.im, no.im))


def copysign(magnitude: Real | float, sign: Real) -> Real:
    return apply("copysign", magnitude, sign)
