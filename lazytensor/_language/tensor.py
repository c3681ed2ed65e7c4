"""`Tensor`: a node of the graph, dressed as a NumPy array."""

from __future__ import annotations

import itertools
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from types import FrameType, FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import lazytensor as lt  # operations are looked up on use, as they need this class
from codegen.graph.node import DType, Node, Shape
from codegen.graph.origin import is_library, user_line, with_origin
from lazytensor._language import limits, scope, views
from lazytensor._language.errors import is_outermost_call, public

_BRANCH = "Use lt.cond or lt.where to branch, or lt.while_loop to stop a loop."
_STATIC = (
    "Shapes, axes and slice bounds are fixed when a function is traced: name the argument in "
    "lt.jit(..., static=...). In a loop, use `t[i : i + n]` or a mask like `lt.arange(n) < i`."
)
_TABLE = "To index a list or a NumPy array, write lt.asarray(array)[i]."
_ASSIGN = "To assign into an array, make it with lt.zeros or lt.asarray."
_LAZY = (
    "Build arrays with lt.array([a, b]), and cast with .astype. "
    f"{_ASSIGN} {_TABLE} lt.callback calls any other function when the values are there. If this "
    "is a size, name the argument in lt.jit(..., static=...)."
)

API_VERSIONS = "2021.12", "2022.12", "2023.12", "2024.12"
DEVICE = "deferred"  # a tensor is nowhere until a back end computes it


def check_device(device: Any) -> None:
    if device not in (None, DEVICE):
        raise ValueError(
            f"A tensor cannot be placed on the device {device!r}; its only one is {DEVICE!r}.\n"
            "Choose where it is computed with `backend=`, or upload data with lt.to_device."
        )


def _through(caller: FrameType) -> str:
    """Names the function of NumPy's or SciPy's, if any, that the user called."""
    frames = (frame for frame, _ in traceback.walk_stack(caller))
    inside = list(itertools.takewhile(lambda f: is_library(f.f_code.co_filename), frames))
    theirs = [f for f in inside if not f.f_globals["__name__"].startswith("lazytensor")]
    names = [f.f_code.co_name for f in theirs if f.f_code.co_name in f.f_globals]
    for frame in (f for f in theirs[-1:] if f.f_code.co_name not in f.f_globals):  # a decorator's
        held = map(frame.f_locals.get, frame.f_code.co_freevars)
        names += [each.__name__ for each in held if isinstance(each, FunctionType)]
    return f", by `{names[-1]}`," if names else ""


def _operator(name: str, reflected: bool = False) -> Callable[..., Tensor]:
    def method(self: Tensor, *other: Any) -> Any:
        operands = (*other, self) if reflected else (self, *other)
        if other and not isinstance(other[0], Tensor) and lt._sparse.is_sparse(other[0]):
            return lt._sparse.apply_operator(name, *operands)
        if other and lt._ops.dispatch.is_foreign(type(other[0]), "__array_ufunc__"):
            return getattr(np, name)(*operands)
        return lt._ops.ufuncs.operator(getattr(np, name), *operands)

    return public(method)


def _operators(name: str) -> tuple[Callable[[Tensor, Any], Tensor], ...]:
    """`t + x`, `x + t` and `t += x`."""

    def in_place(self: Tensor, other: Any) -> Any:
        if lt._ops.dispatch.is_foreign(type(other), "__array_ufunc__"):
            return getattr(np, name)(self, other, out=None if self._scalar else self)
        return lt._ops.ufuncs.in_place(getattr(np, name), self, other)

    return _operator(name), _operator(name, reflected=True), public(in_place)


def _method(name: str) -> Callable[..., Tensor]:
    def method(self: Tensor, *args: Any, **kwargs: Any) -> Any:
        return getattr(lt, name)(self, *args, **kwargs)

    method.__name__, method.__doc__ = name, f"`lt.{name}` of this tensor."
    return method


