"""Loads NVIDIA's libraries for ctypes, in a major version that the driver can run."""

import contextlib
import ctypes
import functools
import re
from collections.abc import Iterator
from importlib import metadata

from codegen.errors import BackendUnavailableError

_NAMES = {"nvrtc": "NVRTC", "cublas": "cuBLAS", "cufft": "cuFFT"}


def _wheel_files(name: str, major: int) -> Iterator[str]:
    """Wheels have their version of CUDA in their name, up to 12."""
    project = f"nvidia-{'cuda-' * (name == 'nvrtc')}{name}-cu{major}"
    with contextlib.suppress(metadata.PackageNotFoundError):
        for file in metadata.files(project) or ():
            if re.fullmatch(rf"lib{name}\.so\.\d+|{name}64_[\d_]+\.dll", file.name):
                yield str(file.locate())


@functools.cache
def load(name: str, driver: int | None = None) -> ctypes.CDLL:
    """`driver` is the major version of CUDA that it supports. Left to itself, cuda-pathfinder takes
    the newest library that is installed.
    """
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        path = next(_wheel_files(name, driver), None) if driver else None
        return ctypes.CDLL(path or load_nvidia_dynamic_lib(name).abs_path)
    except (ImportError, OSError, RuntimeError) as error:
        raise BackendUnavailableError(
            f"The CUDA back end needs {_NAMES[name]}, which could not be loaded. Run `pip install "
            "'lazytensor[cuda12]'` (or cuda13, to match the driver), or set CUDA_HOME to a CUDA "
            "toolkit."
        ) from error
