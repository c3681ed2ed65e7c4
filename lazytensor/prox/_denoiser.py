"""A denoiser in the place of a prox: plug-and-play (Venkatakrishnan, Bouman and Wohlberg, 2013)."""

from collections.abc import Callable
from typing import Any

import numpy as np

import lazytensor as lt
from lazytensor._capture import pure
from lazytensor._language import arrays, scope
from lazytensor._language.errors import public
from lazytensor._language.records import nest
from lazytensor._language.tensor import Tensor
from lazytensor.prox._custom import Custom
from lazytensor.prox._term import Term


def _checked(x: Any, v: Any) -> Any:
    if x.shape != v.shape:
        raise ValueError(f"The denoiser took shape {v.shape}, but gave {x.shape}.")
    return x.astype(v.dtype, casting="same_kind")


def _in_python(v: Any, function: Callable[..., Any], *args: Any) -> Any:
    v = arrays.host_array(v)
    return _checked(np.asarray(function(v.copy(), *args)), v)


def _denoised(v: Tensor, _: Any, function: Callable[..., Any], *args: Any) -> Any:
    try:
        with scope.tracing():
            pure.call(function, v.copy(), *args)
    except Exception:  # a fault of its own comes back when it is called on arrays
        return lt.callback(_in_python, v, v, function, *args, pure=True)
    return _checked(lt.asarray(pure.call(function, v.copy(), *args)), v)


@nest
class Denoiser(Term):
    """Puts `function(x, *args)` in the place of a prox, whatever the step.

    A solver then finds an x that equals `function(x - step * f.grad(x))`, and minimises nothing.
    The function is compiled if it can be, and is otherwise called with NumPy arrays.
    """

    _custom: Custom

    @public
    def __init__(self, function: Callable[..., Any], *, args: tuple[Any, ...] = ()) -> None:
        if not callable(function):
            raise TypeError("Denoiser takes a function of an array, such as a median filter.")
        self._define(_custom=Custom(_denoised, args=(function, *args)))

    def _has(self, trait: str) -> bool:
        return trait == "prox"

    def _value(self, x: Tensor) -> Any:
        raise TypeError("A Denoiser has no value, as it need not be the prox of any function.")

    def _cost(self, x: Tensor) -> Any:
        return self._custom._cost(x)

    def _prox(self, v: Tensor, tau: Any) -> Any:
        return self._custom._prox(v, tau)

    def _scaled(self, factor: Any) -> Term:
        raise TypeError("A Denoiser cannot be scaled.\nSet its strength in the function itself.")
