"""Kernels are right whichever way their threads are laid over tall, wide, odd and tiny shapes."""

import pytest

import lazytensor as lt
from tests.helpers import assert_same, integers


def assert_right_in_both_orders(run, arguments, expected, simulator, monkeypatch):
    for reverse in False, True:
        monkeypatch.setattr(simulator, "reverse", reverse)
        assert_same(run(*arguments), expected)


@pytest.mark.parametrize(
    ("shape", "axes", "dtype"),
    [
        ((33, 65), (1, 0), "float32"),
        ((127, 32), (1, 0), "float64"),
        ((64, 96), (1, 0), "uint8"),
        ((3, 37, 41), (0, 2, 1), "int16"),
        ((35, 3, 34), (2, 1, 0), "float64"),
    ],
)
def test_a_transpose_is_tiled_at_odd_sizes(shape, axes, dtype, gpu, simulator, monkeypatch):
    a = integers(shape, dtype)
    b = integers(a.transpose(axes).shape, dtype, seed=1)
    run = lt.jit(lambda a, b: a.transpose(axes) * 3 + b, backend=gpu)
    assert "char scratch[" in run.explain(a, b).source
    assert_right_in_both_orders(run, (a, b), a.transpose(axes) * 3 + b, simulator, monkeypatch)


@pytest.mark.parametrize("shape", [(20_011, 3), (3, 20_011), (260, 516), (515, 67), (2, 2)])
def test_reductions_and_products_along_either_axis(shape, gpu, simulator, monkeypatch):
    def reduce(a, x, y):
        return a.sum(axis=0), a.max(axis=1), a.sum(), a @ x, y @ a

    arguments = [integers(each, "float32") for each in (shape, shape[1], shape[0])]
    run = lt.jit(reduce, backend=gpu)
    assert_right_in_both_orders(run, arguments, reduce(*arguments), simulator, monkeypatch)
