"""Ranks wait for one that is working, however long, and never for one that cannot come."""

import textwrap

import pytest

from tests.dist.launch import launch

PRELUDE = """
import sys, threading, time
import numpy as np
import lazytensor as lt
from mpi4py import MPI
world = MPI.COMM_WORLD
rank = world.rank

def total(comm=None):
    return lt.dist.allreduce(1, comm=comm)

def hurry():
    lt.dist._waiting.BEAT = 0.05
"""
full = pytest.mark.full


@pytest.fixture
def job(tmp_path):
    def run(ranks, source, prelude=PRELUDE):
        (script := tmp_path / "job.py").write_text(prelude + textwrap.dedent(source))
        return launch(ranks, script, timeout=60, env={"LAZYTENSOR_BACKEND": "numpy"})

    return run


def assert_ended(job, words):
    assert job.returncode != 0 and words in job.stdout, job.stdout


def assert_passed(job):
    assert (job.returncode, job.stdout) == (0, "")


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    ("first", "leaving", "comm", "words"),
    [
        ("", "raise FileNotFoundError('part1.npy')", "world", "stopped with FileNotFoundError"),
        ("", "sys.exit(0)", "world", "is exiting while rank 0 makes its first call"),
        *(
            pytest.param(*case, marks=full)
            for case in [
                ("", "sys.exit('no data')", "world", "is exiting"),
                ("", "pass", "world", "is exiting"),
                ("", "pass", "other", "is exiting"),
                ("", "MPI.Finalize()", "world", "is exiting"),
                ("total()", "pass", "other", "is exiting"),
                ("total(other)", "pass", "world", "is exiting"),
                ("total()", "pass", "world", "is exiting while rank 0 calls allreduce"),
                ("total(other)", "other.Free()", "other", "has freed the communicator"),
            ]
        ),
    ],
)
def test_a_rank_that_leaves_ends_the_job(job, first, leaving, comm, words):
    source = f"""
        hurry()
        other = world.Dup()
        {first}
        if rank == 1:
            {leaving}
        else:
            total({comm})
    """
    assert_ended(job(2, source), f"rank 1 {words}")


@full
@pytest.mark.parametrize("imports", ["from mpi4py import MPI; import lazytensor as lt", ""])
def test_a_failure_ends_the_job_whenever_mpi_starts(job, imports):
    source = f"""
        {imports}
        import os, lazytensor as lt
        if os.environ["PMI_RANK"] == "1":
            raise FileNotFoundError("part1.npy")
        lt.dist.allreduce(1)
    """
    assert_ended(job(2, source, prelude=""), "part1.npy")


@pytest.mark.parametrize(
    "used", ["a, b", *(pytest.param(used, marks=full) for used in ("[a]", "[]"))]
)
def test_opposite_orders_on_two_communicators_end_the_job(job, used):
    source = f"""
        hurry()
        a, b = world.Dup(), world.Dup()
        for comm in {used}:
            total(comm)
        total(a if rank else b)
        total(b if rank else a)
    """
    assert_ended(job(2, source), "wait for each other on different communicators")


@full
def test_a_ring_of_waits_ends_the_job_while_another_rank_is_busy(job):
    source = """
        hurry()
        pairs = [world.Split(0 if rank in (k, (k + 1) % 3) else 1) for k in range(3)]
        for comm in pairs:
            total(comm)
        total(pairs[rank]) if rank < 3 else world.Barrier()
    """
    assert_ended(job(4, source), "wait for each other on different communicators")


@pytest.mark.full
def test_slow_ranks_and_ranks_that_are_done_end_nothing(job):
    source = """
        hurry()
        pairs = [world.Split(int(rank in (k, k + 1))) for k in range(2)]
        for _ in range(2):  # a first use and a later one; rank 0 waits for 1, which waits for 2
            time.sleep(0.7 * (rank == 2))
            for k in 1, 0:
                if rank in (k, k + 1):
                    assert total(pairs[k]) == 2
        if rank:
            time.sleep(0.7 * (rank == 1))
            assert total(pairs[1]) == 2
    """
    assert_passed(job(3, source))


@full
def test_a_rank_that_is_suspended_as_it_waits_ends_nothing(job):
    source = """
        import os, signal
        hurry()
        pid = world.bcast(os.getpid(), 1)
        if rank == 0:
            time.sleep(0.5)
            os.kill(pid, signal.SIGSTOP)
            threading.Timer(1.5, os.kill, (pid, signal.SIGCONT)).start()
        assert total() == 2
    """
    assert_passed(job(2, source))


@full
def test_programs_own_messages_are_left_alone(job):
    source = """
        from mpi4py import MPI
        import time
        world = MPI.COMM_WORLD
        if world.rank:
            import lazytensor
            world.send("done", 0)
        else:
            time.sleep(2)
            assert world.recv() == "done" and not world.iprobe()
    """
    assert_passed(job(2, source, prelude=""))


@full
def test_freed_communicators_are_freed(job):
    source = """
        taken = [MPI.COMM_SELF.Dup() for _ in range(2000)]  # of the 2,048 that MPICH has
        for _ in range(200):
            comm = world.Dup()
            assert total(comm) == 2
            comm.Free()
        a, b = world.Dup(), world.Dup()
        x = lt.dist.scatter(np.ones(4), comm=a)
        total(b)
        for comm in (a, b) if rank else (b, a):
            comm.Free()
        assert x.local.sum() == 2
        try:
            x.gather()
        except ValueError as error:
            assert "has been freed" in str(error)
        else:
            raise AssertionError
    """
    assert_passed(job(2, source))


THREADS = """
        hurry()
        outcomes = {}

        def work(k, comm):
            time.sleep(0.8 * (k == rank))
            try:
                outcomes[k] = lt.dist.allreduce(10.0**k, comm=comm)
            except RuntimeError as error:
                outcomes[k] = str(error)

        def in_threads(*comms):
            threads = [threading.Thread(target=work, args=pair) for pair in enumerate(comms)]
            [thread.start() for thread in threads], [thread.join() for thread in threads]
"""


@full
def test_threads_need_a_communicator_each(job):
    source = """
        in_threads(world.Dup(), world.Dup())
        assert outcomes == {0: 2, 1: 20}
        in_threads(world, world)
        assert all("comm.Dup()" in outcome for outcome in outcomes.values())
        assert total() == 2
    """
    assert_passed(job(2, THREADS + source))


@full
def test_the_thread_level_is_kept(job):
    source = """
        in_threads(world)
        assert "started for one thread" in outcomes[0] and total() == 2
    """
    prelude = "import mpi4py\nmpi4py.rc.thread_level = 'funneled'" + PRELUDE
    assert_passed(job(2, THREADS + source, prelude))
