"""Splits arrays among the ranks of a job, and compares them whole."""

import numpy as np

import lazytensor as lt


def uneven(array, axis=0):
    """Of three ranks, the middle one has nothing."""
    n, rank = array.shape[axis], lt.dist.rank()
    bounds = {1: [0, n], 2: [0, n // 3, n], 3: [0, n // 3, n // 3, n]}[lt.dist.size()]
    return lt.dist.from_local(np.take(array, range(bounds[rank], bounds[rank + 1]), axis), axis)


def whole(array):
    return lt.to_host(array.gather() if isinstance(array, lt.dist.DistributedArray) else array)


def close(actual, expected, tolerance=1e-9):
    np.testing.assert_allclose(whole(actual), expected, tolerance, tolerance, strict=True)
