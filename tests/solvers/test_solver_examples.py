"""The solvers' examples run at a small size, get their answers and draw them."""

import re

import pytest

pytest.importorskip("sklearn")


pytestmark = pytest.mark.usefixtures("uncompiled")


def test_the_lasso_path_is_scikit_learns(example):
    text = example("lasso_path", "--weights", "3")
    assert "3 of 3 fits converged" in text
    assert float(re.search(r"at most (\S+)", text)[1]) < 1e-5


def test_the_matrix_is_completed(example):
    text = example("matrix_completion", "--size", "90")
    assert text.startswith("converged")
    assert float(re.search(r"error (\S+)%", text)[1]) < 5
