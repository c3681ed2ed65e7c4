"""The workloads as whole programs in plain NumPy, for `lt.compile`.

Each is `solve(*state, *data, iterations) -> state`, and may overwrite the state that it is given.
They check that ordinary code is fast, so do not reword them to suit the compiler.
"""

import numpy as np


def fista(x, z, t, cost, a, b, step, weight, iterations):
    for _ in range(iterations):
        residual = a @ z - b
        cost = 0.5 * np.sum(residual**2)
        v = z - step * (a.T @ residual)
        x_new = np.sign(v) * np.maximum(np.abs(v) - step * weight, 0.0)
        t_new = (1 + np.sqrt(1 + 4 * t * t)) / 2
        z = x_new + (t - 1) / t_new * (x_new - x)
        x, t = x_new, t_new
    return x, z, t, cost


def tv(u, u_bar, py, px, noisy, weight, iterations):
    tau = sigma = 0.35
    for _ in range(iterations):
        py[:-1] += sigma * (u_bar[1:] - u_bar[:-1])
        px[:, :-1] += sigma * (u_bar[:, 1:] - u_bar[:, :-1])
        shrink = 1 / np.maximum(np.sqrt(py * py + px * px) / weight, 1.0)
        py *= shrink
        px *= shrink
        div = py + px
        div[1:] -= py[:-1]
        div[:, 1:] -= px[:, :-1]
        u_old = u
        u = (u + tau * (div + noisy)) / (1 + tau)
        u_bar = 2 * u - u_old
    return u, u_bar, py, px


def _poisson(u):
    out = 4 * u
    out[1:] -= u[:-1]
    out[:-1] -= u[1:]
    out[:, 1:] -= u[:, :-1]
    out[:, :-1] -= u[:, 1:]
    return out


def cg(x, r, p, rr, iterations):
    for _ in range(iterations):
        ap = _poisson(p)
        alpha = rr / np.sum(p * ap)
        x += alpha * p
        r -= alpha * ap
        rr_new = np.sum(r * r)
        p = r + rr_new / rr * p
        rr = rr_new
    return x, r, p, rr


def heat(start, iterations):
    u = np.pad(start, 1)  # ghost cells, which stay at zero
    for _ in range(iterations):
        u[1:-1, 1:-1] += 0.2 * (
            u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
        )
    return (u[1:-1, 1:-1],)


def logistic(w, velocity, loss, features, labels, iterations):
    for _ in range(iterations):
        margin = labels * (features @ w)
        loss = np.mean(np.log1p(np.exp(-margin)))
        gradient = features.T @ (-labels / (1 + np.exp(margin))) / len(features)
        velocity = 0.9 * velocity - 0.5 * gradient
        w += velocity
    return w, velocity, loss


def _soft_min(values, axis):
    low = values.min(axis=axis, keepdims=True)
    return low.squeeze(axis) - np.log(np.exp(low - values).mean(axis=axis))


def sinkhorn(f, g, source, target, iterations):
    cost = np.sum((source[:, None, :] - target[None, :, :]) ** 2, axis=2) / 0.5
    for _ in range(iterations):
        f = _soft_min(cost - g[None, :], axis=1)
        g = _soft_min(cost - f[:, None], axis=0)
    return f, g


def jacobi_3d(u, source, iterations):
    for _ in range(iterations):
        u[1:-1, 1:-1, 1:-1] = (
            u[:-2, 1:-1, 1:-1]
            + u[2:, 1:-1, 1:-1]
            + u[1:-1, :-2, 1:-1]
            + u[1:-1, 2:, 1:-1]
            + u[1:-1, 1:-1, :-2]
            + u[1:-1, 1:-1, 2:]
            + source[1:-1, 1:-1, 1:-1]
        ) / 6
    return (u,)


def _periodic_laplacian(z):
    return np.roll(z, 1, 0) + np.roll(z, -1, 0) + np.roll(z, 1, 1) + np.roll(z, -1, 1) - 4 * z


def gray_scott(u, v, feed, kill, iterations):
    for _ in range(iterations):
        reaction = u * v * v
        u += 0.16 * _periodic_laplacian(u) - reaction + feed * (1 - u)
        v += 0.08 * _periodic_laplacian(v) + reaction - (feed + kill) * v
    return u, v


def wave(previous, u, courant, damping, iterations):
    laplacian = np.zeros_like(u)
    for _ in range(iterations):
        laplacian[1:-1, 1:-1] = (
            u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
        )
        following = (2 * u - (1 - damping) * previous + courant**2 * laplacian) / (1 + damping)
        previous, u = u, following
    return previous, u


def colour_diffusion(image, contrast, iterations):
    def flux(gradient):
        return gradient / (1 + np.sum(gradient**2, axis=2, keepdims=True) / contrast**2)

    for _ in range(iterations):
        down = np.pad(flux(np.diff(image, axis=0)), ((1, 1), (0, 0), (0, 0)))
        across = np.pad(flux(np.diff(image, axis=1)), ((0, 0), (1, 1), (0, 0)))
        image += 0.2 * (np.diff(down, axis=0) + np.diff(across, axis=1))
    return (image,)


def nmf(w, h, v, iterations):
    for _ in range(iterations):
        h *= (w.T @ v) / (w.T @ w @ h + 1e-9)
        w *= (v @ h.T) / (w @ (h @ h.T) + 1e-9)
    return w, h


def pendulums(angle, velocity, t, frequency, dt, iterations):
    def acceleration(angle, velocity, t):
        return 0.9 * np.cos(frequency * t) - np.sin(angle) - 0.5 * velocity

    for _ in range(iterations):
        half_angle = angle + dt / 2 * velocity
        half_velocity = velocity + dt / 2 * acceleration(angle, velocity, t)
        angle += dt * half_velocity
        velocity += dt * acceleration(half_angle, half_velocity, t + dt / 2)
        t += dt
    return angle, velocity, t


def nbody(position, velocity, mass, dt, iterations):
    for _ in range(iterations):
        offset = position[None, :, :] - position[:, None, :]
        pull = mass * (np.sum(offset**2, axis=2) + 0.01) ** -1.5
        velocity += dt * np.sum(pull[:, :, None] * offset, axis=1)
        position += dt * velocity
    return position, velocity


PROGRAMS = {
    "lasso_small": fista,
    "lasso_large": fista,
    "tv_small": tv,
    "tv_large": tv,
    "cg_small": cg,
    "cg_large": cg,
    "heat": heat,
    "logistic": logistic,
    "sinkhorn": sinkhorn,
    "jacobi_3d": jacobi_3d,
    "gray_scott": gray_scott,
    "wave": wave,
    "colour_diffusion": colour_diffusion,
    "nmf": nmf,
    "pendulums": pendulums,
    "nbody": nbody,
}
