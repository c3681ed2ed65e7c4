"""A few eigenpairs or singular triplets, with SciPy's arguments and results."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

import lazytensor as lt
from lazytensor._arguments import check_count, held, one_of, required, single
from lazytensor._language import promotion
from lazytensor._language.errors import public
from lazytensor._language.tensor import Tensor
from lazytensor._sparse import is_foreign
from lazytensor._transforms.closures import Closure, as_constant, with_rule
from lazytensor._vectors import epsilon, norm, quotient, real_like
from lazytensor.linop._arithmetic import times
from lazytensor.linop._base import LinearOperator, applied
from lazytensor.linop._foreign import Wrapped
from lazytensor.linop._packing import packed
from lazytensor.solvers import _factors
from lazytensor.solvers._lanczos import MERITS, ThickRestart
from lazytensor.solvers._minres import minres
from lazytensor.solvers._result import ConvergenceError
from lazytensor.solvers._scaling import noise
from lazytensor.solvers._system import Traced, if_hermitian, length, mapped_by, peak

_ROOM = 2**15  # elements of a basis so small that a longer one costs little
_ROUNDING = 30  # times eps, of the largest singular value
_CHECK = "Check that A is linear and Hermitian, or use float64."
_SHIFT = "Move sigma a little away from that eigenvalue."


class _Found(NamedTuple):
    left: Tensor  # singular vectors as rows, from the largest
    right: Tensor
    known: Any  # how many of them are resolved
    is_left: Any  # whether more can be


def _each(A: LinearOperator, rows: Tensor) -> Any:
    return lt.scan(lambda _, v: (None, applied(A, v, A).reshape(-1)), None, rows)[1]


def _checked(x: Tensor, is_sound: Any, kind: type[Exception], message: str) -> Tensor:
    return Tensor(promotion.checked(x._node, is_sound._node, kind, message))


def _searched(
    A: LinearOperator, v: Tensor, k: int, size: int, which: str, tol: Any, most: Any
) -> Tensor:
    """The wanted eigenvectors, as rows."""
    if size >= v.size:
        values, vectors = lt.linalg.eigh(_each(A, lt.eye(v.size, dtype=v.dtype)).T)
        rows: Tensor = vectors.T[lt.argsort(-MERITS[which](values))[:k]]
        return rows
    unit = 1 / peak(mapped_by(A, noise(v, 0)))
    method = ThickRestart(lambda v: times(unit, mapped_by(A, v)), k, size, which, tol)
    # A start such as a vector of ones may be orthogonal to what is wanted.
    v = times(quotient(1, length(v)), v) + times(1e-3 / v.size**0.5, noise(v, 2))
    rows, is_done = method.run(times(1 / norm(v), v), most)
    message = (
        "The eigenvalues or singular values did not converge in maxiter restarts.\nRaise ncv, "
        "maxiter or tol. For small or inner eigenvalues of a matrix, give eigsh a sigma near them."
    )
    return _checked(rows, is_done, ConvergenceError, message)


def _pairs(
    A: LinearOperator, search: Any, cure: str, v0: Any, tol: Any, most: Any, plan: tuple[Any, ...]
) -> tuple[Tensor, Tensor]:
    """Rising eigenvalues of A, and vectors as rows. `search` is `_searched`, less its operator."""
    k, size, which, dtype = plan
    model = lt.zeros(A.shape[1], dtype)

    def found() -> tuple[Tensor, Tensor]:
        v = noise(model, 2) if v0 is None else lt.asarray(v0).reshape(-1).astype(dtype)
        scale = length(mapped_by(A, noise(model, 0))) / norm(noise(model, 0))
        is_finite = lt.isfinite(scale) & lt.all(lt.isfinite(v))
        v = _checked(v, is_finite, ValueError, "A or v0 has NaN or infinite entries.")
        v = if_hermitian(v, A, model, "eigsh needs a Hermitian A.\nFor any other, see svds.")
        ends = {"SA": k // 2, "LA": k - k // 2} if which == "BE" else {which: k}
        rows = lt.concatenate([search(v, n, size, end, tol, most) for end, n in ends.items() if n])
        images = _each(A, rows)
        values = lt.sum(rows.conj() * images, axis=1).real
        scale = lt.maximum(scale, lt.max(abs(values)))
        missed = lt.linalg.norm((images - values[:, None] * rows) * quotient(1, scale), axis=1)
        is_sound = lt.all(missed <= lt.sqrt(lt.maximum(real_like(tol, values), epsilon(values))))
        message = f"The eigenvectors that were found do not satisfy their equation.\n{cure}"
        order = _checked(lt.argsort(values), is_sound, ConvergenceError, message)
        return values[order], rows[order]

    pairs: tuple[Tensor, Tensor] = with_rule(as_constant(found), Traced.of(A, model), _derivative)
    return pairs


def _derivative(A: Traced, pairs: tuple[Tensor, Tensor], cts: tuple[Tensor, Tensor]) -> Any:
    """First-order perturbation theory. Outside the vectors' span it takes a solve for each."""
    values, rows = pairs
    eps, scale = epsilon(values), peak(values)
    gaps, shares = values[:, None] - values, cts[1] @ rows.conj().T
    is_tied = abs(gaps) <= 1e3 * eps * scale
    # At a tie, only a function of the space that the vectors span has a derivative.
    turn = lt.max(lt.where(is_tied, abs(shares - shares.conj().T), 0))
    is_defined = turn <= eps**0.5 * length(cts[1])
    message = "The result depends on the phases of eigenvectors, or on those of tied eigenvalues."
    shares = _checked(
        shares, is_defined, np.linalg.LinAlgError, f"{message}\nIt has no derivative."
    )

    def outside(v: Tensor) -> Any:
        return v - (rows.conj() @ v) @ rows

    def response(_: None, given: tuple[Tensor, Tensor]) -> tuple[None, Tensor]:
        def shifted(v: Tensor) -> Any:
            u = outside(v)
            return outside(given[0] * u - A.forward(u)) + scale * (v - u)

        return None, minres(_hermitian(shifted, rows[0]), outside(given[1]), tol=eps**0.55).x

    within = (quotient(shares, lt.where(is_tied, 0, gaps)) + lt.diag(cts[0])) @ rows
    return lambda A: _each(A, rows), within + lt.scan(response, None, (values, cts[1]))[1]


