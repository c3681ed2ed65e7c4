"""The device interface on a real GPU, through CuPy, which is imported only when one is opened."""

import collections
import contextlib
import functools
import math
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen import threads
from codegen.backends.cuda import capturing, conditions, libraries, nvrtc, vendor
from codegen.backends.cuda.nccl import NcclLink
from codegen.backends.device import (
    ALIGNMENT,
    INT_MAX,
    DeviceArray,
    FftLayout,
    Properties,
    Queued,
    Scalars,
    refuse_in_capture,
)
from codegen.backends.launcher import local_ranks
from codegen.emit.sizes import with_table
from codegen.errors import BackendUnavailableError
from codegen.graph.routine import Gemm, Invocation
from codegen.graph.sharding.links import Link, on_device

_DLPACK_CUDA = 2, 13  # kDLCUDA and kDLCUDAManaged
FIRST_CUPY = 14
LARGEST_STAGED = 1 << 16  # bytes of an upload that are copied, so that it need not be waited for


def _let_go(stream: Any, memory: Any) -> None:
    """`memory` is held until this returns."""
    stream.synchronize()


def open_device(ordinal: int | None = None) -> "CupyDevice":
    """GPU number `ordinal`, or CuPy's current one."""
    cupy = _import_cupy()
    try:
        count = cupy.cuda.runtime.getDeviceCount()
        if ordinal is None:
            _claim_own_gpu(count)
            ordinal = cupy.cuda.runtime.getDevice()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise BackendUnavailableError(
            f"CuPy found no usable GPU ({error}). Check that `nvidia-smi` lists one, that its "
            "driver is as new as CuPy's CUDA and that CUDA_VISIBLE_DEVICES does not hide it, "
            "or use backend='cpu'."
        ) from error
    if not 0 <= ordinal < count:
        raise BackendUnavailableError(
            f"There is no GPU {ordinal}: CUDA sees {count}, numbered from 0. "
            "Choose one of those, or check CUDA_VISIBLE_DEVICES."
        )
    return _device(ordinal)


@functools.cache
def _claim_own_gpu(count: int) -> None:
    """Ranks on one host take its GPUs in turn, unless the program has chosen one."""
    runtime = _import_cupy().cuda.runtime
    if count and (own := local_ranks().own % count) and runtime.getDevice() == 0:
        runtime.setDevice(own)


def _import_nccl() -> Any:
    with warnings.catch_warnings(action="ignore"):  # its absence is reported once, by one rank
        from cupy.cuda import nccl
    return nccl


def _import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise BackendUnavailableError(
            "The CUDA back end needs CuPy, which could not be imported. Run `pip install "
            "'lazytensor[cuda12]'` (or cuda13, to match the driver), or use backend='cpu'."
        ) from error
    if int(cupy.__version__.partition(".")[0]) < FIRST_CUPY:
        raise BackendUnavailableError(
            f"The CUDA back end needs CuPy {FIRST_CUPY} or later, but this is {cupy.__version__}. "
            "Run `pip install 'lazytensor[cuda12]'` (or cuda13, to match the driver)."
        )
    return cupy


@functools.cache
def _device(ordinal: int) -> "CupyDevice":
    device = CupyDevice(ordinal)
    major, minor = nvrtc.version(device.driver)  # nothing can run that cannot be compiled
    if major > device.driver:
        raise BackendUnavailableError(
            f"NVRTC {major}.{minor} makes code that this driver, for CUDA {device.driver}, cannot "
            f"load. Run `pip install 'lazytensor[cuda{device.driver}]'`, or update the driver."
        )
    return device


