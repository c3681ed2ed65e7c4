"""`Ufunc`: NumPy's calling conventions around an elementwise operation."""

from typing import Any

import numpy as np

import lazytensor as lt  # the methods are looked up on use, as they are written with ufuncs
from codegen.graph import primitives as prim
from lazytensor._language import promotion
from lazytensor._language.errors import public
from lazytensor._language.tensor import Tensor
from lazytensor._ops import ufuncs
from lazytensor._ops.outputs import public_with_out, write_result


class Ufunc:
    """A NumPy ufunc, for tensors."""

    def __init__(self, ufunc: np.ufunc) -> None:
        self._ufunc = ufunc
        self.__name__, self.__doc__ = ufunc.__name__, f"`np.{ufunc.__name__}`, deferred."

    @public
    def __call__(
        self,
        *args: Any,
        out: Any = None,
        where: Any = True,
        dtype: Any = None,
        casting: Any = "same_kind",
        **unknown: Any,
    ) -> Tensor:
        name, count = self.__name__, self._ufunc.nin
        if unknown:
            raise TypeError(f"{name}() got an unexpected keyword argument {min(unknown)!r}")
        if len(args) == count + 1 and out is None:
            args, out = args[:-1], args[-1]
        if len(args) != count:
            raise TypeError(f"{name}() takes {count} operand(s), not {len(args)}.")
        result = ufuncs.apply(self._ufunc, *args, dtype=dtype, casting=casting)
        if out is None and where is True:
            return Tensor(result)
        if out is None:  # NumPy leaves the other elements uninitialised
            shape = promotion.common_shape(result.shape, promotion.as_node(where).shape)
            out = Tensor(prim.full(shape, 0, result.dtype), is_array=True)
        return write_result(name, result, out[0] if type(out) is tuple else out, casting, where)

    @public_with_out
    def reduce(self, array: Any, axis: Any = 0, dtype: Any = None, **options: Any) -> Tensor:
        """Folds `axis` away. The ufunc must be associative."""
        return lt._ops.ufunc_methods.reduce(self._ufunc, array, axis, dtype, **options)

    @public_with_out
    def reduceat(self, array: Any, indices: Any, axis: int = 0, dtype: Any = None) -> Tensor:
        """Folds each stretch of `axis` from one of `indices`, which ascend, to the next."""
        return lt._ops.ufunc_methods.reduceat(self._ufunc, array, indices, axis, dtype)

    @public_with_out
    def accumulate(self, array: Any, axis: int = 0, dtype: Any = None) -> Tensor:
        """Each element folded with those before it. The ufunc must be associative."""
        return lt._ops.ufunc_methods.accumulate(self._ufunc, array, axis, dtype)

    @public
    def outer(self, a: Any, b: Any, /, **options: Any) -> Any:
        """The ufunc of each element of `a` with each of `b`."""
        return lt._ops.ufunc_methods.outer(self, a, b, **options)

    @public
    def at(self, a: Any, indices: Any, b: Any = None, /) -> None:
        """Folds `b` into `a[indices]` in place. Where an index repeats, every value counts."""
        lt._ops.ufunc_methods.at(self._ufunc, a, indices, b)

    def __repr__(self) -> str:
        return f"<lazytensor ufunc {self.__name__!r}>"
