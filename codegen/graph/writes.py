"""Follows an array back through the writes into it, which is how it can keep its memory."""

from codegen.graph import ops
from codegen.graph.node import Node


def written_from(node: Node, through_branches: bool = True) -> Node:
    """The earliest array from which `node` differs only by writes, also in loops and branches."""
    while node.is_write or isinstance(node, ops.Result):
        maker, k = (node.maker, node.position) if isinstance(node, ops.Result) else (node, 0)
        if isinstance(maker, ops.Loop) and is_only_written(maker, k, through_branches):
            k += maker.carried.start
        elif maker.op == "cond" and through_branches:
            first, second = (written_from(branch.outputs[k]) for branch in maker.bodies)
            if first is not second or not isinstance(first, ops.Param):
                break
            k = 1 + first.position
        elif maker is not node:
            break
        node = maker.inputs[k]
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
