"""Keeps what scheduling and printing gave, so that a later process need do neither.

A record's key has the traced graph, the options, the machine, and the state of every file of the
compiler and the language. Where any of them cannot be told for sure, there is no record.
"""

import contextlib
import dataclasses
import io
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from codegen import sources
from codegen.backends import cache
from codegen.graph.attributes import Failure
from codegen.graph.digest import Digest, Indescribable
from codegen.graph.node import Graph
from codegen.graph.routine import Routine
from codegen.options import Options

T = TypeVar("T")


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
        if sources.imported and not options.verifies:
            with contextlib.suppress(Indescribable):
                self._digest = Digest(graph)
        settings = (
            sorted(x) if isinstance(x, frozenset) else x for x in dataclasses.astuple(options)
        )
        self._context = (
            repr((*settings, machine, sys.version, np.__version__)),
            sources.imported or "",
        )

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
            if sources.state() == sources.imported:
                cache.write(key, ".plan", file.getvalue())
        return value