class CupyDevice:
    """Arrays are `cupy.ndarray`s and kernels are `cupy.cuda.Function`s."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self._cupy = _import_cupy()
        version = self._cupy.cuda.runtime.driverGetVersion()
        self.driver: int = version // 1000
        self._conditions = conditions.open_driver(version)
        self._staged: collections.deque[tuple[Any, NDArray[Any]]] = collections.deque()
        self._staging = threads.Lock()
        found = self._cupy.cuda.runtime.getDeviceProperties(ordinal)
        self.properties = Properties(
            name=found["name"].decode(errors="replace"),
            ordinal=ordinal,
            architecture=10 * found["major"] + found["minor"],
            multiprocessors=found["multiProcessorCount"],
            cooperative=bool(found["cooperativeLaunch"]),
            conditional=self._conditions is not None,
        )

    def _stream(self) -> int:
        return int(self._cupy.cuda.get_current_stream().ptr)

    def activate(self) -> AbstractContextManager[object]:
        current: AbstractContextManager[object] = self._cupy.cuda.Device(self.ordinal)
        return current

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        try:
            array: DeviceArray = self._cupy.empty(shape, dtype)
        except self._cupy.cuda.memory.OutOfMemoryError as error:
            raise MemoryError(
                f"GPU {self.ordinal} ({self.properties.name}) has no room for "
                f"{math.prod(shape) * dtype.itemsize:,} bytes. Free other device arrays, use "
                "a smaller problem or dtype, or use backend='cpu'."
            ) from error
        return array

    def adopt(self, array: Any) -> DeviceArray:
        if not isinstance(array, self._cupy.ndarray):
            locate = getattr(array, "__dlpack_device__", None)
            if locate is None or locate()[0] not in _DLPACK_CUDA:
                raise TypeError(
                    f"This {type(array).__name__} is not on a CUDA device. "
                    "Move it there with lt.to_device."
                )
            # The producer is given our current stream, and orders its pending work before it.
            array = self._cupy.from_dlpack(array)
            # It knows nothing of our work, and may reuse the memory as soon as we let go of it.
            stream = self._cupy.cuda.get_current_stream()
            weakref.finalize(array, _let_go, stream, array.data).atexit = False
            if self.is_capturing():
                capturing.keep(array)
        if array.device.id != self.ordinal:
            raise ValueError(
                f"An array is on GPU {array.device.id}, but this call runs on GPU {self.ordinal}. "
                "Move all the arguments to one device."
            )
        adopted: DeviceArray = array
        if not array.flags.c_contiguous or array.data.ptr % ALIGNMENT:
            adopted = self.empty(array.shape, array.dtype)
            self._cupy.copyto(adopted, array)
        return adopted

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def upload(self, target: Any, source: NDArray[Any]) -> None:
        """CUDA may read the host's memory at any time until the stream reaches the copy."""
        refuse_in_capture(self, "A NumPy array cannot be uploaded")
        stream = self._cupy.cuda.get_current_stream()
        if source.nbytes > LARGEST_STAGED:
            target.set(source)
            stream.synchronize()
            return
        target.set(private := source.copy())
        done = self._cupy.cuda.Event(disable_timing=True)
        done.record(stream)
        with self._staging:
            while self._staged and self._staged[0][0].done:
                self._staged.popleft()
            self._staged.append((done, private))

    def copy(self, target: int, source: int, nbytes: int) -> None:
        runtime = self._cupy.cuda.runtime
        runtime.memcpyAsync(target, source, nbytes, runtime.memcpyDeviceToDevice, self._stream())

    def signal(self, address: int) -> None:
        """It allocates nothing, as that could wait for the very work that is to be stopped."""
        runtime, one = self._cupy.cuda.runtime, np.ones(1, np.int64)
        with self.aside():
            runtime.memcpyAsync(
                address, one.ctypes.data, 8, runtime.memcpyHostToDevice, self._stream()
            )

    def is_busy(self) -> bool:
        return not self._cupy.cuda.get_current_stream().done

    def is_capturing(self) -> bool:
        """The default stream cannot be, and asking it would spoil another thread's capture."""
        stream = self._cupy.cuda.get_current_stream()
        return bool(stream.ptr and stream.is_capturing())

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        relaxed = self._conditions.relaxed() if self._conditions else contextlib.nullcontext()
        with relaxed, self._cupy.cuda.Stream(non_blocking=True) as stream:
            yield
            stream.synchronize()

    def download(self, source: Any) -> NDArray[Any]:
        refuse_in_capture(self, "A result cannot come to the host")
        # Without `out`, CuPy on a machine with unified memory gives a view, and does not wait.
        host = np.empty(source.shape, source.dtype)
        source.get(out=host)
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
        architecture = self.properties.architecture
        cubin = nvrtc.compile_cubin(
            source, architecture, fastmath=fastmath, counted=counted, driver=self.driver
        ).read_bytes()
        module = self._cupy.cuda.Module()  # CuPy would keep that of a RawModule for ever
        module.load(with_table(cubin, sizes) if sizes else cubin)
        return [module.get_function(name) for name in names]

    def resident_blocks(self, kernel: Any, threads: int) -> int:
        occupancy = self._cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor
        return int(occupancy(kernel.ptr, threads, 0)) * self.properties.multiprocessors

    def launch(
        self, kernel: Any, blocks: int, threads: int, args: Scalars, *, cooperative: bool = False
    ) -> None:
        # CuPy would run an empty grid as one block, and shrink a cooperative one to fit.
        most = self.resident_blocks(kernel, threads) if cooperative else INT_MAX
        if not 1 <= blocks <= most or threads < 1:
            raise ValueError(
                f"A kernel cannot run as {blocks} blocks of {threads} threads: "
                f"it takes 1 to {most} blocks."
            )
        kernel((blocks,), (threads,), tuple(args), enable_cooperative_groups=cooperative)

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        # The default stream cannot be captured, and using it would invalidate a blocking stream.
        with self._cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                work()
            except BaseException:
                with contextlib.suppress(self._cupy.cuda.runtime.CUDARuntimeError):
                    stream.end_capture()
                raise
            graph = stream.end_capture()
        replay: Callable[[], None] = graph.launch  # on the stream that is current at each call
        return replay

    def new_condition(self) -> int:
        assert self._conditions
        return self._conditions.new(self._stream())

    def conditional(self, condition: int, work: Callable[[], None], *, repeats: bool) -> None:
        assert self._conditions
        outer = self._stream()
        with self._cupy.cuda.Stream(non_blocking=True) as inner:
            self._conditions.add(outer, condition, repeats, inner.ptr, work)

    @threads.lazy
    def _blas(self) -> vendor.Blas:
        return vendor.Blas(libraries.load("cublas", self.driver), self._stream)

    def plan_product(self, product: Gemm) -> Queued:
        return self._blas.plan(product)

    def plan_fft(self, layout: FftLayout) -> Queued:
        return vendor.plan_fft(libraries.load("cufft", self.driver), layout, self._stream)

    def call(self, invocation: Invocation, addresses: Sequence[int]) -> None:
        cupy, arrays = self._cupy, []
        for address, type in zip(addresses, invocation.types, strict=True):
            memory = cupy.cuda.UnownedMemory(address, type.nbytes, None, self.ordinal)
            pointer = cupy.cuda.MemoryPointer(memory, 0) if type.size else None
            arrays.append(cupy.ndarray(*type, pointer))
        on_device(invocation, self).run(cupy, arrays)

    def connect(self, comm: Any) -> Link:
        return NcclLink(self._cupy, _import_nccl(), self.ordinal, comm)
