"""The host's side of a call: it queues steps, records them as graphs, and seldom looks."""

import functools
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen import threads
from codegen.backends import running
from codegen.backends.cuda import launches, routines
from codegen.backends.cuda.forms import BATCH, Choice, Forms, is_message, messages
from codegen.backends.cuda.steps import Launch, Region, Resident, Step, all_steps
from codegen.backends.cuda.target import THREADS
from codegen.backends.cuda.unit import Code
from codegen.backends.device import Device, DeviceArray, Queued
from codegen.emit.interface import HEADER, RESUME
from codegen.graph.origin import with_origin
from codegen.options import Options
from codegen.schedule.program import Call, Loop, Program

WAVES = 32  # of resident blocks in a grid, beyond which blocks loop over chunks
FIRST_FUEL = 16_000_000  # some milliseconds
KEPT_GRAPHS = 64
LONGEST_RECORDED = 100_000  # launches of a loop that is spelt out in the caller's graph

Cells = NDArray[np.int64]
Replay = Callable[[], None]


@dataclass
class States:
    """The two copies of the state, and the graphs that have their addresses frozen in.

    The first has room behind it for the `stop` word and the scalar arguments, so that one upload
    brings them all.
    """

    arrays: tuple[DeviceArray, DeviceArray]
    graphs: dict[tuple[object, ...], Replay] = field(default_factory=dict)


@dataclass(eq=False)
class Driver:
    """What the calls of one Program share."""

    program: Program
    steps: Sequence[Step]
    forms: Forms
    code: Code
    cells: int  # of the state
    options: Options
    device: Device
    is_test: bool  # of the device itself
    idle: list[States] = field(default_factory=list)

    @threads.lazy
    def every(self) -> list[Step]:
        return list(all_steps(self.steps))

    @threads.lazy
    def choices(self) -> dict[Region, Choice]:
        return {step: self.forms.choose(step) for step in self.every if isinstance(step, Region)}

    @threads.lazy
    def loops_with_messages(self) -> list[Region]:
        return [x for x in self.choices if isinstance(x.statement, Loop) and messages(x.body)]

    @threads.lazy
    def kernels(self) -> Mapping[Step, tuple[Any, int]]:
        """Each with its grid."""
        steps = [step for step in self.every if isinstance(step, Launch | Resident)]
        (source, sizes), fastmath = self.code, self.options.fastmath
        names = [step.name for step in steps]
        loaded = self.device.load(
            source, names, sizes=sizes, fastmath=fastmath, counted=not self.is_test
        )

        def grid(step: Launch | Resident, kernel: Any) -> int:
            resident = self.device.resident_blocks(kernel, THREADS)
            if isinstance(step, Resident):
                return min(step.most_blocks, resident)
            return min(step.kernel.chunks, WAVES * resident) if step.kernel else 1

        return {x: (kernel, grid(x, kernel)) for x, kernel in zip(steps, loaded, strict=True)}

    @threads.lazy
    def libraries(self) -> Mapping[Call, Queued]:
        prepared = functools.cache(lambda what: routines.prepare(what, self.device))
        return {call: prepared(call.what) for call in self.program.native_calls}

    @threads.lazy
    def paces(self) -> Mapping[Step, running.Pace]:
        """Of work for a persistent kernel, and of iterations for a loop that the host queues."""
        fuel = 0 if self.options.stress else FIRST_FUEL
        paced = (step for step in self.every if isinstance(step, Resident | Region))
        return {x: running.Pace(fuel if isinstance(x, Resident) else BATCH) for x in paced}

    def new_states(self) -> States:
        words, cells = np.dtype(np.int64), self.cells + self.cells % 2
        room = 2 + 2 * len(self.program.arguments)
        return States(
            (self.device.empty((cells + room,), words), self.device.empty((cells,), words))
        )

    def scratch(self) -> DeviceArray | None:
        """For the libraries, which take turns with it."""
        size = max((each.scratch_bytes for each in self.libraries.values()), default=0)
        return self.device.empty((size,), np.dtype(np.uint8)) if size else None


