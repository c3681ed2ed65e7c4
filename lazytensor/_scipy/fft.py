"""`scipy.fft`, which differs from `lt.fft` only in the name of its first parameter."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import lazytensor as lt
from lazytensor._scipy import Data


def _spelt(name: str) -> Callable[..., Any]:
    ours = getattr(lt.fft, name)

    def one(x: Data, n: Any, axis: Any, norm: Any) -> Any:
        return ours(x, n, axis, norm)

    def several(x: Data, s: Any, axes: Any, norm: Any) -> Any:
        return ours(x, [s] if isinstance(s, int) else s, axes, norm)

    def one_real(x: Data, type: Any, n: Any, axis: Any, norm: Any, orthogonalize: Any) -> Any:
        return ours(x, type, n, axis, norm, orthogonalize=orthogonalize)

    def several_real(x: Data, type: Any, s: Any, axes: Any, norm: Any, orthogonalize: Any) -> Any:
        return ours(x, type, s, axes, norm, orthogonalize=orthogonalize)

    def shift(x: Data, axes: Any) -> Any:
        return ours(x, axes)

    def frequencies(n: Any, d: Data) -> Any:
        return ours(n, d)

    if name.endswith(("shift", "freq")):
        return shift if name.endswith("shift") else frequencies
    if "fft" in name:
        return several if name[-1] in "2n" else one
    return several_real if name[-1] == "n" else one_real


FUNCTIONS = {name: _spelt(name) for name in lt.fft.__all__}
