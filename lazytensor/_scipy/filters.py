"""The filters of `scipy.ndimage`.

As there, each pass is in double precision and ends in the output's dtype. Integers are truncated,
which would show a last bit, so sums take their terms in SciPy's order.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

import lazytensor as lt
from lazytensor._language.promotion import as_axis
from lazytensor._language.tensor import Tensor
from lazytensor._scipy import Data
from lazytensor._scipy.windows import correlated, extended, folded, shifted
from lazytensor.linalg._matrices import held, provided

_EPS = float(np.finfo(float).eps)


class Output:
    """SciPy's `output`: a dtype, an array to fill, or None for the input's dtype."""

    def __init__(self, output: Data, x: Tensor, least: Any = bool) -> None:
        self._array = output if isinstance(output, Tensor) else None
        given = x if output is None else output
        self.dtype = given.dtype if isinstance(given, Tensor) else np.dtype(given)
        if output is None:
            self.dtype = np.result_type(self.dtype, least)
        if not x.ndim or not x.size or (x.dtype.kind == "c") > (self.dtype.kind == "c"):
            raise NotImplementedError(
                "the input is empty or a number, or the output cannot hold it"
            )

    def apart_from(self, x: Tensor) -> Output:
        """For a filter in which SciPy reads its input again after writing the output."""
        given = () if self._array is None else (self._array, x)
        if len({id(each if each._root is None else each._root) for each in given}) == 1:
            raise NotImplementedError("the output is its input")
        return self

    def cast(self, x: Tensor) -> Tensor:
        if self.dtype.kind == "b" and x.dtype.kind != "b":
            raise NotImplementedError("its sums are stored as Booleans")
        wraps = self.dtype.kind in "iu" and self.dtype.itemsize < 8 and x.dtype.kind == "f"
        return (x.astype("int64") if wraps else x).astype(self.dtype)

    def filled(self, x: Tensor) -> Tensor:
        if self._array is None:
            return self.cast(x)
        if self._array.shape != x.shape:
            raise RuntimeError("The output's shape is not that of the result.")
        self._array[...] = self.cast(x)
        return self._array


def in_double(x: Data) -> Tensor:
    values = lt.asarray(x)
    return values.astype(np.result_type(values.dtype, "float64"))


def _axes(axes: Any, x: Tensor) -> list[int]:
    found = [
        as_axis(k, x.ndim) for k in (range(x.ndim) if axes is None else np.ravel(axes).tolist())
    ]
    if len(set(found)) < len(found):
        raise ValueError("The axes must be distinct.")
    return found


def _each(value: Any, axes: Sequence[int]) -> list[Any]:
    values = (
        list(value) if np.iterable(value) and not isinstance(value, str) else [value] * len(axes)
    )
    if len(values) != len(axes):
        raise RuntimeError("A sequence must have an entry for each axis.")
    return values


def _margins(size: int, origin: int) -> tuple[int, int]:
    if size < 1 or not -(size // 2) <= origin <= (size - 1) // 2:
        raise ValueError(f"A filter of size {size} cannot have the origin {origin}.")
    return size // 2 + origin, (size - 1) // 2 - origin


def _line(
    x: Tensor, size: int, axis: int, mode: str, cval: Data, origin: int
) -> Callable[[Any], Tensor]:
    """Gives what each element of a window along one axis sees."""
    axis = as_axis(axis, x.ndim)
    widths = [_margins(size, origin) if k == axis else (0, 0) for k in range(x.ndim)]
    padded, window = extended(x, widths, mode, cval), [1 + sum(each) for each in widths]
    return lambda at: shifted(padded, [at if k == axis else 0 for k in range(x.ndim)], window)


def along(x: Tensor, weights: Any, axis: int, mode: str, cval: Data, origin: int = 0) -> Tensor:
    """The correlation, in double. Weights that are a NumPy array are seen to be symmetric."""
    w, size = lt.asarray(weights), len(weights)
    tap, half = _line(in_double(x), size, axis, mode, cval, origin), size // 2

    def paired(sign: int) -> Tensor:
        def add(total: Tensor, k: Any) -> Tensor:
            a, b = tap(k), tap(size - 1 - k)
            return total + (a + b if sign > 0 else a - b) * w[k]

        return folded(add, tap(half) * w[half], half)

    def is_mirrored(sign: int) -> Any:
        return (abs(weights[half + 1 :] - sign * weights[:half][::-1]) <= _EPS).all()

    signs, taps = (-1, 1) if size % 2 else (), w
    for sign in signs if isinstance(weights, Tensor) and size > 1 else ():
        # Tiny weights pass for mirrored, and SciPy then reads only the first half.
        mirrored = lt.concatenate([w[: half + 1], sign * w[:half][::-1]])
        taps = lt.where(is_mirrored(sign) & lt.isfinite(w), held(mirrored) + (w - held(w)), taps)
    total = folded(lambda total, k: total + tap(k) * taps[k], tap(size - 1) * taps[-1], size - 1)
    for sign in signs:
        if not isinstance(is_so := is_mirrored(sign), Tensor):
            total = paired(sign) if is_so else total
        elif x.dtype.kind in "iu":
            total = lt.where(is_so, paired(sign), total)
    return total


def _weights(weights: Data, x: Tensor, is_convolution: bool) -> tuple[Tensor, Any]:
    """As a correlation takes them, and the least dtype that the result can have."""
    w = in_double(weights)
    if not w.size:
        raise RuntimeError("No filter weights were given.")
    return lt.flip(w) if is_convolution else w.conj(), "complex64" if w.dtype.kind == "c" else bool


def _linear_1d(is_convolution: bool) -> Callable[..., Tensor]:
    def function(
        input: Data, weights: Data, axis: int, output: Data, mode: str, cval: Data, origin: int
    ) -> Tensor:
        w, least = _weights(weights, x := lt.asarray(input), is_convolution)
        if w.ndim != 1:
            raise RuntimeError("The weights must be a vector.")
        origin = -origin - (len(w) + 1) % 2 if is_convolution else origin
        return Output(output, x, least).filled(along(x, w, axis, mode, cval, origin))

    return function


def _spread(values: Iterable[Any], axes: Sequence[int], x: Tensor, default: Any) -> list[Any]:
    if axes != sorted(axes):
        raise NotImplementedError("the axes are not in order")
    own = dict(zip(axes, values, strict=True))
    return [own.get(k, default) for k in range(x.ndim)]


def _linear(is_convolution: bool) -> Callable[..., Tensor]:
    def times(values: Tensor, weight: Tensor) -> Tensor:
        """SciPy leaves out a weight that is nearly zero, which still has its derivative."""
        is_left_out = abs(weight) <= _EPS
        weight = lt.where(is_left_out, weight - lt.stop_gradient(weight), weight)
        if values.dtype.kind in "fc":
            values = lt.where(is_left_out & ~lt.isfinite(values), 0, values)
        return values * weight

    def function(
        input: Data,
        weights: Data,
        output: Data,
        mode: str,
        cval: Data,
        origin: Any,
        axes: Any = None,
    ) -> Tensor:
        w, least = _weights(weights, x := lt.asarray(input), is_convolution)
        if w.ndim != len(axes := _axes(axes, x)):
            raise RuntimeError(f"The weights must have {len(axes)} axes, not {w.ndim}.")
        pairs = zip(w.shape, _each(origin, axes), strict=True)
        widths = [_margins(n, -at - (n + 1) % 2 if is_convolution else at) for n, at in pairs]
        padded = extended(in_double(x), _spread(widths, axes, x, (0, 0)), mode, cval)
        padded, w = (
            padded.astype(np.result_type(padded.dtype, w.dtype)),
            w.reshape(_spread(w.shape, axes, x, 1)),
        )
        return Output(output, x, least).filled(correlated(padded, w, times))

    return function


def _gaussian(sigma: float, order: int, radius: int) -> Any:
    """Reversed. Each derivative is a polynomial p times the bell, and p' - p x / sigma² is next."""
    at, variance = np.arange(-radius, radius + 1), sigma * sigma
    bell, polynomial = np.exp(-0.5 / variance * at**2), np.eye(1, order + 1)[0]
    step = np.diag(np.arange(1, order + 1), 1) + np.diag(np.full(order, 1 / -variance), -1)
    for _ in range(order):
        polynomial = step @ polynomial
    return ((at[:, None] ** np.arange(order + 1)) @ polynomial * (bell / bell.sum()))[::-1]


