"""DistributedArray against the NumPy array that it stands for."""

import copy
import pickle
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import lazytensor as lt
from codegen.backends import links
from lazytensor.dist import _job
from tests.dist.launch import on_ranks
from tests.dist.on_each_rank import gathered, split_at_random
from tests.helpers import assert_close, assert_same

RNG = np.random.default_rng(0)
A = RNG.normal(size=(7, 5))
Z = (A + 1j * RNG.normal(size=A.shape)).astype(np.complex64)

EXPRESSIONS = [
    lambda a, z: (2 * a - z / (1 + abs(a)) ** 2, -a, a > 0, 1j * z.real, A + a, A.T @ a),
    lambda a, z: (np.exp(z), np.add.reduce(a, axis=1), np.where(a > 0, a, 0.5), z.conj().T),
    lambda a, z: (a.sum(), a.max(axis=0), z.mean(1), a.argmin(), a.std(), a.astype("f4")),
    lambda a, z: (np.vdot(z, z), a[:, 1].dot(a[:, 2]), np.linalg.norm(a.ravel(), 1.5)),
    lambda a, z: (a[3, 2], a[-1], a[::-2, 1:], a[np.array([6, 0, 6])], a[..., None], z[2:2]),
    lambda a, z: (np.roll(a, 2, 0), np.concatenate([a, A]), a.reshape(5, 7), a.cumsum(0)),
    lambda a, z: (np.fft.fft(z), np.sort(a, axis=0), np.zeros_like(a), np.full_like(a, 2.5)),
    lambda a, z: (
        np.shape(a),
        np.ndim(z),
        len(a),
        a.size,
        a.nbytes,
        np.iscomplexobj(z),
        A[6, 0] in a,
    ),
]


def making(folder):
    rank, size = lt.dist.rank(), lt.dist.size()
    last_has_all = [0] * (size - 1) + [7]
    files = {"c": A, "f": np.asfortranarray(Z), "swapped": A.astype(">f8"), "none": A[:0]}
    for name, array in files.items():
        if rank == 0:
            np.save(folder / name, array)
        array = array.astype(array.dtype.newbyteorder("="))
        for axis in 0, -1:
            x = lt.dist.scatter(None if rank else array, axis)
            for each in x, lt.dist.load(folder / f"{name}.npy", axis):
                assert_same(each.local, np.array_split(array, size, axis)[rank])
                assert_same((each.gather(), each.local), (array, array[each.local_slice]))
    x = lt.dist.scatter(A, sizes=last_has_all)
    assert (x.shape, x.axis, x.sizes) == (A.shape, 0, tuple(last_has_all))
    for axis, sizes in (1, None), (0, None), (None, last_has_all[::-1]):
        moved = x.redistribute(axis, sizes)
        assert_same(moved.local, lt.dist.scatter(A, axis or 0, sizes=sizes).local)
    assert lt.dist.from_local(x.local).local is x.local

    limit, links.LONGEST_MESSAGE = links.LONGEST_MESSAGE, 11
    assert_same(lt.dist.scatter(Z, 1).gather(), Z)
    links.LONGEST_MESSAGE = limit


def no_rank_holds_the_whole_array(folder):
    whole = np.ones((600, 500))
    if lt.dist.rank() == 0:
        np.save(folder / "large", whole)
    lt.dist.allreduce(0)
    tracemalloc.start()
    x = lt.dist.load(folder / "large.npy")
    assert x.sum() == whole.size
    assert tracemalloc.get_traced_memory()[1] < 1.4 * whole.nbytes / lt.dist.size()
    tracemalloc.stop()
    assert np.zeros_like(x).sizes == x.sizes


def computing():
    rng = np.random.default_rng(1)
    for axes in (0, 0), (1, 0):
        a, z = (split_at_random(x, axis, rng) for x, axis in zip((A, Z), axes, strict=True))
        for expression in EXPRESSIONS:
            assert_close(gathered(expression(a, z)), expression(A, Z), double=1e-6)
    assert_close((z.norm(), a.norm(np.inf)), (np.linalg.norm(Z), np.linalg.norm(A, np.inf)))
    assert_close(float(lt.sum(lt.sin(a))), np.sin(A).sum())
    assert_close(lt.to_host(lt.sin(a)).gather(), np.sin(A))

    assert_same(lt.evaluate(lt.asarray(a, "f4")).gather(), A.astype("f4"))

    traces = lt.cache_info().traces
    assert_same([(a * 0.5)[k, 0] for k in range(7)], list(A[:, 0] * 0.5))
    assert lt.cache_info().traces - traces <= 2

    changed, expected = copy.copy(a), A.copy()
    block = changed.local
    for x, other in (changed, z), (expected, Z):
        x += other.real
        x[1:4] = 7
        x[5, 1] = -1
        np.multiply(x, A, out=x)
    assert_same((block, a.gather()), (expected[a.local_slice], A))


