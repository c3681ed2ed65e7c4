"""Products are taken in NumPy's order, since a part may overflow where the whole does not."""

import numpy as np
import pytest

from tests.helpers import assert_close, assert_like_numpy


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((1000,), None, "f8"),
        ((3, 12), 1, "f8"),
        ((3, 2, 40), (0, 2), "f4"),
        ((18, 70), 0, "f8"),
        ((2, 20), 1, "c16"),
    ],
)
def test_factors_that_cancel(backend, shape, axis, dtype):
    large = np.finfo(dtype).max ** 0.6
    turns = np.indices(shape)[0 if axis == 0 else -1] % 2
    x = np.where(turns, large, 1 / large) * np.random.default_rng(0).uniform(0.9, 1.1, shape)
    product = lambda xp, x: xp.prod(x, axis)  # noqa: E731
    assert_like_numpy(backend, product, x.astype(dtype), compare=assert_close)
