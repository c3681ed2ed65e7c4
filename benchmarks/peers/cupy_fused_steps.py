"""The workloads rewritten around `cupy.fuse`, as an expert would.

It makes one elementwise kernel of a function, but cannot pad, roll or multiply matrices. So each
elementwise stretch is fused by hand and is given views. Sums stay outside, where CuPy uses CUB.
Each function here takes the `cupy` module and gives a step.
"""

import numpy as np


def _cross(g):
    """Views of the four neighbours of a grid's interior."""
    return g[:-2, 1:-1], g[2:, 1:-1], g[1:-1, :-2], g[1:-1, 2:]


def lasso(cp):
    @cp.fuse()
    def advance(t):
        t_new = (1 + cp.sqrt(1 + 4 * t * t)) / 2
        return t_new, (t - 1) / t_new

    @cp.fuse()
    def update(x, z, gradient, momentum, step, weight):
        v = z - step * gradient
        x_new = cp.sign(v) * cp.maximum(cp.abs(v) - step * weight, 0.0)
        return x_new, x_new + momentum * (x_new - x)

    def step(_, state, data):
        (x, z, t, _), (a, b, *settings) = state, data
        residual = a @ z - b
        t, momentum = advance(t)
        return *update(x, z, a.T @ residual, momentum, *settings), t, 0.5 * (residual @ residual)

    return step


def tv(cp):
    @cp.fuse()
    def dual(py, px, here, below, right, weight):
        py, px = py + 0.35 * (below - here), px + 0.35 * (right - here)
        shrink = 1 / cp.maximum(cp.sqrt(py * py + px * px) / weight, 1.0)
        return py * shrink, px * shrink

    @cp.fuse()
    def primal(u, py, above, px, left, noisy):
        u_new = (u + 0.35 * (py - above + px - left + noisy)) / 1.35
        return u_new, 2 * u_new - u

    def step(_, state, data):
        (u, u_bar, py, px), (noisy, weight) = state, data
        g = cp.pad(u_bar, ((0, 1), (0, 1)), mode="edge")
        py, px = dual(py, px, u_bar, g[1:, :-1], g[:-1, 1:], weight)
        above, left = cp.pad(py[:-1], ((1, 0), (0, 0))), cp.pad(px[:, :-1], ((0, 0), (1, 0)))
        return *primal(u, py, above, px, left, noisy), py, px

    return step


def cg(cp):
    @cp.fuse()
    def poisson(p, above, below, left, right):
        return 4 * p - (above + below + left + right)

    @cp.fuse()
    def descend(x, r, p, ap, alpha):
        return x + alpha * p, r - alpha * ap

    @cp.fuse()
    def turn(r, p, beta):
        return r + beta * p

    def step(_, state, data):
        x, r, p, rr = state
        ap = poisson(p, *_cross(cp.pad(p, 1)))
        x, r = descend(x, r, p, ap, rr / cp.vdot(p, ap))
        rr_new = cp.vdot(r, r)
        return x, r, turn(r, p, rr_new / rr), rr_new

    return step


def heat(cp):
    @cp.fuse()
    def update(u, above, below, left, right):
        return u + 0.2 * (above + below + left + right - 4 * u)

    return lambda _, state, data: (update(state[0], *_cross(cp.pad(state[0], 1))),)


def logistic(cp):
    @cp.fuse()
    def losses_and_slopes(labels, scores):
        margin = labels * scores
        return cp.log1p(cp.exp(-margin)), -labels / (1 + cp.exp(margin))

    @cp.fuse()
    def update(w, velocity, total, rows):
        velocity = 0.9 * velocity - 0.5 * (total / rows)
        return w + velocity, velocity

    def step(_, state, data):
        (w, velocity, _), (features, labels) = state, data
        losses, slopes = losses_and_slopes(labels, features @ w)
        return *update(w, velocity, features.T @ slopes, np.float32(len(labels))), cp.mean(losses)

    return step


def _columns(points):
    return [points[:, k, None] for k in range(3)]


def _rows(points):
    return [points[None, :, k] for k in range(3)]


def sinkhorn(cp):
    @cp.fuse()
    def reduced_cost(x0, y0, z0, x1, y1, z1, potential):
        return (cp.square(x0 - x1) + cp.square(y0 - y1) + cp.square(z0 - z1)) / 0.5 - potential

    @cp.fuse()
    def weights(low, values):
        return cp.exp(low - values)

    def soft_min(these, those, potential):
        values = reduced_cost(*_columns(these), *_rows(those), potential)
        low = cp.min(values, axis=1)
        return low - cp.log(cp.mean(weights(low[:, None], values), axis=1))

    def step(_, state, data):
        source, target = data
        f = soft_min(source, target, state[1])
        return f, soft_min(target, source, f)

    return step


