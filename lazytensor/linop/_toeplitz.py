"""Finds a NUFFT's adjoint, weights and the NUFFT in a product, and makes them one convolution
(Wajer and Pruessmann, 2001; Fessler and others, 2005), whose cost does not depend on the samples.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import field
from typing import Any

import numpy as np
from scipy.fft import next_fast_len

import lazytensor as lt
from lazytensor._language import nests, scope
from lazytensor._language.records import STATIC, nest
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import matched, total
from lazytensor.linop._algebra import Adjoint, Product, Scaled
from lazytensor.linop._arithmetic import along, by_parts, from_parts, one_by_one, padded, times
from lazytensor.linop._base import LinearOperator
from lazytensor.linop._following import Derived, _contents
from lazytensor.linop._matrices import Diagonal, Identity
from lazytensor.linop._nufft import NUFFT

# The convolution and a NUFFT's adjoint differ by eps, which leaves a singular system that much
# short of a solution. That must be less than the tolerance that solvers have by default,
_COARSEST = 1e-5
_COARSEST_UNASKED = {4: _COARSEST, 8: 1e-12}  # or, in their own products, than any; by precision
_LARGE_GRID = 1 << 15  # cells, from which images go one by one, so that each stays in cache


def _plain(A: LinearOperator) -> Any:
    return A.H if isinstance(A, Adjoint) else A


def _real_spectrum(nufft: NUFFT, weights: Tensor) -> Tensor:
    """Of the point-spread function, for real weights.

    That reaches twice as far as the image, so each orthant is an adjoint of its own, shifted there.
    Half of them are the conjugates of the others, which taking the real part supplies.
    """
    shape = tuple(kernel.n for kernel in nufft._kernels)
    rank, points = len(shape), lt.asarray(nufft._points).astype(float)

    def orthants(shifts: tuple[int, ...]) -> Tensor:
        if len(shifts) == rank:
            phase = total(points[:, k] * shift for k, shift in enumerate(shifts))
            turns = (matched(f(phase), weights) * weights for f in (lt.cos, lt.sin))
            return nufft._adjoint(from_parts(*turns))
        n = shape[len(shifts)]
        rising, length = orthants((*shifts, n // 2)), int(next_fast_len(2 * n, real=True))
        axis = rising.ndim - rank + len(shifts)
        if shifts:
            negative = orthants((*shifts, n // 2 - n))
            return lt.concat([padded(rising, axis, 0, length - 2 * n), negative], axis)
        shares = lt.where(lt.arange(n) == 0, 1.0, 2.0).reshape(-1, *[1] * (rank - 1))
        return padded(times(shares, rising), axis, 0, length - n)

    return lt.fft.fftn(orthants(()), axes=tuple(range(-rank, 0)), norm="forward").real


@lt.jit
def _spectrum(nufft: NUFFT, *diagonals: LinearOperator) -> Tensor:
    weights = lt.ones(nufft.output_shape[-1], np.finfo(nufft.dtype).dtype)
    for each in diagonals:
        own = _plain(each).weights
        weights = times(own.conj() if isinstance(each, Adjoint) else own, weights)
    if weights.dtype.kind == "c":
        return by_parts(functools.partial(_real_spectrum, nufft), weights)
    return _real_spectrum(nufft, weights)


class _Spectrum(Derived):
    """Its sources are operators, and it follows their points and weights."""

    def _now(self) -> list[Any]:
        nufft, *diagonals = self._sources
        arrays = nufft._points, *nests.leaves_of(diagonals)
        return [each for array in arrays for each in _contents(array)]


def _identities(diagonals: Sequence[LinearOperator]) -> list[tuple[bool, int]]:
    """Of their arrays, as a product makes a new `Diagonal` to broadcast one."""
    return [(isinstance(A, Adjoint), id(_plain(A)._held("weights"))) for A in diagonals]


def _kept_spectrum(nufft: NUFFT, diagonals: Sequence[LinearOperator]) -> Derived:
    """The NUFFT keeps its last, as a loop in Python may evaluate `A.H @ A @ x` again and again."""
    last: Derived | None = getattr(nufft, "_derived", {}).get("_spectrum")
    if scope.current():  # in which it may be a tensor that ends with the trace
        return _Spectrum(_spectrum, nufft, *diagonals)
    if not last or _identities(last._sources[1:]) != _identities(diagonals):
        last = _Spectrum(_spectrum, nufft, *diagonals)
        nufft._hold(_spectrum=last)
    return last


def _convolved(spectrum: Tensor, x: Tensor, rank: int) -> Tensor:
    """One axis at a time, so that no line is transformed that is zero or is not wanted."""
    shape = x.shape
    for axis in range(-rank, 0):
        x = lt.fft.fft(x, spectrum.shape[axis], axis)
    x = times(spectrum, x)
    for axis in reversed(range(x.ndim - rank, x.ndim)):
        x = along(lt.fft.ifft(x, axis=axis, norm="forward"), axis, shape[axis])
    return x


@nest
class Toeplitz(LinearOperator):
    """A convolution over the last axes, given its spectrum on a grid at least twice as large."""

    spectrum: Any
    _rank: int = field(metadata=STATIC)

    def __init__(self, nufft: NUFFT, diagonals: list[LinearOperator]) -> None:
        spectrum, shape = _kept_spectrum(nufft, diagonals), nufft.input_shape
        self._define(shape, shape, spectrum=spectrum, _rank=len(nufft._kernels))

    @property
    def _is_complex(self) -> bool:
        return True

    def _convolved(self, spectrum: Tensor, x: Tensor) -> Tensor:
        batch, shape = x.shape[: -self._rank], x.shape[-self._rank :]
        lengths = spectrum.shape[-self._rank :]
        if math.prod(batch) == 1 or math.prod(lengths) < _LARGE_GRID:
            return _convolved(spectrum, x, self._rank)
        images, spectra = x.reshape(-1, *shape), lt.broadcast_to(spectrum, (*batch, *lengths))

        def image(k: Any) -> Tensor:
            own = spectra.reshape(-1, *lengths)[k] if spectrum.ndim > self._rank else spectrum
            return _convolved(own, images[k], self._rank)

        return one_by_one(image, batch, shape, np.result_type(x.dtype, 1j))

    def _forward(self, x: Tensor) -> Tensor:
        return self._convolved(self.spectrum, x)

    def _adjoint(self, y: Tensor) -> Tensor:
        return self._convolved(self.spectrum.conj(), y)


def _factors(A: LinearOperator) -> list[LinearOperator]:
    """From the outermost. A scalar is a multiple of the identity."""
    if isinstance(A, Product):
        return [each for part in A._parts for each in _factors(part)]
    if isinstance(A, Adjoint):
        return [each.H for each in reversed(_factors(A.H))]
    if isinstance(A, Scaled):
        return [Scaled(Identity(A.output_shape), A._held("factor")), *_factors(A._parts[0])]
    return [A]


def _is_elementwise(A: LinearOperator) -> bool:
    """Of a factor, among which only the identity is scaled."""
    return isinstance(_plain(A), Diagonal | Scaled | Identity)


def _fused(product: LinearOperator, coarsest: float) -> LinearOperator | None:
    factors = _factors(product)
    for first, adjoint in enumerate(factors):
        if not (isinstance(adjoint, Adjoint) and isinstance(nufft := adjoint.H, NUFFT)):
            continue
        between = list(itertools.takewhile(_is_elementwise, factors[first + 1 :]))
        inner = factors[first + 1 + len(between) :]
        diagonals = [A for A in between if isinstance(_plain(A), Diagonal)]
        fit = all(A.input_shape == nufft.output_shape for A in diagonals)
        if inner and inner[0] is nufft and fit and nufft._eps <= coarsest:
            middle: LinearOperator = Toeplitz(nufft, diagonals)
            for A in between:
                if isinstance(_plain(A), Scaled):
                    factor = _plain(A)._held("factor")
                    middle = (
                        Scaled(middle, factor) if A is _plain(A) else Scaled(middle.H, factor).H
                    )
            return functools.reduce(Product, [*factors[:first], middle, *inner[1:]])
    return None


def composed(outer: LinearOperator, inner: LinearOperator) -> LinearOperator:
    product = Product(outer, inner)
    return _fused(product, _COARSEST) or product


def normal(A: LinearOperator, x: Tensor) -> LinearOperator | None:
    """`A.H @ A`, if that has a faster form that is as good for arrays like `x`."""
    return _fused(Product(A.H, A), _COARSEST_UNASKED[x.real.dtype.itemsize])
