"""The host's side of plain launches and captured graphs: it queues work, and seldom looks."""

import functools
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from codegen import threads
from codegen.backends import planning
from codegen.backends.cuda import launches, steps
from codegen.backends.cuda.forms import Cells, Form, Start
from codegen.backends.cuda.steps import HostIf, HostLoop, Launch, Step
from codegen.backends.cuda.target import THREADS
from codegen.backends.device import Device, DeviceArray, Gemm
from codegen.backends.records import Records
from codegen.emit.interface import HEADER
from codegen.options import Options
from codegen.schedule.program import Call, Program

BATCH = 32  # iterations that are queued before the host reads whether they were all needed
WAVES = 32  # of resident blocks in a grid, beyond which blocks loop over chunks


class _States(NamedTuple):
    """The two copies of the state, and the graphs that have their addresses frozen in."""

    arrays: tuple[DeviceArray, DeviceArray]
    replays: dict[tuple[HostLoop, int], Callable[[], None]]


class Launches(Form):
    def __init__(
        self,
        program: Program,
        options: Options,
        device: Device,
        records: Records,
        counted: bool,
        captures: bool,
    ) -> None:
        super().__init__(program, options, device, counted)
        self.steps, self.captures = steps.cut(program), captures
        emit = functools.partial(launches.emit, program, self.steps, options)
        self.code, self.cells = records.get("launches", emit)
        every = list(steps.all_steps(self.steps))
        self.names = [step.name for step in every if isinstance(step, Launch)]
        self.description = "captured graphs" if captures else "plain launches"
        self.syncs_per_iteration = self.waits(self.steps)
        for step in every:
            if isinstance(step, HostLoop) and step.loop.body is planning.iteration(program):
                waits = self.waits(step.body)
                self.syncs_per_iteration = waits + 1 if waits else 1 / BATCH
        self._idle: list[_States] = []

    def needs_state(self, call: Call) -> bool:
        """To learn where its arrays now are, or whether it is to be made at all."""
        rotation = self.program.memory.rotation
        return not call.is_harmless or any(each.slot in rotation for each in call.arrays)

    def waits(self, body: Sequence[Step]) -> int:
        """The least number of times that the host must read the state to get through `body`."""
        calls = (self.needs_state(step) for step in body if isinstance(step, Call))
        return sum(calls) + sum(isinstance(step, HostLoop | HostIf) for step in body)

    @threads.lazy
    def grid_limits(self) -> dict[str, int]:
        resident = self.device.resident_blocks
        return {name: WAVES * resident(kernel, THREADS) for name, kernel in self.kernels.items()}

    def new_states(self) -> _States:
        return _States((self.new_state(), self.new_state()), {})

    def run(self, start: Start, must_read: bool) -> Cells:
        try:
            states = self._idle.pop()
        except IndexError:
            states = self.new_states()
        call = _Call(self, states, start)
        call.queue(self.steps)
        # Kept states must be out of use, as the next call may come on another stream.
        if must_read or self.captures:
            call.read()
        if self.captures:
            self._idle.append(states)
        return call.seen

    def profile(self, start: Start) -> tuple[Cells, dict[str, tuple[int, float]]]:
        call = _TimedCall(self, self.new_states(), start)
        call.queue(self.steps)
        return call.read(), call.totals


class _Call:
    def __init__(self, form: Launches, states: _States, start: Start) -> None:
        self._form, self._device, self._states = form, form.device, states
        self._addresses = [np.uintp(form.device.address(each)) for each in states.arrays]
        self._current = 0  # which of the two states is the newer
        self._after_slots = len(HEADER) + len(form.program.slots)
        self.seen = start(states.arrays[0])

    def read(self) -> Cells:
        self.seen = self._device.download(self._states.arrays[self._current])
        return self.seen

    def skipped(self) -> int:
        return int(self.read()[self._after_slots + launches.SKIP])

    def queue(self, body: Sequence[Step]) -> None:
        for step in body:
            if isinstance(step, HostLoop):
                self._loop(step)
            elif isinstance(step, HostIf):
                self.queue({0: step.then, step.number: step.otherwise}.get(self.skipped(), ()))
            else:
                self.issue(step)

    def issue(self, step: Launch | Call) -> None:
        form, device = self._form, self._device
        if isinstance(step, Launch):
            blocks = min(step.kernel.chunks, form.grid_limits[step.name]) if step.kernel else 1
            states = self._addresses[self._current], self._addresses[1 - self._current]
            device.launch(form.kernels[step.name], blocks, THREADS, states)
            self._current ^= bool(step.prologue)
            return
        if form.needs_state(step) and self.skipped():
            return
        slots = (form.program.slots.index(b.slot) for b in step.arrays)
        addresses = [int(self.seen[len(HEADER) + k]) for k in slots]
        if isinstance(step.what.routine, Gemm):
            device.gemm(step.what.routine, *addresses)
        else:
            device.call(step.what, addresses)

    def _loop(self, step: HostLoop) -> None:
        count, done = step.loop.count, 0
        # The last pass through the body only ends the iteration before it.
        remaining = max(int(count.value), 0) + 1 if count.op == "const" else BATCH
        while True:
            batch = min(self._batch(step, done), remaining)
            self._iterate(step, batch)
            if 0 != self.skipped() <= step.number:  # this loop or an outer one has ended
                return
            done, remaining = done + batch, int(self.seen[self._after_slots + launches.REMAINING])

    def _batch(self, step: HostLoop, done: int) -> int:
        if self._form.waits(step.body):
            return 1
        # A library call does its work even when it is not needed, so few are risked at first.
        if step.loop.going.op != "const" and any(isinstance(each, Call) for each in step.body):
            return min(done // 4 + 1, BATCH)
        return BATCH * min(1 + done // (4 * BATCH), 8)

    def _iterate(self, step: HostLoop, count: int) -> None:
        replays, key = self._states.replays, (step, self._current)
        graphs = count // BATCH * self._form.captures
        if graphs and key not in replays:  # BATCH is even, so the newer state stays the same one
            replays[key] = self._device.capture(lambda: self.queue(step.body * BATCH))
        for _ in range(graphs):
            replays[key]()
        self.queue(step.body * (count - graphs * BATCH))


class _TimedCall(_Call):
    """Waits for each launch, and takes off the time of the wait itself."""

    def __init__(self, form: Launches, states: _States, start: Start) -> None:
        super().__init__(form, states, start)
        self.totals: dict[str, tuple[int, float]] = defaultdict(lambda: (0, 0.0))
        self._wait = min(self._until_idle(time.perf_counter()) for _ in range(3))

    def _until_idle(self, began: float) -> float:
        self.read()
        return time.perf_counter() - began

    def issue(self, step: Launch | Call) -> None:
        began = time.perf_counter()
        super().issue(step)
        seconds = self._until_idle(began)
        each = step.kernel if isinstance(step, Launch) else step
        if each and not self.seen[self._after_slots + launches.SKIP]:
            calls, total = self.totals[name := self._form.program.passes[each]]
            self.totals[name] = calls + 1, total + max(seconds - self._wait, 0)
