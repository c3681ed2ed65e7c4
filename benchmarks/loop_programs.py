"""Programs of Python loops over scalars, rows and slices, and their seeded inputs.

They check that ordinary code is fast, so do not reword them to suit the compiler. A loop that
ends in `# prange` is shared among threads in Numba's parallel form.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


def lennard_jones(position, velocity, box, cutoff, dt, steps):
    """Molecular dynamics over all pairs in a periodic box, by leapfrog."""
    n = len(position)
    for _ in range(steps):
        for i in range(n):  # prange
            fx = fy = fz = 0.0
            for j in range(n):
                if j == i:
                    continue
                dx = position[i, 0] - position[j, 0]
                dy = position[i, 1] - position[j, 1]
                dz = position[i, 2] - position[j, 2]
                dx -= box * math.floor(dx / box + 0.5)
                dy -= box * math.floor(dy / box + 0.5)
                dz -= box * math.floor(dz / box + 0.5)
                r2 = dx * dx + dy * dy + dz * dz
                if r2 < cutoff * cutoff:
                    inverse6 = 1 / r2**3
                    f = 24 * inverse6 * (2 * inverse6 - 1) / r2
                    fx += f * dx
                    fy += f * dy
                    fz += f * dz
            velocity[i, 0] += dt * fx
            velocity[i, 1] += dt * fy
            velocity[i, 2] += dt * fz
        position += dt * velocity
    return position, velocity


def particle_in_cell(x, v, length, cells, dt, steps):
    """Electrons in a periodic line of fixed ions, with linear weights."""
    n, dx = len(x), length / cells
    field = np.zeros(cells)
    for _ in range(steps):
        density = np.zeros(cells)
        for p in range(n):
            cell = int(x[p] / dx)
            share = x[p] / dx - cell
            density[cell % cells] += 1 - share
            density[(cell + 1) % cells] += share
        charge = 1 - density * cells / n
        field[0] = 0.0
        for c in range(1, cells):
            field[c] = field[c - 1] + 0.5 * dx * (charge[c - 1] + charge[c])
        field -= field.mean()
        for p in range(n):  # prange
            left = int(x[p] / dx)
            w = x[p] / dx - left
            v[p] -= dt * ((1 - w) * field[left % cells] + w * field[(left + 1) % cells])
            x[p] += dt * v[p]
            if x[p] < 0:
                x[p] += length
            elif x[p] >= length:
                x[p] -= length
    return x, v, field


def bilateral(image, radius, sigma_space, sigma_value):
    """Smoothing that keeps edges."""
    height, width = image.shape
    out = np.empty_like(image)
    for i in range(height):  # prange
        for j in range(width):
            total = weights = 0.0
            for y in range(max(i - radius, 0), min(i + radius + 1, height)):
                for x in range(max(j - radius, 0), min(j + radius + 1, width)):
                    space = ((y - i) ** 2 + (x - j) ** 2) / (2 * sigma_space**2)
                    value = (image[y, x] - image[i, j]) ** 2 / (2 * sigma_value**2)
                    weight = math.exp(-space - value)
                    total += weight * image[y, x]
                    weights += weight
            out[i, j] = total / weights
    return out


def local_wiener(image, radius, noise):
    """Each pixel moves to its window's mean, as far as noise explains the window's variance."""
    height, width = image.shape
    out = np.empty_like(image)
    for i in range(height):  # prange
        top, bottom = max(i - radius, 0), min(i + radius + 1, height)
        for j in range(width):
            window = image[top:bottom, max(j - radius, 0) : min(j + radius + 1, width)]
            mean, variance = window.mean(), window.var()
            if variance > noise:
                out[i, j] = mean + (1 - noise / variance) * (image[i, j] - mean)
            else:
                out[i, j] = mean
    return out


def smith_waterman(query, database, match, mismatch, gap):
    """The score of the best local alignment of the query with each sequence."""
    count, length = database.shape
    scores = np.zeros(count, np.int64)
    for s in range(count):  # prange
        target = database[s]
        table = np.zeros((len(query) + 1, length + 1), np.int64)
        best = 0
        for i in range(1, len(query) + 1):
            for j in range(1, length + 1):
                pair = match if query[i - 1] == target[j - 1] else mismatch
                table[i, j] = max(
                    0, table[i - 1, j - 1] + pair, table[i - 1, j] - gap, table[i, j - 1] - gap
                )
                if table[i, j] > best:
                    best = table[i, j]
        scores[s] = best
    return scores


def kalman_smoother(series, drift, noise):
    """A random walk behind each noisy row, filtered forwards and smoothed backwards."""
    count, length = series.shape
    level = np.empty((count, length))
    for s in range(count):  # prange
        variance = np.empty(length)
        mean, p = 0.0, 100.0
        for t in range(length):
            p += drift
            if not math.isnan(series[s, t]):
                gain = p / (p + noise)
                mean += gain * (series[s, t] - mean)
                p *= 1 - gain
            level[s, t] = mean
            variance[t] = p
        for t in range(length - 2, -1, -1):
            level[s, t] += variance[t] / (variance[t] + drift) * (level[s, t + 1] - level[s, t])
    return level


def hampel(signal, half_width, threshold):
    """Replaces outliers by the median of their window."""
    cleaned = signal.copy()
    for t in range(half_width, len(signal) - half_width):  # prange
        window = signal[t - half_width : t + half_width + 1]
        median = np.median(window)
        spread = 1.4826 * np.median(np.abs(window - median))
        if abs(signal[t] - median) > threshold * spread:
            cleaned[t] = median
    return cleaned


def k_means(points, k, iterations):
    """Lloyd's algorithm, from the first k points."""
    n, dimensions = points.shape
    centres = points[:k].copy()
    labels = np.zeros(n, np.int64)
    for _ in range(iterations):
        for i in range(n):  # prange
            nearest = math.inf
            for c in range(k):
                distance = 0.0
                for d in range(dimensions):
                    distance += (points[i, d] - centres[c, d]) ** 2
                if distance < nearest:
                    nearest = distance
                    labels[i] = c
        sums, counts = np.zeros((k, dimensions)), np.zeros(k)
        for i in range(n):
            sums[labels[i]] += points[i]
            counts[labels[i]] += 1
        for c in range(k):
            if counts[c] > 0:
                centres[c] = sums[c] / counts[c]
    return centres, labels


