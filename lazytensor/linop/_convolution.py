"""Convolution with a kernel: tap by tap, one axis at a time, or by FFT."""

import functools
import math
from dataclasses import field
from typing import Any, NamedTuple

import numpy as np
from scipy.fft import next_fast_len

import lazytensor as lt
from codegen.graph.node import Shape
from lazytensor._arguments import held, one_of
from lazytensor._language.errors import public
from lazytensor._language.records import STATIC, nest
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import matched, total
from lazytensor.linop._arguments import checked_axes, checked_shape
from lazytensor.linop._arithmetic import times
from lazytensor.linop._base import Bound, LinearOperator
from lazytensor.linop._boundaries import PAD_MODES, extended, folded
from lazytensor.linop._following import Derived, followed

_METHODS = "auto", "direct", "separable", "fft"
_TAPS_PER_FFT_STAGE = 4  # so many taps cost as much as each halving in a pair of transforms
_MOST_UNROLLED = 100  # beyond this, the taps become a loop, so that compiling stays quick


def _factors(kernel: Any) -> tuple[Any, ...] | None:
    """A factor for each axis, if the kernel is on the host and, but for rounding, a product."""
    if not isinstance(kernel, np.ndarray) or not kernel.any() or not np.isfinite(kernel).all():
        return None
    kernel = kernel.astype(np.result_type(kernel.dtype, 1.0))
    at = np.unravel_index(np.argmax(abs(kernel)), kernel.shape)
    cell = [slice(k, k + 1) for k in at]
    first, *rest = (kernel[(*cell[:k], slice(None), *cell[k + 1 :])] for k in range(kernel.ndim))
    factors = first, *(line / kernel[at] for line in rest)
    error = abs(functools.reduce(np.multiply, factors) - kernel).max()
    return factors if error <= 4 * np.finfo(kernel.dtype).eps * abs(kernel[at]) else None


class _Plan(NamedTuple):
    method: str
    kernels: tuple[Any, ...]  # applied in turn


def _planned(method: str, points: int, kernel: Any) -> _Plan:
    kernel = held(kernel, "The kernel")
    factors = _factors(kernel) if method in ("auto", "separable") else None
    if method == "auto":
        costs = {"direct": kernel.size, "fft": _TAPS_PER_FFT_STAGE * math.log2(points)}
        costs["separable"] = sum(kernel.shape) if factors else math.inf
        method = min(costs, key=costs.__getitem__)
    if method != "separable":
        return _Plan(method, (kernel,))
    if not factors:
        raise ValueError(
            "The kernel is not a NumPy array that is an outer product of one factor per axis.\n"
            "Leave the method to be chosen, or compose a Convolution for each axis."
        )
    return _Plan(method, factors)


def _direct(x: Tensor, kernel: Tensor) -> Tensor:
    """The convolution wherever the kernel, which has the rank of `x`, lies wholly inside."""
    flipped = lt.flip(kernel)
    if kernel.size > _MOST_UNROLLED:
        windows = lt.sliding_window_view(x, kernel.shape)
        return lt.sum(times(flipped, windows), tuple(range(x.ndim, windows.ndim)))
    sizes = [n - k + 1 for n, k in zip(x.shape, kernel.shape, strict=True)]
    return total(
        times(flipped[at], x[tuple(slice(j, j + n) for j, n in zip(at, sizes, strict=True))])
        for at in np.ndindex(kernel.shape)
    )


def _circular(x: Tensor, kernel: Tensor, lengths: list[int], axes: Shape) -> Tensor:
    if x.dtype.kind == "c" or kernel.dtype.kind == "c":
        spectrum = lt.fft.fftn(x, lengths, axes) * lt.fft.fftn(kernel, lengths, axes)
        y: Tensor = lt.fft.ifftn(spectrum, lengths, axes)
    else:
        spectrum = lt.fft.rfftn(x, lengths, axes) * lt.fft.rfftn(kernel, lengths, axes)
        y = lt.fft.irfftn(spectrum, lengths, axes)
    return y


def _spectral(x: Tensor, kernel: Tensor, axes: Shape) -> Tensor:
    """`_direct`, by FFT."""
    y = _circular(x, kernel, [next_fast_len(x.shape[k], real=True) for k in axes], axes)
    return y[tuple(slice(k - 1, n) for n, k in zip(x.shape, kernel.shape, strict=True))]


