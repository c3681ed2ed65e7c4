"""Data-parallel `fit` follows the same algorithms in NumPy."""

import contextlib
from unittest import mock

import numpy as np
import pytest

import lazytensor as lt
from codegen.backends.links import HostLink
from tests.dist.algorithms.parts import close, uneven

RATE = 0.1


def part(rank, rows):
    rng = np.random.default_rng(rank)
    return rng.normal(size=(rows, 3)), rng.normal(size=rows)


def loss(params, x, y):
    return lt.mean((x @ params["w"] + params["b"] - y) ** 2) / 2


def descended(theta, x, y):
    design = np.c_[x, np.ones(len(x))]
    residual = design @ theta - y
    return theta - RATE * design.T @ residual / len(x), np.mean(residual**2) / 2


def fitted(data, optimizer=None, start=None, **options):
    from mpi4py import MPI

    # Only rank 0's count.
    start = start or {"w": np.full(3, 1.0 + lt.dist.rank()), "b": np.ones(())}
    optimizer = optimizer or lt.optim.SGD(RATE)
    return lt.optim.fit(loss, start, data, optimizer, comm=MPI.COMM_WORLD, **options)


def vector(result):
    return np.r_[result.params["w"], result.params["b"]]


def follows_local_sgd():
    parts = [part(k, 4 + 3 * k) for k in range(lt.dist.size())]
    weights = np.array([len(x) for x, _ in parts]) / sum(len(x) for x, _ in parts)
    thetas, losses = [np.ones(4)] * len(parts), []
    for step in range(1, 8):
        thetas, values = zip(*(descended(t, *p) for t, p in zip(thetas, parts, strict=True)))  # noqa: B905
        losses.append(weights @ values)
        if step % 3 == 0:
            thetas = [weights @ thetas] * len(parts)
    own = parts[lt.dist.rank()]
    result = fitted(own, epochs=7, average_every=3)
    close(vector(result), weights @ thetas)
    close(result.history["loss"], np.array(losses))
    earlier = fitted(own, epochs=4, average_every=3)
    rest = fitted(own, None, earlier.params, epochs=3, average_every=3, state=earlier.state)
    assert (vector(rest) == vector(result)).all()
    anew = fitted(own, lt.optim.SGD(0.0), epochs=1, average_every=3, state=earlier.state)
    close(vector(anew), np.ones(4))


def matches_one_large_batch():
    parts = [part(k, 5) for k in range(lt.dist.size())]
    theta = np.ones(4)
    for _ in range(5):
        theta, _ = descended(theta, *map(np.concatenate, zip(*parts, strict=True)))
    close(vector(fitted(parts[lt.dist.rank()], epochs=5)), theta)


def averages_gradients():
    """Adam is not linear, so this holds for averaged gradients only."""
    parts, adam = [part(k, 4 + k) for k in range(lt.dist.size())], lt.optim.Adam(RATE)
    result = fitted(parts[lt.dist.rank()], adam, epochs=5, average="gradients")
    rows = tuple(map(np.concatenate, zip(*parts, strict=True)))
    start = {"w": np.ones(3), "b": np.ones(())}
    expected = lt.optim.fit(loss, start, rows, adam, epochs=5, backend="numpy")
    close(vector(result), vector(expected))
    close(result.history["loss"], expected.history["loss"])


def weighs_ranks_by_their_rows():
    """Each rank's rows are one number, so however they are batched the fit is the weighted mean."""
    from mpi4py import MPI

    def misfit(w, y):
        return lt.mean((w - y) ** 2) / 2

    ranks = np.arange(lt.dist.size())
    modes = [{}, {"average_every": 5}, {"average": "gradients"}]
    for few, batch_size in (1, None), (2, 4), (0, None), (0, 4):
        rows = np.where(ranks, few, 11)
        data = (np.full(rows[lt.dist.rank()], 1.0 + lt.dist.rank()),)
        for mode in modes:
            options = {"epochs": 61, "batch_size": batch_size, "comm": MPI.COMM_WORLD, **mode}
            result = lt.optim.fit(misfit, np.zeros(()), data, lt.optim.SGD(0.5), **options)
            close(result.params, np.average(1.0 + ranks, weights=rows))


@contextlib.contextmanager
def counted_averages():
    sizes, send = [], HostLink.allreduce

    def counting(link, values, *args):
        if values.dtype.kind == "f":  # the driver's agreements are integers
            sizes.append(values.size)
        return send(link, values, *args)

    with mock.patch.object(HostLink, "allreduce", counting):
        yield sizes


def takes_equally_many_steps():
    data, counts = part(lt.dist.rank(), 5 if lt.dist.rank() else 31), []
    for period in 1, 8:
        with counted_averages() as sizes:
            result = fitted(data, epochs=2, batch_size=2, average_every=period)
        assert result.state.carry.optimizer.steps == 32
        assert np.ptp(lt.dist.allgather(vector(result)), axis=0).max() == 0
        counts.append(len(sizes))
    assert counts == [32, 4]


def diverges_together():
    x, y = part(lt.dist.rank(), 4)
    y[0] = np.nan if lt.dist.rank() == lt.dist.size() - 1 else 0
    warns = pytest.warns(match="diverged") if lt.dist.rank() == 0 else contextlib.nullcontext()
    with warns:
        result = fitted((x, y), epochs=5, average_every=3)
    assert (result.status, result.iterations) == ("diverged", 1)
    close(vector(result), np.ones(4))


def refuses_what_cannot_work():
    data = part(0, 6)
    with pytest.raises(TypeError, match=r"\.local"):
        fitted(tuple(map(uneven, data)), epochs=1)
    with pytest.raises(ValueError, match="at every step"):
        fitted(data, epochs=1, average="gradients", average_every=2)
    with pytest.raises(ValueError, match="no ranks"):
        lt.optim.fit(loss, 1.0, data, lt.optim.SGD(RATE), epochs=1, average_every=2)
    if lt.dist.size() > 1:
        with pytest.raises(ValueError, match="Rank 1 trains with"):
            fitted(data, epochs=1 + lt.dist.rank())
        with pytest.raises(ValueError, match="Rank 1 trains with"):
            fitted(data, lt.optim.SGD(1 + lt.dist.rank()), epochs=1, average="gradients")
