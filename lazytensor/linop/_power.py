"""Power iteration, in the language, so that a solver finds its step inside its own program."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

import lazytensor as lt
from lazytensor._language.tensor import Tensor

# A lone large singular value barely shows in a random start, and needs time to surface.
_LEAST_ITERATIONS = 30
_MOST_PER_FOLD = 15  # for each factor of e in the size, at which one that leads by 1% has surfaced

_State = tuple[Tensor, Tensor, Tensor, Tensor]


class Accuracy(NamedTuple):
    tol: Any
    max_iter: Any


FINE = Accuracy(1e-4, 1000)
ROUGH = Accuracy(1e-2, 200)  # which leaves the estimate about 1% short


def _normalised(x: Tensor) -> tuple[Tensor, Tensor]:
    # Squares of single-precision numbers overflow early, so they are summed in double.
    parts = (x.real, x.imag) if x.dtype.kind == "c" else (x,)
    length = lt.sqrt(sum(lt.sum(part.astype(float) ** 2) for part in parts))
    return x * (1 / lt.where(length > 0, length, 1)).astype(x.real.dtype), length


def _noise(operator: lt.linop.LinearOperator) -> Tensor:
    real = np.finfo(operator.dtype).dtype
    return lt.random.uniform(lt.random.key(0), operator.input_shape, real, -1, 1)


def _start(operator: lt.linop.LinearOperator, noise: Tensor) -> Tensor:
    """With an imaginary part, or `Imag` would see nothing of it."""
    return (noise * (0.6 + 0.8j if operator._is_complex else 1)).astype(operator.dtype)


def _powered(operator: lt.linop.LinearOperator, v: Tensor) -> tuple[Tensor, Tensor]:
    u, _ = _normalised(operator._forward(v))
    return _normalised(operator._adjoint(u))


def signature(operator: lt.linop.LinearOperator) -> tuple[Tensor, Tensor]:
    """One iteration's vector and estimate, from a start in which no element is small."""
    noise = _noise(operator)
    return _powered(operator, _start(operator, lt.where(noise < 0, noise - 1, noise + 1)))


def largest_singular_value(operator: lt.linop.LinearOperator, tol: Any, max_iter: Any) -> Tensor:
    fixed, real = lt.stop_gradient(operator), np.finfo(operator.dtype).dtype

    per_fold = _MOST_PER_FOLD * lt.sqrt(1e-4 / lt.maximum(tol, 1e-4))
    least = lt.maximum(per_fold * math.log(operator.shape[1]), _LEAST_ITERATIONS)

    def step(state: _State) -> _State:
        v, estimate, _, k = state
        v, better = _powered(fixed, v)
        return v, better, better - estimate, k + 1

    def unsettled(state: _State) -> Any:
        # At worst the error falls as 1/k, and is then k times the last change.
        _, estimate, change, k = state
        return (k < max_iter) & ((k < least) | (k * change > tol * estimate))

    start = _start(operator, _noise(operator)), lt.zeros(()), lt.zeros(()), 0
    v = lt.while_loop(unsettled, step, start)[0]
    # With the singular vector fixed, this also has the norm's derivative.
    return _normalised(operator._forward(v))[1].astype(real)
