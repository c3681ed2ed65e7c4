"""What `explain` and `profile` return: a plan and its timings, readable by people and programs."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from codegen.backends.executable import Modelled, Plan
from codegen.graph.origin import Origin
from codegen.graph.sharding.messages import Message
from lazytensor._compile.traced import Traced
from lazytensor._drawing.words import size_in_words
from lazytensor._language.arrays import Place
from lazytensor._language.errors import public


@dataclass(frozen=True, repr=False)
class Drawing:
    """A picture of a plan, which a notebook shows inline."""

    svg: str

    @public
    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes an SVG file."""
        file = Path(path)
        if file.suffix.lower() != ".svg":
            raise ValueError(f"A drawing is SVG, but the file is {file.name!r}.\nEnd it in .svg.")
        file.write_text(self.svg, encoding="utf-8")

    def _repr_svg_(self) -> str:
        return self.svg

    def __repr__(self) -> str:
        return '<Drawing: show it in a notebook, or call .save("plan.svg")>'


class Break(NamedTuple):
    """Why part of a function stays in Python."""

    origin: Origin
    cause: str


class Explanation:
    """The plan of a compiled function. An iteration is one of its costliest outermost loop, or
    the whole call if it has no loop.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._breaks: tuple[Break, ...] = ()

    @classmethod
    def _of_breaks(cls, breaks: Sequence[Break]) -> Explanation:
        explanation = cls(Plan("python", (), (), (), 0, 0, 0, 0, ""))
        explanation._breaks = tuple(breaks)
        return explanation

    @property
    def breaks(self) -> tuple[Break, ...]:
        """What keeps a function under `lt.compile` from being one program, each with its `origin`
        and `cause`. Those after the first are known once the function has run.
        """
        return self._breaks

    @property
    def backend(self) -> str:
        """The name of the back end that the plan is for."""
        return self._plan.backend

    @property
    def kernels_per_iteration(self) -> int:
        """Passes over arrays: fused kernels and library calls."""
        return self._plan.kernels_per_iteration

    @property
    def bytes_per_iteration(self) -> int:
        """What those passes read and write, counting an array once in each pass and direction."""
        return self._plan.bytes_per_iteration

    @property
    def peak_bytes(self) -> int:
        """The arguments, the results and the working memory."""
        return self._plan.peak_bytes

    @property
    def host_syncs_per_iteration(self) -> float:
        """How often the host waits for the device; pauses between long slices do not count."""
        return self._plan.host_syncs_per_iteration

    @property
    def messages(self) -> tuple[Message, ...]:
        """Those between ranks, in order, each with its `kind`, the `nbytes` that the busiest rank
        sends, its `origin`, the `loops` around it, and whether it `is_per_iteration`.
        """
        return self._plan.messages

    @property
    def messages_per_iteration(self) -> int:
        """How many of `messages` each iteration sends."""
        return sum(each.is_per_iteration for each in self.messages)

    @property
    def message_bytes_per_iteration(self) -> int:
        """The sum of their `nbytes`."""
        return sum(each.nbytes for each in self.messages if each.is_per_iteration)

    @property
    def source(self) -> str:
        """The generated code, as one translation unit."""
        return self._plan.source

    def modelled(self) -> Model:
        """What a model expects of each CUDA kernel on an A100 and an H100. It needs only NVRTC."""
        if not (kernels := tuple(self._plan.model())):
            raise ValueError(
                "Only kernels that run on a GPU are modelled, and this plan has none.\n"
                "Use backend='cuda', or 'cuda-sim' where there is no GPU."
            )
        return Model(kernels)

    def to_networkx(self) -> Any:
        """A `networkx.DiGraph` of the kernels and the arrays between them, marked by `kind`."""
        import networkx

        graph = networkx.DiGraph()
        for each in self._plan.passes:
            kernel = f"kernel {each.name}"
            lines = [origin.short for origin in each.origins]
            graph.add_node(kernel, kind="kernel", label=each.summary, bytes=each.bytes, lines=lines)
            graph.add_nodes_from([*each.reads, *each.writes], kind="array")
            graph.add_edges_from((array, kernel) for array in each.reads)
            graph.add_edges_from((kernel, array) for array in each.writes)
        return graph

    def draw(self) -> Drawing:
        """The kernels, with their operations and source lines, and the arrays between them."""
        from lazytensor._drawing.svg import render

        return Drawing(render(self._plan, self._headline()))

    def _headline(self) -> str:
        kernels = self.kernels_per_iteration
        moved, peak = map(size_in_words, (self.bytes_per_iteration, self.peak_bytes))
        return (
            f'Plan for "{self.backend}": {kernels} kernel{"s" * (kernels != 1)}, {moved} moved and '
            f"{self.host_syncs_per_iteration:.3g} host syncs per iteration; peak memory {peak}."
        )

    def _message_lines(self) -> Iterator[str]:
        if not self.messages:
            return
        count, sent = self.messages_per_iteration, size_in_words(self.message_bytes_per_iteration)
        yield f"Between ranks: {count} message{'s' * (count != 1)} and {sent} per iteration."
        for each in sorted(self.messages, key=lambda each: not each.is_per_iteration):
            when = ", in an inner loop" * (len(each.loops) > 1)
            if not each.is_per_iteration:
                when = ", in another loop" if each.loops else ", once"
            yield f"  {each.kind} of {size_in_words(each.nbytes)} at {each.origin.short}{when}"

    def __str__(self) -> str:
        if self._breaks:
            lines = (
                f"A line stays in Python, because {x.cause}.\n{x.origin}" for x in self._breaks
            )
            return "\n".join([*lines, "What lies around them is compiled apart, where that pays."])
        outline = (f"  {line}" for line in self._plan.outline)
        return "\n".join([self._headline(), *outline, *self._plan.notes, *self._message_lines()])

    __repr__ = __str__


@dataclass(frozen=True, repr=False)
class Model:
    """Estimates from the plan, the machine code and published figures. None is measured.

    Each of `kernels` has a `name`, its expected `runs`, `blocks`, `registers`, `spilled_bytes`,
    `occupancy`, `barriers`, `sectors_per_request`, their `efficiency`, its `traffic` in bytes, and
    its `seconds` by device. A library call has no blocks.
    """

    kernels: tuple[Modelled, ...]

    def seconds(self, device: str) -> float:
        """For a whole call, on "A100" or "H100"."""
        return sum(each.runs * each.seconds[device] for each in self.kernels)

    def __str__(self) -> str:
        titles = "kernel runs blocks registers spills occupancy barriers sectors used MB"
        rows = [(*titles.split(), *(f"{device} µs" for device in self.kernels[0].seconds))]
        for x in self.kernels:
            counts = map(str, (round(x.runs), x.blocks, x.registers, x.spilled_bytes))
            block = f"{x.occupancy:.0%}", str(x.barriers)
            memory = f"{x.sectors_per_request:.1f}", f"{x.efficiency:.0%}", f"{x.traffic / 1e6:.1f}"
            times = (f"{1e6 * seconds:.1f}" for seconds in x.seconds.values())
            rows.append((x.name, *counts, *block, *memory, *times))
        lines = ("".join(f"{cell:>10}" for cell in row) for row in rows)
        return "\n".join(["Modelled, not measured:", *lines])

    __repr__ = __str__


class KernelTime(NamedTuple):
    name: str
    summary: str
    calls: int
    seconds: float  # over all calls
    bytes_per_second: float


@dataclass(frozen=True, repr=False)
class Profile:
    """The measured time of each kernel in one call.

    Each of `kernels` has a `name`, a `summary`, its `calls`, their `seconds` and their
    `bytes_per_second`.
    """

    kernels: tuple[KernelTime, ...]

    @classmethod
    def _measure(cls, traced: Traced, arguments: Sequence[Any], place: Place | None) -> Profile:
        executable, target = traced.executable(place)
        timings = executable.profile(traced.operands(arguments, target))
        kernels = []
        for each in executable.plan().passes:
            calls, seconds = timings[each.name]
            rate = each.bytes * calls / seconds if seconds else 0.0
            kernels.append(KernelTime(each.name, each.summary, calls, seconds, rate))
        return cls(tuple(kernels))

    def __str__(self) -> str:
        rows = [f"{'kernel':<8}{'calls':>8}{'total ms':>12}{'GB/s':>10}"]
        for name, summary, calls, seconds, rate in self.kernels:
            rows.append(f"{name:<8}{calls:>8}{seconds * 1e3:>12.3f}{rate / 1e9:>10.1f}  {summary}")
        return "\n".join(rows)

    __repr__ = __str__


class Bound(functools.partial[Any]):
    """A compiled method of one instance."""

    def explain(self, *args: Any, **kwargs: Any) -> Any:
        return self.func.explain(*self.args, *args, **kwargs)  # type: ignore[attr-defined]

    def profile(self, *args: Any, **kwargs: Any) -> Any:
        return self.func.profile(*self.args, *args, **kwargs)  # type: ignore[attr-defined]
