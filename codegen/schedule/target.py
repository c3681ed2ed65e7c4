"""What the scheduler needs to know about the machine. Each back end describes its own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from codegen.graph.optimise.thresholds import Thresholds
from codegen.graph.routine import Invocation
from codegen.schedule.buffer import Buffers
from codegen.schedule.program import Block, Kernel, Program


class Crew(NamedTuple):
    """The workers that run an ensemble's members: threads on the CPU, and blocks in CUDA."""

    lanes: int  # small members that one of them runs at once
    workers: int  # at most
    budget: int  # the work that one does before the team meets, which takes some milliseconds
    state_bytes: Callable[[Block | Program], int]  # that one needs, to stop and go on later


@dataclass(frozen=True, kw_only=True)
class Target(Thresholds):
    enough_rows: int  # an axis this long has work for the whole team
    long_row: int  # elements above which a row is too much for one member
    scratch_bytes: int  # that one row of a kernel may keep between its sweeps
    crew: Crew
    choose_team: Callable[[Block], int]
    partition: Callable[[Kernel, int, Buffers], Kernel]  # divides its rows among a team
    # Of a routine that needs no pause for Python, and None for any other.
    workspace_bytes: Callable[[Invocation], int | None]
    cached_bytes: int = 0  # an array this small stays in a member's cache between kernels
    # For a wavefront: the caches that it may aim to stay in, in bytes for each member.
    caches: tuple[int, ...] = ()
    has_thread_per_element: bool = False
    # No body runs, even to no effect, once its loop has ended; and sweeps can stop at a length.
    counts_exactly: bool = False
    barrier_work: int = 0  # below which a kernel is not worth sharing, if a member may run it alone
    # Choices that change no bit are made as for large arrays, so that all sizes get one source.
    is_general: bool = False
    queues_ahead: bool = False  # the host queues work for it without looking at results

    def for_one_member(self) -> "Target":
        """One worker, which can call no library."""
        alone = replace(self, choose_team=lambda _: 1, caches=(), member_bytes=0, barrier_work=0)
        longest_run = self.longest_run and 2**62
        return replace(alone, library_product=2**63, longest_run=longest_run, is_general=False)
