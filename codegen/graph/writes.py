"""Follows an array back through the writes into it, which is how it can keep its memory."""

from codegen.graph import ops
from codegen.graph.node import Node


def write_before(node: Node, through_branches: bool = True) -> tuple[Node, int] | None:
    """The node, and which of its operands, of which `node` is made by writing into it."""
    if node.is_write:
        return node, 0
    if not isinstance(node, ops.Result):
        return None
    maker, k = node.maker, node.position
    if isinstance(maker, ops.Loop) and is_only_written(maker, k, through_branches):
        return maker, maker.carried.start + k
    if maker.op == "cond" and through_branches:
        first, second = (written_from(branch.outputs[k]) for branch in maker.bodies)
        return (
            (maker, 1 + first.position)
            if first is second and isinstance(first, ops.Param)
            else None
        )
    return None


def written_from(node: Node, through_branches: bool = True) -> Node:
    """The earliest array from which `node` differs only by writes, also in loops and branches."""
    while write := write_before(node, through_branches):
        node = write[0].inputs[write[1]]
    return node


def is_only_written(loop: ops.Loop, carry: int, through_branches: bool = True) -> bool:
    first = written_from(loop.body.outputs[carry], through_branches)
    return first is loop.body.params[loop.carried][carry]


def updated_operands(cond: Node) -> dict[int, int]:
    """For each array that some branch passes on, or makes by writing into, that operand."""
    results: dict[int, int] = {}
    for k, outputs in enumerate(zip(*(branch.outputs for branch in cond.bodies), strict=True)):
        params = {x for x in map(written_from, outputs) if isinstance(x, ops.Param)}
        if len(params) == 1 and outputs[0].size > 1:
            results.setdefault(1 + params.pop().position, k)
    return {result: operand for operand, result in results.items()}
