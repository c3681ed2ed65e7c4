"""Finds what depends on some of a graph's parameters, result by result, also through bodies."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from codegen.graph.node import Graph, Node, toposort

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
            elif node.op == "result" and node.inputs[0] in results:
                flags = (results[node.inputs[0]][node.attrs[0]],)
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
        if node.op == "map":
            return self.outputs(node.attrs[0], flags)
        if node.op == "cond" and not flags[0]:
            branches = (self.outputs(branch, flags[1:]) for branch in node.bodies)
            return tuple(map(any, zip(*branches, strict=True)))
        if node.op == "loop" and not self.diverges(node, flags):
            return self._settled(node, flags)[1 : 1 + len(node.types)]
        return everything

    def diverges(self, node: Node, flags: Sequence[bool]) -> bool:
        """Whether the branch that is taken, or the number of iterations, depends on them."""
        predicate = node.attrs[1] if node.op == "loop" else None
        if flags[0] or predicate is None:
            return flags[0]
        return self.outputs(predicate, self._settled(node, flags))[0]

    def anywhere(self, graph: Graph, flags: Sequence[bool]) -> bool:
        """Whether some loop or branch in `graph`, however deep, diverges."""
        sources = (param for param, flag in zip(graph.params, flags, strict=True) if flag)
        found = self.nodes(graph.outputs, sources)
        for node in (each for each in graph.nodes() if each.op in ("loop", "cond", "map")):
            given = tuple(source in found for source in node.inputs)
            if node.op == "map":
                given = tuple(map(any, zip(given, node.attrs[1], strict=True)))
            elif self.diverges(node, given):
                return True
            else:
                given = self._settled(node, given) if node.op == "loop" else given[1:]
            if any(self.anywhere(body, given) for body in node.bodies):
                return True
        return False

    def _settled(self, loop: Node, flags: Sequence[bool]) -> Flags:
        """The flags of a loop's parameters, once its carries pass no more on."""
        current, end = tuple(flags), 1 + len(loop.types)
        while True:
            pairs = zip(current[1:end], self.outputs(loop.attrs[0], current), strict=True)
            following = (False, *map(any, pairs), *current[end:])
            if following == current:
                return current
            current = following


def results_read(graph: Graph) -> dict[Node, list[int]]:
    """For each node that has several results, the positions of those that the graph reads."""
    used: dict[Node, list[int]] = defaultdict(list)
    for node in graph.nodes():
        if node.op == "result":
            used[node.inputs[0]].append(node.attrs[0])
    return used
