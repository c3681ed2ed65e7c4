"""The functions of `scipy.special` that are not ufuncs. Those find their own way to tensors."""

from __future__ import annotations

from typing import Any

import lazytensor as lt
from lazytensor._scipy import Data, by_name


def logsumexp(a: Data, axis: Any, b: Data, keepdims: bool, return_sign: bool) -> Any:
    return lt.logsumexp(a, axis, b, keepdims, return_sign)


def _wide(x: Data) -> Any:
    if (x := lt.asarray(x)).dtype.kind not in "fc" and x.dtype != "int64":
        raise NotImplementedError(f"SciPy subtracts the largest value in {x.dtype}")
    return x


def softmax(x: Data, axis: Any) -> Any:
    return lt.softmax(_wide(x), axis)


def log_softmax(x: Data, axis: Any) -> Any:
    return lt.log_softmax(_wide(x), axis)


FUNCTIONS = by_name(logsumexp, softmax, log_softmax)
