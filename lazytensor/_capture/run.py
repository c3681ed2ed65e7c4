"""One interpretation: its state, the world outside it, and what it knows of values."""

from __future__ import annotations

import abc
import contextlib
import itertools
import math
import sys
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import Node, rewrite, toposort
from codegen.graph.origin import user_line
from lazytensor._capture import flow
from lazytensor._capture.forms import Either, Later
from lazytensor._capture.signals import NeedsValue, Raised, Refusal, Restart, TooLong, Unsupported
from lazytensor._capture.source import is_installed
from lazytensor._capture.state import State, Variable, failure, require, root_of
from lazytensor._capture.streams import Stream
from lazytensor._capture.world import World
from lazytensor._compile.evaluate import computed_in_numpy
from lazytensor._language import promotion, scope
from lazytensor._language.sources import data_node
from lazytensor._language.tensor import Tensor
from lazytensor._ops.ragged import Ragged, trimmed

MAX_UNROLLED = 512  # iterations in all, of the loops of one compiled function
MOST_ROOM = 2**24  # that a length gets because of its bounds alone
GROWTH = 32  # of the room for any other, each time that it proves too small


def model_of(value: Any) -> Any:
    """Something of the type, shape and dtype that Python would see."""
    if isinstance(value, Ragged):
        return model_of(value._values)
    if not isinstance(value, Tensor):
        return value
    one = value.dtype.type(1)
    return (
        one.item() if value._weak else one if value._scalar else np.broadcast_to(one, value.shape)
    )


def class_name(value: Any) -> str:
    package = type(value).__module__.partition(".")[0]
    return f"{package}." * (package in ("numpy", "scipy")) + type(value).__name__


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """On the leaves of plain containers. One in which nothing changes stays itself."""
    if type(value) is slice:
        return slice(*mapped(function, (value.start, value.stop, value.step)))
    is_named = isinstance(value, tuple) and hasattr(value, "_make")
    if type(value) not in (tuple, list, dict) and not is_named:
        return function(value)
    old = list(value.values() if type(value) is dict else value)
    new = [mapped(function, item) for item in old]
    if all(a is b for a, b in zip(old, new, strict=True)):
        return value
    if type(value) is dict:
        return dict(zip(value, new, strict=True))
    return tuple.__new__(type(value), new) if is_named else type(value)(new)


def leaves_of(value: Any) -> list[Any]:
    found: list[Any] = []
    mapped(lambda leaf: (found.append(leaf), leaf)[1], value)  # type: ignore[func-returns-value]
    return found


