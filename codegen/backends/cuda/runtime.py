"""Runs a Program on a device: one upload of its state, and no transfer of arrays in between."""

import functools
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from codegen.backends import planning, running
from codegen.backends.cuda import forms, self_test
from codegen.backends.cuda.driver import Launches
from codegen.backends.cuda.forms import Cells, Choice, Form, Persistent, Start
from codegen.backends.cuda.target import target
from codegen.backends.device import ALIGNMENT, Device, DeviceArray
from codegen.backends.executable import Plan
from codegen.backends.records import Records
from codegen.emit.interface import HEADER, STATUS
from codegen.graph.node import Graph
from codegen.options import LOOP_FORMS, Options
from codegen.schedule import schedule
from codegen.schedule.program import Program

# For each device: whether a loop form, or cuBLAS for a dtype, gave its known answer.
_verdicts: weakref.WeakKeyDictionary[Device, dict[str, bool]] = weakref.WeakKeyDictionary()


class CudaExecutable:
    def __init__(
        self, graph: Graph, options: Options, device: Device, backend: str, is_test: bool = False
    ) -> None:
        self._graph, self._options, self._device, self._backend = graph, options, device, backend
        self._is_self_test = self._is_trusted = is_test
        self._plan(has_library=True)

    def _scheduled(self) -> Program:
        return schedule(self._graph, target(self._options, self._has_library), self._options)

    def _plan(self, has_library: bool) -> None:
        options, self._has_library = self._options, has_library
        self._records = Records(self._graph, options, ("cuda", has_library))
        self.program = self._records.get("program", self._scheduled)
        self._results = running.Results(self.program, [x.type for x in self._graph.outputs])
        self._use(forms.choose(self.program, self._device.properties, options.loop_form))

    def _use(self, choice: Choice) -> None:
        common = self.program, self._options, self._device, self._records, not self._is_self_test
        self._choice = choice
        if choice.form == "persistent":
            self.form: Form = Persistent(*common)
        else:
            self.form = Launches(*common, captures=choice.form == "graph")

    def _passes(self, feature: str, instead: str) -> bool:
        verdicts = _verdicts.setdefault(self._device, {})
        if feature not in verdicts:
            options = Options(loop_form=feature if feature in LOOP_FORMS else None, stress=True)

            def prepare(graph: Graph) -> "CudaExecutable":
                return CudaExecutable(graph, options, self._device, self._backend, is_test=True)

            problem = self_test.run(feature, prepare, self._device)
            verdicts[feature] = problem is None
            if problem:
                warnings.warn(
                    f"On {self._device.properties.name}, {problem}. lazytensor uses {instead} "
                    "instead, which is slower. `lazytensor check --backend cuda` tells more.",
                    RuntimeWarning,
                    stacklevel=2,
                )
        return verdicts[feature]

    def _earn_trust(self) -> None:
        """Leaves out whatever this device gets wrong. Plain launches need nothing but kernels."""
        dtypes = {each.what.results[0].dtype.name for each in self.program.native_calls}
        if not all(self._passes(dtype, "generated products") for dtype in sorted(dtypes)):
            self._plan(has_library=False)
        form = self._choice.form
        if form != "launches" and not self._passes(form, "plain launches"):
            self._use(Choice("launches", f"the {form} form failed its test on this device"))
        self._is_trusted = True

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        with self._device.activate():
            if not self._is_trusted:
                self._earn_trust()
            must_read = bool(self.program.failures) or self._results.may_move
            return self._call(arguments, functools.partial(self.form.run, must_read=must_read))

    def _call(self, arguments: Sequence[Any], run: Callable[[Start], Cells]) -> list[Any]:
        device, program = self._device, self.program
        arrays = [self._on_device(argument, k) for k, argument in enumerate(arguments)]
        arrays += [device.empty(*type) for type in self._results.fresh_types]
        arena = device.empty((program.memory.arena_bytes,), np.dtype(np.uint8))
        pointers: list[int] = []

        def start(state: DeviceArray) -> Cells:
            cells = np.zeros(state.shape, np.int64)
            room = cells.nbytes - ALIGNMENT * len(arguments)
            for k, array in enumerate(arrays):
                if isinstance(array, np.ndarray):
                    offset, data = room + ALIGNMENT * k, array.reshape(-1).view(np.uint8)
                    cells.view(np.uint8)[offset : offset + data.size] = data
                    pointers.append(device.address(state) + offset)
                else:
                    pointers.append(device.address(array))
            pooled = [device.address(arena) + offset for offset in program.memory.offsets.values()]
            cells[len(HEADER) : len(HEADER) + len(program.slots)] = [*pointers, *pooled]
            device.upload(state, cells)
            return cells

        final = run(start)
        if final[STATUS]:
            raise program.failures[final[STATUS] - 1].exception()
        return self._results.collect(arrays, pointers, final)

    def _on_device(self, argument: Any, position: int) -> Any:
        """A host scalar stays where it is, to travel with the state."""
        if not isinstance(argument, np.ndarray):
            return argument
        if argument.size == 1 and position not in self._options.donated:
            return argument
        array = self._device.empty(argument.shape, argument.dtype)
        self._device.upload(array, argument)
        return array

    def plan(self) -> Plan:
        form = self.form
        note = f"It runs as {form.description}, because {self._choice.why}."
        syncs = form.syncs_per_iteration
        program = self._scheduled() if self._records.were_read else self.program  # for its lines
        return planning.plan(program, self._backend, form.code.source, note, syncs=syncs)

    def profile(self, arguments: Sequence[Any]) -> dict[str, tuple[int, float]]:
        """Times plain launches, whatever form a call takes."""
        form = Launches(self.program, self._options, self._device, self._records, True, False)
        totals: dict[str, tuple[int, float]] = dict.fromkeys(self.program.passes.values(), (0, 0.0))

        def run(start: Start) -> Cells:
            assert form.grid_limits  # compiles, which is not to be timed
            final, measured = form.profile(start)
            totals.update(measured)
            return final

        with self._device.activate():
            self._call(arguments, run)
        return totals
