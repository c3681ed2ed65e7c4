"""The ranks of one communicator, and the messages between them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from codegen.backends.cuda.device import Device
from codegen.backends.executable import Executable
from codegen.graph.node import Graph, Type
from codegen.options import Options
from lazytensor._language.split import Distribution

_groups: dict[int, Group] = {}


class Group:
    def __init__(self, comm: Any) -> None:
        self.comm = comm.Dup()  # so that no message of the user's can meet one of ours
        self.rank: int = comm.Get_rank()
        self.size: int = comm.Get_size()

    @classmethod
    def of(cls, comm: Any) -> Group:
        from mpi4py import MPI

        comm = MPI.COMM_WORLD if comm is None else comm
        if comm.handle not in _groups:
            _groups[comm.handle] = cls(comm)
        return _groups[comm.handle]

    def allreduce(self, xp: Any, values: Any) -> Any:
        total = np.empty_like(values)
        self.comm.Allreduce(np.ascontiguousarray(values), total)
        return total

    def exchange(
        self, xp: Any, sent: Sequence[tuple[int, Any]], expected: Sequence[tuple[int, Type]]
    ) -> Sequence[Any]:
        from mpi4py import MPI

        arrays = [np.empty(*type) for _, type in expected]
        pending = [self.comm.Irecv(x, rank) for x, (rank, _) in zip(arrays, expected, strict=True)]
        pending += [self.comm.Isend(np.ascontiguousarray(x), rank) for rank, x in sent]
        MPI.Request.Waitall(pending)
        return arrays

    def prepare(
        self,
        graph: Graph,
        distributions: Sequence[Distribution | None],
        backend: str,
        options: Options,
        device: Device | None,
    ) -> Executable:
        from lazytensor.dist._compiled import RankExecutable

        return RankExecutable(self, graph, distributions, backend, options, device)
