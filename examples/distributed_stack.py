"""Recovers a sparse signal from measurements, of which each rank has made its own.

mpiexec -n 2 python examples/distributed_stack.py
"""

import numpy as np

import lazytensor as lt

UNKNOWNS, MEASUREMENTS = 400, 160


def main():
    rank, size = lt.dist.rank(), lt.dist.size()
    signal = np.zeros(UNKNOWNS)
    signal[::40] = 1

    own = np.random.default_rng(rank).normal(size=(-(-MEASUREMENTS // size), UNKNOWNS))
    A = lt.dist.VStack(own)  # any operator will do, and another kind on each rank
    b = lt.dist.from_local(own @ signal)

    result = lt.solvers.fista(lt.loss.LeastSquares(A, b), lt.prox.L1(0.5), np.zeros(UNKNOWNS))
    if rank == 0:
        error = np.linalg.norm(result.x - signal) / np.linalg.norm(signal)
        print(f"{result.status} after {result.iterations} iterations, with an error of {error:.1%}")


if __name__ == "__main__":
    main()
