"""What a fit makes small: a vector of residuals, its Jacobian, and the loss that sums it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import lazytensor as lt
from lazytensor._arguments import held, one_of, single
from lazytensor._capture import pure
from lazytensor._language import scope
from lazytensor._language.promotion import inexact
from lazytensor._language.records import STATIC
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import epsilon

# Of a squared residual z: the loss, its slope, and its curvature along the residual itself.
_LOSSES: dict[str, Callable[[Any], tuple[Any, Any, Any]]] = {
    "soft_l1": lambda z: (2 * z / (1 + (t := lt.sqrt(1 + z))), 1 / t, 1 / (t * t * t)),
    "huber": lambda z: (lt.where(z <= 1, z, 2 * (t := _root_beyond_1(z)) - 1), 1 / t, z <= 1),
    "cauchy": lambda z: (lt.log1p(z), t := 1 / (1 + z), (1 - z) * t * t),
    "arctan": lambda z: (lt.arctan(z), t := 1 / (1 + z * z), (4 * t - 3) * t),
}
_LEAST_CURVATURE = 0.1  # as a share of the slope, so that outliers alone still determine a step


def _root_beyond_1(z: Tensor) -> Tensor:
    return lt.sqrt(lt.where(z <= 1, 1, z))


@dataclass(frozen=True)
class Loss:
    name: str = "linear"
    scale: Any = None

    @classmethod
    def of(cls, name: str, f_scale: Any) -> Loss:
        one_of(["linear", *_LOSSES], name, "loss")
        scale = single(f_scale, "f_scale", strict=True)
        return cls(name, None if name == "linear" else scale)

    def cost(self, r: Tensor) -> Any:
        if self.name == "linear":
            return lt.sum(r * r) / 2
        return self.scale**2 * lt.sum(_LOSSES[self.name]((r / self.scale) ** 2)[0]) / 2

    def squared(self, r: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        """A plain least-squares problem with this gradient and curvature: Triggs et al. (2000)."""
        if self.name == "linear":
            return r, columns
        _, slope, curvature = _LOSSES[self.name]((r / self.scale) ** 2)
        weight = lt.sqrt(lt.maximum(curvature, _LEAST_CURVATURE * slope))
        return lt.where(weight > 0, r * slope / weight, 0), columns * weight


def real_vector(r: Tensor) -> Tensor:
    r = r.reshape(-1)
    return lt.concatenate([r.real, r.imag]) if r.dtype.kind == "c" else r


class Residuals:
    """A function from one real vector to another. A subclass is a frozen dataclass."""

    def __call__(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def derivatives(self, x: Tensor) -> Tensor:
        """The Jacobian's columns, one in each row."""
        columns: Tensor = lt.jacobian(lambda x: self(x))(x).T
        return columns

    def count(self, x: Tensor) -> Any:
        """Of the observations."""
        with scope.tracing():
            return self(x).size

    def linearised(self, x: Tensor, upper: Any = lt.inf) -> tuple[Tensor, Tensor]:
        """The residuals and `derivatives`. Differences stand in for those that have no rule, or
        that come out as 0 * inf, as those of (t / x) ** 0.5 do where t is 0.
        """
        r = self(x)
        try:
            columns = self.derivatives(x)
        except NotImplementedError:
            return r, self._mended(lt.full((x.size, r.size), lt.nan, r.dtype), x, r, upper)
        is_broken = ~lt.isfinite(lt.sum(columns)) & lt.isfinite(lt.sum(r))
        return r, lt.cond(is_broken, lambda: self._mended(columns, x, r, upper), lambda: columns)

    def _mended(self, columns: Tensor, x: Tensor, r: Tensor, upper: Any) -> Tensor:
        h = max(epsilon(x), epsilon(r)) ** 0.5 * lt.where(x == 0, 1, abs(x))
        moved = lt.where(x + h <= upper, x + h, x - h)

        def mend(j: Tensor, columns: Tensor) -> Tensor:
            is_own = lt.arange(x.size) == j
            there = lt.where(is_own, moved, x)
            slope = ((self(there) - r) / lt.sum(there - x)).astype(columns.dtype)
            return lt.where(is_own[:, None] & ~lt.isfinite(columns), slope, columns)

        mended: Tensor = lt.fori_loop(0, x.size, mend, columns)
        return mended


@dataclass(frozen=True)
class Function(Residuals):
    """The user's `fun(x, *args)`, for an x of some shape."""

    fun: Callable[..., Any]
    args: tuple[Any, ...]
    shape: tuple[int, ...] = field(metadata=STATIC)
    is_square: bool = False

    def __call__(self, x: Tensor) -> Tensor:
        r = pure.call(self.fun, x.reshape(self.shape)._detached(), *self.args)
        if r is None:
            raise TypeError("fun must return the residuals, but it returns None.")
        r = inexact(r)
        if self.is_square and real_vector(r).size != x.size:
            raise ValueError(
                f"fun gives {real_vector(r).size} real equations for {x.size} unknowns.\n"
                "root needs as many of each. Otherwise use least_squares."
            )
        if not self.is_square and (r.size == 0 or r.size > max(r.shape, default=1)):
            raise ValueError(
                f"fun must return a vector of residuals, not an array of shape {r.shape}.\n"
                "Check that no column is broadcast against a row. If this is meant, ravel it."
            )
        return real_vector(r)


def function(fun: Any, args: Any, x0: Any, is_square: bool = False) -> Function:
    if not callable(fun):
        raise TypeError(f"fun must be a function, not a {type(fun).__name__}.")
    return Function(fun, arguments(args), tuple(x0.shape), is_square)


def arguments(args: Any) -> tuple[Any, ...]:
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple, not a {type(args).__name__}.\nWrite args=(data,).")
    return tuple(args)


def unknowns(x0: Any, name: str) -> Any:
    """A real array of at least one axis and one element."""
    x0 = held(x0, name)
    if x0.dtype.kind == "c":
        raise TypeError(f"{name} must be real.\nMake two unknowns of each complex one.")
    if not x0.size:
        raise ValueError(f"{name} is empty, so there is nothing to find.")
    return x0 if x0.shape else x0.reshape(1)
