"""The method of `lt.solvers.curve_fit` in JAX: the same damping, bounds and stopping test.

It leaves out the safeguards and the covariance, and solves the normal equations in place of a QR
factorisation, all of which saves it time.
"""

import jax
import jax.numpy as jnp

EPS = 2.0**-52


def _solve(matrix, b, is_fixed):
    """Unrolled elimination, which fuses where a batched LAPACK call would not."""
    n, free = len(b), ~is_fixed
    matrix = jnp.where(free & free[:, None], matrix, jnp.eye(n))
    rows = [[*matrix[i], jnp.where(free[i], b[i], 0)] for i in range(n)]
    for j in range(n):
        for i in range(j + 1, n):
            share = rows[i][j] / rows[j][j]
            rows[i] = [x - share * y for x, y in zip(rows[i], rows[j], strict=True)]
    x = [0.0] * n
    for j in reversed(range(n)):
        x[j] = (rows[j][n] - sum(rows[j][k] * x[k] for k in range(j + 1, n))) / rows[j][j]
    return jnp.stack(x)


def fitter(model, xdata, p0, lower, upper, tol, max_iter):
    """A function from one curve to its parameters."""

    def blocked(x, descent):
        return ((x <= lower) & (descent < 0)) | ((x >= upper) & (descent > 0))

    def point(x, y):
        r = model(jnp, xdata, *x) - y
        columns = jnp.stack(jax.jacfwd(lambda *p: model(jnp, xdata, *p), range(len(x)))(*x))
        return (
            x,
            jnp.sum(r * r) / 2,
            -jnp.sum(columns * r, 1),
            jnp.sum(columns * columns[:, None], 2),
        )

    def proposed(x, descent, damped, was_cut):
        low, high = (jnp.where(was_cut, 1, 0.9) * (side - x) for side in (lower, upper))

        def advanced(state):
            s, is_fixed, _ = state
            rest = descent - jnp.sum(damped * jnp.where(is_fixed, s, 0), 1)
            aim = jnp.where(is_fixed, s, _solve(damped, rest, is_fixed))
            limit = jnp.clip(aim, low, high)
            shares = jnp.where(limit != aim, (limit - s) / (aim - s), 1)
            stops = ((aim < low) | (aim > high)) & (shares <= shares.min())
            return (
                jnp.where(stops, limit, s + shares.min() * (aim - s)),
                is_fixed | stops,
                stops.any(),
            )

        first = jnp.zeros_like(x), blocked(x, descent), True
        s, is_cut, _ = jax.lax.while_loop(lambda state: state[2], advanced, first)
        return jnp.select([s <= lower - x, s >= upper - x], [lower, upper], x + s), is_cut

    def fit(y):
        def step(state):
            here, sizes, damping, boost, was_cut, _, count = state
            x, cost, descent, gram = here
            squares = jnp.diagonal(gram)
            scales = 2 * cost / sizes**2 + 1e-4 * squares
            trial, is_cut = proposed(x, descent, gram + jnp.diag(damping * scales), was_cut)
            there, s = point(trial, y), trial - x
            curvature = jnp.sum(s * gram * s[:, None])
            expected, gain = jnp.sum(s * descent) - curvature / 2, cost - there[1]
            blur = 8 * EPS * jnp.sqrt(2 * cost) * jnp.sum(jnp.sqrt(squares) * abs(x))
            is_blurred = (expected <= blur) & (abs(gain) <= blur)
            rho = jnp.where(is_blurred, jnp.sum(s * (descent + there[2])) / 2, gain) / expected
            moves = (rho > 1e-4) & (expected > 0)
            least = jnp.where(abs(rho - 1) < 0.03, jnp.where(is_blurred, 1e-3, 0.1), 1 / 3)
            factor = jnp.where(moves, jnp.maximum(1 - (2 * rho - 1) ** 3, least), boost)
            felt = jnp.where(factor > 1, 0.1 * curvature / jnp.sum(scales * s * s), 0)
            here = jax.tree.map(lambda new, old: jnp.where(moves, new, old), there, here)

            x, cost, descent, gram = here
            newton = _solve(gram, descent, blocked(x, descent) | (jnp.diagonal(gram) == 0))
            offset = jnp.sqrt(abs(jnp.sum(newton * descent)) / (2 * cost))
            is_open = (offset > tol) | jnp.any(abs(newton) > tol**0.5 * abs(x))
            damping, boost = jnp.fmax(damping * factor, felt), jnp.where(moves, 2.0, 2 * boost)
            sizes = jnp.maximum(sizes, abs(x))
            return here, sizes, damping, boost, is_cut & moves, is_open, count + 1

        first = point(p0, y), abs(p0), 1e-2, 2.0, jnp.zeros(len(p0), bool), True, 0
        return jax.lax.while_loop(lambda s: s[-2] & (s[-1] < max_iter), step, first)[0][0]

    return fit
