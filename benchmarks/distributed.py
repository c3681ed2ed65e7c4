"""Two MPI ranks beside two threads, and beside pylops-mpi. Each side is a job of this file."""

import dataclasses
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import lazytensor as lt
from benchmarks import problems
from benchmarks.harness import Comparison
from benchmarks.topics import Setting

TITLE = "Many processes"
ABOUT = (
    "Time per iteration on two MPI ranks of one thread each, on one host. A speed-up of 0.8 over "
    "one process with two threads means 1.25 times its time. The least-squares problems are dense, "
    "in double precision and split by rows, and the solvers' set-up and monitoring are included. "
    "pylops-mpi always runs on the host."
)
THREADS, PEER = "one process, two threads", "pylops-mpi"
# Rows, columns, iterations, and the least speed-up over the peer.
FULL, TINY = [(800, 200, 100, 3.0), (16_000, 2000, 20, 1.0)], [(24, 6, 4, 1.0)]
PENALTY = 0.01
TURN_SECONDS = 0.2
LOOPBACK = ["-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1", "-iface", "lo"]
SHARED_MEMORY = {"UCX_TLS": "self,sm"} | dict.fromkeys(
    ["UCX_NET_DEVICES", "FI_TCP_IFACE", "FI_SOCKETS_IFACE"], "lo"
)
# Importing the peer fails where CuPy has no GPU.
PEER_ON_HOST = dict.fromkeys(["CUPY_PYLOPS", "JAX_PYLOPS", "NCCL_PYLOPS_MPI"], "0")


def comparisons(setting: Setting) -> Iterator[Comparison]:
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent)
    if not (mpiexec and importlib.util.find_spec("mpi4py")):
        yield Comparison("Two ranks", notes=["skipped: mpich and mpi4py are not installed"])
        return
    # The two jobs take turns, so that a slow spell of the machine falls on both alike.
    best = {"lazytensor": np.inf, THREADS: np.inf}
    for turn in range(setting.rounds):
        own = setting._replace(check=setting.check and not turn)
        for name, ranks in zip(best, (2, 1), strict=True):
            (stencil,) = _job(mpiexec, own, "stencil", ranks)
            best[name] = min(best[name], stencil.times["lazytensor"][""])
    stencil.times = {name: {"": seconds} for name, seconds in best.items()}
    yield setting.judged(stencil, {THREADS: 0.8})
    yield from _job(mpiexec, setting, "least squares", ranks=2)


