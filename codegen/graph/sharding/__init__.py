"""Turns a graph of whole arrays into one rank's graph of blocks and messages.

Every rank does this for itself. Each decision rests on what all of them know, so they agree on the
messages and their order, whatever their blocks hold.
"""

from collections.abc import Sequence
from typing import NamedTuple

from codegen.graph import primitives as prim
from codegen.graph.node import BOOL, Graph
from codegen.graph.optimise.control import carry_predicates, prune_results
from codegen.graph.optimise.hoist import place_invariants
from codegen.graph.optimise.sequential import inlined
from codegen.graph.optimise.simplify import simplify
from codegen.graph.resolve import replaced, without_derivative_rules
from codegen.graph.sharding.blocks import Block, required_layouts
from codegen.graph.sharding.layout import Layout, Layouts
from codegen.graph.sharding.links import Transport
from codegen.graph.sharding.listing import main_loop, of_whole_program
from codegen.graph.sharding.messages import Mailbox, Message
from codegen.graph.sharding.values import parameters


class Sharded(NamedTuple):
    graph: Graph  # with one more output, which stands for its messages
    layouts: list[Layout | None]  # of the results; None for one that every rank has whole
    messages: list[Message]


def shard(graph: Graph, layouts: Sequence[Layout | None], transport: Transport) -> Sharded:
    # What is dead or invariant is settled now, since no message is dropped or moved afterwards.
    graph = replaced(without_derivative_rules(graph), ["call"], lambda x: inlined(x, must=False))
    graph = place_invariants(prune_results(simplify(carry_predicates(graph))))
    mailbox, known = Mailbox(transport), Layouts([*filter(None, layouts), *required_layouts(graph)])
    params, values = parameters(graph.params, layouts, mailbox)
    results = Block(mailbox, known, main_loop(graph)).run(graph, values)
    placed = [value.layout and known.usual(value.layout) for value in results]
    outputs = [value.at(layout).node for value, layout in zip(results, placed, strict=True)]
    own = Graph.closing(params, mailbox.send(outputs, prim.constant(True, BOOL)))
    return Sharded(own, placed, of_whole_program(graph, mailbox.messages))
