"""One specialisation of a function under `lt.compile`: its guards, its program and its effects."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from codegen.errors import BackendUnavailableError, CompilerError
from codegen.graph import primitives as prim
from codegen.graph.node import rewrite, toposort
from codegen.graph.sharding.listing import explicit_messages
from codegen.options import named_backend
from lazytensor._capture import effects, guards, logs, streams, worth
from lazytensor._capture.guards import Guards
from lazytensor._capture.interpreter import Interpreter
from lazytensor._capture.rebuild import Call, Rebuilder
from lazytensor._capture.signals import Restart, Unsupported, pass_on_interruption
from lazytensor._compile import interrupts, statistics, writes
from lazytensor._compile.signature import converted
from lazytensor._compile.traced import Traced
from lazytensor._language import arrays, scope
from lazytensor._language.arrays import Place

_SILENT = {"ignore", "warn"}
_NOTHING = contextlib.nullcontext()
_NOT_THE_PROGRAMS = BackendUnavailableError, CompilerError, MemoryError


@dataclass(eq=False)
class Failed(Exception):
    """A program could not finish. It has changed nothing, but may have printed."""

    error: Exception
    printed: int = 0


@dataclass(eq=False)
class Obstacle(Exception):
    """Interpreting failed, and will again while the guards hold."""

    error: Exception
    guards: Guards


def capture(
    function: types.FunctionType,
    args: Any,
    kwargs: Any,
    package: str,
    fixed: set[Hashable],
    loose: Mapping[Hashable, str],
    seeks_speed: bool,
    **settings: Any,
) -> Captured:
    """`fixed` has the numbers that are known to decide shapes, and receives any more that do.

    That is an obstacle for those in `loose`, which has their names.
    """
    token = guards.recording.set(None)
    try:
        while True:
            with scope.tracing() as trace:
                trace.keeps_checks = True
                run = Interpreter(package, is_pure=False, fixed=fixed)
                run.seeks_speed = seeks_speed
                try:
                    with run.running():
                        run.world.enter(function, guards.FUNCTION)
                        result = run.enter(function, *run.world.arguments(args, kwargs))
                        return Captured(run, result, settings)
                except Restart as restart:
                    if names := [loose[path] for path in restart.paths if path in loose]:
                        raise Obstacle(_unsettled(restart, min(names)), run.world.guards) from None
                    fixed |= restart.paths
                except Exception as error:
                    pass_on_interruption(error)
                    raise Obstacle(error, run.world.guards) from None
    finally:
        guards.recording.reset(token)


def _unsettled(restart: Restart, name: str) -> Exception:
    error = Unsupported(f"`{name}` keeps changing, and each value would need its own program")
    vars(error).update(vars(restart))  # which has the statement to blame
    return error.with_traceback(restart.__traceback__)


class Captured:
    def __init__(self, run: Interpreter, result: Any, settings: Mapping[str, Any]) -> None:
        world, trace = run.world, scope.current()
        assert trace
        world.check_places(on_device=run.uses_cupy)
        world.check_namespaces()
        places = [x for x in (arrays.place_of(each.given) for each in world.inputs.values()) if x]
        named = places[0][0] if places else settings["backend"] or named_backend()
        self._device = "cuda-sim" if named == "cuda-sim" else "cuda"
        self._is_on_host = not places and not run.uses_cupy
        has_views = self._is_on_host or named != "cuda-sim"
        builder = Rebuilder(run, is_final=True, has_views=has_views, has_layouts=self._is_on_host)
        self._result = builder.of(result)
        self._stores = [(store, builder.of(store.value)) for store in world.stores()]
        logs.check_leaving(run, builder.values)
        builder.check_copies()
        changed = [x for x in world.inputs.values() if x.tensor._value is not x.first]
        self._writes = [(x.slot, builder.output(x.tensor._node)) for x in changed]
        # The compiler learns from these what the guards have made sure of.
        bounded = {x: prim.clamp(x, *span) for x, span in world.bounds.items()}
        outputs = list(rewrite([*builder.nodes, *trace.effects], known=bounded))
        order = toposort(outputs)
        used = [world.inputs[node] for node in order if node in world.inputs]
        self._operands = [(x.slot, _is_ready(x.given)) for x in used]
        self._arrays = [x.slot for x in world.inputs.values() if not x.tensor._scalar]
        self._watched = [*self._arrays, *world.originals]
        self._streams = {slot: stream for slot, (stream, _) in run.streams.items()}
        self.guards = world.guards
        self.gain = worth.gain(
            order, len(self.guards.steps), len(used) + len(builder.nodes), len(run.streams)
        )
        self.has_loops = any(x.op == "loop" for x in order)
        self.traced = Traced([x.node for x in used], outputs, **settings)
        self._has_effects = self.traced.graph.contains("effect")
        self._has_several_stores = len([*self._writes, *self._stores, *self._streams]) > 1
        statistics.count_trace()

    def bind(self, slots: Sequence[Any]) -> tuple[list[Any], Place | None]:
        values = [
            np.asarray(slots[k]) if is_ready else converted(slots[k])[0]
            for k, is_ready in self._operands
        ]
        if self._is_on_host:
            return values, None
        place = self.traced.place([slots[k] for k in self._arrays])
        return values, place or arrays.current_place(self._device)

    def _check_writes(self, slots: Sequence[Any]) -> None:
        for written, _ in self._writes:
            target = slots[written]
            if not getattr(getattr(target, "flags", None), "writeable", True):
                raise Failed(ValueError("An array that it writes to is read-only."))
            if arrays.may_repeat_elements(target):
                raise Failed(ValueError("An array that it writes to overlaps itself."))
            if any(k != written and arrays.overlap(target, slots[k]) for k in self._watched):
                raise Failed(ValueError("An array that it writes to overlaps another."))

    @contextlib.contextmanager
    def _running(self, call: Call, is_kept: bool = True) -> Iterator[None]:
        token = effects.current_call.set(call)
        try:
            with streams.drawing(self._streams, call.slots, is_kept):
                yield
        finally:
            effects.current_call.reset(token)

    def rehearsing(self, slots: Sequence[Any]) -> contextlib.AbstractContextManager[None]:
        return self._running(Call(slots), is_kept=False)

    def __call__(self, slots: Sequence[Any]) -> Any:
        self._check_writes(slots)
        if not _SILENT.issuperset(np.geterr().values()):
            raise Failed(ValueError("NumPy is set to act on floating-point errors."))
        shared = (k for k, _ in self._writes if writes.has_other_writers(slots[k]))
        before = {k: slots[k].copy("A") for k in shared}  # which `arrays.dense` orients alike
        given = [before.get(k, each) for k, each in enumerate(slots)] if before else slots
        call, (values, place) = Call(slots), self.bind(given)
        self.traced.executable(place)
        with interrupts.Deferral() as deferral:
            try:
                with self._running(call) if self._has_effects else _NOTHING:
                    call.arrays = self.traced(values, place)
                    if self._has_several_stores:
                        deferral.begin()
            except Exception as error:
                raise self._failure(error, call.printed) from None
            for k, make in self._writes:
                writes.store(slots[k], make(call), before.get(k))
            for store, make in self._stores:
                writes.assign(store, slots, make(call))
        return self._result(call)

    def _failure(self, error: Exception, printed: int) -> Exception:
        """`Failed`, if it is for Python to run the call again."""
        pass_on_interruption(error)
        if isinstance(error, _NOT_THE_PROGRAMS):
            return error
        if explicit_messages(self.traced.graph):
            return RuntimeError(
                f"{error}\nPython cannot run this call again, as it would repeat its messages."
                "\nTo catch the error, send them outside the compiled function."
            )
        return Failed(error, printed)


def _is_ready(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.flags.carray and value.dtype in arrays.DTYPES
    return isinstance(value, int | float | complex | np.generic)
