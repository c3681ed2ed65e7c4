"""The device interface on the simulator. It counts what crosses between host and device, and
refuses what a GPU would refuse or get silently wrong.
"""

import contextlib
import functools
import itertools
import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from codegen import options, threads
from codegen.backends.cuda.sim import libraries
from codegen.backends.cuda.sim.graphs import Recording
from codegen.backends.cuda.sim.kernel import Grid, Kernel, KernelFault, load
from codegen.backends.cuda.sim.link import SimLink
from codegen.backends.cuda.sim.memory import POISON, Allocation, Memory
from codegen.backends.device import (
    INT_MAX,
    DeviceArray,
    FftLayout,
    Gemm,
    Properties,
    Queued,
    Scalars,
    refuse_in_capture,
)
from codegen.errors import BackendUnavailableError
from codegen.graph.node import DType, Shape, Type
from codegen.graph.routine import Invocation
from codegen.graph.sharding.links import Link, on_device

_DLPACK_EXTENSION = 12  # kDLExtDev
_BLOCKS_PER_MULTIPROCESSOR = 2
_NODES_PER_QUERY = 256
_SCRATCH = Type((256,), np.dtype(np.uint8))


@dataclass
class Counters:
    launches: int = 0  # of kernels and libraries, one by one: neither recorded nor replayed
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
        self._device.copy(copied._allocation.address, self._allocation.address, self.nbytes)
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


class _Stream(threading.local):
    """Like CuPy's current stream, it belongs to one host thread."""

    recording: Recording | None = None
    pending: Iterator[None] | None = None  # the rest of a graph that has conditional nodes


# The scheduler's state and the signal handlers belong to the process, not to one device.
_lock = threads.Lock()


