"""Keeps calls of NumPy's own functions, and of some of SciPy's ufuncs, on tensors lazy."""

import importlib
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

import lazytensor as lt
from lazytensor._language import arrays, nests
from lazytensor._language.tensor import Tensor
from lazytensor._ops import ragged, special, ufunc_methods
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


def is_foreign(kind: type, protocol: str) -> bool:
    """Whether another library's array type asks to handle NumPy's calls, by NEP 13 or NEP 18.

    CuPy's arrays and pandas' tables do, but they cannot hold a tensor, and are only data to us.
    """
    handler = getattr(kind, protocol, None)
    if handler is None or handler is getattr(np.ndarray, protocol):
        return False
    is_data = hasattr(kind, "__cuda_array_interface__") or hasattr(kind, "__pandas_priority__")
    return not is_data and kind.__module__.partition(".")[0] != "lazytensor"


def ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    for other in (*inputs, *options.get("out", ()), options.get("where", True)):
        if is_foreign(type(other), "__array_ufunc__"):
            if not arrays.is_array(other):
                return NotImplemented
            # It goes first, as converting it could lose a unit or a label.
            answer = other.__array_ufunc__(ufunc, method, *inputs, **options)
            if answer is not NotImplemented:
                return answer
    name = ufunc.__name__
    if len(options.get("out", ())) == 1:
        options = options | {"out": options["out"][0]}
    is_numpys = ufunc is getattr(np, name, None)
    call = getattr(lt, name, None) if is_numpys else special.SCIPY_UFUNCS.get(name)
    if is_numpys and isinstance(call, Ufunc) and hasattr(call, method):
        return getattr(call, method)(*inputs, **options)
    if call and method == "__call__":
        if not is_numpys and ragged.among(inputs) and not options:
            return ragged.elementwise(call, *inputs)
        call = call if is_numpys else public_with_out(call)
        return call(*inputs, **options)
    if call and method == "outer" and not ufunc.signature:
        return ufunc_methods.outer(call, *inputs, **options)
    raise _unsupported(name if method == "__call__" else f"{name}.{method}")


def _model(value: Any) -> Any:
    is_tensor = isinstance(value, Tensor)
    return np.broadcast_to(np.zeros((), value.dtype), value.shape) if is_tensor else value


def function(
    function: Callable[..., Any],
    types: Collection[type],
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> Any:
    for kind in types:
        if is_foreign(kind, "__array_function__"):
            handler = kind.__array_function__  # type: ignore[attr-defined]
            if not hasattr(kind, "__array__"):
                return NotImplemented
            given: list[Any] = nests.leaves_of((args, kwargs))
            for other in [x for x in given if type(x) is kind][:1]:
                answer = handler(other, function, types, args, kwargs)
                if answer is not NotImplemented:
                    return answer
    if function in (np.result_type, np.can_cast):
        args = [x.dtype if isinstance(x, ragged.Ragged) else x for x in args]
    if function in INSPECTORS:
        if ragged.among(args[:1]) and function in (np.shape, np.ndim, np.size) and not args[1:]:
            return getattr(args[0], function.__name__)
        return function(*map(_model, args), **{key: _model(x) for key, x in kwargs.items()})
    ours, name = _MODULES.get(function.__module__), function.__name__
    if ours is None or name not in (module := importlib.import_module(ours)).__all__:
        raise _unsupported(f"{function.__module__}.{name}")
    return getattr(module, name)(*args, **kwargs)
