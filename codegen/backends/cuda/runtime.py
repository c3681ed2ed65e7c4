"""Runs a Program on a device: one upload of its state, and no transfer of arrays in between."""

import functools
import warnings
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from codegen import threads
from codegen.backends import planning, running
from codegen.backends.cuda import capturing, launches, routines, self_test, serial, steps
from codegen.backends.cuda.driver import Cells, Driver, Run, States, TimedRun
from codegen.backends.cuda.forms import Choice, Forms, messages
from codegen.backends.cuda.routines.fourier import with_plain_transforms
from codegen.backends.cuda.target import target
from codegen.backends.device import ALIGNMENT, Device
from codegen.backends.executable import Executable, Modelled, Plan
from codegen.backends.records import Records
from codegen.emit.interface import HEADER, STATUS
from codegen.graph.node import Graph
from codegen.graph.sharding.links import Collective
from codegen.graph.sharding.messages import Allreduce
from codegen.options import Options
from codegen.schedule import schedule
from codegen.schedule.program import Program

# For each device: whether a form of loop, or a library in a dtype, gave its known answer.
_verdicts: weakref.WeakKeyDictionary[Device, dict[str, bool]] = weakref.WeakKeyDictionary()
_replays: weakref.WeakKeyDictionary[object, bool] = weakref.WeakKeyDictionary()  # for each link

_INSTEAD = {
    "persistent": "graphs",
    "conditional": "replayed graphs",
    "graph": "plain launches",
    "cuBLAS": "generated products",
    "cuFFT": "CuPy's transforms",
}
_ON_HOST = (
    "Nearly all its work is one step after another, which would crawl on a GPU, so the host runs "
    "it, and its arrays are copied there and back."
)


class _Frame:
    """The memory of one call, with its first state uploaded."""

    def __init__(self, driver: Driver, arrays: Sequence[Any], states: States) -> None:
        device, program, state = driver.device, driver.program, states.arrays[0]
        self.arrays, self.states, self.scratch = arrays, states, driver.scratch()
        self._arena = device.empty((program.memory.arena_bytes,), np.dtype(np.uint8))
        self.cells: Cells = np.zeros(state.shape, np.int64)
        self.pointers: list[int] = []
        room = self.cells.nbytes - ALIGNMENT * len(program.arguments)
        for k, array in enumerate(arrays):
            if isinstance(array, np.ndarray):
                offset, data = room + ALIGNMENT * k, array.reshape(-1).view(np.uint8)
                self.cells.view(np.uint8)[offset : offset + data.size] = data
                self.pointers.append(device.address(state) + offset)
            else:
                self.pointers.append(device.address(array))
        pooled = (device.address(self._arena) + at for at in program.memory.offsets.values())
        self.cells[len(HEADER) : len(HEADER) + len(program.slots)] = [*self.pointers, *pooled]
        device.upload(state, self.cells)


