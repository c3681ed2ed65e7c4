"""What this machine offers: its back ends, the settings in force, and the cache."""

import os
import platform
import shlex
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import lazytensor as lt
from codegen.backends import cache, registry
from codegen.backends.cpu.machine import thread_limit
from codegen.backends.cuda import cupy_device, nvrtc
from codegen.backends.toolchain import find_compiler
from codegen.errors import BackendUnavailableError
from codegen.options import BACKENDS


def describe_backend(backend: str) -> str:
    """What it runs on. If it cannot run, BackendUnavailableError says how to get what it needs."""
    if backend == "cpu":
        return f"{shlex.join(find_compiler().command)}, up to {thread_limit()} threads"
    if backend == "cuda":
        device = cupy_device.open_device()
        gpu, (major, minor) = device.properties, nvrtc.version(device.driver)
        return (
            f"GPU {gpu.ordinal}, {gpu.name}, sm_{gpu.architecture}, "
            f"{gpu.multiprocessors} multiprocessors, NVRTC {major}.{minor}"
        )
    if backend == "cuda-sim":
        registry.open_device(backend)
        return f"CUDA kernels on the CPU, built by {shlex.join(find_compiler('c++').command)}"
    return f"NumPy {np.__version__}"


def describe() -> str:
    rows = {}
    for backend in BACKENDS:
        try:
            rows[backend] = describe_backend(backend)
        except BackendUnavailableError as error:
            rows[backend] = f"unavailable. {error}"
    settings = [f"{k}={v}" for k, v in sorted(os.environ.items()) if k.startswith("LAZYTENSOR_")]
    rows |= {"cache": describe_cache(), "settings": " ".join(settings) or "none"}
    title = f"lazytensor {lt.__version__}, Python {platform.python_version()}, {platform.machine()}"
    return "\n".join([title, *(f"{name:<10}{text}" for name, text in rows.items())])


def _amount(files: Sequence[Path]) -> str:
    megabytes = sum(file.stat().st_size for file in files) / 1e6
    return f"{len(files)} file{'s' * (len(files) != 1)} ({megabytes:.1f} MB)"


def _cached_files() -> list[Path]:
    return [entry for entry in cache.entries() if entry.is_file()]


def describe_cache() -> str:
    return f"{_amount(_cached_files())} in {cache.folder()}"


def clear_cache() -> str:
    files = _cached_files()
    amount = _amount(files)
    for file in files:
        file.unlink(missing_ok=True)
    return f"Removed {amount} from {cache.folder()}"