class SimDevice:
    """Runs each piece of work at once. Tests may change the public attributes."""

    properties = Properties(
        "simulator", 0, architecture=80, multiprocessors=2, cooperative=True, conditional=True
    )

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
        self._stream = _Stream()

    @property
    def used_bytes(self) -> int:
        with _lock:
            return self._memory.used

    def activate(self) -> AbstractContextManager[object]:
        return contextlib.nullcontext()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> SimArray:
        self._refuse_in_capture("An allocation")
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
        refuse_in_capture(self, "A NumPy array cannot be uploaded")
        self._wait()
        if not isinstance(source, np.ndarray) or source.dtype != target.dtype:
            raise TypeError(f"An upload to {target} needs a NumPy array of that dtype.")
        if source.shape != target.shape:
            raise ValueError(f"An array of shape {source.shape} cannot fill {target}.")
        with _lock:
            self._contents(target)[...] = source
            self.counters.uploads += 1
            self.counters.uploaded_bytes += source.nbytes

    def download(self, source: DeviceArray) -> NDArray[Any]:
        refuse_in_capture(self, "A result cannot come to the host")
        self._wait()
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
        self._refuse_in_capture("Loading a module")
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
        pointers = {k: x.item() for k, x in enumerate(args) if x.dtype == np.uintp and x}
        with _lock:
            self.counters.launches += not self.is_capturing()
            for index, address in pointers.items():
                self._find(address, 0, kernel.name, index)
        self._queue(functools.partial(self._run, kernel, grid, pointers))

    def copy(self, target: int, source: int, nbytes: int) -> None:
        def run() -> None:
            type = Type((nbytes,), np.dtype(np.uint8))
            with _lock:
                self._view(target, type, "copy", 0)[:] = self._view(source, type, "copy", 1)

        self._queue(run)

    def signal(self, address: int) -> None:
        self._views([address], [Type((1,), np.dtype(np.int64))], "signal")[0].fill(1)

    def _queue(self, work: Callable[[], None]) -> None:
        if recording := self._stream.recording:
            recording.nodes.append(work)
        else:
            self._wait()
            work()

    def _wait(self) -> None:
        while self.is_busy():
            pass

    def is_busy(self) -> bool:
        """A graph with conditional nodes makes its way only as the host waits for it."""
        self._refuse_in_capture("A query")
        pending, self._stream.pending = self._stream.pending, None
        if pending and len([*itertools.islice(pending, _NODES_PER_QUERY)]) == _NODES_PER_QUERY:
            self._stream.pending = pending
        return bool(self._stream.pending)

    def is_capturing(self) -> bool:
        return self._stream.recording is not None

    @contextlib.contextmanager
    def _on_stream(self, recording: Recording | None) -> Iterator[None]:
        stream = self._stream
        outer, stream.recording, stream.pending = (
            (stream.recording, stream.pending),
            recording,
            None,
        )
        try:
            yield
        finally:
            stream.recording, stream.pending = outer

    def aside(self) -> AbstractContextManager[object]:
        return self._on_stream(None)

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        self._refuse_in_capture("Another capture")
        with self._on_stream(graph := Recording()):
            work()
        graph.instantiate()

        def replay() -> None:
            self._refuse_in_capture("A replay")
            self._wait()
            with _lock:
                self.counters.graph_launches += 1
            self._stream.pending = graph.start()
            if not graph.conditions:
                self._wait()

        return replay

    def _recording(self) -> Recording:
        if not (self.properties.conditional and self._stream.recording):
            raise RuntimeError("A conditional node needs a capture, and a driver that has them.")
        return self._stream.recording

    def new_condition(self) -> int:
        return self._recording().new_condition()

    def conditional(self, condition: int, work: Callable[[], None], *, repeats: bool) -> None:
        with self._on_stream(self._recording().add_body(condition, repeats)):
            work()

    def plan_product(self, product: Gemm) -> Queued:
        return self._planned("gemm", *libraries.product(product))

    def plan_fft(self, layout: FftLayout) -> Queued:
        return self._planned("fft", *libraries.transform(layout))

    def _planned(self, name: str, types: Sequence[Type], function: Callable[..., None]) -> Queued:
        self._refuse_in_capture("Planning")

        def run(addresses: Sequence[int], scratch: int) -> None:
            self._views((scratch,), [_SCRATCH], f"{name}'s scratch")[0].fill(POISON)
            with np.errstate(all="ignore"):
                function(*self._views(addresses, types, name))
            self.counters.library_calls += 1

        def queue(addresses: Sequence[int], scratch: int) -> None:
            self.counters.launches += not self.is_capturing()
            self._queue(functools.partial(run, tuple(addresses), scratch))

        return Queued(_SCRATCH.nbytes, queue)

    def call(self, invocation: Invocation, addresses: Sequence[int]) -> None:
        """NumPy stands for the device's library, and works on its memory where it lies."""
        routine, recording = invocation.routine, self._stream.recording
        if not routine.is_bare_message:
            self._refuse_in_capture(f"A library's {routine.name}", NotImplementedError)
        elif recording and recording.parent:
            raise RuntimeError("NCCL records host nodes, which a conditional node may not hold.")

        def run() -> None:
            self.counters.library_calls += 1
            on_device(invocation, self).run(
                np, self._views(addresses, invocation.types, routine.name)
            )

        self.counters.launches += not recording
        self._queue(run)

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

    def _views(self, addresses: Sequence[int], types: Sequence[Type], user: str) -> list[Any]:
        with _lock:
            places = enumerate(zip(addresses, types, strict=True))
            return [self._view(address, type, user, k) for k, (address, type) in places]

    def _run(self, kernel: Kernel, grid: Grid, pointers: dict[int, int]) -> None:
        """A graph does not keep its buffers alive."""
        with _lock:
            buffers = {k: self._find(address, 0, kernel.name, k) for k, address in pointers.items()}
            self.counters.kernels[kernel.name] += 1
            try:
                kernel.run(grid, self.reverse, self.time_limit)
            finally:  # so that a later kernel is not blamed
                overrun = [index for index, buffer in buffers.items() if buffer.take_overrun()]
        if overrun:
            raise KernelFault(
                f"{kernel.name}: out-of-bounds write just past argument {overrun[0]}."
            )

    def _find(self, address: int, size: int, user: str, index: int) -> Allocation:
        if (allocation := self._memory.find(address, size)) is None:
            raise KernelFault(f"{user}: argument {index} is not within live device memory.")
        return allocation

    def _contents(self, array: DeviceArray) -> NDArray[Any]:
        return self.adopt(array)._allocation.bytes.view(array.dtype).reshape(array.shape)

    def _refuse_in_capture(self, what: str, error: type[Exception] = RuntimeError) -> None:
        if self.is_capturing():
            raise error(f"{what} is not allowed during stream capture.")


def open_device() -> SimDevice:
    """The process's one simulated GPU."""
    with _lock:
        return _device()


@functools.cache
def _device() -> SimDevice:
    return SimDevice()
