"""GMRES: the least residual over a Krylov space, which is restarted when it is full."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Unpack

import lazytensor as lt
from lazytensor._arguments import check_count
from lazytensor._language.errors import public
from lazytensor._language.records import STATIC
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import epsilon, norm, quotient, real_like
from lazytensor.linop._arithmetic import times
from lazytensor.solvers._basis import orthogonalised
from lazytensor.solvers._options import Options
from lazytensor.solvers._result import Result
from lazytensor.solvers._system import Leg, System

_SHORTEST = 20
_ROOM = 2**17  # elements of a basis that stays in cache, so that a longer one costs little


class Iterate(NamedTuple):
    x: Tensor  # at the last restart
    v: Tensor  # the next vector of the basis
    basis: Any
    rotation: Tensor  # takes the Hessenberg matrix to `triangle`
    triangle: Tensor  # column by column
    count: Any
    initial: Any  # the norm of the residual at the last restart
    gain: Any  # the largest of the operator, so far
    leg: Leg
    residual: Any


@dataclass(frozen=True)
class Gmres(System):
    name: ClassVar[str] = "gmres"
    stall_text: ClassVar[str] = System.stall_text + " A larger restart may help too."

    restart: int | None = field(metadata=STATIC)

    def first(self, x: Tensor, r: Tensor, leg: Leg, residual: Tensor) -> Iterate:
        m, initial = min(self.restart or max(_SHORTEST, _ROOM // x.size), x.size), norm(r)
        basis, triangle = lt.zeros((m, *x.shape), x.dtype), lt.zeros((m, m + 1), x.dtype)
        arrays = times(quotient(1, initial), r), basis, lt.eye(m + 1, dtype=x.dtype), triangle
        return Iterate(x, *arrays, lt.zeros((), "int64"), initial, real_like(0, x), leg, residual)

    def step(self, old: Iterate) -> Iterate:
        """Saad and Schultz (1986), algorithm 4, with the rotations of section 3.2."""
        j, leg, rotation = old.count, old.leg, old.rotation
        basis = old.basis.at[j].set(old.v)
        w = self.weighted_product(self.preconditioned(old.v, leg), leg)
        w, h = orthogonalised(w, basis, j + 1)
        below, column = norm(w), rotation[:, :-1] @ h

        gain = lt.stop_gradient(lt.maximum(old.gain, lt.hypot(norm(h), below)))
        pivot, rounding = norm(lt.stack([column[j], below])), 8 * epsilon(w) * gain
        is_null = pivot <= rounding  # A is singular on this space, and the new vector is no use
        pivot = lt.where(is_null, 0, pivot)
        c, s = quotient(column[j], pivot), lt.where(is_null, 1, quotient(below, pivot))
        upper, lower = rotation[j], rotation[j + 1]
        rotation = rotation.at[j].set(c.conj() * upper + s * lower)
        rotation = rotation.at[j + 1].set(c * lower - s * upper)
        triangle = old.triangle.at[j].set(column.at[j].set(pivot))

        residual = leg.rate * old.initial * abs(rotation[j + 1, 0])
        arrays = times(quotient(1, below), w), basis, rotation, triangle
        new = Iterate(old.x, *arrays, j + 1, old.initial, gain, leg, residual)
        is_over = (j + 1 == len(basis)) | (below <= rounding)
        # The basis stays out of the branch, as its rows are written before they are read.
        rest: Iterate = lt.cond(
            is_over,
            lambda: self.restarted(self.solution(new), leg)._replace(basis=None),
            lambda: new._replace(basis=None),
        )
        return rest._replace(basis=basis)

    def solution(self, carry: Iterate) -> Any:
        def substitute(k: Tensor, state: tuple[Any, ...]) -> tuple[Any, ...]:
            (g, move), i = state, carry.count - 1 - k
            y = quotient(g[i], carry.triangle[i, i].real)
            return g - y * carry.triangle[i], move + y * carry.basis[i]

        start = carry.initial * carry.rotation[:, 0], lt.zeros_like(carry.x)
        _, move = lt.fori_loop(0, carry.count, substitute, start)
        return carry.x + times(carry.leg.unit, self.preconditioned(move, carry.leg))


@public
def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    M: Any = None,
    restart: int | None = None,
    **options: Unpack[Options],
) -> Result:
    """Solves Ax = b for any square A, with a residual that never grows.

    `M` approximates the inverse of A. It keeps `restart` vectors: by default 20, or more if they
    are short. An iteration is one product with A. `tol` is 1e-5 by default, and the other `options`
    are those of `iterate`.
    """
    if restart is not None:
        check_count("restart", restart, least=1)
    return Gmres.solve(A, b, x0, M, options, restart and int(restart))
