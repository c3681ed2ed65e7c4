"""The forms in which a device runs a Program's loops, and the cost model that chooses one."""

import abc
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from codegen import threads
from codegen.backends import running
from codegen.backends.cuda import kernels, members, unit
from codegen.backends.cuda.target import THREADS
from codegen.backends.device import Device, DeviceArray, Properties
from codegen.backends.records import Records
from codegen.emit import control, interface
from codegen.emit.text import Source
from codegen.options import Options
from codegen.schedule import traffic
from codegen.schedule.program import Call, Kernel, Members, Program, loops_in, walk

# The bytes that an average kernel moves. One multiprocessor gets through the first in the time of
# a grid barrier, about 1.2 us. At the second a kernel outlasts a graph node's launch several times.
ONE_BLOCK_BYTES = 1 << 16
PERSISTENT_BYTES = 1 << 23
BYTES_PER_WORK = 8  # that a multiprocessor could move in the time of one unit of `Kernel.work`

FIRST_FUEL = 16_000_000  # some milliseconds

Cells = NDArray[np.int64]
Start = Callable[[DeviceArray], Cells]  # uploads the first state into an array, and gives it


class Choice(NamedTuple):
    form: str
    why: str


def _mean_bytes(program: Program) -> float:
    """A kernel that computes much from little data counts as what it could move in that time."""
    passes = list(traffic.weighted_passes(program.body))
    total = sum(max(traffic.pass_bytes(k), k.work * BYTES_PER_WORK) * runs for k, runs in passes)
    return total / max(sum(runs for _, runs in passes), 1)


def choose(program: Program, properties: Properties, forced: str | None) -> Choice:
    if not (loops := loops_in(program.body)):
        return Choice("launches", "there is no loop")
    if any(isinstance(each, Call) for each in walk(loops)):
        return Choice("launches", "a library can be neither called from a kernel nor captured")
    has_calls = any(isinstance(each, Call) for each in program.passes)
    is_small = _mean_bytes(program) <= PERSISTENT_BYTES
    if has_calls and (forced == "persistent" or not forced):
        return Choice("graph", "the program calls a library, which a kernel cannot")
    if forced:
        return Choice(forced, "LAZYTENSOR_CUDA_LOOP says so")
    if _mean_bytes(program) > ONE_BLOCK_BYTES and not properties.cooperative:
        return Choice("graph", "the device has no cooperative launch")
    if any(isinstance(each, Members) for each in program.passes):
        return Choice("persistent", "its members need no launches between their steps")
    if is_small:
        return Choice("persistent", "its kernels are so short that launching them would dominate")
    return Choice("graph", "its kernels are long enough to gain from launches of their own")


class Form(abc.ABC):
    """Runs a Program whose arrays are in place."""

    code: unit.Code
    cells: int  # of the state
    names: list[str]
    description: str
    syncs_per_iteration: float

    def __init__(self, program: Program, options: Options, device: Device, counted: bool) -> None:
        self.program, self.options, self.device, self._counted = program, options, device, counted

    @threads.lazy
    def kernels(self) -> dict[str, Any]:
        (source, sizes), fastmath = self.code, self.options.fastmath
        loaded = self.device.load(
            source, self.names, sizes=sizes, fastmath=fastmath, counted=self._counted
        )
        return dict(zip(self.names, loaded, strict=True))

    def new_state(self) -> DeviceArray:
        """With room behind it for scalar arguments, so that one upload brings them all."""
        cells = self.cells + self.cells % 2 + 2 * len(self.program.arguments)
        return self.device.empty((cells,), np.dtype(np.int64))

    @abc.abstractmethod
    def run(self, start: Start, must_read: bool) -> Cells:
        """Gives the last state that the host saw, which is the final one if it `must_read`."""


def _as_one_kernel(program: Program, options: Options) -> tuple[unit.Code, int]:
    """The source of `lt_run(State *, i64 fuel)`, and the cells of its state."""
    out = Source(options.largest_fixed)
    main = unit.WholeProgram(out, program, kernels.math_name)
    fields = [*map(control.declaration, (*program.slots, *main.kept)), "u32 arrivals"]
    cells = control.declare_state(out, fields)
    members.print_kernels(out, program, options)
    with out.block(f"{unit.ENTRY} lt_run(State *state, i64 given_fuel)"):
        unit.declare_scratch(out, program.passes)
        main.body()
    return unit.finished(out), cells


class Persistent(Form):
    syncs_per_iteration = 0.0

    def __init__(
        self, program: Program, options: Options, device: Device, records: Records, counted: bool
    ) -> None:
        super().__init__(program, options, device, counted)
        self.code, self.cells = records.get("persistent", lambda: _as_one_kernel(program, options))
        self.names = ["lt_run"]
        is_tiny = _mean_bytes(program) <= ONE_BLOCK_BYTES and not options.stress
        chunks = (each.chunks for each in program.passes if isinstance(each, Kernel))
        self._most = 1 if is_tiny or not device.properties.cooperative else max(chunks, default=1)
        team = "one block" if self._most == 1 else "a cooperative grid"
        self.description = f"one persistent kernel on {team}"
        self._pace = running.Pace(0 if options.stress else FIRST_FUEL)

    def run(self, start: Start, must_read: bool) -> Cells:
        device, kernel = self.device, self.kernels["lt_run"]
        start(state := self.new_state())
        blocks = min(self._most, device.resident_blocks(kernel, THREADS))
        while True:
            began = time.perf_counter()
            arguments = np.uintp(device.address(state)), np.int64(self._pace.fuel)
            device.launch(kernel, blocks, THREADS, arguments, cooperative=blocks > 1)
            cells = device.download(state)
            if not cells[interface.RESUME]:
                return cells
            self._pace.learn(began)