def _hermitian(function: Any, model: Tensor) -> Traced:
    closure = Closure.of(function, model)
    return Traced(model.shape, closure, closure)


def _eigenpairs(A: Any, inverse: Any, back: Any, v0: Any, tol: Any, most: Any, plan: Any) -> Any:
    search = functools.partial(_searched, inverse or A)
    values, rows = _pairs(A, search, _SHIFT if inverse else _CHECK, v0, tol, most, plan)
    return values, (rows if back is None else _each(back, rows)).T


def _largest(A: Any, back: Any, v: Tensor, k: int, *settings: Any) -> Tensor:
    """Right singular vectors, as rows.

    AᴴA hides values below √eps of its largest. So those far above the rest are projected out, and
    the search is repeated until none is hidden or only rounding is left.
    """
    eps, place = epsilon(v), lt.arange(k)

    def outside(rows: Tensor, known: Any, x: Tensor) -> Any:
        return x - lt.where(place < known, rows.conj() @ x, 0) @ rows

    def image(found: _Found, x: Tensor) -> Any:
        y = applied(A, outside(found.right, found.known, x), A).reshape(-1)
        return outside(found.left, found.known, y)

    def again(last: _Found) -> _Found:
        def rest(x: Tensor) -> Any:
            y = applied(back, image(last, x), back).reshape(-1)
            return outside(last.right, last.known, y)

        new = _searched(_hermitian(rest, v), v, k, *settings)
        rows = lt.where((place < last.known)[:, None], last.right, new[place - last.known])
        rows = lt.linalg.qr(rows.T)[0].T  # if the rank is less than k, some may be old ones
        u, s, vh = lt.linalg.svd(_each(A, rows).T, full_matrices=False)
        known = lt.sum(s >= eps**0.25 * s[last.known])
        found = _Found(u.T, vh.conj() @ rows, known, last.is_left)
        is_left = norm(image(found, noise(v, 0))) > _ROUNDING * eps * s[0]
        return found._replace(is_left=is_left & (last.known < known) & (known < k))

    left, right = (lt.zeros((k, n), v.dtype) for n in A.shape)
    first = _Found(left, right, lt.zeros((), "int64"), lt.ones((), bool))
    rows: Tensor = lt.while_loop(lambda found: found.is_left, again, first).right
    return rows


def _triplets(A: Any, back: Any, v0: Any, tol: Any, most: Any, plan: Any) -> Any:
    """Of a tall A. As A is applied once more, small values keep their accuracy."""
    probe = noise(lt.zeros(A.shape[1], plan[-1]), 0)
    unit = lt.stop_gradient(1 / peak(applied(A, probe, A)))
    gram, is_largest = (unit * back) @ (unit * A), plan[2] == "LA"
    search = functools.partial(_largest, unit * A, unit * back)
    search = search if is_largest else functools.partial(_searched, gram)
    _, rows = _pairs(gram, search, _CHECK, v0, tol, most, plan)
    u, s, vh = lt.linalg.svd(_each(A, rows).T, full_matrices=False)
    if not is_largest:  # its true values can only be less, so rounding is right
        share, eps = unit * s[0] * norm(probe) / norm(applied(unit * A, probe, A)), epsilon(s)
        message = (
            "These singular values are too small beside the largest to be told from the next.\n"
            "Raise k, or use float64 or a dense SVD."
        )
        s = _checked(s, (share <= 1e3 * eps) | (share >= eps**0.5), ConvergenceError, message)
    return u[:, ::-1], s[::-1], (vh @ rows.conj())[::-1]


@functools.cache
def _compiled(function: Any, backend: str | None) -> Any:
    return lt.jit(function, backend=backend, static=["plan"])


