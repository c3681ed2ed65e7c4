"""`for` and `while`. A loop stays a loop, and is unrolled only if it is short or has to be."""

from __future__ import annotations

import ast
import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from codegen.graph import primitives as prim
from codegen.graph.node import INDEX
from lazytensor._capture import builtin, expressions, flow, liveness, numbers, sequences
from lazytensor._capture.frames import BROKE, CONTINUED, GOING, RETURNED, Frame
from lazytensor._capture.run import Run
from lazytensor._capture.signals import Refusal, Restart, TooLong, Unsupported, is_genuine
from lazytensor._capture.state import Memory, Variable, root_of
from lazytensor._language import limits, promotion, scope
from lazytensor._language.tensor import Tensor

# Iterations that are unrolled so that they fuse: of a compiled function, and of a pure one.
SHORT = 4, 32
MAX_COPIES = 32  # of a statement, through short loops around it
RESCUED = 64  # iterations that are unrolled if the loop cannot stay one
EXACT = 2000  # iterations of a pure function that are unrolled for Python's integers or a `try`
MAX_PEELED = 2

Block = Callable[[Frame, Sequence[ast.stmt]], None]


SIZED = list, tuple
_DECIDING = (
    *(ast.If, ast.IfExp, ast.BoolOp, ast.Try, ast.Match, ast.For, ast.While),
    *(ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp),
)


def _breaks(body: Sequence[ast.stmt]) -> bool:
    def inner(node: ast.stmt) -> list[list[ast.stmt]]:
        if isinstance(node, ast.For | ast.While):
            return [node.orelse]
        return [] if isinstance(node, liveness.SCOPES) else list(liveness.blocks_of(node))

    return any(isinstance(x, ast.Break) or any(map(_breaks, inner(x))) for x in body)


class _Loop:
    def __init__(self, frame: Frame, node: ast.For | ast.While, block: Block) -> None:
        self.frame, self.run, self.node, self.block = frame, frame.run, node, block
        self.going = Variable(True, next(self.run.clock))
        self.nodes = list(liveness.own_nodes(node.body))
        self.has_next: Callable[[], Any] = lambda: True
        self.returns = any(isinstance(each, ast.Return) for each in self.nodes)

    def test(self) -> Any:
        node = self.node
        if isinstance(node, ast.While):
            return expressions.test(self.frame, node.test)
        return self.has_next()

    def iteration(self, item: Callable[[], Any]) -> None:
        frame, run, node = self.frame, self.run, self.node
        run.set(frame.flow, GOING)
        if isinstance(node, ast.For):
            expressions.assign(frame, node.target, item())
        self.block(frame, node.body)
        how = frame.flow.value
        if not self.returns and not _breaks(node.body):
            how = GOING
        elif isinstance(how, Tensor):
            how = how * (how != CONTINUED)
        run.set(frame.flow, how := GOING if how is CONTINUED else how)
        run.set(self.going, run.branch(how == GOING, self.test, lambda: False))

    def guesses(self) -> Iterator[Variable | Memory]:
        yield from self.frame.changed(liveness.assigned([self.node]) - self._only_updated())
        stored = (
            x.value
            for x in self.nodes
            if isinstance(x, ast.Subscript) and isinstance(x.ctx, ast.Store)
        )
        names = {x.id for x in stored if isinstance(x, ast.Name)} - liveness.assigned([self.node])
        for variable in self.frame.changed(names | self._only_updated()):
            if isinstance(array := variable.value, Tensor) and not array._scalar:
                yield from [self.run.memory(root_of(array))] * self.run.may_write(root_of(array))

    def _only_updated(self) -> set[str]:
        """Arrays that `+=` and the like change in place."""
        updated = {x.target for x in self.nodes if isinstance(x, ast.AugAssign)}
        stores = [x for x in self.nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)]
        names = {x.id for x in stores if x in updated} - {x.id for x in stores if x not in updated}
        values = {x: self.frame.locals[x].value for x in names & self.frame.locals.keys()}
        return {x for x, value in values.items() if isinstance(value, Tensor) and not value._scalar}

    def rolled(self, length: Any, item: Callable[[Any], Any], done: int = 0) -> None:
        run, remaining = (
            self.run,
            length - done if done and length is not prim.UNBOUNDED else length,
        )
        if self.going.value is False:
            return

        def body(k: Tensor) -> None:
            numbers.bounded(run, k, 0, prim.UNBOUNDED)
            run.set(self.going, True)
            self.iteration(lambda: item(k + done if done else k))

        def peeled() -> None:
            self.iteration(lambda: item(done))
            self.rolled(length, item, done + 1)

        count = prim.cast(promotion.as_node(remaining), INDEX)
        try:
            flow.loop(run, count, body, self.going, list(self.guesses()), done < MAX_PEELED)
        except flow.FirstIterationDiffers:
            pass
        except Exception as error:
            if not is_genuine(error):
                raise
            flow.never(self.going.value & (remaining > 0), error)
            return
        else:
            return
        run.branch(self.going.value & (remaining > 0), peeled, lambda: None)

    def following(self, values: sequences.Counted) -> None:
        """Over a list that may grow meanwhile."""

        def item(k: Any) -> Any:
            self.has_next = lambda: values.has(k + 1)
            return values.item(k)

        self.run.set(self.going, values.has(0))
        self.rolled(prim.UNBOUNDED, item)

    def unrolled(
        self, items: Iterator[Any], error: Exception | None = None, length: int = 0
    ) -> None:
        """`error` is why it could not stay a loop."""
        run, forecast = self.run, limits.Forecast()
        # Only then does each iteration add as many operations as the last.
        is_steady, calls = not any(isinstance(x, _DECIDING) for x in self.nodes), run.calls
        for done, item in enumerate(items):
            if isinstance(self.going.value, Tensor) and error and isinstance(self.node, ast.While):
                raise error
            if self.going.value is False:
                return
            try:
                run.unroll()
            except Exception as too_many:
                raise (error or too_many) from None
            if length > done and is_steady and run.calls == calls:
                forecast.check(scope.tensors_made(), length - done)
            try:
                run.branch(self.going.value, lambda: self.iteration(lambda: item), lambda: None)  # noqa: B023
            except TooLong as too_many:  # for which a short loop within this one is not to blame
                raise (error or TooLong(*too_many.args)) if done > SHORT[0] else too_many from None
            if self.going.value is False:
                return

    def finish(self, is_endless: bool = False) -> None:
        frame, run, node = self.frame, self.run, self.node
        how, breaks = frame.flow.value, _breaks(node.body)
        if is_endless and not breaks:
            run.set(frame.flow, RETURNED)
            return

        def otherwise() -> None:
            run.set(frame.flow, GOING)
            self.block(frame, node.orelse)

        def left() -> None:
            run.set(frame.flow, (how != BROKE) * how if self.returns else GOING)

        if not self.returns and not breaks:
            otherwise()
        elif node.orelse:
            run.branch(how == GOING, otherwise, left)
        else:
            left()


