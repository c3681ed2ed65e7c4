"""Compares a call of a compiled function with Python's own."""

import numpy as np


def same(got, want, tolerance=1e-9):
    if isinstance(want, dict):
        return got.keys() == want.keys() and all(same(got[k], want[k], tolerance) for k in want)
    if isinstance(want, (tuple, list)):
        return len(got) == len(want) and all(
            same(g, w, tolerance) for g, w in zip(got, want, strict=True)
        )
    if want is None or isinstance(want, str):
        return got == want
    if not isinstance(want, (np.ndarray, np.generic, bool, int, float, complex)):
        return callable(want) or same(vars(got), vars(want), tolerance)
    got, want = np.asarray(got), np.asarray(want)
    if got.shape != want.shape or got.dtype != want.dtype:
        return False
    if want.dtype.kind not in "fc":
        return np.array_equal(got, want)
    tolerance = max(tolerance, 1000 * np.finfo(want.dtype).eps)
    scale = np.abs(want[np.isfinite(want)]).max(initial=0)
    return np.allclose(got, want, rtol=tolerance, atol=tolerance * scale, equal_nan=True)
