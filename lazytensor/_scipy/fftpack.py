"""`scipy.fftpack`, whose inverse cosine and sine transforms are unscaled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import lazytensor as lt
from lazytensor._fourier import OPPOSITE_NORM
from lazytensor._scipy import Data


def _spelt(name: str) -> Callable[..., Any]:
    ours = getattr(lt.fft, name)

    def one(x: Data, n: Any, axis: Any) -> Any:
        return ours(x, n, axis)

    def several(x: Data, shape: Any, axes: Any) -> Any:
        return ours(x, [shape] if isinstance(shape, int) else shape, axes)

    def real(x: Data, type: Any, n: Any, axis: Any, norm: Any) -> Any:
        return ours(x, type, n, axis, OPPOSITE_NORM[norm or "backward"] if name[0] == "i" else norm)

    return real if "fft" not in name else several if name[-1] in "2n" else one


FUNCTIONS = {
    prefix + name: _spelt(prefix + name)
    for name in ("fft", "fft2", "fftn", "dct", "dst")
    for prefix in ("", "i")
}
