"""The disk cache of compiled binaries, keyed by a hash of everything that shaped them.

Entries appear by atomic rename, so processes share the folder without a lock.
"""

import atexit
import functools
import hashlib
import os
import shutil
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

counts: Counter[str] = Counter()  # "traces", "compiles" and "disk_hits" of programs in this process


def folder() -> Path:
    if chosen := os.environ.get("LAZYTENSOR_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lazytensor"


def entries() -> list[Path]:
    """The cache's own files. The folder is the user's choice and may hold others."""
    return sorted(folder().glob("lt-" + "[0-9a-f]" * 32 + ".*"))


def fetch(
    key: Iterable[str], suffix: str, build: Callable[[Path], None], *, counted: bool = True
) -> Path:
    """The cached file for `key`, made by `build(path)` if it is missing or damaged."""
    name = "lt-" + hashlib.sha256("\0".join(key).encode()).hexdigest()[:32] + suffix
    path = _trusted(folder()) / name
    hit = _is_intact(path)
    if not hit:
        with tempfile.TemporaryDirectory(prefix="lazytensor-") as scratch:
            built = Path(scratch) / name
            build(built)
            binary = built.read_bytes()
        try:
            _publish(path, binary)
        except OSError as error:
            path = _stand_in(path.parent, error.strerror or "it cannot be written") / name
            _publish(path, binary)
    if counted:
        counts["disk_hits" if hit else "compiles"] += 1
    return path


def _checksum_path(path: Path) -> Path:
    return path.with_suffix(".sha256")


def _is_intact(path: Path) -> bool:
    # Loading a truncated library would kill the process.
    try:
        return hashlib.sha256(path.read_bytes()).digest() == _checksum_path(path).read_bytes()
    except OSError:
        return False


def _publish(path: Path, binary: bytes) -> None:
    for target, data in (path, binary), (_checksum_path(path), hashlib.sha256(binary).digest()):
        handle, partial = tempfile.mkstemp(prefix=path.name, dir=path.parent)
        try:
            with open(handle, "wb") as file:
                file.write(data)
            os.replace(partial, target)
        finally:
            Path(partial).unlink(missing_ok=True)


def _trusted(chosen: Path) -> Path:
    """`chosen` if only its user can put code there, else a private stand-in."""
    try:
        chosen.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = chosen.stat()
    except OSError as error:
        return _stand_in(chosen, error.strerror or "it cannot be created")
    if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        return _stand_in(chosen, "other users can write to it")
    return chosen


@functools.cache
def _stand_in(chosen: Path, reason: str) -> Path:
    warnings.warn(
        f"lazytensor cannot keep compiled code in {chosen} ({reason}), so each process compiles "
        "afresh. Set LAZYTENSOR_CACHE_DIR to a folder that only you can write.",
        RuntimeWarning,
        stacklevel=2,
    )
    path, owner = Path(tempfile.mkdtemp(prefix="lazytensor-")), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # a forked child inherits this handler
            shutil.rmtree(path, ignore_errors=True)

    return path
