"""`lt.jit`: traces a Python function once for each signature, and calls the compiled result."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from codegen import threads
from codegen.backends import registry
from codegen.graph.node import Node
from codegen.graph.origin import is_library
from lazytensor._capture import guards, pure
from lazytensor._capture.pins import Pins
from lazytensor._compile import advice, pickling
from lazytensor._compile.explain import Bound, Explanation, Profile
from lazytensor._compile.signature import (
    HoldsTensors,
    Key,
    Selection,
    Signature,
)
from lazytensor._compile.traced import Traced
from lazytensor._language import arrays, nests, scope
from lazytensor._language.control import like
from lazytensor._language.errors import locate_if_ours, public
from lazytensor._language.promotion import as_tensor
from lazytensor._language.tensor import Tensor

MAX_SPECIALISATIONS = 256  # of one function; the oldest is dropped


@dataclass
class _Specialisation:
    traced: Traced
    results: nests.Structure
    donated: frozenset[int]
    written: list[int]  # the arguments that it writes to, and returns
    guards: guards.Guards


class Jitted:
    """A function compiled by `lt.jit`."""

    def __init__(
        self,
        fn: Callable[..., Any],
        backend: str | None,
        static: Selection,
        donate: Selection,
        options: dict[str, Any],
    ) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._signature = Signature(fn, static, donate)
        self._backend, self._options = backend, options
        self._definition = fn, backend, static, donate, options
        self._retraces = advice.Retraces(self._signature)
        self._specialisations: dict[Key, _Specialisation] = {}
        self._tracing = threads.Lock()

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """The attributes of a method's instance count as arguments."""
        if instance is None:
            return self
        return Bound(self, nests.Attributes(instance, self._signature.static_attributes))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            if scope.current() is not None:
                return self._inline(args, kwargs)
            try:
                entry, values, place = self._specialise(args, kwargs)
            except HoldsTensors:
                return self._inline(args, kwargs)
            if entry.donated or entry.written:
                given: list[Any] = []
                self._signature.flatten(args, kwargs, given)
                _check_donation(entry, values, given)
                _check_aliases(entry, given)
            return nests.unflatten(entry.results, iter(entry.traced(values, place)))
        except Exception as error:
            locate_if_ours(error)
            raise

    @public
    def explain(self, *args: Any, **kwargs: Any) -> Explanation:
        """The plan for these arguments, without running it."""
        entry, _, place = self._concrete(args, kwargs)
        return Explanation(entry.traced.plan(place))

    @public
    def profile(self, *args: Any, **kwargs: Any) -> Profile:
        """Runs the function, and gives each kernel's time and achieved bandwidth."""
        entry, values, place = self._concrete(args, kwargs)
        values = [x.copy() if k in entry.donated else x for k, x in enumerate(values)]
        return Profile._measure(entry.traced, values, place)

    def _concrete(
        self, args: Any, kwargs: Any
    ) -> tuple[_Specialisation, list[Any], arrays.Place | None]:
        try:
            return self._specialise(args, kwargs)
        except HoldsTensors:
            raise TypeError("This needs arrays as arguments, not tensors.") from None

    def _inline(self, args: Any, kwargs: Any) -> Any:
        def own(value: Any) -> Any:
            return as_tensor(value)._detached() if arrays.is_array(value) else value

        leaves: list[Any] = []
        structure = self._signature.flatten(args, kwargs, leaves)
        with contextlib.nullcontext() if scope.current() else scope.tracing() as trace:
            args, kwargs = nests.unflatten(structure, map(own, leaves))
            results = pure.call(self._signature.function, *args, **kwargs)
            results = nests.map_leaves(lambda x: as_tensor(x)._detached(), results)
        if trace:  # there is no trace around it, so its effects happen with its results
            return nests.map_leaves(
                lambda x: like(scope.tied(trace.effects, [x._value])[0], x), results
            )
        return results

    def _specialise(
        self, args: Any, kwargs: Any
    ) -> tuple[_Specialisation, list[Any], arrays.Place | None]:
        key, values, on_host = self._signature.bind(args, kwargs)
        entry = self._specialisations.get(key)
        if entry is None or entry.guards.slots() is None:
            with self._tracing:
                entry = self._specialisations.get(key)
                if entry is None or entry.guards.slots() is None:
                    self._retraces.note(key, entry.guards.changed()[1] if entry else None)
                    entry = self._trace(key)
        place = None if on_host and not entry.traced.sources else entry.traced.place(values)
        return entry, values, place

    def _trace(self, key: Key) -> _Specialisation:
        function, (structure, *kinds) = self._signature.function, key
        statics = [each.value for _, each in nests.walk(structure) if each]
        recording, donated = guards.Guards(statics), self._signature.donated(structure)
        results: Any = None
        written: list[int] = []

        def build(inputs: list[Tensor]) -> list[Node]:
            nonlocal results
            args, kwargs = nests.unflatten(structure, iter(inputs))
            leaves: list[Any] = []
            routes, given = list(nests.routes(structure)), [x._value for x in inputs]
            before = _held((args, kwargs), routes, inputs)
            results = nests.flatten(pure.call(function, *args, **kwargs), leaves)
            outputs = [as_tensor(leaf)._node for leaf in leaves]
            if not is_library(getattr(getattr(function, "__code__", None), "co_filename", "")):
                written.extend(
                    k for k, x in enumerate(inputs) if x._value is not given[k] and k not in donated
                )
            after = _held((args, kwargs), routes, before)
            places = zip(self._signature.paths(structure), before, after, strict=True)
            assigned = {path: now for path, old, now in places if now is not old}
            self._check_effects([inputs[k] for k in written], assigned, leaves, outputs)
            return outputs

        token = guards.recording.set(recording)
        try:
            traced = Traced.of(
                kinds, build, backend=self._backend, donated=donated, **self._options
            )
        finally:
            guards.recording.reset(token)
        Pins([function, *statics, *nests.classes(structure)], recording.entered).record(recording)
        entry = _Specialisation(traced, results, donated, written, recording)
        others = [item for item in self._specialisations.items() if item[0] != key]
        self._specialisations = dict([*others, (key, entry)][-MAX_SPECIALISATIONS:])
        return entry

    def _check_effects(
        self,
        written: list[Tensor],
        assigned: dict[str, Any],
        results: list[Any],
        outputs: list[Node],
    ) -> None:
        """Refuses a function whose changes to its arguments would be lost."""
        cure = (
            "Arguments and `self` never change under lt.jit: return the new value, write to a "
            ".copy(), or use lt.compile."
        )
        returned = set(map(id, results))
        for path, value in assigned.items():
            if id(value) not in returned:
                raise ValueError(
                    f"{self._signature.name} assigns to `{path}` but does not "
                    f"return it, so the value would be lost.\n{cure}"
                )
        if any(x._value not in outputs for x in written):
            raise ValueError(
                f"{self._signature.name} writes to an argument but does not return it, so the "
                f"write would be lost.\n{cure}"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self._named, *self._definition[1:])

    @threads.lazy
    def _named(self) -> Callable[..., Any]:
        return pickling.named_through(self, "_named", self._definition[0])

    def __repr__(self) -> str:
        return f"<lazytensor.jit of {self._signature.name}>"


