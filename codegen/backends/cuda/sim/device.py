"""The device interface on the simulator. It counts what crosses between host and device, and
refuses what a GPU would refuse or get silently wrong.
"""

import contextlib
import functools
import math
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from codegen import options, threads
from codegen.backends.cuda.sim.kernel import Grid, Kernel, KernelFault, load
from codegen.backends.cuda.sim.link import SimLink
from codegen.backends.cuda.sim.memory import Allocation, Memory
from codegen.backends.device import INT_MAX, DeviceArray, Gemm, Properties, Scalars, check_gemm
from codegen.errors import BackendUnavailableError
from codegen.graph.node import DType, Shape, Type
from codegen.graph.routine import Invocation
from codegen.graph.sharding.links import Link, on_device

_DLPACK_EXTENSION = 12  # kDLExtDev
_BLOCKS_PER_MULTIPROCESSOR = 2


@dataclass
class Counters:
    launches: int = 0  # made one by one: neither recorded nor replayed
    graph_launches: int = 0
    uploads: int = 0
    downloads: int = 0
    uploaded_bytes: int = 0
    downloaded_bytes: int = 0
    synchronisations: int = 0
    allocations: int = 0
    library_calls: int = 0
    kernels: Counter[str] = field(default_factory=Counter)  # runs by name, replays included

    def reset(self) -> None:
        vars(self).update(vars(Counters()))


class SimArray:
    """A C-contiguous array in simulated device memory, which the host reads only by `get`."""

    def __init__(self, device: "SimDevice", memory: Allocation, shape: Shape, dtype: DType) -> None:
        self._device, self._allocation = device, memory
        self.shape, self.dtype = shape, dtype
        self.ndim, self.size, self.nbytes = len(shape), math.prod(shape), memory.bytes.size

    def get(self) -> NDArray[Any]:
        return self._device.download(self)

    def copy(self) -> "SimArray":
        copied = self._device.empty(self.shape, self.dtype)
        copied._allocation.bytes[:] = self._allocation.bytes
        return copied

    def reshape(self, shape: int | tuple[int, ...]) -> "SimArray":
        sizes = self._device._contents(self).reshape(shape).shape
        return SimArray(self._device, self._allocation, sizes, self.dtype)

    def view(self, dtype: np.dtype[Any]) -> "SimArray":
        sizes = self._device._contents(self).view(dtype).shape
        return SimArray(self._device, self._allocation, sizes, np.dtype(dtype))

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_EXTENSION, 0

    def __dlpack__(self, **options: object) -> NoReturn:
        raise BufferError("No other library can use simulated device memory. Use `.get()`.")

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __reduce__(self) -> tuple[Any, ...]:
        return _uploaded, (self.get(),)

    def __repr__(self) -> str:
        return f"SimArray(shape={self.shape}, dtype={self.dtype})"


def _uploaded(values: NDArray[Any]) -> SimArray:
    device = open_device()
    array = device.empty(values.shape, values.dtype)
    device.upload(array, values)
    return array


@dataclass(frozen=True)
class _Launch:
    kernel: Kernel
    grid: Grid
    # By argument. Weak, because a CUDA graph does not keep its buffers alive.
    buffers: dict[int, weakref.ref[Allocation]]


class _Capture(threading.local):
    """Like CuPy's current stream, a capture belongs to one host thread."""

    launches: list[_Launch] | None = None


# The scheduler's state and the signal handlers belong to the process, not to one device.
_lock = threads.Lock()


