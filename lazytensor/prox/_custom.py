"""A proximal term that is given as functions."""

from collections.abc import Callable
from typing import Any

import lazytensor as lt
from lazytensor._capture import pure
from lazytensor._language.errors import public
from lazytensor._language.records import nest
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import real_like
from lazytensor.prox._term import Term


@nest
class Custom(Term):
    """The term whose prox is `prox(x, tau, *args)`, and whose value is `value(x, *args)`.

    Without a value, it adds nothing to a solver's history of costs.
    """

    _map: Callable[..., Any]
    _function: Callable[..., Any] | None
    args: tuple[Any, ...]

    @public
    def __init__(
        self,
        prox: Callable[..., Any],
        value: Callable[..., Any] | None = None,
        *,
        args: tuple[Any, ...] = (),
    ) -> None:
        if not callable(prox) or not (value is None or callable(value)):
            raise TypeError("Custom takes the functions prox(x, tau) and, optionally, value(x).")
        self._define(_map=prox, _function=value, args=tuple(args))

    def _value(self, x: Tensor) -> Any:
        if self._function is None:
            raise TypeError("This Custom term was given no `value`.")
        return real_like(pure.call(self._function, x.copy(), *self.args), x)

    def _cost(self, x: Tensor) -> Any:
        return real_like(0, x) if self._function is None else self._value(x)

    def _prox(self, v: Tensor, tau: Any) -> Any:
        x = lt.asarray(pure.call(self._map, v.copy(), tau, *self.args))
        if x.shape != v.shape:
            raise ValueError(f"Custom's prox took shape {v.shape}, but gave {x.shape}.")
        return x.astype(v.dtype, casting="same_kind")