@contextlib.contextmanager
def _unrollable(run: Run, is_so: bool) -> Iterator[None]:
    outer, run.may_unroll = run.may_unroll, is_so
    try:
        yield
    finally:
        run.may_unroll = outer


def for_loop(frame: Frame, node: ast.For, block: Block) -> None:
    run, loop = frame.run, _Loop(frame, node, block)
    values = expressions.iterable(frame, node.iter)
    frame.keep(frame.source.live.head[node])
    counted = sequences.counted(run, values)
    is_fixed = counted and isinstance(counted.length, int)
    has_loops = any(isinstance(each, ast.For | ast.While) for each in loop.nodes)
    length = counted.length if counted and is_fixed else None
    if counted is None:
        loop.unrolled(
            builtin.items(run, values), length=len(values) if type(values) in SIZED else 0
        )
        is_kept = isinstance(values, Iterator) and not isinstance(
            node.iter, ast.Call | ast.GeneratorExp
        )
        if is_kept and isinstance(loop.going.value, Tensor):
            raise Unsupported("where a loop leaves an iterator is known only at run time")
    elif counted.present_length:
        loop.following(counted)
    elif length is not None and (
        length < 2
        or (length <= SHORT[run.is_pure] and length * run.copies <= MAX_COPIES and not has_loops)
    ):
        outer, run.copies, run.unrolled = (
            run.copies,
            run.copies * max(length, 1),
            run.unrolled - length,
        )
        try:
            loop.unrolled(iter(counted))
        finally:
            run.copies = outer
    else:
        try:
            with _unrollable(run, run.is_pure and length is not None and length <= EXACT):
                loop.rolled(counted.length, counted.item)
        except Refusal:
            raise
        except Exception as error:
            if not is_fixed:
                paths, is_all = run.numbers_behind([counted.length._node])
                if is_all and paths and all(abs(x) <= RESCUED for x in paths.values()):
                    raise Restart(paths) from None
            if length is None or (length > RESCUED and not run.is_pure):
                raise
            loop.unrolled(iter(counted), error, length)
    loop.finish()


def while_loop(frame: Frame, node: ast.While, block: Block) -> None:
    run, loop = frame.run, _Loop(frame, node, block)
    run.set(loop.going, loop.test())
    frame.keep(frame.source.live.head[node])
    try:
        loop.rolled(prim.UNBOUNDED, lambda _: None)
    except Refusal:
        raise
    except Exception as error:
        loop.unrolled(itertools.repeat(None, RESCUED * (1 + 1000 * run.is_pure)), error)
        if loop.going.value is not False:
            raise
    loop.finish(is_endless=isinstance(node.test, ast.Constant) and bool(node.test.value))
