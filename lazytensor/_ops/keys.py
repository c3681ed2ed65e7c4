"""Makes sense of what stands between square brackets, by NumPy's rules."""

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.node import INDEX, Node, Shape
from codegen.graph.optimise.ranges import linear_form
from codegen.graph.primitives import elementwise as op
from lazytensor._language import arrays, promotion
from lazytensor._language.promotion import as_node, as_operand, as_tensor
from lazytensor._language.split import Split
from lazytensor._language.tensor import Tensor
from lazytensor._ops import subsets


@dataclass(frozen=True)
class Run:
    """Neighbouring positions from a run-time start."""

    start: Node
    length: int = 1


@dataclass(frozen=True)
class Window:
    """A basic index: a span for each axis."""

    spans: tuple[range | Run, ...]
    shape: Shape  # of the result, without the indexed axes and with the new ones
    is_element: bool = False  # NumPy gives a scalar, not a view

    @property
    def ranges(self) -> list[range]:
        return [span if isinstance(span, range) else range(span.length) for span in self.spans]

    def read(self, x: Node) -> Node:
        if any(isinstance(span, Run) for span in self.spans):
            zero = prim.constant(0, INDEX)
            pairs = zip(self.spans, x.shape, strict=True)
            runs = [span if isinstance(span, Run) else Run(zero, n) for span, n in pairs]
            x = prim.dynamic_slice(x, [run.start for run in runs], tuple(r.length for r in runs))
        starts, steps = [r.start for r in self.ranges], [r.step for r in self.ranges]
        window = prim.strided_slice(x, starts, steps, tuple(map(len, self.ranges)))
        return prim.reshape(window, self.shape)

    def write(self, x: Node, value: Node, fold: str | None = None) -> Node:
        if fold:
            value = op(fold, self.read(x), value)
        value = prim.reshape(value, tuple(map(len, self.ranges)))
        starts = []
        for axis, span in enumerate(self.spans):
            if isinstance(span, range) and span.step < 0:
                span, value = span[::-1], prim.flip(value, axis)
            starts.append(span.start if isinstance(span, Run) else prim.constant(span.start, INDEX))
        return prim.update(x, value, starts, [abs(span.step) for span in self.ranges])

    def keeps_contiguity(self, shape: Shape) -> bool:
        pairs = list(zip(self.ranges, shape, strict=True))
        first = next((k for k, span in enumerate(self.ranges) if len(span) != 1), len(pairs))
        is_run = all(span.step == 1 for span, _ in pairs[first : first + 1])
        return is_run and all(span == range(n) for span, n in pairs[first + 1 :])


@dataclass(frozen=True)
class Selection:
    """Index arrays of one shape, for some axes of a window that takes those whole."""

    window: Window
    axes: tuple[int, ...]
    indices: tuple[Node, ...]
    before: Shape  # the result's axes on either side of the indices' own
    after: Shape
    is_unique: bool

    @property
    def shape(self) -> Shape:
        return *self.before, *self.indices[0].shape, *self.after

    def read(self, x: Node) -> Node:
        gathered = prim.gather(self._cut(x), self.axes, self.indices)
        rank, lead = len(self.indices[0].shape), len(self.before)
        gathered = prim.reshape(gathered, (*self.indices[0].shape, *self.before, *self.after))
        order = [*range(rank, rank + lead), *range(rank), *range(rank + lead, len(self.shape))]
        return prim.transpose(gathered, order)

    def write(self, x: Node, value: Node, fold: str | None = None) -> Node:
        """Slices become indices too, so that it costs only the elements that change."""
        if fold == "multiply" and (self.is_unique or x.dtype.kind == "c"):
            if not self.is_unique:
                raise NotImplementedError(
                    "Complex values cannot be multiplied in at traced indices."
                )
            value, fold = op(fold, self.read(x), value), None
        rank, lead, ranges = len(self.indices[0].shape), len(self.before), self.window.ranges
        order = [*range(lead, lead + rank), *range(lead), *range(lead + rank, len(self.shape))]
        others = [k for k in range(len(x.shape)) if k not in self.axes]
        value = prim.transpose(value, order)
        value = prim.reshape(value, (*value.shape[:rank], *(len(ranges[k]) for k in others)))
        cut = [k for k in others if self.window.spans[k] != range(x.shape[k])]
        cut_first = sorted(range(len(others)), key=lambda k: others[k] not in cut)
        value = prim.transpose(value, [*range(rank), *(rank + k for k in cut_first)])
        shape = value.shape[: rank + len(cut)]
        indices = [prim.reshape(i, (*i.shape, *[1] * len(cut))) for i in self.indices]
        indices = [prim.broadcast(index, shape) for index in indices]
        for position, k in enumerate(cut, rank):
            span = self.window.spans[k]
            first = span.start if isinstance(span, Run) else prim.constant(span.start, INDEX)
            step = prim.full(shape, ranges[k].step, INDEX)
            offsets = op("multiply", prim.positions(shape, position), step)
            indices.append(op("add", prim.broadcast(first, shape), offsets))
        return prim.scatter(x, [*self.axes, *cut], indices, value, fold, self.is_unique)

    def _cut(self, x: Node) -> Node:
        return Window(self.window.spans, tuple(map(len, self.window.ranges))).read(x)


