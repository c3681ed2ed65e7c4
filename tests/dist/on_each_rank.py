"""What the tests' ranks share. Importing it does not start MPI."""

import numpy as np

import lazytensor as lt


def gathered(nest):
    if isinstance(nest, tuple | list):
        return [gathered(each) for each in nest]
    return nest.gather() if isinstance(nest, lt.dist.DistributedArray) else lt.to_host(nest)


def split_at_random(array, axis, rng, comm=None):
    """Blocks are uneven and often empty. Every rank's generator must be in the same state."""
    if axis is None:
        return array
    length, rank = array.shape[axis], lt.dist.rank(comm)
    cuts = [0, *sorted(rng.integers(0, length + 1, lt.dist.size(comm) - 1)), length]
    return lt.dist.from_local(np.take(array, range(*cuts[rank : rank + 2]), axis), axis, comm)


def kinds_per_iteration(explanation):
    return sorted(each.kind for each in explanation.messages if each.is_per_iteration)
