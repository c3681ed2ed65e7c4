"""`lt.function`: compiles a graph of placeholders and shared values, as Theano does."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from codegen import threads
from codegen.backends import registry
from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import Node, rewrite
from lazytensor._compile.explain import Explanation, Profile
from lazytensor._compile.residency import Shared, check_shareable, conformed
from lazytensor._compile.signature import Kind, converted
from lazytensor._compile.traced import Traced
from lazytensor._language import arrays, nests, promotion
from lazytensor._language.errors import public
from lazytensor._language.sources import Named
from lazytensor._language.tensor import Tensor

Updates = Mapping[Any, Any] | Iterable[tuple[Any, Any]]


class Function:
    """A graph compiled by `lt.function`."""

    def __init__(
        self, inputs: Sequence[Any], outputs: Any, updates: Updates, backend: str | None
    ) -> None:
        self._inputs = [_placeholder(each) for each in inputs]
        self._names = [_named(node).name for node in self._inputs]
        if len(set(self._inputs)) < len(self._inputs):
            raise ValueError("A placeholder appears twice among the inputs.")
        leaves: list[Any] = []
        self._structure = nests.flatten(outputs, leaves)
        pairs = list(updates.items() if isinstance(updates, Mapping) else updates)
        self._outputs = [*map(promotion.as_node, leaves), *(_update(*pair) for pair in pairs)]
        self._updated: list[Shared] = [target for target, _ in pairs]
        if len({id(target) for target in self._updated}) < len(pairs):
            raise ValueError("A shared value is updated twice.")
        self._backend = backend
        # Without it, two calls could both start from the same state.
        self._lock = threads.Lock() if pairs else contextlib.nullcontext()
        self._programs: dict[tuple[Kind, ...], Traced] = {}
        self._plain = tuple((*node.type, False) for node in self._inputs)
        self._traced(self._plain)  # finds unbound placeholders now

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_programs": {}}

    def _traced(self, kinds: tuple[Kind, ...]) -> Traced:
        def build(given: list[Tensor]) -> Sequence[Node]:
            return rewrite(
                self._outputs, known={x: t._node for x, t in zip(self._inputs, given, strict=True)}
            )

        if kinds not in self._programs:
            self._programs[kinds] = Traced.of(kinds, build, backend=self._backend)
        return self._programs[kinds]

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Traced, list[Any]]:
        wanted = self._names[len(args) :]
        for name in kwargs:
            if wanted.count(name) != 1:
                raise TypeError(
                    f"Unexpected keyword argument {name!r}: the inputs are {self._names}."
                )
        if len(args) + len(kwargs) != len(self._names):
            given = len(args) + len(kwargs)
            raise TypeError(f"The function takes the inputs {self._names}, but {given} were given.")
        values, kinds = [], []
        given_values = [*args, *(kwargs[name] for name in wanted)]
        for value, name, node in zip(given_values, self._names, self._inputs, strict=True):
            kind: Kind = (*node.type, False)
            is_plain = type(value) is np.ndarray and value.flags.carray
            if not is_plain or (value.shape, value.dtype) != node.type:
                if isinstance(value, Tensor):
                    raise TypeError(f"The input {name!r} must be an array.\nlt.jit takes tensors.")
                _named(node).check(value, f"the input {name!r}")
                value, kind = converted(conformed(value, node.type, f"The input {name!r}"))
            values.append(value)
            kinds.append(kind)
        return self._traced(tuple(kinds)), values

    @public
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        traced, values = self._bind(args, kwargs)
        with self._lock:
            place = traced.place(values)
            results = traced.run(values, place)
            count = len(results) - len(self._updated)
            places = [place] * count + [target._place for target in self._updated]
            results = list(map(arrays.moved, results, places))
            for value in results[count:]:
                check_shareable(value)
            for target, value in zip(self._updated, results[count:], strict=True):
                target._state.array = value
        return nests.unflatten(self._structure, iter(results))

    @public
    def explain(self, *args: Any, **kwargs: Any) -> Explanation:
        """The plan, without running it. The arguments may be left out."""
        if args or kwargs:
            traced, values = self._bind(args, kwargs)
        else:
            traced, values = self._traced(self._plain), []
        return Explanation(traced.plan(traced.place(values)))

    @public
    def profile(self, *args: Any, **kwargs: Any) -> Profile:
        """Runs the function without its updates, and gives each kernel's time and bandwidth."""
        traced, values = self._bind(args, kwargs)
        return Profile._measure(traced, values, traced.place(values))


def _named(placeholder: Node) -> Named:
    source = ops.source_of(placeholder)
    assert isinstance(source, Named)
    return source


def _placeholder(value: Any) -> Node:
    is_own = isinstance(value, Tensor) and (value._writes or value._first is value._value)
    first: Node | None = value._first if is_own else None
    if first is None or not isinstance(ops.source_of(first), Named):
        raise TypeError(
            f"The inputs of lt.function are placeholders from lt.tensor, not {value!r}.\n"
            "Shared values and data need not be listed."
        )
    return first


def _update(target: Any, value: Any) -> Node:
    if not isinstance(target, Shared):
        raise TypeError(f"Only values from lt.shared can be updated, not {target!r}.")
    new = promotion.as_tensor(value)
    if new._weak and promotion.common_dtype(new, target) == target.dtype:
        return prim.broadcast(
            promotion.convert(promotion.as_operand(new), target.dtype), target.shape
        )
    if new._value.type != target._value.type:
        raise (TypeError if new.shape == target.shape else ValueError)(
            f"A shared value of {target._value.type} cannot be updated with {new._value.type}, "
            f"from {new._value.origin.short}.\nAn update keeps the shape and the dtype."
        )
    return new._node


@public
def function(
    inputs: Sequence[Any],
    outputs: Any,
    updates: Updates | None = None,
    *,
    backend: str | None = None,
) -> Function:
    """Compiles the computation of `outputs`, a nest of tensors, from the placeholders `inputs`.

    `updates` maps shared values to their next values. They are all computed from the old ones,
    and stored only if the call succeeds.
    """
    if backend is not None:
        registry.check_name(backend)
    if not isinstance(inputs, list | tuple):
        raise TypeError("lt.function takes a list of placeholders, even if there is only one.")
    return Function(inputs, outputs, updates or {}, backend)
