"""Programs of plain Python loops under `lt.compile`, beside vectorised NumPy and Numba."""

import copy
import inspect
import re
from collections.abc import Callable, Iterator, Sequence

import lazytensor as lt
from benchmarks import markdown as md
from benchmarks.harness import Comparison, Contender, Runner
from benchmarks.loop_programs import PROGRAMS, Program
from benchmarks.peers import vectorised
from benchmarks.peers.gpu import synchronise
from benchmarks.topics import Case, Setting
from benchmarks.workloads import Arrays

TITLE = "Plain loops"
ABOUT = (
    "Python loops over scalars, rows and slices under `lt.compile`, beside a vectorised NumPy "
    "spelling, the same text under `numba.njit`, and that with `prange` on its main loop. Time per "
    "call. The speed-up is over the fastest of the three."
)
PEERS = "NumPy", "Numba", "Numba, prange"
FASTEST = "the fastest peer"
TARGET, MEAN_TARGET = 0.9, 1.5
AUTOMATIC = "comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion"


def with_prange(function: Callable, prange: Callable) -> Callable:
    """A copy of `function` in which the loops that end in `# prange` call `prange`."""
    source, count = re.subn(r"\brange(?=\(.*# prange\n)", "prange", inspect.getsource(function))
    if not count:
        raise ValueError(f"no loop of {function.__name__} ends in `# prange`")
    scope = function.__globals__ | {"prange": prange}
    exec(source, scope)
    return scope[function.__name__]


def _arrays(result) -> Arrays:
    return lt.to_host(result if isinstance(result, tuple) else (result,))


def _runner(setting: Setting, function: Callable, arguments: tuple) -> Runner:
    """Every run gets new arguments, since some programs overwrite theirs."""
    fresh = []

    def reset():
        fresh[:] = (setting.placed(x.copy()) if hasattr(x, "shape") else x for x in arguments)
        synchronise(setting.backend)

    def run():
        result = function(*fresh)
        synchronise(setting.backend)
        return result

    return Runner(run, _arrays, reset)


def _case(setting: Setting, name: str, program: Program) -> Case:
    arguments, reference = program.arguments(setting.is_full), getattr(vectorised, name)
    on_host = setting._replace(backend="cpu")

    def ours():
        return lt.compile(program.function, backend=setting.backend, strict=True)

    def serial():
        import numba

        return numba.njit(program.function)

    def parallel(options):
        import numba

        return numba.njit(with_prange(program.function, numba.prange), parallel=options)

    def contender(name, builds, where=on_host, package="numpy"):
        forms = {
            form: lambda build=build: _runner(where, build(), arguments)
            for form, build in builds.items()
        }
        return Contender(name, lambda _: forms, package)

    def expected():
        return _arrays(reference(*copy.deepcopy(arguments)))

    threaded = {"parallel=True": lambda: parallel(True)}
    if name == "k_means":  # `parallel=True` also starts threads for each short row that it adds
        threaded["prange alone"] = lambda: parallel(dict.fromkeys(AUTOMATIC, False))
    contenders = [
        contender("lazytensor", {"": ours}, setting),
        contender("NumPy", {"": lambda: reference}),
        contender("Numba", {"": serial}, package="numba"),
        contender("Numba, prange", threaded, package="numba"),
    ]
    return Case(name, 1, expected, contenders, {FASTEST: TARGET})


def comparisons(setting: Setting) -> Iterator[Comparison]:
    for name, program in PROGRAMS.items():
        yield setting.compare(_case(setting, name, program))


def table(comparisons: Sequence[Comparison]) -> str:
    """A target is judged only where every peer ran, since a missing one may be the fastest."""

    def target(c):
        is_whole = all(peer in c.times for peer in PEERS)
        return c.facts.get("targets", {}).get(FASTEST) if is_whole else None

    def judged(speedup, least):
        verdict = ", met" if least and speedup and speedup >= least else ", MISSED"
        return md.ratio(speedup), md.ratio(least) + (verdict if least else "")

    columns = "lazytensor", *PEERS
    speedups = [c.speedup("lazytensor", *PEERS) for c in comparisons]
    rows = [
        [c.name, *(md.duration(c.seconds(name)) for name in columns), *judged(speedup, target(c))]
        for c, speedup in zip(comparisons, speedups, strict=True)
    ]
    mean = judged(
        md.geometric_mean(speedups), MEAN_TARGET if all(map(target, comparisons)) else None
    )
    rows.append(["Geometric mean", *[""] * len(columns), *mean])
    return md.table(["Program", *columns, "Speed-up", "Target"], rows)