class Run:
    """One call, from a first state that is already on the device."""

    def __init__(
        self, driver: Driver, states: States, first: Cells, scratch: DeviceArray | None
    ) -> None:
        self._driver, self._device, self._states = driver, driver.device, states
        self._kernels = driver.kernels  # they cannot be loaded during a capture
        self._addresses = [np.uintp(driver.device.address(each)) for each in states.arrays]
        self._stop = self._addresses[0] + np.uintp(8 * driver.cells)
        self._scratch = driver.device.address(scratch) if scratch is not None else 0
        self._after_slots = len(HEADER) + len(driver.program.slots)
        self._message_graphs: dict[tuple[object, ...], Replay] = {}
        self.seen = first
        self._is_seen = True  # nothing has been queued since the state was last read
        self.copy = 0  # which of the two states is the newer

    @property
    def has_graphs(self) -> bool:
        return bool(self._states.graphs or self._message_graphs)

    def read(self) -> Cells:
        if not self._is_seen:
            self.seen, self._is_seen = self._device.download(self._states.arrays[self.copy]), True
        return self.seen

    def _is_skipping(self) -> bool:
        return bool(self.read()[self._after_slots + launches.SKIP])

    def queue(self, body: Sequence[Step]) -> None:
        for step in body:
            if isinstance(step, Region):
                self._region(step)
            elif isinstance(step, Resident):
                self._in_slices(step)
            elif isinstance(step, Launch) or step.is_harmless or not self._is_skipping():
                self.issue(step)

    def record(self, body: Sequence[Step]) -> None:
        """Queues it all without looking, as a capture needs."""
        forms = self._driver.forms
        for step in body:
            if isinstance(step, Launch | Call):
                self.issue(step)
            elif isinstance(step, Region) and forms.unrolled_launches(step):
                self.record((step.opening, *step.body * (step.count or 0)))
            elif forms.has_conditions(self._driver.steps):
                self._conditional(step)
            elif isinstance(step, Resident):
                self._slice(step, 2**62)
            elif step.count is not None and step.count * len(step.body) <= LONGEST_RECORDED:
                self.record((step.opening, *step.body * step.count))
            else:
                text = (
                    "Capturing this loop or branch takes a conditional graph node, which needs a "
                    "driver for CUDA 12.4 or later.\nCall the function outside the stream capture."
                )
                loop = step.statement
                raise RuntimeError(
                    with_origin(text, loop.origin) if isinstance(loop, Loop) else text
                )

    def issue(self, step: Launch | Call, condition: int | None = None) -> None:
        driver = self._driver
        if isinstance(step, Launch):
            kernel, blocks = self._kernels[step]
            states = self._addresses[step.source], self._addresses[step.target]
            rest = () if step.kernel else self._deciding(condition)
            self._device.launch(kernel, blocks, THREADS, (*states, *rest))
            self.copy, self._is_seen = step.target, False
            return
        self._is_seen &= not step.may_be_queued
        if step.is_on_host:
            self._device.call(step.what, self._places(step))
        else:
            driver.libraries[step].queue(self._places(step), self._scratch)

    def _places(self, call: Call) -> list[int]:
        """Those of a call that may be queued ahead never change."""
        slots = self._driver.program.slots
        arrays = *call.arrays, *call.workspace
        return [int(self.seen[len(HEADER) + slots.index(each.slot)]) for each in arrays]

    def _deciding(self, condition: int | None) -> tuple[np.generic, np.generic]:
        stop = np.uintp(0) if condition is None else self._stop
        return stop, np.uint64(condition or 0).view(np.int64)

    def _slice(self, step: Resident, fuel: int, condition: int | None = None) -> None:
        kernel, blocks = self._kernels[step]
        arguments = self._addresses[step.target], np.int64(fuel), *self._deciding(condition)
        self._device.launch(kernel, blocks, THREADS, arguments, cooperative=blocks > 1)
        self._is_seen = False

    def _in_slices(self, step: Resident) -> None:
        pace = self._driver.paces[step]
        while True:
            began = time.perf_counter()
            self._slice(step, pace.fuel)
            if not self.read()[RESUME]:
                return
            pace.learn(began)

    def _conditional(self, step: Region | Resident) -> None:
        device = self._device
        condition = device.new_condition()
        if isinstance(step, Resident):
            more = functools.partial(self._slice, step, self._driver.paces[step].fuel, condition)
            more()
            device.conditional(condition, more, repeats=True)
            return
        repeats = isinstance(step.statement, Loop)

        def body() -> None:
            self.record(step.inner)
            self.issue(step.closing, condition if repeats else None)

        self.issue(step.opening, condition)
        device.conditional(condition, body, repeats=repeats)

    def _graph(self, region: Region, count: int | None) -> Replay | None:
        """Of so many iterations, or else of the whole. Nothing runs if it cannot be made."""
        every = list(all_steps(region.body))
        places = (at for step in every if isinstance(step, Call) for at in self._places(step))
        key = region, count, self._scratch, *places
        # All ranks must capture together, so none may remember what another has lost.
        has_messages = any(map(is_message, every))
        graphs = self._message_graphs if has_messages else self._states.graphs
        if key not in graphs:
            steps = (region,) if count is None else region.body * count
            try:
                with threads.collector_paused():
                    graphs[key] = self._device.capture(lambda: self.record(steps))
            except RuntimeError as error:  # a library may have recorded what the graph cannot hold
                if has_messages or self._driver.is_test:
                    raise
                self._give_up(region, error)
                return None
            if len(graphs) > KEPT_GRAPHS:
                del graphs[next(iter(graphs))]
        return graphs[key]

    def _give_up(self, region: Region, error: Exception) -> None:
        choices, forms = self._driver.choices, self._driver.forms
        failed = choices[region].form
        lesser = Forms(forms.forced, forms.lacking | {failed}).choose(region)
        choices[region] = lesser._replace(why=f"its {failed} form could not be built")
        text = f"A loop's {failed} form could not be built ({error}), so it takes a slower one."
        warnings.warn(text, RuntimeWarning, stacklevel=2)

    def _region(self, region: Region) -> None:
        driver = self._driver
        if driver.choices[region].form == "conditional" and (graph := self._graph(region, None)):
            self.copy, self._is_seen = 0, False
            self._see_through(graph)
            return
        self.issue(region.opening)
        if not isinstance(region.statement, Loop):
            self.queue(() if self._is_skipping() else region.body)
        elif driver.choices[region].form == "graph" or not driver.forms.waits(region.body):
            self._in_batches(region)
        else:
            while not self._is_skipping():
                self.queue(region.body)

    def _see_through(self, graph: Replay) -> None:
        """Waits in a way that lets Ctrl-C through, and then has the graph's loops end."""
        device, began = self._device, time.perf_counter()
        try:
            graph()
            while device.is_busy():
                if (waited := time.perf_counter() - began) > 0.01:  # a sleep takes 0.1 ms more
                    time.sleep(min(waited, 1) / 100)
        except BaseException:
            device.signal(int(self._stop))
            self.read()
            raise

    def _in_batches(self, region: Region) -> None:
        pace, known, done = self._driver.paces[region], region.count, 0
        loop, has_messages = region.statement, bool(messages(region.body))
        assert isinstance(loop, Loop)
        remaining = BATCH if known is None else known
        has_calls = any(isinstance(each, Call) for each in all_steps(region.body))
        while remaining:
            if has_messages:  # ranks must agree without asking, and NCCL connects on first use
                most = min(done // 4 + 1, 8 * BATCH)
            elif known is None and not (done and loop.going.op == "const"):
                # A library call does its work even when it is not needed, so few are risked.
                most = min(done // 4 + (1 if has_calls else BATCH), pace.fuel)
            else:
                most = pace.fuel
            batch, began = min(most, remaining), time.perf_counter()
            self._iterate(region, batch, is_direct=has_messages and not done)
            if (done := done + batch) == known or self._is_skipping():
                return
            if batch == pace.fuel:
                pace.learn(began)
            remaining = int(self.seen[self._after_slots + launches.REMAINING])

    def _iterate(self, region: Region, count: int, is_direct: bool) -> None:
        """Graphs hold a power of two of iterations, so that few are ever made."""
        while count:
            size = min(1 << count.bit_length() - 1, BATCH)
            is_graph = self._driver.choices[region].form == "graph"
            if is_graph and not is_direct and (graph := self._graph(region, size)):
                for _ in range(count // size):
                    graph()
                self._is_seen = False
            else:
                for _ in range(count - count % size):
                    (self.record if is_graph else self.queue)(region.body)
            count %= size


class TimedRun(Run):
    """Waits for each launch, and takes off the time of the wait itself."""

    def __init__(
        self, driver: Driver, states: States, first: Cells, scratch: DeviceArray | None
    ) -> None:
        super().__init__(driver, states, first, scratch)
        self.totals: dict[str, tuple[int, float]] = defaultdict(lambda: (0, 0.0))
        self._wait = min(self._until_idle(time.perf_counter()) for _ in range(3))

    def _until_idle(self, began: float) -> float:
        self._is_seen = False
        self.read()
        return time.perf_counter() - began

    def issue(self, step: Launch | Call, condition: int | None = None) -> None:
        began = time.perf_counter()
        super().issue(step, condition)
        seconds = self._until_idle(began)
        each = step.kernel if isinstance(step, Launch) else step
        if each and not self._is_skipping():
            calls, total = self.totals[name := self._driver.program.passes[each]]
            self.totals[name] = calls + 1, total + max(seconds - self._wait, 0)
