"""Where in the user's code something happened."""

import functools
import importlib.util
import linecache
import os
import sys
from typing import NamedTuple

import numpy as np

from codegen import sources

_SCIPY = getattr(importlib.util.find_spec("scipy"), "submodule_search_locations", ())
_LIBRARY_FOLDERS = tuple(
    os.path.join(folder, "") for folder in (*sources.FOLDERS, *np.__path__, *_SCIPY)
)


class Origin(NamedTuple):
    file: str
    line: int

    @property
    def short(self) -> str:
        return _printable(f"{os.path.basename(self.file)}:{self.line}")

    def __str__(self) -> str:
        code = _printable(linecache.getline(self.file, self.line).strip())
        return f"  {self.short}    {code}".rstrip()


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


@functools.lru_cache(maxsize=1024)
def is_library(file: str) -> bool:
    return file.startswith(_LIBRARY_FOLDERS)


def user_line() -> Origin:
    """The innermost frame that is not ours, NumPy's or SciPy's."""
    frame = sys._getframe(1)
    while frame.f_back and is_library(frame.f_code.co_filename):
        frame = frame.f_back
    return Origin(frame.f_code.co_filename, frame.f_lineno)


def with_origin(message: str, origin: Origin) -> str:
    """A message's first line says what went wrong and the rest what to do; where goes between."""
    what, _, cure = message.partition("\n")
    return f"{what}\n{origin}\n{cure}".rstrip()