def gaussian_filter(
    input: Data,
    sigma: Any,
    order: Any,
    output: Data,
    mode: Any,
    cval: Data,
    truncate: float = 4.0,
    radius: Any = None,
    axes: Any = None,
) -> Tensor:
    result, axes = Output(output, x := lt.asarray(input)), _axes(axes, lt.asarray(input))
    settings = (_each(value, axes) for value in (sigma, order, mode, radius))
    for axis, width, derivative, boundary, reach in zip(axes, *settings, strict=True):
        if width > 1e-15:
            reach = int(truncate * float(width) + 0.5) if reach is None else reach
            x = result.cast(along(x, _gaussian(width, derivative, reach), axis, boundary, cval))
    return result.filled(x.copy())


def gaussian_filter1d(
    input: Data,
    sigma: float,
    axis: int,
    order: int,
    output: Data,
    mode: str,
    cval: Data,
    truncate: float,
    radius: Any,
) -> Tensor:
    if not sigma > 1e-15:
        raise NotImplementedError("sigma is not positive")
    return gaussian_filter(input, sigma, order, output, mode, cval, truncate, radius, axis)


def uniform_filter(
    input: Data, size: Any, output: Data, mode: Any, cval: Data, origin: Any, axes: Any = None
) -> Tensor:
    result, axes = Output(output, x := lt.asarray(input)), _axes(axes, lt.asarray(input))
    for axis, n, boundary, at in zip(
        axes, *(_each(v, axes) for v in (size, mode, origin)), strict=True
    ):
        if n > 1:
            x = result.cast(along(x, np.ones(int(n)), axis, boundary, cval, at) / int(n))
    return result.filled(x.copy())


