"""Python functions as nodes of a graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.node import Type
from codegen.graph.origin import Origin, user_line, with_origin
from codegen.graph.routine import Routine
from lazytensor._compile.evaluate import evaluate
from lazytensor._language import arrays, nests, promotion, scope
from lazytensor._language.errors import public
from lazytensor._language.tensor import Tensor


@dataclass(eq=False)
class _Callback(Routine):
    name = "callback"
    stacks = False
    uses_blas = True  # for all that we know

    function: Callable[..., Any]
    arguments: nests.Structure
    leaves: list[Any]  # None where a tensor was
    results: nests.Structure
    types: list[Type]
    origin: Origin

    def run(self, xp: Any, *given: Any) -> Sequence[Any]:
        copies = (array.copy() for array in given)  # which the function may keep or change
        args, kwargs = nests.unflatten(
            self.arguments, (next(copies) if leaf is None else leaf for leaf in self.leaves)
        )
        returned = self.function(*args, **kwargs)
        if not self.types:
            return []
        found: list[Any] = []
        structure = nests.flatten(returned, found, static_booleans=False)
        if (values := nests.aligned(found, structure, self.results)) is None:
            raise self._mismatch(TypeError, nests.describe(structure), nests.describe(self.results))
        return [self._checked(xp, *pair) for pair in zip(values, self.types, strict=True)]

    def _checked(self, xp: Any, value: Any, type: Type) -> Any:
        if xp is np:
            array = arrays.host_array(value)
        else:
            array = xp.from_dlpack(value) if arrays.place_of(value) else xp.asarray(value)
        found = Type(array.shape, array.dtype)
        if found.shape != type.shape:
            raise self._mismatch(ValueError, found, type)
        if not np.can_cast(found.dtype, type.dtype, "same_kind"):
            raise self._mismatch(TypeError, found, type)
        return array.copy() if xp is np else array

    def _mismatch(self, kind: type[Exception], found: object, wanted: object) -> Exception:
        message = f"A callback returned {found}, where {wanted} was declared."
        return kind(with_origin(message, self.origin))


def _declared(model: Any) -> Type:
    if not (hasattr(model, "shape") and hasattr(model, "dtype")):
        model = promotion.as_tensor(model)
    return Type(promotion.as_shape(tuple(model.shape)), arrays.check_dtype(model.dtype))


@public
def callback(
    function: Callable[..., Any], like: Any, /, *args: Any, pure: bool = False, **kwargs: Any
) -> Any:
    """Calls `function(*args, **kwargs)` when the program runs, with arrays for the tensors.

    On "cuda" those are CuPy arrays, and any device array may be returned. Its exceptions come
    through unchanged. Outside a compiled function it is called whenever one of its results is
    computed; `lt.evaluate` computes them together.

    Args:
        like: A nest of arrays or tensors with the shapes and dtypes of its results, or None.
        pure: Promises that it only computes, so that it may be skipped, moved out of a loop or
            repeated. Otherwise it is called exactly when Python would have called it.
    """
    if not callable(function):
        raise TypeError(f"lt.callback takes a function, not a {type(function).__name__}.")
    if not pure and (trace := scope.current()) and trace.writer and not trace.writer.is_pure:
        raise TypeError("a callback cannot be part of a function that Python may have to run again")
    leaves: list[Any] = []
    models: list[Any] = []
    arguments, results = nests.flatten((args, kwargs), leaves), nests.flatten(like, models, False)
    operands = [leaf._node for leaf in leaves if isinstance(leaf, Tensor)]
    fixed = [None if isinstance(leaf, Tensor) else leaf for leaf in leaves]
    types = list(map(_declared, models))
    routine = _Callback(function, arguments, fixed, results, types, user_line())
    if pure:
        values = prim.call(routine, operands, types) if types else []
    else:
        token, *values = prim.effect(routine, scope.last_token(), operands, types)
        if scope.current() is None and not values:  # nothing else would ever compute it
            evaluate(Tensor(token))
        values = scope.after([token], values)
    return nests.unflatten(results, map(Tensor, values))


@public
def debug_print(text: str, /, *args: Any, **kwargs: Any) -> None:
    """Prints `text.format(*args, **kwargs)` each time that the program gets here."""
    if not isinstance(text, str):
        raise TypeError("lt.debug_print takes a format first, as in lt.debug_print('x = {}', x).")

    def shown(value: Any) -> Any:
        if not arrays.is_array(value):
            return value
        return arrays.host_array(value)[()]

    def show(args: Any, kwargs: Any) -> None:
        args, kwargs = nests.map_leaves(shown, (args, kwargs))
        print(text.format(*args, **kwargs), flush=True)

    callback(show, None, args, kwargs)
