"""`curve_fit`: fits a model's parameters to one curve, or to each of a stack of them."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Unpack, cast

import numpy as np

import lazytensor as lt
from lazytensor._arguments import gathered, held, one_of
from lazytensor._capture import pure
from lazytensor._language import nests, scope
from lazytensor._language.errors import public
from lazytensor._language.promotion import inexact
from lazytensor._language.tensor import Tensor
from lazytensor._transforms.closures import Closure
from lazytensor.solvers import _stacks
from lazytensor.solvers._bounds import Bounds
from lazytensor.solvers._least_squares import MAX_ITER, TOL, Fit, LeastSquares
from lazytensor.solvers._options import Options
from lazytensor.solvers._residuals import Loss, Residuals, real_vector, unknowns

Shape = tuple[int, ...]

_APART = 16  # parameters, up to which each column is derived by itself, with no products of zeros


@dataclass(frozen=True)
class _Shared:
    model: Callable[..., Any]
    xdata: Any
    whitener: Any  # the inverse of the Cholesky factor of a curve's covariance, if that is given
    loss: Loss
    absolute_sigma: bool
    omits_nan: bool


def _predicted(model: Callable[..., Any], xdata: Any, params: list[Tensor]) -> Tensor:
    """Integers would overflow in powers, so xdata is given the parameters' precision."""

    def converted(x: Any) -> Any:
        x = lt.asarray(x)
        return x._detached() if x.dtype.kind in "bc" else x.astype(params[0].dtype)

    y = pure.call(model, nests.map_leaves(converted, xdata), *params)
    if y is None:
        raise TypeError("The model must return its values at xdata, but it returns None.")
    return inexact(y)


@lt.jit(backend="numpy", static=["count"])
def _blank(model: Callable[..., Any], xdata: Any, count: int) -> Tensor:
    """An empty stack of the model's values. It is compiled only so as to be traced once."""
    with scope.tracing():
        shape = _predicted(model, xdata, list(lt.tensor("p", (count,), float))).shape
    return lt.zeros((0, *shape))


@dataclass(frozen=True)
class _Misfit(Residuals):
    shared: _Shared
    y: Any
    sigma: Any

    def _of(self, *params: Tensor) -> Tensor:
        shared, y = self.shared, lt.asarray(self.y)
        predicted = _predicted(shared.model, shared.xdata, list(params))
        r = (predicted.reshape(y.shape) if predicted.size > 1 else predicted) - y
        if shared.whitener is not None:
            r = lt.asarray(shared.whitener).astype(r.dtype) @ r.reshape(-1)
        elif self.sigma is not None:
            sigma = lt.asarray(self.sigma).astype(r.real.dtype)
            r = r * lt.where(sigma > 0, 1 / sigma, lt.nan)
        return real_vector(lt.where(lt.isnan(y), 0, r) if shared.omits_nan else r)

    def __call__(self, x: Tensor) -> Tensor:
        return self._of(*x)

    def derivatives(self, x: Tensor) -> Tensor:
        if x.size > _APART or Closure.of(lambda x: self(x), x).graph.contains("loop"):
            return super().derivatives(x)
        return lt.stack([lt.jacobian(self._of, k)(*x) for k in range(x.size)])

    def count(self, x: Tensor) -> Any:
        count, y = super().count(x), lt.asarray(self.y)
        return count - count // y.size * lt.sum(lt.isnan(y)) if self.shared.omits_nan else count


@dataclass(frozen=True)
class _CurveFit(LeastSquares):
    name: ClassVar[str] = "curve_fit"


def _posed(shared: _Shared, own: list[Any]) -> tuple[_CurveFit, Any]:
    y, sigma, p0, lower, upper = own
    box = None if lower is None else Bounds(lower, upper)
    misfit = _Misfit(shared, y, sigma)
    return _CurveFit(misfit, shared.loss, box, tuple(p0.shape), shared.absolute_sigma), p0


def _as_xdata(given: Any) -> Any:
    """An array, or a tuple or dict of them. A data frame's columns become such a dict."""
    xdata: Any
    if isinstance(given, dict) or len(getattr(given, "columns", ())) > 1:
        xdata = {name: held(given[name], "xdata") for name in getattr(given, "columns", given)}
    elif isinstance(given, tuple) and any(map(np.ndim, given)):
        xdata = tuple(held(each, "xdata") for each in given)
    else:
        xdata = held(given, "xdata")
    for each in nests.leaves_of(xdata):
        _require(each, np.isfinite, "xdata has NaN or infinities.\nLeave those points out.")
    return xdata


def _as_start(given: Any, model: Callable[..., Any]) -> tuple[Any, int]:
    """p0 or None, and the number of parameters."""
    p0 = None if given is None else unknowns(given, "p0")
    if p0 is not None and p0.shape[1:] != (1,):
        return p0, p0.shape[-1]
    kinds = [each.kind for each in inspect.signature(model).parameters.values()]
    count = sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds) - 1
    if p0 is not None:  # a column, or a stack of starts for one parameter
        return (p0, 1) if count == 1 else (p0[:, 0], len(p0))
    if count < 1 or inspect.Parameter.VAR_POSITIONAL in kinds:
        raise ValueError("The model does not say how many parameters it has.\nGive p0.")
    return None, count


def _default_start(count: int, box: Bounds | None) -> Any:
    """SciPy's: 1, or midway between two bounds, or 1 from a single one."""
    if box is None:
        return np.ones(count)
    xp: Any = lt if any(isinstance(side, Tensor) for side in box) else np
    lower, upper = (side if xp is lt else gathered(side) for side in box)
    has_lower, has_upper = xp.isfinite(lower), xp.isfinite(upper)
    lower, upper = xp.where(has_lower, lower, 0), xp.where(has_upper, upper, 0)
    cases = [has_lower & has_upper, has_lower, has_upper]
    return xp.select(cases, [(lower + upper) / 2, lower + 1, upper - 1], 1) * np.ones(count)


