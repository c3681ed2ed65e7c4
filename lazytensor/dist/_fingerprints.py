"""Short stand-ins for a program and for its plain arrays, which ranks compare."""

import functools
import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass
from types import CodeType
from typing import Any

import numpy as np

from codegen.graph.attributes import Failure
from codegen.graph.node import Graph, Type
from codegen.graph.origin import Origin
from codegen.graph.routine import Invocation, Routine
from codegen.graph.sharding.blocks import OnBlocks
from codegen.graph.sharding.links import as_bytes
from lazytensor._language import arrays, nests

SMALL_BYTES = 1 << 15
_WIDTH = 1021  # words; odd, so that a row whose signs all change has another sum
_SUMS = Type((1,), np.dtype(np.uint64))


def of_graph(graph: Graph) -> str:
    """Its structure and constants, without the lines that it came from."""
    numbers = {node: k for k, node in enumerate(graph.nodes())}
    rows = [(x.op, x.types, [*map(numbers.get, x.inputs)], _plain(x.attributes)) for x in numbers]
    text = repr((rows, [*map(numbers.get, graph.outputs)]))
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


def _plain(attribute: Any) -> Any:
    """What equal attributes share in every process, so neither addresses nor lines."""
    match attribute:
        case Graph():
            return of_graph(attribute)
        case OnBlocks():  # a function of each rank's block is the rank's own
            return _plain([x for name, x in vars(attribute).items() if name != "body"])
        case Invocation(routine=routine, results=results) if not results:
            return routine.name  # it only reports, and may say something else on each rank
        case Failure():
            return attribute.kind.__name__
        case Origin():
            return None
        case nests.Static():
            return _plain(attribute.value)
        case tuple() | list():
            return list(map(_plain, attribute))
        case int() | float() | complex() | str() | bytes() | slice() | np.generic() | np.dtype():
            return attribute
        case np.ndarray():
            return attribute.shape, attribute.dtype, zlib.crc32(attribute.tobytes())
        case functools.partial():
            return _plain([attribute.func, attribute.args, *attribute.keywords.items()])
    if is_dataclass(attribute) and not isinstance(attribute, type):
        values = [getattr(attribute, each.name) for each in fields(attribute) if each.compare]
        return type(attribute).__name__, _plain(values)
    code = getattr(attribute, "__code__", None)  # all lambdas have one name
    body = isinstance(code, CodeType) and [code.co_code, code.co_names, code.co_consts]
    return getattr(attribute, "__name__", type(attribute).__name__), _plain(body)


@dataclass(frozen=True)
class _Sums(Routine):
    """Sums run at the memory's speed. A word that moves changes those of a row or of a column."""

    name = "checksum"

    def run(self, xp: Any, *given: Any) -> Sequence[Any]:
        data = as_bytes(given[0])
        words = data.view(f"u{min(data.size & -data.size, 8)}")
        whole = words.size - words.size % _WIDTH
        table, rest = words[:whole].reshape(-1, _WIDTH), words[whole:].astype(np.uint64)
        sums = xp.concatenate([*(table.sum(axis, np.uint64) for axis in (0, 1)), rest])
        for shift in 29, 32:  # or else changes in different sums could cancel
            sums = (sums ^ (sums >> shift)) * xp.arange(1, 2 * sums.size, 2, dtype=np.uint64)
        return [sums.sum(keepdims=True)]


def of_array(array: Any) -> int:
    """The same on the host and on a device. The array is dense."""
    place = arrays.place_of(array)
    if array.nbytes <= SMALL_BYTES:
        return zlib.crc32(arrays.moved(array, None) if place else array)
    (sums,) = arrays.run_routine(_Sums(), [array], [_SUMS], place)
    return zlib.crc32(arrays.moved(sums, None))
