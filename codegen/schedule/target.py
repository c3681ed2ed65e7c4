"""What the scheduler needs to know about the machine. Each back end describes its own."""

from collections.abc import Callable
from dataclasses import dataclass

from codegen.schedule.buffer import Buffers
from codegen.schedule.program import Block, Kernel


@dataclass(frozen=True)
class Target:
    enough_rows: int  # an axis this long has work for the whole team
    long_row: int  # elements above which a row is too much for one member
    scratch_bytes: int  # that one row of a kernel may keep between its sweeps
    library_product: int  # multiplications from which BLAS beats generated code
    choose_team: Callable[[Block], int]
    partition: Callable[[Kernel, int, Buffers], Kernel]  # divides its rows among a team
    thin_product: int = 0  # but not if one side of the result is at most this long
    cached_bytes: int = 0  # an array this small stays in a member's cache between kernels
    # For a wavefront: the caches that it may aim to stay in, in bytes for each member.
    caches: tuple[int, ...] = ()
