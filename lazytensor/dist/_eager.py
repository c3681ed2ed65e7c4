"""Operations on distributed arrays outside a compiled function: each is a small one itself."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.node import Graph
from codegen.graph.sharding.blocks import OnBlocks
from codegen.graph.sharding.layout import Layout
from lazytensor._compile.jit import Jitted, jit
from lazytensor._language import nests
from lazytensor._language.tensor import Tensor


@functools.cache
def _compiled(function: Callable[..., Any]) -> Jitted:
    def operation(args: Any, kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return jit(operation)


def apply(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return _compiled(function)(args, kwargs)


def with_axes(nest: Any) -> list[Any]:
    """The leaves that may be viewed, which are the same ones inside a trace as outside it."""
    return [x for x in nests.leaves_of(nest) if getattr(x, "ndim", 0)]


@functools.cache
def finding_views(function: Callable[..., Any]) -> Callable[..., Any]:
    """Also gives, for each result, which argument `with_axes` it is a view of, or None."""

    def call(*args: Any, **kwargs: Any) -> Any:
        given, results = with_axes((args, kwargs)), function(*args, **kwargs)
        if any(x._writes for x in given):
            raise TypeError(
                "This call cannot change its argument among distributed arrays.\n"
                "Assign its result to `x[...]`, or use a ufunc's `out`."
            )
        positions = {id(x): k for k, x in enumerate(given)}
        roots = (getattr(y, "_root", None) for y in nests.leaves_of(results))
        pairs = zip(nests.leaves_of(results), roots, strict=True)
        sources = tuple(positions.get(id(y if root is None else root)) for y, root in pairs)
        return results, nests.Static(sources)

    return call


def with_settings(nest: Any, floats_too: bool = False) -> Any:
    """Makes integers part of the program, as they may be axes or shapes."""

    def marked(x: Any) -> Any:
        is_float = isinstance(x, float) and (floats_too or not math.isfinite(x))
        return nests.Static(x) if is_float or isinstance(x, int | np.integer | range) else x

    return nests.map_leaves(marked, nest)


def laid_out(x: Tensor, layout: Layout, rank: int) -> Tensor:
    """`x`, split just so."""
    block = prim.placeholder(layout.block(x._node.type, rank))
    routine = OnBlocks(Graph.closing([block], [block]), (layout,), (layout,))
    return Tensor(prim.call(routine, [x._node], [x._node.type])[0])


def method(x: Tensor, name: str, *args: Any, **kwargs: Any) -> Any:
    found = getattr(x, name)
    return found(*args, **kwargs) if callable(found) else found


def ufunc(ufunc: np.ufunc, name: str, *args: Any, **kwargs: Any) -> Any:
    return getattr(ufunc, name)(*args, **kwargs)


def like(function: Any, x: Tensor, layout: Layout, rank: int, *args: Any, **kwargs: Any) -> Tensor:
    return laid_out(function(x, *args, **kwargs), layout, rank)