@dataclass(frozen=True)
class Masked:
    """A run-time mask on a window. How many elements it selects is not known."""

    window: Window
    mask: Node
    start: int  # the first of the window's axes that the mask covers
    lead: int  # how many of the selection's axes come before the one that the mask gives

    @property
    def _order(self) -> list[int]:
        covered = range(self.start, self.start + len(self.mask.shape))
        rest = [k for k in range(len(self.window.shape)) if k not in covered]
        return [*rest[: self.lead], *covered, *rest[self.lead :]]

    @property
    def after(self) -> int:
        return len(self.window.shape) - len(self.mask.shape) - self.lead

    @property
    def shape(self) -> Shape:
        """The selection's, with the mask's own axes in place of the one that it gives."""
        return tuple(self.window.shape[k] for k in self._order)

    def read(self, x: Node) -> Node:
        """Every element, whether it is selected or not."""
        return prim.transpose(self.window.read(x), self._order)

    def write(self, x: Node, value: Node, fold: str | None = None) -> Node:
        old = self.read(x)
        mask = prim.broadcast(
            prim.reshape(self.mask, self.mask.shape + (1,) * self.after), old.shape
        )
        new = op("where", mask, op(fold, old, value) if fold else value, old)
        return self.window.write(x, prim.transpose(new, np.argsort(self._order).tolist()))


def checked_positions(index: Any, axis: int, length: int) -> Node:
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
    low = -length if index.dtype.kind == "i" else 0
    node = promotion.checked(node, promotion.within(node, low, length - 1), IndexError, message)
    zero, size = (prim.full(node.shape, n, node.dtype) for n in (0, length))
    return op("where", op("less", node, zero), op("add", node, size), node)


def _item(item: Any) -> Any:
    """None, an ellipsis, a slice, an int, or an integer or Boolean array or tensor."""
    if isinstance(item, Tensor):
        item = as_operand(item)
    if item is None or item is ... or type(item) in (int, slice):
        return item
    if promotion.holds_tensor(item) or isinstance(item, Split) or arrays.place_of(item):
        item = as_tensor(item)
    elif not isinstance(item, Tensor):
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
    return isinstance(item, Tensor | np.ndarray) and item.dtype.kind == "b"


def _is_array(item: Any) -> bool:
    return isinstance(item, Tensor | np.ndarray) and (item.ndim > 0 or _is_mask(item))


def _axes_taken(item: Any) -> int:
    return item.ndim if _is_mask(item) else int(item is not None and item is not ...)


def _span(item: slice, axis: int, length: int) -> range | Run:
    """Both bounds may be run-time values if their difference is not, as in `i : i + 3`."""
    bounds = [x._node for x in (item.start, item.stop) if isinstance(x, Tensor)]
    are_integers = all(not x.shape and x.dtype.kind in "iu" for x in bounds)
    if len(bounds) == 2 and item.step is None and are_integers:
        difference = linear_form(bounds[1])
        difference.subtract(linear_form(bounds[0]))
        size = difference.pop(None, 0)
        if not any(difference.values()) and any(x.op != "const" for x in bounds):
            message = f"A slice of {size} is out of bounds for axis {axis} with size {length}."
            if size > length:
                raise IndexError(message)
            start, stop = (prim.cast(x, INDEX) for x in bounds)
            fits = op("bitwise_and", *(promotion.within(x, 0, length) for x in (start, stop)))
            if size < 0:
                raise ValueError("A slice with run-time bounds cannot end before it starts.")
            start = promotion.checked(
                start, op("bitwise_and", fits, op("less_equal", start, stop)), IndexError, message
            )
            return Run(start, size) if size else range(0)
    return range(length)[item] or range(0)


