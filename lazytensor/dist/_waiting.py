"""Waits for other ranks for as long as one of them is working, and ends the job when none is.

Ranks that wait on different communicators, or for one that has left before a first use, never get
a message that says so. So after a while each posts what it waits for, and reads the others'.
"""

import itertools
import math
import threading
import time
from typing import Any

from codegen.graph.origin import user_line
from lazytensor.dist import _board, _job
from lazytensor.dist._board import Notice

BEAT = 0.5  # seconds between notices, at first
BEATS = 4  # that every rank must be seen to wait for, running, before it is called stuck
FIRST_USE = 0  # the number of every first meeting, as nothing yet names its communicator

Survey = dict[int, Notice]

_waits = itertools.count(1)


def wait(request: Any, comm: Any, meeting: int, action: str) -> None:
    """For a collective `request` on `comm`, which all its ranks know by the number `meeting`."""
    _job.trail.meetings.append(meeting)
    deadline = time.monotonic() + BEAT
    while not request.Test():
        if time.monotonic() > deadline:
            _wait_long(request, comm, action)
            return


def _wait_long(request: Any, comm: Any, action: str) -> None:
    if not (span := _span(comm)):
        request.Wait()
        return
    thread, line, world = threading.current_thread().name, user_line().short, _job.mpi().COMM_WORLD
    place = line.encode("ascii", "replace").decode()[-40:]
    own = Notice(tuple(_job.trail.meetings), span, comm.size, next(_waits), 0, place)
    # A large job's launcher has more to answer, and its first messages take longer.
    began, shortest = time.monotonic(), BEAT * max(math.log2(world.size) / 2, 1)
    first: Survey = {}
    try:
        while True:
            _board.post(thread, own := own._replace(beats=own.beats + 1))
            if now := _stuck(world.rank, own, thread):
                if _waits_of(now) != _waits_of(first):
                    first = now
                elif all(x.beats >= first[k].beats + BEATS for k, x in now.items() if x.span):
                    _job.abort(_verdict(now, world.rank, f"{action} at {line}"))
            deadline = time.monotonic() + min(max((time.monotonic() - began) / 50, shortest), 20)
            while time.monotonic() < deadline:
                if request.Test():
                    return
                time.sleep(0.0005)
    finally:
        _board.post(thread, None)


def _span(comm: Any) -> tuple[int, ...]:
    """A range around its ranks in the world, which fits a notice where a list might not."""
    MPI = _job.mpi()
    own, world = comm.Get_group(), MPI.COMM_WORLD.Get_group()
    ranks = own.Translate_ranks(None, world)
    own.Free(), world.Free()
    if MPI.UNDEFINED in ranks:  # some were spawned
        return ()
    low = min(ranks)
    return low, max(ranks) + 1, math.gcd(*(rank - low for rank in ranks))


def _stuck(rank: int, own: Notice, thread: str) -> Survey | None:
    """All that this rank waits for, at any remove, unless one may yet go on."""
    found, spans = {rank: own}, [own.span]
    for span in spans:
        for other in (k for k in range(*span) if k not in found):
            notice = _board.read(other, thread)
            # Of those that would read the same notices, only the first does.
            if notice is None or (other < rank and notice.span == own.span):
                return None
            found[other] = notice
            if notice.span and notice.span not in spans:
                spans.append(notice.span)
    awaited = {x.meetings[-1]: x.size for x in found.values() if x.span}
    for meeting, size in awaited.items():
        if meeting != FIRST_USE and sum(meeting in x.meetings for x in found.values()) >= size:
            return None  # all have come to it, and only the network is slow
    return found


def _waits_of(survey: Survey) -> dict[int, int]:
    return {rank: notice.wait for rank, notice in survey.items()}


def _verdict(survey: Survey, rank: int, doing: str) -> str:
    if leavers := [k for k, notice in survey.items() if not notice.span]:
        return f"rank {leavers[0]} is exiting while rank {rank} {doing}"
    own = survey[rank].meetings[-1]
    other = min(survey.keys() - {rank}, key=lambda k: survey[k].meetings[-1] == own)
    return (
        f"its ranks wait for each other on different communicators: rank {rank} {doing}, while "
        f"rank {other} waits at {survey[other].place}.\nRanks must make the calls that they share "
        "in one order"
    )
