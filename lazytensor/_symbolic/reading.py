"""`lt.from_sympy`: walks a sympy expression, and builds the tensor that computes it."""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import lazytensor as lt
from lazytensor._language import promotion
from lazytensor._language.errors import public
from lazytensor._language.tensor import Tensor

_SAME_NAME = "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh exp log sign floor"
_OTHER_NAME = {
    "Abs": "abs",
    "ceiling": "ceil",
    "conjugate": "conj",
    "re": "real",
    "im": "imag",
    "arg": "angle",
    "Mod": "remainder",
    "Heaviside": "heaviside",
    "Eq": "equal",
    "Ne": "not_equal",
    "Lt": "less",
    "Le": "less_equal",
    "Gt": "greater",
    "Ge": "greater_equal",
    "Not": "logical_not",
    "ITE": "where",
}
_FOLDS = {
    "Add": "add",
    "Min": "minimum",
    "Max": "maximum",
    "And": "logical_and",
    "Or": "logical_or",
    "Xor": "logical_xor",
}
_RECIPROCALS = {
    "sec": "cos",
    "csc": "sin",
    "cot": "tan",
    "sech": "cosh",
    "csch": "sinh",
    "coth": "tanh",
}
_MAX_MULTIPLIED_POWER = 16
_MAX_CONSTANT_HEIGHT = 16  # sympy evaluates by recursion


@functools.cache
def _functions() -> dict[type, Callable[..., Tensor]]:
    """By class, so that a user's own `Function("sin")` is not taken for the sine."""
    import sympy

    def folding(function: Any) -> Any:
        return lambda *terms: functools.reduce(function, terms)

    names = {name: name for name in _SAME_NAME.split()} | _OTHER_NAME
    table = {theirs: getattr(lt, ours) for theirs, ours in names.items()}
    table |= {theirs: folding(getattr(lt, ours)) for theirs, ours in _FOLDS.items()}
    for name, partner in _RECIPROCALS.items():
        table[name] = lambda x, function=table[partner]: 1 / function(x)
        table[f"a{name}"] = lambda x, function=table[f"a{partner}"]: function(1 / x)
    table |= {
        "log": lambda x, base=None: lt.log(x) if base is None else lt.log(x) / lt.log(base),
        "sinc": lambda x: lt.where(x == 0, 1, lt.sin(x) / lt.where(x == 0, 1, x)),
        "frac": lambda x: x - lt.floor(x),
        "KroneckerDelta": lambda i, j: (i == j).astype(i.dtype),
        "UnevaluatedExpr": lambda x: x,
    }
    return {getattr(sympy, name): function for name, function in table.items()}


