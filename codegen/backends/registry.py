"""Finds a back end by name. Each is imported when it is first asked for."""

import functools
import warnings
from dataclasses import replace

from codegen.backends import families
from codegen.backends.device import Device
from codegen.backends.executable import Executable
from codegen.backends.toolchain import find_compiler
from codegen.errors import BackendUnavailableError, CompilerError
from codegen.graph.node import Graph
from codegen.options import BACKENDS, Options
from codegen.threads import collector_paused

DEVICE_BACKENDS = ("cuda", "cuda-sim")


def check_name(backend: object) -> None:
    if not isinstance(backend, str) or backend not in BACKENDS:
        raise ValueError(f"backend is {backend!r}, but the back ends are {', '.join(BACKENDS)}.")


@functools.cache
def host_default() -> str:
    """Native code where it can be built, else NumPy, with one warning."""
    from codegen.backends.cpu import native

    try:
        native.pool(find_compiler())  # a compiler may be there, and lack its headers or threads
    except (BackendUnavailableError, CompilerError) as error:
        message = f"lazytensor is using its NumPy back end, which is no faster than NumPy. {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return "numpy"
    return "cpu"


def open_device(backend: str, ordinal: int | None = None) -> Device:
    if backend == "cuda-sim":
        from codegen.backends.cuda import sim

        return sim.open_device()
    from codegen.backends.cuda import cupy_device

    return cupy_device.open_device(ordinal)


@collector_paused()
def prepare(graph: Graph, backend: str, options: Options, device: Device | None) -> Executable:
    """Plans `graph`. The binary is built on the first run."""
    if backend == "numpy":
        from codegen.backends.numpy.runtime import NumpyExecutable

        return NumpyExecutable(graph)
    options = replace(options, largest_fixed=families.largest_fixed(graph, backend, options))
    if backend == "cpu":
        return _native(graph, options)
    from codegen.backends.cuda.runtime import CudaExecutable

    def on_host() -> Executable | None:
        return _native(graph, options) if host_default() == "cpu" else None

    assert device is not None
    return CudaExecutable(graph, options, device, backend, on_host)


def _native(graph: Graph, options: Options) -> Executable:
    from codegen.backends.cpu.runtime import CpuExecutable

    return CpuExecutable(graph, options)