def compiling(backend):
    a = lt.dist.scatter(A)
    f = lt.jit(lambda x, v: (v @ v, x @ v, {"sum": (x * a).sum(0)}), backend=backend)
    plain, split, nest = f(a, A[0])
    assert type(plain) is type(nest["sum"]) is type(split.local) is np.ndarray
    assert_close((plain, split.gather(), nest["sum"]), (A[0] @ A[0], A @ A[0], (A * A).sum(0)))

    step = lt.jit(lambda x, y: lt.fori_loop(0, 2, lambda _, x: x + y, x), backend=backend, donate=0)
    assert_close(step(a.copy(), a).gather(), 3 * A)
    with pytest.raises(ValueError, match="donated array overlaps"):
        step(*[lt.dist.scatter(A[:1])] * 2)

    x, total = lt.tensor("x", A.shape, "f8"), lt.shared(0.0)
    symbolic = lt.function([x], 2 * x, {total: total + x.sum()}, backend=backend)
    assert_close((symbolic(a).gather(), symbolic(A), total.get()), (2 * A, 2 * A, 2 * A.sum()))

    if backend == "cuda-sim":
        there = lt.to_device(a, backend)
        split = f(there, A[0])[1]
        assert hasattr(split.local, "get")
        assert_close((split.gather(), lt.to_host(there).local), (A @ A[0], a.local))
        for x in lt.dist.from_local(there.local), lt.dist.scatter(lt.to_device(A, backend)):
            assert_same(x.local.get(), a.local)


def sub_communicators():
    world = lt.dist.scatter(A).comm
    for color in world.rank % 2, 0:  # the second may be given the first one's handle
        comm = world.Split(color, -world.rank)
        x = lt.dist.scatter(A + color, comm=comm)
        assert len(x.sizes) == comm.size
        assert_close(x.sum(), (A + color).sum())
        with pytest.raises(ValueError, match="share a communicator"):
            x + lt.dist.scatter(A)
        comm.Free()


def refusing(folder):
    x, last = lt.dist.scatter(A), lt.dist.size() - 1
    is_last = lt.dist.rank() == last
    cases = [
        (TypeError, "not a NoneType", lambda: lt.dist.scatter(None)),
        (TypeError, "float16 is not supported", lambda: lt.dist.scatter(A.astype("f2"))),
        (ValueError, "0-d", lambda: lt.dist.scatter(1.0)),
        (ValueError, "axis 2", lambda: lt.dist.scatter(A, 2)),
        (ValueError, "7 rows", lambda: lt.dist.scatter(A, sizes=[1] * (last + 1))),
        (TypeError, "distributed already", lambda: lt.dist.from_local(x)),
        (
            FileNotFoundError,
            "missing",
            lambda: lt.dist.load(folder / f"{'missing' if is_last else 'c'}.npy"),
        ),
        (ValueError, "not a whole .npy", lambda: lt.dist.load(__file__)),
        (TypeError, "gather", lambda: np.asarray(x)),
        (TypeError, "pickled", lambda: pickle.dumps(x)),
        (TypeError, "shared value", lambda: lt.shared(x)),
        (TypeError, "a = a \\+ x", lambda: np.add(A, x, out=A)),
        (TypeError, "copyto", lambda: np.copyto(x, 0)),
        (ValueError, "ambiguous", lambda: bool(x)),
        (IndexError, "out of", lambda: x[7]),
        (ValueError, "broadcast", lambda: x + A.T),
        (AttributeError, "local", lambda: setattr(x, "local", A)),
    ]
    for other in (A.T, A.astype("f4"), A[0], "text") if last else ():
        block = other if is_last else A
        cases.append(
            ((TypeError, ValueError), f"rank {last}", lambda x=block: lt.dist.from_local(x))
        )
    for kind, words, call in cases:
        with pytest.raises(kind, match=words):
            call()
    assert_same(x.gather(), A)


def arrays_behave_as_numpys(folder, backends):
    folder = Path(folder)
    making(folder)
    computing()
    no_rank_holds_the_whole_array(folder)
    for backend in backends:
        compiling(backend)
    sub_communicators()
    refusing(folder)


def run(ranks, folder, backends):
    settings = {"LAZYTENSOR_BACKEND": "numpy"}
    on_ranks(ranks, arrays_behave_as_numpys, str(folder), backends, env=settings)


def test_arrays_on_three_ranks(tmp_path):
    run(3, tmp_path, ["numpy"])


@pytest.mark.full
@pytest.mark.parametrize(("ranks", "backends"), [(1, ["numpy"]), (2, ["cpu", "cuda-sim"])])
def test_arrays(tmp_path, ranks, backends):
    run(ranks, tmp_path, backends)


def test_missing_mpi4py_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    monkeypatch.setattr(_job, "mpi", _job.mpi.__wrapped__)
    with pytest.raises(ImportError, match=r"(?s)needs mpi4py.*pip install"):
        lt.dist.scatter(A)
