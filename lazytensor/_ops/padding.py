"""`pad`: margins made of slices and joined to the array, so that they fuse."""

import math
from collections.abc import Callable
from typing import Any

from codegen.graph import primitives as prim
from codegen.graph.node import Node, Shape
from lazytensor._language import promotion
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_node, as_operand, convert
from lazytensor._language.tensor import Tensor
from lazytensor._ops import reductions
from lazytensor._ops.elementwise import rint
from lazytensor._ops.grids import linspace
from lazytensor._ops.quantiles import median
from lazytensor._ops.shapes import repeated

_STATISTICS: dict[str, Callable[..., Tensor]] = {
    "maximum": reductions.max,
    "minimum": reductions.min,
    "mean": reductions.mean,
    "median": median,
}
# Each mode's keyword, with its default.
_OPTIONS: dict[str, tuple[str | None, Any]] = {
    "constant": ("constant_values", 0),
    "linear_ramp": ("end_values", 0),
    **dict.fromkeys(("empty", "edge", "wrap"), (None, 0)),
    **dict.fromkeys(("reflect", "symmetric"), ("reflect_type", "even")),
    **dict.fromkeys(_STATISTICS, ("stat_length", None)),
}


def _per_side(values: Any, rank: int) -> list[list[Any]]:
    """A value for each end of each axis, from one value, one pair or a pair for each axis."""

    def items(value: Any) -> list[Any]:
        return list(value) if promotion.is_sequence(value) else [value]

    pairs = [items(entry) for entry in items(values)]
    if not any(map(promotion.is_sequence, items(values))):
        pairs = [items(values)]
    if len(pairs) not in (1, rank) or any(len(pair) not in (1, 2) for pair in pairs):
        raise ValueError(f"pad needs one value, one pair, or a pair for each of {rank} axes.")
    return [(pair * 2)[:2] for pair in pairs] * (rank if len(pairs) == 1 else 1)


def _end(x: Node, axis: int, count: int, at_end: bool) -> Node:
    return prim.slice_axis(x, axis, slice(-count, None) if at_end else slice(count))


def _periodic(x: Node, axis: int, width: int, mode: str, at_end: bool) -> Node:
    """A margin, cut from the period of the extension."""
    n = x.shape[axis]
    back = {"wrap": range(0), "symmetric": range(n)[::-1], "reflect": range(1, n - 1)[::-1]}[mode]
    period = n + len(back)
    start = (n if at_end else -width) % period
    extension = prim.concat([x, prim.slice_axis(x, axis, slice(back.start, None, -1))], axis)
    extension = prim.slice_axis(extension if back else x, axis, slice(period))
    if start + width > period:
        extension = repeated(extension, axis, math.ceil((start + width) / period), whole=True)
    return prim.slice_axis(extension, axis, slice(start, start + width))


def _odd(x: Node, axis: int, width: int, mode: str, at_end: bool) -> Node:
    """A margin of images, each the one before it turned about its outermost point."""
    image, skipped = x if at_end else prim.flip(x, axis), int(mode == "reflect")
    pieces = []
    for _ in range(math.ceil(width / (x.shape[axis] - skipped))):
        turned = 2 * Tensor(_end(image, axis, 1, True)) - Tensor(prim.flip(image, axis))
        image = convert(turned, x.dtype)
        pieces.append(prim.slice_axis(image, axis, slice(skipped, None)))
    margin = _end(prim.concat(pieces, axis), axis, width, False)
    return margin if at_end else prim.flip(margin, axis)


def _statistic(x: Node, axis: int, mode: str, length: Any, at_end: bool) -> Node:
    (count,) = promotion.as_shape(x.shape[axis] if length is None else length)
    if not count:
        raise ValueError(f"A stat_length of 0 gives no {mode} to pad with.")
    value = _STATISTICS[mode](Tensor(_end(x, axis, count, at_end)), axis, keepdims=True)
    is_rounded = x.dtype.kind in "iu" and value.dtype.kind == "f"
    return convert(rint(value) if is_rounded else value, x.dtype)


def _margin(x: Node, axis: int, width: int, mode: str, option: Any, at_end: bool) -> Node:
    shape: Shape = (*x.shape[:axis], width, *x.shape[axis + 1 :])
    if not width or mode in ("constant", "empty"):
        return promotion.broadcast_into(convert(as_operand(option if width else 0), x.dtype), shape)
    if not x.shape[axis]:
        raise ValueError(f"Cannot extend the empty axis {axis} with mode {mode!r}.")
    edge = _end(x, axis, 1, at_end)
    if mode in _STATISTICS:
        return prim.broadcast(_statistic(x, axis, mode, option, at_end), shape)
    if mode == "linear_ramp":
        inner = Tensor(edge).squeeze(axis)
        ramp = linspace(option, inner, width, endpoint=False, dtype=x.dtype, axis=axis)._node
        return prim.flip(ramp, axis) if at_end else ramp
    if mode == "edge" or x.shape[axis] == 1:
        return prim.broadcast(edge, shape)
    return (_odd if option == "odd" else _periodic)(x, axis, width, mode, at_end)


@public
def pad(array: Any, pad_width: Any, mode: str = "constant", **options: Any) -> Tensor:
    """`array` with margins, in any of NumPy's named modes and with that mode's keyword."""
    x = as_node(array)
    if mode not in _OPTIONS:
        raise ValueError(f"The pad mode {mode!r} is not supported.\nUse {', '.join(_OPTIONS)}.")
    keyword, default = _OPTIONS[mode]
    if unknown := set(options) - {keyword}:
        raise ValueError(f"The pad mode {mode!r} takes no keyword {min(unknown)!r}.")
    if options.get("reflect_type", "even") not in ("even", "odd"):
        raise ValueError("reflect_type must be 'even' or 'odd'.")
    settings = _per_side(next(iter(options.values()), default), len(x.shape))
    for axis, widths in enumerate(_per_side(pad_width, len(x.shape))):
        before, after = (
            _margin(x, axis, width, mode, settings[axis][side], at_end=bool(side))
            for side, width in enumerate(promotion.as_shape(widths))
        )
        x = prim.concat([before, x, after], axis)
    return Tensor(x, is_array=True)