@nest
class Convolution(LinearOperator):
    """Convolves with `kernel` over `axes`, by default the last, as `scipy.ndimage.convolve` does.

    The result has the input's shape, and the kernel's centre is at half its length, rounded down.

    Args:
        boundary: "zero", "periodic" or "reflect", which repeats the edge.
        method: "direct", "separable", "fft", or "auto" for the cheapest.
    """

    _plan: _Plan
    axes: tuple[int, ...] = field(metadata=STATIC)
    boundary: str = field(metadata=STATIC)

    @public
    def __init__(
        self,
        shape: Any,
        kernel: Any,
        axes: Any = None,
        *,
        boundary: str = "zero",
        method: str = "auto",
    ) -> None:
        shape, given, kernel = checked_shape(shape), kernel, held(kernel, "The kernel")
        boundary = one_of(PAD_MODES, boundary, "boundary")
        if not kernel.size or not 1 <= kernel.ndim <= len(shape):
            raise ValueError(f"A kernel of shape {kernel.shape} cannot convolve shape {shape}.")
        axes = checked_axes(range(-kernel.ndim, 0) if axes is None else axes, shape)
        if len(axes) != kernel.ndim:
            raise ValueError(f"The kernel has {kernel.ndim} axes, but `axes` names {len(axes)}.")
        points = math.prod(shape[k] for k in axes)
        planned = functools.partial(_planned, one_of(_METHODS, method, "method"), points)
        plan: Any = planned(kernel)
        # Only factors, or a converted kernel, are copies.
        if plan.method == "separable" or isinstance(followed(given, "The kernel"), Derived):
            plan = Derived(planned, given)
        self._define(shape, shape, _plan=plan, axes=axes, boundary=boundary)

    @property
    def method(self) -> str:
        return self._plan.method

    def _aligned(self, kernel: Any, x: Tensor) -> Tensor:
        """With the rank and the precision of `x`."""
        values = matched(kernel, x)
        values = values.reshape(*values.shape, *[1] * (x.ndim - values.ndim))
        return lt.moveaxis(values, range(len(self.axes)), self.axes)

    def _valid(self, x: Tensor, kernel: Tensor) -> Tensor:
        return _spectral(x, kernel, self.axes) if self.method == "fft" else _direct(x, kernel)

    def _convolved(self, x: Tensor, kernel: Tensor, centre: list[int]) -> Tensor:
        lengths = [x.shape[k] for k in self.axes]
        fits = all(k <= n for k, n in zip(kernel.shape, x.shape, strict=True))
        if self.method == "fft" and self.boundary == "periodic" and fits:
            y = _circular(x, kernel, lengths, self.axes)
            return lt.roll(y, [-centre[k] for k in self.axes], self.axes)
        for axis, k in enumerate(kernel.shape):
            x = extended(x, axis, k - 1 - centre[axis], centre[axis], self.boundary)
        return self._valid(x, kernel)

    def _forward(self, x: Tensor) -> Tensor:
        for each in self._plan.kernels:
            kernel = self._aligned(each, x)
            x = self._convolved(x, kernel, [k // 2 for k in kernel.shape])
        return x

    def _adjoint(self, y: Tensor) -> Tensor:
        for each in self._plan.kernels:
            kernel = lt.flip(self._aligned(each, y)).conj()
            if self.boundary != "reflect":
                y = self._convolved(y, kernel, [(k - 1) // 2 for k in kernel.shape])
                continue
            y = self._valid(lt.pad(y, [(k - 1, k - 1) for k in kernel.shape]), kernel)
            for axis, k in enumerate(kernel.shape):
                y = folded(y, axis, (k - 1) // 2, k // 2, "reflect")
        return y

    def _bound(self) -> Bound:
        """The norm of a circulant matrix that contains this one."""
        if self.boundary == "reflect":
            return None
        bound: Any = 1.0
        for kernel in self._plan.kernels:
            sizes = list(zip((self.input_shape[k] for k in self.axes), kernel.shape, strict=True))
            # Rounding up to whole periods keeps the frequencies of a period among those tried.
            periodic = self.boundary == "periodic"
            lengths = [1 if k == 1 else -(-k // n) * n if periodic else n + k for n, k in sizes]
            bound *= lt.max(lt.abs(lt.fft.fftn(kernel, lengths)))
        peak: Tensor = bound
        return peak

    @property
    def _bound_is_exact(self) -> bool:
        lengths = [self.input_shape[k] for k in self.axes]
        fits = all(np.all(np.less_equal(kernel.shape, lengths)) for kernel in self._plan.kernels)
        return self.boundary == "periodic" and fits
