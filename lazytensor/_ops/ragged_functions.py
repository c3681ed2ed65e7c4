"""What functions do when they are given an array whose length is known only at run time.

Each rule takes the function itself and its arguments. A function that has none refuses such arrays.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import lazytensor as lt
from codegen.graph import primitives as prim
from codegen.graph.node import INDEX, Node, Type
from codegen.graph.regions import ZERO, Line, Region, added
from lazytensor._language import errors, promotion, scope
from lazytensor._language.tensor import Tensor
from lazytensor._language.views import View
from lazytensor._ops import ragged, reductions
from lazytensor._ops.ragged import Ragged, made, refuse
from lazytensor._ops.ufunc import Ufunc

Function = Callable[..., Any]


def _is_given(args: Sequence[Any], options: dict[str, Any]) -> bool:
    listed = args[0] if args and type(args[0]) in (list, tuple) and len(args[0]) < 100 else ()
    return ragged.among((*args, *options.values(), *listed))


def _rule(*names: str, applies: Callable[..., bool] = _is_given) -> Callable[[Function], Function]:
    def add(rule: Function) -> Function:
        errors.OVERRIDES.update(dict.fromkeys(names, (applies, functools.partial(_with_out, rule))))
        return rule

    return add


def _with_out(
    rule: Function, function: Function, *args: Any, out: Any = None, **options: Any
) -> Any:
    if isinstance(ufunc := args[0] if args else None, Ufunc) and len(args) == ufunc._ufunc.nin + 2:
        args, out = args[:-1], args[-1]
    result = rule(function, *args, **options)
    if out is None:
        return result
    if options.get("where", True) is not True:
        return refuse()
    out = out[0] if type(out) is tuple else out
    may_spread = rule is _elementwise or (rule is _ufunc and not args[0]._ufunc.signature)
    if result.ndim > out.ndim or not (may_spread or _units(result) == _units(out)):
        raise ValueError("The output does not have the result's shape.")
    return written(out, result, options.get("casting", "same_kind"))


def _units(x: Any) -> list[bool]:
    """The axes that an assignment would broadcast. It compares the others."""
    return [isinstance(n, int) and n == 1 for n in x.shape]


def written(target: Any, value: Any, casting: Any = "same_kind") -> Any:
    if not np.can_cast(value.dtype, target.dtype, casting):
        raise TypeError(f"Cannot cast a {value.dtype} result to its output's {target.dtype}.")
    target[...] = value
    return target


@_rule("Ufunc.__call__")
def _ufunc(function: Function, ufunc: Ufunc, *args: Any, **options: Any) -> Any:
    if ufunc._ufunc is np.matmul:
        return matmul(*args, **options)
    return ragged.elementwise(functools.partial(function, ufunc), *args, **options)


@_rule("clip", "round", "isclose", "angle", "sinc", "divmod", "modf", "frexp")
def _elementwise(function: Function, *args: Any, **options: Any) -> Any:
    return ragged.elementwise(function, *args, **options)


@_rule("nan_to_num")
def _finite(function: Function, x: Any, copy: bool = True, *args: Any, **options: Any) -> Any:
    result = ragged.elementwise(function, x, True, *args, **options)
    return result if copy else written(x, result)


@_rule("where")
def _where(function: Function, condition: Any, *choices: Any) -> Any:
    return ragged.elementwise(function, condition, *choices) if choices else lt.nonzero(condition)


@_rule("astype", "asarray", "array", "copy", "ascontiguousarray")
def _converted(function: Function, x: Any, *args: Any, **options: Any) -> Any:
    if not isinstance(x, Ragged):
        return refuse()
    values = function(x._values, *args, **options)
    if values is not x._values and (values._root is not None or values.ndim != x.ndim):
        refuse()
    return x if values is x._values else made(values._node, x._extents)


def _viewing(x: Ragged, values: Tensor, extents: Sequence[Tensor | None]) -> Ragged:
    if x._has_masks:
        x._is_viewed = True
    return Ragged(values, tuple(extents))


@_rule("real", "imag")
def _part(function: Function, x: Ragged) -> Ragged:
    return _viewing(x, function(x._values), x._extents)


@_rule("transpose")
def _transposed(function: Function, x: Ragged, axes: Any = None) -> Ragged:
    order = range(x.ndim)[::-1] if axes is None else promotion.as_axes(axes, x.ndim)
    return _viewing(x, function(x._values, axes), [x._extents[k] for k in order])


@_rule("flip")
def _flipped(_: Function, x: Ragged, axis: Any = None) -> Any:
    axes = promotion.as_axes(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if k in axes else 1) for k in range(x.ndim))]


@_rule("ravel")
def _raveled(_: Function, x: Ragged, order: str = "C") -> Ragged:
    """The lengths may decide whether NumPy gives a view or a copy, so no write may tell."""
    if x.ndim == 1 and x._values._root is None:
        return x
    if order != "C":
        refuse()
    flat = x._values._viewed(View(lambda node: node, None))._viewed(
        View(lambda node: prim.reshape(node, (node.size,)), None, needs_contiguity=True)
    )
    if x.ndim == 1:
        return _viewing(x, flat, x._extents)
    mask = Tensor(prim.reshape(x._selected(range(x.ndim)), flat.shape))
    return _viewing(x, flat, [mask])


@_rule("zeros_like", "ones_like", "full_like")
def _like(function: Function, x: Ragged, *args: Any, **options: Any) -> Any:
    if any(map(np.ndim, (*args[:1], options.get("fill_value", 0)))) or "shape" in options:
        refuse()
    return made(function(x._values, *args, **options)._node, x._extents)


def _is_run_time(size: Any) -> bool:
    trace = scope.current()
    is_number = isinstance(size, Tensor) and not size.shape and size.dtype.kind in "iu"
    return is_number and bool(trace and trace.writer and trace.writer.is_run_time(size))


def _has_run_time_size(args: Sequence[Any], _: Any) -> bool:
    return bool(args) and any(map(_is_run_time, args[0] if type(args[0]) is tuple else args[:1]))


def with_room(length: Tensor, guess: int = 1024) -> tuple[int, Node]:
    """A capacity for a length, and that length. Only `lt.compile` can try again with more."""
    trace = scope.current()
    if not (trace and trace.writer):
        return refuse()
    capacity = trace.writer.capacity(length, guess)
    node = prim.cast(length._node, INDEX)
    ok = prim.elementwise("greater_equal", node, ZERO)
    node = promotion.checked(node, ok, ValueError, "Negative dimensions are not allowed.")
    return capacity, prim.clamp(node, 0, capacity)


@_rule("full", applies=_has_run_time_size)
def _full(function: Function, shape: Any, fill_value: Any, *args: Any, **options: Any) -> Any:
    sizes = list(shape) if type(shape) is tuple else [shape]
    rooms = {k: with_room(n) for k, n in enumerate(sizes) if _is_run_time(n)}
    if promotion.as_node(fill_value).shape:
        refuse()
    capacities = [rooms[k][0] if k in rooms else n for k, n in enumerate(sizes)]
    values = function(tuple(capacities), fill_value, *args, **options)
    return ragged.with_lengths(values._node, {k: n for k, (_, n) in rooms.items()})


def _is_run_time_range(args: Sequence[Any], _: Any) -> bool:
    are_integers = all(
        isinstance(x, int) or (getattr(x, "dtype", INDEX).kind in "iu" and hasattr(x, "dtype"))
        for x in args
    )
    return (
        any(map(_is_run_time, args[:2])) and are_integers and not any(map(_is_run_time, args[2:]))
    )


@_rule("arange", applies=_is_run_time_range)
def _arange(_: Function, *args: Any, dtype: Any = None) -> Any:
    start, stop, step = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
    count = stop if len(args) == 1 else -((start - stop) // int(step))
    trace = scope.current()
    assert trace
    capacity = trace.writer.capacity(count, 1024)
    values = start + int(step) * lt.arange(capacity)
    length = prim.clamp(prim.cast(promotion.as_node(count), INDEX), 0, capacity)
    return ragged.with_lengths(values.astype(dtype or values.dtype)._node, {0: length})


def _kept(x: Ragged, axes: Sequence[int], keepdims: bool) -> list[Tensor | None]:
    extents = enumerate(x._extents)
    return [None if k in axes else each for k, each in extents if keepdims or k not in axes]


@_rule("sum", "prod", "any", "all", "max", "min")
def _reduced(function: Function, a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
    if (where := options.pop("where", True)) is not True:
        (values, where), extents = ragged.aligned([a, where])
        a = Ragged(values, extents)
    axes, values = promotion.as_axes(axis, a.ndim), a._filled(1)
    is_ragged = any(a._extents[k] is not None for k in axes)
    fold = {"max": "maximum", "min": "minimum"}.get(function.__name__)
    if fold and is_ragged and where is True and options.get("initial") is None:
        neutral = prim.identity(fold, prim.real_dtype(a.dtype))
        options["initial"] = complex(neutral, neutral) if a.dtype.kind == "c" else neutral
        message = f"The {fold} of an empty selection needs an `initial` value."
        has_any = promotion.as_node(ragged.count_of(a, axes) > 0)
        values = Tensor(promotion.checked(values._node, has_any, ValueError, message))
    if is_ragged:
        where = Tensor(a._selected(axes)) if where is True else Tensor(a._selected(axes)) & where
    result = function(values, axes, *args, where=where, **options)
    return made(result._node, _kept(a, axes, options.get("keepdims", False)))


@_rule("count_nonzero")
def _counted(_: Function, a: Ragged, axis: Any = None, **options: Any) -> Any:
    return lt.sum(a.astype(bool), axis, **options)


def _count(a: Ragged, axis: Any, keepdims: bool, where: Any) -> Any:
    if where is True:
        return ragged.count_of(a, promotion.as_axes(axis, a.ndim))
    return lt.sum(lt.ones_like(a, int), axis, keepdims=keepdims, where=where)


@_rule("mean")
def _mean(
    _: Function,
    a: Ragged,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    where: Any = True,
) -> Any:
    dtype = np.float64 if dtype is None and a.dtype.kind in "biu" else dtype
    total = lt.sum(a, axis, dtype, keepdims=keepdims, where=where)
    return (total / _count(a, axis, keepdims, where)).astype(total.dtype)


@_rule("var", "std")
def _spread(
    function: Function,
    a: Ragged,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
) -> Any:
    dtype = np.float64 if dtype is None and a.dtype.kind in "biu" else dtype
    squares = reductions.squared_modulus(a - lt.mean(a, axis, dtype, keepdims=True, where=where))
    total = lt.sum(squares, axis, dtype, keepdims=keepdims, where=where)
    freedom = _count(a, axis, keepdims, where) - ddof
    variance = (total / (freedom * (freedom > 0) + 0)).astype(total.dtype)
    return lt.sqrt(variance) if function.__name__ == "std" else variance


@_rule("ptp")
def _range(_: Function, a: Ragged, *args: Any, **options: Any) -> Any:
    return lt.max(a, *args, **options) - lt.min(a, *args, **options)


@_rule("allclose")
def _all_close(_: Function, *args: Any, **options: Any) -> Any:
    return lt.all(lt.isclose(*args, **options))


@_rule("norm")
def _norm(_: Function, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = x if x.dtype.kind in "fc" else x.astype(np.float64)
    if ord is None or (ord == 2 and (x.ndim == 1 or isinstance(axis, int))):
        return lt.sqrt(lt.sum(reductions.squared_modulus(x), axis, keepdims=keepdims))
    if ord not in (1, np.inf) or not (x.ndim == 1 or isinstance(axis, int)):
        refuse()
    return (lt.sum if ord == 1 else lt.max)(abs(x), axis, keepdims=keepdims, initial=0)


def _flat(a: Any) -> Any:
    return lt.ravel(a)


def _along(a: Any, axis: Any) -> tuple[Ragged, int]:
    x = (_flat(a) if axis is None else a)._compact()
    return x, promotion.as_axis(axis or 0, x.ndim)


@_rule("argmax", "argmin")
def _position(function: Function, a: Ragged, axis: Any = None) -> Any:
    x, axis = _along(a, axis)
    best = getattr(lt, function.__name__[3:])(x, axis, keepdims=True)
    positions = made(prim.positions(x._values.shape, axis), x._extents)
    return lt.min(lt.where((x == best) | (x != x), positions, x._values.shape[axis]), axis)


@_rule("cumsum", "cumprod")
def _running(function: Function, a: Ragged, axis: Any = None, dtype: Any = None) -> Any:
    x, axis = _along(a, axis)
    return made(function(x._filled(1), axis, dtype)._node, x._extents)


@_rule("sort", "argsort")
def _sorted(function: Function, a: Ragged, axis: Any = -1, *args: Any, **options: Any) -> Any:
    """Every sort is stable, so the largest value there is keeps the room at the end."""
    x, axis = _along(a, axis)
    if x.dtype.kind == "c" or options.get("descending"):
        refuse()
    last = np.nan if x.dtype.kind == "f" else prim.identity("minimum", x.dtype)
    return made(function(x._filled(last), axis, *args, **options)._node, x._extents)


@_rule("median")
def _median(_: Function, a: Ragged) -> Any:
    x: Any = lt.sort(lt.ravel(a))
    values, (n,) = x._filled(0), x.shape
    if not values.size:
        refuse()
    low, high, last = (values[lt.maximum(k, 0)] for k in ((n - 1) // 2, n // 2 - (n == 0), n - 1))
    middle = lt.mean(lt.stack([low, high]))
    return lt.where((n == 0) | (last != last), np.nan, middle)[()]


@_rule("diff")
def _differences(_: Function, a: Ragged, n: int = 1, axis: int = -1) -> Any:
    if n < 0:
        raise ValueError(f"The order of a difference cannot be {n}.")
    before = [slice(None)] * promotion.as_axis(axis, a.ndim)
    for _k in range(n):
        later, earlier = a[(*before, slice(1, None))], a[(*before, slice(-1))]
        a = later != earlier if a.dtype == bool else later - earlier
    return a


@_rule("take")
def _taken(_: Function, a: Any, indices: Any, axis: Any = None) -> Any:
    x = lt.ravel(a) if axis is None else a if isinstance(a, Ragged) else lt.asarray(a)
    return x[(*[slice(None)] * promotion.as_axis(axis or 0, x.ndim), indices)].copy()


def matmul(a: Any, b: Any) -> Any:
    a, b = (x if isinstance(x, Ragged) else promotion.as_tensor(x) for x in (a, b))
    if not {a.ndim, b.ndim} <= {1, 2}:
        refuse()
    left, right = a.shape[-1], b.shape[0]
    if 1 in (x for x in (left, right) if isinstance(x, int)):  # which would broadcast
        refuse()
    product = (a[..., None] if b.ndim == 2 else a) * b
    return lt.sum(product, a.ndim - 1, product.dtype)


@_rule("dot", "matmul")
def _dot(_: Function, a: Any, b: Any) -> Any:
    is_scaling = any(not isinstance(x, Ragged) and not np.ndim(x) for x in (a, b))
    return a * b if is_scaling else matmul(a, b)


@_rule("inner", "vdot")
def _inner(function: Function, a: Any, b: Any) -> Any:
    if np.ndim(a) != 1 or np.ndim(b) != 1:
        refuse()
    return matmul(a.conj() if function.__name__ == "vdot" else a, b)


@_rule("outer")
def _outer(_: Function, a: Any, b: Any) -> Any:
    return lt.ravel(a)[:, None] * lt.ravel(b)


@_rule("concat")
def _joined(_: Function, arrays: Sequence[Any], axis: int = 0) -> Any:
    pieces = [x._compact() if isinstance(x, Ragged) else promotion.as_tensor(x) for x in arrays]
    axis, dtype = (
        promotion.as_axis(axis, pieces[0].ndim),
        np.result_type(*(x.dtype for x in pieces)),
    )
    nodes = [prim.cast((x._values if isinstance(x, Ragged) else x)._node, dtype) for x in pieces]
    others = {prim.other_axes(x.shape, [axis]) for x in nodes}
    if len(others) > 1 or any(isinstance(x, Ragged) and {*x._lengths} != {axis} for x in pieces):
        refuse()
    shape = (*nodes[0].shape[:axis], sum(x.shape[axis] for x in nodes), *nodes[0].shape[axis + 1 :])
    whole, start = prim.empty(Type(shape, dtype)), ZERO
    for piece, node in zip(pieces, nodes, strict=True):
        steps = np.eye(len(shape), dtype=int).tolist()
        lines = tuple(Line(start if k == axis else ZERO, tuple(x)) for k, x in enumerate(steps))
        lengths = piece._lengths if isinstance(piece, Ragged) else {}
        whole = Region(whole, lines, node.shape, lengths).write(node) if node.size else whole
        start = added(start, promotion.as_node(piece.shape[axis]))
    return ragged.with_lengths(whole, {axis: start})


@_rule("append")
def _appended(_: Function, arr: Any, values: Any, axis: int | None = None) -> Any:
    return lt.concatenate(
        [*map(lt.ravel, (arr, values))] if axis is None else [arr, values], axis or 0
    )


@_rule("hstack")
def _side_by_side(_: Function, tup: Sequence[Any]) -> Any:
    pieces = [x if isinstance(x, Ragged) else lt.atleast_1d(x) for x in tup]
    return lt.concatenate(pieces, int(pieces[0].ndim > 1))


@_rule("stack", "column_stack")
def _stacked(function: Function, arrays: Sequence[Any], axis: int = 0) -> Any:
    pieces, extents = ragged.aligned(arrays)
    if function.__name__ == "column_stack":
        axis = 1 if len(extents) == 1 else refuse()
    axis = promotion.as_axis(axis, len(extents) + 1)
    return made(lt.stack(pieces, axis)._node, (*extents[:axis], None, *extents[axis:]))


@_rule("isin")
def _is_in(
    function: Function,
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
) -> Any:
    if not isinstance(test_elements, Ragged):
        return ragged.elementwise(lambda x: function(x, test_elements, invert=invert), element)
    tests = _flat(test_elements)._compact()
    (n,), values = tests.shape, tests._values
    padded = lt.where(lt.arange(values.size) < n, values, values[:1])
    return lt.where(n > 0, lt.isin(element, padded, invert=invert), bool(invert))


def _has_run_time_counts(args: Sequence[Any], _: Any) -> bool:
    counts, trace = args[1] if args[1:] else None, scope.current()
    is_traced = (
        isinstance(counts, Tensor) and trace and trace.writer and trace.writer.is_run_time(counts)
    )
    return bool(is_traced) or ragged.among(args)


@_rule("repeat", applies=_has_run_time_counts)
def _repeated(_: Function, a: Any, repeats: Any, axis: Any = None) -> Any:
    x = lt.ravel(a) if axis is None else a
    axis = promotion.as_axis(axis or 0, x.ndim)
    places = lt.cumsum(
        lt.ones_like(x[(0,) * axis + (slice(None),) + (0,) * (x.ndim - axis - 1)], int)
    )
    counts = (0 * places + repeats).astype(INDEX, casting="safe")
    capacity, total = with_room(
        lt.sum(counts), 4 * (x._values if isinstance(x, Ragged) else x).shape[axis]
    )
    message = "The counts of repeat may not be negative."
    total = promotion.checked(total, lt.all(counts >= 0)._node, ValueError, message)
    ends = lt.cumsum(counts)
    marks = prim.full((capacity,), 0, INDEX)
    targets = (ends._filled(-1) if isinstance(ends, Ragged) else ends)._node
    marks = prim.scatter(marks, [0], [targets], prim.full(targets.shape, 1, INDEX), "add")
    return x[
        (*[slice(None)] * axis, ragged.with_lengths(prim.cumulate("add", marks, 0), {0: total}))
    ]


@_rule("bincount")
def _binned(function: Function, x: Any, weights: Any = None, minlength: int = 0) -> Any:
    (values, each), extents = ragged.aligned(
        [x, lt.ones_like(x, int) if weights is None else weights], 0
    )
    counts = function(values, Ragged(each, extents)._filled(0), minlength)
    return counts.astype(INDEX) if weights is None else counts
