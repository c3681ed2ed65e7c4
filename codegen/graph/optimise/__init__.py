"""Prepares a Graph for scheduling, in a fixed order of passes. Nothing is rewritten to a fixed
point, so the time is linear in the graph.
"""

from collections.abc import Callable

from codegen.graph.node import Graph
from codegen.graph.optimise.accumulators import promote
from codegen.graph.optimise.columns import transpose_tables
from codegen.graph.optimise.complex_pairs import split_complex
from codegen.graph.optimise.control import carry_predicates, prune_results, thread_checks
from codegen.graph.optimise.expand import expand
from codegen.graph.optimise.hoist import place_invariants
from codegen.graph.optimise.independence import described
from codegen.graph.optimise.members import resolve_maps
from codegen.graph.optimise.ranges import apply_ranges
from codegen.graph.optimise.sequential import arrange
from codegen.graph.optimise.simplify import simplify
from codegen.graph.optimise.speculate import run_ahead
from codegen.graph.optimise.thresholds import Thresholds
from codegen.graph.optimise.widen import widen
from codegen.graph.resolve import without_derivative_rules
from codegen.graph.verify import verified
from codegen.options import Options


def optimise(graph: Graph, options: Options, machine: Thresholds) -> Graph:
    """A real-valued graph with one more output, which comes first and stands for its checks.

    A complex parameter or result of shape S becomes a real one of shape (*S, 2).
    """

    def tidied(graph: Graph) -> Graph:
        return prune_results(simplify(graph))

    member_bytes = machine.member_bytes * options.enabled("members")
    passes: list[tuple[str, Callable[[Graph], Graph]]] = [
        ("resolve", without_derivative_rules),
        ("maps", lambda graph: resolve_maps(graph, member_bytes)),
        ("sequential", lambda graph: arrange(graph, machine.longest_run)),
        ("control", lambda graph: thread_checks(carry_predicates(graph))),
        ("ranges", apply_ranges),
        ("simplify", tidied),
        ("hoist", place_invariants),  # before `expand`, which then sees how operands are laid out
        ("simplify", lambda graph: tidied(graph) if graph.contains("dynamic_slice") else graph),
        ("accumulators", lambda graph: graph if (new := promote(graph)) == graph else tidied(new)),
        ("widen", lambda graph: widen(graph, machine, options.fastmath)),
        ("columns", transpose_tables if machine.vector_bytes else lambda graph: graph),
        ("expand", lambda graph: expand(graph, machine)),
        ("complex_pairs", split_complex),
        ("simplify", tidied),
        (
            "tile",
            lambda graph: graph if (new := run_ahead(graph, machine)) == graph else tidied(new),
        ),
        ("threads", lambda graph: described(graph, options.fastmath)),
    ]
    for name, run in passes:
        if options.enabled(name):
            graph = verified(run(graph), name) if options.verifies else run(graph)
    return graph
