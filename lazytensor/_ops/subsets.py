"""`t[mask]` for a run-time mask, as in `u[m] += v[m] ** 2` and `x[x > 0].mean()`.

Its length is not known, so it is not a tensor. It keeps every element and the mask, which does for
elementwise work, reductions, and writing back through the same mask.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, ParamSpec, TypeVar

import numpy as np

import lazytensor as lt  # operations are looked up on use, as they are decorated from here
from codegen.graph import primitives as prim
from codegen.graph.node import Node
from codegen.graph.origin import Origin, user_line
from lazytensor._language import promotion
from lazytensor._language.errors import located, public
from lazytensor._language.tensor import Tensor

P = ParamSpec("P")
R = TypeVar("R")

_UNSIZED = (
    "Reading through a mask, like nonzero, gives a shape that is known only at run time.\n"
    "The result can only be used elementwise, reduced, or assigned through the same mask. Keep the "
    "shape with lt.where(mask, x, 0); lt.argsort(~mask)[:n] gives the first n positions."
)
_BINARY = (
    "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"
)  # fmt: skip
_AS_FOR_A_TENSOR = (
    *(f"__{side}{name}__" for name in _BINARY for side in ("", "r")),
    *(f"__{name}__" for name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs")),
    *("__invert__", "__array_ufunc__", "__array_function__", "astype", "clip", "round", "conj"),
    *("sum", "prod", "max", "min", "any", "all", "mean", "var", "std", "__divmod__", "__rdivmod__"),
)


class Subset:
    """The mask's axes in `values` stand for one, which `after` more axes follow."""

    def __init__(self, values: Tensor, mask: Tensor, after: int, origin: Origin) -> None:
        self._values, self._mask, self._after, self._origin = values, mask, after, origin

    @property
    def dtype(self) -> Any:
        return self._values.dtype

    @property
    def ndim(self) -> int:
        return self._values.ndim - self._mask.ndim + 1

    @property
    def size(self) -> Tensor:
        lengths = self._values.shape
        others = lengths[: self._axis] + lengths[len(lengths) - self._after :]
        return Tensor((self._mask.sum() * math.prod(others))._node, weak=True)

    def copy(self) -> Subset:
        return self._with(self._values.copy())

    _detached = __copy__ = copy

    def __deepcopy__(self, memo: Any) -> Subset:
        return self.copy()

    @public
    def __getitem__(self, key: Any) -> Subset:
        """Along the other axes, as in `r[m][:, None]`."""
        given = key if isinstance(key, tuple) else [key]
        items = [int(x) if isinstance(x, np.integer) else x for x in given]
        if not all(x is None or x is ... or type(x) in (int, slice) for x in items):
            self._refuse()
        missing = self.ndim - sum(x is not None and x is not ... for x in items)
        at = items.index(...) if ... in items else len(items)
        items[at : at + 1] = [slice(None)] * missing
        at = [k for k, x in enumerate(items) if x is not None][self._axis]
        if items[at] != slice(None):
            self._refuse()
        after = sum(type(x) is not int for x in items[at + 1 :])
        items[at : at + 1] = [slice(None)] * self._mask.ndim
        return self._with(self._values[tuple(items)], after)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise located(TypeError(_UNSIZED), self._origin)

    __array__ = __len__ = __iter__ = __bool__ = __float__ = __int__ = __index__ = _refuse
    __setitem__ = __matmul__ = __rmatmul__ = __contains__ = _refuse
    __hash__ = None  # type: ignore[assignment]

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if hasattr(np.ndarray, name) and not name.startswith("_"):
                raise located(AttributeError(_UNSIZED), self._origin)
            return object.__getattribute__(self, name)

    def __repr__(self) -> str:
        return f"<the elements of {self._values._value.type} that a mask selects>"

    @property
    def _axis(self) -> int:
        return self.ndim - 1 - self._after

    @property
    def _is_selected(self) -> Tensor:
        return self._mask[(..., *[None] * self._after)]

    def _with(self, values: Tensor, after: int | None = None) -> Subset:
        after = self._after if after is None else after
        return Subset(lt.asarray(values), self._mask, after, self._origin)

    def _matches(self, mask: Node, after: int) -> bool:
        return self._mask._node is mask and self._after == after

    def _aligned(self, operand: Any) -> Any:
        """An operand of an operation with this subset, in the shape of `values`."""
        if isinstance(operand, Subset):
            if not operand._matches(self._mask._node, self._after):
                operand._refuse()
            # The other elements must raise no error, and give no NaN to a derivative.
            return lt.asarray(lt.where(self._is_selected, operand._values, operand.dtype.type(1)))
        if not promotion.is_array_like(operand):
            return operand
        if (result := spread(operand, self._mask.ndim, self._after)) is None:
            self._refuse()
        return result


