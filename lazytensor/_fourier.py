"""The Fourier transform as a library call: a compiled back end's own, or NumPy's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.node import Type
from codegen.graph.routine import FourierTransform
from lazytensor._language.library import Differentiable, Partials, Tensors, call
from lazytensor._language.tensor import Tensor
from lazytensor._ops.elementwise import where

OPPOSITE_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


@dataclass(frozen=True)
class Fourier(Differentiable):
    """`numpy.fft`'s function `kind` over distinct `axes`, without padding or cropping."""

    name = "fft"
    is_harmless = True

    kind: str  # "fft", "ifft", "rfft" or "irfft"
    axes: tuple[int, ...]  # counted from the end, so that a stack needs no other routine
    lengths: tuple[int, ...]  # of the signal, which a half spectrum does not tell
    norm: str

    def __call__(self, x: Tensor) -> Tensor:
        shape, dtype = list(x.shape), np.result_type(x.dtype, 1j)
        if self.kind == "rfft":
            shape[self.axes[-1]] = self.lengths[-1] // 2 + 1
        elif self.kind == "irfft":
            shape[self.axes[-1]], dtype = self.lengths[-1], prim.real_dtype(dtype)
        if not x.size:
            return Tensor(prim.full(tuple(shape), 0, dtype))
        return call(self, [x], [Type(tuple(shape), dtype)])[0]

    def run(self, xp: Any, *arrays: Any) -> Sequence[Any]:
        (x,) = arrays
        return [getattr(np.fft, f"{self.kind}n")(x, self.lengths, self.axes, self.norm)]

    def as_standard(self) -> FourierTransform:
        is_inverse = self.kind.startswith("i")
        power = 0.5 if self.norm == "ortho" else is_inverse == (self.norm == "backward")
        scale = 1 / math.prod(self.lengths) ** power
        return FourierTransform(self.axes, self.lengths, is_inverse, scale)

    def leading_axes(self, operands: Sequence[Type]) -> int:
        return len(operands[0].shape) + min(self.axes)

    def work(self, operands: Sequence[Type]) -> float:
        return operands[0].nbytes * math.log2(2 * math.prod(self.lengths)) / 8

    def is_linear(self, varying: Sequence[bool]) -> bool:
        return True

    def jvp(self, operands: Tensors, results: Tensors, tangents: Partials) -> Partials:
        return [None if tangent is None else self(tangent) for tangent in tangents]

    def vjp(
        self, operands: Tensors, results: Tensors, cotangents: Partials, wanted: Sequence[bool]
    ) -> Partials:
        (x,), (y,) = operands, cotangents
        if y is None:
            return [None]
        if self.kind == "rfft":
            return [self._opposite("irfft")(y.conj() * self._weighted(y, 0.5))]
        if self.kind == "irfft":
            return [self._opposite("rfft")(y).conj() * self._weighted(x, 2)]
        return [self(y) if x.dtype.kind == "c" else self(y).real]  # the matrix is symmetric

    def _opposite(self, kind: str) -> "Fourier":
        """The transform in the other direction that has this one's scale."""
        return Fourier(kind, self.axes, self.lengths, OPPOSITE_NORM[self.norm])

    def _weighted(self, half: Tensor, weight: float) -> Tensor:
        """`weight` for the frequencies that also stand for their mirror images, and 1 elsewhere."""
        axis, real = self.axes[-1], prim.real_dtype(half.dtype).type
        k = Tensor(prim.positions(half.shape, half.ndim + axis))
        return where((k > 0) & (2 * k < self.lengths[-1]), real(weight), real(1))
