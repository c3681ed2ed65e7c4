"""`lt.to_sympy`: runs a graph on NumPy arrays whose elements are sympy expressions."""

import functools
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import DType, Node, rewrite
from lazytensor._language import arrays, promotion
from lazytensor._language.errors import public
from lazytensor._language.sources import Data, Named, State

MAX_ELEMENTS = 10_000

_SAME_NAME = "sqrt exp log sin cos tan sinh cosh tanh sign floor conjugate"
_OTHER_NAME = {
    "absolute": "Abs",
    "ceil": "ceiling",
    "real": "re",
    "imag": "im",
    "remainder": "Mod",
    "maximum": "Max",
    "minimum": "Min",
    "fmax": "Max",
    "fmin": "Min",
    "equal": "Eq",
    "not_equal": "Ne",
    "less": "Lt",
    "less_equal": "Le",
    "greater": "Gt",
    "greater_equal": "Ge",
    "power": "Pow",
    "add": "Add",
    "multiply": "Mul",
} | {f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")}
_ON_BOOLEANS = {
    **dict.fromkeys(["add", "maximum", "bitwise_or"], "Or"),
    **dict.fromkeys(["multiply", "minimum", "bitwise_and"], "And"),
    **dict.fromkeys(["not_equal", "bitwise_xor"], "Xor"),
    "equal": "Equivalent",
    "invert": "Not",
    "where": "ITE",
}


@functools.cache
def _functions(on_booleans: bool) -> dict[str, Callable[..., Any]]:
    import sympy

    if on_booleans:
        return {ours: getattr(sympy, theirs) for ours, theirs in _ON_BOOLEANS.items()}

    def trunc(x: Any) -> Any:
        return sympy.sign(x) * sympy.floor(abs(x))

    names = {name: name for name in _SAME_NAME.split()} | _OTHER_NAME
    return {ours: getattr(sympy, theirs) for ours, theirs in names.items()} | {
        "subtract": operator.sub,
        "divide": operator.truediv,
        "negative": operator.neg,
        "floor_divide": lambda x, y: sympy.floor(x / y),
        "trunc": trunc,
        "fmod": lambda x, y: x - y * trunc(x / y),
        "cbrt": lambda x: sympy.sign(x) * sympy.cbrt(abs(x)),
        "exp2": lambda x: 2**x,
        "expm1": lambda x: sympy.exp(x) - 1,
        "log2": lambda x: sympy.log(x, 2),
        "log10": lambda x: sympy.log(x, 10),
        "log1p": lambda x: sympy.log(1 + x),
        "hypot": lambda x, y: sympy.sqrt(x**2 + y**2),
        "copysign": lambda x, y: sympy.Piecewise((-abs(x), y < 0), (abs(x), True)),
        "complex": lambda x, y: x + sympy.I * y,
        "where": lambda test, x, y: sympy.Piecewise((x, test), (y, True)),
        # Symbols stand for finite numbers.
        "isnan": lambda x: sympy.sympify(x is sympy.nan),
        "isinf": lambda x: sympy.sympify(bool(x.is_infinite)),
        "isfinite": lambda x: sympy.sympify(x is not sympy.nan and not x.is_infinite),
    }


def _function(op: str, dtype: DType) -> Callable[..., Any]:
    if op not in _functions(dtype.kind == "b"):
        raise NotImplementedError(f"The operation {op} on {dtype} has no formula in sympy.")
    return _functions(dtype.kind == "b")[op]


def _number(x: Any) -> Any:
    """The plainest exact number that rounds to `x`: 1/10 for 0.1, and 2*pi for 6.283..."""
    import sympy

    if x.dtype.kind == "c":
        return _number(x.real) + sympy.I * _number(x.imag)
    if x.dtype.kind != "f" or not np.isfinite(x):
        return sympy.sympify(x.item())
    decimal = Fraction(np.format_float_scientific(x))
    if len(str(abs(decimal.numerator)).rstrip("0")) > 5 and 1e-3 < abs(x) < 1e3:
        for unit, limit in (sympy.pi, 180), (sympy.E, 1), (sympy.S.One, 1000):
            guess = unit * sympy.Rational(Fraction(float(x) / float(unit)).limit_denominator(limit))
            if x.dtype.type(float(guess)) == x:
                return guess
    return sympy.Rational(decimal)


def _mapped(function: Callable[..., Any], *operands: Any) -> Any:
    result = np.empty(operands[0].shape, object)
    for k in np.ndindex(result.shape):
        result[k] = function(*(x[k] for x in operands))
    return result


def _cast(source: DType, target: DType) -> Callable[[Any], Any]:
    import sympy

    if source.kind == "b":
        return lambda x: sympy.Piecewise((1, x), (0, True))
    if target.kind == "b":
        return lambda x: sympy.Ne(x, 0)
    return _function("trunc", source) if source.kind == "f" and target.kind in "iu" else lambda x: x


def _positions(index: Any, last: int) -> Any:
    if not all(k.is_Integer for k in index.flat):
        raise NotImplementedError("An index that depends on a placeholder has no formula in sympy.")
    return np.clip(index.astype(int), 0, last)


def _window(x: Any, starts: Sequence[Any], steps: Sequence[int], shape: Sequence[int]) -> Any:
    spans = []
    for start, step, n, size in zip(starts, steps, shape, x.shape, strict=True):
        spans.append(_positions(start, size - 1 - step * (n - 1)) + step * np.arange(n))
    return np.ix_(*spans)


def _folded(op: str, dtype: DType, x: Any, axes: Sequence[int]) -> Any:
    rows = np.moveaxis(x, axes, range(-len(axes), 0))
    result = np.empty(rows.shape[: -len(axes)], object)
    for k in np.ndindex(result.shape):
        result[k] = _function(op, dtype)(*rows[k].flat)
    return result


class _Writer:
    def __init__(self) -> None:
        self.names: dict[str, Node] = {}

    def leaf(self, node: Node) -> Any:
        import sympy

        source = ops.source_of(node)
        if isinstance(source, Data) and not isinstance(source, State):
            return _mapped(_number, arrays.moved(source.array, None))
        if not isinstance(source, Named):
            raise TypeError(
                "A shared value or a traced argument has no name in a formula.\n"
                "Build the expression from placeholders, which lt.tensor makes."
            )
        if self.names.setdefault(source.name, node) is not node:
            raise ValueError(f"Two different placeholders are named {source.name!r}.")
        symbol = sympy.Symbol(source.name)
        result = np.empty(node.shape, object)
        for k in np.ndindex(node.shape):
            result[k] = sympy.IndexedBase(symbol)[k] if k else symbol
        return result

    def __call__(self, node: Node, operands: list[Any]) -> Any:
        if node.has_results:
            what = node.routine.name if isinstance(node, ops.Call) else node.op
            raise NotImplementedError(f"The {what} at {node.origin.short} has no formula in sympy.")
        if node.size > MAX_ELEMENTS:
            raise ValueError(f"An array of {node.type} is too large to write out as formulas.")
        x, *rest = operands or [None]
        match node:
            case ops.Input():
                return self.leaf(node)
            case ops.Const():
                return _mapped(_number, np.asarray(prim.constant_value(node)))
            case ops.Iota():
                return _mapped(_number, np.arange(node.size))
            case ops.Check() | ops.StopGradient():
                return x
            case ops.Pointwise(op="cast"):
                return _mapped(_cast(node.inputs[0].dtype, node.dtype), x)
            case ops.Broadcast():
                return np.broadcast_to(x, node.shape)
            case ops.Reshape():
                return x.reshape(node.shape)
            case ops.Transpose(order=order):
                return x.transpose(order)
            case ops.Concat(axis=axis):
                return np.concatenate(operands, axis)
            case ops.Slice(starts=starts, steps=steps):
                spans = zip(starts, steps, node.shape, strict=True)
                return x[np.ix_(*(start + step * np.arange(n) for start, step, n in spans))]
            case ops.DynamicSlice():
                return x[_window(x, rest, [1] * x.ndim, node.shape)]
            case ops.Update(steps=steps):
                x = x.copy()
                x[_window(x, rest[1:], steps, rest[0].shape)] = rest[0]
                return x
            case ops.Gather(axes=axes):
                index = (_positions(i, x.shape[k] - 1) for i, k in zip(rest, axes, strict=True))
                return np.moveaxis(x, axes, range(len(axes)))[(*index, ...)]
            case ops.Reduce(fold=op, axes=axes):
                return _folded(op, node.dtype, x, axes)
            case ops.Cumulate(fold=op, axis=axis):
                return np.frompyfunc(_function(op, node.dtype), 2, 1).accumulate(x, axis)
            case ops.Dot():
                pairs = np.broadcast_arrays(x[..., None], rest[0][..., None, :, :])
                terms = _mapped(_function("multiply", node.dtype), *pairs)
                return _folded("add", node.dtype, terms, [-2])
        return _mapped(_function(node.op, (node.inputs or [node])[-1].dtype), *operands)


@public
def to_sympy(t: Any) -> Any:
    """The formula for `t`, in exact arithmetic: an expression, a `Matrix` for two axes, or else an
    `Array`. A placeholder becomes the `Symbol` of its name, or an `IndexedBase` if it has axes.

    A float becomes a plain exact number that rounds to it; rounding and integer wrap are left out.
    Loops, branches, library calls, shared values, indices that depend on a placeholder, and arrays
    of more than 10,000 elements are refused.
    """
    import sympy

    (values,) = rewrite([promotion.as_node(t)], _Writer())
    if values.ndim == 2:
        return sympy.ImmutableMatrix(*values.shape, list(values.flat))
    return sympy.Array(list(values.flat), values.shape) if values.ndim else values[()]
