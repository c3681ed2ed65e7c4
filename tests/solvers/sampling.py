"""Keeps `make test` short: a solver takes about a second to compile."""

import pytest

from tests.conftest import BACKENDS

compiled_only_in_full = pytest.mark.parametrize(
    "backend",
    [pytest.param(name, marks=() if name == "numpy" else pytest.mark.full) for name in BACKENDS],
)
