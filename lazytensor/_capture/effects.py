"""Printing and random draws, which Python does at the same points when the program runs."""

from __future__ import annotations

import contextlib
import copy
import functools
import io
import itertools
import random
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.node import Type
from codegen.graph.routine import Routine
from lazytensor._capture import objects
from lazytensor._capture.forms import Later
from lazytensor._capture.rebuild import Call, Maker, Rebuilder
from lazytensor._capture.run import Run, leaves_of, mapped, model_of
from lazytensor._capture.signals import Refusal, Unsupported
from lazytensor._language import arrays, scope
from lazytensor._language.tensor import Tensor

current_call: ContextVar[Call] = ContextVar("call")

SHARED = random.random.__self__  # type: ignore[attr-defined]
SEEDING = np.random.default_rng, np.random.RandomState, random.Random
_NOT_DRAWS = {"shuffle", "spawn", "get_state", "set_state", "getstate", "setstate", "bytes"}


@dataclass(eq=False)
class _InPython(Routine):
    name = "python"
    stacks = False

    action: Callable[..., Any]
    arguments: Maker
    result: Type | None

    def run(self, xp: Any, *given: Any) -> Sequence[Any]:
        on_host = [x.copy() if xp is np else x.get() for x in given]
        args, kwargs = self.arguments(Call(current_call.get(Call()).slots, on_host))
        value = self.action(*args, **kwargs)
        if self.result is None:
            return []
        if Type(np.shape(value), np.asarray(value).dtype) != self.result:
            raise ValueError("The size or type of a random draw is known only at run time.")
        return [xp.asarray(value, self.result.dtype)]


def _in_python(
    run: Run, action: Callable[..., Any], args: Any, kwargs: Any, result: Type | None = None
) -> Any:
    run.touch(0)
    run.pauses += 1
    builder = Rebuilder(run, is_final=False)
    routine = _InPython(action, builder.of((tuple(args), dict(kwargs))), result)
    token, *values = prim.effect(
        routine, scope.last_token(), builder.nodes, [result] if result else []
    )
    return next(iter(scope.after([token], values)), None)


def later(function: Callable[..., Any], *args: Any) -> Later:
    """Of the values that the arguments have now."""
    return Later(function, mapped(lambda x: x._detached() if isinstance(x, Tensor) else x, args))


def _print(*args: Any, flush: bool = False, **options: Any) -> None:
    print(*args, **options, file=(text := io.StringIO()))
    sys.stdout.write(text.getvalue())
    current_call.get(Call()).printed += text.tell()
    if flush:
        sys.stdout.flush()


def printing(run: Run, *args: Any, file: Any = None, **options: Any) -> None:
    if file is not None:
        raise Unsupported("it prints to a file")
    _in_python(run, _print, args, options)


@dataclass(eq=False)
class Generator:
    """Stands for a generator that the function seeds, and which each call makes anew."""

    model: Any
    home: scope.Scope | None
    is_constant: bool  # a pure function draws from it while it is traced
    made: threading.local = field(default_factory=threading.local)

    def __getattr__(self, name: str) -> Any:
        if not callable(getattr(self.model, name)):
            raise Unsupported(f"a generator's `{name}` is read")
        return Draw(self, name)


@dataclass(frozen=True)
class Draw:
    generator: Any
    name: str


def seeding(run: Run, make: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    seeds = [x for x in leaves_of((args, kwargs)) if x is not None]
    if (
        make is np.random.default_rng
        and seeds
        and isinstance(
            seeds[0].model if isinstance(seeds[0], Generator) else seeds[0], np.random.Generator
        )
    ):
        return seeds[0]
    if any(isinstance(x, Generator) or objects.is_instance(run, x) for x in seeds):
        raise Unsupported("a generator is seeded by an object that has a state of its own")
    if run.is_pure and seeds:
        args, kwargs = run.static((tuple(args), dict(kwargs)))
        return Generator(make(*args, **kwargs), scope.current(), is_constant=True)
    generator = Generator(
        make(*mapped(model_of, tuple(args)), **mapped(model_of, dict(kwargs))), None, False
    )
    _in_python(run, lambda *a, **k: setattr(generator.made, "value", make(*a, **k)), args, kwargs)
    return generator


def state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return (
        generator.getstate()
        if isinstance(generator, random.Random)
        else generator.get_state(legacy=False)
    )


def restore(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        (generator.setstate if isinstance(generator, random.Random) else generator.set_state)(state)


def _stand_in(numbers: Iterator[int], is_share: bool, parameter: Any) -> Any:
    if not isinstance(parameter, Tensor):
        return parameter
    ones = model_of(parameter)
    if parameter._scalar:
        return ones + next(numbers)
    return ones / ones.shape[-1] if is_share and ones.dtype.kind == "f" else ones.copy()


def _sample(model: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A draw of the same type. Run-time parameters are ones, or else ascend and add up to one."""
    for numbers, is_share in (itertools.repeat(0), False), (itertools.count(), True):
        given, named = mapped(functools.partial(_stand_in, numbers, is_share), (args, kwargs))
        with contextlib.suppress(ValueError):
            return getattr(copy.deepcopy(model), name)(*given, **named)
    raise Unsupported(f"the type of what `{name}` draws cannot be foreseen")


def draw(run: Run, method: Draw, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    generator, name = method.generator, method.name
    is_own = isinstance(generator, Generator)
    if is_own and generator.is_constant:
        if generator.home is scope.current():
            return getattr(generator.model, name)(
                *run.static(tuple(args)), **run.static(dict(kwargs))
            )
        if not any(region.is_body for region in run.regions):
            raise Unsupported("a seeded generator draws in a branch or a loop")
        raise Refusal(
            "A loop or branch draws from a generator that the trace made.\nUse lt.random."
        )
    if name in _NOT_DRAWS or "out" in kwargs or (name == "seed" and run.is_pure):
        raise Unsupported(f"a generator's `{name}` cannot be compiled")

    def sized(x: Any) -> Any:
        is_integer = isinstance(x, Tensor) and x._scalar and x.dtype.kind in "iu"
        return (
            run.static(x)
            if is_integer and name != "seed" and run.numbers_behind([x._node])[1]
            else x
        )

    args, kwargs = mapped(sized, (tuple(args), dict(kwargs)))
    sample = _sample(model := generator.model if is_own else generator, name, args, kwargs)
    is_made = isinstance(sample, np.ndarray) and not isinstance(model, random.Random)
    if not (is_made or isinstance(sample, int | float | np.generic | None)):
        raise Unsupported(f"`{name}` draws a {type(sample).__name__}")
    slot = 0 if is_own else run.world.enter(generator)
    run.generators += [slot] * (not is_own and slot not in run.generators)
    is_fixed = run.is_pure

    def action(*args: Any, **kwargs: Any) -> Any:
        source = (
            generator.made.value
            if is_own
            else generator
            if is_fixed
            else current_call.get().slots[slot]
        )
        return getattr(source, name)(*args, **kwargs)

    result = (
        None
        if sample is None
        else Type(np.shape(sample), arrays.check_dtype(np.asarray(sample).dtype))
    )
    node = _in_python(run, action, args, kwargs, result)
    return node and Tensor(
        node, weak=type(sample) in arrays.WEAK_DTYPES, is_array=isinstance(sample, np.ndarray)
    )
