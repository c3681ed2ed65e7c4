"""`path`: a penalised problem at many weights, each solved from the solution before it."""

from __future__ import annotations

import functools
import numbers
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import lazytensor as lt
from lazytensor._arguments import check_count, gathered, held, non_negative, single
from lazytensor._language.errors import public, warn
from lazytensor._language.promotion import inexact
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import quotient
from lazytensor.loss._terms import Loss
from lazytensor.prox._parameters import fitted
from lazytensor.prox._term import Term, as_term
from lazytensor.solvers._columns import Columns, columns_of, matrix_of
from lazytensor.solvers._driver import run
from lazytensor.solvers._minimize import minimize
from lazytensor.solvers._options import Options
from lazytensor.solvers._result import CONVERGED, ConvergenceWarning, Result, Status
from lazytensor.solvers._working_sets import WorkingSets

_SPAN = 1e-3  # of the weights that are chosen for the user


@dataclass(frozen=True)
class Path:
    """What `path` returns. Each attribute has an entry for each weight, along its first axis.

    Attributes:
        weights: Of the penalty.
        x: The solutions.
        intercept: That of the loss, or None if it has none.
        status: As in a `Result`.
        iterations: How many each solution took.
    """

    weights: Any
    x: Any
    intercept: Any = field(repr=False)
    status: Status
    iterations: Any = field(repr=False)


def _norms(g: Term) -> tuple[Any, Any] | None:
    """The weights of g's L1 and ridge parts, if that is all of it."""
    if isinstance(g, lt.prox.ElasticNet):
        return g._l1.weight, g._ridge.weight
    return (g.weight, 0.0) if isinstance(g, lt.prox.L1) else None


def _is_positive(values: Any) -> bool:
    """A tensor is taken to be. If it is not, the gap never closes."""
    return isinstance(values, Tensor) or bool((gathered(values) > 0).all())


def _entry(f: Term, result: Result, x: Tensor) -> tuple[Any, ...]:
    intercept = f.intercept(result.x) if isinstance(f, Loss) and f._has_intercept else None
    return x, intercept, result.status.code, result.iterations


def _by_minimize(f: Term, g: Term, weights: Tensor, x0: Tensor, options: Options) -> Any:
    def solve(x: Tensor, weight: Tensor) -> tuple[Tensor, Any]:
        result = minimize(f + weight * g, x, **options)
        start = lt.stop_gradient(result.x)
        return lt.where(lt.isfinite(start).all(), start, x), _entry(f, result, result.x)

    return lt.scan(solve, x0, weights)[1]


def _by_working_sets(
    f: Term, norms: Any, columns: Columns, weights: Tensor, x0: Tensor, options: Options
) -> Any:
    """In double precision, as the gap magnifies rounding by the ratio of the weights."""
    x = x0.astype(lt.result_type(x0, columns.columns.dtype, columns.b.dtype, "float64"))
    dtype, columns = lt.result_type(x0, 1j if x.dtype.kind == "c" else 1.0), columns.like(x)
    l1, l2 = (fitted(each, x, "The penalty's weight") for each in norms)
    curvatures, tol = columns.curvatures(), options["tol"]

    def solve(carry: tuple[Any, ...], weight: Tensor) -> tuple[Any, Any]:
        # Between the weights at which a coefficient joins or leaves, a lasso's path is straight.
        (x, pulls, at), (x_before, pulls_before, before) = carry
        reach = lt.stop_gradient(lt.clip(quotient(weight - at, at - before), 0, 1))
        guess = x + reach * (x - x_before)
        guess = (
            lt.where((guess * x.conj()).real > 0, guess, 0),
            pulls + reach * (pulls - pulls_before),
        )
        sparse, smooth = (lt.broadcast_to(weight * each, x.shape) for each in (l1, l2))
        result = run(WorkingSets(f, columns, curvatures, sparse, smooth, tol), guess, options)
        new = lt.stop_gradient((result.x, result.state.carry.pulls, weight))
        return (new, carry[0]), _entry(f, result, result.x.astype(dtype))

    first = lt.stop_gradient((x, columns.pulls(columns.vector(columns.misfit(x))), weights[0]))
    return lt.scan(solve, (first, first), weights)[1]


