"""Concrete data: which arrays and dtypes we take, where they live, and the form kernels need."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.backends import registry
from codegen.backends.device import Device
from codegen.graph import primitives as prim
from codegen.graph.node import DType, Node, Shape, Type
from codegen.graph.routine import Invocation, Routine
from lazytensor._language.split import Split

DTYPES = frozenset(map(np.dtype, "?bhiqBHIQfdFD"))
WEAK_DTYPES: dict[type, DType] = {kind: np.dtype(kind) for kind in (bool, int, float, complex)}

# DLPack's codes for CUDA memory, managed CUDA memory, and the extension that the simulator uses.
_DEVICE_KINDS = {2: "cuda", 13: "cuda", 12: "cuda-sim"}

Place = tuple[str, int | None]  # a device's back end and ordinal


def _unsupported(dtype: Any) -> TypeError:
    return TypeError(
        f"The dtype {dtype} is not supported.\nlazytensor has Booleans, integers, float32, "
        "float64, complex64 and complex128; convert with astype."
    )


def check_dtype(dtype: Any) -> DType:
    checked: DType = np.dtype(dtype)
    if checked.kind not in "biufc" or checked.newbyteorder("=") not in DTYPES:
        raise _unsupported(checked)
    return np.dtype(checked.newbyteorder("=").str)


def check_size(shape: Shape) -> Shape:
    if min(shape, default=0) < 0:
        raise ValueError(f"Negative dimensions are not allowed, and the shape is {shape}.")
    if math.prod(n or 1 for n in shape) >= 2**59:
        raise ValueError(f"An array of shape {shape} is too big.")
    return shape


def is_array(value: Any) -> bool:
    kind = type(value)
    return hasattr(kind, "__array__") or hasattr(kind, "__dlpack_device__")


def place_of(value: Any) -> Place | None:
    """The device that holds `value`, or None for the host."""
    if type(value) is np.ndarray or not hasattr(value, "__dlpack_device__"):
        return place_of(value._local) if isinstance(value, Split) else None
    kind, ordinal = value.__dlpack_device__()
    backend = _DEVICE_KINDS.get(int(kind))
    return (backend, int(ordinal)) if backend else None


def device_at(place: Place) -> Device:
    return registry.open_device(*place)


def is_strided(array: Any) -> bool:
    """Whether it is not C-contiguous, which of the arrays on a device only CuPy's can tell."""
    return not getattr(getattr(array, "flags", None), "c_contiguous", True)


