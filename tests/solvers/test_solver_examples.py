"""The solvers' examples run at a small size, get their answers and draw them."""

import importlib
import re
from pathlib import Path

import pytest

pytest.importorskip("matplotlib")
pytest.importorskip("sklearn")


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    def printed(name, *arguments):
        monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
        monkeypatch.setenv("LAZYTENSOR_BACKEND", "numpy")
        importlib.import_module(name).main([*arguments, "--out", str(tmp_path)])
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        return capsys.readouterr().out

    return printed


def test_the_lasso_path_is_scikit_learns(run):
    text = run("lasso_path", "--weights", "3")
    assert "3 of 3 fits converged" in text
    assert float(re.search(r"at most (\S+)", text)[1]) < 1e-5


def test_the_matrix_is_completed(run):
    text = run("matrix_completion", "--size", "90")
    assert text.startswith("converged")
    assert float(re.search(r"error (\S+)%", text)[1]) < 5
