"""Applies NumPy's ufuncs to tensors. NumPy's own resolver chooses the dtypes."""

import functools
import operator as python_operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import lazytensor as lt
from codegen.graph import primitives as prim
from codegen.graph.node import BOOL, INDEX, DType, Node
from codegen.graph.primitives import elementwise as op
from lazytensor._language import arrays, promotion
from lazytensor._language.promotion import Operand, as_operand, convert, is_weak, kind_of
from lazytensor._language.tensor import Tensor
from lazytensor._ops import exact, products, ragged
from lazytensor._ops.outputs import write_result

_COMPARISONS = {
    "equal": python_operator.eq,
    "not_equal": python_operator.ne,
    "less": python_operator.lt,
    "less_equal": python_operator.le,
    "greater": python_operator.gt,
    "greater_equal": python_operator.ge,
}


def _like(x: Node, value: Any) -> Node:
    return prim.full(x.shape, value, x.dtype)


def _logical(name: str) -> Callable[..., Node]:
    return lambda *xs: op(name, *(prim.cast(x, BOOL) for x in xs))


def _only_for(kinds: str, name: str) -> Callable[[Node], Node]:
    return lambda x: op(name, x) if x.dtype.kind in kinds else x


def _scaling(factor: Callable[[Any], Any]) -> Callable[[Node], Node]:
    return lambda x: op("multiply", x, _like(x, factor(x.dtype.type(np.pi))))


def _reciprocal(x: Node) -> Node:
    if x.dtype.kind in "fc":
        return op("divide", _like(x, 1), x)
    return op("where", op("equal", op("absolute", x), _like(x, 1)), x, _like(x, 0))


def _log_add(exp: str, scale: float) -> Callable[[Node, Node], Node]:
    def log_add(a: Node, b: Node) -> Node:
        # Either side of each choice is exact, so derivatives are right at a tie too.
        a_leads = op("greater", a, b)
        larger, smaller = op("where", a_leads, a, b), op("where", a_leads, b, a)
        is_endless = op("bitwise_and", op("isinf", a), op("equal", a, b))  # and has no difference
        gap = op("where", is_endless, _like(a, 0), op("subtract", smaller, larger))
        return op("add", larger, op("multiply", op("log1p", op(exp, gap)), _like(a, scale)))

    return log_add


def _heaviside(x: Node, at_zero: Node) -> Node:
    step = op("maximum", op("sign", x), _like(x, 0))
    return op("where", op("equal", x, _like(x, 0)), at_zero, step)


def _spacing(x: Node) -> Node:
    outwards = op("where", op("less", x, _like(x, 0)), _like(x, -np.inf), _like(x, np.inf))
    return op("subtract", op("nextafter", x, outwards), x)


def _power(base: Node, exponent: Node) -> Node:
    scalar = exponent
    while scalar.op in ("broadcast", "reshape"):
        scalar = scalar.inputs[0]
    known = prim.constant_value(scalar) if scalar.op == "const" else None
    kind = base.dtype.kind
    if kind == "i" and (known is None or known < 0) and base.size:
        message = "Integers to negative integer powers are not allowed.\nMake the base a float."
        if known is not None:
            raise ValueError(message)
        ok = op("greater_equal", scalar, _like(scalar, 0))
        return op("power", base, promotion.checked(exponent, ok, ValueError, message))
    # NumPy computes these exponents exactly, and the root differs from pow at -0 and -inf.
    exact: dict[float, Callable[[], Node]] = {2: lambda: op("multiply", base, base)}
    if kind in "fc":
        exact |= {0.5: lambda: op("sqrt", base), -1: lambda: _reciprocal(base)}
    if known is not None:
        exact |= {1: lambda: base, 0: lambda: _like(base, 1)}
        return exact.get(known.item(), lambda: op("power", base, exponent))()
    if kind != "f" or scalar.shape:
        return op("power", base, exponent)
    # The rest of the exponent is then zero, which changes no bit but carries its derivative.
    factor, taken = _like(base, 1), _like(base, 0)
    for value, build in exact.items():
        is_equal = op("equal", exponent, _like(base, value))
        factor = op("where", is_equal, build(), factor)
        taken = op("where", is_equal, _like(base, value), taken)
    return op("multiply", factor, op("power", base, op("subtract", exponent, taken)))


# The ufuncs that are written with other operations.
COMPOSITE: dict[str, Callable[..., Node]] = {
    "positive": lambda x: x,
    "square": lambda x: op("multiply", x, x),
    "reciprocal": _reciprocal,
    "fabs": lambda x: op("absolute", x),
    "power": _power,
    "float_power": lambda a, b: op("power", a, b),
    "conjugate": _only_for("c", "conjugate"),
    "floor": _only_for("f", "floor"),
    "ceil": _only_for("f", "ceil"),
    "trunc": _only_for("f", "trunc"),
    "logical_and": _logical("bitwise_and"),
    "logical_or": _logical("bitwise_or"),
    "logical_xor": _logical("bitwise_xor"),
    "logical_not": _logical("invert"),
    "logaddexp": _log_add("exp", 1),
    "logaddexp2": _log_add("exp2", 1 / np.log(2)),
    "heaviside": _heaviside,
    "spacing": _spacing,
    "ldexp": exact.ldexp,
    "gcd": exact.gcd,
    "lcm": exact.lcm,
    "bitwise_count": exact.bitwise_count,
    "deg2rad": _scaling(lambda pi: pi / 180),
    "rad2deg": _scaling(lambda pi: 180 / pi),
}


