"""`torch.compile` of one step or a group of steps, called from a Python loop."""

import functools
import types

from benchmarks.harness import Contender, Forms, Runner, Unavailable
from benchmarks.problems import Problem


def contender(device: str = "cpu") -> Contender:
    return Contender("torch.compile", functools.partial(_forms, device), "torch")


def namespace(torch) -> types.ModuleType:
    """NumPy's spelling of the functions that the workloads use. Dynamo inlines a module's."""
    xp = types.ModuleType("torch_as_numpy")
    for name in "abs cos exp fft log log1p mean roll sign sin sqrt stack sum zeros_like".split():  # noqa: SIM905
        setattr(xp, name, getattr(torch, name))
    xp.copy, xp.min, xp.maximum = torch.clone, torch.amin, torch.clamp_min
    xp.diff = lambda x, axis: torch.diff(x, dim=axis)
    xp.pad = lambda x, widths: torch.nn.functional.pad(x, [w for ws in widths[::-1] for w in ws])
    return xp


def _group(problem: Problem) -> int:
    """Steps to unroll. A call costs tens of microseconds, which only a quick step notices."""
    nbytes = sum(array.nbytes for array in problem.state + problem.data)
    if problem.iterations < 100 or nbytes > 2**21:
        return 1
    return 25 if nbytes < 2**18 else 5


def _forms(device: str, problem: Problem) -> Forms:
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        raise Unavailable("this torch has no CUDA device")
    torch.compiler.reset()  # or earlier problems count against the limit on recompiling
    xp, step = namespace(torch), problem.step
    start, data = (
        tuple(torch.tensor(array, device=device) for array in arrays)
        for arrays in (problem.state, problem.data)
    )

    @functools.cache
    def compiled(count: int):
        def steps(state, data):
            for _ in range(count):
                state = step(xp, state, data)
            return state

        return torch.compile(steps, fullgraph=True, dynamic=False)

    @torch.no_grad()
    def loop(group: int):
        state, (groups, rest) = start, divmod(problem.iterations, group)
        for function in [compiled(group)] * groups + [compiled(1)] * rest:
            state = function(state, data)
        return state

    def finished(result):
        if device == "cuda":
            torch.cuda.synchronize()
        return result

    def fetch(result):
        return tuple(tensor.cpu().numpy() for tensor in result)

    def python_loop(group: int) -> Runner:
        return Runner(lambda: finished(loop(group)), fetch)

    def cuda_graph() -> Runner:
        # Unlike mode="reduce-overhead", one graph of the whole loop copies no inputs.
        finished(loop(1))  # compiling and tuning cannot be captured
        with torch.cuda.stream(torch.cuda.Stream()):
            finished(loop(1))  # torch asks for a warm-up on a side stream
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = loop(1)

        def run():
            graph.replay()
            return finished(result)

        return Runner(run, fetch)

    forms: Forms = {"one step": lambda: python_loop(1)}
    if device == "cuda":
        forms["CUDA graph of the loop"] = cuda_graph
    elif (group := _group(problem)) > 1:
        forms[f"{group} steps"] = lambda: python_loop(group)
    return forms
