"""A job never hangs: ranks that disagree all raise, and one that fails or leaves ends the job."""

import sys

import numpy as np
import pytest
import threadpoolctl
from scipy import special

import lazytensor as lt
from codegen.backends import launcher
from codegen.backends.cpu import machine
from tests.dist.launch import launch, on_ranks
from tests.helpers import assert_same


def disagreements_raise_on_every_rank(backends):
    last = lt.dist.size() - 1
    odd = int(lt.dist.rank() == last)
    x, large = lt.dist.scatter(np.arange(6.0)), np.arange(20_000.0)
    changed = large.copy()
    changed[12_345] += odd

    def jit(function):
        return lt.jit(function, backend="numpy")

    def loop(count):
        return jit(lambda x: lt.fori_loop(0, count, lambda _, x: x / x.sum(), x))

    def called(function, *args):
        return jit(lambda x: lt.callback(function, x, x, *args))(x)

    scaled = jit(lambda x, plain: x * lt.sum(plain))
    per_rank = jit(lambda n: lt.fori_loop(0, n, lambda _, s: lt.dist.allreduce(s), 1.0))
    cases = [
        ("float64.3", lambda: lt.dist.allreduce(np.ones(2 + odd))),
        ("float32", lambda: lt.dist.allgather(np.ones(2, "f4" if odd else "f8"))),
        ("'max'", lambda: lt.dist.allreduce(1, "max" if odd else "sum")),
        ("calls broadcast", lambda: (lt.dist.broadcast if odd else lt.dist.allreduce)(1.0)),
        ("gathers", lambda: x.gather() if odd else scaled(x, 1.0)),
        ("calls scatter", lambda: lt.dist.scatter([1]) if odd else x.gather()),
        ("another program", lambda: jit(lt.max if odd else lt.min)(x)),
        ("another program", lambda: loop(2 + odd)(x)),
        ("another program", lambda: (np.fft.ifft if odd else np.fft.fft)(x * 1j)),
        ("another program", lambda: np.fft.fft(x, norm="ortho" if odd else None)),
        ("another program", lambda: (special.j0 if odd else special.j1)(x)),
        ("another program", lambda: np.linalg.eigvalsh(np.outer(x, x), "LU"[odd])),
        ("another program", lambda: called(np.sin if odd else np.cos)),
        ("another program", lambda: called((lambda v: v + 1) if odd else (lambda v: v - 1))),
        ("another program", lambda: called(np.roll, odd)),
        *(
            ("not the same", lambda n=n: scaled(x, (1 - 2 * odd) * large[1:n]))
            for n in (10_001, 10_011)
        ),
        ("float64.3", lambda: scaled(x, np.ones(2 + odd))),
        ("input 2 .* not the same", lambda: scaled(x, float(odd))),
        ("not the same", lambda: scaled(x, changed)),
        ("not the same", lambda: scaled(x, np.roll(large, odd))),
        ("not the same", lambda: scaled(x, lt.to_device(changed, "cuda-sim"))),
        ("not the same", lambda: jit(lambda x: x * changed[12_340:12_346])(x)),
        ("calls allreduce", lambda: per_rank(1 + odd) + (odd or lt.dist.allgather(0))),
    ]
    for words, call in cases:
        with pytest.raises((RuntimeError, ValueError), match=words) as caught:
            call()
        assert f"rank {last}" in str(caught.value)
        assert "test_failures.py" in str(caught.value)

    indices = lt.dist.from_local(np.array([0, 9 * odd]))
    for backend in backends:
        place = f"On rank {last}" if odd else "On another rank"
        with pytest.raises(IndexError, match=place):
            lt.jit(lambda table, i: table[i].sum(), backend=backend)(np.ones(3), indices)
    assert_same(scaled(x, large).gather(), np.arange(6.0) * large.sum())
    jit(lambda x: [lt.debug_print("rank {}", odd), x + 1][1])(x)  # a report may differ

    share = max(machine.usable_cores() // (last + 1), 1)
    assert machine.thread_limit() == share
    assert {pool["num_threads"] for pool in threadpoolctl.threadpool_info()} == {share}


@pytest.mark.parametrize(
    ("ranks", "backends"),
    [(2, ["numpy"]), pytest.param(3, ["cpu", "cuda-sim"], marks=pytest.mark.full)],
)
def test_disagreements_raise_on_every_rank(ranks, backends):
    unset = {f"{name}_NUM_THREADS": "" for name in ("LAZYTENSOR", "OMP", "OPENBLAS")}
    settings = unset | {"LAZYTENSOR_BACKEND": "numpy"}
    on_ranks(ranks, disagreements_raise_on_every_rank, backends, env=settings)


def rank_one_fails(how):
    from mpi4py import MPI

    fails = lt.dist.rank() == 1
    if how == "raises first" and fails:
        raise KeyError("at once")
    comm = MPI.COMM_WORLD.Dup() if how == "exits a second communicator" else None
    x = lt.dist.scatter(np.arange(6.0), comm=comm)

    def step(_, x):
        lt.callback(lambda: 1 / (how != "raises in a call" or not fails), None)
        return x / x.sum()

    if how.startswith("exits") and fails:
        sys.exit(0)
    if how == "finalizes" and fails:
        MPI.Finalize()
        return
    if how == "indexes":
        lt.asarray(np.ones(3))[lt.dist.from_local(np.array([5 * fails]))].sum().item()
    try:
        lt.jit(lambda x: lt.fori_loop(0, 3, step, x))(x)
    except ZeroDivisionError:
        print("SURVIVED")  # which would leave the others waiting
    print("SURVIVED")


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    ("how", "words"),
    [
        ("exits", "rank 1 is exiting while rank 0 runs a"),
        ("raises first", "rank 1 stopped with KeyError"),
        *(
            pytest.param(*case, marks=pytest.mark.full)
            for case in [
                ("raises in a call", "rank 1 raised ZeroDivisionError"),
                ("exits a second communicator", "rank 1 is exiting"),
                ("finalizes", "rank 1 is exiting"),
                ("indexes", "IndexError: On rank 1"),
            ]
        ),
    ],
)
def test_one_rank_ends_the_job(how, words):
    job = launch(2, rank_one_fails, how, timeout=60, env={"LAZYTENSOR_BACKEND": "numpy"})
    assert job.returncode != 0
    assert words in job.stdout
    assert "SURVIVED" not in job.stdout


