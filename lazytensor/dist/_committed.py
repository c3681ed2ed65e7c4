"""The stretch of a distributed call from its handshake to its last message."""

import threading
import traceback

from lazytensor.dist import _job

THREADS_CURE = (
    "Threads may run in another order on each rank. Give each a communicator of its own, from "
    "comm.Dup(), and the same name on all ranks."
)

_only_turn = threading.RLock()  # of all communicators, if MPI takes one thread at a time


class Committed:
    """Other ranks wait for this one's messages, so it can neither back out nor mix in others."""

    def __init__(self, ranks: int) -> None:
        MPI = _job.mpi()
        level = MPI.Query_thread()
        self._is_alone, self._takes_any_thread = ranks == 1, level >= MPI.THREAD_SERIALIZED
        self._turn = threading.RLock() if level == MPI.THREAD_MULTIPLE else _only_turn
        self.is_freed = False

    def __enter__(self) -> None:
        if self.is_freed:
            raise ValueError(
                "The communicator of this call has been freed.\n"
                "Free it after the last use of its arrays and functions; `.local` needs none."
            )
        if not (self._takes_any_thread or _job.mpi().Is_thread_main()):
            raise RuntimeError(
                "MPI was started for one thread, and this is another.\nMake distributed calls "
                "from the main thread, or leave mpi4py.rc.thread_level at 'multiple'."
            )
        if not self._turn.acquire(blocking=self._is_alone):
            raise RuntimeError(f"Two threads are making distributed calls at once.\n{THREADS_CURE}")

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is not None and not self._is_alone and not _job.is_shared(error):
            traceback.print_exception(error)
            rank, name = _job.mpi().COMM_WORLD.rank, type(error).__name__
            _job.abort(f"rank {rank} raised {name} in the middle of a distributed call")
        self._turn.release()
