"""Finds what depends on some of a graph's parameters, result by result, also through bodies."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from codegen.graph import ops
from codegen.graph.node import Graph, Node, rewrite, toposort

Flags = tuple[bool, ...]


class Dependence:
    """A node for which `passes` is false depends on nothing."""

    def __init__(self, passes: Callable[[Node], bool] = lambda _: True) -> None:
        self._passes = passes
        self._known: dict[tuple[Graph, Flags], Flags] = {}

    def nodes(self, roots: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
        """Those that `roots` need and that depend on `sources`, which are among them."""
        found = set(sources)
        results: dict[Node, Flags] = {}
        for node in toposort(roots, found.__contains__):
            flags = tuple(source in found for source in node.inputs)
            if node in found or not any(flags):
                continue
            if node.bodies:
                results[node] = self.results(node, flags)
            elif isinstance(node, ops.Result) and node.maker in results:
                flags = (results[node.maker][node.position],)
            elif node.op == "check":
                flags = flags[:1]
            if any(flags) and self._passes(node):
                found.add(node)
        return found

    def outputs(self, graph: Graph, flags: Sequence[bool]) -> Flags:
        key = graph, tuple(flags)
        if key not in self._known:
            sources = (param for param, flag in zip(graph.params, flags, strict=True) if flag)
            found = self.nodes(graph.outputs, sources)
            self._known[key] = tuple(output in found for output in graph.outputs)
        return self._known[key]

    def results(self, node: Node, flags: Sequence[bool]) -> Flags:
        """For a node with bodies, whose inputs have these flags."""
        everything = (True,) * len(node.types)
        if isinstance(node, ops.Map):
            return self.outputs(node.body, flags)
        if node.op == "cond" and not flags[0]:
            branches = (self.outputs(branch, flags[1:]) for branch in node.bodies)
            return tuple(map(any, zip(*branches, strict=True)))
        if isinstance(node, ops.Loop) and not self.diverges(node, flags):
            return self._settled(node, flags)[node.carried]
        return everything

    def diverges(self, node: Node, flags: Sequence[bool]) -> bool:
        """Whether the branch that is taken, or the number of iterations, depends on them."""
        if flags[0] or not isinstance(node, ops.Loop) or node.predicate is None:
            return flags[0]
        return self.outputs(node.predicate, self._settled(node, flags))[0]

    def anywhere(self, graph: Graph, flags: Sequence[bool]) -> bool:
        """Whether some loop or branch in `graph`, however deep, diverges."""
        sources = (param for param, flag in zip(graph.params, flags, strict=True) if flag)
        found = self.nodes(graph.outputs, sources)
        for node in (each for each in graph.nodes() if each.op in ("loop", "cond", "map")):
            given = tuple(source in found for source in node.inputs)
            if isinstance(node, ops.Map):
                given = tuple(map(any, zip(given, node.mapped, strict=True)))
            elif self.diverges(node, given):
                return True
            else:
                given = self._settled(node, given) if isinstance(node, ops.Loop) else given[1:]
            if any(self.anywhere(body, given) for body in node.bodies):
                return True
        return False

    def _settled(self, loop: ops.Loop, flags: Sequence[bool]) -> Flags:
        """The flags of a loop's parameters, once its carries pass no more on."""
        current = tuple(flags)
        while True:
            pairs = zip(current[loop.carried], self.outputs(loop.body, current), strict=True)
            following = (False, *map(any, pairs), *current[loop.fixed])
            if following == current:
                return current
            current = following


def results_read(graph: Graph) -> dict[Node, list[int]]:
    """For each node that has several results, the positions of those that the graph reads."""
    used: dict[Node, list[int]] = defaultdict(list)
    for node in graph.nodes():
        if isinstance(node, ops.Result):
            used[node.maker].append(node.position)
    return used


def params_read(graph: Graph) -> Sequence[frozenset[int]]:
    """For each output, the positions of the parameters that it needs, result by result."""

    def rule(node: Node, given: list[frozenset[int]]) -> object:
        if isinstance(node, ops.Loop):
            own = params_read(node.body), params_read(node.predicate) if node.predicate else ()
            needs = [{0, *carried_into(*own, [k])} for k in range(len(node.types))]
        elif isinstance(node, ops.Cond):
            pairs = zip(*map(params_read, node.bodies), strict=True)
            needs = [{0, *(1 + k for k in yes | no)} for yes, no in pairs]
        else:
            every = frozenset([node.position] if isinstance(node, ops.Param) else []).union(*given)
            return [every] * len(node.types) if node.has_results else every
        return [frozenset().union(*map(given.__getitem__, each)) for each in needs]

    return rewrite(graph.outputs, rule)


def carried_into(
    body: Sequence[frozenset[int]], test: Sequence[frozenset[int]], results: Iterable[int]
) -> set[int]:
    """The operands of a loop that these results need, given what its bodies' outputs read."""
    found, added = set[int](), {1 + k for k in results}.union(*test)
    while added:
        found |= added
        added = set[int]().union(*(body[k - 1] for k in added if 0 < k <= len(body))) - found
    return found