def _compare_integers(name: str, operands: Sequence[Operand]) -> Node:
    """Integers compare by value, whatever their types."""
    holds = _COMPARISONS[name]
    a, b = operands
    for tensor, number, order in (a, b, 1), (b, a, -1):
        if isinstance(tensor, Tensor) and isinstance(number, int):
            limits = np.iinfo(tensor.dtype)
            if not limits.min <= number <= limits.max:
                return prim.full(tensor.shape, holds(*(0, number)[::order]), BOOL)
            both = convert(a, tensor.dtype), convert(b, tensor.dtype)
            return op(name, *promotion.broadcast_together(both))
    x, y = promotion.broadcast_together([promotion.as_node(each) for each in operands])
    dtype = np.result_type(x.dtype, y.dtype)
    if dtype.kind != "f":
        return op(name, prim.cast(x, dtype), prim.cast(y, dtype))
    # No type holds both int64 and uint64, but a negative value settles the matter alone.
    signed, order = (x, 1) if x.dtype.kind == "i" else (y, -1)
    unsigned = op(name, *(prim.cast(each, np.dtype(np.uint64)) for each in (x, y)))
    settled = prim.full(x.shape, holds(*(-1, 0)[::order]), BOOL)
    return op("where", op("less", signed, _like(signed, 0)), settled, unsigned)


def _resolve(
    ufunc: np.ufunc, operands: Sequence[Operand], dtype: Any, casting: Any
) -> Sequence[DType]:
    kinds = [BOOL if kind is bool else kind for kind in map(kind_of, operands)]
    rules = {"casting": casting}
    if dtype is not None:
        rules["signature"] = (*[None] * ufunc.nin, np.dtype(dtype))
    if all(map(is_weak, operands)):
        kinds = [np.dtype(kind) for kind in kinds]
    *inputs, output = ufunc.resolve_dtypes((*kinds, None), **rules)
    if output == np.float16:
        raise TypeError(
            f"NumPy's {ufunc.__name__} gives float16 here, which is not supported.\n"
            "Convert the argument with .astype('float32') first."
        )
    # A predicate, such as signbit, may take small integers as float16.
    return [arrays.check_dtype("f4" if each == np.float16 else each) for each in inputs]


def apply(ufunc: np.ufunc, *args: Any, dtype: Any = None, casting: Any = "same_kind") -> Node:
    name = ufunc.__name__
    if ufunc is np.matmul:
        return products.matmul(*args)._node
    operands = [as_operand(arg) for arg in args]
    if name in _COMPARISONS and all(np.dtype(kind_of(x)).kind in "iu" for x in operands):
        return _compare_integers(name, operands)
    dtypes = _resolve(ufunc, operands, dtype, casting)
    nodes = promotion.broadcast_together(list(map(convert, operands, dtypes)))
    return COMPOSITE[name](*nodes) if name in COMPOSITE else op(name, *nodes)


def operator(ufunc: np.ufunc, *args: Any) -> Tensor:
    """As Python's operator, under which Python numbers give a Python number."""
    if any(getattr(type(arg), "__array_ufunc__", True) is None for arg in args):
        return NotImplemented  # type: ignore[no-any-return]  # it asks to handle the operator
    if ragged.among(args):
        own = (
            lt.matmul
            if ufunc is np.matmul
            else functools.partial(ragged.elementwise, operator, ufunc)
        )
        return own(*args)
    if not all(map(promotion.is_array_like, args)):
        # An array compares with anything elementwise; `number == "auto"` stays Python's False.
        is_equality = ufunc in (np.equal, np.not_equal)
        if is_equality and not args[0]._scalar and isinstance(args[1], str | None):
            return Tensor(prim.full(args[0].shape, ufunc is np.not_equal, BOOL))
        return NotImplemented  # type: ignore[no-any-return]
    operands = [as_operand(arg) for arg in args]
    if not all(map(is_weak, operands)):
        is_square = ufunc is np.power and type(args[1]) is int and args[1] == 2
        if is_square and kind_of(operands[0]) == BOOL and not args[0]._scalar:
            return Tensor(apply(np.square, operands[0]))  # which has another dtype
        return Tensor(apply(ufunc, *operands))
    is_logic = ufunc.__name__.startswith(("bitwise", "invert"))
    if not is_logic and all(kind_of(x) is bool for x in operands):  # True + True is 2
        operands = [Tensor(convert(x, INDEX), weak=True) for x in operands]
    if ufunc is np.power and isinstance(operands[1], int) and operands[1] < 0:  # 2 ** -1 is 0.5
        operands[1] = float(operands[1])
    return Tensor(apply(ufunc, *operands), weak=True)


def in_place(ufunc: np.ufunc, target: Tensor, other: Any) -> Tensor:
    if target._scalar:
        return operator(ufunc, target, other)
    if ragged.among([target, other]):
        return getattr(lt, ufunc.__name__)(target, other, out=target)  # type: ignore[no-any-return]
    if ufunc is not np.matmul and not is_weak(operand := as_operand(other)):
        # For NumPy's own exception class when the result does not fit.
        ufunc.resolve_dtypes((target.dtype, kind_of(operand), target.dtype))
    return write_result(ufunc.__name__, apply(ufunc, target, other), target)
