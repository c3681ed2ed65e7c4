"""Explicit messages, for code in which each rank works on plain arrays of its own.

Each takes a nest of arrays, or of tensors inside a compiled function and its loops.
"""

import abc
import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.node import INDEX, DType, Type
from codegen.graph.sharding.links import Collective, Fold, as_bytes
from lazytensor._language import arrays, nests, promotion, scope
from lazytensor._language.errors import public
from lazytensor._language.split import Split
from lazytensor._language.tensor import Tensor
from lazytensor.dist._group import Group


@dataclass(frozen=True)
class _Explicit(Collective):
    """Per-rank code may loop and branch as it likes, so each call has its own handshake."""

    transport: Group
    action: str

    def run(self, xp: Any, *given: Any) -> Sequence[Any]:
        with self.transport.committed:
            self.transport.agree(self.action + " on a device" * (self.device is not None))
            return self.communicate(xp, given) if given else []

    @abc.abstractmethod
    def communicate(self, xp: Any, given: Sequence[Any]) -> Sequence[Any]: ...

    def types(self, operands: Sequence[Type]) -> list[Type]:
        return list(operands)


@dataclass(frozen=True)
class _Allreduce(_Explicit):
    name = "allreduce"
    fold: Fold

    def types(self, operands: Sequence[Type]) -> list[Type]:
        if self.fold == "sum":
            return [Type(x.shape, INDEX) if x.dtype.kind == "b" else x for x in operands]
        if any(x.dtype.kind == "c" for x in operands):
            raise TypeError(f"Complex numbers have no {self.fold}.\nTake abs, or the real part.")
        return list(operands)

    def message_bytes(self, operands: Sequence[Type]) -> list[int]:
        return [
            sum(operands[k].size * (1 + (operands[k].dtype.kind == "c")) for k in members)
            * (dtype.itemsize * (1 + self._flags_nans(dtype)))
            for dtype, members in _carriers(tuple(x.dtype for x in operands)).items()
        ]

    def _flags_nans(self, dtype: DType) -> bool:
        """MPI and NCCL leave the maximum of a NaN open, so whether there is one travels too."""
        return self.fold != "sum" and dtype.kind == "f"

    def _folded(self, xp: Any, vector: Any) -> Any:
        if flags_nans := self._flags_nans(vector.dtype):
            is_nan = xp.isnan(vector)
            flags = is_nan.astype(vector.dtype) * (1 if self.fold == "max" else -1)
            vector = xp.concatenate([xp.where(is_nan, flags, vector), flags])
        total = xp.empty_like(vector)
        self.link.allreduce(vector, total, self.fold)
        if flags_nans:
            total, flags = total.reshape(2, total.size // 2)
            total[flags != 0] = np.nan
        return total

    def communicate(self, xp: Any, given: Sequence[Any]) -> Sequence[Any]:
        results = list(given)
        for dtype, members in _carriers(tuple(x.dtype for x in given)).items():
            parts = [given[k].ravel().view(prim.real_dtype(given[k].dtype)) for k in members]
            total = self._folded(xp, xp.concatenate([x.astype(dtype, copy=False) for x in parts]))
            spans = _spans([x.size for x in parts])
            for k, part, span in zip(members, parts, spans, strict=True):
                found = total[span]
                if part.dtype.kind != "b" or self.fold != "sum":
                    found = found.astype(part.dtype, copy=False).view(given[k].dtype)
                results[k] = found.reshape(given[k].shape)
        return results


@functools.lru_cache(maxsize=256)
def _carriers(dtypes: tuple[DType, ...]) -> dict[DType, list[int]]:
    """Floats travel as the widest among them, complex numbers as pairs, and integers apart."""
    floats = np.result_type(np.float32, *(prim.real_dtype(x) for x in dtypes if x.kind in "fc"))
    members: dict[DType, list[int]] = {}
    for k, dtype in enumerate(dtypes):
        carrier = floats if dtype.kind in "fc" else dtype if dtype == np.uint64 else INDEX
        members.setdefault(carrier, []).append(k)
    return members


@dataclass(frozen=True)
class _Allgather(_Explicit):
    name = "allgather"

    def types(self, operands: Sequence[Type]) -> list[Type]:
        return [Type((self.transport.size, *x.shape), x.dtype) for x in operands]

    def communicate(self, xp: Any, given: Sequence[Any]) -> Sequence[Any]:
        own = _packed(xp, given)
        rows = xp.empty((self.transport.size, own.size), np.uint8)
        self.link.allgather(own, rows.ravel())
        return _unpacked(rows, given)


@dataclass(frozen=True)
class _Broadcast(_Explicit):
    name = "broadcast"
    root: int

    def communicate(self, xp: Any, given: Sequence[Any]) -> Sequence[Any]:
        vector = _packed(xp, given)
        self.link.broadcast(vector, self.root)
        return _unpacked(vector, given)


@dataclass(frozen=True)
class _Exchange(_Explicit):
    """The operands for the previous rank come first, and so do the results from it."""

    name = "exchange"
    backwards: int  # how many operands go to the previous rank
    is_periodic: bool

    def types(self, operands: Sequence[Type]) -> list[Type]:
        return [*operands[self.backwards :], *operands[: self.backwards]]

    def communicate(self, xp: Any, given: Sequence[Any]) -> Sequence[Any]:
        rank, size = self.transport.rank, self.transport.size
        sent, received = [], []
        results: list[tuple[Any, Sequence[Any]]] = []
        for step, parts in (1, given[self.backwards :]), (-1, given[: self.backwards]):
            if parts:
                vector = _packed(xp, parts)
                results.append((arriving := xp.zeros_like(vector), parts))
                if self.is_periodic or 0 <= rank + step < size:
                    sent.append(((rank + step) % size, vector))
                if self.is_periodic or 0 <= rank - step < size:
                    received.append(((rank - step) % size, arriving))
        self.link.exchange(sent, received)
        return [x for vector, parts in results for x in _unpacked(vector, parts)]


def _spans(sizes: Sequence[int]) -> Iterator[slice]:
    return itertools.starmap(slice, itertools.pairwise(itertools.accumulate(sizes, initial=0)))


def _packed(xp: Any, given: Sequence[Any]) -> Any:
    return xp.concatenate(list(map(as_bytes, given)))


def _unpacked(data: Any, models: Sequence[Any]) -> list[Any]:
    """Along the last axis. The copies are aligned."""
    return [
        data[..., span].copy().ravel().view(x.dtype).reshape((*data.shape[:-1], *x.shape))
        for x, span in zip(models, _spans([x.nbytes for x in models]), strict=True)
    ]


def _flattened(nest: Any) -> tuple[nests.Structure, list[Any]]:
    leaves: list[Any] = []
    return nests.flatten(nest, leaves, static_booleans=False), leaves


def _operand(leaf: Any) -> Any:
    if isinstance(leaf, Split):
        raise TypeError(
            "Explicit messages take each rank's own arrays, not a DistributedArray.\n"
            "Pass its `.local`, or use lt.sum or `.gather()`."
        )
    if not promotion.is_array_like(leaf):
        raise TypeError(f"Only arrays and numbers can be sent, not a {type(leaf).__name__}.")
    if scope.current():
        return promotion.as_node(leaf)
    if isinstance(leaf, Tensor):  # left lazy, it would be sent whenever a rank looked at it
        leaf = np.asarray(leaf)
    return arrays.dense(leaf)[0] if arrays.place_of(leaf) else arrays.host_array(leaf)


def _send(kind: Any, comm: Any, structure: Any, leaves: list[Any], *settings: Any) -> Iterator[Any]:
    operands = list(map(_operand, leaves))
    types = [Type(x.shape, x.dtype) for x in operands]
    paths = nests.leaf_paths(structure)
    listed = [f"{path}: {x}" if path else str(x) for path, x in zip(paths, types, strict=True)]
    action = f"calls {kind.name}({', '.join([*listed, *map(repr, settings)])})"
    routine = kind(Group.of(comm), action, *settings)
    if scope.current():
        token, *values = prim.effect(routine, scope.last_token(), operands, routine.types(types))
        return map(Tensor, scope.after([token], values))
    place = next(filter(None, map(arrays.place_of, operands)), None)
    return iter(arrays.run_routine(routine, operands, routine.types(types), place))


@public
def allreduce(nest: Any, op: Fold = "sum", comm: Any = None) -> Any:
    """The elementwise "sum", "max" or "min" over the ranks, with the same bits on each.

    All floats travel in one message, and any integers in another. Booleans sum to integers.
    """
    if not isinstance(op, str) or op not in ("sum", "max", "min"):
        raise ValueError(f"op is {op!r}, but takes 'sum', 'max' or 'min'.")
    structure, leaves = _flattened(nest)
    return nests.unflatten(structure, _send(_Allreduce, comm, structure, leaves, op))


@public
def allgather(nest: Any, comm: Any = None) -> Any:
    """Every rank's arrays, stacked on a new first axis."""
    structure, leaves = _flattened(nest)
    return nests.unflatten(structure, _send(_Allgather, comm, structure, leaves))


@public
def broadcast(nest: Any, root: int = 0, comm: Any = None) -> Any:
    """The arrays of rank `root`. The others pass arrays of the same shapes and dtypes."""
    root, ranks = operator.index(root), Group.of(comm).size
    if not 0 <= root < ranks:
        raise ValueError(f"root is {root}, but the ranks are 0 to {ranks - 1}.")
    structure, leaves = _flattened(nest)
    return nests.unflatten(structure, _send(_Broadcast, comm, structure, leaves, root))


@public
def exchange(
    to_previous: Any, to_next: Any, *, periodic: bool = False, comm: Any = None
) -> tuple[Any, Any]:
    """Trades arrays with the neighbouring ranks, and gives `(from_previous, from_next)`.

    Zeros come from beyond the first and the last rank, unless they are `periodic` neighbours.
    """
    (backward, back), (forward, forth) = _flattened(to_previous), _flattened(to_next)
    both = tuple, None, (backward, forward)
    results = _send(_Exchange, comm, both, [*back, *forth], len(back), bool(periodic))
    return nests.unflatten(forward, results), nests.unflatten(backward, results)


@public
def rank(comm: Any = None) -> int:
    """This process's number. Like any first use of a communicator, all its ranks must call it."""
    return Group.of(comm).rank


@public
def size(comm: Any = None) -> int:
    """The number of ranks."""
    return Group.of(comm).size
