"""Prepares a Graph for scheduling, in a fixed order of passes. Nothing is rewritten to a fixed
point, so the time is linear in the graph.
"""

from codegen.graph.node import Graph
from codegen.graph.optimise.complex_pairs import split_complex
from codegen.graph.optimise.control import carry_predicates, prune_results, thread_checks
from codegen.graph.optimise.expand import expand
from codegen.graph.optimise.hoist import place_invariants
from codegen.graph.optimise.members import resolve_maps
from codegen.graph.optimise.sequential import arrange
from codegen.graph.optimise.simplify import simplify
from codegen.graph.optimise.thresholds import Thresholds
from codegen.graph.resolve import without_derivative_rules
from codegen.options import Options


def optimise(graph: Graph, options: Options, machine: Thresholds) -> Graph:
    """A real-valued graph with one more output, which comes first and stands for its checks.

    A complex parameter or result of shape S becomes a real one of shape (*S, 2).
    """
    graph = without_derivative_rules(graph)
    graph = resolve_maps(graph, machine.member_bytes * options.enabled("members"))
    graph = arrange(graph, machine.longest_run)
    graph = thread_checks(carry_predicates(graph))
    if options.enabled("simplify"):
        graph = prune_results(simplify(graph))
    if options.enabled("hoist"):  # before `expand`, which then sees how operands are laid out
        graph = place_invariants(graph)
    graph = split_complex(expand(graph, machine))
    if options.enabled("simplify"):
        graph = prune_results(simplify(graph))
    return graph
