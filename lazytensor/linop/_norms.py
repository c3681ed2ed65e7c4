"""Remembers estimated norms, so that none is estimated twice.

A norm is filed under what the operator does to one random vector. If the operator changes by more
than rounding then so does that, as in Freivalds's test (1977), whether the change was to an array,
a global or another library's object. So nothing is ever stale, and no copy of the data is kept.
"""

from __future__ import annotations

import functools
import hashlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

import lazytensor as lt
from lazytensor._language import arrays, nests, scope
from lazytensor._language.split import Split
from lazytensor._language.tensor import Tensor
from lazytensor.linop._power import Accuracy, largest_singular_value, signature

_MOST = 1024  # norms, after which all are forgotten

_known: dict[Any, Any] = {}


def _measured(
    operator: lt.linop.LinearOperator, accuracy: Accuracy, estimates: Any, is_bound: bool
) -> Any:
    """The signature and, if it `estimates`, the norm. As one program they compile sooner."""
    if operator._bound() is not None if is_bound else operator._bound_is_exact:
        return None
    estimate = lt.cond(
        estimates > 0,
        lambda: largest_singular_value(operator, *accuracy).astype(float),
        lambda: lt.zeros(()),
    )
    return signature(operator), estimate


@functools.cache
def _program(backend: str | None) -> Any:
    return lt.jit(_measured, backend=backend)


def _has_peers() -> bool:
    """A rank that remembered a norm would leave the others waiting for its products."""
    MPI = sys.modules.get("mpi4py.MPI")
    return bool(MPI and MPI.Is_initialized() and not MPI.Is_finalized() and MPI.COMM_WORLD.size > 1)


def recalled(
    operator: lt.linop.LinearOperator,
    accuracy: Accuracy,
    is_bound: bool,
    backend: str | None = None,
) -> Any:
    """The power iteration's result, or None if it is not needed or must be part of a program."""
    given = nests.leaves_of((operator, accuracy))
    if scope.current() or any(isinstance(x, Tensor | Split) for x in given) or _has_peers():
        return None
    measure = functools.partial(_program(backend), operator, accuracy)
    found = measure(0, is_bound)
    if found is None or any(isinstance(x, Tensor | Split) for x in nests.leaves_of(found)):
        return None
    direction, gain = map(arrays.host_array, found[0])
    digest = hashlib.sha256(direction.tobytes()).digest()
    key = type(operator), operator.shape, accuracy, backend, digest, gain.item()
    if (norm := _known.get(key)) is None:
        norm = arrays.host_array(measure(1, is_bound)[1]).astype(direction.real.dtype)[()]
        if len(_known) >= _MOST:
            _known.clear()
        if 0 < gain < np.inf:  # or else the signature says nothing
            _known[key] = norm
    return norm


def with_norms(nest: Any, accuracy: Accuracy, is_bound: bool, backend: str | None) -> Any:
    """A copy in which the outermost operators carry their norms into a program. It is for one call,
    as it does not follow their arrays.
    """

    def marked(structure: nests.Structure, leaves: Iterator[Any]) -> nests.Structure:
        if structure is None:
            kept.append(next(leaves))
            return None
        kind, labels, parts = structure
        if issubclass(kind, lt.loss.Smooth | lt.prox.Custom):  # whose arguments need no norm
            return nests.flatten(nests.unflatten(structure, leaves), kept)
        if not issubclass(kind, lt.linop.LinearOperator):
            return kind, labels, tuple([marked(part, leaves) for part in parts])
        operator = nests.unflatten(structure, leaves)
        if (norm := recalled(operator, accuracy, is_bound, backend)) is not None:
            vars(operator)["_estimate"] = norm
        return nests.flatten(operator, kept)

    given: list[Any] = []
    kept: list[Any] = []
    structure = nests.flatten(nest, given)
    return nests.unflatten(marked(structure, iter(given)), iter(kept))
