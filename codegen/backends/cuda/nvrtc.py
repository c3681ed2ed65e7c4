"""Compiles CUDA source to a cached cubin with NVRTC, which needs neither a GPU nor a driver.

CuPy's own compile path flushes denormals and needs a driver, and cuda-bindings may be absent.
Both install cuda-pathfinder, so the library is found with that and called through ctypes.
"""

import ctypes
import functools
from collections.abc import Sequence
from pathlib import Path

from codegen.backends import cache
from codegen.emit.sizes import with_table
from codegen.errors import BackendUnavailableError, CompilerError


def compile_cubin(source: str, architecture: int, *, fastmath: bool, counted: bool = True) -> Path:
    """Machine code for `architecture` (80 for sm_80). `fastmath` only allows fused multiply-add."""
    options = (
        f"--gpu-architecture=sm_{_target(architecture)}",
        "--std=c++17",
        "--device-as-default-execution-space",
        f"--fmad={'true' if fastmath else 'false'}",
        "--ftz=false",
        "--prec-div=true",
        "--prec-sqrt=true",
    )

    def build(cubin: Path) -> None:
        cubin.write_bytes(_compile(source, options))

    key = source, f"nvrtc {version()}", *options
    return cache.fetch(key, ".cubin", build, lambda path: path, counted=counted)


def with_sizes(cubin: Path, sizes: bytes) -> Path:
    """A file of its own, since CuPy shares the module of each file, and so its constants."""

    def build(copy: Path) -> None:
        copy.write_bytes(with_table(cubin.read_bytes(), sizes))

    return cache.fetch((cubin.name, sizes.hex()), ".cubin", build, lambda path: path, counted=False)


def version() -> tuple[int, int]:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _check(_library().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor)))
    return major.value, minor.value


def architectures() -> list[int]:
    count = ctypes.c_int()
    _check(_library().nvrtcGetNumSupportedArchs(ctypes.byref(count)))
    supported = (ctypes.c_int * count.value)()
    _check(_library().nvrtcGetSupportedArchs(supported))
    return list(supported)


def _target(architecture: int) -> int:
    """A cubin also runs on the later minor versions of its architecture."""
    supported = architectures()
    usable = [a for a in supported if a // 10 == architecture // 10 and a <= architecture]
    if not usable:
        major, minor = version()
        age = "an older" if architecture < min(supported) else "a newer"
        raise BackendUnavailableError(
            f"NVRTC {major}.{minor} cannot compile for sm_{architecture}: it knows "
            f"sm_{min(supported)} to sm_{max(supported)}. Install CuPy and NVRTC for {age} CUDA."
        )
    return max(usable)


def _compile(source: str, options: Sequence[str]) -> bytes:
    library, program = _library(), ctypes.c_void_p()
    text = source.encode()
    _check(library.nvrtcCreateProgram(ctypes.byref(program), text, b"program.cu", 0, None, None))
    try:
        words = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
        if status := library.nvrtcCompileProgram(program, len(options), words):
            log = _output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise CompilerError(
                f"NVRTC failed with {_describe(status)}, given {' '.join(options)}.\n{log[:4000]}"
            )
        return _output(program, "CUBIN")
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(program))


def _output(program: ctypes.c_void_p, kind: str) -> bytes:
    size = ctypes.c_size_t()
    _check(getattr(_library(), f"nvrtcGet{kind}Size")(program, ctypes.byref(size)))
    buffer = ctypes.create_string_buffer(size.value)
    _check(getattr(_library(), f"nvrtcGet{kind}")(program, buffer))
    return buffer.raw


def _check(status: int) -> None:
    if status:
        raise CompilerError(f"NVRTC failed with {_describe(status)}.")


def _describe(status: int) -> str:
    return str(_library().nvrtcGetErrorString(status).decode())


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        library = ctypes.CDLL(load_nvidia_dynamic_lib("nvrtc").abs_path)
    except (ImportError, OSError, RuntimeError) as error:
        raise BackendUnavailableError(
            "CUDA kernels are compiled by NVRTC, which could not be loaded. Run `pip install "
            "'lazytensor[cuda12]'` (or cuda13, to match the driver), or set CUDA_HOME to a CUDA "
            "toolkit."
        ) from error
    library.nvrtcGetErrorString.restype = ctypes.c_char_p
    return library