def uniform_filter1d(
    input: Data, size: int, axis: int, output: Data, mode: str, cval: Data, origin: int
) -> Tensor:
    _margins(size, origin)
    return uniform_filter(input, size, output, mode, cval, origin, axis)


def _edge_filter(smoothing: Sequence[float]) -> Callable[..., Tensor]:
    def function(input: Data, axis: int, output: Data, mode: Any, cval: Data) -> Tensor:
        result, axes = Output(output, x := lt.asarray(input)), _axes(None, lt.asarray(input))
        axis, modes = as_axis(axis, x.ndim), _each(mode, axes)
        for k in sorted(axes, key=lambda k: k != axis):
            x = result.cast(
                along(x, np.array((-1.0, 0, 1) if k == axis else smoothing), k, modes[k], cval)
            )
        return result.filled(x)

    return function


def laplace(input: Data, output: Data, mode: Any, cval: Data, axes: Any = None) -> Tensor:
    result, axes = Output(output, x := lt.asarray(input)), _axes(axes, lt.asarray(input))
    result, pairs = result.apart_from(x), zip(axes, _each(mode, axes), strict=True)
    first, *others = (
        result.cast(along(x, np.array([1.0, -2, 1]), k, each, cval)) for k, each in pairs
    )
    return result.filled(sum(others, first))


def _gaussian_derivatives(order: int) -> Callable[..., Tensor]:
    """The length of the gradient, or the Laplacian."""

    def function(
        input: Data,
        sigma: Any,
        output: Data,
        mode: str,
        cval: Data,
        truncate: float = 4.0,
        radius: Any = None,
    ) -> Tensor:
        result = Output(output, x := lt.asarray(input)).apart_from(x)
        if not isinstance(mode, str):
            raise NotImplementedError("there is a mode for each axis")
        orders = order * np.eye(x.ndim, dtype=int)
        parts = (
            gaussian_filter(x, sigma, k, result.dtype, mode, cval, truncate, radius) for k in orders
        )
        first, *others = (part * part if order == 1 else part for part in parts)
        total = sum(others, first)
        if order == 1 and total.dtype.itemsize < 4:
            raise NotImplementedError(f"NumPy takes roots of {total.dtype} in half precision")
        return result.filled(lt.sqrt(total) if order == 1 else total)

    return function


def _as_element(cval: Data, x: Tensor) -> Tensor:
    """SciPy casts it as C does, which is undefined outside the range of an integer."""
    value = in_double(cval)
    if x.dtype.kind == "b":
        fits = (value == 0) | (value == 1)
    elif x.dtype.kind in "iu":
        limits = np.iinfo(x.dtype.name)
        fits = (value >= float(limits.min)) & (value < float(limits.max + 1))
    else:
        return value.astype(x.dtype)
    return provided(fits, value, f"cval must fit in {x.dtype}.", ValueError).astype(x.dtype)


