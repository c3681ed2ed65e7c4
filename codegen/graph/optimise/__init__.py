"""Prepares a Graph for scheduling, in a fixed order of passes. Nothing is rewritten to a fixed
point, so the time is linear in the graph.
"""

from codegen.graph.node import Graph
from codegen.graph.optimise.complex_pairs import split_complex
from codegen.graph.optimise.control import carry_predicates, prune_results, thread_checks
from codegen.graph.optimise.expand import expand
from codegen.graph.optimise.hoist import place_invariants
from codegen.graph.optimise.simplify import simplify
from codegen.options import Options


def optimise(graph: Graph, options: Options, library_product: int, thin_product: int) -> Graph:
    """A real-valued graph with one more output, which comes first and stands for its checks.

    A complex parameter or result of shape S becomes a real one of shape (*S, 2). Products with at
    least `library_product` multiplications are left to BLAS, unless a side of their result is at
    most `thin_product` long.
    """
    graph = thread_checks(carry_predicates(graph))
    if options.enabled("simplify"):
        graph = prune_results(simplify(graph))
    if options.enabled("hoist"):  # before `expand`, which then sees how operands are laid out
        graph = place_invariants(graph)
    graph = split_complex(expand(graph, library_product, thin_product))
    if options.enabled("simplify"):
        graph = prune_results(simplify(graph))
    return graph
