"""Follows an array back through the writes into it, which is how it can keep its memory."""

from codegen.graph.node import Node

WRITES = "update", "scatter"


def written_from(node: Node, through_branches: bool = True) -> Node:
    """The earliest array from which `node` differs only by writes, also in loops and branches."""
    while True:
        whole = node.inputs[0] if node.op == "result" else node
        if node.op in WRITES:
            node = node.inputs[0]
        elif (
            whole.op == "cond"
            and through_branches
            and (operand := updated_operand(whole, node.attrs[0]))
        ):
            node = whole.inputs[operand]
        elif whole.op == "loop" and is_only_written(whole, node.attrs[0], through_branches):
            node = whole.inputs[1 + node.attrs[0]]
        else:
            return node


def is_only_written(loop: Node, carry: int, through_branches: bool = True) -> bool:
    body = loop.attrs[0]
    return written_from(body.outputs[carry], through_branches) is body.params[1 + carry]


def updated_operand(cond: Node, result: int) -> int | None:
    first, second = (written_from(branch.outputs[result]) for branch in cond.bodies)
    return 1 + first.attrs[0] if first is second and first.op == "param" else None


def updated_operands(cond: Node) -> dict[int, int]:
    """For each array that some branch passes on, or makes by writing into, that operand."""
    results: dict[int, int] = {}
    for k, outputs in enumerate(zip(*(branch.outputs for branch in cond.bodies), strict=True)):
        params = {x for x in map(written_from, outputs) if x.op == "param"}
        if len(params) == 1 and outputs[0].size > 1:
            results.setdefault(1 + params.pop().attrs[0], k)
    return {result: operand for operand, result in results.items()}
