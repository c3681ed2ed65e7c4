"""Which of a program's messages count as those of one iteration."""

from collections.abc import Iterator

from codegen.graph import ops
from codegen.graph.node import Graph, Node, nested_nodes
from codegen.graph.sharding.links import Collective
from codegen.graph.sharding.messages import Message


def _outer_loops(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes():
        if node.op == "loop":
            yield node
        elif node.op == "cond":
            for branch in node.bodies:
                yield from _outer_loops(branch)


def main_loop(graph: Graph) -> Node | None:
    """The outermost loop whose body computes most."""

    def cost(loop: Node) -> int:
        return sum(x.nbytes for node in nested_nodes(loop.bodies[0].outputs) for x in node.types)

    return max(_outer_loops(graph), key=cost, default=None)


def inside(loop: Node, main: Node | None, message: Message) -> Message:
    loops = (loop.origin, *message.loops)
    return message._replace(loops=loops, is_per_iteration=main in (loop, None))


def of_whole_program(graph: Graph, messages: list[Message]) -> list[Message]:
    """A call counts as one iteration if it has no loop."""
    if graph.contains("loop"):
        return messages
    return [each._replace(is_per_iteration=True) for each in messages]


def explicit_messages(graph: Graph) -> list[Message]:
    """Those that the program's author asked for."""

    def found(body: Graph, main: Node | None) -> list[Message]:
        messages: list[Message] = []
        for node in body.nodes():
            if isinstance(node, ops.Effect) and isinstance(routine := node.routine, Collective):
                sizes = routine.message_bytes(node.invocation.operands)
                messages += [Message(routine.name, nbytes, node.origin) for nbytes in sizes]
            inner = max((found(each, main) for each in node.bodies), key=len, default=[])
            messages += [inside(node, main, x) for x in inner] if node.op == "loop" else inner
        return messages

    if not graph.contains("effect"):
        return []
    return of_whole_program(graph, found(graph, main_loop(graph)))
