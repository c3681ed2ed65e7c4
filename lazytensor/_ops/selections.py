"""Functions whose result's length depends on values. Where those are known, so is the length."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import lazytensor as lt
from codegen.graph import primitives as prim
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_tensor, holds_tensor, is_known
from lazytensor._language.tensor import Tensor
from lazytensor._ops.ragged import Ragged


def _is_known(value: Any) -> bool:
    is_deferred = isinstance(value, Tensor) or holds_tensor(value)
    return not isinstance(value, Ragged) and (not is_deferred or is_known(as_tensor(value)))


def _or_at_once(function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy's function of that name serves if all the arguments are known."""

    @functools.wraps(function)
    def choosing(*args: Any, **options: Any) -> Any:
        if not all(map(_is_known, (*args, *options.values()))):
            return function(*args, **options)
        given = (
            np.asarray(as_tensor(x)) if lt._language.arrays.is_array(x) or holds_tensor(x) else x
            for x in args
        )
        result = getattr(np, function.__name__)(*given, **options)
        if not isinstance(result, tuple):
            return as_tensor(result)
        return getattr(result, "_make", tuple)(map(as_tensor, result))

    return public(choosing)


def _array(value: Any) -> Any:
    return value._compact() if isinstance(value, Ragged) else as_tensor(value)


def positions(mask: Any) -> tuple[Ragged, ...]:
    """`nonzero`, whether or not the mask is known."""
    full = mask._filled(False) if isinstance(mask, Ragged) else mask
    if isinstance(mask, Ragged):  # in this form, the compiler sees the lengths
        full = Tensor(mask._selected(range(mask.ndim))) & full
    flat = Tensor(prim.reshape(full._node, (full.size,)))
    indices = (prim.reshape(prim.positions(full.shape, k), flat.shape) for k in range(full.ndim))
    return tuple(Ragged(Tensor(index), (flat,)) for index in indices)


@_or_at_once
def nonzero(a: Any) -> Any:
    """For each axis, the positions of the true elements."""
    if not (x := _array(a)).ndim:
        raise ValueError("nonzero needs an array with at least one axis.")
    return positions(x.astype(bool))


@_or_at_once
def flatnonzero(a: Any) -> Any:
    """The positions of the true elements in the flattened array."""
    return nonzero(lt.ravel(a))[0]


@_or_at_once
def argwhere(a: Any) -> Any:
    """A row of coordinates for each true element."""
    return lt.stack(nonzero(a), 1)


@public
def extract(condition: Any, arr: Any) -> Any:
    """The elements for which `condition` holds."""
    return lt.ravel(arr)[flatnonzero(condition)]


def _starts(ordered: Any, equal_nan: bool) -> Any:
    """Whether each element of a sorted vector differs from the last."""
    later, earlier = ordered[1:], ordered[:-1]
    differs = (later != earlier) & ~((later != later) & (earlier != earlier) & equal_nan)
    return lt.concatenate([lt.ones_like(ordered[:1], bool), differs])


@_or_at_once
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The distinct elements, sorted. `axis` needs an array that is known."""
    if axis is not None and not (np.ndim(ar) == 1 and axis in (0, -1)):
        raise NotImplementedError("unique takes no `axis` for values known only at run time.")
    x = lt.ravel(whole := _array(ar))
    order = lt.argsort(x) if return_index or return_inverse else None
    ordered = lt.sort(x) if order is None else x[order]
    firsts = positions(starts := _starts(ordered, equal_nan))[0]
    results = [ordered[firsts]]
    if return_index and order is not None:
        results.append(order[firsts])
    if return_inverse:
        inverse: Any = lt.zeros_like(x, np.intp)
        inverse[order] = lt.cumsum(starts) - 1
        results.append(inverse if whole.ndim == 1 else inverse.reshape(whole.shape))
    if return_counts:
        results.append(lt.diff(lt.append(firsts, x.shape[0])))
    return tuple(results) if results[1:] else results[0]


@_or_at_once
def unique_values(x: Any, /) -> Any:
    """The distinct elements."""
    return unique(x, equal_nan=False)


def _named(function: Callable[..., Any], parts: Any) -> Any:
    return type(function(np.zeros(0)))(*parts)


@_or_at_once
def unique_counts(x: Any, /) -> Any:
    """The distinct elements, and how often each occurs."""
    return _named(np.unique_counts, unique(x, return_counts=True, equal_nan=False))


@_or_at_once
def unique_inverse(x: Any, /) -> Any:
    """The distinct elements, and the position among them of each of `x`."""
    return _named(np.unique_inverse, unique(x, return_inverse=True, equal_nan=False))


@_or_at_once
def unique_all(x: Any, /) -> Any:
    """The distinct elements, their first positions, the inverse and the counts."""
    return _named(np.unique_all, unique(x, True, True, True, equal_nan=False))


def _both(ar1: Any, ar2: Any, assume_unique: bool) -> Any:
    """The distinct elements of each, together and sorted."""
    return lt.sort(
        lt.concatenate([lt.ravel(x) if assume_unique else unique(x) for x in (ar1, ar2)])
    )


@_or_at_once
def union1d(ar1: Any, ar2: Any) -> Any:
    """The distinct elements of either array, sorted."""
    return unique(lt.concatenate([lt.ravel(ar1), lt.ravel(ar2)]))


@_or_at_once
def intersect1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    """The distinct elements that both arrays have, sorted."""
    both = _both(ar1, ar2, assume_unique)
    return both[:-1][both[1:] == both[:-1]]


@_or_at_once
def setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    """The distinct elements that only one array has, sorted."""
    both = _both(ar1, ar2, assume_unique)
    starts = _starts(both, equal_nan=False)
    return both[starts & lt.concatenate([starts[1:], lt.ones_like(starts[:1])])]


@_or_at_once
def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    """The distinct elements of `ar1` that `ar2` lacks."""
    first = lt.ravel(ar1) if assume_unique else unique(ar1)
    return first[lt.isin(first, ar2, invert=True)]
