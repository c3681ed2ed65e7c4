"""Keeps calls of NumPy's own functions, and of some of SciPy's ufuncs, on tensors lazy."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import lazytensor as lt
from lazytensor._language.tensor import Tensor
from lazytensor._ops import special, subsets, ufunc_methods
from lazytensor._ops.outputs import public_with_out
from lazytensor._ops.ufunc import Ufunc

_MODULES = {
    "numpy": "lazytensor",
    "numpy.fft": "lazytensor.fft",
    "numpy.lib.stride_tricks": "lazytensor",
    "numpy.linalg": "lazytensor.linalg",
}
# These look only at shapes and dtypes.
INSPECTORS = {np.shape, np.ndim, np.size, np.iscomplexobj, np.isrealobj, np.common_type}
INSPECTORS |= {np.diag_indices_from, np.tril_indices_from, np.triu_indices_from, np.einsum_path}


def _unsupported(name: str) -> NotImplementedError:
    return NotImplementedError(
        f"{name} is not supported on tensors.\nlt.callback calls it from a compiled function. "
        "Outside a trace, np.asarray(t) computes a tensor for it to use."
    )


def ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    name = ufunc.__name__
    if len(options.get("out", ())) == 1:
        options = options | {"out": options["out"][0]}
    is_numpys = ufunc is getattr(np, name, None)
    call = getattr(lt, name, None) if is_numpys else special.SCIPY_UFUNCS.get(name)
    if is_numpys and isinstance(call, Ufunc) and hasattr(call, method):
        return getattr(call, method)(*inputs, **options)
    if call and method == "__call__":
        call = call if is_numpys else public_with_out(subsets.elementwise(call))
        return call(*inputs, **options)
    if call and method == "outer" and not ufunc.signature:
        return ufunc_methods.outer(call, *inputs, **options)
    raise _unsupported(name if method == "__call__" else f"{name}.{method}")


def _model(value: Any) -> Any:
    is_tensor = isinstance(value, Tensor)
    return np.broadcast_to(np.zeros((), value.dtype), value.shape) if is_tensor else value


def function(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if function in (np.result_type, np.can_cast):
        args = [x.dtype if isinstance(x, subsets.Subset) else x for x in args]
    if function in INSPECTORS:
        if (subset := subsets.among([*args, *kwargs.values()])) is not None:
            subset._refuse()
        return function(*map(_model, args), **{key: _model(x) for key, x in kwargs.items()})
    ours, name = _MODULES.get(function.__module__), function.__name__
    if ours is None or name not in (module := importlib.import_module(ours)).__all__:
        raise _unsupported(f"{function.__module__}.{name}")
    return getattr(module, name)(*args, **kwargs)
