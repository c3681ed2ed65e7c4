"""`DistributedArray`: one array, of which each rank holds a block."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from codegen.graph.node import Shape, Type
from codegen.graph.sharding.layout import Layout
from codegen.graph.sharding.links import as_bytes
from lazytensor._language import arrays, nests, promotion, views
from lazytensor._language.errors import public
from lazytensor._language.split import Distribution, Split
from lazytensor._language.tensor import Tensor
from lazytensor._ops import dispatch
from lazytensor.dist import _eager, _views
from lazytensor.dist._group import Group


def layout_of(shape: Shape, axis: int, sizes: Sequence[int] | None, ranks: int) -> Layout:
    """By default the first ranks have one row more, as with `np.array_split`."""
    if not shape:
        raise ValueError("A 0-d array cannot be split.\nPass it to every rank as it is.")
    axis = promotion.as_axis(axis, len(shape))
    length = shape[axis]
    if sizes is None:
        sizes = [length // ranks + (rank < length % ranks) for rank in range(ranks)]
    sizes = list(map(operator.index, sizes))
    if len(sizes) != ranks or min(sizes) < 0 or sum(sizes) != length:
        raise ValueError(
            f"sizes is {sizes}, but {length} rows are to be split among {ranks} ranks.\n"
            "Give each rank's number of rows, which may be 0."
        )
    return Layout(axis, tuple(itertools.accumulate(sizes, initial=0)))


def _applied(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """As in NumPy, some results are views, and any other without axes is a scalar."""
    results, sources = _eager.apply(_eager.finding_views(function), *args, **kwargs)
    given, numbers = _eager.with_axes((args, kwargs)), itertools.count()

    def dressed(result: Any) -> Any:
        position = sources[k := next(numbers)]
        if position is None or not isinstance(base := given[position], DistributedArray):
            return result[()] if type(result) is np.ndarray and not result.ndim else result
        if isinstance(result, Tensor):  # a write to it could not reach the array
            return result._viewed(views.View(lambda node: node, None))
        memory, steps = base._source
        steps = (*steps, _views.Step.of((function, args, kwargs), base, k))
        if not isinstance(result, DistributedArray):
            return memory.whole(result, steps)
        result._view = _views.View((memory, steps))
        return result

    return nests.map_leaves(dressed, results)


def _method(name: str) -> Callable[..., Any]:
    def method(self: DistributedArray, *args: Any, **kwargs: Any) -> Any:
        _refuse_out(kwargs)
        args, kwargs = _eager.with_settings((args, kwargs))
        return _applied(_eager.method, self, name, *args, **kwargs)

    method.__name__, method.__doc__ = name, f"NumPy's `{name}` of the whole array."
    return public(method)


def _refuse_out(options: dict[str, Any]) -> None:
    if options.get("out") is not None:
        raise TypeError("Only ufuncs take `out` with distributed arrays.\nAssign the result.")


class DistributedArray(Split, NDArrayOperatorsMixin):
    """An array that is split along one axis among the ranks of a communicator.

    Make one with `scatter`, `from_local` or `load`. Shapes, indices and reductions are global, and
    all ranks must make each call together. What NumPy gives as a view is one here too.

    `local` is this rank's block, and `comm` the communicator. NumPy's operators, functions and
    most of its methods work on the whole.
    """

    _view: _views.View | None = None
    _memory: _views.Memory | None = None  # of one that is no view, once it is viewed or written
    _is_exposed = False  # whether the user may hold the block

    def __init__(self, local: Any, group: Group, layout: Layout) -> None:
        self._local, self._group, self._distribution = local, group, Distribution(group, layout)
        shape = (*local.shape[: layout.axis], layout.length, *local.shape[layout.axis + 1 :])
        vars(self).update(shape=shape, dtype=local.dtype)

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and hasattr(np.ndarray, name):
            raise AttributeError(
                f"`.{name}` of a DistributedArray cannot be set.\nAssign to an index, as in "
                "`x.real[...] = v`, or use .reshape or .astype."
            )
        super().__setattr__(name, value)

    @property
    def local(self) -> Any:
        """This rank's block, which is C-contiguous. Writing to it changes the array.

        That of a view is read-only, and all ranks must ask for it if its base has changed.
        """
        if self._view:
            return _views.read_only(self._block)
        self._is_exposed = True
        if self._memory:
            self._memory.expose()
        return self._local

    @property
    def _block(self) -> Any:
        if self._view and not self._view.is_current():
            arrays.overwrite(self._local, self._view.read(self._distribution.layout)._local)
        return self._local

    @property
    def _source(self) -> _views.Source:
        if self._view:
            return self._view.source
        if not self._memory:
            self._memory = _views.Memory(self._with(self._local), self._is_exposed)
        return self._memory, ()

    def _with(self, local: Any) -> DistributedArray:
        return DistributedArray(local, self._group, self._distribution.layout)

    @property
    def comm(self) -> Any:
        return self._group.given

    @property
    def axis(self) -> int:
        """The one that is split."""
        return self._distribution.layout.axis

    @property
    def sizes(self) -> tuple[int, ...]:
        """The length of each rank's block along `axis`."""
        return tuple(map(len, self._distribution.layout.spans))

    @property
    def local_slice(self) -> tuple[slice, ...]:
        """Where `local` lies in the whole array."""
        return self._slice(self._group.rank)

    def _slice(self, rank: int) -> tuple[slice, ...]:
        own = slice(*self._distribution.layout.bounds[rank : rank + 2])
        return tuple(own if k == self.axis else slice(None) for k in range(self.ndim))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    @public
    def gather(self) -> NDArray[Any]:
        """The whole array, on the host of every rank."""
        group, whole = self._group, np.empty(self.shape, self.dtype)
        whole[self.local_slice] = arrays.moved(self._block, None)
        with group.committed:
            group.agree(f"gathers {self._description}")
            for rank in range(group.size):
                place = whole[self._slice(rank)]
                block = np.ascontiguousarray(place)
                group.link(None).broadcast(as_bytes(block), rank)
                if block is not place:
                    place[...] = block
        return whole

    @public
    def redistribute(
        self, axis: int | None = None, sizes: Sequence[int] | None = None
    ) -> DistributedArray:
        """The same array, split along `axis` into blocks of these `sizes`, or else evenly."""
        group, axis = self._group, self.axis if axis is None else axis
        layout = nests.Static(layout_of(self.shape, axis, sizes, group.size))
        with group.committed:
            group.agree(f"redistributes along axis {layout.value.axis} at {layout.value.bounds}")
        moved: DistributedArray = _eager.apply(
            _eager.laid_out, self, layout, nests.Static(group.rank)
        )
        return moved

    @public
    def norm(self, ord: Any = None, axis: Any = None) -> Any:
        """`np.linalg.norm` of the whole array."""
        return np.linalg.norm(self, ord, axis)

    all, any, sum, prod = map(_method, ("all", "any", "sum", "prod"))
    max, min, argmax, argmin = map(_method, ("max", "min", "argmax", "argmin"))
    mean, var, std, dot = map(_method, ("mean", "var", "std", "dot"))
    astype, clip, round, conj = map(_method, ("astype", "clip", "round", "conj"))
    reshape, ravel, flatten, squeeze = map(_method, ("reshape", "ravel", "flatten", "squeeze"))
    transpose, swapaxes, take = map(_method, ("transpose", "swapaxes", "take"))
    cumsum, cumprod, conjugate = map(_method, ("cumsum", "cumprod", "conjugate"))
    T, mT, real, imag = map(property, map(_method, ("T", "mT", "real", "imag")))

    @public
    def __getitem__(self, key: Any) -> Any:
        return _applied(operator.getitem, self, key)

    def __iter__(self) -> Iterator[Any]:
        return (self[k] for k in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    @public
    def __setitem__(self, key: Any, value: Any) -> None:
        _views.assign(self._source, key, value)

    @public
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        kinds = map(type, (*inputs, *options.get("out", ())))
        if any(dispatch.is_foreign(kind, "__array_ufunc__") for kind in kinds):
            return NotImplemented
        if not all(map(promotion.is_array_like, inputs)):
            return NotImplemented
        if method == "at":
            raise TypeError("ufunc.at cannot change a DistributedArray.\nUse `x.at` in lt.jit.")
        out, options = options.pop("out", None), _eager.with_settings(options)
        if ufunc is np.power and type(inputs[-1]) is int:  # so that a square is a product
            inputs = (*inputs[:-1], nests.Static(inputs[-1]))
        if out is None:
            return _applied(_eager.ufunc, ufunc, method, *inputs, **options)
        if len(out) != 1 or not getattr(out[0], "_source", None):
            raise TypeError(
                "A distributed result can be written only to one DistributedArray.\n"
                "Write `a = a + x`, not `a += x`."
            )
        _views.ufunc_into(out[0]._source, ufunc, method, inputs, options)
        return out[0]

    @public
    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if any(dispatch.is_foreign(kind, "__array_function__") for kind in types):
            return NotImplemented
        if function in dispatch.INSPECTORS or function is np.result_type:
            args, kwargs = nests.map_leaves(_model, (args, kwargs))
            return function(*args, **kwargs)
        if function in _WRITERS:
            raise TypeError(
                f"np.{function.__name__} cannot change a DistributedArray.\nAssign to `x[...]`."
            )
        _refuse_out(kwargs)
        if function in _LIKE and isinstance(args[0], Split) and kwargs.get("shape") is None:
            return args[0]._like(function, args[1:], kwargs)  # type: ignore[attr-defined]
        args, kwargs = _eager.with_settings((args, kwargs), floats_too="norm" in function.__name__)
        return _applied(function, *args, **kwargs)

    def _like(self, function: Any, args: Any, kwargs: Any) -> Any:
        """A constant depends on no block, so it would be whole on every rank unless laid out."""
        settings = map(nests.Static, (self._distribution.layout, self._group.rank))
        return _eager.apply(_eager.like, function, self, *settings, *args, **kwargs)

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError(
            "A DistributedArray is whole on no one rank, so it is not a NumPy array.\n"
            "Use .gather() for all of it, or .local for this rank's block."
        )

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError("The truth of an array is ambiguous.\nUse .any() or .all().")
        return bool(self.gather())

    def __copy__(self) -> DistributedArray:
        return self.copy()

    def __deepcopy__(self, memo: object) -> DistributedArray:
        return self.copy()

    def __reduce__(self) -> NoReturn:
        raise TypeError("A DistributedArray cannot be pickled.\nSave .gather() or .local.")

    @property
    def _description(self) -> str:
        whole = Type(self.shape, self.dtype)
        return f"{whole} in blocks of {list(self.sizes)} on axis {self.axis}"

    def __repr__(self) -> str:
        return f"<DistributedArray {self._description}, rank {self._group.rank}>"


_LIKE = np.zeros_like, np.ones_like, np.empty_like, np.full_like
_WRITERS = np.copyto, np.put, np.place, np.putmask, np.put_along_axis, np.fill_diagonal


def _model(x: Any) -> Any:
    return np.broadcast_to(np.zeros((), x.dtype), x.shape) if isinstance(x, Split) else x
