"""Benchmarks of the libraries beside their peers, for both `make bench` and `make gpu-check`.

A topic is a module with a `TITLE`, an `ABOUT` paragraph, and `comparisons(setting)`, which yields
them. It may have a `table(comparisons)` of its own. To add one, name it in `TOPICS`.
"""

import importlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import lazytensor as lt
from benchmarks import markdown as md
from benchmarks.harness import Comparison, Contender, Runner, compare
from benchmarks.problems import NAMES
from benchmarks.workloads import Arrays

TOPICS = [
    "transforms",
    "nests",
    "loops",
    "library_calls",
    "starts",
    "scipy_calls",
    "draws",
    "plain",
    "inverse",
    "tomography",
    "mri",
    "fits",
    "terms",
    "sparse_systems",
    "ode",
    "stiff",
    "training",
    "distributed",
]


class Setting(NamedTuple):
    backend: str
    is_full: bool  # or else tiny, only to try the command
    rounds: int
    check: bool = True
    names: Sequence[str] = tuple(NAMES)  # for a topic that runs the workloads

    def compare(self, case: "Case") -> Comparison:
        return self.judged(compare(case, case.contenders, self.rounds, self.check), case.targets)

    def judged(self, comparison: Comparison, targets: dict[str, float]) -> Comparison:
        """Records the least speed-up over each rival that is wanted, at full size on a CPU."""
        applies = self.backend == "cpu" and self.is_full
        comparison.facts["targets"] = {name: x if applies else None for name, x in targets.items()}
        return comparison

    def placed(self, nest: Any) -> Any:
        """The data where the back end wants it, so that no upload is timed."""
        return lt.to_device(nest, self.backend) if self.backend.startswith("cuda") else nest


class Case(NamedTuple):
    name: str
    iterations: int  # by which each run's time is divided
    eager: Callable[[], Arrays | None]  # what every contender must give; None checks nothing
    contenders: Sequence[Contender]  # one is named "lazytensor"
    targets: dict[str, float]


def contender(
    name: str, build: Callable[[], Callable[[], Arrays]], package: str = "numpy"
) -> Contender:
    """With one form. `build` imports and sets up, and gives the function that is timed."""
    return Contender(name, lambda _: {"": lambda: Runner(build(), lt.to_host)}, package)


def _module(topic: str) -> Any:
    return importlib.import_module(f"benchmarks.{topic}")


def measure(topic: str, setting: Setting) -> Iterator[Comparison]:
    try:
        yield from _module(topic).comparisons(setting)
    except Exception as error:
        unfinished = Comparison(f"The rest of {topic}")
        unfinished.record_failure("lazytensor or an oracle", error)
        yield unfinished


def speedups(comparisons: Sequence[Comparison]) -> str:
    rows = []
    for c in comparisons:
        targets = dict.fromkeys(name for name in c.times if name != "lazytensor")
        targets |= c.facts.get("targets", {})
        for rival, target in (targets or {md.ABSENT: None}).items():
            speedup, verdict = c.speedup("lazytensor", rival), md.ratio(target)
            if target and speedup:
                verdict += ", met" if speedup >= target else ", MISSED"
            ours, theirs = (md.duration(c.seconds(name)) for name in ("lazytensor", rival))
            rows.append([c.name, ours, rival, theirs, md.ratio(speedup), verdict])
    return md.table(["Case", "lazytensor", "Beside", "Its time", "Speed-up", "Target"], rows)


def render(topic: str, comparisons: Sequence[Comparison], label: str = "") -> str:
    if not comparisons:
        return ""
    module = _module(topic)
    table = getattr(module, "table", speedups)(comparisons)
    return md.paragraphs(f"## {module.TITLE}{label}", module.ABOUT, table, md.notes(comparisons))
