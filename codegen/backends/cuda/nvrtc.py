"""Compiles CUDA source to a cached cubin with NVRTC, which needs neither a GPU nor a driver.

CuPy's own compile path flushes denormals and needs a driver, so NVRTC is called by ctypes.
"""

import ctypes
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from codegen.backends import cache
from codegen.backends.cuda import libraries
from codegen.errors import BackendUnavailableError, CompilerError


def compile_cubin(
    source: str,
    architecture: int,
    *,
    fastmath: bool,
    counted: bool = True,
    driver: int | None = None,
) -> Path:
    """Machine code for `architecture` (80 for sm_80). `fastmath` only allows fused multiply-add."""
    options = _options(architecture, fastmath, driver)

    def build(cubin: Path) -> None:
        cubin.write_bytes(_compile(_library(driver), source, options)[0])

    key = source, f"nvrtc {version(driver)}", *options
    return cache.fetch(key, ".cubin", build, lambda path: path, counted=counted)


class Resources(NamedTuple):
    registers: int
    shared_bytes: int
    spilled_bytes: int  # that are stored, counted once for each place in the code


def resources(source: str, architecture: int, *, fastmath: bool) -> dict[str, Resources]:
    """Of each kernel, as the assembler reports them."""
    options = *_options(architecture, fastmath, None), "--ptxas-options=--verbose"
    found = {}
    for entry in _compile(_library(), source, options)[1].split("entry function '")[1:]:
        counts = (
            re.search(rf"(\d+) {x}", entry) for x in ("registers", "bytes smem", "bytes spill")
        )
        found[entry.partition("'")[0]] = Resources(*(int(n[1]) if n else 0 for n in counts))
    return found


def _options(architecture: int, fastmath: bool, driver: int | None) -> tuple[str, ...]:
    return (
        f"--gpu-architecture=sm_{_target(architecture, driver)}",
        "--std=c++17",
        "--device-as-default-execution-space",
        f"--fmad={'true' if fastmath else 'false'}",
        "--ftz=false",
        "--prec-div=true",
        "--prec-sqrt=true",
    )


def version(driver: int | None = None) -> tuple[int, int]:
    library, major, minor = _library(driver), ctypes.c_int(), ctypes.c_int()
    _check(library, library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor)))
    return major.value, minor.value


def architectures(driver: int | None = None) -> list[int]:
    library, count = _library(driver), ctypes.c_int()
    _check(library, library.nvrtcGetNumSupportedArchs(ctypes.byref(count)))
    supported = (ctypes.c_int * count.value)()
    _check(library, library.nvrtcGetSupportedArchs(supported))
    return list(supported)


def _target(architecture: int, driver: int | None) -> int:
    """A cubin also runs on the later minor versions of its architecture."""
    supported = architectures(driver)
    usable = [a for a in supported if a // 10 == architecture // 10 and a <= architecture]
    if not usable:
        major, minor = version(driver)
        age = "an older" if architecture < min(supported) else "a newer"
        raise BackendUnavailableError(
            f"NVRTC {major}.{minor} cannot compile for sm_{architecture}: it knows "
            f"sm_{min(supported)} to sm_{max(supported)}. Install CuPy and NVRTC for {age} CUDA."
        )
    return max(usable)


def _compile(library: ctypes.CDLL, source: str, options: Sequence[str]) -> tuple[bytes, str]:
    """The cubin and the log."""
    program, text = ctypes.c_void_p(), source.encode()

    def output(kind: str) -> bytes:
        size = ctypes.c_size_t()
        _check(library, getattr(library, f"nvrtcGet{kind}Size")(program, ctypes.byref(size)))
        buffer = ctypes.create_string_buffer(size.value)
        _check(library, getattr(library, f"nvrtcGet{kind}")(program, buffer))
        return buffer.raw

    create = library.nvrtcCreateProgram
    _check(library, create(ctypes.byref(program), text, b"program.cu", 0, None, None))
    try:
        words = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
        status = library.nvrtcCompileProgram(program, len(options), words)
        log = output("ProgramLog").rstrip(b"\0").decode(errors="replace")
        _check(library, status, f", given {' '.join(options)}.\n{log[:4000]}")
        return output("CUBIN"), log
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(program))


def _check(library: ctypes.CDLL, status: int, details: str = ".") -> None:
    if status:
        library.nvrtcGetErrorString.restype = ctypes.c_char_p
        name = library.nvrtcGetErrorString(status).decode()
        raise CompilerError(f"NVRTC failed with {name}{details}")


def _library(driver: int | None = None) -> ctypes.CDLL:
    return libraries.load("nvrtc", driver)
