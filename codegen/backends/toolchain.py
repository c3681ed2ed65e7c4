"""Finds the host's C or C++ compiler, and turns source into a loaded, cached library."""

import _ctypes
import contextlib
import ctypes
import functools
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Literal

from codegen.backends import cache
from codegen.emit.sizes import with_table
from codegen.errors import BackendUnavailableError, CompilerError

Language = Literal["c", "c++"]
Flags = Sequence[str]

_SEARCH = {"c": ("CC", "cc", "gcc", "clang"), "c++": ("CXX", "c++", "g++", "clang++")}


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    language: Language

    @property
    def is_zig(self) -> bool:
        return Path(self.command[0]).stem == "zig"

    @property
    def identity(self) -> str:
        """Changes with an upgrade, and costs no process launch."""
        status = os.stat(self.command[0])
        return f"{self.command} {status.st_size} {status.st_mtime_ns}"

    def _is_gcc(self) -> bool:
        asked = subprocess.run([*self.command, "--version"], stdin=DEVNULL, capture_output=True)
        return b"clang" not in asked.stdout

    def _run(self, jobs: Mapping[Path, Flags]) -> None:
        """The arguments that make each file, in its folder."""
        with contextlib.ExitStack() as stack:
            running = {}
            for made, arguments in jobs.items():
                command = [*self.command, *arguments]
                process = subprocess.Popen(
                    command, cwd=made.parent, stdin=DEVNULL, stdout=DEVNULL, stderr=PIPE
                )
                running[made] = command, stack.enter_context(process)
                stack.callback(process.kill)
            for made, (command, process) in running.items():
                log = process.communicate()[1].decode(errors="replace")[-4000:]
                if process.returncode or not made.exists():
                    variable = _SEARCH[self.language][0]
                    raise CompilerError(
                        f"`{shlex.join(command)}` failed with status {process.returncode}.\n{log}\n"
                        f"Set {variable} to another compiler, or use backend='numpy'."
                    )

    def load(
        self,
        source: str,
        flags: Flags,
        gcc_flags: Flags = (),
        *,
        counted: bool = True,
        sizes: bytes = b"",
        parts: int = 1,
    ) -> ctypes.CDLL:
        """A program is `counted`; the runtime's own libraries are not, and stay loaded.

        `sizes` are the contents of its table, if it is general. With several `parts`, the source
        is compiled that many times at once, and picks what to define by two macros.
        """

        def build(library: Path) -> None:
            unit = library.with_name("unit.c" if self.language == "c" else "unit.cc")
            unit.write_text(source, encoding="utf-8")
            link = "-shared", "-fPIC", "-o", library.name
            try:
                own = *flags, *(gcc_flags if gcc_flags and self._is_gcc() else ())
                objects = [f"part{k}.o" for k in range(parts)] if parts > 1 else []
                each = "-c", "-fPIC", unit.name, f"-DLT_PARTS={parts}", *own
                self._run(
                    {
                        library.with_name(x): (*each, f"-DLT_PART={k}", "-o", x)
                        for k, x in enumerate(objects)
                    }
                )
                self._run({library: (*link, *(objects or [unit.name]), *own)})
            except TimeoutError:  # from the handler of the user's time limit
                raise
            except OSError as error:
                raise CompilerError(f"Could not run {self.command[0]}: {error}") from None

        key = source, self.identity, *flags, *gcc_flags, processor(), *platform.libc_ver()
        load = functools.partial(_open, stays=not counted, sizes=sizes)
        try:
            return cache.fetch(key, ".so", build, load, counted=counted)
        except TimeoutError:
            raise
        except OSError as error:
            raise CompilerError(
                f"What {self.command[0]} built could not be stored and loaded: {error}\n"
                "Set TMPDIR to a folder from which code may run, or "
                f"{_SEARCH[self.language][0]} to another compiler, or use backend='numpy'."
            ) from None


def _open(path: Path, stays: bool, sizes: bytes) -> ctypes.CDLL:
    """Unless it `stays`, the library is unmapped with its last reference, as ctypes' are not."""
    try:
        library = _open_copy(path, None, sizes)
    except OSError:  # the temporary folder may be mounted `noexec`
        library = _open_copy(path, path.parent, sizes)
    if not stays and (close := getattr(_ctypes, "dlclose", None)):
        weakref.finalize(library, close, library._handle).atexit = False
    return library


def _open_copy(path: Path, within: Path | None, sizes: bytes) -> ctypes.CDLL:
    """On a shared disk, a mapped file that another host replaces or removes kills the process."""
    handle, copy = tempfile.mkstemp(path.suffix, f"{path.stem}-", within)
    try:
        with open(handle, "wb") as file:
            file.write(with_table(path.read_bytes(), sizes) if sizes else path.read_bytes())
        return ctypes.CDLL(copy)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(copy)


def find_compiler(language: Language = "c") -> Compiler:
    """The compiler that `CC` or `CXX` names, else the system's, else the ziglang wheel's."""
    variable, *usual = _SEARCH[language]
    if named := shlex.split(os.environ.get(variable, "")):
        if path := shutil.which(named[0]):
            return Compiler((os.path.abspath(path), *named[1:]), language)
        problem = f"{variable} names {named[0]!r}, which is not a program here"
    else:
        for name in usual:
            if path := shutil.which(name):
                return Compiler((os.path.abspath(path),), language)
        wheel = importlib.util.find_spec("ziglang")
        if wheel and wheel.origin and (path := shutil.which("zig", path=Path(wheel.origin).parent)):
            return Compiler((path, usual[0]), language)
        problem = "none was found"
    raise BackendUnavailableError(
        f"Native code needs a {language.upper()} compiler, and {problem}. "
        "Install gcc or clang, or run `pip install ziglang`."
    )


@functools.cache
def processor() -> str:
    """What `-march=native` depends on, for machines that share a home folder."""
    try:
        with open("/proc/cpuinfo", encoding="utf-8") as file:
            first = file.read(16384).split("\n\n")[0].splitlines()
    except OSError:
        return f"{platform.node()} {platform.machine()}"
    fields = "model", "flags", "Features", "CPU part", "isa", "cpu\t"
    return platform.machine() + "".join(line for line in first if line.startswith(fields))
