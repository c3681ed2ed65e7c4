"""Notices when a program comes back with other sizes, from which on its source is general."""

from collections import OrderedDict

from codegen.graph.node import Graph, Type, nested_nodes
from codegen.options import Options

LARGEST_FIXED = 32  # an axis up to this long is part of what a program is
MAX_FAMILIES = 4096

_first_sizes: OrderedDict[int, int] = OrderedDict()  # hashes, as a collision costs only some speed


def blind(type: Type) -> Type:
    """Equal for arrays that can share a binary."""
    return type._replace(shape=tuple(min(n, LARGEST_FIXED + 1) for n in type.shape))


def largest_fixed(graph: Graph, backend: str, options: Options) -> int | None:
    """The size up to which numbers stay in its source, or None if all do."""
    if options.largest_fixed is not None or not options.enabled("generalise"):
        return options.largest_fixed
    large = [
        node
        for node in nested_nodes(graph.outputs)
        if not node.is_view and any(n > LARGEST_FIXED for x in node.types for n in x.shape)
    ]
    given = (blind(x.type) for x in graph.params)
    family = hash((backend, options, *given, *(node.op for node in large)))
    sizes = hash(tuple(node.types for node in large))
    first = _first_sizes.setdefault(family, sizes)
    if len(_first_sizes) > MAX_FAMILIES:
        _first_sizes.popitem(last=False)
    return None if first == sizes else LARGEST_FIXED
