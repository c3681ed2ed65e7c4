"""NumPy's views of a distributed array, which cannot share its memory as they lie on other ranks.

A view is a copy that remembers the steps that led to it from its root. A write to it takes those
steps on a tensor of the root, whose own views do the rest, and it is read again after any write.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from codegen.graph.sharding.layout import Layout
from lazytensor._language import arrays, nests, scope
from lazytensor._language.errors import public
from lazytensor._language.split import Split
from lazytensor._language.tensor import Tensor
from lazytensor.dist import _eager, _fingerprints

if TYPE_CHECKING:
    from lazytensor.dist._array import DistributedArray

FEWEST_PRUNED = 1024


class Step(NamedTuple):
    """A call that gave a view of one of its arguments."""

    call: nests.Static  # the structure of (function, args, kwargs), and which result is the view
    leaves: list[Any]  # None for the argument that it shows

    @classmethod
    def of(cls, call: tuple[Any, Any, Any], source: Any, result: int = 0) -> Step:
        leaves: list[Any] = []
        structure = nests.flatten(call, leaves)
        return cls(nests.Static((structure, result)), [None if x is source else x for x in leaves])


Steps = tuple[Step, ...]


def _taken(x: Tensor, steps: Any) -> Tensor:
    for (structure, result), leaves in steps:
        function, args, kwargs = nests.unflatten(structure, (x if y is None else y for y in leaves))
        x = nests.leaves_of(function(*args, **kwargs))[result]
    return x


def _read(root: Tensor, steps: Any, layout: Layout | None, rank: int) -> Tensor:
    view = _taken(root, steps)
    if view._chain:
        view._chain.steps(None)  # raises if NumPy might have made a copy, which would not change
    return _eager.laid_out(view, layout, rank) if layout else view


def _written(
    root: Tensor, layout: Layout, rank: int, steps: Any, change: Any, args: Any, kwargs: Any
) -> Tensor:
    change(_taken(root, steps), *args, **kwargs)
    return _eager.laid_out(root, layout, rank)


class Memory:
    """What an array shares with its views. Only `writes` and `_shown` are equal on all ranks."""

    def __init__(self, root: DistributedArray, is_exposed: bool) -> None:
        """`root` is a twin of the user's array, which would otherwise be in a cycle."""
        self._root, self._group, self._layout = root, root._group, root._distribution.layout
        self._is_exposed = is_exposed
        self.writes = 0
        self._shown: list[tuple[Steps, Callable[[], NDArray[Any] | None]]] = []
        self._most_shown = FEWEST_PRUNED
        self._checksum: int | None = None
        self._local_writes = self._announced = 0
        self._is_lent = False  # whether `.local` has been asked for since the last checksum

    def expose(self) -> None:
        """The user is about to get the block, and may write to it at any time from now on."""
        self._is_exposed = True
        if self._checksum is None:
            self.local_writes()
        self._is_lent = True

    def local_writes(self) -> int:
        """Grows whenever the block is found changed."""
        self._is_lent = False
        if self._is_exposed and self._root._local.size:
            old, self._checksum = self._checksum, _fingerprints.of_array(self._root._local)
            self._local_writes += old not in (None, self._checksum)
        return self._local_writes

    def check(self, seen: int, is_thorough: bool) -> None:
        """Raises if the block changed unannounced, since a view saw so many `local_writes`."""
        if is_thorough or self._is_lent:
            self.local_writes()
        if self._local_writes > max(seen, self._announced):
            raise ValueError(
                "This view's base has changed through `.local`, which other ranks cannot see.\n"
                "Take the view after that write, or .copy() it to keep the old values."
            )

    def read(self, steps: Steps, layout: Layout | None) -> Any:
        if scope.current():
            raise TypeError(
                "A trace cannot capture a view of a DistributedArray that has since changed.\n"
                "Pass the view as an argument."
            )
        settings = map(nests.Static, (layout, self._group.rank))
        return _eager.apply(_read, self._root, steps, *settings)

    def write(self, steps: Steps, change: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        if scope.current() or Tensor in map(type, nests.leaves_of((args, kwargs))):
            raise TypeError(
                "A DistributedArray cannot be changed by a tensor, or inside a trace.\n"
                "Pass it to the compiled function, and return the new value."
            )
        settings = map(nests.Static, (self._layout, self._group.rank))
        new = _eager.apply(_written, self._root, *settings, steps, change, args, kwargs)
        arrays.overwrite(self._root._local, new._local)
        self.writes += 1
        if self._shown:
            self._announced = self.local_writes()
        # Nothing tells us when NumPy reads these, so they are brought up to date now.
        for shown, find in self._living():
            value = _on_host(self.read(shown, None))
            if (buffer := find()) is not None:
                buffer[...] = value

    def whole(self, value: Any, steps: Steps) -> WholeView:
        if len(self._shown) >= self._most_shown:
            self._most_shown = 2 * len(self._living()) + FEWEST_PRUNED
        buffer = np.array(_on_host(value))  # whatever NumPy derives from the view keeps it alive
        self._shown.append((steps, weakref.ref(buffer)))
        view = buffer.view(WholeView)
        view.flags.writeable, view._source = False, (self, steps)
        view._seen = self.local_writes()
        return view

    def _living(self) -> list[tuple[Steps, Callable[[], NDArray[Any] | None]]]:
        """Those that any rank still holds, since all must read them together."""
        if self._shown:
            own = [k for k, (_, find) in enumerate(self._shown) if find() is not None]
            held = set[int]().union(*self._group.each("updates an array's views", lambda: own))
            self._shown = [self._shown[k] for k in sorted(held)]
        return self._shown


def _on_host(value: Any) -> Any:
    return value.gather() if isinstance(value, Split) else arrays.moved(value, None)  # type: ignore[attr-defined]


Source = tuple[Memory, Steps]


class View:
    """Of one that is split too. It is read again when it is next used."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._writes, self._local_writes = source[0].writes, source[0].local_writes()

    def is_current(self) -> bool:
        memory = self.source[0]
        if self._writes == memory.writes:
            memory.check(self._local_writes, is_thorough=True)
        return self._writes == memory.writes

    def read(self, layout: Layout) -> Any:
        memory, steps = self.source
        value = memory.read(steps, layout)
        self._writes, self._local_writes = memory.writes, memory.local_writes()
        return value


def read_only(block: Any) -> Any:
    if not isinstance(block, np.ndarray):
        raise TypeError(
            "On a device, nothing would stop a write to a view's block from being lost.\n"
            "Use `.copy().local`."
        )
    return np.broadcast_to(block, block.shape)


def assign(source: Source, key: Any, value: Any) -> None:
    source[0].write(source[1], operator.setitem, key, value)


def _into(target: Tensor, ufunc: np.ufunc, method: str, inputs: Any, options: Any) -> None:
    getattr(ufunc, method)(*inputs, **options, out=target)


def ufunc_into(source: Source, ufunc: np.ufunc, method: str, inputs: Any, options: Any) -> None:
    source[0].write(source[1], _into, ufunc, method, inputs, options)


class WholeView(np.ndarray[Any, Any]):
    """A view that every rank has whole, such as `x[0]`.

    Assignments and ufuncs write to the distributed array. To all else it is read-only.
    """

    _source: Source | None = None  # None in what NumPy derives from one
    _seen = 0

    def _check(self) -> None:
        """A checksum for each element that is read would cost too much, so it is not thorough."""
        if self._source:
            self._source[0].check(self._seen, is_thorough=False)

    def __getitem__(self, key: Any) -> Any:
        self._check()
        part = super().__getitem__(key)
        if self._source and isinstance(part, WholeView) and not part.flags.writeable:
            (memory, steps), part._seen = self._source, self._seen
            part._source = memory, (*steps, Step.of((operator.getitem, (self, key), {}), self))
        return part

    @public
    def __setitem__(self, key: Any, value: Any) -> None:
        if self._source:
            assign(self._source, key, value)
        else:
            super().__setitem__(key, value)

    @public
    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **options: Any) -> Any:
        if method == "at" and isinstance(inputs[0], WholeView) and not inputs[0].flags.writeable:
            raise TypeError("ufunc.at cannot change a DistributedArray.\nUse `x.at` in lt.jit.")
        out = options.pop("out", ())
        inputs, options = tuple(map(_plain, inputs)), {k: _plain(x) for k, x in options.items()}
        if len(out) == 1 and isinstance(out[0], WholeView) and out[0]._source:
            ufunc_into(out[0]._source, ufunc, method, inputs, _eager.with_settings(options))
            return out[0]
        return getattr(ufunc, method)(
            *inputs, **options, **({"out": tuple(map(_plain, out))} if out else {})
        )

    @public
    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        self._check()
        return super().__array_function__(function, types, args, kwargs)

    def __reduce__(self) -> Any:
        return np.array, (np.array(self),)

    def __repr__(self) -> str:
        return repr(_plain(self))


def _plain(x: Any) -> Any:
    if not isinstance(x, WholeView):
        return x
    x._check()
    return np.asarray(x)