def _position(item: int | Tensor, axis: int, length: int) -> range | Run:
    if isinstance(item, Tensor):
        return Run(checked_positions(item, axis, length))
    if not -length <= item < length:
        raise IndexError(f"Index {item} is out of bounds for axis {axis} with size {length}.")
    return range(item % length, item % length + 1)


def _window(shape: Shape, items: list[Any], is_element: bool = False) -> Window:
    spans: list[range | Run] = []
    sizes = []
    for item in items:
        if item is None:
            sizes.append(1)
        elif isinstance(item, slice):
            spans.append(span := _span(item, len(spans), shape[len(spans)]))
            sizes.append(span.length if isinstance(span, Run) else len(span))
        else:
            spans.append(_position(item, len(spans), shape[len(spans)]))
    return Window(tuple(spans), tuple(sizes), is_element and not sizes)


def parse(shape: Shape, key: Any) -> Window | Selection | Masked:
    items = [_item(item) for item in subsets.with_masks(key if isinstance(key, tuple) else [key])]
    ellipses = [k for k, item in enumerate(items) if item is ...]
    taken = sum(map(_axes_taken, items))
    if len(ellipses) > 1:
        raise IndexError("An index can have only one ellipsis.")
    if taken > len(shape):
        raise IndexError(f"Too many indices: {taken} for an array of shape {shape}.")
    # Beside an array, an integer counts as one too.
    advanced = [k for k, x in enumerate(items) if isinstance(x, int | Tensor | np.ndarray)]
    are_adjacent = not advanced or advanced[-1] - advanced[0] < len(advanced)
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [slice(None)] * (len(shape) - taken)
    if not any(map(_is_array, items)):
        return _window(shape, items, is_element=not ellipses)
    return _advanced(shape, items, are_adjacent)


def _advanced(shape: Shape, items: list[Any], are_adjacent: bool) -> Selection | Masked:
    basic: list[Any] = []
    found: dict[int, Any] = {}  # each array, by the first axis that it indexes
    conditions = []  # masks with no axes, which select everything or nothing
    lead = None  # how many of the result's axes come before the first index
    for item in items:
        axis, count = sum(map(_axes_taken, basic)), _axes_taken(item)
        if lead is None and item is not None and not isinstance(item, slice):
            lead = len(basic)
        if _is_mask(item) and item.shape != shape[axis : axis + count]:
            raise IndexError(
                f"A mask of shape {item.shape} does not match an array of shape {shape}."
                + "\nThe run-time result of nonzero indexes as its mask." * isinstance(item, Tensor)
            )
        if _is_array(item) and count:
            found[axis] = item
        conditions += [item] if _is_array(item) and not count else []
        basic += [slice(None)] * count if _is_array(item) else [item]
    window, lead = _window(shape, basic), (lead or 0) * are_adjacent
    axes = [k for axis, item in found.items() for k in range(axis, axis + _axes_taken(item))]
    # The window's axes, as the array's; None for a new one.
    sources = iter(range(len(shape)))
    numbered = [(None if item is None else next(sources), item) for item in basic]
    shown = [axis for axis, item in numbered if item is None or isinstance(item, slice)]
    rest = tuple(n for n, axis in zip(window.shape, shown, strict=True) if axis not in axes)
    given = [*found.values(), *conditions]
    if not found or any(isinstance(item, Tensor) and _is_mask(item) for item in given):
        if len(given) > 1:
            raise TypeError("A run-time mask cannot be combined with other index arrays.")
        return Masked(window, as_node(given[0]), shown.index(axes[0]) if axes else 0, lead)
    known = [x for item in found.values() for x in (item.nonzero() if _is_mask(item) else [item])]
    nodes = [checked_positions(x, k, shape[k]) for x, k in zip(known, axes, strict=True)]
    try:
        common = promotion.common_shape(*(x.shape for x in nodes), *((int(c),) for c in conditions))
    except ValueError as error:
        raise IndexError(f"The index arrays do not match. {error}") from None
    indices = tuple(prim.broadcast(node, common) for node in nodes)
    is_unique = _are_distinct(known, [shape[k] for k in axes]) or indices[0].size < 2
    return Selection(window, tuple(axes), indices, rest[:lead], rest[lead:], is_unique)


def _are_distinct(indices: list[Any], lengths: list[int]) -> bool:
    if not all(isinstance(index, np.ndarray) and index.size for index in indices):
        return False
    flat = np.ravel_multi_index([index.astype(INDEX) for index in indices], lengths, mode="wrap")
    return bool(np.unique(flat).size == flat.size)
