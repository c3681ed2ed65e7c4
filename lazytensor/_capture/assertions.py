"""`numpy.testing`'s assertions, as checks.

Each need only be sure that NumPy's would pass. Where it is not, Python runs the call and decides.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import lazytensor as lt
from lazytensor._capture.builtin import assertion
from lazytensor._capture.signals import Unsupported


def _almost(a: Any, b: Any, given: Mapping[str, Any]) -> Any:
    return abs(a - b) < 1.5 * 10.0 ** -given["decimal"]


# What passes, besides equality.
_TESTS: dict[str, Callable[[Any, Any, Mapping[str, Any]], Any]] = {
    "assert_allclose": lambda a, b, x: abs(a - b) <= x["atol"] + x["rtol"] * abs(b),
    "assert_almost_equal": _almost,
    "assert_array_almost_equal": _almost,
    "assert_array_equal": lambda *_: False,
}


def is_assertion(function: Any) -> bool:
    module = getattr(function, "__module__", None) or ""
    return module.startswith("numpy.testing") and getattr(function, "__name__", "") in _TESTS


def check(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    (bound := inspect.signature(function).bind(*args, **kwargs)).apply_defaults()
    name, (a, b) = function.__name__, map(lt.asarray, bound.args[:2])
    if bound.arguments.get("strict") or (a.shape and b.shape and a.shape != b.shape):
        raise Unsupported(f"`{name}` compares shapes or dtypes")
    is_equal = a == b
    a, b = (x.astype(float) if x.dtype.kind in "biu" else x for x in (a, b))  # which would wrap
    is_near = _TESTS[name](a, b, bound.arguments) & lt.isfinite(b)
    assertion(lt.all(is_equal | is_near), f"`{name}` found a difference, or a NaN.")