def _job(mpiexec: str, setting: Setting, task: str, ranks: int) -> list[Comparison]:
    counts = ["LAZYTENSOR_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"]
    program = [sys.executable, "-m", "mpi4py", "-m", __name__, task, json.dumps(setting)]
    job = subprocess.run(
        [mpiexec, *LOOPBACK, "-n", str(ranks), *program],
        cwd=Path(__file__).parents[1],
        env=os.environ | SHARED_MEMORY | PEER_ON_HOST | dict.fromkeys(counts, str(2 // ranks)),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
    )
    if job.returncode:
        errors = [line for line in job.stderr.splitlines() if "Error: " in line]
        raise RuntimeError("\n".join([*errors[-1:], job.stderr]))
    return [Comparison(**each) for each in json.loads(job.stdout.splitlines()[-1])]


def _best_times(runs: dict[str, Callable[[], Any]], rounds: int, comm: Any) -> dict[str, float]:
    """In turns. A run takes as long as its slowest rank."""
    best = dict.fromkeys(runs, np.inf)
    for _ in range(rounds):
        for name, run in runs.items():
            spent = 0.0
            while spent < TURN_SECONDS:
                comm.Barrier()
                began = time.perf_counter()
                run()
                seconds = max(comm.allgather(time.perf_counter() - began))
                best[name], spent = min(best[name], seconds), spent + seconds
    return best


def _stencil(setting: Setting, comm: Any) -> Comparison:
    problem = problems.load("cg_large", "full" if setting.is_full else "small")
    solve, is_split = problem.jit(setting.backend), comm.size > 1
    state = setting.placed(
        tuple(lt.dist.scatter(x) if is_split and x.ndim else x for x in problem.state)
    )
    result = lt.to_host([x.gather() if is_split and x.ndim else x for x in solve(state, ())])
    if setting.check and not comm.rank:
        problems.check_agreement(result, problem.eager())
    runs = {"lazytensor": lambda: lt.to_host(solve(state, ())[-1])}
    seconds = _best_times(runs, setting.rounds, comm)["lazytensor"]
    return Comparison(problem.name, {"lazytensor": {"": seconds / problem.iterations}})


@dataclasses.dataclass
class _Rows:
    """This rank's part of a least-squares problem, and each contender's solvers for it."""

    matrix: np.ndarray
    data: np.ndarray
    step: float
    iterations: int
    comm: Any

    @classmethod
    def make(cls, rows: int, columns: int, iterations: int, comm: Any) -> "_Rows":
        rng = np.random.default_rng(comm.rank)
        matrix = rng.standard_normal((rows // comm.size, columns))
        matrix *= np.geomspace(1, 0.2, columns) / rows**0.5  # so that no solver ends early
        step = (1 + (columns / rows) ** 0.5) ** -2
        return cls(matrix, rng.standard_normal(len(matrix)), step, iterations, comm)

    def _gradient(self, x: np.ndarray) -> np.ndarray:
        return self.comm.allreduce(self.matrix.T @ (self.matrix @ x - self.data))

    def expected(self, solver: str) -> np.ndarray:
        x = y = np.zeros(self.matrix.shape[1])
        t, g = 1.0, self._gradient(x)
        p = -g
        for _ in range(self.iterations):
            if solver == "CGLS":
                x = x - (g @ p) / self.comm.allreduce(np.sum((self.matrix @ p) ** 2)) * p
                old, g = g, self._gradient(x)
                p = (g @ g) / (old @ old) * p - g
            else:
                v = y - self.step * self._gradient(y)
                old, x = x, np.sign(v) * np.maximum(abs(v) - self.step * PENALTY, 0)
                before, t = t, (1 + np.sqrt(1 + 4 * t * t)) / 2
                y = x + (before - 1) / t * (x - old)
        return x

    def ours(self, solver: str, setting: Setting) -> Callable[[], Any]:
        A, b = setting.placed((lt.dist.from_local(self.matrix), lt.dist.from_local(self.data)))
        options = {"max_iter": self.iterations, "tol": 0, "backend": setting.backend}
        if solver == "CGLS":
            return lambda: lt.to_host(lt.solvers.cgls(A, b, **options).x)
        problem = lt.loss.LeastSquares(A, b), lt.prox.L1(PENALTY), np.zeros(A.shape[1])
        options |= {"step": self.step, "restart": None}
        return lambda: lt.to_host(lt.solvers.fista(*problem, **options).x)

    def peers(self, solver: str) -> Callable[[], Any]:
        import pylops
        import pylops_mpi as peer

        A = peer.MPIVStack([pylops.MatrixMult(self.matrix)])
        b = peer.DistributedArray(A.shape[0])
        x0 = peer.DistributedArray(A.shape[1], partition=peer.Partition.BROADCAST)
        b[:], x0[:] = self.data, 0
        options = {"niter": self.iterations, "tol": 0}
        if solver == "CGLS":
            return lambda: peer.cgls(A, b, x0, **options)[0].local_array
        options |= {"eps": 2 * PENALTY, "alpha": self.step}  # its cost has no factor of a half
        return lambda: peer.fista(A, b, x0, **options)[0].local_array


def _least_squares(setting: Setting, comm: Any) -> Iterator[Comparison]:
    for rows, columns, iterations, target in FULL if setting.is_full else TINY:
        own = _Rows.make(rows, columns, iterations, comm)
        for solver in "CGLS", "FISTA":
            comparison = Comparison(f"{solver} {rows} x {columns}")
            runs = {"lazytensor": own.ours(solver, setting)}
            if importlib.util.find_spec("pylops_mpi"):
                runs[PEER] = own.peers(solver)
            else:
                comparison.notes.append(f"{PEER} was skipped: it is not installed")
            results = [run() for run in runs.values()]
            if setting.check:
                expected = [own.expected(solver)] * len(results)
                problems.check_agreement(results, expected, {"float64": 1e-6})
            for name, seconds in _best_times(runs, setting.rounds, comm).items():
                comparison.times[name] = {"": seconds / iterations}
            yield setting.judged(comparison, {PEER: target})


def _work(task: str, setting: Setting) -> None:
    from mpi4py.MPI import COMM_WORLD as comm

    found = [_stencil(setting, comm)] if task == "stencil" else list(_least_squares(setting, comm))
    if not comm.rank:
        print(json.dumps(list(map(dataclasses.asdict, found))))


if __name__ == "__main__":
    _work(sys.argv[1], Setting(*json.loads(sys.argv[2])))
