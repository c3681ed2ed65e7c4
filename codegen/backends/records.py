"""Keeps what scheduling and printing gave, so that a later process need do neither.

A record's key has the traced graph, the options, the machine, and the state of every file of the
compiler and the language. Where any of them cannot be told for sure, there is no record.
"""

import contextlib
import dataclasses
import io
import os
import pickle
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from codegen.backends import cache
from codegen.graph.attributes import Failure
from codegen.graph.digest import Digest, Indescribable
from codegen.graph.node import Graph
from codegen.graph.origin import OUR_FOLDERS
from codegen.graph.routine import Routine
from codegen.options import Options

T = TypeVar("T")

_SOURCES = ".py", ".c", ".h", ".cuh"


def _files(folder: str) -> Iterator[os.DirEntry[str]]:
    for entry in os.scandir(folder):
        if entry.name.endswith(_SOURCES):
            yield entry
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _files(entry.path)


def _state_of_the_code() -> str | None:
    """No tool can change a file and keep its ctime."""
    try:
        found = [(x.path, x.stat()) for folder in OUR_FOLDERS for x in _files(folder)]
    except OSError:  # they are in an archive, or being replaced
        return None
    return repr(sorted((path, x.st_size, x.st_mtime_ns, x.st_ctime_ns) for path, x in found))


# As they were imported. Should they change, this process has a mixture, and so keeps nothing.
_imported = _state_of_the_code()


class _Pickler(pickle.Pickler):
    referents: dict[Any, int]

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Failure | Routine) and value in self.referents:
            return _referent, (self.referents[value],)
        is_code = isinstance(value, types.FunctionType) and value is not _referent
        if is_code or isinstance(value, Failure):  # it could be another by the time it is read
            raise Indescribable
        return NotImplemented


def _referent(number: int) -> None:
    """Stands for the reader's own list."""


class _Unpickler(pickle.Unpickler):
    referents: list[Any]

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self.referents.__getitem__ if found is _referent else found


class Records:
    def __init__(self, graph: Graph, options: Options, machine: object) -> None:
        """`machine` prints as everything else on which the back end's choices depend."""
        self._digest: Digest | None = None
        self.were_read = False
        if _imported and not options.verifies:
            with contextlib.suppress(Indescribable):
                self._digest = Digest(graph)
        settings = (
            sorted(x) if isinstance(x, frozenset) else x for x in dataclasses.astuple(options)
        )
        self._context = repr((*settings, machine, sys.version, np.__version__)), _imported or ""

    def get(self, name: str, make: Callable[[], T]) -> T:
        if self._digest is None:
            return make()
        key = name, self._digest.text, *self._context
        if stored := cache.read(key, ".plan"):
            reader = _Unpickler(io.BytesIO(stored))
            reader.referents = list(self._digest.referents)
            value: T = reader.load()
            self.were_read = True
            return value
        value = make()
        writer = _Pickler(file := io.BytesIO())
        writer.referents = self._digest.referents
        with contextlib.suppress(Indescribable, RecursionError):
            writer.dump(value)
            if _state_of_the_code() == _imported:
                cache.write(key, ".plan", file.getvalue())
        return value