def _is_torch(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def unwrapped(value: Any) -> Any:
    """`value` with nothing but its elements, or an error if more than those would be lost."""
    if isinstance(value, list | tuple):
        if all(kind in WEAK_DTYPES for kind in set(map(type, value))):
            return value
        return [unwrapped(item) for item in value]
    if isinstance(value, np.ndarray) and hasattr(type(value), "mask"):
        raise TypeError("Masked arrays are not supported.\nPass `.filled()` and the mask apart.")
    if isinstance(value, np.matrix):
        raise TypeError(
            "np.matrix is not supported, as its `*` and its shapes follow other rules.\n"
            "Convert it with np.asarray, and write products with @."
        )
    if not _is_torch(value):
        offers_only_dlpack = is_array(value) and not hasattr(type(value), "__array__")
        return np.from_dlpack(value) if offers_only_dlpack and not place_of(value) else value
    if value.requires_grad:
        raise TypeError(
            "This torch tensor requires grad, but torch cannot differentiate through lazytensor.\n"
            "Pass `.detach()`, and take gradients with lt.grad."
        )
    if (name := str(value.dtype).removeprefix("torch.")) not in {each.name for each in DTYPES}:
        raise _unsupported(name)
    return value.resolve_conj().resolve_neg()  # torch only flags these, and leaves the memory


def host_array(value: Any) -> NDArray[Any]:
    """`value` as a plain NumPy array of a supported dtype, copied only if that needs it."""
    value = unwrapped(value)
    if not isinstance(value, Split) and (place := place_of(value)):
        return download(value, place)
    array = np.asarray(value)
    return array.astype(check_dtype(array.dtype), copy=False)


def borrowed(value: Any, dtype: DType | None) -> NDArray[Any]:
    """A NumPy array over the very memory of `value`, in a form that kernels can read."""
    if _is_torch(value):
        if unwrapped(value) is not value:
            raise ValueError("A conjugated or negated torch tensor needs a copy; copy=False.")
        value = value.numpy()  # its __array__ cannot promise not to copy
    elif not hasattr(value, "__array__") and is_array(value):
        value = np.from_dlpack(value)
    array = np.asanyarray(value, dtype, copy=False)
    if not (array.flags.forc and array.flags.aligned and array.dtype.isnative):
        raise ValueError("Only a contiguous, aligned array can be borrowed with copy=False.")
    return array


def row_major(array: NDArray[Any]) -> NDArray[Any]:
    return np.require(array, requirements=("C", "A"))


def dense(value: Any) -> tuple[Any, bool]:
    """An aligned C-contiguous array with `value`'s elements, and whether it is the transpose."""
    if isinstance(value, Split):
        return value, False
    if place := place_of(value):
        device = device_at(place)
        with device.activate():
            adopted = device.adopt(unwrapped(value))
        check_dtype(adopted.dtype)
        return adopted, False
    array = host_array(value)
    flags = (value if isinstance(value, np.ndarray) else array).flags  # a conversion closes gaps
    transposed = flags.f_contiguous and not flags.c_contiguous
    return row_major(array.T if transposed else array), transposed


def oriented(node: Node, transposed: bool) -> Node:
    """Undoes the transposition that `dense` reports."""
    return prim.transpose(node, range(len(node.shape))[::-1]) if transposed else node


def upload(array: NDArray[Any], device: Device) -> Any:
    with device.activate():
        target = device.empty(array.shape, array.dtype)
        device.upload(target, row_major(array))
    return target


def download(array: Any, place: Place) -> NDArray[Any]:
    device = device_at(place)
    with device.activate():
        return device.download(device.adopt(array))


def moved(array: Any, target: Place | None) -> Any:
    """The dense `array` at `target`; itself if it is there already."""
    source = place_of(array)
    if source == target:
        return array
    if isinstance(array, Split):
        return array._mapped(lambda block: moved(block, target))
    array = download(array, source) if source else array
    return upload(array, device_at(target)) if target else array


def run_routine(
    routine: Routine, operands: Sequence[Any], types: Sequence[Type], place: Place | None
) -> Sequence[Any]:
    """At once, with no program around it. Operands on a device must be dense."""
    if place is None:
        return routine.run(np, *operands)
    device, operands = device_at(place), [moved(x, place) for x in operands]
    invocation = Invocation(routine, tuple(Type(x.shape, x.dtype) for x in operands), (*types,))
    with device.activate():
        results = [device.empty(*type) for type in types]
        device.call(invocation, [*map(device.address, (*operands, *results))])
    return results


def overwrite(target: Any, source: Any) -> None:
    """Both are dense and of one type, but may be in different places."""
    source = moved(source, place := place_of(target))
    if place is None:
        target[...] = source
        return
    device = device_at(place)
    with device.activate():
        device.copy(device.address(target), device.address(source), target.nbytes)


def current_place(backend: str) -> Place:
    return backend, registry.open_device(backend).properties.ordinal


def may_repeat_elements(array: Any) -> bool:
    """As a sliding window does."""
    if not is_strided(array):
        return False
    extent = array.itemsize
    for step, n in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if n > 1 and step < extent:
            return True
        extent += step * (n - 1)
    return False


def _bounds(array: Any, device: Device) -> tuple[int, int]:
    first = device.address(array)
    if not is_strided(array):
        return first, first + array.nbytes
    spans = [step * (n - 1) for step, n in zip(array.strides, array.shape, strict=True)]
    first += sum(min(span, 0) for span in spans)
    return first, first + sum(map(abs, spans)) + array.itemsize


def base_of(array: Any) -> Any:
    while isinstance(base := getattr(array, "base", None), np.ndarray):
        array = base
    return array


def _map_the_same_bytes(a: Any, b: Any) -> bool:
    """Whether they are views of two mappings of one part of a file."""
    if type(a := base_of(a)) is not np.memmap or type(b := base_of(b)) is not np.memmap:
        return False
    if a is b or a.filename is None or b.filename is None or str(a.filename) != str(b.filename):
        return False
    return bool(a.offset < b.offset + b.nbytes and b.offset < a.offset + a.nbytes)


def overlap(a: Any, b: Any) -> bool:
    """Whether two arrays share memory. On a device, those that interleave count too."""
    if a is b and isinstance(a, Split):  # also on a rank whose block is empty
        return True
    a, b = (x._local if isinstance(x, Split) else x for x in (a, b))
    place = place_of(a)
    if b is None or place != place_of(b):
        return False
    if place is None:
        return bool(np.shares_memory(a, b)) or _map_the_same_bytes(a, b)
    (first, end), (other, other_end) = (_bounds(x, device_at(place)) for x in (a, b))
    return first < other_end and other < end
