"""Functions whose result's shape depends on values.

They compute their argument at once, so they raise for one that exists only at run time. Of such an
argument, `nonzero` gives subsets, which can index like the mask.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from lazytensor._language.errors import public
from lazytensor._language.promotion import as_tensor, is_known, known
from lazytensor._language.tensor import Tensor
from lazytensor._ops import subsets

_MASK = (
    "Keep the mask: use lt.where(mask, x, y), `t[mask] = scalar` or a reduction's `where=`. "
    "lt.argsort(~mask)[:n] gives the first n positions."
)
_UNIQUE = (
    "Use lt.sort and compare neighbours, or lt.bincount with a `minlength`, or call it outside "
    "the compiled function."
)


def _at_once(function: Callable[..., Any], cure: str, x: Any, *args: Any, **options: Any) -> Any:
    result = function(known(x, function.__name__, cure), *args, **options)
    if not isinstance(result, tuple):
        return as_tensor(result)
    return getattr(result, "_make", tuple)(map(as_tensor, result))


@public
def nonzero(a: Any) -> Any:
    """For each axis, the positions of the true elements."""
    x = as_tensor(a)
    if x.ndim and not is_known(x):
        return subsets.positions(x.astype(bool))
    return _at_once(np.nonzero, _MASK, x)


@public
def flatnonzero(a: Any) -> Any:
    """The positions of the true elements in the flattened array."""
    return nonzero(as_tensor(a).ravel())[0]


@public
def argwhere(a: Any) -> Any:
    """A row of coordinates for each true element."""
    return _at_once(np.argwhere, _MASK, a)


@public
def extract(condition: Any, arr: Any) -> Tensor:
    """The elements for which `condition` holds."""
    return as_tensor(arr).ravel()[np.flatnonzero(known(condition, "extract", _MASK))]


@public
def unique(ar: Any, *args: Any, **options: Any) -> Any:
    """The distinct elements, with the options of `np.unique`."""
    return _at_once(np.unique, _UNIQUE, ar, *args, **options)


@public
def unique_values(x: Any, /) -> Any:
    """The distinct elements."""
    return _at_once(np.unique_values, _UNIQUE, x)


@public
def unique_counts(x: Any, /) -> Any:
    """The distinct elements, and how often each occurs."""
    return _at_once(np.unique_counts, _UNIQUE, x)


@public
def unique_inverse(x: Any, /) -> Any:
    """The distinct elements, and the position among them of each of `x`."""
    return _at_once(np.unique_inverse, _UNIQUE, x)


@public
def unique_all(x: Any, /) -> Any:
    """The distinct elements, their first positions, the inverse and the counts."""
    return _at_once(np.unique_all, _UNIQUE, x)
