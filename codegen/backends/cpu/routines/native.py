"""What the compiled loop needs in order to call a routine."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from importlib import resources
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from codegen.backends.cpu import native
from codegen.backends.cpu.blocks import address
from codegen.backends.toolchain import Compiler

WORK_PER_MEMBER = 20_000  # below which a share takes less time than moving its data between cores


class Bound(NamedTuple):
    """An `lt_routine` of team.h, and its plan."""

    function: int
    plan: NDArray[np.int64]
    tables: Sequence[Any] = ()  # to which the plan points

    @property
    def cells(self) -> tuple[int, int]:
        return self.function, address(self.plan)


class Native(NamedTuple):
    bind: Callable[[Compiler], Bound]
    workspace_bytes: int
    members: int  # that have a share of the work
    uses_blas: bool = False


def members_for(work: float, team: int) -> int:
    return max(min(team, int(work / WORK_PER_MEMBER)), 1)


def source_of(names: str, settings: str = "") -> str:
    """A translation unit of these files, which are parted by spaces."""
    texts = (resources.files(__package__).joinpath(x).read_text("utf-8") for x in names.split())
    return native.runtime_source(settings + "".join(texts))


@functools.cache
def library(compiler: Compiler, names: str, settings: str = "") -> ctypes.CDLL:
    flags = *native.flags(False), "-ffp-contract=fast", "-fno-strict-aliasing"
    return compiler.load(source_of(names, settings), flags, native.GCC_FLAGS, counted=False)
