"""Explicit messages, on arrays and inside compiled loops."""

import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import lazytensor as lt
from codegen.backends import links, registry
from tests.dist.launch import on_ranks
from tests.dist.on_each_rank import kinds_per_iteration
from tests.helpers import assert_same


def nest_of(rank):
    """Whole numbers, so that sums are exact. The odd sizes misalign what is packed after them."""
    rng = np.random.default_rng(rank)
    shapes = {"i1": (3,), "f4": (2, 3), "?": (5,), "f8": (), "u8": (1,), "i4": (0, 2), "c8": (3,)}
    nest = [np.asarray(rng.integers(0, 3, shape), dtype) for dtype, shape in shapes.items()]
    nest[1] = nest[1].T
    nest[1][0] = np.nan if rank == 1 else -np.inf
    nest[4] += np.uint64(2**63 * (rank == 0))
    nest[6] *= 1 - 2j
    return nest


def every_collective(nest):
    return [
        lt.dist.allreduce(nest),
        lt.dist.allreduce(nest[:-1], "max"),
        lt.dist.allreduce(nest[:-1], "min"),
        lt.dist.allgather(nest),
        lt.dist.broadcast(nest, lt.dist.size() - 1),
        lt.dist.exchange(nest[:2], nest[2:]),
        lt.dist.exchange(nest, nest[::-1], periodic=True),
        lt.dist.exchange([], nest[3]),
    ]


def expected(rank, size):
    nests = [nest_of(k) for k in range(size)]
    stacks = [np.stack(each) for each in zip(*nests, strict=True)]

    def of(k):
        return nests[k] if 0 <= k < size else list(map(np.zeros_like, nests[0]))

    return [
        [x.sum(0, None if x.dtype == bool else x.dtype) for x in stacks],
        [x.max(0) for x in stacks[:-1]],
        [x.min(0) for x in stacks[:-1]],
        stacks,
        nests[-1],
        (of(rank - 1)[2:], of(rank + 1)[:2]),
        (of((rank - 1) % size)[::-1], of((rank + 1) % size)),
        (of(rank - 1)[3], []),
    ]


def smooth(xp, u, neighbours, total):
    before, after = neighbours(u[:1], u[-1:])
    padded = xp.concatenate([before, u, after])
    return padded[:-2] + padded[2:] - total(u.sum())


def collectives_agree_with_numpy(backends):
    rank, size = lt.dist.rank(), lt.dist.size()
    nest, wanted = nest_of(rank), expected(rank, size)
    assert_same(every_collective(nest), wanted)
    assert lt.dist.allreduce({"a": rank, "b": True}) == {"a": sum(range(size)), "b": size}

    def relax(u):
        return lt.fori_loop(
            0, 3, lambda _, u: smooth(lt, u, lt.dist.exchange, lt.dist.allreduce), u
        )

    whole = np.arange(size * (size + 1) / 2)
    own = slice(rank * (rank + 1) // 2, (rank + 1) * (rank + 2) // 2)
    start = whole[own].copy()
    for _ in range(3):
        whole = smooth(np, whole, lambda *_: ([0], [0]), lambda x: x)
    for backend in backends:
        both = lt.jit(lambda nest, u: (every_collective(nest), relax(u)), backend=backend)
        assert_same(both(nest, start), (wanted, whole[own]))
        assert kinds_per_iteration(both.explain(nest, start)) == ["allreduce", "exchange"]

    floats = lt.jit(lt.dist.allreduce, backend="numpy").explain([nest[1], nest[3], nest[6]])
    assert (floats.messages_per_iteration, floats.message_bytes_per_iteration) == (1, 13 * 8)

    on_device = every_collective(lt.to_device(nest, "cuda-sim"))
    assert hasattr(on_device[0][0], "get")
    assert_same(lt.to_host(on_device), wanted)
    assert len(registry.open_device("cuda-sim").nccl_calls) == 4

    unsigned_order_needs_no_help_from_mpi()
    links.LONGEST_MESSAGE = 3
    assert_same(every_collective(nest), wanted)
    devices_without_nccl_stage_through_the_host()
    bad_input_is_refused()


def unsigned_order_needs_no_help_from_mpi():
    world = lt.dist.scatter([0]).comm

    def as_signed(own, total, op):  # as in some releases of Open MPI and MPICH
        world.Allreduce(own.view("i8"), total.view("i8"), op)

    link = links.HostLink(SimpleNamespace(Allreduce=as_signed))
    every = np.array([[2**63 + 5, 1], [3, 2**64 - 1], [0, 7]], "u8")[: world.size]
    for fold in "max", "min":
        link.allreduce(every[world.rank], found := np.empty(2, "u8"), fold)
        assert_same(found, getattr(every, fold)(0))


def devices_without_nccl_stage_through_the_host():
    comm, device = lt.dist.scatter([0]).comm.Dup(), registry.open_device("cuda-sim")
    device.has_nccl, calls = False, device.nccl_calls.total()
    x = lt.to_device(np.array([1j + comm.rank]), "cuda-sim")
    with warnings.catch_warnings(record=True, action="always") as caught:
        results = [
            f(x, comm=comm) for f in (lt.dist.allreduce, lt.dist.allgather, lt.dist.broadcast)
        ]
        results += lt.dist.exchange(x, x, periodic=True, comm=comm)
    every = 1j + np.arange(comm.size)[:, None]
    neighbours = every[comm.rank - 1], every[(comm.rank + 1) % comm.size]
    assert_same(lt.to_host(results), [every.sum(0), every, every[0], *neighbours])
    assert len(caught) == (comm.rank == 0 and comm.size > 1)
    assert all("through the host" in str(each.message) for each in caught)
    assert device.nccl_calls.total() == calls


def bad_input_is_refused():
    x = lt.dist.scatter(np.ones(4))
    for kind, words, call in [
        (ValueError, "op is 'mean'", lambda: lt.dist.allreduce(1, "mean")),
        (TypeError, "no max", lambda: lt.dist.allreduce(1j, "max")),
        (TypeError, "not a object", lambda: lt.dist.allgather(object())),
        (ValueError, "root is 9", lambda: lt.dist.broadcast(1, 9)),
        (TypeError, "intracommunicator, not a str", lambda: lt.dist.allreduce(1, comm="world")),
        (TypeError, "not a DistributedArray", lambda: lt.dist.allreduce(x)),
        (TypeError, "for per-rank code", lambda: lt.jit(lt.dist.allreduce)(x)),
    ]:
        with pytest.raises(kind, match=words):
            call()


def test_collectives_on_two_ranks():
    on_ranks(2, collectives_agree_with_numpy, ["numpy"])


@pytest.mark.full
@pytest.mark.parametrize(("ranks", "backends"), [(1, ["numpy"]), (3, ["cpu", "cuda-sim"])])
def test_collectives(ranks, backends):
    on_ranks(ranks, collectives_agree_with_numpy, backends)