class Tensor:
    """A deferred array with a static shape and dtype.

    Make one with `lt.tensor`, `lt.asarray` or `lt.shared`, or receive one in a traced function.
    It has the operators, indexing and most attributes and methods of a NumPy array.
    """

    __slots__ = (
        "_chain",
        "_first",
        "_home",
        "_is_copy",
        "_layout",
        "_root",
        "_scalar",
        "_value",
        "_weak",
        "_writes",
    )

    def __init__(self, node: Node, *, weak: bool = False, is_array: bool = False) -> None:
        if not isinstance(node, Node):
            raise TypeError("Make a tensor with lt.asarray(data) or lt.tensor(name, shape).")
        limits.check_rank(node.shape)
        self._value = node
        self._weak = weak  # a Python number, which adapts to the dtype of what it meets
        self._scalar = not node.shape and not is_array  # immutable, like NumPy's scalars
        self._home = scope.home_of_new_tensor()
        self._first: Node | None = node  # NumPy would lay it out like this value; None is row-major
        self._layout: views.Layout | None = None  # in NumPy, which only lt.compile follows
        self._root: Tensor | None = None  # for a view: what it shows, and how
        self._chain: views.Chain | None = None
        self._writes = 0  # how many writes to the root the value includes
        self._is_copy = False  # the user made it of another tensor, whose node it shares

    def _note_copy(self, arguments: Sequence[Any]) -> None:
        """For `lt.grad(cost, self)`, which would count the uses of the original too."""
        given = [x for x in arguments if isinstance(x, Tensor) and x._value is self._value]
        if self._home is None and given and all(x is not self for x in given):
            self._is_copy = is_outermost_call()

    @property
    def _node(self) -> Node:
        """The present value, for use in the current trace."""
        root = self._root
        if root is not None and self._chain and root._writes != self._writes:
            value = views.read_through(self._chain.steps(root._first, root._layout), root._node)
            if self._home is not scope.current():
                return value
            self._value, self._writes = value, root._writes
        if self._home is not scope.current():
            scope.admit(self._value, self._home)
        return self._value

    def _viewed(self, view: views.View) -> Tensor:
        result = Tensor(view.read(self._node), is_array=True)
        if not self._scalar:
            root = self if self._root is None else self._root
            result._root, result._writes = root, root._writes
            view = view.of_root(self.shape) if root is self else view
            result._chain = views.Chain(view, self._chain, scope.current())
        return result

    def _detached(self) -> Tensor:
        """The present value, in a tensor of its own."""
        return Tensor(self._node, weak=self._weak, is_array=not self._scalar)

    def _write(self, value: Node) -> None:
        root = self if self._root is None else self._root
        writer = (trace := scope.current()) and trace.writer
        if writer:
            writer.check_write(root)
        elif root._home is not trace:
            raise ValueError(
                "A traced function cannot write to a tensor from outside it.\n"
                "Carry the tensor through the loop or pass it in, or write to a .copy()."
            )
        if self._chain:
            steps = self._chain.steps(root._first, root._layout)
            value = views.write_through(steps, root._node, value)
        if writer and trace:
            writer.write(root, value)
        else:
            root._rebind(value)

    def _rebind(self, value: Node) -> None:
        self._value = value
        self._writes += 1

    @property
    def shape(self) -> Shape:
        return self._value.shape

    @shape.setter
    def shape(self, value: Any) -> None:
        public(lt._ops.shapes.set_shape)(self, value)

    @property
    def dtype(self) -> DType:
        return self._value.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self._value.size

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self._value.type.nbytes

    @property
    def device(self) -> str:
        return DEVICE

    @property
    def flat(self) -> lt._ops.writing.Flat:
        return lt._ops.writing.Flat(self)

    @flat.setter
    def flat(self, value: Any) -> None:
        self.flat[:] = value

    @property
    def T(self) -> Tensor:
        return lt.transpose(self)

    @property
    def mT(self) -> Tensor:
        return lt.matrix_transpose(self)

    @property
    def at(self) -> lt._ops.indexing.At:
        """Updates that give a new tensor: `t.at[i].set(v)`, and `add`, `multiply`, `min`..."""
        return lt._ops.indexing.At(self)

    @property
    def real(self) -> Tensor:
        return lt.real(self)

    @real.setter
    def real(self, value: Any) -> None:
        lt.real(self)[...] = value

    @property
    def imag(self) -> Tensor:
        return lt.imag(self)

    @imag.setter
    def imag(self, value: Any) -> None:
        lt.imag(self)[...] = value

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __pow__, __rpow__, __ipow__ = _operators("power")
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("left_shift")
    __rshift__, __rrshift__, __irshift__ = _operators("right_shift")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]
    __neg__, __pos__ = _operator("negative"), _operator("positive")
    __abs__, __invert__ = _operator("absolute"), _operator("invert")

    @public
    def __hash__(self) -> int:
        """By identity, as shared values key `updates`. So `k in {0, 1}` must not pass as False."""
        if self._scalar and self._home is not None:
            raise TypeError(
                "A set or a dict needs a value, but this tensor is computed only when the function "
                f"runs.\nUse lt.isin. {_TABLE}"
            )
        return object.__hash__(self)

    def __divmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return other // self, other % self

    all, any, sum, prod = map(_method, ("all", "any", "sum", "prod"))
    max, min, argmax, argmin = map(_method, ("max", "min", "argmax", "argmin"))
    mean, var, std, dot = map(_method, ("mean", "var", "std", "dot"))
    astype, clip, round, repeat = map(_method, ("astype", "clip", "round", "repeat"))
    ravel, squeeze, swapaxes = map(_method, ("ravel", "squeeze", "swapaxes"))
    diagonal, trace, take, choose = map(_method, ("diagonal", "trace", "take", "choose"))
    cumsum, cumprod, searchsorted = map(_method, ("cumsum", "cumprod", "searchsorted"))
    argsort, argpartition = map(_method, ("argsort", "argpartition"))
    nonzero, put = map(_method, ("nonzero", "put"))

    @public
    def sort(self, axis: int = -1, *args: Any, **options: Any) -> None:
        self[...] = lt.sort(self, axis, *args, **options)

    @public
    def partition(self, kth: Any, axis: int = -1, *args: Any, **options: Any) -> None:
        self[...] = lt.partition(self, kth, axis, *args, **options)

    def compress(self, condition: Any, *args: Any, **options: Any) -> Tensor:
        return lt.compress(condition, self, *args, **options)

    @public
    def to_device(self, device: Any, /, *, stream: None = None) -> Tensor:
        check_device(device)
        if stream is not None:
            raise ValueError("A tensor has no stream.")
        return self

    def __round__(self, ndigits: int | None = None) -> Tensor:
        return lt.round(self).astype(int) if ndigits is None else lt.round(self, ndigits)

    def conj(self) -> Tensor:
        return lt.conj(self) if self.dtype.kind == "c" else self  # NumPy makes no copy either

    conjugate = conj

    @public
    def copy(self, order: str = "C") -> Tensor:
        return lt.copy(self, order)

    @property
    def _copied(self) -> Node:
        """The value, laid out as NumPy lays out a copy in order "K"."""
        return self._node if self._root is None else views.copied(self._node, self._root._node)

    @public
    def reshape(self, *shape: Any, **options: Any) -> Tensor:
        return lt.reshape(self, shape[0] if len(shape) == 1 else shape, **options)

    @public
    def transpose(self, *axes: Any) -> Tensor:
        return lt.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    @public
    def flatten(self, order: str = "C") -> Tensor:
        return lt.ravel(self, order).copy()

    @public
    def fill(self, value: Any) -> None:
        self[...] = value

    if not TYPE_CHECKING:  # which would then accept any attribute

        def __getattr__(self, name: str) -> Any:
            if not hasattr(np.ndarray, name) or name.startswith("_"):
                return object.__getattribute__(self, name)
            message = f"`.{name}` is not supported on tensors.\ndocs/numpy.md lists what is."
            raise AttributeError(with_origin(message, user_line()))

    def __copy__(self) -> Tensor:
        return self._detached()

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self._detached()

    @public
    def __getitem__(self, key: Any) -> Tensor:
        result: Tensor = lt._ops.indexing.get(self, key)
        return result

    @public
    def __setitem__(self, key: Any, value: Any) -> None:
        lt._ops.indexing.assign(self, key, value)

    @public
    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A 0-d tensor has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[k] for k in range(len(self)))

    @public
    def __contains__(self, value: Any) -> bool:
        return bool(lt.any(self == value))

    @public
    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version not in (None, *API_VERSIONS):
            raise ValueError(f"Version {api_version!r} of the array API is not supported.")
        return lt

    @public
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return lt._ops.dispatch.ufunc(ufunc, method, inputs, options)

    @public
    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return lt._ops.dispatch.function(function, types, args, kwargs)

    def _computed(self, user: str, cure: str) -> NDArray[Any]:
        return lt._compile.evaluate.value_of(self, user, cure)

    @public
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if (answer := lt._sparse.answer_to_scipy(sys._getframe(2))) is not None:  # past `public`
            return answer
        if copy is False:
            raise ValueError("A tensor has no memory to share.\nAllow a copy.")
        user = f"Conversion to a NumPy array{_through(sys._getframe(2))}"
        return np.array(self._computed(user, _LAZY), dtype)

    @public
    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        if copy is False:
            raise BufferError("A tensor has no memory to share.\nAllow a copy.")
        options = {"max_version": max_version, "dl_device": dl_device, "copy": copy}
        return self.__array__().__dlpack__(stream=stream, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # the host, where an exported value is

    @public
    def __bool__(self) -> bool:
        cure = f"{_BRANCH} For an argument, see lt.jit(..., static=...)."
        return bool(self._computed("`if` (like `while`, `and`, `or`, `min` and `max`)", cure))

    @public
    def __index__(self) -> int:
        return self._computed(
            "A shape, an axis or a Python index", f"{_STATIC} {_TABLE}"
        ).__index__()

    @public
    def __int__(self) -> int:
        return int(self._computed("`int`", f"Use .astype(int) to stay lazy. {_ASSIGN} {_STATIC}"))

    @public
    def __float__(self) -> float:
        cure = f"Use lt's functions rather than math's, such as lt.sqrt. {_ASSIGN}"
        return float(self._computed("`float`", cure))

    @public
    def __complex__(self) -> complex:
        return complex(self._computed("`complex`", f"Write `x + 1j * y` to stay lazy. {_ASSIGN}"))

    @public
    def item(self, *index: Any) -> Any:
        return self._computed("`.item()`", "Keep the value as a 0-d tensor.").item(*index)

    @public
    def tolist(self) -> Any:
        return self._computed("`.tolist()`", "Index or iterate over the tensor.").tolist()

    @public
    def __format__(self, spec: str) -> str:
        cure = "Return the value, and print it after the call."
        return format(self._computed("Formatting", cure), spec) if spec else repr(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {'weak ' * self._weak}{self._value.type}>"