def _require(values: Any, test: Callable[[Any], Any], message: str) -> None:
    if not isinstance(values, Tensor) and not np.all(test(gathered(values))):
        raise ValueError(message)


def _as_curves(ydata: Any, predicted: Shape) -> tuple[Any, Shape]:
    """ydata with the shape of one curve last, and that shape. Either may have come as a column."""
    given = tuple(ydata.shape)
    if not given or not math.prod(predicted):
        raise ValueError("A curve must have at least one point, in an array.")
    if math.prod(predicted) == 1:  # a constant
        predicted = next(((n,) for n in given[::-1] if n > 1), given[-1:])
    bare = tuple(n for n in predicted if n != 1)
    for shape in predicted, bare:
        if given[len(given) - len(shape) :] == shape:
            return ydata, shape
    if given[-len(bare) - 1 :] == (*bare, 1):
        return ydata[..., 0], bare
    raise ValueError(
        f"The model gives values of shape {predicted}, but ydata has the shape {given}.\n"
        "Its last axes must be one curve. Any before those are a stack of curves."
    )


def _as_sigma(given: Any, y: Shape, curve: Shape, omits_nan: bool) -> tuple[Any, Any]:
    """Deviations with at least the axes of one curve, or else a matrix that whitens residuals."""
    if given is None:
        return None, None
    sigma, n = held(given, "sigma"), math.prod(curve)
    shape = tuple(sigma.shape)
    if n == max(curve) and shape in ((n,), (n, 1)) and shape != (*y[:-1], 1):
        return sigma.reshape(curve), None
    pairs = zip(shape[::-1], y[::-1], strict=False)
    if len(shape) <= len(y) and all(own in (1, wanted) for own, wanted in pairs):
        return sigma.reshape((1,) * (len(curve) - len(shape)) + shape), None
    if shape == (n, n):
        if omits_nan:
            raise ValueError('nan_policy="omit" needs sigma as deviations, not as a matrix.')
        if isinstance(sigma, Tensor):
            return None, lt.linalg.inv(lt.linalg.cholesky(sigma))
        return None, np.linalg.inv(np.linalg.cholesky(gathered(sigma).astype(float)))
    raise ValueError(
        f"sigma has the shape {shape}, but ydata has {y}.\n"
        "Give deviations that broadcast to ydata, or the covariance matrix of one curve."
    )


@public
def curve_fit(
    model: Callable[..., Any],
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    *,
    sigma: Any = None,
    absolute_sigma: bool = False,
    bounds: Any = None,
    loss: str = "linear",
    f_scale: Any = 1.0,
    nan_policy: str | None = None,
    **options: Unpack[Options],
) -> Fit:
    """Fits `model(xdata, *params)` to `ydata` by `least_squares`. The parameters are `result.x`.

    If `ydata` has more axes than the model's values, the leading ones are a stack of curves, and
    each is fitted by itself. The result then has those axes too, and no history or state. `p0`,
    `sigma` and the bounds may have them as well.

    Args:
        xdata: An array, or a tuple or dict of several.
        p0: The start. By default it is 1, or within the bounds.
        sigma: The deviations of `ydata`, or the covariance matrix of one curve.
        absolute_sigma: Takes `sigma` as it is. Otherwise only its proportions count, and the
            covariance is scaled by the scatter about the fit.
        nan_policy: "omit" leaves out the NaN in `ydata`, and "raise" refuses them. By default they
            raise in one curve, and in a stack make their curve end as "diverged".
    """
    if not callable(model):
        raise TypeError(f"model must be a function, not a {type(model).__name__}.")
    one_of([None, "raise", "omit"], nan_policy, "nan_policy")
    xdata, (p0, count) = _as_xdata(xdata), _as_start(p0, model)
    ydata, curve = _as_curves(held(ydata, "ydata"), tuple(_blank(model, xdata, count).shape[1:]))
    stack, omits_nan = tuple(ydata.shape[: -len(curve)]), nan_policy == "omit"
    if p0 is not None and stack and p0.shape[:-1] not in ((), stack):
        raise ValueError(f"p0 must have the shape {(count,)} or {(*stack, count)}, not {p0.shape}.")
    box = Bounds.of(bounds, (*stack, count))
    p0 = _default_start(count, box) if p0 is None else p0
    sigma, whitener = _as_sigma(sigma, ydata.shape, curve, omits_nan)

    # What belongs to one curve of a stack is not checked here, as it may fail by itself.
    if nan_policy == "raise" or not (omits_nan or stack):
        _require(ydata, np.isfinite, 'ydata has NaN or infinities.\nnan_policy="omit" skips NaN.')
    if sigma is not None and len(sigma.shape) == len(curve):
        _require(sigma, lambda x: (x > 0) | (np.isnan(x) & omits_nan), "sigma must be positive.")
    if box and all(len(x.shape) <= 1 for x in (p0, *box)):
        box.check(p0, "p0")

    shared = _Shared(
        model, xdata, whitener, Loss.of(loss, f_scale), bool(absolute_sigma), omits_nan
    )
    own, ranks = [ydata, sigma, p0, *(box or (None, None))], [len(curve), len(curve), 1, 1, 1]
    return cast(Fit, _stacks.run("curve_fit", _posed, shared, own, ranks, options, (TOL, MAX_ITER)))
