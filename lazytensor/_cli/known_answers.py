"""Small programs that between them use every part of a back end, written for `lt` or NumPy.

The arrays are large enough for several thread blocks, and their sizes leave remainders.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np


class Case(NamedTuple):
    name: str
    program: Callable[..., tuple[Any, ...]]  # (xp, *arrays)
    shapes: tuple[tuple[int, ...], ...]
    dtype: str
    tolerance: float  # as a share of each result's largest magnitude
    has_loop: bool = False

    def arguments(self) -> list[Any]:
        random = np.random.default_rng(0)
        return [random.uniform(1, 9, shape).astype(self.dtype) for shape in self.shapes]


def _while_loop(going: Callable[[Any], Any], body: Callable[[Any], Any], state: Any) -> Any:
    while going(state):
        state = body(state)
    return state


def _fori_loop(start: int, stop: int, body: Callable[[int, Any], Any], state: Any) -> Any:
    for counter in range(start, stop):
        state = body(counter, state)
    return state


EAGER = SimpleNamespace(
    **vars(np) | {"fft": np.fft},
    while_loop=_while_loop,
    fori_loop=_fori_loop,
    cond=lambda which, then, otherwise, x: then(x) if which else otherwise(x),
)


def _arithmetic(xp: Any, x: Any, y: Any) -> tuple[Any, ...]:
    """Exact only with no fused multiply-add, correctly rounded division, and denormals kept."""
    return x * y + x, xp.sqrt(x) / y, x % y, x * 1e-20 * 1e-20


def _functions(xp: Any, x: Any) -> tuple[Any, ...]:
    return xp.exp(-x), xp.log(x), xp.tanh(x - 5), xp.abs(xp.exp(1j * x) + x)


def _reductions(xp: Any, a: Any) -> tuple[Any, ...]:
    return xp.sum(a), xp.sum(a, axis=0), xp.max(a, axis=1), xp.argmin(a, axis=1)


def _movement(xp: Any, a: Any, b: Any) -> tuple[Any, ...]:
    return a + b.T, xp.pad(a, 1)[2:, :-2] - a, xp.roll(a, 3, axis=1)[b[0, 0]]


def _products(xp: Any, a: Any, b: Any) -> tuple[Any, ...]:
    return a.T @ (a @ b[:, 0]), a @ b


def _conjugate_gradients(xp: Any, b: Any) -> tuple[Any, ...]:
    def iterate(state: Any) -> Any:
        x, r, p, rr, count = state
        padded = xp.pad(p, 1)
        ap = 2.1 * p - padded[2:] - padded[:-2]
        alpha = rr / xp.sum(p * ap)
        r = r - alpha * ap
        rr_new = xp.sum(r * r)
        return x + alpha * p, r, r + rr_new / rr * p, rr_new, count + 1

    start = xp.zeros_like(b), b, b, xp.sum(b * b), 0
    x, *_, count = xp.while_loop(lambda s: (s[3] > 1e-8) & (s[4] < 100), iterate, start)
    return x, count


def _nested_control(xp: Any, x: Any) -> tuple[Any, ...]:
    def outer(count: Any, x: Any) -> Any:
        x = xp.fori_loop(0, count, lambda k, y: (xp.roll(y, 1) + y + k) % 1009, x)
        return xp.cond(xp.sum(x) % 2 == 0, lambda y: y[::-1], lambda y: y + 1, x)

    return (xp.fori_loop(0, 5, outer, x),)


def _ordered(xp: Any, x: Any) -> tuple[Any, ...]:
    return xp.cumsum(x), xp.bincount(x, x * 0.5, 9), xp.argsort(x, stable=True)


def _libraries(xp: Any, a: Any) -> tuple[Any, ...]:
    def iterate(state: Any) -> Any:
        smooth = xp.fft.irfft2(xp.fft.rfft2(state[0]) / xp.arange(1, 54), a.shape)
        return xp.sort(smooth @ a, axis=1) / xp.sum(a[0]), state[1] + 1

    return tuple(xp.while_loop(lambda s: s[1] < 3, iterate, (a, 0)))


CASES = (
    Case("exact arithmetic", _arithmetic, ((10_004,), (10_004,)), "float32", 0),
    Case("functions", _functions, ((1001,),), "float32", 1e-6),
    Case("reductions", _reductions, ((301, 260),), "int32", 0),
    Case("transposes and indexing", _movement, ((67, 131), (131, 67)), "int64", 0),
    Case("matrix products", _products, ((130, 140), (140, 150)), "float32", 1e-5),
    Case("scans, scatters and sorts", _ordered, ((9001,),), "int64", 0),
    Case("libraries in a loop", _libraries, ((104, 104),), "float64", 1e-12, has_loop=True),
    Case("conjugate gradients", _conjugate_gradients, ((6002,),), "float64", 1e-9, has_loop=True),
    Case("nested loops and branches", _nested_control, ((6001,),), "int64", 0, has_loop=True),
)