def jacobi_3d(cp):
    @cp.fuse()
    def average(out, a, b, c, d, e, f, source):
        out[...] = (a + b + c + d + e + f + source) / 6

    def step(_, state, data):
        (u,), (source,), inside = state, data, np.s_[1:-1, 1:-1, 1:-1]
        new = u.copy()
        sideways = u[1:-1, 1:-1, :-2], u[1:-1, 1:-1, 2:]
        average(new[inside], *_cross(u[:, :, 1:-1]), *sideways, source[inside])
        return (new,)

    return step


def gray_scott(cp):
    @cp.fuse()
    def update(u, u0, u1, u2, u3, v, v0, v1, v2, v3, feed, kill):
        reaction = u * v * v
        return (
            u + 0.16 * (u0 + u1 + u2 + u3 - 4 * u) - reaction + feed * (1 - u),
            v + 0.08 * (v0 + v1 + v2 + v3 - 4 * v) + reaction - (feed + kill) * v,
        )

    def step(_, state, data):
        u, v = ((z, *_cross(cp.pad(z, 1, mode="wrap"))) for z in state)
        return update(*u, *v, *data)

    return step


def wave(cp):
    @cp.fuse()
    def curvature(out, u, above, below, left, right):
        out[...] = above + below + left + right - 4 * u

    @cp.fuse()
    def leap(previous, u, laplacian, courant, damping):
        return (2 * u - (1 - damping) * previous + courant * courant * laplacian) / (1 + damping)

    def step(_, state, data):
        previous, u = state
        laplacian = cp.zeros_like(u)
        curvature(laplacian[1:-1, 1:-1], u[1:-1, 1:-1], *_cross(u))
        return u, leap(previous, u, laplacian, *data)

    return step


def colour_diffusion(cp):
    @cp.fuse()
    def flux(gradient, red, green, blue, contrast):
        return gradient / (1 + (red * red + green * green + blue * blue) / (contrast * contrast))

    @cp.fuse()
    def update(image, below, above, right, left):
        return image + 0.2 * ((below - above) + (right - left))

    def step(_, state, data):
        (image,) = state
        down, across = (
            flux(g, g[..., :1], g[..., 1:2], g[..., 2:], *data)
            for g in (cp.diff(image, axis=0), cp.diff(image, axis=1))
        )
        down = cp.pad(down, ((1, 1), (0, 0), (0, 0)))
        across = cp.pad(across, ((0, 0), (1, 1), (0, 0)))
        return (update(image, down[1:], down[:-1], across[:, 1:], across[:, :-1]),)

    return step


def nmf(cp):
    @cp.fuse()
    def rescale(factor, numerator, denominator):
        return factor * numerator / (denominator + 1e-9)

    def step(_, state, data):
        (w, h), (v,) = state, data
        h = rescale(h, w.T @ v, w.T @ w @ h)
        return rescale(w, v @ h.T, w @ (h @ h.T)), h

    return step


def pendulums(cp):
    @cp.fuse()
    def update(angle, velocity, t, frequency, dt):
        def acceleration(angle, velocity, t):
            return 0.9 * cp.cos(frequency * t) - cp.sin(angle) - 0.5 * velocity

        half = velocity + dt / 2 * acceleration(angle, velocity, t)
        kick = dt * acceleration(angle + dt / 2 * velocity, half, t + dt / 2)
        return angle + dt * half, velocity + kick

    return lambda _, state, data: (*update(*state, *data), state[2] + data[1])


def nbody(cp):
    @cp.fuse()
    def pulls(x0, y0, z0, x1, y1, z1, mass):
        x, y, z = x1 - x0, y1 - y0, z1 - z0
        pull = mass * (x * x + y * y + z * z + 0.01) ** -1.5
        return pull * x, pull * y, pull * z

    def step(_, state, data):
        (position, velocity), (mass, dt) = state, data
        parts = pulls(*_columns(position), *_rows(position), mass)
        velocity = velocity + dt * cp.stack([cp.sum(part, axis=1) for part in parts], axis=1)
        return position + dt * velocity, velocity

    return step
