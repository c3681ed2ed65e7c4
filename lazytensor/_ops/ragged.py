"""Arrays with axes whose length is known only at run time, such as `a[i, :i]` and `x[x > 0]`.

One holds a tensor with room for the most that it could have, and an *extent* for each such axis: a
length, or else a mask, which serves until something needs positions. `ragged_functions.py` has
what can be done with them.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

import lazytensor as lt  # operations are looked up on use, as they need this class
from codegen.graph import primitives as prim
from codegen.graph.node import BOOL, INDEX, DType, Node, Shape, Type
from codegen.graph.origin import user_line, with_origin
from codegen.graph.primitives import elementwise as op
from lazytensor._language import arrays, promotion, scope
from lazytensor._language.errors import public
from lazytensor._language.tensor import Tensor

Extents = tuple[Tensor | None, ...]

UNSIZED = "an array whose length is known only at run time"
_BINARY = (
    "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift",
    "rshift", "matmul",
)  # fmt: skip
_AS_FOR_A_TENSOR = (
    *(f"__{side}{name}__" for name in _BINARY for side in ("", "r", "i")),
    *(f"__{name}__" for name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs")),
    *("__invert__", "__array_ufunc__", "__array_function__", "__divmod__", "__rdivmod__"),
    *("__getitem__", "__setitem__", "astype", "clip", "round", "conj", "conjugate", "fill"),
    *("sum", "prod", "max", "min", "any", "all", "mean", "var", "std", "argmax", "argmin", "dot"),
    *("cumsum", "cumprod", "argsort", "sort", "nonzero", "ravel", "flatten", "transpose", "T"),
    *("real", "imag", "take"),
)


def refuse() -> NoReturn:
    message = f"An operation on this line does not take {UNSIZED}.\ndocs/numpy.md lists what can."
    raise TypeError(with_origin(message, user_line()))


@dataclass(eq=False, repr=False)
class Ragged:
    """Beyond its lengths, and outside its masks, its values mean nothing."""

    __slots__ = "__dict__", "_home"  # which is no part of its value

    _values: Tensor
    _extents: Extents

    _scalar = False
    _is_viewed = False  # while it has a mask

    def __post_init__(self) -> None:
        self._home = scope.current()

    @property
    def dtype(self) -> DType:
        return self._values.dtype

    @property
    def ndim(self) -> int:
        return self._values.ndim

    @property
    def shape(self) -> tuple[Any, ...]:
        pairs = zip(self._values.shape, self._extents, strict=True)
        return tuple(n if x is None else length_of(x, n) for n, x in pairs)

    @property
    def size(self) -> Tensor:
        size: Tensor = functools.reduce(operator.mul, self.shape)
        return size

    def copy(self, order: str = "C") -> Ragged:
        return Ragged(self._values._detached(), self._extents)

    _detached = __copy__ = copy

    def __deepcopy__(self, memo: Any) -> Ragged:
        return self.copy()

    @public
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if not all(x is None or promotion.is_known(x) for x in (self._values, *self._extents)):
            self._refuse()
        known = (x if x is None else np.asarray(x) for x in self._extents)
        return np.asarray(trimmed(np.asarray(self._values), *known), dtype)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse()

    __len__ = __iter__ = __bool__ = __float__ = __int__ = __index__ = __contains__ = _refuse
    __hash__ = None  # type: ignore[assignment]

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, key: Any) -> Any: ...

    else:

        def __getattr__(self, name: str) -> Any:
            if not hasattr(np.ndarray, name) or name.startswith("_"):
                return object.__getattribute__(self, name)
            message = f"`.{name}` is not supported on {UNSIZED}.\ndocs/numpy.md lists what is."
            raise AttributeError(with_origin(message, user_line()))

    def __repr__(self) -> str:
        pairs = zip(self._values.shape, self._extents, strict=True)
        sizes = (f"{'' if x is None else 'up to '}{n}" for n, x in pairs)
        return f"<Tensor {self.dtype}[{', '.join(sizes)}]>"

    def _restored(self) -> Any:
        """As NumPy has it, once its parts are arrays."""
        values: Any = self._values
        if arrays.is_array(values) and values.ndim != len(self._extents):
            raise ValueError(f"Each member gives {UNSIZED}, so they cannot be stacked.")
        is_array = isinstance(values, np.ndarray) or arrays.place_of(values)
        return trimmed(values, *self._extents) if is_array else self

    @property
    def _has_masks(self) -> bool:
        return any(x is not None and x.shape for x in self._extents)

    @property
    def _lengths(self) -> dict[int, Node]:
        return {k: x._node for k, x in enumerate(self._extents) if x is not None and not x.shape}

    def _selected(self, axes: Iterable[int]) -> Node:
        """Where its values count, as far as these axes decide."""
        shape, own = self._values.shape, {k: x for k in axes if (x := self._extents[k]) is not None}
        lengths = {k: x._node for k, x in own.items() if not x.shape}
        tests = [
            prim.broadcast(prim.reshape(x._node, (shape[k], *[1] * (len(shape) - k - 1))), shape)
            for k, x in own.items()
            if x.shape
        ]
        tests += [prim.inside(shape, lengths)] * (bool(lengths) or not tests)
        return functools.reduce(functools.partial(op, "bitwise_and"), tests)

    def _filled(self, fill: Any) -> Tensor:
        x, holds = self._values._node, self._selected(range(self.ndim))
        return Tensor(op("where", holds, x, prim.full(x.shape, fill, x.dtype)), is_array=True)

    def _compact(self) -> Ragged:
        """With lengths in place of masks. Where no view could tell, it stays so."""
        if not self._has_masks:
            return self
        x, extents = self._values._node, list(self._extents)
        for k, mask in enumerate(self._extents):
            if mask is not None and mask.shape:
                extents[k] = length = length_of(mask, x.shape[k])
                chosen = prim.gather(x, [k], [_positions(mask._node, length._node)])
                x = prim.move_axis(chosen, 0, k)
        compact = made(x, extents)
        assert isinstance(compact, Ragged)
        # It was made here, so the end of no branch has to undo this.
        is_own = getattr(self, "_home", None) is self._values._home is scope.current()
        if is_own and self._values._root is None and not self._is_viewed:
            self._values, self._extents = compact._values, compact._extents
            return self
        return compact


for _name in _AS_FOR_A_TENSOR:
    setattr(Ragged, _name, getattr(Tensor, _name))


def trimmed(values: Any, *extents: Any) -> Any:
    place, array = arrays.place_of(values), arrays.moved(values, None)
    for k, extent in enumerate(extents):
        if extent is not None:
            own = arrays.moved(extent, None)
            array = array[(*[slice(None)] * k, own if np.ndim(own) else slice(own))]
    return arrays.moved(array.copy(), place)


def length_of(extent: Tensor, capacity: int) -> Tensor:
    """As a Python number."""
    node = extent._node
    if extent.shape:
        ones = op("where", node, *(prim.full(node.shape, n, INDEX) for n in (1, 0)))
        node = prim.reduce("add", ones, [0])
    length = Tensor(node, weak=True)
    if (trace := scope.current()) and trace.writer:
        trace.writer.note_length(length, capacity)
    return length


def _positions(mask: Node, count: Node) -> Node:
    """Of its true elements."""
    shape = mask.shape
    ones, zeros, nowhere = (prim.full(shape, n, INDEX) for n in (1, 0, -1))
    places = op("subtract", prim.cumulate("add", op("where", mask, ones, zeros), 0), ones)
    targets, room = [op("where", mask, places, nowhere)], prim.empty(Type(shape, INDEX))
    found = prim.scatter(room, [0], targets, prim.iota(shape[0]), is_unique=True)
    return prim.limited(found, {0: count}, 0)


def made(values: Node, extents: Sequence[Tensor | None]) -> Any:
    """A tensor, if it has no extents."""
    if all(x is None for x in extents):
        return Tensor(values)
    lengths = {k: x._node for k, x in enumerate(extents) if x is not None and not x.shape}
    return Ragged(Tensor(prim.limited(values, lengths), is_array=True), tuple(extents))


def with_lengths(values: Node, lengths: Mapping[int, Node]) -> Any:
    return made(values, extents_of(lengths, len(values.shape)))


def extents_of(lengths: Mapping[int, Node], rank: int) -> Extents:
    return tuple(Tensor(lengths[k], weak=True) if k in lengths else None for k in range(rank))


def among(values: Iterable[Any]) -> bool:
    return any(type(value) is Ragged for value in values)


def resized(x: Node, shape: Shape) -> Node:
    """Cut short, or with more room."""
    for k, n in enumerate(shape):
        spare = (*x.shape[:k], max(n - x.shape[k], 0), *x.shape[k + 1 :])
        x = prim.concat([prim.slice_axis(x, k, slice(n)), prim.empty(Type(spare, x.dtype))], k)
    return x


def agreed(a: Tensor | int, b: Tensor | int, kind: type[Exception] = ValueError) -> Node:
    """The first of two lengths, which must be equal."""
    first, second = (promotion.as_node(n) for n in (a, b))
    if first is second:
        return first
    message = "Two lengths that are known only at run time could not be broadcast together."
    return promotion.checked(first, op("equal", first, second), kind, message)


def aligned(operands: Sequence[Any], fill: Any = 1) -> tuple[list[Any], Extents]:
    """Tensors that broadcast together, and their extents. `fill` raises nothing and is no NaN."""
    given = [
        promotion.as_operand(x) if promotion.is_array_like(x) and type(x) is not Ragged else x
        for x in operands
    ]
    arrays_ = [x for x in given if isinstance(x, Tensor | Ragged)]
    rank = max((x.ndim for x in arrays_), default=0)

    def along(x: Tensor | Ragged, k: int) -> tuple[int, Tensor | None]:
        if (own := k - rank + x.ndim) < 0:
            return 1, None
        return (
            (x._values.shape[own], x._extents[own])
            if isinstance(x, Ragged)
            else (x.shape[own], None)
        )

    def sides(k: int) -> list[tuple[int, Tensor | None]]:
        return [(n, x) for n, x in (along(each, k) for each in arrays_) if x is not None or n != 1]

    if any(len({None if x is None else x._node for _, x in sides(k)}) > 1 for k in range(rank)):
        given = [x._compact() if isinstance(x, Ragged) else x for x in given]
        arrays_ = [x for x in given if isinstance(x, Tensor | Ragged)]
    sizes: list[int | None] = []
    extents: list[Tensor | None] = []
    oks: list[Node] = []
    for k in range(rank):
        own = [x for _, x in sides(k) if x is not None]
        fixed = next((n for n, x in sides(k) if x is None), None)
        first = own[0] if own and fixed is None else fixed
        oks += [agreed(first, x) for x in own if first is not None and not x.shape]
        extents.append(own[0] if own and fixed is None else None)
        sizes.append(None if not own else min(n for n, _ in sides(k)) if fixed is None else fixed)

    def checked(node: Node) -> Node:
        for ok in (each for each in oks if each.op == "check"):
            node = ok.like([node, ok.inputs[1]], node.type)
        return node

    def fitted(x: Any) -> Any:
        if not isinstance(x, Ragged):
            return Tensor(checked(x._node)) if isinstance(x, Tensor) and x.shape else x
        skipped = rank - x.ndim
        shape = tuple(
            n if e is None else sizes[skipped + k] or 0
            for k, (n, e) in enumerate(zip(x._values.shape, x._extents, strict=True))
        )
        own = tuple(None if e is None else extents[skipped + k] for k, e in enumerate(x._extents))
        node = checked(resized(x._values._node, shape))
        return Ragged(Tensor(node, is_array=True), own)._filled(fill)

    return list(map(fitted, given)), tuple(extents)


def elementwise(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """`function` of operands of which some are ragged."""
    given = [*args, *options.values()]
    chosen = [k for k, x in enumerate(given) if isinstance(x, Ragged) or promotion.is_array_like(x)]
    chosen = [k for k in chosen if not isinstance(given[k], bool | int | float | complex)]
    operands, extents = aligned([given[k] for k in chosen])
    for k, operand in zip(chosen, operands, strict=True):
        given[k] = operand
    result = function(*given[: len(args)], **dict(zip(options, given[len(args) :], strict=True)))
    if isinstance(result, tuple):
        return tuple(made(x._node, extents) for x in result)
    return made(result._node, extents) if isinstance(result, Tensor) else result


def fitted_to(value: Any, shape: Shape, extents: Extents, dtype: DType) -> Node:
    """As it is assigned to a place that has this capacity and these extents."""
    if not isinstance(value, Ragged):
        value = promotion.as_operand(value)
        while isinstance(value, Tensor) and value.ndim > len(shape) and value.shape[0] == 1:
            value = value[0, ...]
    place: Any = Tensor(prim.full(shape, False, BOOL), is_array=True)
    masks = {k: x for k, x in enumerate(extents) if x is not None and x.shape}
    place = Ragged(place, extents) if any(x is not None for x in extents) else place
    (model, fitted), own = aligned([place, value])
    node = promotion.broadcast_into(promotion.convert(fitted, dtype), model.shape)
    if model.ndim != len(shape) or any(
        x is None and n != m for x, n, m in zip(extents, shape, model.shape, strict=True)
    ):
        raise ValueError(f"Could not broadcast {UNSIZED} into the shape {shape}.")
    node = resized(node, shape)
    for k, mask in masks.items():
        if own[k] is not mask:  # the values are compact, and go to the places that the mask selects
            places = lt.cumsum(mask)._node
            chosen = prim.gather(
                node, [k], [op("subtract", places, prim.full(places.shape, 1, INDEX))]
            )
            node = prim.move_axis(chosen, 0, k)
    return node


def count_of(x: Ragged, axes: Iterable[int]) -> Any:
    return math.prod(x.shape[k] for k in axes)