def _restored(fn: Callable[..., Any], *options: Any) -> Jitted:
    """The decorated function itself if it could be imported, since it keeps its programs."""
    owner = pickling.owner_of(fn, "_named")
    return owner if isinstance(owner, Jitted) else Jitted(fn, *options)


def _held(nest: Any, routes: list[Any], earlier: list[Any]) -> list[Any]:
    """What stands where each leaf stood, or the `earlier` value if that place is gone."""

    def at(route: Any, old: Any) -> Any:
        with contextlib.suppress(LookupError, AttributeError, TypeError):
            return functools.reduce(lambda holder, step: step(holder), route, nest)
        return old

    return list(map(at, routes, earlier))


def _check_aliases(entry: _Specialisation, given: list[Any]) -> None:
    others = [
        x
        for x in (*given, *(data.array for data in entry.traced.sources))
        if isinstance(x, np.ndarray)
    ]
    for target in (given[k] for k in entry.written if isinstance(given[k], np.ndarray)):
        if sum(arrays.overlap(target, other) for other in others) > 1:
            raise ValueError(
                "The function writes to an argument that overlaps another, which would not see it."
                "\nPass a .copy(), or use lt.compile."
            )


def _check_donation(entry: _Specialisation, values: list[Any], given: list[Any]) -> None:
    # A strided argument is read through a copy, but it must not change either.
    others = [x if isinstance(x, np.ndarray) else v for x, v in zip(given, values, strict=True)]
    others += [data.array for data in entry.traced.sources]
    for k in entry.donated:
        if isinstance(values[k], np.ndarray) and not values[k].flags.writeable:
            values[k] = values[k].copy()
        elif any(j != k and arrays.overlap(values[k], other) for j, other in enumerate(others)):
            raise ValueError(
                "A donated array overlaps another argument.\nPass a copy, or do not donate it."
            )


@overload
def jit(
    fn: Callable[..., Any],
    *,
    backend: str | None = None,
    static: Selection = (),
    donate: Selection = (),
    fastmath: bool = False,
) -> Jitted: ...
@overload
def jit(
    *,
    backend: str | None = None,
    static: Selection = (),
    donate: Selection = (),
    fastmath: bool = False,
) -> Callable[[Callable[..., Any]], Jitted]: ...
@public
def jit(
    fn: Callable[..., Any] | None = None,
    *,
    backend: str | None = None,
    static: Selection = (),
    donate: Selection = (),
    fastmath: bool = False,
) -> Any:
    """Compiles `fn` once for each combination of shapes, dtypes and layouts. Also a decorator.

    Args:
        backend: "cpu", "cuda", "cuda-sim" or "numpy". By default, `LAZYTENSOR_BACKEND` decides,
            and then where the data is.
        static: Names or positions of arguments whose values are part of the program. On a method,
            "self.name" names an attribute.
        donate: Names or positions of arguments whose memory may be overwritten.
        fastmath: Allows fused multiply-add and reciprocals, which change the last bits.
    """
    if backend is not None:
        registry.check_name(backend)
    if fn is None:
        return lambda fn: jit(fn, backend=backend, static=static, donate=donate, fastmath=fastmath)
    if not callable(fn):
        raise TypeError(f"lt.jit takes a function, not a {type(fn).__name__}.")
    return Jitted(fn, backend, static, donate, {"fastmath": bool(fastmath)})
