"""Notices that ranks leave for each other with the launcher, through MPI's name service.

It is the one channel that needs no collective call to open, and on which no receive of the user's
can meet a message of ours. Where a launcher has no such service, no notice is ever found.
"""

import contextlib
import json
import os
import re
import threading
import zlib
from typing import NamedTuple

_lock = threading.Lock()
_posted: dict[str, str] = {}


class Notice(NamedTuple):
    """Of a thread that has waited for long, or with no `span` of a rank that is leaving."""

    meetings: tuple[int, ...]  # the latest that it came to, of which it waits in the last
    span: tuple[int, ...] = ()  # a range of the world's ranks that holds those of the meeting
    size: int = 0  # of the meeting
    wait: int = 0  # tells this wait from the rank's others
    beats: int = 0  # grows for as long as it is running
    place: str = ""


def _name(rank: int, thread: str | None) -> str:
    scope = [thread, *map(os.environ.get, ("PMIX_NAMESPACE", "SLURM_JOB_ID", "SLURM_STEP_ID"))]
    return f"lazytensor-{zlib.crc32(repr(scope).encode()):x}-{rank}"


def post(thread: str | None, notice: Notice | None) -> None:
    """Replaces or withdraws the notice of one of this rank's threads, or with None its own."""
    from mpi4py import MPI

    if MPI.Comm.Get_parent() != MPI.COMM_NULL:  # the names are those of its parent's ranks
        return
    name = _name(MPI.COMM_WORLD.rank, thread)
    with _lock:
        with contextlib.suppress(MPI.Exception):
            MPI.Unpublish_name(name, _posted.pop(name, "none"))
        if notice:
            # The launcher's protocol reserves spaces and "=".
            _posted[name] = re.sub("[ =]", "_", json.dumps(notice, separators=(",", ":")))
            with contextlib.suppress(MPI.Exception):
                MPI.Publish_name(name, _posted[name])


def read(rank: int, thread: str) -> Notice | None:
    from mpi4py import MPI

    if MPI.Comm.Get_parent() != MPI.COMM_NULL:
        return None
    for name in _name(rank, None), _name(rank, thread):
        with _lock, contextlib.suppress(MPI.Exception):
            meetings, span, *rest = json.loads(MPI.Lookup_name(name))
            return Notice(tuple(meetings), tuple(span), *rest)
    return None
