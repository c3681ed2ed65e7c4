"""Spells Fourier transforms in the one kind that cuFFT is sure of: unscaled, over up to three last
axes. The scale, and any transpose, then fuse with the kernels on either side.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from codegen.backends.device import Device, FftLayout, Queued
from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import DType, Graph, Node, Type
from codegen.graph.optimise.reals import Real
from codegen.graph.resolve import replaced, without_derivative_rules
from codegen.graph.routine import FourierTransform, Invocation, Routine

MAX_RANK = 3


@dataclass(frozen=True)
class Transform(Routine):
    """With `is_real`, the spectrum is halved along the last axis, and must be Hermitian."""

    name = "fft"
    is_harmless = True

    dtype: DType  # of the spectrum
    lengths: tuple[int, ...]
    is_inverse: bool
    is_real: bool

    def run(self, xp: Any, *arrays: Any) -> Sequence[Any]:
        transform = getattr(xp.fft, f"{'i' * self.is_inverse}{'r' * self.is_real}fftn")
        axes, norm = range(-len(self.lengths), 0), "forward" if self.is_inverse else "backward"
        return [transform(arrays[0], s=self.lengths, axes=tuple(axes), norm=norm)]

    def leading_axes(self, operands: Sequence[Type]) -> int:
        return len(operands[0].shape) - len(self.lengths)

    def work(self, operands: Sequence[Type]) -> float:
        return operands[0].nbytes * math.log2(2 * math.prod(self.lengths)) / 8


def workspace_bytes(what: Invocation) -> int:
    """cuFFT overwrites a spectrum that it turns into a real signal, so it gets a copy."""
    return what.operands[0].nbytes * (what.results[0].dtype.kind == "f")


def prepare(transform: Transform, operand: Type, device: Device) -> Queued:
    batch = math.prod(operand.shape[: -len(transform.lengths)])
    layout = transform.dtype, batch, transform.lengths, transform.is_inverse, transform.is_real
    plan = device.plan_fft(FftLayout(*layout))

    def from_a_copy(addresses: Sequence[int], scratch: int) -> None:
        spectrum, signal, copy = addresses
        device.copy(copy, spectrum, operand.nbytes)
        plan.queue((copy, signal), scratch)

    return plan._replace(queue=from_a_copy) if transform.is_real and transform.is_inverse else plan


def with_plain_transforms(graph: Graph) -> Graph:
    def plain(node: ops.Call) -> Sequence[Node] | None:
        if isinstance(what := node.routine.as_standard(), FourierTransform):
            return [_spelt(what, node.inputs[0], node.types[0])]
        return None

    return replaced(without_derivative_rules(graph), ["call"], plain)


def _spelt(what: FourierTransform, x: Node, result: Type) -> Node:
    rank, spectral = len(x.shape), np.result_type(result.dtype, np.complex64)
    *others, last = (axis % rank for axis in what.axes)
    length = what.lengths[-1]
    to_real = result.dtype.kind == "f"
    is_real = length > 1 and (to_real or result.shape[last] != length)
    axes = sorted(k for k in (others if is_real else (*others, last)) if x.shape[k] > 1)
    axes += [last] * is_real
    groups = [axes[max(stop - MAX_RANK, 0) : stop] for stop in range(len(axes), 0, -MAX_RANK)]
    x = x if is_real and not to_real else prim.cast(x, spectral)
    for group in groups[:: -1 if to_real else 1]:
        order = [*(k for k in range(rank) if k not in group), *group]
        x, halves = prim.transpose(x, order), is_real and last in group
        shape, lengths = x.shape, x.shape[-len(group) :]
        if halves:
            shape, lengths = (*shape[:-1], result.shape[last]), (*lengths[:-1], length)
            x = _hermitian(x, lengths) if to_real else x
        made = Type(shape, result.dtype if halves else spectral)
        (x,) = prim.call(Transform(spectral, lengths, what.is_inverse, halves), [x], [made])
        x = prim.transpose(x, sorted(range(rank), key=order.__getitem__))
    if x.dtype.kind == "f":
        return x if what.scale == 1 else (Real(x) * what.scale).node
    if what.scale == 1 and not to_real:
        return x
    real, imag = ((Real(prim.elementwise(part, x)) * what.scale).node for part in ("real", "imag"))
    return real if to_real else prim.elementwise("complex", real, imag)


def _hermitian(x: Node, lengths: Sequence[int]) -> Node:
    """NumPy ignores what cannot come from a real signal, where cuFFT's result is undefined."""
    last, stop = len(x.shape) - 1, (lengths[-1] + 1) // 2

    def own_mirror(plane: Node) -> Node:
        mirrored = plane
        for axis in range(last + 1 - len(lengths), last):
            first, rest = (prim.slice_axis(mirrored, axis, s) for s in (slice(1), slice(1, None)))
            mirrored = prim.concat([first, prim.flip(rest, axis)], axis)
        a, b, c, d = (
            Real(prim.elementwise(part, each)) * 0.5
            for part in ("real", "imag")
            for each in (plane, mirrored)
        )
        imag = prim.full(plane.shape, 0, a.node.dtype) if mirrored is plane else (c - d).node
        return prim.elementwise("complex", (a + b).node, imag)

    zero, middle, nyquist = (
        prim.slice_axis(x, last, part) for part in (slice(1), slice(1, stop), slice(stop, None))
    )
    return prim.concat([own_mirror(zero), middle, own_mirror(nyquist)], last)
