"""Decides on which side of a loop each invariant value is computed.

What saves work is computed once, outside. Views, and cheap values that would take more memory
than their operands, move inside, where they fuse with their readers.
"""

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.elementwise import ELEMENTWISE, RECOMPUTED_COST, SHORT_REDUCTION, SLOW
from codegen.graph.node import Graph, Node, Nodes, map_bodies, rewrite, toposort
from codegen.graph.primitives import fresh
from codegen.graph.regions import region_of
from codegen.graph.writes import is_only_written

MOST_IN_VAIN = 1 << 16  # iterations that are run ahead of a loop that may not need them
_PROMISING = "dynamic_slice", "update", "lattice"


class _Worth:
    """Which values are better stored than recomputed from the stored values behind them."""

    def __init__(self) -> None:
        # For a recomputed value: its cost, and those stored arrays. None for a stored one.
        self._recipes: dict[Node, tuple[int, frozenset[Node]] | None] = {}

    def __call__(self, root: Node) -> bool:
        for node in toposort([root], self._recipes.__contains__):
            if node not in self._recipes:
                self._recipes[node] = self._recipe(node)
        return self._recipes[root] is None

    def reads(self, node: Node) -> frozenset[Node]:
        """The stored arrays from which it would be computed."""
        return recipe[1] if not self(node) and (recipe := self._recipes[node]) else frozenset()

    def _recipe(self, node: Node) -> tuple[int, frozenset[Node]] | None:
        if node.op in ("const", "iota", "empty", "inside", "lattice"):
            return 0, frozenset()
        repeats = node.inputs[0].size // max(node.size, 1) if node.op == "reduce" else 1
        is_short = node.op == "reduce" and repeats <= SHORT_REDUCTION
        is_regular = node.is_view or (node.op == "gather" and region_of(node) is not None)
        is_view = is_regular or node.op == "concat"
        if not (is_view or is_short or node.op in ELEMENTWISE) or not node.shape:
            return None
        cost = ELEMENTWISE[node.op].cost if node.op in ELEMENTWISE else is_short
        arrays: frozenset[Node] = frozenset()
        for source in dict.fromkeys(node.inputs):
            recipe = self._recipes[source] or (0, frozenset([source] if source.size > 1 else []))
            cost, arrays = cost + recipe[0], arrays | recipe[1]
        cost *= repeats
        if is_regular:
            return cost, arrays
        read = sum(array.size for array in arrays)
        if 4 * read <= node.size:
            is_cheap = cost <= RECOMPUTED_COST
        else:
            is_cheap = cost < SLOW and read <= node.size
        return (cost, arrays) if is_cheap else None


def place_invariants(graph: Graph) -> Graph:
    if not graph.contains("loop", "cond"):
        return graph
    is_worth_storing = _Worth()

    def rule(node: Node, inputs: list[Node]) -> Node:
        if node.op not in ("loop", "cond"):
            return node.with_inputs(inputs)
        # Going in first lets views reach the innermost loop; coming out, work leaves it again.
        node = _placed(node.with_inputs(inputs), is_worth_storing)
        return _placed(map_bodies(node, node.inputs, place_invariants), is_worth_storing)

    return Graph(graph.params, rewrite(graph.outputs, rule))


def _placed(node: Node, is_worth_storing: _Worth) -> Node:
    bodies = node.bodies
    own = fresh(node.body.params[: node.carried.stop]) if isinstance(node, ops.Loop) else []
    fixed, outside = node.inputs[: len(own) or 1], node.inputs[len(own) or 1 :]
    outputs = [body([*own, *outside]) for body in bodies]
    roots = [output for each in outputs for output in each]
    is_entered = isinstance(node, ops.Loop) and _is_entered(node)
    pinned = _pinned(roots, own, outside, node.op == "loop", is_entered)
    if node.op == "loop" and not is_entered:
        known = {x: x for x in outside}

        def clamping(each: Node, inputs: list[Node]) -> Node:
            if isinstance(each, ops.Windowed) and each not in pinned:
                return each.inside(each.starts, False).with_inputs(inputs)
            return each.with_inputs(inputs)

        outputs = [rewrite(each, clamping, known) for each in outputs]
        roots = [output for each in outputs for output in each]
        pinned = _pinned(roots, own, outside, True, is_entered)
    # Were these read inside, the loop would have to work on copies of them.
    taken = {
        x
        for k, x in enumerate(fixed[1:])
        if isinstance(node, ops.Loop) and x.size > 1 and is_only_written(node, k)
    }
    # These are read from memory wherever they are computed.
    tables = {prim.viewed(each.inputs[0]) for each in pinned if each.op == "gather"}

    def is_operand(each: Node) -> bool:
        if each in pinned:
            return False
        is_part = each in outside and not taken.isdisjoint(is_worth_storing.reads(each))
        return (
            is_worth_storing(each)
            or each in tables
            or (
                is_part
                and all(8 * each.size <= x.size for x in taken & is_worth_storing.reads(each))
            )
        )

    operands = [each for each in toposort(roots, is_operand) if is_operand(each)]
    graphs = iter([Graph.closing([*own, *operands], each) for each in outputs])
    return map_bodies(node, [*fixed, *operands], lambda _: next(graphs))


def _is_entered(loop: ops.Loop) -> bool:
    return not loop.predicate and loop.count.op == "const" and prim.constant_value(loop.count) > 0


def _pinned(
    roots: Nodes, own: Nodes, outside: Nodes, may_hoist: bool, is_entered: bool
) -> set[Node]:
    """What must be computed inside. A body may never run, so what may fail or hang stays, as does
    what relies on promises about its indices.
    """
    pinned, given = set(own), set(outside)
    for node in toposort(roots, given.__contains__):
        if node in given or node.op == "const":
            continue
        must_stay = not may_hoist or node.is_ordered or _may_not_return(node)
        relies = node.op == "lattice" or any(x.contains(*_PROMISING) for x in node.bodies)
        if must_stay or (relies and not is_entered) or not pinned.isdisjoint(node.inputs):
            pinned.add(node)
    return pinned


def _may_not_return(node: Node, repeats: int = 1) -> bool:
    """Or not soon."""
    if isinstance(node, ops.Loop):
        if node.predicate or node.count.op != "const":
            return True
        repeats *= int(prim.constant_value(node.count))
    inner = (each for body in node.bodies for each in body.nodes())
    return repeats > MOST_IN_VAIN or any(x.is_ordered or _may_not_return(x, repeats) for x in inner)
