"""Conditional graph nodes, added to a capture in progress through cuda-bindings. CuPy has none."""

import contextlib
import importlib
from collections.abc import Callable, Iterator
from typing import Any

FIRST_DRIVER = 12040


def open_driver(version: int) -> "Conditions | None":
    """If a driver of this version has them, and the bindings are installed."""
    try:
        bindings = importlib.import_module("cuda.bindings.driver")
    except ImportError:
        return None
    return Conditions(bindings) if version >= FIRST_DRIVER else None


class Conditions:
    def __init__(self, bindings: Any) -> None:
        self._cuda = bindings
        # From CUDA 13, a list of dependencies comes with one of data for their edges.
        self._edges = [None] * (bindings.CUDA_VERSION >= 13000)

    def _call(self, name: str, *arguments: Any) -> list[Any]:
        status, *values = getattr(self._cuda, name)(*arguments)
        if status != self._cuda.CUresult.CUDA_SUCCESS:
            raise RuntimeError(f"{name} failed with {status.name}.")
        return [*values]

    def _frontier(self, stream: int) -> tuple[Any, list[Any]]:
        """The graph that it is capturing, and the nodes for which the next will wait."""
        _, _, graph, nodes, *_ = self._call("cuStreamGetCaptureInfo", stream)
        return graph, list(nodes or ())

    def new(self, stream: int) -> int:
        (context,), (graph, _) = self._call("cuCtxGetCurrent"), self._frontier(stream)
        return int(self._call("cuGraphConditionalHandleCreate", graph, context, 0, 0)[0])

    def add(
        self, stream: int, condition: int, repeats: bool, inner: int, work: Callable[[], None]
    ) -> None:
        """`work` queues the node's body on the stream `inner`."""
        cuda, (graph, nodes) = self._cuda, self._frontier(stream)
        kinds, parameters = cuda.CUgraphConditionalNodeType, cuda.CUgraphNodeParams()
        parameters.type = cuda.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
        own = parameters.conditional
        own.type = kinds.CU_GRAPH_COND_TYPE_WHILE if repeats else kinds.CU_GRAPH_COND_TYPE_IF
        own.handle, own.size, (own.ctx,) = condition, 1, self._call("cuCtxGetCurrent")
        (node,) = self._call("cuGraphAddNode", graph, nodes, *self._edges, len(nodes), parameters)
        flag = cuda.CUstreamUpdateCaptureDependencies_flags.CU_STREAM_SET_CAPTURE_DEPENDENCIES
        self._call("cuStreamUpdateCaptureDependencies", stream, [node], *self._edges, 1, int(flag))

        relaxed = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        self._call("cuStreamBeginCaptureToGraph", inner, own.phGraph_out[0], None, None, 0, relaxed)
        try:
            work()
        except BaseException:
            cuda.cuStreamEndCapture(inner)
            raise
        self._call("cuStreamEndCapture", inner)

    @contextlib.contextmanager
    def relaxed(self) -> Iterator[None]:
        """Lets this thread allocate and load while a capture of a stricter mode is in progress."""
        mode = self._cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        (before,) = self._call("cuThreadExchangeStreamCaptureMode", mode)
        try:
            yield
        finally:
            self._call("cuThreadExchangeStreamCaptureMode", before)