def pagerank(indptr, indices, damping, tolerance, most_sweeps):
    """On an undirected graph with no lone vertex."""
    n = len(indptr) - 1
    degree = indptr[1:] - indptr[:-1]
    rank = np.full(n, 1 / n)
    for _ in range(most_sweeps):
        share = rank / degree
        change = 0.0
        for i in range(n):  # prange
            total = 0.0
            for edge in range(indptr[i], indptr[i + 1]):
                total += share[indices[edge]]
            new = (1 - damping) / n + damping * total
            change += abs(new - rank[i])
            rank[i] = new
        if change < tolerance:
            break
    return rank


def breadth_first(indptr, indices, source):
    """Each vertex's number of hops from the source, or -1, with one sweep for each level."""
    n = len(indptr) - 1
    hops = np.full(n, -1)
    hops[source] = 0
    level, frontier = 0, 1
    while frontier > 0:
        frontier = 0
        # Threads that race for a neighbour store the same level.
        for i in range(n):  # prange
            if hops[i] == level:
                frontier += 1
                for neighbour in indices[indptr[i] : indptr[i + 1]]:
                    if hops[neighbour] < 0:
                        hops[neighbour] = level + 1
        level += 1
    return hops


def _liquid(rng, side, steps):
    lattice = np.indices((side,) * 3).reshape(3, -1).T.copy()
    position = 1.15 * lattice + rng.uniform(-0.05, 0.05, lattice.shape)
    return position, rng.normal(size=lattice.shape), 1.15 * side, min(2.5, side / 2), 0.004, steps


def _two_streams(rng, n, cells, steps):
    v = rng.choice([-3.0, 3.0], n) + rng.normal(size=n)
    return rng.uniform(0, 50, n), v, 50.0, cells, 0.2, steps


def _tiles(rng, height, width):
    y, x = np.indices((height, width))
    return (3 * y // height + 4 * x // width) % 2 + rng.normal(0, 0.1, (height, width))


def _photograph(rng, height, width, radius):
    return _tiles(rng, height, width), radius, 2.0, 0.2


def _micrograph(rng, height, width, radius):
    return _tiles(rng, height, width), radius, 0.01


def _sequences(rng, count, query, length):
    return (
        rng.integers(0, 4, query, np.uint8),
        rng.integers(0, 4, (count, length), np.uint8),
        2,
        -3,
        4,
    )


def _walks_with_gaps(rng, *shape):
    series = rng.normal(0, 0.1, shape).cumsum(axis=1) + rng.normal(0, 0.5, shape)
    series[rng.random(shape) < 0.1] = np.nan
    return series, 0.01, 0.25


def _spiky_wave(rng, length, half_width):
    signal = np.sin(np.arange(length) / 50) + rng.normal(0, 0.1, length)
    signal[rng.integers(0, length, 2 + length // 50)] += 5
    return signal, half_width, 3.0


def _blobs(rng, n, dimensions, k, iterations):
    centres = rng.normal(0, 2, (k, dimensions))
    return centres[rng.integers(0, k, n)] + rng.normal(size=(n, dimensions)), k, iterations


def _graph(rng, n, links):
    """Every vertex links to a few others, and the first vertices are hubs."""
    a, b = np.repeat(np.arange(n), links), (n * rng.random(n * links) ** 2).astype(np.int64)
    rows, columns = np.divmod(np.sort(np.concatenate([a * n + b, b * n + a])), n)
    return np.searchsorted(rows, np.arange(n + 1)), columns.astype(np.int32)


def _web(rng, n, links, most_sweeps):
    return *_graph(rng, n, links), 0.85, 1e-6, most_sweeps


def _network(rng, n, links):
    return *_graph(rng, n, links), n - 1


class Program(NamedTuple):
    function: Callable  # may overwrite its arguments
    inputs: Callable[..., tuple]  # of a generator and one of the sizes
    full: tuple[int, ...]
    small: tuple[int, ...]  # a loop over windows stays too long to unroll, as at full size

    def arguments(self, is_full: bool) -> tuple:
        return self.inputs(np.random.default_rng(0), *(self.full if is_full else self.small))


PROGRAMS = {
    program.function.__name__: program
    for program in [
        Program(lennard_jones, _liquid, (10, 6), (3, 2)),
        Program(particle_in_cell, _two_streams, (200_000, 256, 15), (30, 8, 3)),
        Program(bilateral, _photograph, (300, 400, 3), (6, 7, 2)),
        Program(local_wiener, _micrograph, (480, 640, 3), (4, 66, 1)),
        Program(smith_waterman, _sequences, (200, 200, 400), (3, 7, 9)),
        Program(kalman_smoother, _walks_with_gaps, (500, 5000), (3, 15)),
        Program(hampel, _spiky_wave, (50_000, 7), (90, 2)),
        Program(k_means, _blobs, (30_000, 8, 16, 10), (20, 2, 3, 3)),
        Program(pagerank, _web, (100_000, 5, 100), (12, 2, 4)),
        Program(breadth_first, _network, (500_000, 4), (16, 1)),
    ]
}
