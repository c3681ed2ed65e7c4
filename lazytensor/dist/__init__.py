"""Arrays that are split among MPI processes, which compiled functions take like any other."""

from lazytensor.dist._array import DistributedArray
from lazytensor.dist._collectives import allgather, allreduce, broadcast, exchange, rank, size
from lazytensor.dist._creation import from_local, load, scatter
from lazytensor.dist._operators import BlockDiagonal, VStack

__all__ = [
    "BlockDiagonal",
    "DistributedArray",
    "VStack",
    "allgather",
    "allreduce",
    "broadcast",
    "exchange",
    "from_local",
    "load",
    "rank",
    "scatter",
    "size",
]
