"""Turns what the interpreter holds back into Python's objects, from the arrays of a program."""

from __future__ import annotations

import functools
import itertools
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.node import Node
from lazytensor._capture import layouts, objects
from lazytensor._capture.forms import Either, Later, is_constant
from lazytensor._capture.logs import Log
from lazytensor._capture.run import Run
from lazytensor._capture.sequences import Range
from lazytensor._capture.signals import Unsupported
from lazytensor._capture.state import failure, require, root_of
from lazytensor._language import arrays, nests
from lazytensor._language.tensor import Tensor
from lazytensor._ops.ragged import Ragged, trimmed


@dataclass
class Call:
    """What one call of a compiled function has found and made."""

    slots: Sequence[Any] = ()
    arrays: Sequence[Any] = ()
    made: dict[Any, Any] = field(default_factory=dict)
    printed: int = 0  # characters


Maker = Callable[[Call], Any]


def _once(make: Maker) -> Maker:
    """Two references to one object stay so."""

    def shared(call: Call) -> Any:
        if shared not in call.made:
            call.made[shared] = make(call)
        return call.made[shared]

    return shared


def _on_host(array: Any) -> Any:
    return array if type(array) is np.ndarray else arrays.moved(array, None)


class Rebuilder:
    """If `is_final`, arrays from outside will have their last values, so stand for themselves."""

    def __init__(
        self, run: Run, is_final: bool, has_views: bool = True, has_layouts: bool = False
    ) -> None:
        self._run, self._is_final = run, is_final
        self._has_views, self._has_layouts = has_views, has_layouts
        self.nodes: list[Node] = []
        self._makers: dict[int, tuple[Any, Maker]] = {}
        self._copies: list[Tensor] = []  # views that NumPy cannot make again

    def output(self, node: Node) -> Maker:
        position = len(self.nodes)
        self.nodes.append(node)
        return lambda call: call.arrays[position]

    def _laid_out(self, value: Tensor) -> Maker:
        """The program writes it in the order in which NumPy would hold it, if that is known."""
        if not (self._has_layouts and value._layout) or layouts.is_by_rows(value):
            return self.output(value._node)
        order = value._layout.axes
        held, back = self.output(prim.transpose(value._node, order)), np.argsort(order).tolist()
        return _once(lambda call: held(call).transpose(back))

    @property
    def values(self) -> list[Any]:
        return [value for value, _ in self._makers.values()]

    def check_copies(self) -> None:
        """A view may leave as a copy only if nothing else leaves that could share its memory."""
        given = [x for x in self.values if isinstance(x, Tensor) and not x._scalar]
        for view, other in itertools.product(self._copies, given):
            if view is not other and self._run.link_between(view, other):
                raise Unsupported("a result is a view of another")

    def of(self, value: Any) -> Maker:
        if id(value) not in self._makers:
            self._makers[id(value)] = value, self._new(value)
        return self._makers[id(value)][1]

    def _new(self, value: Any) -> Maker:
        world, kind = self._run.world, type(value)
        is_changing = kind in (list, dict) or (isinstance(value, Tensor) and not value._scalar)
        if (
            world.is_outside(value)
            and (self._is_final or not is_changing)
            and not (self._run.is_pure and isinstance(value, Tensor))
        ):
            if not self._is_final and objects.is_instance(self._run, value):
                raise Unsupported(f"a {kind.__name__} is printed")
            slot = world.slots[id(value)]
            return (lambda _: value) if self._run.is_pure else lambda call: call.slots[slot]
        if isinstance(value, Tensor):
            return self._scalar(value) if value._scalar else self._array(value)
        if isinstance(value, Ragged):
            if self._is_final and self._has_views and id(value) in self._run.views:
                return self._view(value, is_shared=True)
            return _once(self.of(Later(trimmed, (value._values, *value._extents))))
        if kind is object and id(value) in self._run.views:
            return self._remade(value)
        if isinstance(value, Log):
            return _once(self.of(value.later()))
        if isinstance(value, Either):
            tag, options = self.of(value.tag), list(map(self.of, value.options))
            return lambda call: options[tag(call)](call)
        if isinstance(value, Later):
            args = self.of(tuple(value.args))
            return lambda call: value.function(*args(call))
        if is_constant(value) or kind is types.BuiltinFunctionType:
            return lambda _: value
        if kind is slice:
            return self.of(Later(slice, (value.start, value.stop, value.step)))
        if kind is Range:
            return _once(self.of(Later(range, value.bounds)))
        if kind is functools.partial and not vars(value):
            parts = self.of((value.func, value.args, dict(value.keywords)))
            return _once(lambda call: (lambda f, a, k: kind(f, *a, **k))(*parts(call)))
        if kind is types.MethodType:
            return self.of(Later(kind, (value.__func__, value.__self__)))
        if kind in (list, set) or isinstance(value, tuple):
            items = [self.of(item) for item in value]
            build: Any = (
                functools.partial(tuple.__new__, kind) if isinstance(value, tuple) else kind
            )
            return _once(lambda call: build([item(call) for item in items]))
        if kind is dict:
            pairs = self.of(list(value.items()))
            return _once(lambda call: dict(pairs(call)))
        return self._record(value)

    def _record(self, value: Any) -> Maker:
        kind: Any = type(value)
        if kind is types.SimpleNamespace or (
            self._run.is_users(kind) and not hasattr(kind, "__slots__")
        ):
            fields = self.of(dict(vars(value)))

            def build(call: Call) -> Any:
                instance = kind.__new__(kind)
                vars(instance).update(fields(call))
                return instance

            return _once(build)
        leaves: list[Any] = []
        structure = nests.flatten(value, leaves)
        if structure is None or structure[0] is nests.Static:
            raise Unsupported(f"a `{kind.__name__}` that compiled code has made cannot leave it")
        parts = self.of(leaves)
        return _once(lambda call: nests.unflatten(structure, iter(parts(call))))

    def _scalar(self, value: Tensor) -> Maker:
        array, stays = self.output(value._node), self._is_final
        if value._weak:
            return lambda call: _on_host(array(call)).item()
        return lambda call: (
            x if stays and arrays.place_of(x := array(call)) else _on_host(array(call))[()]
        )

    def _array(self, value: Tensor) -> Maker:
        run, root = self._run, root_of(value)
        if not self._is_final:
            return self.output(value._node)
        links = run.memory(root).links
        outside = {x.root: link for x, link in links.items() if run.world.is_outside(x.root)}
        if value is not root:
            return self._view(value, is_shared=bool(outside) or run.world.is_outside(root))
        # Of two results that may be one array, the later defers to the earlier.
        earlier = {x.root: link for x, link in links.items() if id(x.root) in self._makers}
        own, choices = self._laid_out(value), []
        for other, link in (outside | earlier).items():
            if link.is_partial:
                require(~link.flag, failure("On this path a result is a view of another array."))
            else:
                choices.append((self.of(link.flag), self.of(other)))
        return lambda call: next((x for flag, x in choices if flag(call)), own)(call)

    def _view(self, value: Any, is_shared: bool) -> Maker:
        """NumPy makes it again from its parent, so that the two share memory."""
        if id(value) not in self._run.views or not self._has_views:
            if is_shared:
                raise Unsupported("the result is a view of an argument")
            self._copies += [value] * self._has_views
            return self._laid_out(value)
        _ = (value._values if isinstance(value, Ragged) else value)._node  # fails if it is a copy
        return self._remade(value)

    def _remade(self, value: Any) -> Maker:
        _, function, args, kwargs = self._run.views[id(value)]
        given = self.of((args, kwargs))
        return _once(lambda call: (lambda args, kwargs: function(*args, **kwargs))(*given(call)))