def _settings(
    A: LinearOperator, k: int, which: str, v0: Any, ncv: Any, maxiter: Any, tol: Any
) -> tuple[Any, ...]:
    n = min(A.shape)
    check_count("k", k, least=1)
    if k > n:
        raise ValueError(f"k is {k}, but {A!r} has only {n} values.")
    if ncv is not None:
        check_count("ncv", ncv, least=k + 1)
    if maxiter is not None:
        check_count("maxiter", maxiter, least=1)
    v0 = None if v0 is None else held(v0, "v0")
    if v0 is not None and v0.size != n:
        raise ValueError(f"v0 has shape {tuple(v0.shape)}, but must have {n} elements.")
    # Only a matrix says what precision it is meant for.
    dtype = A.dtype if isinstance(A, Wrapped) else np.result_type(A.dtype, float)
    dtype = np.result_type(A.matrix.dtype, 1.0) if isinstance(A, lt.linop.Matrix) else dtype
    size = max(2 * k + 8, 24, min(64, _ROOM // n)) if ncv is None else max(ncv, k + 3)
    plan = int(k), int(size), which, dtype.name
    return v0, single(tol, "tol"), int(maxiter or 10 * n), plan


@public
def eigsh(
    A: Any,
    k: int = 6,
    M: Any = None,
    sigma: float | None = None,
    which: str = "LM",
    v0: Any = None,
    ncv: int | None = None,
    maxiter: int | None = None,
    tol: float = 0,
    return_eigenvectors: bool = True,
    *,
    backend: str | None = None,
) -> Any:
    """`k` eigenvalues of a Hermitian A in rising order, and their eigenvectors as columns.

    If they are not found in `maxiter` restarts, it raises `ConvergenceError`.

    Args:
        M: A positive definite matrix, for Ax = w Mx. The vectors are then orthonormal in M.
        sigma: Finds the eigenvalues nearest to it, by factoring the matrix A - sigma M. `which`
            then applies to 1 / (w - sigma).
        which: The largest or smallest in modulus ("LM", "SM") or value ("LA", "SA"), or half from
            each end ("BE").
        ncv: How many vectors to keep.
        tol: Of each residual, relative to its eigenvalue. 0 stands for the precision.
    """
    operator = lt.linop.aslinearoperator(A)
    if operator.shape[0] != operator.shape[1]:
        raise ValueError(f"eigsh needs a square operator, not {operator!r}.\nUse svds.")
    one_of([*MERITS, "BE"], which, "which")
    *settings, plan = _settings(operator, k, which, v0, ncv, maxiter, tol)
    inverse = back = None
    mass = None if M is None else _factors.on_host(M, "eigsh with M")
    if mass is not None and mass.shape != operator.shape:
        raise ValueError(f"M has shape {mass.shape}, but A has {operator.shape}.")
    if sigma is not None:
        from scipy import sparse

        shift = required(sigma, "sigma", np.isfinite, "must be finite")
        matrix = _factors.on_host(operator, "eigsh with sigma")
        matrix = matrix - shift * (sparse.eye_array(matrix.shape[0]) if mass is None else mass)
        inverse = _factors.unchecked_inverse(matrix, f"sigma is an eigenvalue.\n{_SHIFT}")
    operator = packed(operator)
    if mass is not None:
        root, forth = _factors.cholesky(mass, "eigsh's M")
        operator, back = forth @ operator @ forth.H, forth.H
        inverse = inverse and root.H @ inverse @ root
        plan = *plan[:-1], np.result_type(plan[-1], mass.dtype).name
    values, vectors = _compiled(_eigenpairs, backend)(operator, inverse, back, *settings, plan)
    return (values, vectors) if return_eigenvectors else values


@public
def svds(
    A: Any,
    k: int = 6,
    ncv: int | None = None,
    tol: float = 0,
    which: str = "LM",
    v0: Any = None,
    maxiter: int | None = None,
    return_singular_vectors: bool = True,
    *,
    backend: str | None = None,
) -> Any:
    """`u, s, vh` for the `k` largest ("LM") or smallest ("SM") singular values, in rising order.

    They come from `eigsh` of the smaller of A.H A and A A.H, whose arguments these are.
    """
    operator = lt.linop.aslinearoperator(A)
    end = {"LM": "LA", "SM": "SA"}[one_of(["LM", "SM"], which, "which")]
    one_of([True, False], return_singular_vectors, "return_singular_vectors")
    settings = _settings(operator, k, end, v0, ncv, maxiter, tol)
    sides = [operator, operator.H]
    if is_foreign(A):  # both products are then sums along rows
        sides = [packed(lt.linop.Matrix(each.tocsr())) for each in (A, A.T.conj())]
    is_wide = operator.shape[0] < operator.shape[1]
    u, s, vh = _compiled(_triplets, backend)(*sides[:: -1 if is_wide else 1], *settings)
    u, vh = (vh.conj().T, u.conj().T) if is_wide else (u, vh)
    return (u, s, vh) if return_singular_vectors else s
