"""The disk cache of compiled binaries, keyed by a hash of everything that shaped them.

Entries appear by atomic rename, so processes share the folder without a lock.
"""

import atexit
import contextlib
import functools
import glob
import hashlib
import os
import shutil
import stat
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from codegen import options

T = TypeVar("T")

DEFAULT_MEGABYTES = 500
_OWN_FILES = "lt-" + "[0-9a-f]" * 32 + ".*"  # the folder is the user's choice and may hold others

counts: Counter[str] = Counter()  # "traces", "compiles" and "disk_hits" of programs in this process
_room: dict[Path, int] = {}  # the bytes that may be added to a folder before it is measured again


def folder() -> Path:
    if chosen := options.setting("CACHE_DIR"):
        return Path(os.path.expanduser(chosen)).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "lazytensor")


def limit() -> int:
    """In bytes."""
    chosen = options.number("CACHE_MB", 0, 10**9)
    return (DEFAULT_MEGABYTES if chosen is None else chosen) * 10**6


def entries() -> list[Path]:
    return sorted(folder().glob(_OWN_FILES))


def fetch(
    key: Iterable[str],
    suffix: str,
    build: Callable[[Path], None],
    load: Callable[[Path], T],
    *,
    counted: bool = True,
) -> T:
    """Loads the cached file for `key`, made by `build(path)` if it is missing or will not load."""
    path = _path(key, suffix)
    name = path.name
    if _intact(path) is not None:
        # Another host may have built it on other libraries, or have just removed it.
        with contextlib.suppress(OSError):
            loaded = load(path)
            counts["disk_hits"] += counted
            return loaded
    binary = _built(build, name)
    counts["compiles"] += counted
    try:
        _publish(path, binary)
        return load(path)
    except OSError as error:  # the folder is read-only or full
        path = _stand_in(path.parent, error.strerror or "code cannot be loaded from it") / name
        _publish(path, binary)
        return load(path)


def read(key: Iterable[str], suffix: str) -> bytes | None:
    return _intact(_path(key, suffix))


def write(key: Iterable[str], suffix: str, data: bytes) -> None:
    """If there is room for it."""
    with contextlib.suppress(OSError):
        _publish(_path(key, suffix), data)


def _path(key: Iterable[str], suffix: str) -> Path:
    digest = hashlib.sha256("\0".join(key).encode(errors="replace")).hexdigest()
    return _trusted(folder()) / f"lt-{digest[:32]}{suffix}"


def _built(build: Callable[[Path], None], name: str) -> bytes:
    with tempfile.TemporaryDirectory(prefix="lazytensor-") as scratch:
        build(Path(scratch, name))
        return Path(scratch, name).read_bytes()


def _checksum(path: Path, binary: bytes) -> tuple[Path, bytes]:
    """It covers the name, so that no entry can pass for another."""
    return path.with_suffix(".sha256"), hashlib.sha256(path.name.encode() + binary).digest()


def _intact(path: Path) -> bytes | None:
    # Loading a truncated library would kill the process.
    try:
        if not _is_private(path.stat()):
            return None
        place, checksum = _checksum(path, data := path.read_bytes())
        if place.read_bytes() != checksum:
            return None
    except OSError:
        return None
    with contextlib.suppress(OSError):
        for file in path, place:
            os.utime(file)
    return data


def _publish(path: Path, binary: bytes) -> None:
    _make_room(path.parent, len(binary))
    for target, data in (path, binary), _checksum(path, binary):
        handle, partial = tempfile.mkstemp(prefix=path.name, dir=path.parent)
        try:
            with open(handle, "wb") as file:
                file.write(data)
            os.replace(partial, target)
        finally:
            Path(partial).unlink(missing_ok=True)


def _make_room(within: Path, nbytes: int) -> None:
    """Removes what has gone unused for longest, and with it whatever a killed process left."""
    most = limit()
    if _room.get(within, -1) < nbytes:
        # Other processes add files too, so the folder is measured after each small share.
        _room[within] = most // 32 + nbytes
        files = []
        # Names, as thousands of Paths would intern theirs, and that table never shrinks.
        for name in glob.iglob(_OWN_FILES, root_dir=within):
            with contextlib.suppress(OSError):
                status = os.stat(os.path.join(within, name))
                files.append((status.st_mtime_ns, status.st_size, name))
        excess = sum(size for _, size, _ in files) + _room[within] - most
        for _, size, name in sorted(files):
            if excess <= 0:
                break
            with contextlib.suppress(OSError):
                (within / name).unlink()
            excess -= size
    _room[within] -= nbytes


def _is_private(status: os.stat_result) -> bool:
    return not hasattr(os, "getuid") or (
        status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    )


def _lets_anyone_rename(parent: Path) -> bool:
    mode = parent.stat().st_mode
    return os.name == "posix" and bool(mode & stat.S_IWOTH) and not mode & stat.S_ISVTX


def _trusted(chosen: Path) -> Path:
    """`chosen` if only its user can put code there, else a private stand-in."""
    try:
        chosen.mkdir(mode=0o700, parents=True, exist_ok=True)
        real = chosen.resolve()
        if not _is_private(real.stat()):
            return _stand_in(chosen, "other users can write to it")
        if any(map(_lets_anyone_rename, real.parents)):
            return _stand_in(chosen, "other users can replace it")
    except OSError as error:
        return _stand_in(chosen, error.strerror or "it cannot be created")
    return real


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