def _ranked(
    x: Tensor,
    result: Output,
    choose: Callable[[int], int],
    size: Any,
    footprint: Any,
    mode: Any,
    cval: Data,
    origin: Any,
    axes: Any,
) -> Tensor:
    """`choose` gives the rank, for a count of neighbours."""
    axes = _axes(axes, x)
    if (size is None) == (footprint is None) or x.dtype.kind == "c":
        raise NotImplementedError("it needs real input, and either a size or a footprint")
    mask = np.ones(_each(size, axes), bool) if footprint is None else np.asarray(footprint, bool)
    count, origins = int(mask.sum()), _each(origin, axes)
    if mask.ndim != len(axes) or not 0 <= (rank := choose(count)) < count:
        raise RuntimeError("The footprint does not fit the input, or the rank is not within it.")
    if result.dtype.kind == "b" and x.dtype.kind != "b":
        raise NotImplementedError("its numbers are stored as Booleans")
    extreme = lt.minimum if rank == 0 else lt.maximum if rank == count - 1 else None
    is_separable, has_cval = extreme and mask.all(), "constant" in "".join(mode)
    if has_cval and (x.dtype.kind == "b" or not is_separable):
        cval = _as_element(cval, x)
    x = x.astype("uint8") if x.dtype.kind == "b" else x
    if extreme and is_separable:
        for axis, n, boundary, at in zip(axes, mask.shape, _each(mode, axes), origins, strict=True):
            tap = _line(in_double(x) if has_cval else x, n, axis, boundary, cval, at)
            x = folded(lambda best, k, tap=tap: extreme(best, tap(k + 1)), tap(0), n - 1)  # type: ignore[misc]
            x = result.cast(x) if n > 1 and result.dtype.kind != "b" else x
        return x
    if not extreme and x.dtype.kind == "f":  # NaN has no rank, and upsets that of its neighbours
        is_ordered = ~(lt.isnan(x).any() | (has_cval and lt.isnan(cval)))
        x = provided(is_ordered, x, "A compiled rank filter needs data without NaN.", ValueError)
    widths = _spread(map(_margins, mask.shape, origins), axes, x, (0, 0))
    padded, mask = extended(x, widths, mode, cval), mask.reshape(_spread(mask.shape, axes, x, 1))
    if count > 64:
        windows = lt.sliding_window_view(padded, mask.shape)
        neighbours = (
            windows.reshape(*x.shape, -1) if mask.all() else windows[(..., *mask.nonzero())]
        )
    else:
        neighbours = lt.stack(
            [shifted(padded, at, mask.shape) for at in np.argwhere(mask).tolist()], -1
        )
    if extreme:
        return neighbours.max(-1) if rank else neighbours.min(-1)
    return lt.sort(neighbours)[..., rank]


def _order_filter(choose: Callable[[int], int]) -> Callable[..., Tensor]:
    def function(
        input: Data,
        size: Any,
        footprint: Any,
        output: Data,
        mode: Any,
        cval: Data,
        origin: Any,
        axes: Any = None,
    ) -> Tensor:
        result = Output(output, x := lt.asarray(input))
        found = _ranked(x, result, choose, size, footprint, mode, cval, origin, axes)
        return result.filled(found.astype(bool) if result.dtype.kind == "b" else found.copy())

    return function


def _order_filter1d(choose: Callable[[int], int]) -> Callable[..., Tensor]:
    def function(
        input: Data, size: int, axis: int, output: Data, mode: str, cval: Data, origin: int
    ) -> Tensor:
        return _order_filter(choose)(input, size, None, output, mode, cval, origin, axis)

    return function


def rank_filter(
    input: Data,
    rank: int,
    size: Any,
    footprint: Any,
    output: Data,
    mode: str,
    cval: Data,
    origin: Any,
    axes: Any = None,
) -> Tensor:
    function = _order_filter(lambda count: rank + count * (rank < 0))
    return function(input, size, footprint, output, mode, cval, origin, axes)


def percentile_filter(
    input: Data,
    percentile: float,
    size: Any,
    footprint: Any,
    output: Data,
    mode: str,
    cval: Data,
    origin: Any,
    axes: Any = None,
) -> Tensor:
    share = percentile + 100.0 * (percentile < 0)
    function = _order_filter(lambda n: n - 1 if share == 100 else math.floor(n * share / 100.0))
    return function(input, size, footprint, output, mode, cval, origin, axes)


FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "correlate1d": _linear_1d(is_convolution=False),
    "convolve1d": _linear_1d(is_convolution=True),
    "correlate": _linear(is_convolution=False),
    "convolve": _linear(is_convolution=True),
    "uniform_filter": uniform_filter,
    "uniform_filter1d": uniform_filter1d,
    "gaussian_filter": gaussian_filter,
    "gaussian_filter1d": gaussian_filter1d,
    "gaussian_gradient_magnitude": _gaussian_derivatives(1),
    "gaussian_laplace": _gaussian_derivatives(2),
    "laplace": laplace,
    "prewitt": _edge_filter((1.0, 1, 1)),
    "sobel": _edge_filter((1.0, 2, 1)),
    "minimum_filter": _order_filter(lambda count: 0),
    "maximum_filter": _order_filter(lambda count: count - 1),
    "minimum_filter1d": _order_filter1d(lambda count: 0),
    "maximum_filter1d": _order_filter1d(lambda count: count - 1),
    "median_filter": _order_filter(lambda count: count // 2),
    "rank_filter": rank_filter,
    "percentile_filter": percentile_filter,
}