def spread(operand: Any, rank: int, after: int) -> Any:
    """With an axis for each of a mask's, or None if it differs among the selected elements."""
    x = promotion.as_operand(operand)
    if not isinstance(x, Tensor) or (axis := x.ndim - 1 - after) < 0:
        return x
    if x.shape[axis] != 1:
        return None
    return x.reshape((*x.shape[:axis], *[1] * rank, *x.shape[axis + 1 :]))


def _in_place(name: str) -> Callable[[Subset, Any], Subset]:
    def method(self: Subset, other: Any) -> Subset:
        self._values[...] = getattr(self._aligned(self), name)(self._aligned(other))
        return self

    return public(method)


for _name in _AS_FOR_A_TENSOR:
    setattr(Subset, _name, getattr(Tensor, _name))
for _name in _BINARY:
    setattr(Subset, f"__i{_name}__", _in_place(f"__i{_name}__"))


def among(values: Iterable[Any]) -> Subset | None:
    return next((value for value in values if type(value) is Subset), None)


def elementwise(function: Callable[P, R]) -> Callable[P, R]:
    """Lets an elementwise function take subsets."""

    @functools.wraps(function)
    def mapping(*args: Any, **options: Any) -> Any:
        if (first := among([*args, *options.values()])) is None:
            return function(*args, **options)
        operands = list(map(first._aligned, args))
        result: Any = function(*operands, **{k: first._aligned(x) for k, x in options.items()})
        if args and result is operands[0] and options.get("copy") is False:
            return args[0]
        return first._with(result) if isinstance(result, Tensor) else result

    return mapping


def reduction(needs_one: str | None = None) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Lets a reduction with `where=` take a subset. `needs_one` is its fold, if it has no zero."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def reducing(a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
            if type(a) is not Subset:
                return function(a, axis, *args, **options)
            options = {name: a._aligned(value) for name, value in options.items()}
            return _reduced(function, needs_one, a, axis, args, options)

        return reducing

    return decorate


def _reduced(
    function: Callable[..., Tensor],
    needs_one: str | None,
    a: Subset,
    axis: Any,
    args: Sequence[Any],
    options: dict[str, Any],
) -> Tensor | Subset:
    given, rank, keepdims = promotion.as_axes(axis, a.ndim), a._mask.ndim, options.get("keepdims")
    axes = [k if k < a._axis else k + rank - 1 for k in given if k != a._axis]
    if a._axis not in given:
        after = a._after - (0 if keepdims else sum(k > a._axis for k in given))
        return a._with(function(a._aligned(a), tuple(axes), *args, **options), after)
    values = a._aligned(a)
    has_start = options.get("initial") is not None
    is_whole = options.get("where", True) is True and all(values.shape[k] for k in axes)
    if needs_one and is_whole and not has_start:
        neutral = prim.identity(needs_one, prim.real_dtype(a.dtype))
        options["initial"] = complex(neutral, neutral) if a.dtype.kind == "c" else neutral
        message = f"The {needs_one} of an empty selection needs an `initial` value."
        values = Tensor(promotion.checked(values._node, a._mask.any()._node, ValueError, message))
    options["where"] = a._is_selected & options.get("where", True)
    result = function(values, (*axes, *range(a._axis, a._axis + rank)), *args, **options)
    if not keepdims:
        return result
    return result.reshape((*result.shape[: a._axis], 1, *result.shape[a._axis + rank :]))


def positions(mask: Tensor) -> tuple[Subset, ...]:
    """`nonzero(mask)`."""
    indices = (Tensor(prim.positions(mask.shape, k)) for k in range(mask.ndim))
    return tuple(Subset(index, mask, 0, user_line()) for index in indices)


def with_masks(items: Sequence[Any]) -> list[Any]:
    """The items of an index, with each whole `nonzero(mask)` as the mask."""
    result, rest = [], list(items)
    while rest:
        first = rest.pop(0)
        if isinstance(first, Subset):
            mask = first._mask
            run, rest = [first, *rest[: mask.ndim - 1]], rest[mask.ndim - 1 :]
            found = [
                x._values._node for x in run if isinstance(x, Subset) and x._matches(mask._node, 0)
            ]
            if not found or found != [prim.positions(mask.shape, k) for k in range(mask.ndim)]:
                first._refuse()
            first = mask
        result.append(first)
    return result