def compile_at_once():
    from mpi4py import MPI

    lt.dist.allreduce(0)
    assert_same(lt.jit(lambda x: 2 * x + 1, backend="cpu")(np.ones(5)), np.full(5, 3.0))
    MPI.Finalize()


@pytest.mark.full
def test_ranks_compile_one_program_at_once_into_one_cache(tmp_path):
    assert on_ranks(3, compile_at_once, env={"LAZYTENSOR_CACHE_DIR": str(tmp_path)}) == ""
    assert {file.suffix for file in tmp_path.iterdir()} == {".so", ".sha256"}


@pytest.mark.parametrize(
    ("variables", "allowed", "sharers", "threads"),
    [
        ({}, 64, 1, 64),
        ({"MPI_LOCALRANKID": "1", "MPI_LOCALNRANKS": "4"}, 64, 1, 16),
        ({"MPI_LOCALRANKID": "1", "MPI_LOCALNRANKS": "4"}, 16, 1, 16),  # bound by the launcher
        ({"MPI_LOCALRANKID": "1", "MPI_LOCALNRANKS": "4"}, 8, 4, 2),  # all given the same eight
        ({"OMPI_COMM_WORLD_LOCAL_RANK": "0", "OMPI_COMM_WORLD_LOCAL_SIZE": "99"}, 64, 99, 1),
        (
            {"SLURM_LOCALID": "0", "SLURM_NODEID": "2", "SLURM_STEP_TASKS_PER_NODE": "4(x2),2"},
            64,
            1,
            32,
        ),
        ({"MPI_LOCALRANKID": "0", "MPI_LOCALNRANKS": "0"}, 64, 1, 64),
        ({"OMP_NUM_THREADS": "4,2"}, 64, 1, 4),
        ({"OMP_NUM_THREADS": "128"}, 64, 1, 64),
        ({"OMP_NUM_THREADS": "0"}, 64, 1, 64),
        ({"OMP_NUM_THREADS": "1", "LAZYTENSOR_NUM_THREADS": "8"}, 64, 1, 8),
        ({"SLURM_CPUS_PER_TASK": "6"}, 64, 1, 6),
    ],
)
def test_ranks_on_one_host_divide_its_cores(monkeypatch, variables, allowed, sharers, threads):
    monkeypatch.setattr(launcher.os, "environ", variables)
    monkeypatch.setattr(machine.os, "cpu_count", lambda: 64)
    monkeypatch.setattr(machine, "_read", lambda path: "")
    monkeypatch.setattr(machine, "allowed_cores", lambda: set(range(allowed)))
    monkeypatch.setattr(machine, "_sharers", sharers)
    assert machine.thread_limit() == threads
