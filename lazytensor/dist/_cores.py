"""Divides a host's cores among its ranks, for lazytensor's threads and for those of BLAS."""

import functools
import os
from collections.abc import Sequence
from typing import NamedTuple

import threadpoolctl

from codegen.backends.cpu import machine
from lazytensor.dist import _job

_BLAS_SETTINGS = "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "OMP_NUM_THREADS"


class Seat(NamedTuple):
    host: str
    cores: int  # a bit for each that the rank may run on


def seat() -> Seat:
    return Seat(_job.mpi().Get_processor_name(), sum(1 << k for k in machine.allowed_cores()))


def share(seats: Sequence[Seat]) -> None:
    """Among the ranks that have these seats, of which this one is one."""
    own = seat()
    machine.share_cores(sum(x.host == own.host and bool(x.cores & own.cores) for x in seats))
    if _job.mpi().COMM_WORLD.size > 1 and not any(map(os.environ.get, _BLAS_SETTINGS)):
        _limit_blas(machine.own_cores())


@functools.cache
def _limit_blas(threads: int) -> None:
    import scipy.linalg  # noqa: F401  SciPy has a BLAS of its own, which must be loaded by now

    for blas in threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers:
        blas.set_num_threads(min(blas.num_threads, threads))
