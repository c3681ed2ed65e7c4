"""The functions of `scipy.special` that are not ufuncs. Those find their own way to tensors."""

from __future__ import annotations

from typing import Any

import lazytensor as lt
from lazytensor._scipy import Data, by_name


def logsumexp(a: Data, axis: Any, b: Data, keepdims: bool, return_sign: bool) -> Any:
    return lt.logsumexp(a, axis, b, keepdims, return_sign)


def softmax(x: Data, axis: Any) -> Any:
    return lt.softmax(x, axis)


def log_softmax(x: Data, axis: Any) -> Any:
    return lt.log_softmax(x, axis)


FUNCTIONS = by_name(logsumexp, softmax, log_softmax)
