"""Nests of tensors, leaf by leaf, and tables that have one nest in each row."""

from collections.abc import Callable
from typing import Any

from codegen.graph import primitives as prim
from codegen.graph.node import Type
from lazytensor import Tensor
from lazytensor._language import nests


def zipped(function: Callable[..., Any], *alike: Any) -> Any:
    structure = nests.flatten(alike[0], [])
    return nests.unflatten(structure, map(function, *map(nests.leaves_of, alike)))


def blank_rows(count: int, model: Any) -> Any:
    return zipped(lambda x: Tensor(prim.empty(Type((count, *x.shape), x.dtype))), model)


def row(table: Any, k: Tensor) -> Any:
    return zipped(lambda rows: rows[k], table)


def with_row(table: Any, k: Tensor, nest: Any) -> Any:
    return zipped(lambda rows, x: rows.at[k].set(x), table, nest)
