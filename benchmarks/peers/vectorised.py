"""The programs of `loop_programs` as operations on whole arrays, with the same arguments.

They are a peer, and the reference for all the other contenders.
"""

import itertools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def lennard_jones(position, velocity, box, cutoff, dt, steps):
    for _ in range(steps):
        axes = position.T.copy()
        offset = axes[:, :, None] - axes[:, None, :]
        offset -= box * np.rint(offset / box)
        r2 = np.einsum("dij,dij->ij", offset, offset)
        np.fill_diagonal(r2, np.inf)
        inverse2 = (r2 < cutoff**2) / r2
        inverse6 = inverse2 * inverse2 * inverse2
        velocity += (
            24 * dt * np.einsum("ij,dij->id", inverse2 * inverse6 * (2 * inverse6 - 1), offset)
        )
        position += dt * velocity
    return position, velocity


def particle_in_cell(x, v, length, cells, dt, steps):
    dx = length / cells
    for _ in range(steps):
        scaled = x / dx
        left = scaled.astype(np.intp)
        share = scaled - left
        left %= cells
        passed_on = np.bincount(left, share, cells)
        density = np.bincount(left, minlength=cells) - passed_on + np.roll(passed_on, 1)
        charge = 1 - density * cells / len(x)
        field = dx * (np.cumsum(charge) - charge / 2)
        field -= field.mean()
        v -= dt * (field[left] + share * (np.roll(field, -1) - field)[left])
        x += dt * v
        x -= length * np.floor(x / length)
    return x, v, field


def bilateral(image, radius, sigma_space, sigma_value):
    def overlap(shift):
        return slice(max(shift, 0), min(shift, 0) or None)

    total, weights = np.zeros_like(image), np.zeros_like(image)
    for dy, dx in itertools.product(range(-radius, radius + 1), repeat=2):
        here, other = (overlap(-dy), overlap(-dx)), image[overlap(dy), overlap(dx)]
        space = (dy**2 + dx**2) / (2 * sigma_space**2)
        weight = np.exp((other - image[here]) ** 2 * (-0.5 / sigma_value**2) - space)
        total[here] += weight * other
        weights[here] += weight
    return total / weights


def local_wiener(image, radius, noise):
    def window_sums(a):
        a, shifts = np.pad(a, radius), range(2 * radius + 1)
        a = sum(a[k : k + image.shape[0]] for k in shifts)
        return sum(a[:, k : k + image.shape[1]] for k in shifts)

    count = window_sums(np.ones_like(image))
    mean = window_sums(image) / count
    variance = window_sums(image**2) / count - mean**2
    return mean + (1 - noise / np.maximum(variance, noise)) * (image - mean)


def smith_waterman(query, database, match, mismatch, gap):
    """One row of every table at a time. The gaps along a row are a running maximum."""
    count, length = database.shape
    row, scores = np.zeros((count, length + 1), np.int64), np.zeros(count, np.int64)
    pairs = {letter: np.where(database == letter, match, mismatch) for letter in set(query)}
    ramp = gap * np.arange(length + 1)
    for letter in query:
        row[:, 1:] = np.maximum(np.maximum(row[:, :-1] + pairs[letter], row[:, 1:] - gap), 0)
        row = np.maximum.accumulate(row + ramp, axis=1) - ramp
        scores = np.maximum(scores, row.max(axis=1))
    return scores


def kalman_smoother(series, drift, noise):
    observed = series.T.copy()
    is_known, observed = ~np.isnan(observed), np.nan_to_num(observed)
    level, variance = np.empty_like(observed), np.empty_like(observed)
    mean, p = 0.0, 100.0
    for t in range(len(observed)):
        p = p + drift
        gain = is_known[t] * (p / (p + noise))
        level[t] = mean = mean + gain * (observed[t] - mean)
        variance[t] = p = p * (1 - gain)
    gains = variance / (variance + drift)
    for t in reversed(range(len(observed) - 1)):
        level[t] += gains[t] * (level[t + 1] - level[t])
    return level.T


def hampel(signal, half_width, threshold):
    windows = sliding_window_view(signal, 2 * half_width + 1)
    median = np.median(windows, axis=1)
    spread = 1.4826 * np.median(np.abs(windows - median[:, None]), axis=1)
    cleaned = signal.copy()
    inner = cleaned[half_width : len(signal) - half_width]
    np.copyto(inner, median, where=np.abs(inner - median) > threshold * spread)
    return cleaned


def k_means(points, k, iterations):
    centres, columns = points[:k].copy(), points.T.copy()
    for _ in range(iterations):
        labels = np.argmin(points @ (-2 * centres.T) + np.sum(centres**2, axis=1), axis=1)
        counts = np.bincount(labels, minlength=k)[:, None]
        sums = np.stack([np.bincount(labels, column, k) for column in columns], axis=1)
        np.divide(sums, counts, out=centres, where=counts > 0)
    return centres, labels


def pagerank(indptr, indices, damping, tolerance, most_sweeps):
    n, degree, indices = len(indptr) - 1, np.diff(indptr), indices.astype(np.intp)
    rank = np.full(n, 1 / n)
    for _ in range(most_sweeps):
        totals = np.add.reduceat((rank / degree)[indices], indptr[:-1])
        old, rank = rank, (1 - damping) / n + damping * totals
        if np.abs(rank - old).sum() < tolerance:
            break
    return rank


def breadth_first(indptr, indices, source):
    hops = np.full(len(indptr) - 1, -1)
    hops[source] = level = 0
    while len(frontier := np.flatnonzero(hops == level)):
        ends = indptr[frontier + 1]
        degree = ends - indptr[frontier]
        reached = indices[np.repeat(ends - degree.cumsum(), degree) + np.arange(degree.sum())]
        level += 1
        hops[reached[hops[reached] < 0]] = level
    return hops
