"""Turns a real-valued Graph into a block of fused statements, one nested body at a time."""

import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import BOOL, Graph, Node
from codegen.graph.writes import updated_operands
from codegen.options import Options
from codegen.schedule import elements, layout, ownership
from codegen.schedule import expr as ex
from codegen.schedule import index as ix
from codegen.schedule import program as pg
from codegen.schedule.buffer import Arrays, Buffer, Buffers
from codegen.schedule.demand import Analysis, Choices, Demands, Domain
from codegen.schedule.expr import Expr
from codegen.schedule.fuse import fuse
from codegen.schedule.index import Indices
from codegen.schedule.layout import Stored, new_stored, row_major
from codegen.schedule.stage import Stage, Step
from codegen.schedule.target import Target
from codegen.schedule.traffic import moved_bytes, reread_boxes


class MemberLowering(Protocol):
    def lower(self, node: ops.Members, operands: Arrays, results: Arrays) -> pg.Block: ...

    def share(self, node: ops.Loop, loop: pg.Loop, places: Sequence[Stored]) -> pg.Block | None: ...


@dataclass(frozen=True)
class Context:
    buffers: Buffers
    target: Target
    options: Options
    members: MemberLowering
    in_loop: bool = False
    # A nested body is lowered again for each attempt at its parent, but decides only once.
    decided: dict[Graph, Choices] = field(default_factory=dict)


class Lowered(NamedTuple):
    body: pg.Block
    outputs: list[Buffer]  # distinct, row-major, and either new or among the mutable parameters


def lower(
    graph: Graph, params: Sequence[Stored], mutable: Collection[Buffer], context: Context
) -> Lowered:
    """`mutable` are the parameters whose memory the block may take over."""
    bound = dict(zip(graph.params, params, strict=True))

    def attempt(choices: Choices) -> tuple[Lowered, Choices]:
        while True:
            analysis = Analysis(context.buffers, context.target, context.options, choices)
            demands = analysis.run(graph, bound, mutable)
            lowered = _Lowering(demands, context, mutable).run(graph)
            _, in_memory = pg.slot_accesses(lowered.body)
            spilled = {x for x in demands.pairwise if demands.stored[x].buffer.slot in in_memory}
            if not spilled:
                return lowered, choices
            choices = replace(choices, recomputed=choices.recomputed | spilled)

    best, choices = attempt(context.decided.get(graph, Choices()))
    # A column-major matrix is read once only if its fastest axis counts the rows.
    if graph not in context.decided and (boxes := reread_boxes(best.body)):
        other = attempt(Choices(by_columns=boxes))
        if moved_bytes(other[0].body) < 0.75 * moved_bytes(best.body):
            best, choices = other
    context.decided[graph] = choices
    return best


