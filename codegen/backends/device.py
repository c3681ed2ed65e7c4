"""The one interface to a GPU. CuPy and the simulator implement it; all above it is shared.

Work is ordered on the caller's current stream. Only `download` waits for it.
"""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from codegen.graph.routine import BLAS_PREFIX, Invocation
from codegen.graph.routine import Gemm as Gemm
from codegen.graph.sharding.links import Link

ALIGNMENT = 16  # bytes that a 128-bit access needs
INT_MAX = 2**31 - 1  # of blocks in a grid, and of cuBLAS's sizes

Scalars = Sequence[np.generic]  # of a kernel's parameters' own types; a pointer is `np.uintp`


def check_gemm(product: Gemm) -> None:
    batch, m, n, k = product.batch, product.m, product.n, product.k
    if product.dtype.name not in BLAS_PREFIX:
        raise TypeError(f"cuBLAS multiplies {', '.join(BLAS_PREFIX)}, not {product.dtype}.")
    if max(batch, m, n, k) > INT_MAX:
        raise ValueError(
            f"cuBLAS takes sizes up to {INT_MAX:,}, but this is {batch:,} products of "
            f"({m:,}, {k:,}) by ({k:,}, {n:,}). Split the product along its longest axis."
        )


class FftLayout(NamedTuple):
    """Unscaled transforms of contiguous signals. A real one's spectrum is halved."""

    dtype: np.dtype[Any]  # of the spectrum
    batch: int
    lengths: tuple[int, ...]
    is_inverse: bool
    is_real: bool


class Queued(NamedTuple):
    """A planned library call. It allocates nothing, waits for nothing, and can be captured."""

    scratch_bytes: int
    queue: Callable[[Sequence[int], int], None]  # the addresses of its arrays, and of its scratch


class DeviceArray(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...


@dataclass(frozen=True)
class Properties:
    name: str
    ordinal: int
    architecture: int  # 80 for sm_80
    multiprocessors: int
    cooperative: bool  # whether it can launch a grid whose blocks are all resident
    conditional: bool  # whether its graphs can have conditional nodes


class Device(Hashable, Protocol):
    @property
    def properties(self) -> Properties: ...

    def activate(self) -> AbstractContextManager[object]:
        """Makes this the current device. Every other method is called inside it."""

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        """A C-contiguous, aligned array from the pool, or MemoryError with the size needed."""

    def adopt(self, array: Any) -> DeviceArray:
        """A user's array on this device, copied only if it is not C-contiguous and aligned."""

    def address(self, array: DeviceArray) -> int: ...

    def upload(self, target: DeviceArray, source: NDArray[Any]) -> None:
        """Fills `target` from a C-contiguous array, which may be changed straight afterwards."""

    def download(self, source: DeviceArray) -> NDArray[Any]: ...

    def copy(self, target: int, source: int, nbytes: int) -> None: ...

    def signal(self, address: int) -> None:
        """Sets a word to one at once, past the work that is queued or running."""

    def is_busy(self) -> bool: ...

    def is_capturing(self) -> bool: ...

    def aside(self) -> AbstractContextManager[object]:
        """Work inside it goes to another stream, which is in no capture, and is waited for."""

    def load(
        self,
        source: str,
        names: Sequence[str],
        *,
        fastmath: bool,
        counted: bool = True,
        sizes: bytes = b"",
    ) -> list[Any]:
        """Compiles CUDA source through the cache, and gives its `extern "C"` kernels `names`.

        `sizes` are the contents of its table, if it is general. It is unloaded with its kernels.
        """

    def resident_blocks(self, kernel: Any, threads: int) -> int:
        """The largest grid that a cooperative launch of `kernel` may have."""

    def launch(
        self, kernel: Any, blocks: int, threads: int, args: Scalars, *, cooperative: bool = False
    ) -> None: ...

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """Records the launches that `work` makes, without running them, and gives their replay."""

    def new_condition(self) -> int:
        """In a capture: a handle that kernels can set, for one conditional node."""

    def conditional(self, condition: int, work: Callable[[], None], *, repeats: bool) -> None:
        """In a capture: records `work` as a body that runs if, or while, the condition is set."""

    def plan_product(self, product: Gemm) -> Queued: ...

    def plan_fft(self, layout: FftLayout) -> Queued:
        """An inverse real transform overwrites its input, which must be Hermitian."""

    def call(self, invocation: Invocation, addresses: Sequence[int]) -> None:
        """Runs a routine on the arrays at these addresses. Only a bare message can be captured."""

    def connect(self, comm: Any) -> Link:
        """NCCL among the devices of an mpi4py communicator's ranks, for the arrays of routines.

        All the ranks call it, and either all or none get a BackendUnavailableError.
        """


def refuse_in_capture(device: Device, what: str) -> None:
    if device.is_capturing():
        raise RuntimeError(
            f"{what} during stream capture.\nPass arrays that are on the device, and leave the "
            "results there."
        )
