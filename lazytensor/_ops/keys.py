"""Makes sense of what stands between square brackets, by NumPy's rules."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.node import INDEX, Node
from codegen.graph.optimise.ranges import linear_form
from codegen.graph.primitives import elementwise as op
from codegen.graph.regions import ZERO, plus
from lazytensor._language import arrays, promotion, scope
from lazytensor._language.promotion import as_node, as_operand, as_tensor
from lazytensor._language.split import Split
from lazytensor._language.tensor import Tensor
from lazytensor._ops import ragged, selections
from lazytensor._ops.ragged import Extents, Ragged
from lazytensor._ops.windows import Masked, Run, Selection, Span, Stretch, Window

Size = int | tuple[int, Node]  # of an axis; or its capacity, and its run-time length


def _checked(
    index: Node, ok: Node, extents: Extents, message: str, kind: type[Exception] = IndexError
) -> Node:
    if own := extents[len(extents) - len(ok.shape) :]:
        pairs = zip(ok.shape, own, strict=True)
        shape = tuple(n if x is None or not x.shape else x.size for n, x in pairs)
        ok = Ragged(Tensor(prim.broadcast(ok, shape), is_array=True), own)._filled(True)._node
    return promotion.checked(index, ok, kind, message)


def checked_positions(index: Any, axis: int, length: int, extents: Extents = ()) -> Node:
    """An integer array or tensor as positions in [0, length); any other raises IndexError."""
    message = f"An index is out of bounds for axis {axis} with size {length}."
    if isinstance(index, np.ndarray):
        if index.size and not -length <= int(index.min()) <= int(index.max()) < length:
            raise IndexError(message)
        narrow = np.int32 if index.ndim and length < 2**31 else INDEX
        return as_node((index.astype(INDEX) % max(length, 1)).astype(narrow))
    if index.size and not length:
        raise IndexError(message)
    is_narrow = index.dtype == np.int32 and index.shape and length < 2**31
    node = prim.cast(index._node, index.dtype if is_narrow else INDEX)
    is_guess = index.dtype.kind == "i" and scope.may_guess_positive(index)
    low, kind = (
        -length * (index.dtype.kind == "i" and not is_guess),
        scope.Negative if is_guess else IndexError,
    )
    node = _checked(node, promotion.within(node, low, length - 1), extents, message, kind)
    if not low:
        return node
    zero, size = (prim.full(node.shape, n, node.dtype) for n in (0, length))
    return op("where", op("less", node, zero), op("add", node, size), node)


def _within_length(index: Any, axis: int, size: Size, extents: Extents = ()) -> Node:
    if isinstance(size, int):
        return checked_positions(index, axis, size, extents)
    node = prim.cast(as_node(index), INDEX)
    length, zero = prim.broadcast(size[1], node.shape), prim.full(node.shape, 0, INDEX)
    ok = op(
        "bitwise_and", op("greater_equal", node, op("negative", length)), op("less", node, length)
    )
    message = f"An index is out of bounds for axis {axis}, whose length is known only at run time."
    node = _checked(node, ok, extents, message)
    node = op("where", op("less", node, zero), op("add", node, length), node)
    return op(
        "maximum",
        op("minimum", node, op("subtract", length, prim.full(node.shape, 1, INDEX))),
        zero,
    )


def _item(item: Any) -> Any:
    """None, an ellipsis, a slice, an int, or an integer or Boolean array or tensor."""
    if isinstance(item, Tensor):
        item = as_operand(item)
    if item is None or item is ... or type(item) in (int, slice):
        return item
    if promotion.holds_tensor(item) or isinstance(item, Split) or arrays.place_of(item):
        item = as_tensor(item)
    elif not isinstance(item, Tensor | Ragged):
        if not promotion.is_array_like(item) and hasattr(item, "__index__"):
            return operator.index(item)
        is_list, item = not isinstance(item, np.ndarray), np.asarray(item)
        item = item.astype(INDEX) if is_list and not item.size else item
    if item.dtype.kind not in "biu":
        raise IndexError(
            "Only integers, slices, `...`, None and integer or Boolean arrays are valid indices."
        )
    is_number = isinstance(item, np.ndarray) and not item.ndim and item.dtype.kind != "b"
    return int(item) if is_number else item


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor | Ragged | np.ndarray) and item.dtype.kind == "b"


def _is_array(item: Any) -> bool:
    return isinstance(item, Tensor | Ragged | np.ndarray) and (item.ndim > 0 or _is_mask(item))


def _axes_taken(item: Any) -> int:
    return item.ndim if _is_mask(item) else int(item is not None and item is not ...)


def _is_run_time(bound: Any) -> bool:
    return isinstance(bound, Tensor) and not promotion.is_known(bound)


def _span(item: slice, axis: int, size: Size) -> Span:
    if isinstance(size, int) and not (_is_run_time(item.start) or _is_run_time(item.stop)):
        return range(size)[item] or range(0)
    bounds = [x._node for x in (item.start, item.stop) if isinstance(x, Tensor)]
    if any(x.shape or x.dtype.kind not in "iu" for x in bounds):
        raise TypeError("The bounds of a slice must be integers or None.")
    fixed = _difference(*bounds) if len(bounds) == 2 and item.step is None else None
    if (
        fixed is None
        or not isinstance(size, int)
        or fixed > size
        or scope.has_failed(scope.Clipped)
    ):
        return _stretch(item, size, fixed)
    if fixed <= 0:
        return _stretch(item, size, None) if fixed else range(0)
    message = f"A slice of {fixed} is out of bounds for axis {axis} with size {size}."
    start = prim.cast(bounds[0], INDEX)
    fits = promotion.within(start, 0, size - fixed)
    if bounds[1].dtype != INDEX:  # it may have wrapped
        fits = op("bitwise_and", fits, op("less_equal", start, prim.cast(bounds[1], INDEX)))
    return Run(promotion.checked(start, fits, scope.Clipped, message), fixed)


def _difference(start: Node, stop: Node) -> int | None:
    """If it is known, as in `i : i + 3`."""
    difference = linear_form(stop)
    difference.subtract(linear_form(start))
    size = difference.pop(None, 0)
    return None if any(difference.values()) else size


def _stretch(item: slice, size: Size, most: int | None) -> Stretch:
    """By Python's rules, which count a negative bound from the end and then clip it."""
    capacity, length = (size, prim.constant(size, INDEX)) if isinstance(size, int) else size
    step = 1 if item.step is None else operator.index(item.step)
    if not step:
        raise ValueError("slice step cannot be zero")
    low, high = (ZERO, length) if step > 0 else (plus(ZERO, -1), plus(length, -1))

    def clipped(bound: Any, default: Node) -> Node:
        if bound is None:
            return default
        if not isinstance(bound, Tensor):
            at = prim.constant(min(max(operator.index(bound), -capacity - 1), capacity), INDEX)
            if at is low:
                return low if step > 0 else high
            return (
                op("maximum", op("add", at, length), low) if bound < 0 else op("minimum", at, high)
            )
        at = bound._node
        if at.dtype == np.uint64:
            at = op("minimum", at, prim.constant(capacity, at.dtype))
        at = prim.cast(at, INDEX)
        from_end = op("maximum", op("add", at, length), low)
        return op("where", op("less", at, ZERO), from_end, op("minimum", at, high))

    first, last = (low, high) if step > 0 else (high, low)
    start, stop = clipped(item.start, first), clipped(item.stop, last)
    if (start, stop) == (first, last):
        count = length
    else:
        ends = (stop, start) if step > 0 else (start, stop)
        count = (
            ends[0] if ends[1] is ZERO and step > 0 else op("maximum", op("subtract", *ends), ZERO)
        )
    if abs(step) > 1:
        count = op("floor_divide", plus(count, abs(step) - 1), prim.constant(abs(step), INDEX))
    begin, end = (None if _is_run_time(x) else x for x in (item.start, item.stop))
    widest = len(range(capacity)[begin : end : step // abs(step)]) if size == capacity else capacity
    return Stretch(start, step, count, -(-min(widest, most or widest) // abs(step)))


def _position(item: int | Tensor, axis: int, size: Size) -> range | Run:
    if isinstance(item, Tensor) or not isinstance(size, int):
        if not (size if isinstance(size, int) else size[0]):
            raise IndexError(f"An index is out of bounds for axis {axis} with size 0.")
        return Run(_within_length(item, axis, size))
    if not -size <= item < size:
        raise IndexError(f"Index {item} is out of bounds for axis {axis} with size {size}.")
    return range(item % size, item % size + 1)


def _window(sizes: Sequence[Size], items: list[Any], is_element: bool = False) -> Window:
    spans: list[Span] = []
    sources: list[int | None] = []
    for item in items:
        sources += [None] if item is None else [len(spans)] * isinstance(item, slice)
        if item is not None:
            rule: Any = _span if isinstance(item, slice) else _position
            spans.append(rule(item, len(spans), sizes[len(spans)]))
    lengths = [len(span) if isinstance(span, range) else span.length for span in spans]
    shape = tuple(1 if k is None else lengths[k] for k in sources)
    return Window(tuple(spans), shape, is_element and not shape, tuple(sources))


def expanded(key: Any, rank: int) -> tuple[list[Any], bool, bool]:
    """Its items, with none for an ellipsis; whether it had one; and whether its arrays adjoin."""
    items = [_item(item) for item in (key if isinstance(key, tuple) else [key])]
    ellipses = [k for k, item in enumerate(items) if item is ...]
    taken = sum(map(_axes_taken, items))
    if len(ellipses) > 1:
        raise IndexError("An index can have only one ellipsis.")
    if taken > rank:
        raise IndexError(f"Too many indices: {taken} for an array of {rank} axes.")
    # Beside an array, an integer counts as one too.
    advanced = [k for k, x in enumerate(items) if isinstance(x, int | Tensor | Ragged | np.ndarray)]
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [slice(None)] * (rank - taken)
    return items, bool(ellipses), not advanced or advanced[-1] - advanced[0] < len(advanced)


def parse(sizes: Sequence[Size], key: Any) -> Window | Selection | Masked:
    items, has_ellipsis, are_adjacent = expanded(key, len(sizes))
    if not any(map(_is_array, items)):
        return _window(sizes, items, is_element=not has_ellipsis)
    return _advanced(sizes, items, are_adjacent)


def _fitted_mask(mask: Any, sizes: Sequence[Size]) -> Any:
    """With the capacities of the axes that it covers, and false beyond their lengths."""
    shape = tuple(n if isinstance(n, int) else n[0] for n in sizes)
    if not isinstance(mask, Ragged) and all(isinstance(n, int) for n in sizes):
        if mask.shape != shape:
            raise IndexError(f"A mask of shape {mask.shape} does not match axes of shape {shape}.")
        return mask
    given = mask._compact() if isinstance(mask, Ragged) else as_tensor(mask)
    node = ragged.resized((given._values if isinstance(given, Ragged) else given)._node, shape)
    lengths = (n if isinstance(n, int) else Tensor(n[1], weak=True) for n in sizes)
    pairs = enumerate(zip(lengths, given.shape, strict=True))
    agreed = {k: ragged.agreed(own, other, IndexError) for k, (own, other) in pairs}
    return Tensor(op("bitwise_and", prim.inside(shape, agreed), node), is_array=True)


def _advanced(sizes: Sequence[Size], items: list[Any], are_adjacent: bool) -> Selection | Masked:
    basic: list[Any] = []
    found: dict[int, Any] = {}  # each array, by the first axis that it indexes
    conditions = []  # masks with no axes, which select everything or nothing
    lead = None  # how many of the result's axes come before the first index
    for item in items:
        axis, count = sum(map(_axes_taken, basic)), _axes_taken(item)
        if lead is None and item is not None and not isinstance(item, slice):
            lead = len(basic)
        if _is_array(item) and count:
            found[axis] = _fitted_mask(item, sizes[axis : axis + count]) if _is_mask(item) else item
        conditions += [item] if _is_array(item) and not count else []
        basic += [slice(None)] * count if _is_array(item) else [item]
    axes = [k for axis, item in found.items() for k in range(axis, axis + _axes_taken(item))]
    whole = [n[0] if k in axes and not isinstance(n, int) else n for k, n in enumerate(sizes)]
    window, lead = _window(whole, basic), (lead or 0) * are_adjacent
    shown = list(window.sources)
    mask = _as_mask([*found.values(), *conditions], axes, sizes)
    if mask is not None:
        return Masked(window, mask, shown.index(axes[0]) if axes else 0, lead)
    if any(isinstance(each, Tensor) for each in conditions) or not found:
        raise TypeError("A run-time mask with no axes cannot be combined with other index arrays.")
    given = [x for item in found.values() for x in _unmasked(item)]
    own: Extents = ()
    if ragged.among(given):
        given, own = ragged.aligned(given, 0)
    nodes = [_within_length(x, k, sizes[k], own) for x, k in zip(given, axes, strict=True)]
    try:
        common = promotion.common_shape(*(x.shape for x in nodes), *((int(c),) for c in conditions))
    except ValueError as error:
        raise IndexError(f"The index arrays do not match. {error}") from None
    indices = tuple(prim.broadcast(node, common) for node in nodes)
    are_fixed = all(isinstance(sizes[k], int) for k in axes)
    is_unique = indices[0].size < 2 or (
        are_fixed and _are_distinct(given, [whole[k] for k in axes])
    )
    extents = ragged.extents_of(window.lengths, len(shown))
    rest = [(window.shape[k], extents[k]) for k, axis in enumerate(shown) if axis not in axes]
    shape, others = tuple(n for n, _ in rest), tuple(x for _, x in rest)
    return Selection(
        window, tuple(axes), indices, shape[:lead], shape[lead:], is_unique, own, others
    )


def _unmasked(item: Any) -> Sequence[Any]:
    if not _is_mask(item):
        return [item]
    return item.nonzero() if isinstance(item, np.ndarray) else selections.positions(item)


def _as_mask(given: Sequence[Any], axes: Sequence[int], sizes: Sequence[Size]) -> Node | None:
    """The one run-time mask that these arrays amount to, as all of `nonzero(mask)` does."""
    first = given[0]
    if len(given) == 1 and _is_mask(first) and (isinstance(first, Tensor) or not first.ndim):
        return as_node(first)
    shape = tuple(n for n in (sizes[k] for k in axes) if isinstance(n, int))
    if not all(isinstance(x, Ragged) and x.ndim == 1 and x._has_masks for x in given):
        return None
    mask = first._extents[0]._node
    if list(axes) != [*range(axes[0], axes[0] + len(shape))] or mask.size != math.prod(shape):
        return None
    expected = [
        (prim.reshape(prim.positions(shape, k), mask.shape), mask) for k in range(len(shape))
    ]
    if [(x._values._node, x._extents[0]._node) for x in given] != expected:
        return None
    return prim.reshape(mask, shape)


def _are_distinct(indices: list[Any], lengths: list[Any]) -> bool:
    if not all(isinstance(index, np.ndarray) and index.size for index in indices):
        return False
    flat = np.ravel_multi_index([index.astype(INDEX) for index in indices], lengths, mode="wrap")
    return bool(np.unique(flat).size == flat.size)
