"""The ranks of one communicator: their links, and the handshake that keeps them in step."""

from __future__ import annotations

import builtins
import functools
import hashlib
import secrets
import struct
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from codegen.backends.device import Device
from codegen.backends.executable import Executable
from codegen.backends.links import HostLink, StagedLink
from codegen.errors import BackendUnavailableError
from codegen.graph.node import Graph
from codegen.graph.origin import user_line
from codegen.graph.sharding.links import Link
from codegen.options import Options
from lazytensor._language.split import Distribution
from lazytensor.dist import _cores, _job, _waiting
from lazytensor.dist._committed import THREADS_CURE, Committed

T = TypeVar("T")
Answer = Callable[[], tuple[bool, int]]  # whether all agree, and who leaves or else -1

_WORDS = struct.Struct("5q")
_LEAVING = "is exiting", "has freed the communicator"

_making = threading.Lock()


class _Stand(NamedTuple):
    """Where a rank is, told only after a handshake has failed."""

    thread: str
    action: str
    detail: str
    checksums: Sequence[tuple[str, int]]
    line: str


@functools.lru_cache(maxsize=1024)
def _digest(*words: str) -> int:
    digest = hashlib.blake2b(repr(words).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


@functools.cache
def _attribute() -> int:
    """A group is kept on its communicator, whose handle MPI may reuse once it is freed."""
    return int(_job.mpi().Comm.Create_keyval(delete_fn=lambda _, __, group: group._free()))


class Group:
    def __init__(self, comm: Any) -> None:
        self.given = comm
        self.rank: int = comm.Get_rank()
        self.size: int = comm.Get_size()
        self._links: dict[Device | None, Link] = {}
        self.committed, self._is_open = Committed(self.size), False

    @classmethod
    def of(cls, comm: Any) -> Group:
        """The first call for a communicator is collective."""
        MPI = _job.mpi()
        comm = MPI.COMM_WORLD if comm is None else comm
        if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
            found = "a null or freed one" if comm == MPI.COMM_NULL else f"a {type(comm).__name__}"
            raise TypeError(
                f"comm must be an mpi4py intracommunicator, not {found}.\nNone means all ranks."
            )
        with _making:
            group: Group | None = comm.Get_attr(_attribute())
            if group is None:
                comm.Set_attr(_attribute(), group := cls(comm))
        if not group._is_open:
            with group.committed:
                group._open()
        return group

    def _open(self) -> None:
        if self._is_open:  # by another thread, a moment ago
            return
        # `Dup` would block, and so hide a rank that never comes.
        action = "makes its first call on a communicator"
        _waiting.wait(self.given.Ibarrier(), self.given, _waiting.FIRST_USE, action)
        _job.all_answered()  # frees what earlier groups left
        self.comm = self.given.Dup()  # so that no message of the user's can meet one of ours
        self._links[None] = HostLink(self.comm)
        starts, seats = zip(
            *self.comm.allgather((secrets.randbits(36), _cores.seat())), strict=True
        )
        self._meetings: int = starts[0]  # numbers them, apart from those of other groups
        _cores.share(seats)
        _job.farewells.append(self._farewell)
        self._is_open = True

    def _free(self) -> None:
        """Called by MPI, as the user's communicator goes."""
        self.committed.is_freed = True
        # MPI ends by deleting the world's attributes, when it is too late for a message.
        if self._farewell in _job.farewells and self.given != _job.mpi().COMM_WORLD:
            self._farewell()

    def _farewell(self) -> None:
        """Unless all are leaving, it is never answered: a rank that stays ends the job."""
        _job.farewells.remove(self._farewell)
        leaver = 2 * _job.mpi().COMM_WORLD.rank + self.committed.is_freed
        request, answer = self._offer(_digest("leaves"), 0, leaver)

        def is_answered() -> bool:
            if not (request.Test() and answer()[0]):
                return False
            if self.committed.is_freed:
                self._links.clear()
                self.comm.Free()
            return True

        if not is_answered():
            _job.expect(is_answered)

    def link(self, device: Device | None) -> Link:
        if device is not None and device not in self._links:
            try:
                self._links[device] = device.connect(self.comm)
            except BackendUnavailableError as error:
                self._links[device] = StagedLink(self.comm)
                if self.rank == 0 and self.size > 1:
                    message = f"Messages between GPUs go through the host, which is slow. {error}"
                    warnings.warn(message, RuntimeWarning, stacklevel=2)
        return self._links[device]

    def _offer(self, program: int, data: int, leaver: int = -1) -> tuple[Any, Answer]:
        """The maxima of words and of their complements are the own ones only if all are equal.

        It does not block, as a rank that leaves must offer this to all its groups at once.
        """
        own, found = _WORDS.pack(program, data, ~program, ~data, leaver), bytearray(_WORDS.size)
        MPI = _job.mpi()
        request = self.comm.Iallreduce([own, MPI.INT64_T], [found, MPI.INT64_T], MPI.MAX)
        return request, lambda: (found[:-8] == own[:-8], _WORDS.unpack(found)[-1])

    def agree(
        self, action: str, detail: str = "", checksums: Sequence[tuple[str, int]] = ()
    ) -> None:
        """Raises on every rank, unless all are about to do the same with the same plain data.

        It opens a `committed` block. `action` completes "rank 1 ...", `detail` is compared but not
        shown, and each checksum comes with the name of its array.
        """
        if self.size == 1:
            return
        thread, data = threading.current_thread().name, hash(tuple(x for _, x in checksums))
        request, answer = self._offer(_digest(thread, action, detail), data)
        self._meetings += 1
        _waiting.wait(request, self.comm, self._meetings, action)
        is_agreed, leaver = answer()
        if is_agreed:
            return
        own = _Stand(thread, action, detail, checksums, user_line().short)
        if leaver >= 0:
            other, waiter = f"{leaver // 2} {_LEAVING[leaver % 2]}", _job.mpi().COMM_WORLD.rank
            _job.abort(f"rank {other} while rank {waiter} {action} at {own.line}")
        raise _job.shared(_disagreement(self.comm.allgather(own)))

    def each(self, action: str, work: Callable[[], T]) -> list[T]:
        """Every rank's result of `work`. If it fails on one, that error is raised on all."""
        result, failure, cause = None, None, None
        try:
            result = work()
        except Exception as error:
            kinds = (kind.__name__ for kind in type(error).__mro__ if kind.__module__ == "builtins")
            failure, cause = (next(kinds), str(error)), error
        with self.committed:
            self.agree(action)
            results, failures = zip(*self.comm.allgather((result, failure)), strict=True)
        for rank, failure in enumerate(failures):
            if failure:
                place = "" if len(set(failures)) == 1 else f"On rank {rank}: "
                raise _job.shared(_rebuilt(failure[0], place + failure[1])) from cause
        return list(results)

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


def _rebuilt(kind: str, message: str) -> Exception:
    error: Exception = (ValueError if kind.startswith("Unicode") else getattr(builtins, kind))(
        message
    )
    return error


def odd_one_out(values: Sequence[Any]) -> tuple[int, int] | None:
    """The first rank whose value is not the commonest, and the first whose value is."""
    ((usual, count),) = Counter(values).most_common(1)
    if count == len(values):
        return None
    return next(k for k, value in enumerate(values) if value != usual), values.index(usual)


def _disagreement(stands: Sequence[_Stand]) -> Exception:
    cure = "All ranks must make the same distributed calls, in one order and on the same types."
    if pair := odd_one_out([each.thread for each in stands]):
        odd, usual = (f"rank {k} calls from {stands[k].thread} at {stands[k].line}" for k in pair)
        return RuntimeError(f"The ranks disagree: {odd}, but {usual}.\n{THREADS_CURE}")
    if pair := odd_one_out([each.action for each in stands]):
        odd, usual = (f"rank {k} {stands[k].action} at {stands[k].line}" for k in pair)
        return RuntimeError(f"The ranks disagree: {odd}, but {usual}.\n{cure}")
    if pair := odd_one_out([each.detail for each in stands]):
        return RuntimeError(
            f"The ranks disagree: rank {pair[0]}, at {stands[pair[0]].line}, has another program "
            f"than rank {pair[1]}, at {stands[pair[1]].line}.\n{cure} Static arguments and "
            "captured numbers must be equal too."
        )
    columns = zip(*(each.checksums for each in stands), strict=True)
    name, (odd_rank, usual_rank) = next((x[0][0], at) for x in columns if (at := odd_one_out(x)))
    return ValueError(
        f"The ranks disagree: {name} is not the same on rank {odd_rank} as on rank {usual_rank}.\n"
        "Plain data must be equal on every rank. Seed it alike, share it with lt.dist.broadcast, "
        "or join the ranks' parts with lt.dist.from_local."
    )
