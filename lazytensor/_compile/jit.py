"""`lt.jit`: traces a Python function once for each signature, and calls the compiled result."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from codegen.backends import registry
from codegen.graph.node import Type
from lazytensor._compile import statistics
from lazytensor._compile.explain import Explanation, Profile
from lazytensor._compile.guard import Guard
from lazytensor._compile.traced import Traced
from lazytensor._language import arrays, nests, scope
from lazytensor._language.errors import locate_if_ours, public
from lazytensor._language.promotion import as_tensor
from lazytensor._language.tensor import Tensor

MAX_SPECIALISATIONS = 256  # of one function; the oldest is dropped

Selection = int | str | Sequence[int | str]


@dataclass
class _Specialisation:
    traced: Traced
    results: nests.Structure
    donated: frozenset[int]
    captures: list[Any]  # the function, and those among its static arguments
    guard: Guard


class _HoldsTensors(Exception):
    """The call is part of a larger graph."""


class Jitted:
    """A function compiled by `lt.jit`."""

    def __init__(
        self,
        fn: Callable[..., Any],
        backend: str | None,
        static: Selection,
        donate: Selection,
        fastmath: bool,
    ) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._fn, self._backend, self._fastmath = fn, backend, fastmath
        self._name = getattr(fn, "__name__", type(fn).__name__)
        self._parameters = _parameters(fn)
        static = [static] if isinstance(static, int | str) else list(static)
        attributes = [name for name in static if str(name).startswith("self.")]
        self._static_attributes = frozenset(str(name).removeprefix("self.") for name in attributes)
        self._static = self._select([name for name in static if name not in attributes], "static")
        self._donate = self._select([donate] if isinstance(donate, int | str) else donate, "donate")
        if self._static & self._donate:
            raise ValueError("An argument cannot be both static and donated.")
        self._specialisations: dict[Any, _Specialisation] = {}
        self._tracing = threading.RLock()
        self._owner: Any = None  # `self` of a bound method
        if inspect.ismethod(fn) and not isinstance(fn.__self__, type):
            self._fn, self._owner = fn.__func__, fn.__self__

    def _select(self, chosen: Sequence[int | str], option: str) -> frozenset[int | str]:
        """Each chosen parameter under its position and its name, as a call may use either."""
        kinds = {p.kind for p in self._parameters}
        positional = [p.name for p in self._parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        selected: set[int | str] = set()
        for each in chosen:
            if type(each) is int and -len(positional) <= each < len(positional):
                each = positional[each]
            if each in positional:
                selected.add(positional.index(str(each)))
            is_open = (
                inspect.Parameter.VAR_POSITIONAL
                if type(each) is int
                else inspect.Parameter.VAR_KEYWORD
            )
            if is_open not in kinds and each not in [p.name for p in self._parameters]:
                raise ValueError(
                    f"{option}= names {each!r}, which is no parameter of {self._name}."
                )
            selected.add(each)
        return frozenset(selected)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else _Bound(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            if scope.current() is not None:
                return self._inline(args, kwargs)
            try:
                entry, values, place = self._specialise(args, kwargs)
            except _HoldsTensors:
                return self._inline(args, kwargs)
            if entry.donated:
                _check_donation(entry, values)
            results = entry.traced.run(values, place)
            if place or (results and type(results[0]) is not np.ndarray):
                results = [arrays.moved(result, place) for result in results]
            return nests.unflatten(entry.results, iter(results))
        except Exception as error:
            locate_if_ours(error)
            raise

    @public
    def explain(self, *args: Any, **kwargs: Any) -> Explanation:
        """The plan for these arguments, without running it."""
        entry, _, place = self._concrete(args, kwargs)
        return Explanation(entry.traced.executable(place)[0].plan())

    @public
    def profile(self, *args: Any, **kwargs: Any) -> Profile:
        """Runs the function, and gives each kernel's time and achieved bandwidth."""
        entry, values, place = self._concrete(args, kwargs)
        values = [x.copy() if k in entry.donated else x for k, x in enumerate(values)]
        return Profile.measure(entry.traced, values, place)

    def _concrete(
        self, args: Any, kwargs: Any
    ) -> tuple[_Specialisation, list[Any], arrays.Place | None]:
        try:
            return self._specialise(args, kwargs)
        except _HoldsTensors:
            raise TypeError("This needs arrays as arguments, not tensors.") from None

    def _flatten(self, args: Any, kwargs: Any, leaves: list[Any]) -> nests.Structure:
        """The structure of (args, kwargs), with a bound method's `self` in front."""
        if self._static:
            static = self._static
            args = [nests.Static(_plain(x)) if k in static else x for k, x in enumerate(args)]
            kwargs = {k: nests.Static(x) if k in static else x for k, x in kwargs.items()}
        if self._owner is not None:
            args = [nests.Attributes(self._owner, self._static_attributes), *args]
        return nests.flatten((tuple(args), kwargs), leaves)

    def _inline(self, args: Any, kwargs: Any) -> Any:
        def own(value: Any) -> Any:
            return as_tensor(value)._detached() if arrays.is_array(value) else value

        leaves: list[Any] = []
        args, kwargs = nests.unflatten(self._flatten(args, kwargs, leaves), map(own, leaves))
        return nests.map_leaves(lambda x: as_tensor(x)._detached(), self._fn(*args, **kwargs))

    def _specialise(
        self, args: Any, kwargs: Any
    ) -> tuple[_Specialisation, list[Any], arrays.Place | None]:
        values: list[Any] = []
        structure = self._flatten(args, kwargs, values)
        kinds: list[Any] = []
        on_host = True
        for k, value in enumerate(values):
            kind = type(value)
            if kind is np.ndarray and value.flags.carray and value.dtype in arrays.DTYPES:
                kinds.append((value.shape, value.dtype, False))
            elif kind is float or kind is complex or (kind is int and -(2**63) <= value < 2**63):
                kinds.append(kind)
                values[k] = np.asarray(value)
            else:
                values[k], kind = self._convert(value, structure, k)
                kinds.append(kind)
                on_host &= type(values[k]) is np.ndarray
        key = structure, *kinds
        entry = self._specialisations.get(key)
        if entry is None or not entry.guard.holds():
            with self._tracing:
                entry = self._specialisations.get(key)
                if entry is None or not entry.guard.holds():
                    entry = self._trace(key, structure, kinds)
        place = None if on_host and not entry.traced.sources else entry.traced.place(values)
        return entry, values, place

    def _convert(self, value: Any, structure: nests.Structure, leaf: int) -> tuple[Any, Any]:
        """An unusual argument as a dense array, and its part of the signature."""
        if isinstance(value, Tensor):
            raise _HoldsTensors
        try:
            if isinstance(value, np.generic):
                array = np.asarray(value, arrays.check_dtype(value.dtype))
                return array, array.dtype
            for kind, dtype in arrays.WEAK_DTYPES.items():
                if isinstance(value, kind):
                    return np.asarray(value, dtype), kind
            if not arrays.is_array(value):
                raise TypeError(
                    f"A {type(value).__name__} is not an array, a number or a nest of them.\n"
                    "If it is a setting, name it in lt.jit(..., static=...)."
                )
            array, transposed = arrays.dense(value)
        except (TypeError, OverflowError) as error:
            path = [path for _, path in self._leaf_paths(structure)][leaf]
            raise type(error)(f"In the argument `{path}` of {self._name}: {error}") from None
        return array, (array.shape, array.dtype, transposed)

    def _leaf_paths(self, structure: Any) -> Iterator[tuple[int | str, str]]:
        """For each leaf: its argument's position or keyword, and its path."""
        (_, _, positional), (_, keywords, named) = structure[2]
        names = [p.name for p in self._parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        for k, part in enumerate(positional, -(self._owner is not None)):
            name = "self" if k < 0 else names[k] if k < len(names) else f"args[{k}]"
            yield from ((k, path) for path in nests.leaf_paths(part, name))
        for name, part in zip(keywords, named, strict=True):
            yield from ((name, path) for path in nests.leaf_paths(part, name))

    def _trace(self, key: Any, structure: nests.Structure, kinds: list[Any]) -> _Specialisation:
        valid = {k: entry for k, entry in self._specialisations.items() if entry.guard.holds()}
        with scope.tracing() as trace:
            inputs = [_argument(trace, kind) for kind in kinds]
            args, kwargs = nests.unflatten(structure, (tensor for _, tensor in inputs))
            leaves: list[Any] = []
            results = nests.flatten(self._fn(*args, **kwargs), leaves)
            outputs = [as_tensor(leaf)._node for leaf in leaves]
        statistics.count_trace()
        owners = [owner for owner, _ in self._leaf_paths(structure)]
        donated = frozenset(k for k, owner in enumerate(owners) if owner in self._donate)
        traced = Traced(
            [node for node, _ in inputs],
            outputs,
            backend=self._backend,
            fastmath=self._fastmath,
            donated=donated,
        )
        captures = [self._fn, *(each.value for _, each in nests.walk(structure) if each)]
        # What tracing itself rebound, such as a counter, is no reason to trace again.
        for other in valid.values():
            other.guard = Guard(other.captures)
        valid[key] = entry = _Specialisation(traced, results, donated, captures, Guard(captures))
        self._specialisations = dict(list(valid.items())[-MAX_SPECIALISATIONS:])
        return entry

    def __repr__(self) -> str:
        return f"<lazytensor.jit of {self._name}>"


class _Bound:
    """A jitted method of one instance, whose attributes count as arguments."""

    def __init__(self, method: Jitted, instance: Any) -> None:
        self._method = method
        self._self = nests.Attributes(instance, method._static_attributes)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._method(self._self, *args, **kwargs)

    def explain(self, *args: Any, **kwargs: Any) -> Explanation:
        return self._method.explain(self._self, *args, **kwargs)

    def profile(self, *args: Any, **kwargs: Any) -> Profile:
        return self._method.profile(self._self, *args, **kwargs)


def _plain(value: Any) -> Any:
    return value.owner if type(value) is nests.Attributes else value


def _parameters(fn: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(fn).parameters.values())
    except ValueError:  # many built-in functions have no signature
        return list(inspect.signature(lambda *args, **kwargs: None).parameters.values())


def _argument(trace: scope.Scope, kind: Any) -> tuple[Any, Tensor]:
    """A placeholder for one entry of a signature, and the tensor that the function sees."""
    if isinstance(kind, tuple):
        shape, dtype, transposed = kind
        node = trace.argument(Type(shape, dtype))
        return node, Tensor(arrays.oriented(node, transposed), is_array=True)
    node = trace.argument(Type((), np.dtype(kind)))
    return node, Tensor(node, weak=isinstance(kind, type))


def _check_donation(entry: _Specialisation, values: list[Any]) -> None:
    others = [*values, *(data.array for data in entry.traced.sources)]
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
    return Jitted(fn, backend, static, donate, bool(fastmath))
