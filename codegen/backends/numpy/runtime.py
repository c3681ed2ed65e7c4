"""Runs the NumPy source of a Graph."""

import sys
import time
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import numpy as np

from codegen import threads
from codegen.backends.executable import Pass, Plan
from codegen.backends.numpy.emit import HEADER, emit
from codegen.graph.expansions import EXPANSIONS
from codegen.graph.node import Graph, Node
from codegen.graph.resolve import as_array_code, replaced

_FILE = "<lazytensor numpy program>"


class NumpyExecutable:
    def __init__(self, graph: Graph) -> None:
        self._printed = emit(replaced(as_array_code(graph), [*EXPANSIONS], _expanded))

    @threads.lazy
    def _program(self) -> Callable[..., list[Any]]:
        namespace: dict[str, Any] = {}
        exec(compile(self._printed.source, _FILE, "exec"), namespace)
        program: Callable[..., list[Any]] = namespace["program"]
        return program

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        with np.errstate(all="ignore"):
            results = self._program(self._printed.failures, self._printed.calls, *arguments)
        # Results are the caller's own: never a view, an argument or another result.
        taken = {id(argument) for argument in arguments}
        for k, result in enumerate(results):
            is_own = isinstance(result, np.ndarray) and result.base is None
            if id(result) in taken or not (is_own and result.flags.c_contiguous):
                results[k] = np.array(result, order="C")
            taken.add(id(results[k]))
        return results

    def plan(self) -> Plan:
        printed = self._printed
        passes = {line: _describe(*entry) for line, entry in printed.computed.items()}
        spans = printed.outer_loops or [range(len(printed.lines))]
        bodies = ([passes[line] for line in span if line in passes] for span in spans)
        iteration = max(bodies, key=lambda body: sum(each.bytes for each in body))
        return Plan(
            backend="numpy",
            outline=tuple(printed.lines),
            notes=("The reference runs each operation alone, as it was written.",),
            passes=tuple(passes.values()),
            kernels_per_iteration=len(iteration),
            bytes_per_iteration=sum(each.bytes for each in iteration),
            peak_bytes=printed.peak_bytes,
            host_syncs_per_iteration=0,
            source=printed.source,
        )

    def profile(self, arguments: Sequence[Any]) -> dict[str, tuple[int, float]]:
        offset = HEADER.count("\n") + 2
        names = {line + offset: name for line, (_, name, _) in self._printed.computed.items()}
        totals = dict.fromkeys(names.values(), (0, 0.0))
        running: str | None = None
        began, code = 0.0, self._program.__code__

        def trace(frame: FrameType, event: str, _: Any) -> Any:
            nonlocal running, began
            if frame.f_code is not code:
                return None
            if running:
                calls, seconds = totals[running]
                totals[running] = calls + 1, seconds + time.perf_counter() - began
            running = names.get(frame.f_lineno) if event == "line" else None
            began = time.perf_counter()
            return trace

        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            self.run(arguments)
        finally:
            sys.settrace(previous)
        return totals


def _expanded(node: Node) -> list[Node]:
    return [EXPANSIONS[node.op](node)]


def _describe(node: Node, name: str, operands: list[str]) -> Pass:
    sources = [x.inputs[0] if x.op == "broadcast" else x for x in node.inputs]
    nbytes = sum(x.type.nbytes for x in (node, *sources))
    return Pass(name, f"{node.op} to {node.type}", tuple(operands), (name,), nbytes, (node.origin,))
