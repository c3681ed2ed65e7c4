"""`lt.compile`: a function with the same result and the same effects, of which all that can be is
compiled.
"""

from __future__ import annotations

import ast
import functools
import itertools
import types
import warnings
from collections.abc import Callable
from typing import Any, overload

from codegen import threads
from codegen.backends import registry
from codegen.graph.origin import Origin, with_origin
from lazytensor._capture import pure, signals, source, worth
from lazytensor._capture.interpreter import Transparent
from lazytensor._capture.residual import PART, Residual
from lazytensor._compile import advice, pickling
from lazytensor._compile.captured import Captured, Failed, Obstacle, capture
from lazytensor._compile.explain import Bound, Break, Explanation, Profile
from lazytensor._compile.repeats import without_repeating
from lazytensor._compile.versions import Broken, Versions
from lazytensor._language import scope
from lazytensor._language.errors import public
from lazytensor._language.tensor import Tensor
from lazytensor._language.views import LayoutLost

MAX_WITHOUT_LOOPS = 12  # traces, after which a new one would seldom pay for itself
MAX_LESSONS = 3  # times that one line is traced again for a length that it misjudged


class NotCompiledError(TypeError):
    """Under `strict=True`, part of a function would have stayed in Python."""


class Compiled(Transparent):
    """A function compiled by `lt.compile`."""

    def __init__(
        self, fn: Callable[..., Any], backend: str | None, strict: bool, fastmath: bool
    ) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._definition, self._is_strict = (fn, backend, strict, fastmath), strict
        self._settings = {"backend": backend, "fastmath": fastmath}
        self._package = str(getattr(fn, "__module__", "")).partition(".")[0]
        self._versions: dict[types.CodeType, Versions] = {}
        self._regions: dict[str, Versions] = {}  # some of the same, by name
        self._breaks: dict[Break, None] = {}
        self._warned: set[Origin] = set()
        self._tracing = threads.Lock()
        self._gained = 0.0  # over Python, by the model, in the part that is running

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else Bound(self, instance)

    def _entry(self, args: Any, kwargs: Any) -> tuple[types.FunctionType, Any, Any]:
        """Any other callable is reached through a function, which reads it as an argument."""
        fn = self.__wrapped__
        if isinstance(fn, types.FunctionType):
            return fn, args, kwargs
        if isinstance(fn, types.MethodType) and isinstance(fn.__func__, types.FunctionType):
            return fn.__func__, (fn.__self__, *args), kwargs
        return _calling, (fn, *args), kwargs  # type: ignore[return-value]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if scope.current() is not None:
            return pure.call(self.__wrapped__, *args, **kwargs)
        if any(isinstance(each, Tensor) for each in args):
            return self.__wrapped__(*args, **kwargs)
        return self._run(*self._entry(args, kwargs))

    def _versions_of(self, function: types.FunctionType) -> Versions:
        code = function.__code__
        return self._versions.get(code) or self._versions.setdefault(code, Versions())

    def _lookup(
        self,
        function: types.FunctionType,
        args: Any,
        kwargs: Any,
        is_part: bool = False,
        is_asked: bool = False,
    ) -> tuple[Captured | Broken | None, Any]:
        versions = self._versions_of(function)
        if is_part and versions.is_restless_part:
            return versions.split, None
        for entry in (known := versions.entries):
            if (slots := entry.guards.slots(function, args, kwargs)) is not None:
                if entry is not known[0]:
                    versions.entries = [entry, *(each for each in known if each is not entry)]
                return entry, slots
        with self._tracing:
            if versions.entries is not known:  # another thread may have traced it meanwhile
                return self._lookup(function, args, kwargs, is_part, is_asked)
            if known and not self._tries_again(function, args, kwargs, is_part, is_asked):
                return versions.split if is_part else None, None
            entry = self._trace(function, args, kwargs, versions)
            versions.add(entry)
        return entry, entry.guards.slots(function, args, kwargs)

    def _tries_again(
        self, function: types.FunctionType, args: Any, kwargs: Any, is_part: bool, is_asked: bool
    ) -> bool:
        """Counts a call that no entry fits, and decides whether it is worth another trace."""
        versions = self._versions_of(function)
        latest = versions.entries[0]
        versions.traces += 1
        if versions.traces - versions.resizes == advice.RECOMPILED and not versions.is_noted:
            versions.is_noted = True
            name = latest.guards.changed(function, args, kwargs)[1]
            advice.note_retracing(_title(function).strip("`"), name)
        if is_part and versions.is_restless_part:
            path, name = latest.guards.changed(function, args, kwargs)
            if path not in versions.fixed:
                cause = f"`{name}` keeps changing in size or type, and each needs its own program"
                if not versions.split:
                    self._breaks[Break(_first_line(function), cause)] = None
                return False
            versions.loosen(path, name)
        is_restless = versions.traces > MAX_WITHOUT_LOOPS and not (self._is_strict or is_asked)
        return not (is_restless and isinstance(latest, Captured) and not latest.has_loops)

    def _trace(
        self, function: types.FunctionType, args: Any, kwargs: Any, versions: Versions
    ) -> Captured | Broken:
        try:
            return capture(
                function,
                args,
                kwargs,
                self._package,
                versions.fixed,
                versions.loose,
                not self._is_strict,
                **self._settings,
            )
        except Obstacle as obstacle:
            error, guards = obstacle.error, obstacle.guards
        tree, culprit = source.source_of(function), signals.blamed(error)
        origin = signals.origin_of(error) if culprit else _first_line(function)
        cause = Break(origin, signals.cause_of(error))
        if tree is None or signals.is_genuine(error) or isinstance(error, LayoutLost):
            return Broken(guards, cause, None, signals.is_genuine(error))
        culprit = culprit or next(
            (x for x in reversed(tree.body) if not _only_ends(x)), tree.body[-1]
        )
        if culprit not in versions.residuals:
            versions.residuals[culprit] = Residual(function, tree, culprit)
        return Broken(guards, cause, versions.residuals[culprit])

    def _run_part(self, function: types.FunctionType, /, *args: Any, **kwargs: Any) -> Any:
        """One that does not pay for its guards and calls is left to Python for a while."""
        if (versions := self._versions_of(function)).rest > 0:
            versions.rest -= 1
            return function(*args, **kwargs)
        outer, self._gained = self._gained, 0.0
        try:
            return self._run(function, args, kwargs, is_part=True)
        finally:
            versions.judge(self._gained > 0)
            self._gained += outer

    def _run(
        self, function: types.FunctionType, args: Any, kwargs: Any, is_part: bool = False
    ) -> Any:
        entry, slots = self._lookup(function, args, kwargs, is_part)
        if isinstance(entry, Broken):
            self._gained -= worth.CALL + worth.GUARD * len(entry.guards.steps)
            return self._run_broken(entry, function, args, kwargs)
        if entry is None or slots is None or (is_part and entry.gain <= 0):
            return function(*args, **kwargs)
        try:
            result = entry(slots)
        except Failed as failed:
            error, printed = failed.error, failed.printed
        else:
            self._gained += entry.gain
            return result
        if isinstance(error, scope.Misjudged):
            versions, lesson = self._versions_of(function), (type(error), vars(error)["origin"])
            count = next(k for k in itertools.count() if (*lesson, k) not in versions.fixed)
            if count < MAX_LESSONS:
                versions.fixed.add((*lesson, count))
                versions.entries = [each for each in versions.entries if each is not entry]
                with without_repeating(printed):
                    return self._run(function, args, kwargs, is_part)
        with without_repeating(printed):  # Python does what the program could not, or raises
            result = function(*args, **kwargs)
        self._warn(
            _first_line(function), "This call ran again in Python, because of this:\n", error
        )
        return result

    def _run_broken(
        self, entry: Broken, function: types.FunctionType, args: Any, kwargs: Any
    ) -> Any:
        origin, cause = entry.cause
        if self._is_strict and not entry.is_genuine:
            raise NotCompiledError(
                with_origin(
                    f"This cannot be compiled, because {cause}.\nRemove strict=True to run it.",
                    origin,
                )
            )
        self._breaks[entry.cause] = None
        result = (entry.residual.bound(function, self) if entry.residual else function)(
            *args, **kwargs
        )
        if entry.residual is None:
            self._warn(origin, f"{_title(function)} runs in Python, because {cause}.")
        for loop in entry.residual.loops[:1] if entry.residual else ():
            where = Origin(function.__code__.co_filename, loop.lineno)
            self._warn(where, f"This loop stays in Python, because {cause}.\n", origin)
        return result

    def _warn(self, origin: Origin, *parts: object) -> None:
        if origin not in self._warned:
            self._warned.add(origin)
            message = "".join(map(str, parts))
            warnings.warn_explicit(message, RuntimeWarning, origin.file, origin.line)

    def rests(self, name: str) -> bool:
        """Whether a region's statements are to run in place, which spares making its closure."""
        if (versions := self._regions.get(name)) is None or versions.rest <= 0:
            return False
        versions.rest -= 1
        return True

    def region(self, function: types.FunctionType) -> Any:
        self._regions[function.__name__] = self._versions_of(function)
        return self._run_part(function)

    def callee(self, callee: Any) -> Any:
        """What a statement that stays in Python calls in its place."""
        function = callee.__func__ if type(callee) is types.MethodType else callee
        if type(function) is not types.FunctionType or source.is_installed(
            function.__code__.co_filename
        ):
            return callee
        if source.source_of(function) is None:
            return callee
        own = () if function is callee else (callee.__self__,)
        return functools.partial(self._run_part, function, *own)

    @public
    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """The plan for these arguments, without running it, and what stays in Python."""
        entry, slots = self._lookup(*self._entry(args, kwargs), is_asked=True)
        if isinstance(entry, Captured):
            return Explanation(entry.traced.plan(entry.bind(slots)[1]))
        assert entry
        return Explanation._of_breaks(list({entry.cause: None} | self._breaks))

    @public
    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Runs the program without changing its arguments, and gives each kernel's time."""
        entry, slots = self._lookup(*self._entry(args, kwargs), is_asked=True)
        if not isinstance(entry, Captured):
            raise NotCompiledError(
                f"Only what compiles whole has a profile.\n{self.explain(*args, **kwargs)}"
            )
        with entry.rehearsing(slots):
            return Profile._measure(entry.traced, *entry.bind(slots))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self._named, *self._definition[1:])

    @threads.lazy
    def _named(self) -> Callable[..., Any]:
        return pickling.named_through(self, "_named", self._definition[0])

    def __repr__(self) -> str:
        return f"<lazytensor.compile of {getattr(self, '__name__', self.__wrapped__)}>"