class SimDevice:
    """Runs each piece of work at once. Tests may change the public attributes."""

    properties = Properties("simulator", 0, architecture=80, multiprocessors=2, cooperative=True)

    def __init__(self) -> None:
        order = options.choice("SIM_ORDER", ("forward", "reverse"))
        self.reverse = order == "reverse"  # also guards the start of new arrays, not the end
        self.capacity = 4 << 30  # bytes
        self.time_limit = 120.0  # processor seconds for one kernel
        self.portable = False  # whether kernels loaded from now on switch fibers by ucontext
        self.has_nccl = True
        self.nccl_calls: Counter[str] = Counter()
        self.counters = Counters()
        self._memory = Memory()
        self._capture = _Capture()

    @property
    def used_bytes(self) -> int:
        with _lock:
            return self._memory.used

    def activate(self) -> AbstractContextManager[object]:
        return contextlib.nullcontext()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> SimArray:
        dtype = np.dtype(dtype)
        size = math.prod(shape) * dtype.itemsize
        with _lock:
            if size and size > self.capacity - self.used_bytes:
                raise MemoryError(
                    f"The simulated GPU has no room for {size:,} bytes. Free other device "
                    "arrays, use a smaller problem or dtype, or use backend='cpu'."
                )
            allocation = self._memory.allocate(size, guard_start=self.reverse)
            self.counters.allocations += 1
        return SimArray(self, allocation, tuple(shape), dtype)

    def adopt(self, array: Any) -> SimArray:
        if not isinstance(array, SimArray) or array._device is not self:
            raise TypeError(
                f"This {type(array).__name__} is not on the simulated device. "
                "Move it there with lt.to_device."
            )
        return array

    def address(self, array: DeviceArray) -> int:
        return self.adopt(array)._allocation.address

    def upload(self, target: DeviceArray, source: NDArray[Any]) -> None:
        self._refuse_in_capture("An upload")
        if not isinstance(source, np.ndarray) or source.dtype != target.dtype:
            raise TypeError(f"An upload to {target} needs a NumPy array of that dtype.")
        if source.shape != target.shape:
            raise ValueError(f"An array of shape {source.shape} cannot fill {target}.")
        with _lock:
            self._contents(target)[...] = source
            self.counters.uploads += 1
            self.counters.uploaded_bytes += source.nbytes

    def download(self, source: DeviceArray) -> NDArray[Any]:
        self._refuse_in_capture("A download")
        with _lock:
            host = self._contents(source).copy()
            self.counters.downloads += 1
            self.counters.downloaded_bytes += host.nbytes
            self.counters.synchronisations += 1
        return host

    def load(
        self,
        source: str,
        names: Sequence[str],
        *,
        fastmath: bool,
        counted: bool = True,
        sizes: bytes = b"",
    ) -> list[Any]:
        """`fastmath` permits fused multiply-adds, and the simulator never makes them."""
        with _lock:
            return load(source, names, sizes, counted=counted, portable=self.portable)

    def resident_blocks(self, kernel: Kernel, threads: int) -> int:
        if threads > kernel.max_threads:
            return 0
        return _BLOCKS_PER_MULTIPROCESSOR * self.properties.multiprocessors

    def launch(
        self, kernel: Kernel, blocks: int, threads: int, args: Scalars, *, cooperative: bool = False
    ) -> None:
        most = self.resident_blocks(kernel, 1) if cooperative else INT_MAX
        if not (1 <= blocks <= most and 1 <= threads <= kernel.max_threads):
            raise ValueError(
                f"{kernel.name} cannot run as {blocks} blocks of {threads} threads: "
                f"it takes 1 to {most} blocks of 1 to {kernel.max_threads}."
            )
        grid = Grid(blocks, threads, cooperative, kernel.pack(args))
        with _lock:
            buffers = {
                index: weakref.ref(self._find(argument.item(), 0, kernel.name, index))
                for index, argument in enumerate(args)
                if argument.dtype == np.uintp and argument
            }
            launch = _Launch(kernel, grid, buffers)
            if self._capture.launches is not None:
                self._capture.launches.append(launch)
            else:
                self.counters.launches += 1
                self._run(launch)

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        self._refuse_in_capture("Another capture")
        launches: list[_Launch] = []
        self._capture.launches = launches
        try:
            work()
        finally:
            self._capture.launches = None

        def replay() -> None:
            self._refuse_in_capture("A replay")
            with _lock:
                self.counters.graph_launches += 1
                for launch in launches:
                    self._run(launch)

        return replay

    def gemm(self, product: Gemm, a: int, b: int, c: int) -> None:
        self._refuse_in_capture("A cuBLAS call", NotImplementedError)
        dtype, batch, m, n, k = product.dtype, product.batch, product.m, product.n, product.k
        check_gemm(product)

        def matrices(index: int, rows: int, columns: int, transposed: bool) -> NDArray[Any]:
            if transposed:
                return matrices(index, columns, rows, False).swapaxes(1, 2)
            return self._view((a, b, c)[index], Type((batch, rows, columns), dtype), "gemm", index)

        with _lock, np.errstate(all="ignore"):
            left = matrices(0, m, k, product.transpose_a)
            right = matrices(1, k, n, product.transpose_b)
            result = matrices(2, m, n, False)
            if np.may_share_memory(result, left) or np.may_share_memory(result, right):
                raise KernelFault("gemm: the result overlaps an operand.")
            np.matmul(left, right, out=result)
            self.counters.library_calls += 1

    def call(self, invocation: Invocation, addresses: Sequence[int]) -> None:
        """NumPy stands for the device's library, and works on its memory where it lies."""
        name = invocation.routine.name
        self._refuse_in_capture(f"A library's {name}", NotImplementedError)
        with _lock:
            places = enumerate(zip(addresses, invocation.types, strict=True))
            arrays = [self._view(address, type, name, k) for k, (address, type) in places]
            self.counters.library_calls += 1
        on_device(invocation, self).run(np, arrays)

    def connect(self, comm: Any) -> Link:
        if not all(comm.allgather(self.has_nccl)):
            raise BackendUnavailableError("The simulator's NCCL is turned off.")
        return SimLink(comm, self.nccl_calls)

    def _view(self, address: int, type: Type, user: str, index: int) -> NDArray[Any]:
        if not type.size:
            return np.empty(*type)
        if address % type.dtype.itemsize:
            raise KernelFault(f"{user}: argument {index} is misaligned.")
        allocation = self._find(address, type.nbytes, user, index)
        span = allocation.bytes[address - allocation.address :][: type.nbytes]
        return span.view(type.dtype).reshape(type.shape)

    def _run(self, launch: _Launch) -> None:
        name = launch.kernel.name
        buffers: dict[int, Allocation] = {}
        for index, reference in launch.buffers.items():
            if (allocation := reference()) is None:
                raise KernelFault(f"{name}: argument {index} has been freed.")
            buffers[index] = allocation
        self.counters.kernels[name] += 1
        try:
            launch.kernel.run(launch.grid, self.reverse, self.time_limit)
        finally:  # so that a later kernel is not blamed
            overrun = [index for index, buffer in buffers.items() if buffer.take_overrun()]
        if overrun:
            raise KernelFault(f"{name}: out-of-bounds write just past argument {overrun[0]}.")

    def _find(self, address: int, size: int, user: str, index: int) -> Allocation:
        if (allocation := self._memory.find(address, size)) is None:
            raise KernelFault(f"{user}: argument {index} is not within live device memory.")
        return allocation

    def _contents(self, array: DeviceArray) -> NDArray[Any]:
        return self.adopt(array)._allocation.bytes.view(array.dtype).reshape(array.shape)

    def _refuse_in_capture(self, what: str, error: type[Exception] = RuntimeError) -> None:
        if self._capture.launches is not None:
            raise error(f"{what} is not allowed during stream capture.")


def open_device() -> SimDevice:
    """The process's one simulated GPU."""
    with _lock:
        return _device()


@functools.cache
def _device() -> SimDevice:
    return SimDevice()