class _Lowering:
    def __init__(self, demands: Demands, context: Context, mutable: Collection[Buffer]) -> None:
        self._demands, self._context, self._stored = demands, context, demands.stored
        self._values: dict[Node, dict[Indices, Expr]] = {}
        self._results: dict[Node, list[Stored]] = {}
        self._unassigned = {variable: source for source, variable in demands.variables.items()}
        self._steps: list[Step] = []
        self._fixed = {place.buffer for node, place in self._stored.items() if node.op == "param"}
        self._fixed.difference_update(mutable)

    def run(self, graph: Graph) -> Lowered:
        for node in self._demands.order:
            self._node(node)
        outputs = [self._copy(None, k, node).buffer for k, node in enumerate(graph.outputs)]
        options = self._context.options
        steps, outputs = ownership.remove_copies(self._steps, outputs, self._fixed, options)
        return Lowered(fuse(steps, outputs, self._context.target, options), outputs)

    def _value(self, node: Node, index: Indices = ()) -> Expr:
        return self._stored[node].load(index) if node in self._stored else self._values[node][index]

    def _node(self, node: Node) -> None:
        demands = self._demands
        if not node.has_results and node.op != "result" and not node.size:
            return
        self._assign(x.payload for x in ex.variables(tuple(demands.offsets.get(node, ()))))
        if node in demands.recipes:
            values = self._values[node] = {
                index: self._element(node, index, recipe)
                for index, recipe in demands.recipes[node].items()
            }
            if domain := demands.domains.get(node):
                is_thin = isinstance(node, ops.Update) and layout.is_thin(node.window, node)
                why = "it is read whole anyway, or is not this block's to overwrite" * is_thin
                self._store(self._stored[node], domain, values[domain.index], node, why)
        else:
            STATEMENTS[node.op](self, node)

    def _made_dense(self, node: ops.Dense) -> None:
        place = self._stored[node]
        self._stored[node] = place._replace(buffer=self._dense(node, 0, node.source, place))

    def _check(self, node: ops.Check) -> None:
        token, ok = map(self._value, node.inputs)
        place = self._stored[node] = new_stored(node, self._context.buffers)
        self._steps.append((pg.Check(ok, node.failure), pg.Assign(place.buffer, token)))

    def _result(self, node: ops.Result) -> None:
        self._stored[node] = self._results[node.maker][node.position]

    def _element(self, node: Node, index: Indices, recipe: elements.Recipe) -> Expr:
        values = [self._value(*need) for need in recipe.needs]
        if not isinstance(node, ops.Gather):
            return recipe.build(values)
        source, indices, axes = node.source, node.indices, node.axes
        at = elements.positions(
            node, index, self._demands.offsets.get(node, ()), self._demands.has_limits
        )
        at = at or elements.indexed(source.shape, axes, values, index[len(indices[0].shape) :])
        operands = [ex.clamp(x, source.shape[k] - 1) for x, k in zip(values, axes, strict=False)]
        table, at = elements.through_views(source, at)
        return ex.load(self._stored[table].buffer, self._stored[table].at(at), operands)

    def _assign(self, variables: Iterable[Buffer]) -> None:
        for variable in variables:
            if source := self._unassigned.pop(variable, None):
                value, last = self._value(source[0]), source[1]
                self._steps.append(
                    (pg.Assign(variable, value if last is None else ex.clamp(value, last)),)
                )

    def _limits(self, domain: Domain) -> pg.Limits:
        found = tuple(
            (k, self._demands.variables[n, None]) for k, n in sorted(domain.limits.items())
        )
        self._assign(variable for _, variable in found)
        return found

    def _store(self, place: Stored, domain: Domain, value: Expr, node: Node, why: str = "") -> None:
        """`why` is given if this copies an array, for the case that it has to stay."""
        if not domain.box:
            self._steps.append((pg.Assign(place.buffer, value),))
        else:
            write = pg.Write(place.buffer, place.at(domain.index), value)
            self._steps.append(
                Stage(
                    pg.Sweep(domain.box, (write,), limits=self._limits(domain)),
                    node.origin,
                    why_copied=why,
                )
            )

    def _copy(
        self, user: Node | None, operand: int, node: Node, to: Stored | None = None
    ) -> Stored:
        place = to or new_stored(node, self._context.buffers)
        if node.op == "empty" and place.buffer.shape and self._demands.has_limits:
            self._steps.append((pg.Reserve((place.buffer,)),))
        elif domain := self._demands.copies.get((user, operand)):
            value = self._value(node, domain.index)
            is_whole = value.is_array_load and value.payload.size == node.size
            why = "it is needed in another layout" * is_whole
            self._store(place, domain, value, user or node, why)
        return place

    def _reduce(self, node: ops.Reduce) -> None:
        domain = self._demands.domains[node]
        fold, axes, place = node.fold, node.axes, self._stored[node]
        index = place.at(tuple(i for k, i in enumerate(domain.index) if k not in axes))
        folded = frozenset().union(*(domain.index[k].axes() for k in axes))
        write = pg.Write(place.buffer, index, self._value(domain.node, domain.index), fold)
        self._fold(pg.Sweep(domain.box, (write,), folded, self._limits(domain)), node)

    def _tall_product(self, node: ops.TallProduct) -> None:
        domain = self._demands.domains[node]
        a, b = (self._value(*each) for each in elements.factors(node, domain.index))
        place, sums_rows = self._stored[node], node.sums_rows
        index = domain.index[sums_rows], domain.index[2]
        write = pg.Write(place.buffer, index, ex.apply("multiply", node.dtype, a, b), "add")
        self._fold(pg.Product(domain.box, (write,), frozenset([1 - sums_rows])), node)

    def _fold(self, sweep: pg.Sweep, node: Node) -> None:
        # Across rows, each chunk makes a partial result. `partition` gives these their shape.
        buffer = partial = sweep.writes[0].buffer
        if 0 in sweep.folded:
            partial = self._context.buffers.new(buffer.shape, buffer.dtype)
        sweep = replace(sweep, writes=(sweep.writes[0]._replace(buffer=partial),))
        self._steps.append(Stage(sweep, node.origin))
        if partial is buffer:
            return
        if not buffer.shape:
            self._steps.append((pg.Assign(buffer, ex.load(partial)),))
            return
        order = layout.rows_first(buffer.shape, range(len(buffer.shape)), self._context.target)
        index = tuple(ix.axis(order.index(k), n) for k, n in enumerate(buffer.shape))
        write = pg.Write(buffer, index, ex.load(partial, index))
        box = tuple(buffer.shape[k] for k in order)
        self._steps.append(Stage(pg.Sweep(box, (write,)), node.origin, combines=True))

    def _segments(self, node: ops.Segments) -> None:
        domain = self._demands.domains[node]
        *bounds, term = (self._value(*need) for need in elements.segment(node, domain.index))
        length = node.inputs[0].shape[0]
        operands = [*(ex.clamp(bound, length) for bound in bounds), term]
        value = Expr("segment", node.dtype, operands, ex.Segment(node.fold, length / node.shape[0]))
        self._store(self._stored[node], domain, value, node)

    def _cumulate(self, node: ops.Cumulate) -> None:
        domain, place = self._demands.domains[node], self._stored[node]
        value = self._value(domain.node, domain.index)
        write = pg.Write(place.buffer, place.at(domain.index), value)
        sweep = pg.Ordered(
            domain.box,
            (write,),
            limits=self._limits(domain),
            fold=node.fold,
            is_running=True,
            inside=ex.is_below(domain.index[node.axis], node.shape[node.axis]),
        )
        self._steps.append((pg.Kernel((sweep,), (node.origin,), "each element needs the last"),))

    def _scatter(self, node: ops.Scatter) -> None:
        domain = self._demands.domains[node]
        if node in self._demands.patches:
            self._patch(
                node, elements.positions(node, domain.index, self._demands.offsets[node], True)
            )
            return
        (base, values, *indices), axes, fold = node.inputs, node.axes, node.fold
        place, rank = self._stored[node], len(indices[0].shape)
        positions = tuple(self._value(index, domain.index[:rank]) for index in indices)
        tests = (ex.is_within(x, base.shape[k]) for x, k in zip(positions, axes, strict=True))
        inside = functools.reduce(functools.partial(ex.apply, "bitwise_and", BOOL), tests)
        index = place.at(elements.indexed(base.shape, axes, positions, domain.index[rank:]))
        write = pg.Write(place.buffer, index, self._value(values, domain.index))
        sweep = pg.Ordered(
            domain.box,
            (write,),
            limits=self._limits(domain),
            fold=fold,
            inside=inside,
            positions=positions,
        )
        self._copy(node, 0, base, place)
        if not place.buffer.shape:  # one element, which must visit memory for this
            cell = self._in_memory(place.buffer)
            sweep = replace(sweep, writes=(write._replace(buffer=cell, index=(ix.ZERO,)),))
        patch = pg.Kernel((sweep,), (node.origin,), "it overwrites part of an array", is_patch=True)
        self._steps.append((patch,))
        if not place.buffer.shape:
            self._stored[node] = self._from_memory(node, cell)

    def _patch(self, node: ops.Update | ops.Scatter, at: Indices | None = None) -> None:
        domain, place = self._demands.domains[node], self._stored[node]
        value, offsets = self._value(domain.node, domain.index), self._demands.offsets[node]
        index = place.at(
            elements.window(offsets, node.steps, domain.index)
            if isinstance(node, ops.Update)
            else at or ()
        )
        base = self._value(node.source, self._demands.copies[node, 0].index).payload
        reads = [each for each in ex.loads([value]) if each.payload is base]
        flat = ix.ravel(index, place.buffer.shape)
        if domain.box and all(
            ix.ravel(x.index, base.shape) == flat and not x.operands for x in reads
        ):
            (value,) = ex.transform(
                [value], lambda x: ex.load(place.buffer, index) if x in reads else x
            )
        else:  # what is read from the array is read before any of it changes
            saved = new_stored(domain.node, self._context.buffers, domain.order)
            self._store(saved, domain, value, node)
            value = saved.load(domain.index)
        self._copy(node, 0, node.source, place)
        sweep = pg.Sweep(
            domain.box, (pg.Write(place.buffer, index, value),), limits=self._limits(domain)
        )
        patch = pg.Kernel((sweep,), (node.origin,), "it overwrites part of an array", is_patch=True)
        self._steps.append((patch if domain.box else pg.Put(place.buffer, index, value),))

    def _dense(self, user: Node, operand: int, node: Node, to: Stored | None = None) -> Buffer:
        """`node` in row-major memory: where it is if that will do, or else a copy."""
        domain = self._demands.copies[user, operand]
        value = self._value(node, domain.index)
        if value.op == "load" and value.payload.nbytes == node.type.nbytes:
            buffer: Buffer = value.payload
            is_same = ix.ravel(value.index, buffer.shape) == ix.ravel(domain.index, node.shape)
            if is_same and (to is None or to.buffer.shape == buffer.shape):
                return buffer
        return self._copy(user, operand, node, to).buffer

    def _in_memory(self, buffer: Buffer) -> Buffer:
        if buffer.shape:
            return buffer
        cell = self._context.buffers.new((1,), buffer.dtype)
        self._steps.append((pg.Put(cell, (ix.ZERO,), ex.load(buffer)),))
        return cell

    def _from_memory(self, node: Node, buffer: Buffer) -> Stored:
        if node.size != 1:
            return Stored(buffer, row_major(node.shape))
        place = new_stored(node, self._context.buffers)
        self._steps.append((pg.Assign(place.buffer, ex.load(buffer, (ix.ZERO,))),))
        return place

    def _call(self, node: ops.Invoking | ops.Members) -> None:
        buffers, first = self._context.buffers, int(node.is_ordered)  # after its token
        operands = [
            self._dense(node, k, x) if x.size else new_stored(x, buffers).buffer
            for k, x in enumerate(node.inputs)
        ]
        results = prim.results(node)
        shapes = (tuple(n for n in x.shape if n != 1) or (1,) for x in results)
        arrays = [buffers.new(shape, x.dtype) for shape, x in zip(shapes, results, strict=True)]
        given = tuple(map(self._in_memory, operands[first:]))
        tokens = [new_stored(x, buffers) for x in results[:first]]
        passed = (pg.Assign(token.buffer, ex.load(operands[0])) for token in tokens)
        if isinstance(node, ops.Members):
            rounds = self._context.members.lower(node, given, arrays[first:])
            self._steps.append((*rounds, *passed))
        else:
            target, made = self._context.target, tuple(arrays[first:])
            nbytes = target.workspace_bytes(node.invocation)
            workspace = (buffers.new((nbytes,), np.dtype(np.uint8)),) if nbytes else ()
            call = pg.Call(node.invocation, given, made, (node.origin,), nbytes is None, workspace)
            if self._context.in_loop and target.queues_ahead and call.may_be_queued:
                self._fixed.update(made)  # it may still be made after the loop has ended
            self._steps.append((call, *passed))
        self._results[node] = [*tokens, *map(self._from_memory, results[first:], arrays[first:])]

    def _loop(self, node: ops.Loop) -> None:
        body, predicate = node.body, node.predicate
        carries = [self._copy(node, k, x) for k, x in [*enumerate(node.inputs)][node.carried]]
        counter = new_stored(node.count, self._context.buffers)
        params = [counter, *carries, *(self._stored[x] for x in node.inputs[node.fixed])]
        buffers = [carry.buffer for carry in carries]
        statements, outputs = lower(body, params, buffers, replace(self._context, in_loop=True))
        statements += ownership.back_edge(statements, buffers, outputs, self._context.options)
        going = ex.TRUE
        if predicate:  # by now a constant or a parameter
            (test,) = predicate.outputs
            going = _constant(test) or params[ops.narrowed(test, ops.Param).position].load()
        limit = _constant(node.count) or self._value(node.count)
        self._results[node] = carries
        loop = pg.Loop(counter.buffer, limit, going, statements, node.origin, node.iterations)
        places = [self._stored[node.count], *params[1:]]
        self._steps.append(self._context.members.share(node, loop, places) or (loop,))

    def _cond(self, node: Node) -> None:
        """An operand that a branch passes on or writes into is its own, like a carry."""
        context, updated = self._context, updated_operands(node)
        own = {k: self._copy(node, k, node.inputs[k]) for k in updated.values()}
        params = [own.get(k) or self._stored[x] for k, x in enumerate(node.inputs)]
        places = [
            own[updated[k]] if k in updated else new_stored(result, context.buffers)
            for k, result in enumerate(prim.results(node))
        ]
        carries = [places[k].buffer for k in updated]
        results, branches = [place.buffer for place in places], []
        for graph in node.bodies:
            body, outputs = lower(graph, params[1:], carries, context)
            if carries:  # any output may now lie in one of those
                branches.append(body + ownership.back_edge(body, results, outputs, context.options))
            else:
                branches.append(body + ownership.deliver(outputs, results))
        self._results[node] = places
        self._steps.append((pg.If(self._value(node.inputs[0]), *branches),))


# The primitives that are statements. `elements.py` has the others, which are computed where read.
STATEMENTS: dict[str, Callable[[_Lowering, Any], None]] = {
    "reduce": _Lowering._reduce,
    "tall_product": _Lowering._tall_product,
    "cumulate": _Lowering._cumulate,
    "segments": _Lowering._segments,
    "scatter": _Lowering._scatter,
    "update": _Lowering._patch,
    "dense": _Lowering._made_dense,
    **dict.fromkeys(("call", "effect", "members"), _Lowering._call),
    "check": _Lowering._check,
    "loop": _Lowering._loop,
    "cond": _Lowering._cond,
    "result": _Lowering._result,
}


def _constant(node: Node) -> Expr | None:
    return ex.constant(prim.constant_value(node), node.dtype) if node.op == "const" else None
