"""Arrays that are split among MPI processes, which compiled functions take like any other."""

from lazytensor.dist._array import DistributedArray, from_local, scatter

__all__ = ["DistributedArray", "from_local", "scatter"]