def _calling(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _title(function: types.FunctionType) -> str:
    return "This part" if function.__name__.startswith(PART) else f"`{function.__name__}`"


def _only_ends(node: ast.stmt) -> bool:
    return isinstance(node, ast.Return) and isinstance(node.value, ast.Constant)


def _first_line(function: types.FunctionType) -> Origin:
    tree, code = source.source_of(function), function.__code__
    return Origin(code.co_filename, tree.node.lineno if tree else code.co_firstlineno)


def _restored(fn: Callable[..., Any], *options: Any) -> Compiled:
    owner = pickling.owner_of(fn, "_named")
    return owner if isinstance(owner, Compiled) else Compiled(fn, *options)


@overload
def compile(
    f: Callable[..., Any],
    *,
    backend: str | None = None,
    strict: bool = False,
    fastmath: bool = False,
) -> Compiled: ...
@overload
def compile(
    *, backend: str | None = None, strict: bool = False, fastmath: bool = False
) -> Callable[[Callable[..., Any]], Compiled]: ...
@public
def compile(
    f: Callable[..., Any] | None = None,
    *,
    backend: str | None = None,
    strict: bool = False,
    fastmath: bool = False,
) -> Any:
    """Compiles plain Python and NumPy. Calling the result is like calling `f`. Also a decorator.

    Args:
        backend: "cpu", "cuda", "cuda-sim" or "numpy". By default, `LAZYTENSOR_BACKEND` decides,
            and then where the data is.
        strict: Raises `NotCompiledError` where part of `f` would stay in Python.
        fastmath: Allows fused multiply-add and reciprocals, which change the last bits.
    """
    if backend is not None:
        registry.check_name(backend)
    if f is None:
        return lambda f: compile(f, backend=backend, strict=strict, fastmath=fastmath)
    if not callable(f) or isinstance(f, type | staticmethod | classmethod):
        raise TypeError(f"lt.compile takes a function or a method, not a {type(f).__name__}.")
    return Compiled(f, backend, bool(strict), bool(fastmath))
