"""Links that carry arrays between ranks through MPI, which needs them in the host's memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from codegen.graph.sharding.links import Fold, Parcels

LONGEST_MESSAGE = 2**30  # elements; before MPI 4 a count is a 32-bit integer


def _pieces(vector: Any) -> Iterator[Any]:
    return (vector[k : k + LONGEST_MESSAGE] for k in range(0, len(vector), LONGEST_MESSAGE))


class HostLink:
    is_on_stream = False

    def __init__(self, comm: Any) -> None:
        from mpi4py import MPI

        self._comm, self._wait = comm, MPI.Request.Waitall
        self._folds = {"sum": MPI.SUM, "max": MPI.MAX, "min": MPI.MIN}

    def is_unanimous(self, value: object) -> bool:
        return all(each == value for each in self._comm.allgather(value))

    def allreduce(self, source: Any, target: Any, fold: Fold) -> None:
        if source.dtype == np.uint64 and fold != "sum":
            # Some MPIs compare these as signed. With the top bit flipped, the two orders agree.
            top = np.uint64(1 << 63)
            self.allreduce((source ^ top).view(np.int64), target.view(np.int64), fold)
            target ^= top
            return
        for own, total in zip(_pieces(source), _pieces(target), strict=True):
            self._comm.Allreduce(own, total, self._folds[fold])

    def allgather(self, source: Any, target: Any) -> None:
        if len(target) <= LONGEST_MESSAGE:
            self._comm.Allgather(source, target)
            return
        rows = target.reshape(-1, len(source))
        rows[self._comm.rank] = source
        for root, row in enumerate(rows):
            self.broadcast(row, root)

    def broadcast(self, vector: Any, root: int) -> None:
        for piece in _pieces(vector):
            self._comm.Bcast(piece, root)

    def exchange(self, sent: Parcels, received: Parcels) -> None:
        comm = self._comm
        pending = [comm.Irecv(piece, rank) for rank, x in received for piece in _pieces(x)]
        pending += [comm.Isend(piece, rank) for rank, x in sent for piece in _pieces(x)]
        self._wait(pending)


class StagedLink:
    """For arrays on devices that cannot reach each other."""

    is_on_stream = False

    def __init__(self, comm: Any) -> None:
        self._host = HostLink(comm)

    def is_unanimous(self, value: object) -> bool:
        return self._host.is_unanimous(value)

    def allreduce(self, source: Any, target: Any, fold: Fold) -> None:
        total = _room(target)
        self._host.allreduce(_downloaded(source), total, fold)
        _upload(target, total)

    def allgather(self, source: Any, target: Any) -> None:
        rows = _room(target)
        self._host.allgather(_downloaded(source), rows)
        _upload(target, rows)

    def broadcast(self, vector: Any, root: int) -> None:
        staged = _downloaded(vector)
        self._host.broadcast(staged, root)
        _upload(vector, staged)

    def exchange(self, sent: Parcels, received: Parcels) -> None:
        rooms = [(rank, _room(x)) for rank, x in received]
        self._host.exchange([(rank, _downloaded(x)) for rank, x in sent], rooms)
        for (_, target), (_, room) in zip(received, rooms, strict=True):
            _upload(target, room)


def _room(vector: Any) -> Any:
    return np.empty(vector.shape, vector.dtype)


def _downloaded(vector: Any) -> Any:
    """NumPy's arrays stand for a device's in the simulator."""
    return vector.copy() if isinstance(vector, np.ndarray) else vector.get(out=_room(vector))


def _upload(target: Any, source: Any) -> None:
    if isinstance(target, np.ndarray):
        target[...] = source
    else:
        target.set(source)
