"""Keeps calls of NumPy's own functions on tensors lazy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import lazytensor as lt
from lazytensor._language.promotion import as_tensor
from lazytensor._ops import elementwise

_REDUCTIONS = {
    "add": "sum",
    "multiply": "prod",
    "maximum": "max",
    "minimum": "min",
    "logical_and": "all",
    "logical_or": "any",
}
# These look only at shapes and dtypes.
_INSPECTORS = np.shape, np.ndim, np.size, np.iscomplexobj, np.isrealobj


def ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    name = ufunc.__name__
    if method == "outer" and not options and not ufunc.signature:
        a, b = map(as_tensor, inputs)
        return ufunc(a.reshape(a.shape + (1,) * b.ndim), lt.asarray(b))
    if method == "__call__":
        if name == "vecdot":
            return lt.vecdot(*inputs, **options)
        if name == "divmod" and not options:
            return lt.floor_divide(*inputs), lt.remainder(*inputs)
        return elementwise.Ufunc(ufunc)(*inputs, **options)
    if method == "reduce" and name in _REDUCTIONS:
        return getattr(lt, _REDUCTIONS[name])(*inputs, **{"axis": 0, **options})
    raise NotImplementedError(f"np.{name}.{method} is not supported on tensors.")


def function(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if function in _INSPECTORS:
        model = np.broadcast_to(np.zeros((), args[0].dtype), args[0].shape)
        return function(model, *args[1:], **kwargs)
    module = {"numpy": lt, "numpy.linalg": lt.linalg}.get(function.__module__)
    if module is None or function.__name__ not in module.__all__:
        raise NotImplementedError(
            f"{function.__module__}.{function.__name__} is not supported on tensors.\n"
            "Outside a trace, np.asarray(t) computes a tensor for NumPy to use."
        )
    return getattr(module, function.__name__)(*args, **kwargs)
