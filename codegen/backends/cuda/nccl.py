"""A link between GPUs: NCCL through CuPy, on the current stream."""

import socket
from typing import Any

from codegen.errors import BackendUnavailableError
from codegen.graph.sharding.links import Fold, Parcels


class NcclLink:
    is_on_stream = True

    def __init__(self, cupy: Any, nccl: Any, ordinal: int, comm: Any) -> None:
        """The ranks of the mpi4py communicator meet over it, and all fail if one must."""
        gpu = socket.gethostname(), cupy.cuda.Device(ordinal).pci_bus_id
        found, gpus = zip(*comm.allgather((nccl.available, gpu)), strict=True)
        if not all(found):
            raise BackendUnavailableError(
                f"Rank {found.index(False)} cannot load NCCL. "
                "Run `pip install nvidia-nccl-cu12` (or cu13, to match CuPy)."
            )
        if len(set(gpus)) < len(gpus):
            raise BackendUnavailableError(
                "Some ranks share a GPU, which NCCL does not allow. Start one rank for each GPU, "
                "and upload data with lt.to_device, which takes the rank's own."
            )
        self._cupy, self._nccl, self._ranks = cupy, nccl, comm
        name = comm.bcast(None if comm.rank else nccl.get_unique_id())
        self._comm = nccl.NcclCommunicator(comm.size, name, comm.rank)

    def is_unanimous(self, value: object) -> bool:
        return all(each == value for each in self._ranks.allgather(value))

    @property
    def _stream(self) -> int:
        return int(self._cupy.cuda.get_current_stream().ptr)

    def _elements(self, vector: Any) -> tuple[int, int]:
        return vector.size, getattr(self._nccl, f"NCCL_{vector.dtype.name.upper()}")

    def allreduce(self, source: Any, target: Any, fold: Fold) -> None:
        op = getattr(self._nccl, f"NCCL_{fold.upper()}")
        addresses = source.data.ptr, target.data.ptr
        self._comm.allReduce(*addresses, *self._elements(source), op, self._stream)

    def allgather(self, source: Any, target: Any) -> None:
        addresses = source.data.ptr, target.data.ptr
        self._comm.allGather(*addresses, *self._elements(source), self._stream)

    def broadcast(self, vector: Any, root: int) -> None:
        address = vector.data.ptr
        self._comm.broadcast(address, address, *self._elements(vector), root, self._stream)

    def exchange(self, sent: Parcels, received: Parcels) -> None:
        self._nccl.groupStart()  # or else each send would wait for its receiver
        try:
            for call, parcels in (self._comm.send, sent), (self._comm.recv, received):
                for rank, vector in parcels:
                    call(vector.data.ptr, *self._elements(vector), rank, self._stream)
        finally:
            self._nccl.groupEnd()
