"""Draws from the generators of NumPy and Python, with the numbers that Python would get."""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from codegen.graph.node import INDEX, Node, Type
from lazytensor._capture import effects, objects, variates
from lazytensor._capture.run import Run, leaves_of, mapped, model_of
from lazytensor._capture.signals import Refusal, Unsupported
from lazytensor._capture.streams import Stream
from lazytensor._language import arrays, scope
from lazytensor._language.tensor import Tensor

SHARED = random.random.__self__  # type: ignore[attr-defined]
SEEDING = np.random.default_rng, np.random.RandomState, random.Random
_NOT_DRAWS = {"shuffle", "spawn", "get_state", "set_state", "getstate", "setstate", "bytes"}


@dataclass(eq=False)
class Generator:
    """Stands for a generator that the function seeds, and which each call makes anew."""

    model: Any
    home: scope.Scope | None
    is_constant: bool  # a pure function draws from it while it is traced
    stream: Stream = field(default_factory=lambda: Stream([]))
    handle: Tensor | None = None  # the stream's address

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

    def action(*args: Any, **kwargs: Any) -> int:
        return generator.stream.adopt(make(*args, **kwargs))

    generator.handle = Tensor(effects.in_python(run, action, args, kwargs, Type((), INDEX)))
    return generator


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
        raise Unsupported(f"a random generator's `{name}` cannot be compiled")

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
    result = None
    if sample is not None:
        result = Type(np.shape(sample), arrays.check_dtype(np.asarray(sample).dtype))
    node = _drawn(run, generator, name, (args, kwargs), result)
    return node and Tensor(
        node, weak=type(sample) in arrays.WEAK_DTYPES, is_array=isinstance(sample, np.ndarray)
    )


def _drawn(
    run: Run, generator: Any, name: str, given: tuple[Any, Any], result: Type | None
) -> Node | None:
    if isinstance(generator, Generator):
        kind, stream, handle = type(generator.model), generator.stream, generator.handle
    elif run.is_pure:  # which is never run again, so it can use the generator itself
        node: Node | None = effects.in_python(run, getattr(generator, name), *given, result)
        return node
    else:
        kind, slot = type(generator), run.world.enter(generator)
        if slot not in run.streams:
            stream = Stream([])
            run.streams[slot] = stream, run.world.read(slot, ("stream",), lambda _: stream.address)
        stream, handle = run.streams[slot]
    # Under a transform, members might draw at the same time.
    is_alone = not any(region.is_users or region.is_body for region in run.regions)
    home = None if handle is None else handle._home
    if is_alone and result and handle is not None and home and home.is_open:
        drawn = variates.native(run, kind, name, given, stream, handle, result)
        if drawn is not None:
            return drawn._node
    node = effects.in_python(run, functools.partial(stream.draw, name), *given, result)
    return node
