"""What the array API standard asks about dtypes and devices."""

from typing import Any

import numpy as np

from codegen.graph.node import DType, Shape
from lazytensor._language import arrays, promotion
from lazytensor._language.errors import public
from lazytensor._language.tensor import API_VERSIONS, DEVICE, Tensor, check_device
from lazytensor._ops.creation import asarray

__array_api_version__ = API_VERSIONS[-1]


class _NamespaceInfo:
    """The standard's inspection interface."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": False, "data-dependent shapes": False, "max dimensions": 64}

    def default_device(self) -> str:
        return DEVICE

    def devices(self) -> list[str]:
        return [DEVICE]

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        check_device(device)
        kinds = {"real floating": float, "complex floating": complex, "integral": int}
        return {name: np.dtype(kind) for name, kind in (kinds | {"indexing": int}).items()}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        check_device(device)
        found = sorted(map(arrays.check_dtype, arrays.DTYPES), key=lambda dtype: dtype.num)
        return {dtype.name: dtype for dtype in found if kind is None or isdtype(dtype, kind)}


@public
def __array_namespace_info__() -> _NamespaceInfo:
    """The dtypes, devices and capabilities of this namespace."""
    return _NamespaceInfo()


def _dtype_of(value: Any) -> Any:
    return value.dtype if isinstance(value, Tensor | np.ndarray) else value


@public
def finfo(dtype: Any, /) -> Any:
    """NumPy's limits for a floating-point dtype, or for that of an array."""
    return np.finfo(_dtype_of(dtype))


@public
def iinfo(dtype: Any, /) -> Any:
    """NumPy's limits for an integer dtype, or for that of an array."""
    return np.iinfo(_dtype_of(dtype))


@public
def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` is of a kind, such as "real floating", or of one in a tuple."""
    return np.isdtype(dtype, kind)


@public
def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    """Whether NumPy's rule allows the conversion."""
    return np.can_cast(_dtype_of(from_), to, casting)


@public
def broadcast_shapes(*args: Any) -> Shape:
    """The shape to which these broadcast."""
    return promotion.common_shape((), *map(promotion.as_shape, args))


@public
def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """`lt.asarray` of any array that exports itself through DLPack."""
    is_ready = isinstance(x, Tensor) or arrays.place_of(x)
    return asarray(x if is_ready else np.from_dlpack(x), copy=copy, device=device)
