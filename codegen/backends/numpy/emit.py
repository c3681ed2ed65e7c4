"""Prints a Graph as readable NumPy source that drops each temporary when it is dead."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from codegen.graph import ops
from codegen.graph.attributes import Failure
from codegen.graph.elementwise import ELEMENTWISE
from codegen.graph.node import DType, Graph, Node
from codegen.graph.primitives import UNBOUNDED, constant, constant_value, identity
from codegen.graph.routine import Invocation

HEADER = '''import itertools

import numpy as np


def window(array, starts, shape, steps):
    """The index of a window, moved if need be so that it fits."""
    index = []
    for size, start, length, step in zip(array.shape, starts, shape, steps):
        span = (length - 1) * step + 1
        start = min(max(int(start), 0), size - span)
        index.append(slice(start, start + span, step))
    return tuple(index)


def gather(array, axes, indices):
    array = np.moveaxis(array, axes, range(len(axes)))
    return array[tuple(np.clip(i, 0, n - 1) for i, n in zip(indices, array.shape))]


def scatter(array, axes, indices, values, fold):
    array = np.moveaxis(array, axes, range(len(axes)))
    inside = np.logical_and.reduce([(0 <= i) & (i < n) for i, n in zip(indices, array.shape)])
    where, values = tuple(np.asarray(i)[inside] for i in indices), np.asarray(values)[inside]
    if fold:
        fold.at(array, where, values)
    else:
        array[where] = values


def call(invocation, *operands):
    results = invocation.routine.run(np, *map(np.asarray, operands))
    return [np.asarray(x, type.dtype) for x, type in zip(results, invocation.results)]


def make_complex(real, imag):
    result = np.empty(np.shape(real), np.result_type(real, np.complex64))
    result.real, result.imag = real, imag
    return result

'''


@dataclass
class Printed:
    lines: list[str] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    calls: list[Invocation] = field(default_factory=list)
    # For each line that computes an array: its node, and the names that it writes and reads.
    computed: dict[int, tuple[Node, str, list[str]]] = field(default_factory=dict)
    outer_loops: list[range] = field(default_factory=list)  # as spans of lines
    peak_bytes: int = 0

    @property
    def source(self) -> str:
        return HEADER + "\n" + "\n".join(self.lines) + "\n"


def emit(graph: Graph) -> Printed:
    """Source that defines `program(failures, calls, *arguments)`."""
    printer = _Printer()
    arguments = [f"x{k}" for k in range(len(graph.params))]
    printer.live = {name: p.type.nbytes for name, p in zip(arguments, graph.params, strict=True)}
    printer.out.peak_bytes = sum(printer.live.values())
    printer.out.lines.append(f"def program({', '.join(['failures', 'calls', *arguments])}):")
    printer.block(graph, arguments, "return", depth=1)
    return printer.out


class _Printer:
    def __init__(self) -> None:
        self.out = Printed()
        self.live: dict[str, int] = {}
        self.behind: dict[str, list[str]] = {}  # what a view or a scalar was made from
        self.numbers = itertools.count()
        self.loop_depth = 0

    def line(self, depth: int, text: str) -> None:
        self.out.lines.append("    " * depth + text)

    def define(self, nbytes: int) -> str:
        name = f"v{next(self.numbers)}"
        self.live[name] = nbytes
        self.out.peak_bytes = max(self.out.peak_bytes, sum(self.live.values()))
        return name

    def drop(self, depth: int, names: Sequence[str]) -> None:
        if names:
            self.line(depth, f"del {', '.join(names)}")
        for name in names:
            del self.live[name]

    def block(
        self, graph: Graph, arguments: Sequence[str], sink: str, depth: int, own: Sequence[str] = ()
    ) -> None:
        """Prints `graph`, then `sink` before its results. It may overwrite the arrays `own`."""
        order = graph.nodes()
        names = dict(zip(graph.params, arguments, strict=True))
        uses = Counter(itertools.chain(graph.outputs, *(node.inputs for node in order)))
        writable = {n for n in order if n.is_write or names.get(n) in own}
        writable = {n for n in writable if uses[n] == 1}
        for node in order:
            if node.op == "param":
                continue
            if node.op == "const":
                names[node] = _literal(node)
                continue
            operands = [names[source] for source in node.inputs]
            if isinstance(node, ops.Loop):
                names[node] = self.loop(node, operands, depth)
            elif node.op == "cond":
                names[node] = self.cond(node, operands, depth)
            else:
                names[node] = self.value(node, operands, depth, writable)
            uses.subtract(node.inputs)
            dead = [x for x in dict.fromkeys(node.inputs) if not uses[x]]
            self.drop(depth, [names[x] for x in dead if x.op not in ("param", "const")])
        self.line(depth, f"{sink} [{', '.join(names[output] for output in graph.outputs)}]")
        if sink != "return":
            kept = dict.fromkeys(graph.outputs)
            self.drop(depth, [names[x] for x in kept if x.op not in ("param", "const")])

    def value(self, node: Node, operands: list[str], depth: int, writable: set[Node]) -> str:
        is_free = node.is_view or node.op in ("result", "check", "real", "imag")
        name = self.define(0 if is_free else sum(type.nbytes for type in node.types))
        names = (self.behind.get(each, [each]) for each in operands if each.isidentifier())
        sources = list(dict.fromkeys(itertools.chain.from_iterable(names)))
        if not is_free and any(x.size > 1 for x in (node, *node.inputs)):
            self.out.computed[len(self.out.lines)] = node, name, sources
        else:
            self.behind[name] = sources
        if isinstance(node, ops.Check):
            self.line(depth, f"if not {operands[1]}:")
            self.line(depth + 1, f"raise failures[{len(self.out.failures)}].exception()")
            self.out.failures.append(node.failure)
            self.line(depth, f"{name} = {operands[0]}")
        elif isinstance(node, ops.Update | ops.Scatter):
            base, value, where = *operands[:2], f"[{', '.join(operands[2:])}]"
            copied = base if node.inputs[0] in writable else f"np.array({base})"
            self.line(depth, f"{name} = {copied}")
            if isinstance(node, ops.Update):
                where = f"window({name}, {where}, {node.window.shape}, {node.steps})"
                self.line(depth, f"{name}[{where}] = {value}")
            else:
                axes, fold = node.axes, node.fold and f"np.{node.fold}"
                self.line(depth, f"scatter({name}, {axes}, {where}, {value}, {fold})")
        elif isinstance(node, ops.Invoking):
            is_effect = node.op == "effect"
            arguments = ", ".join([f"calls[{len(self.out.calls)}]", *operands[is_effect:]])
            self.out.calls.append(node.invocation)
            called = "[np.True_] + " * is_effect + f"call({arguments})"
            self.line(depth, f"{name} = {called}  # {node.routine.name}")
        else:
            self.line(depth, f"{name} = {_expression(node, operands)}")
        return name

    def loop(self, node: ops.Loop, operands: list[str], depth: int) -> str:
        body, predicate = node.body, node.predicate
        count, invariants = node.count, operands[node.fixed]
        counter, *carries = (self.define(x.type.nbytes) for x in body.params[: node.carried.stop])
        # A carry that the body only ever updates is copied once, and then written in place.
        pairs = zip(carries, body.outputs, strict=True) if _outputs_are_unshared(body) else ()
        own = [carry for carry, new in pairs if new.is_write and body.outputs.count(new) == 1]
        for carry, initial in zip(carries, operands[1:], strict=False):
            self.line(depth, f"{carry} = {f'np.array({initial})' if carry in own else initial}")
        endless = count.op == "const" and constant_value(count) == UNBOUNDED
        first_line = len(self.out.lines)
        steps = "itertools.count()" if endless else f"range({operands[0]})"
        self.line(depth, f"for {counter} in map(np.int64, {steps}):")
        self.loop_depth += 1
        arguments = [counter, *carries, *invariants]
        if predicate:
            self.block(predicate, arguments, "[going] =", depth + 1)
            self.line(depth + 1, "if not going:")
            self.line(depth + 2, "break")
        self.block(body, arguments, f"[{', '.join(carries)}] =", depth + 1, own)
        self.loop_depth -= 1
        if not self.loop_depth:
            self.out.outer_loops.append(range(first_line, len(self.out.lines)))
        del self.live[counter]
        name = self.define(0)
        self.line(depth, f"{name} = [{', '.join(carries)}]")
        self.live[name] = sum(self.live[carry] for carry in carries)
        self.drop(depth, carries)
        return name

    def cond(self, node: Node, operands: list[str], depth: int) -> str:
        name = self.define(0)
        for header, branch in zip((f"if {operands[0]}:", "else:"), node.bodies, strict=True):
            self.line(depth, header)
            self.block(branch, operands[1:], f"{name} =", depth + 1)
        self.live[name] = sum(type.nbytes for type in node.types)
        return name


def _outputs_are_unshared(body: Graph) -> bool:
    """Whether no carry can be a view of an updated one, which the next update would change."""
    updated = {output for output in body.outputs if output.is_write}
    sharing = ops.VIEWS | {"check", "real", "imag", "loop", "cond", "call", "effect"}
    return all(updated.isdisjoint(node.inputs) for node in body.nodes() if node.op in sharing)


def _dtype(dtype: DType) -> str:
    return f"np.{dtype.name}"


def _literal(node: Node) -> str:
    def number(value: float) -> str:
        if math.isfinite(value):
            return repr(value)
        return "-" * (math.copysign(1, value) < 0) + f"np.{abs(value)}"

    value = constant_value(node).item()
    if isinstance(value, complex):
        return f"{_dtype(node.dtype)}(complex({number(value.real)}, {number(value.imag)}))"
    return f"{_dtype(node.dtype)}({number(value)})"


def _slice(start: int, step: int, length: int) -> str:
    stop = start + step * length
    return f"{start}:{stop if stop >= 0 else ''}" + (f":{step}" if step != 1 else "")


def _slices(node: ops.Slice) -> str:
    return ", ".join(map(_slice, node.starts, node.steps, node.shape))


# Formats of the node `n`, its dtype, and its first operand, its others and all of them.
EXPRESSIONS = {
    **dict.fromkeys(ELEMENTWISE, "np.{n.op}({all})"),
    "cast": "{x}.astype({dtype})",
    "complex": "make_complex({all})",
    "iota": "np.arange({n.size}, dtype=np.int64)",
    "empty": "np.zeros({n.shape}, {dtype})",
    "broadcast": "np.broadcast_to({x}, {n.shape})",
    "reshape": "{x}.reshape({n.shape})",
    "transpose": "{x}.transpose({n.order})",
    "slice": "{x}[{own}]",
    "dynamic_slice": "{x}[window({x}, [{rest}], {n.shape}, {n.steps})]",
    "gather": "gather({x}, {n.axes}, [{rest}])",
    "concat": "np.concatenate([{all}], axis={n.axis})",
    "reduce": "np.{n.fold}.reduce({x}, axis={n.axes}, dtype={dtype}{own})",
    "cumulate": "np.{n.fold}.accumulate({x}, axis={n.axis}, dtype={dtype})",
    "dot": "np.matmul({all})",
    "result": "{x}[{n.position}]",
}


def _expression(node: Node, operands: list[str]) -> str:
    own = _slices(node) if isinstance(node, ops.Slice) else ""
    if isinstance(node, ops.Reduce) and not node.source.size:
        own = f", initial={_literal(constant(identity(node.fold, node.dtype), node.dtype))}"
    x, rest, every = (", ".join(each) for each in (operands[:1], operands[1:], operands))
    dtype = _dtype(node.dtype)
    return EXPRESSIONS[node.op].format(n=node, dtype=dtype, x=x, rest=rest, all=every, own=own)
