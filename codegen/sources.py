"""The files of the compiler and the language, and whether they have changed."""

import os
from collections.abc import Iterator

_ROOT = os.path.dirname(os.path.dirname(__file__))
FOLDERS = os.path.join(_ROOT, "codegen"), os.path.join(_ROOT, "lazytensor")
_SOURCES = ".py", ".c", ".h", ".cuh"


def _files(folder: str) -> Iterator[os.DirEntry[str]]:
    for entry in os.scandir(folder):
        if entry.name.endswith(_SOURCES):
            yield entry
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _files(entry.path)


def state() -> str | None:
    """No tool can change a file and keep its ctime."""
    try:
        found = [(x.path, x.stat()) for folder in FOLDERS for x in _files(folder)]
    except OSError:  # they are in an archive, or being replaced
        return None
    return repr(sorted((path, x.st_size, x.st_mtime_ns, x.st_ctime_ns) for path, x in found))


# Before any other was imported. If they change, this process has a mixture, and keeps no plan.
imported = state()
