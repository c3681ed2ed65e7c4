"""Solves Poisson's equation on a grid whose rows are split among the ranks.

mpiexec -n 2 python examples/distributed_poisson.py [--side 512]
"""

import argparse

import numpy as np

import lazytensor as lt


def laplacian(u):
    """Written for the whole grid. The rows that it needs of a neighbour are sent for it."""
    p = lt.pad(u, 1)
    return 4 * u - p[:-2, 1:-1] - p[2:, 1:-1] - p[1:-1, :-2] - p[1:-1, 2:]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--side", type=int, default=512, help="default: 512")
    side = parser.parse_args(arguments).side

    rows = np.array_split(np.arange(side), lt.dist.size())[lt.dist.rank()]
    load = lt.dist.from_local(np.full((len(rows), side), (side + 1.0) ** -2))
    A = lt.linop.from_function(laplacian, load.shape)

    result = lt.solvers.cg(A, load, progress=True)
    peak = lt.jit(lt.max)(result.x)
    plan = lt.solvers.explain(lt.solvers.cg, A, load)
    if lt.dist.rank() == 0:
        print(f"The peak is {float(peak):.4f}; on a fine grid it is 0.0737.")
        print(plan)


if __name__ == "__main__":
    main()
