"""The derivatives of the elementwise operations, one row each.

A row has a function for each operand, which scales `t` by that partial derivative, given the result
and the operands. Scaling is its own transpose, so a row serves forward and reverse mode alike.
"""

import math
from collections.abc import Callable

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import Node
from lazytensor._language.tensor import Tensor
from lazytensor._ops import elementwise as ew

Partial = Callable[..., Tensor] | None  # None where it is zero


def _same(t: Tensor, *_: Tensor) -> Tensor:
    return t


def _opposite(t: Tensor, *_: Tensor) -> Tensor:
    return -t


def _by_base(t: Tensor, _: Tensor, a: Tensor, b: Tensor) -> Tensor:
    lowered = ew.where(b == 0, 0, b - 1)
    return t * (b * Tensor(prim.elementwise("power", a._node, lowered._node)))


def _if_chosen(t: Tensor, y: Tensor, own: Tensor, other: Tensor) -> Tensor:
    """A tie is shared equally."""
    return ew.where(own == y, ew.where(other == y, t * 0.5, t), 0)


def _quotient(y: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return ew.rint((a - y) / b)


def _share(x: Tensor, length: Tensor) -> Tensor:
    return x / ew.where(length == 0, 1, length)


_EXTREME = _if_chosen, lambda t, y, a, b: _if_chosen(t, y, b, a)


def _table() -> dict[str, tuple[Partial, ...]]:
    return {
        "add": (_same, _same),
        "subtract": (_same, _opposite),
        "multiply": (lambda t, y, a, b: t * b, lambda t, y, a, b: a * t),
        "divide": (lambda t, y, a, b: t / b, lambda t, y, a, b: -t * (y / b)),
        "power": (_by_base, lambda t, y, a, b: t * (y * ew.log(ew.where(a == 0, 1, a)))),
        "negative": (_opposite,),
        "absolute": (lambda t, y, x: t * ew.sign(x),),
        "where": (
            None,
            lambda t, y, test, a, b: ew.where(test, t, 0),
            lambda t, y, test, a, b: ew.where(test, 0, t),
        ),
        **dict.fromkeys(("remainder", "fmod"), (_same, lambda t, y, a, b: -t * _quotient(y, a, b))),
        **dict.fromkeys(("maximum", "minimum", "fmax", "fmin"), _EXTREME),
        "sqrt": (lambda t, y, x: t * 0.5 / y,),
        "cbrt": (lambda t, y, x: t / (3 * y * y),),
        "exp": (lambda t, y, x: t * y,),
        "exp2": (lambda t, y, x: t * (y * math.log(2)),),
        "expm1": (lambda t, y, x: t * ew.exp(x),),
        "log": (lambda t, y, x: t / x,),
        "log2": (lambda t, y, x: t / (x * math.log(2)),),
        "log10": (lambda t, y, x: t / (x * math.log(10)),),
        "log1p": (lambda t, y, x: t / (1 + x),),
        "sin": (lambda t, y, x: t * ew.cos(x),),
        "cos": (lambda t, y, x: -t * ew.sin(x),),
        "tan": (lambda t, y, x: t * (1 + y * y),),
        "arcsin": (lambda t, y, x: t / ew.sqrt((1 - x) * (1 + x)),),
        "arccos": (lambda t, y, x: -t / ew.sqrt((1 - x) * (1 + x)),),
        "arctan": (lambda t, y, x: t / (1 + x * x),),
        "arctan2": (
            lambda t, y, a, b: t * (b / ew.hypot(a, b) / ew.hypot(a, b)),
            lambda t, y, a, b: -t * (a / ew.hypot(a, b) / ew.hypot(a, b)),
        ),
        "sinh": (lambda t, y, x: t * ew.cosh(x),),
        "cosh": (lambda t, y, x: t * ew.sinh(x),),
        "tanh": (lambda t, y, x: t * (1 - y * y),),
        "arcsinh": (lambda t, y, x: t / ew.cosh(y),),
        "arccosh": (lambda t, y, x: t / (ew.sqrt(x - 1) * ew.sqrt(x + 1)),),
        "arctanh": (lambda t, y, x: t / ((1 - x) * (1 + x)),),
        "hypot": (lambda t, y, a, b: t * _share(a, y), lambda t, y, a, b: t * _share(b, y)),
        "copysign": (lambda t, y, a, b: ew.where(ew.signbit(a) == ew.signbit(b), t, -t), None),
        "nextafter": (_same, None),
        **dict.fromkeys(("floor", "ceil", "trunc", "rint", "sign"), (None,)),
        "floor_divide": (None, None),
    }


PARTIALS = _table()


def _is_sum_of_squares(node: Node) -> bool:
    """Or a multiple of one, as a variance is."""
    pending, seen = [node], set()
    while pending:
        if (x := prim.viewed(pending.pop())) in seen:
            continue
        seen.add(x)
        scaled = [y for y in x.inputs if prim.viewed(y).op != "const"]
        if x.op == "multiply" and x.inputs[0] is x.inputs[1]:
            continue
        if x.op == "dot" and x.size == 1 and len({*map(prim.viewed, x.inputs)}) == 1:
            continue
        is_sum = x.op in ("add", "concat", "cast") or (
            isinstance(x, ops.Reduce) and x.fold == "add"
        )
        if x.op == "divide":
            pending.append(x.inputs[0])
        elif is_sum or (x.op == "multiply" and len(scaled) == 1):
            pending += scaled
        else:
            return False
    return True


def partials_of(node: Node) -> tuple[Partial, ...]:
    """Its row, except that a Euclidean length has the slope 0 at zero, as `abs` does."""
    if node.op == "sqrt" and node.dtype.kind == "f" and _is_sum_of_squares(node.inputs[0]):
        return (lambda t, y, x: ew.where(y == 0, 0, t * 0.5 / ew.where(y == 0, 1, y)),)
    return PARTIALS[node.op]


# Where a complex operand makes the row above wrong: the tangent, which is linear over the reals.
NOT_HOLOMORPHIC: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "absolute": lambda t, y, z: _share(z.real, y) * t.real + _share(z.imag, y) * t.imag,
    "sign": lambda t, y, z: 1j * y * _share((y.conj() * t).imag, abs(z)),
}