class CudaExecutable:
    def __init__(
        self,
        graph: Graph,
        options: Options,
        device: Device,
        backend: str,
        on_host: Callable[[], Executable | None] | None = None,
    ) -> None:
        """Without `on_host` it is a test of the device itself, which relies on no other test."""
        self._graph, self._options, self._device, self._backend = graph, options, device, backend
        self._on_host, self._is_trusted = on_host, on_host is None
        self._has_run = False
        self._plan()

    def _lacking(self) -> frozenset[str]:
        properties, verdicts = self._device.properties, _verdicts.get(self._device, {})
        has = {"cooperative": properties.cooperative, "conditional": properties.conditional}
        return frozenset(name for each in (has, verdicts) for name in each if not each[name])

    def _scheduled(self) -> Program:
        lacking, options = self._forms.lacking, self._options
        has_blas = not any(name.startswith("cuBLAS") for name in lacking)
        machine = target(options, has_blas, lambda what: routines.workspace_bytes(what, lacking))
        return schedule(with_plain_transforms(self._graph), machine, options)

    def _plan(self) -> None:
        options, lacking = self._options, self._lacking()
        self._forms = Forms(options.loop_form, lacking, options.stress)
        self._records = Records(self._graph, options, ("cuda", sorted(lacking)))
        self.program = self._records.get("program", self._scheduled)
        self._results = running.Results(self.program, [x.type for x in self._graph.outputs])
        vars(self).pop("_driver", None)

    def _driver_for(self, forms: Forms) -> Driver:
        program, options, is_test = self.program, self._options, self._on_host is None
        cut = steps.cut(program, forms.team)
        emit = functools.partial(launches.emit, program, cut, options, forms.has_conditions(cut))
        code, cells = self._records.get(f"source for {forms.forced}", emit)
        return Driver(program, cut, forms, code, cells, options, self._device, is_test)

    @threads.lazy
    def _driver(self) -> Driver:
        return self._driver_for(self._forms)

    @threads.lazy
    def _host(self) -> Executable | None:
        options = self._options
        is_free = options.enabled("host") and not (options.loop_form or options.stress)
        if is_free and self._on_host and serial.is_for_host(self.program):
            return self._on_host()
        return None

    def _test(self, feature: str) -> None:
        verdicts = _verdicts.setdefault(self._device, {})
        if feature in verdicts:
            return
        forced = feature if feature in ("persistent", "graph") else None
        options = Options(loop_form=forced, stress=True)

        def prepare(graph: Graph) -> Executable:
            return CudaExecutable(graph, options, self._device, self._backend)

        problem = self_test.run(feature, prepare, self._device)
        verdicts[feature] = problem is None
        if problem:
            warnings.warn(
                f"On {self._device.properties.name}, {problem}. lazytensor uses "
                f"{_INSTEAD[feature.split()[0]]} instead, which is slower. "
                "`lazytensor check --backend cuda` tells more.",
                RuntimeWarning,
                stacklevel=2,
            )

    def _earn_trust(self) -> None:
        """Leaves out whatever this device gets wrong. Plain launches need nothing but kernels."""
        while True:
            used = self._forms.used(steps.cut(self.program, self._forms.team))
            libraries = {routines.library_of(each.what) for each in self.program.native_calls}
            if libraries - {None}:
                used.add("conditional")
            # The test of conditional nodes has them around the other forms.
            needed = {"graph", "persistent"} if "conditional" in used else set()
            for form in "graph", "persistent", "conditional":
                if form in used | needed and Forms(None, self._lacking()).has(form):
                    self._test(form)
            for library in sorted(filter(None, libraries)):
                self._test(library)
            if self._lacking() == self._forms.lacking:
                self._is_trusted = True
                return
            self._plan()

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        device = self._device
        with device.activate():
            if device.is_capturing():
                return self._record(arguments)
            if self._host:
                return [*map(self._uploaded, self._host.run(self._downloaded(arguments)))]
            if not self._is_trusted:
                self._earn_trust()
            driver = self._driver
            self._agree(driver)
            try:
                states = driver.idle.pop()
            except IndexError:
                states = driver.new_states()
            frame = self._frame(driver, arguments, states)
            run = Run(driver, states, frame.cells, frame.scratch)
            run.queue(driver.steps)
            # Kept states must be out of use, as the next call may come on another stream.
            if self.program.failures or self._results.may_move or run.has_graphs:
                run.read()
            self._has_run = True
            if states.graphs:
                driver.idle.append(states)
            return self._collect(frame, run.seen)

    def _frame(self, driver: Driver, arguments: Sequence[Any], states: States) -> _Frame:
        """A host scalar stays where it is, to travel with the state."""
        arrays = [
            self._uploaded(x)
            if isinstance(x, np.ndarray) and (x.size != 1 or k in self._options.donated)
            else x
            for k, x in enumerate(arguments)
        ]
        arrays += [self._device.empty(*type) for type in self._results.fresh_types]
        return _Frame(driver, arrays, states)

    def _uploaded(self, host: Any) -> Any:
        array = self._device.empty(host.shape, host.dtype)
        self._device.upload(array, host)
        return array

    def _downloaded(self, arguments: Sequence[Any]) -> list[Any]:
        """A host array that is donated is not the program's to overwrite, as on the device."""
        return [
            (x.copy() if k in self._options.donated else x)
            if isinstance(x, np.ndarray)
            else self._device.download(x)
            for k, x in enumerate(arguments)
        ]

    def _collect(self, frame: _Frame, final: Cells) -> list[Any]:
        if final[STATUS]:
            raise self.program.failures[final[STATUS] - 1].exception()
        return self._results.collect(frame.arrays, frame.pointers, final)

    def _agree(self, driver: Driver) -> None:
        """A loop's messages are captured only if every rank would capture them alike."""
        if not (loops := driver.loops_with_messages):
            return
        routine = messages(driver.steps)[0].what.routine
        assert isinstance(routine, Collective)
        link = routine.transport.link(self._device)
        offers = [(driver.forms.choose(loop).form, loop.count) for loop in loops]
        is_agreed = link.is_on_stream and link.is_unanimous(offers)
        if is_agreed and link not in _replays and any(form == "graph" for form, _ in offers):
            test = Allreduce(routine.transport)
            _replays[link] = self_test.replays_messages(link, test, self._device)
        if not (is_agreed and _replays.get(link)):
            why = "its messages cannot be captured on every rank"
            driver.choices.update(dict.fromkeys(loops, Choice("launches", why)))

    def _record(self, arguments: Sequence[Any]) -> list[Any]:
        """Adds the call to the caller's capture, with all that needs the host done beforehand."""
        device, program, results = self._device, self.program, self._results
        capturing.refuse_python(program)
        if self._host or not self._has_run:  # NVIDIA's libraries may crash if they plan now
            cause = "runs on the host, as it is serial" if self._host else "has not yet run"
            raise RuntimeError(
                f"A stream capture cannot record this function, which {cause}.\nCall it "
                f"{'outside' if self._host else 'once with such arguments before'} the capture."
            )
        driver = self._driver
        with device.aside():
            capturing.kernels(device)
            frame = self._frame(driver, arguments, states := driver.new_states())
            first, texts = map(self._uploaded, (frame.cells, capturing.messages(program.failures)))
            moved = [device.empty(*type) for _, type in results.places] * results.may_move
        capturing.keep((driver, frame, first, texts, moved))
        device.copy(device.address(states.arrays[0]), device.address(first), frame.cells.nbytes)
        run = Run(driver, states, frame.cells, frame.scratch)
        run.record(driver.steps)
        final = device.address(states.arrays[run.copy])
        if program.failures:
            capturing.report(device, final, texts)
        for array, (slot, type) in zip(moved, results.places, strict=False):
            capturing.deliver(device, final + 8 * (len(HEADER) + slot), array, type.nbytes)
        return moved or self._collect(frame, frame.cells)

    def plan(self) -> Plan:
        if self._host:
            plan = self._host.plan()
            return replace(plan, backend=self._backend, notes=(_ON_HOST, *plan.notes))
        driver, forms = self._driver, self._forms
        program = self._scheduled() if self._records.were_read else self.program  # for its lines
        cut = steps.cut(program, forms.team)
        notes = [*forms.notes(cut)] or ["It runs as plain launches, because there is no loop."]
        syncs = forms.syncs(cut, planning.iteration(program))
        plan = planning.plan(program, self._backend, driver.code.source, "", syncs=syncs)
        return replace(plan, notes=tuple(notes), model=self._modelled)

    def _modelled(self) -> Sequence[Modelled]:
        from codegen.backends.cuda import model

        return model.estimates(self._driver)

    def profile(self, arguments: Sequence[Any]) -> dict[str, tuple[int, float]]:
        """Times plain launches, whatever form a call takes."""
        device = self._device
        with device.activate():
            if self._host:
                return self._host.profile(self._downloaded(arguments))
            self._earn_trust()
            driver = self._driver_for(replace(self._forms, forced="launches"))
            frame = self._frame(driver, arguments, driver.new_states())
            run = TimedRun(driver, frame.states, frame.cells, frame.scratch)
            run.queue(driver.steps)
            self._collect(frame, run.read())
        return dict.fromkeys(self.program.passes.values(), (0, 0.0)) | run.totals