def _whole(f: Term, g: Term, columns: Any, weights: Tensor, x0: Any, tol: Any, most: Any) -> Path:
    order, x = lt.argsort(-weights), inexact(x0)
    falling = weights[order].astype(float)
    options = Options(max_iter=most) if tol is None else Options(max_iter=most, tol=tol)
    if columns is None:
        entries = _by_minimize(f, g, falling, x, options)
    else:
        entries = _by_working_sets(f, _norms(g), columns, falling, x, {"tol": 1e-6, **options})
    back = lt.argsort(order)
    found, intercept, codes, iterations = (None if each is None else each[back] for each in entries)
    return Path(weights, found, intercept, Status(codes), iterations)


def _grid(f: Term, l1: Any, x0: Any, count: int) -> Any:
    x = lt.zeros_like(inexact(x0))
    slopes = abs(f._value_and_grad(x)[1]).astype(float)
    top = lt.stop_gradient(lt.max(quotient(slopes, fitted(l1, slopes, "The penalty's weight"))))
    return lt.where(top > 0, top, 1) * np.geomspace(1, _SPAN, count)


@functools.cache
def _compiled(function: Any, backend: str | None) -> Any:
    return lt.jit(function, backend=backend, static=["count" if function is _grid else "most"])


def _start(f: Term, x0: Any) -> Any:
    A = f._uncentred if isinstance(f, Loss) else None
    if x0 is not None:
        x0 = held(x0, "x0")
        if A is not None and x0.size != A.shape[1]:
            raise ValueError(f"x0 has shape {tuple(x0.shape)}, but f takes {A.input_shape}.")
        return x0
    if A is None:
        raise TypeError(f"path cannot tell what shape {f!r} takes.\nGive an x0.")
    assert isinstance(f, Loss)
    is_complex = "c" in (A.dtype.kind, f._misfit.data.dtype.kind)
    return np.zeros(A.input_shape, complex if is_complex else float)


@public
def path(
    f: Any,
    g: Any,
    weights: Any = 100,
    x0: Any = None,
    *,
    tol: Any = None,
    max_iter: int = 10_000,
    backend: str | None = None,
) -> Path:
    """Minimises f + weight * g for each of `weights`, from the largest down, in one program.

    For `L1` and `ElasticNet`, `weights` may be a count. They then fall a thousandfold from the
    least at which x is zero. With those and `LeastSquares` of a matrix, the method is coordinate
    descent, and `tol` (1e-6) bounds the duality gap as a share of the objective. Any other problem
    goes to `minimize`. `x0` is zero in double precision by default.
    """
    f, g = as_term(f, "f"), as_term(g, "g")
    x0, norms = _start(f, x0), _norms(g)
    check_count("max_iter", max_iter, least=1)
    tol = None if tol is None else single(tol, "tol", strict=True)
    if isinstance(weights, numbers.Integral):
        check_count("The number of weights", weights, least=1)
        if norms is None:
            raise TypeError(f"path chooses weights for L1 and ElasticNet, not {g!r}.\nList them.")
        weights = _compiled(_grid, backend)(f, norms[0], x0, int(weights))
    weights = non_negative(weights, "A weight")
    if np.ndim(weights) != 1 or not len(weights):
        raise ValueError(f"weights must be a count or a list, not of shape {np.shape(weights)}.")
    is_lasso = norms and matrix_of(f) is not None and all(map(_is_positive, (norms[0], weights)))
    columns = columns_of(f) if is_lasso else None
    found: Path = _compiled(_whole, backend)(f, g, columns, weights, x0, tol, max_iter)
    if isinstance(found.status.code, Tensor):
        return found
    if (failed := np.flatnonzero(gathered(found.status.code) != CONVERGED)).size:
        warn(
            f"path did not converge at {failed.size} of its weights: at "
            f"{gathered(weights)[failed[0]]:g} its status is {found.status[failed[0]]}.\n"
            "Check the data for NaN and infinities, or raise max_iter or tol.",
            ConvergenceWarning,
        )
    return found
