"""`lt.vmap`: a function of one member, applied to a stack of them."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import lazytensor as lt
from codegen.graph import primitives as prim
from codegen.graph.dependence import Dependence
from codegen.graph.masking import dissolve
from codegen.graph.node import Graph, Node, toposort
from lazytensor._capture import pure
from lazytensor._language import nests, scope
from lazytensor._language.control import tensors_of
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_axis, as_tensor
from lazytensor._language.tensor import Tensor
from lazytensor._transforms.activity import chosen
from lazytensor._transforms.tracing import delivered, is_eager, own


def _axes(given: Any, structure: nests.Structure, path: str) -> Iterator[int | None]:
    """An axis for each leaf. One that stands for a nest goes for all that is in it."""
    if given is None or hasattr(given, "__index__"):
        axis = None if given is None else operator.index(given)
        yield from [axis] * len(nests.leaf_paths(structure))
        return
    kind, labels, parts = structure or (None, None, ())
    if labels and kind is not nests.Static:
        fields = given if isinstance(given, dict) else getattr(given, "__dict__", {})
        entries = [fields[label] for label in labels] if set(fields) == set(labels) else None
    else:
        is_alike = isinstance(given, tuple | list) and structure and len(given) == len(parts)
        entries = given if is_alike else None
    if entries is None:
        raise ValueError(f"{path} is {given!r}, which does not match {nests.describe(structure)}.")
    for k, (entry, part) in enumerate(zip(entries, parts, strict=True)):
        yield from _axes(entry, part, f"{path}[{labels[k] if labels else k!r}]")


def _member_count(stacks: Sequence[Tensor], paths: Sequence[str], axis_size: int | None) -> int:
    sizes = {path: len(stack) for path, stack in zip(paths, stacks, strict=True)}
    sizes |= {} if axis_size is None else {"axis_size": operator.index(axis_size)}
    if not sizes:
        raise ValueError("vmap needs an argument to map over, or an axis_size.")
    if len(set(sizes.values())) > 1 or min(sizes.values()) < 0:
        listed = ", ".join(f"{path} has {size}" for path, size in sizes.items())
        raise ValueError(f"vmap needs one number of members, but {listed}.")
    return min(sizes.values())


def _mapped(
    params: Sequence[Node], stacks: Sequence[Node], outputs: Sequence[Node], count: int
) -> list[Node]:
    """What no member changes is computed once, outside."""
    varying = set(params)
    order = toposort(outputs)
    for node in order:
        if not varying.isdisjoint(node.inputs):
            varying.add(node)
    inside = toposort(outputs, lambda node: node not in varying)
    shared = [node for node in inside if node not in varying and node.op != "const"]
    body = Graph.closing([*params, *shared], outputs)
    operands, flags = [*stacks, *shared], [True] * len(stacks) + [False] * len(shared)
    # Control flow keeps its members apart, as the compiler may then give each a lane or a thread.
    if count and any(
        node.op in ("loop", "cond", "map", "effect") for node in inside if node in varying
    ):
        return prim.map_members(count, operands, flags, body)
    return dissolve(body, operands, flags, count)


@public
def vmap(
    fun: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, *, axis_size: int | None = None
) -> Callable[..., Any]:
    """`fun` for each slice of its arguments along `in_axes`, with the results along `out_axes`.

    Each is an axis, None for a value that all members share, or a nest of those. Keyword arguments
    are mapped along their first axis. Members may take different branches and numbers of steps.
    """
    if not callable(fun):
        raise TypeError(f"lt.vmap takes a function, not a {type(fun).__name__}.")

    @functools.wraps(fun, updated=())
    @public
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves: list[Any] = []
        structure = nests.flatten((args, kwargs), leaves)
        assert structure
        positional, named = structure[2]
        axes = [*_axes(in_axes, positional, "in_axes"), *_axes(0, named, "")]
        flags = [axis is not None for axis in axes]
        paths = chosen(
            [*nests.leaf_paths(positional, "args"), *nests.leaf_paths(named, "kwargs")], flags
        )
        stacks = list(map(_members_first, chosen(leaves, flags), chosen(axes, flags), paths))
        count, nodes = _member_count(stacks, paths, axis_size), [x._node for x in stacks]
        token = prim.broadcast(scope.last_token(), (count,))
        with scope.tracing() as inner:
            params = [inner.argument(x.type._replace(shape=x.shape[1:])) for x in (*nodes, token)]
            inner.begin_effects(params[-1])  # so that every effect happens once for each member
            members = map(Tensor, params)
            given = (next(members) if f else own(x) for x, f in zip(leaves, flags, strict=True))
            member_args, member_kwargs = nests.unflatten(structure, given)
            results, result_structure = tensors_of(pure.call(fun, *member_args, **member_kwargs))
        outputs = [x._value for x in results]
        placed = list(_axes(out_axes, result_structure, "out_axes"))
        unmapped = chosen(outputs, (axis is None for axis in placed))
        if not Dependence().nodes(unmapped, params).isdisjoint(unmapped):
            raise ValueError("out_axes is None for a result that differs between members.")
        found = _mapped(params, [*nodes, token], [*outputs, *inner.effects], count)
        tokens = [prim.reduce("minimum", x, [0]) for x in found[len(outputs) :]]
        values = map(_placed, map(Tensor, scope.after(tokens, found[: len(outputs)])), placed)
        return delivered(nests.unflatten(result_structure, values), is_eager(args, kwargs))

    return mapped


def _members_first(value: Any, axis: Any, path: str) -> Tensor:
    x = as_tensor(value)
    if not -x.ndim <= axis < x.ndim:
        raise ValueError(
            f"vmap cannot map over axis {axis} of {path}, whose shape is {x.shape}.\n"
            "Give in_axes a None for what all members share."
        )
    return lt.moveaxis(x, axis, 0)


def _placed(stack: Tensor, axis: int | None) -> Tensor:
    if axis is None:
        return stack[0]._detached()
    return Tensor(prim.move_axis(stack._node, 0, as_axis(axis, stack.ndim)))
