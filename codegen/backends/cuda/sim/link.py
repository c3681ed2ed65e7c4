"""NCCL's calls for the simulator, over MPI. It refuses what NCCL would get wrong."""

from collections import Counter
from typing import Any

from codegen.backends.links import HostLink
from codegen.graph.sharding.links import Fold, Parcels

_NCCL_TYPES = {"int8", "uint8", "int32", "uint32", "int64", "uint64", "float32", "float64"}


class SimLink:
    is_on_stream = True

    def __init__(self, comm: Any, calls: Counter[str]) -> None:
        self._host, self._calls = HostLink(comm), calls

    def is_unanimous(self, value: object) -> bool:
        return self._host.is_unanimous(value)

    def _admit(self, call: str, *vectors: Any) -> None:
        for vector in vectors:
            if vector.dtype.name not in _NCCL_TYPES:
                raise TypeError(f"NCCL has no type for {vector.dtype}.")
            if vector.ndim != 1 or not vector.flags.c_contiguous:
                raise ValueError("NCCL is given only an address, so it needs contiguous vectors.")
        self._calls[call] += 1

    def allreduce(self, source: Any, target: Any, fold: Fold) -> None:
        self._admit("allreduce", source, target)
        self._host.allreduce(source, target, fold)

    def allgather(self, source: Any, target: Any) -> None:
        self._admit("allgather", source, target)
        self._host.allgather(source, target)

    def broadcast(self, vector: Any, root: int) -> None:
        self._admit("broadcast", vector)
        self._host.broadcast(vector, root)

    def exchange(self, sent: Parcels, received: Parcels) -> None:
        self._admit("exchange", *(vector for _, vector in (*sent, *received)))
        self._host.exchange(sent, received)