class _Reader:
    """Expressions are told apart by identity, as sympy hashes and compares them by recursion.

    Equal ones still end up as one node of the graph.
    """

    def __init__(self, bindings: Mapping[Any, Any]) -> None:
        import sympy

        self.sympy = sympy
        for key in bindings:
            if not isinstance(key, sympy.Basic):
                raise TypeError(f"The keys must be sympy symbols, and {key!r} is not one.")
        given = {key: promotion.as_tensor(value) for key, value in bindings.items()}
        floats = [x.dtype for x in given.values() if x.dtype.kind in "fc" and not x._weak]
        self.real = np.finfo(np.result_type(*floats or [np.dtype(float)])).dtype
        self.bindings = {key: self.typed(value) for key, value in given.items()}
        self.bound_classes = set(map(type, bindings))
        self.values: dict[int, Tensor] = {}
        self.constant_heights: dict[int, int] = {}
        self.visited: list[Any] = []  # kept, so that no identity is reused

    def typed(self, value: Any) -> Tensor:
        x = promotion.as_tensor(value)
        dtypes = {"b": x.dtype, "c": np.result_type(self.real, 1j)}
        return lt.asarray(x).astype(dtypes.get(x.dtype.kind, self.real))

    def read(self, formula: Any) -> Any:
        sympy = self.sympy
        if isinstance(formula, list | tuple | sympy.Tuple):
            return (list if isinstance(formula, list) else tuple)(map(self.read, formula))
        if isinstance(formula, dict):
            return {key: self.read(item) for key, item in formula.items()}
        if isinstance(formula, sympy.MatrixBase | sympy.NDimArray):
            return self.array(formula)
        if isinstance(formula, sympy.MatrixExpr):
            return self.array(formula.as_explicit())
        if not isinstance(formula, sympy.Basic | int | float | complex):
            raise TypeError(
                f"Expected a sympy expression, not a {type(formula).__name__}.\n"
                "Text is never parsed: build the expression from sympy's symbols."
            )
        return self.scalar(sympy.sympify(formula, strict=True)).copy()

    def array(self, formula: Any) -> Tensor:
        shape = tuple(map(int, formula.shape))
        if 0 in shape:
            return lt.zeros(shape, self.real)
        entries = lt.broadcast_arrays(*(self.scalar(formula[k]) for k in np.ndindex(shape)))
        return lt.stack(entries, axis=-1).reshape(entries[0].shape + shape)

    def scalar(self, root: Any) -> Tensor:
        stack = [root]
        while stack:
            expr = stack[-1]
            if id(expr) not in self.values:
                value = self.bound(expr)
                if value is None:
                    if missing := [x for x in self.operands(expr) if id(x) not in self.values]:
                        stack += missing
                        continue
                    value = self.constant(expr)
                self.values[id(expr)] = self.computed(expr) if value is None else value
                self.visited.append(expr)
            stack.pop()
        return self.values[id(root)]

    def bound(self, expr: Any) -> Tensor | None:
        sympy = self.sympy
        if type(expr) in self.bound_classes and expr in self.bindings:
            return self.bindings[expr]
        if isinstance(expr, sympy.Indexed | sympy.matrices.expressions.matexpr.MatrixElement):
            array, *index = expr.args
            if array in self.bindings and all(k.is_Integer for k in index):
                return self.bindings[array][(..., *map(int, index))]
        elif not isinstance(expr, sympy.Symbol | sympy.core.function.AppliedUndef):
            return None
        cure = "Add it to the dict of values."
        if str(expr) in map(str, self.bindings):
            cure = "A symbol of that name has one, but its assumptions differ."
        raise ValueError(f"{str(expr)!r} has no value.\n{cure}")

    def operands(self, expr: Any) -> Any:
        if isinstance(expr, self.sympy.Piecewise):
            return [x for pair in expr.args for x in pair.args]
        if not isinstance(expr, self.sympy.Expr | self.sympy.logic.boolalg.Boolean):
            raise _unsupported(expr)
        if isinstance(expr, self.sympy.Derivative | self.sympy.Subs) or hasattr(expr, "limits"):
            raise _unsupported(expr)
        return expr.args

    def constant(self, expr: Any) -> Tensor | None:
        """What has no symbols is rounded once, from its exact value."""
        if expr is self.sympy.true or expr is self.sympy.false:
            return self.typed(bool(expr))
        heights = (self.constant_heights.get(id(x), _MAX_CONSTANT_HEIGHT) for x in expr.args)
        height = 1 + max(heights, default=0)
        if height > _MAX_CONSTANT_HEIGHT or not isinstance(expr, self.sympy.Expr):
            return None
        self.constant_heights[id(expr)] = height
        if expr is self.sympy.nan or expr is self.sympy.zoo:
            return self.typed(math.nan)
        try:
            number = complex(expr.evalf(30))
        except TypeError:
            raise _unsupported(expr) from None
        return self.typed(number if number.imag else number.real)

    def computed(self, expr: Any) -> Tensor:
        operands = [self.values[id(x)] for x in self.operands(expr)]
        if expr.is_Mul:
            return self.product(expr.args)
        if expr.is_Pow:
            return self.product([expr]) if _divides(expr) else self.power(expr, 1)
        if isinstance(expr, self.sympy.Piecewise):
            result = self.typed(math.nan)
            for pair in reversed(expr.args):
                value, test = (self.values[id(x)] for x in pair.args)
                result = value if pair.cond is self.sympy.true else lt.where(test, value, result)
            return result
        if type(expr) not in _functions():
            raise _unsupported(expr)
        return _functions()[type(expr)](*operands)

    def product(self, factors: Any) -> Tensor:
        """sympy writes x / y as x * y**-1, which would round twice."""
        above = [self.values[id(x)] for x in factors if not _divides(x)] or [self.typed(1)]
        below = [self.power(x, -1) for x in factors if _divides(x)]
        return functools.reduce(operator.truediv, below, functools.reduce(operator.mul, above))

    def power(self, expr: Any, sign: int) -> Tensor:
        base, exponent = (self.values[id(x)] for x in expr.args)
        if expr.exp.is_Rational and expr.exp.q <= 2:
            count = sign * expr.exp.p
            if 0 < count <= _MAX_MULTIPLIED_POWER:
                whole = _multiplied(base, max(count // expr.exp.q, 1))
                if expr.exp.q == 1:
                    return whole
                return lt.sqrt(base) if count == 1 else whole * lt.sqrt(base)
        return base ** (exponent if sign > 0 else -exponent)


def _divides(factor: Any) -> bool:
    return bool(factor.is_Pow and factor.exp.is_Rational and factor.exp.p < 0)


def _multiplied(base: Tensor, count: int) -> Tensor:
    if count == 1:
        return base
    half = _multiplied(base, count // 2)
    return half * half * base if count % 2 else half * half


def _unsupported(expr: Any) -> Exception:
    return NotImplementedError(
        f"sympy's {type(expr).__name__} has no counterpart here.\nRemove it with .doit() or "
        ".rewrite(...), or make the whole term a key in the dict of values."
    )


@public
def from_sympy(expr: Any, values: Mapping[Any, Any] | None = None) -> Any:
    """The tensor that computes `expr` elementwise, with `values` in place of its symbols.

    It is computed in floating point: in single precision if all the float arrays among `values`
    have that. A matrix adds its axes last. A list, tuple or dict gives one of tensors.
    Constants are rounded once, equal subexpressions are computed once, and no text is evaluated.

    It takes powers, `exp`, `log`, the circular and hyperbolic functions and their inverses,
    `atan2`, `sinc`, `Abs`, `sign`, `floor`, `ceiling`, `frac`, `Mod`, `Min`, `Max`, `Heaviside`,
    `KroneckerDelta`, `re`, `im`, `arg`, `conjugate`, relations, logic and `Piecewise`, which is NaN
    where no piece applies. Any other function of a symbol, or a symbol without a value, raises.

    Args:
        values: By symbol, `MatrixSymbol`, `IndexedBase`, or whole term such as `q(t)` and its
            derivative.
    """
    if not isinstance(values, Mapping | None):
        raise TypeError("from_sympy takes a dict from symbols to their values.")
    return _Reader(values or {}).read(expr)
