"""The device interface on a real GPU, through CuPy, which is imported only when one is opened."""

import contextlib
import functools
import math
import warnings
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.backends.cuda import nvrtc
from codegen.backends.cuda.nccl import NcclLink
from codegen.backends.device import ALIGNMENT, INT_MAX, DeviceArray, Properties, Scalars, check_gemm
from codegen.backends.launcher import local_ranks
from codegen.errors import BackendUnavailableError
from codegen.graph.routine import BLAS_PREFIX, Gemm, Invocation
from codegen.graph.sharding.links import Link, on_device

_DLPACK_CUDA = 2, 13  # kDLCUDA and kDLCUDAManaged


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
    return cupy


@functools.cache
def _device(ordinal: int) -> "CupyDevice":
    nvrtc.version()  # a device that nothing can be compiled for is not available
    return CupyDevice(ordinal)


class CupyDevice:
    """Arrays are `cupy.ndarray`s and kernels are `cupy.RawKernel`s."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self._cupy = _import_cupy()
        found = self._cupy.cuda.runtime.getDeviceProperties(ordinal)
        self.properties = Properties(
            name=found["name"].decode(errors="replace"),
            ordinal=ordinal,
            architecture=10 * found["major"] + found["minor"],
            multiprocessors=found["multiProcessorCount"],
            cooperative=bool(found["cooperativeLaunch"]),
        )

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
        target.set(source)
        # The driver has read pageable memory by now, but reads pinned memory when it gets to it.
        if source.size and self._cupy.cuda.pinned_memory.is_memory_pinned(source.ctypes.data):
            self._cupy.cuda.get_current_stream().synchronize()

    def download(self, source: Any) -> NDArray[Any]:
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
        cubin = nvrtc.compile_cubin(source, architecture, fastmath=fastmath, counted=counted)
        module = self._cupy.RawModule(path=str(nvrtc.with_sizes(cubin, sizes) if sizes else cubin))
        return [module.get_function(name) for name in names]

    def resident_blocks(self, kernel: Any, threads: int) -> int:
        occupancy = self._cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor
        return int(occupancy(kernel.kernel.ptr, threads, 0)) * self.properties.multiprocessors

    def launch(
        self, kernel: Any, blocks: int, threads: int, args: Scalars, *, cooperative: bool = False
    ) -> None:
        # CuPy would run an empty grid as one block, and shrink a cooperative one to fit.
        most = self.resident_blocks(kernel, threads) if cooperative else INT_MAX
        if not 1 <= blocks <= most or threads < 1:
            raise ValueError(
                f"{kernel.name} cannot run as {blocks} blocks of {threads} threads: "
                f"it takes 1 to {most} blocks."
            )
        # A RawKernel is cooperative or not for life; the function inside it chooses per launch.
        kernel.kernel((blocks,), (threads,), tuple(args), enable_cooperative_groups=cooperative)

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

    def gemm(self, product: Gemm, a: int, b: int, c: int) -> None:
        batch, m, n, k = product.batch, product.m, product.n, product.k
        check_gemm(product)
        if not batch * m * n:
            return
        if not k:
            size, cuda = batch * m * n * product.dtype.itemsize, self._cupy.cuda
            cuda.runtime.memsetAsync(c, 0, size, cuda.get_current_stream().ptr)
            return

        cublas = self._cublas()
        multiply = getattr(cublas, BLAS_PREFIX[product.dtype.name] + "gemmStridedBatched")
        one, zero = np.ones(1, product.dtype), np.zeros(1, product.dtype)
        # The handle is shared with the user's own CuPy code, so its modes are put back.
        handle = self._cupy.cuda.device.get_cublas_handle()
        pointer_mode, math_mode = cublas.getPointerMode(handle), cublas.getMathMode(handle)
        try:
            cublas.setPointerMode(handle, cublas.CUBLAS_POINTER_MODE_HOST)
            cublas.setMathMode(handle, cublas.CUBLAS_DEFAULT_MATH)  # no TF32
            # cuBLAS is column-major, so it is asked for C' = B' A'. CuPy sets the current stream.
            multiply(
                handle,
                cublas.CUBLAS_OP_T if product.transpose_b else cublas.CUBLAS_OP_N,
                cublas.CUBLAS_OP_T if product.transpose_a else cublas.CUBLAS_OP_N,
                *(n, m, k),
                one.ctypes.data,
                *(b, k if product.transpose_b else n, k * n),
                *(a, m if product.transpose_a else k, m * k),
                zero.ctypes.data,
                *(c, n, m * n),
                batch,
            )
        finally:
            cublas.setPointerMode(handle, pointer_mode)
            cublas.setMathMode(handle, math_mode)

    def call(self, invocation: Invocation, addresses: Sequence[int]) -> None:
        cupy, arrays = self._cupy, []
        for address, type in zip(addresses, invocation.types, strict=True):
            memory = cupy.cuda.UnownedMemory(address, type.nbytes, None, self.ordinal)
            pointer = cupy.cuda.MemoryPointer(memory, 0) if type.size else None
            arrays.append(cupy.ndarray(*type, pointer))
        on_device(invocation, self).run(cupy, arrays)

    def connect(self, comm: Any) -> Link:
        return NcclLink(self._cupy, _import_nccl(), self.ordinal, comm)

    def _cublas(self) -> Any:
        try:
            return self._cupy.cuda.cublas
        except ImportError as error:
            raise BackendUnavailableError(
                "Large matrix products need cuBLAS, which could not be loaded. Run `pip install "
                "'lazytensor[cuda12]'` (or cuda13), or set CUDA_HOME to a CUDA toolkit."
            ) from error