class Run(State, abc.ABC):
    def __init__(self, package: str, is_pure: bool, fixed: Set[Any] = frozenset()) -> None:
        super().__init__()
        self.is_pure, self.world, self._package = is_pure, World(self, is_pure, fixed), package
        self.fixed = fixed  # what earlier traces have found out
        self.lists: dict[int, tuple[Any, Hashable]] = {}  # each with where it comes from
        self.has_taken_arrays = False  # from a growing list, which gives copies
        self.cells: dict[int, Variable] = {}  # that interpreted functions close over, by identity
        self.own_functions: dict[int, Any] = {}  # that interpreted code made
        self.bounds: dict[Node, tuple[int, int]] = {}  # of Python's integers
        self.views: dict[int, tuple[Any, Callable[..., Any], Any, Any]] = {}  # how each was made
        self.streams: dict[int, tuple[Stream, Tensor]] = {}  # and addresses, by a generator's slot
        self.calls = 0  # of interpreted functions
        self.unrolled, self.depth, self.copies = 0, 0, 1  # copies: of the present statement
        self.uses_cupy = False
        self.may_unroll = False  # a pure function's loop, in which Python could then do the numbers

    @abc.abstractmethod
    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any] = {}) -> Any: ...

    def is_users(self, value: Any) -> bool:
        """Of a function, a class or a module."""
        if isinstance(value, types.FunctionType):
            name, file = value.__globals__.get("__name__"), value.__code__.co_filename
        elif isinstance(value, types.ModuleType):
            name, file = value.__name__, vars(value).get("__file__") or "<frozen"
        elif isinstance(value, type):
            name = value.__module__
            return name == "__main__" or name not in sys.modules or self.is_users(sys.modules[name])
        else:
            return False
        return not is_installed(file) or str(name).partition(".")[0] == self._package

    def is_record(self, value: Any) -> bool:
        is_users = (
            self.is_users(type(value))
            and hasattr(value, "__dict__")
            and not isinstance(value, type)
        )
        return is_users or super().is_record(value)

    @property
    def is_straight(self) -> bool:
        """Whether what happens here happens once in each run of the user's function."""
        return all(region.is_users for region in self.regions)

    def check_usable(self, value: Any) -> None:
        """Some objects hold state whose reads and changes would go unrecorded."""
        is_container = isinstance(value, list | dict | set | tuple | np.ndarray | np.void)
        if is_container and type(value) not in (list, dict) and self.world.is_outside(value):
            raise Unsupported(f"the contents of a `{class_name(value)}` cannot be followed")
        is_older = self.regions and not self.is_fresh(value, self.regions[-1])
        if is_older and isinstance(value, Iterator):
            raise Unsupported("an iterator from before a branch or a loop is used in it")

    def needs_python(self) -> None:
        """Here Python may go on where a program would stop, and a pure function has no rerun."""
        if self.may_unroll:
            raise Unsupported("a loop needs Python's own integers or exceptions")

    def note_length(self, length: Tensor, capacity: int) -> None:
        self.bounds[length._value] = 0, capacity

    def is_run_time(self, size: Tensor) -> bool:
        return not self.numbers_behind([size._node])[1] or self.world.borrows(size)

    def guesses_positive(self, index: Tensor) -> bool:
        """Wrapping costs time, and hides from the compiler that an index steps evenly."""
        has_failed = any(type(x) is tuple and x[0] is scope.Negative for x in self.fixed)
        low = self.bounds.get(node := index._value, self.world.bounds.get(node, (0,)))[0]
        return not (self.is_pure or has_failed) and not -(2**40) < low < 0

    def failures(self, kind: type[Exception]) -> int:
        line = user_line()
        return next(k for k in itertools.count() if (kind, line, k) not in self.fixed)

    def require_equal(self, number: Node, narrowed: Node) -> None:
        if not self.is_pure:
            x, y = Tensor(number), Tensor(narrowed)
            require((x == y) | (x != x), failure("A Python number is rounded.", scope.Rounded))

    def capacity(self, length: Tensor, guess: int) -> int:
        if (most := self.bounds.get(length._value, (0, math.inf))[1]) <= MOST_ROOM:
            return max(int(most), 0)
        if self.is_pure:
            return super().capacity(length, guess)
        room: int = max(guess, 1) * GROWTH ** self.failures(scope.Outgrown)
        require(length <= room, failure("An array needs more room than it has.", scope.Outgrown))
        return room

    def unroll(self) -> None:
        self.unrolled += 1
        if self.unrolled > MAX_UNROLLED and not self.is_pure:
            raise TooLong(f"its loops would have to be unrolled over {MAX_UNROLLED} times")

    def numbers_behind(self, nodes: Iterable[Node]) -> tuple[dict[Hashable, Any], bool]:
        """The numbers from outside on which `nodes` depend, by path, and whether that is all."""
        leaves = [
            x
            for x in toposort(nodes)
            if isinstance(x, ops.Effect) or isinstance(ops.source_of(x), scope.Argument)
        ]
        given = [x for x in map(self.world.inputs.get, leaves) if x and x.tensor._scalar]
        paths = {self.world.guards.steps[x.slot].path: x.given for x in given}
        return paths, len(given) == len(leaves)

    def sizes_behind(self, nodes: Iterable[Node], is_window: bool = False) -> dict[Hashable, Any]:
        """The integers from outside from which `nodes` come by arithmetic alone, by path.

        For the two ends of a window, so are the numbers behind a radius such as `int(3 * sigma)`.
        """
        leaves = toposort(nodes, lambda x: not isinstance(x, ops.Pointwise) or x.dtype.kind != "i")
        given = [x for x in map(self.world.inputs.get, leaves) if x and x.tensor._scalar]
        steps = self.world.guards.steps
        found = {steps[x.slot].path: x.given for x in given if x.tensor.dtype.kind in "iu"}
        rounded = (x for x in leaves if isinstance(x, ops.Pointwise) and x.dtype.kind == "f")
        for paths, is_all in (self.numbers_behind([x]) for x in rounded if is_window):
            found |= paths if is_all else {}
        return found

    def demand(self, tensor: Tensor) -> Any:
        """The value of a tensor, which `Tensor` asks for when Python or NumPy needs one."""
        if tensor._node.op == "const":
            return np.asarray(prim.constant_value(tensor._node))
        if promotion.is_known(tensor) and not self.world.borrows(tensor):
            return computed_in_numpy(tensor)
        paths, is_all = self.numbers_behind([tensor._node])
        if paths and is_all:
            raise Restart(paths)
        raise NeedsValue("Python needs a value that is known only at run time")

    def rules_out(self, holds: Tensor) -> bool:
        """Whether a path is not taken with the present numbers, on which alone that depends.

        The program then checks that, and a call for which it fails is traced again.
        """
        if self.is_pure or self.failures(scope.Taken) or not self.numbers_behind([holds._node])[1]:
            return False
        given = (x for x in self.world.inputs.values() if x.tensor._scalar)
        known = {x.node: prim.constant(x.given, x.node.dtype) for x in given}
        now = Tensor(*rewrite([holds._node], known=known))
        if not promotion.is_known(now) or computed_in_numpy(now):
            return False
        require(holds == 0, failure("A path is taken that was left out.", scope.Taken))
        return True

    def folded(self, result: Any, *operands: Any) -> Any:
        """What NumPy would work out from constants, a pure function computes as it is traced."""
        given = [x for x in leaves_of(operands) if isinstance(x, Tensor)] if self.is_pure else None
        if given is None or not all(root_of(x)._value in self.world.constants for x in given):
            return result

        def fold(x: Any) -> Any:
            if not isinstance(x, Tensor) or x._root is not None or not promotion.is_known(x):
                return x
            if x._scalar:
                return self.static(x)
            if given and x._value not in self.world.constants and x._home is scope.current():
                x._rebind(data_node(self.demand(x)))
            self.world.constants.add(x._value)
            return x

        return mapped(fold, result)

    def static(self, value: Any) -> Any:
        """`value` with what Python would hold in place of its tensors."""

        def plain(leaf: Any) -> Any:
            if isinstance(leaf, Either):
                return self.static(self.world.opened(leaf.options[int(self.demand(leaf.tag))]))
            if isinstance(leaf, Later):
                return leaf.function(*self.static(tuple(leaf.args)))
            if isinstance(leaf, Ragged):
                return trimmed(*self.static((leaf._values, *leaf._extents)))
            if not isinstance(leaf, Tensor):
                return leaf
            array = self.demand(leaf)
            return array.item() if leaf._weak else array[()] if leaf._scalar else array.copy()

        return mapped(plain, value)

    def split(self, use: Callable[..., Any], *values: Any) -> Any:
        """`use(*values)`, with a branch for each option of any `Either` among them."""
        for k, value in enumerate(values):
            if isinstance(value, Either):

                def one(option: Any, k: int = k) -> Any:
                    with _failing_on(option):
                        opened = self.world.opened(option)
                        return self.split(use, *values[:k], opened, *values[k + 1 :])

                return flow.choose(self, value, one)
        return use(*values)

    def branch(self, test: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
        return flow.branch(self, test, yes, no)


@contextlib.contextmanager
def _failing_on(option: Any) -> Iterator[None]:
    """What fails on None fails in Python too."""
    try:
        yield
    except (TypeError, AttributeError, ValueError) as error:
        if option is not None or isinstance(error, Refusal):
            raise
        raise Raised(type(error), str(error)).with_traceback(error.__traceback__) from None
