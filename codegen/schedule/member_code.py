"""Lowers a scalarised member to scalar statements. Its tables are updated where they lie."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.elementwise import ELEMENTWISE
from codegen.graph.node import INDEX, Graph, Node, Type, toposort
from codegen.graph.origin import Origin
from codegen.graph.writes import updated_operands, write_before
from codegen.schedule import elements
from codegen.schedule import expr as ex
from codegen.schedule import index as ix
from codegen.schedule.buffer import Buffer, Buffers
from codegen.schedule.expr import Expr
from codegen.schedule.index import Index, Indices
from codegen.schedule.program import Assign, Block, Check, If, Loop, Put, Statement

UNROLLED = 64  # elements that are copied without a loop


class Table(NamedTuple):
    """An array in a flat buffer that other members may use too."""

    buffer: Buffer
    type: Type
    start: Index = ix.ZERO
    stride: int = 1
    is_own: bool = False  # it may be changed

    def at(self, index: Indices) -> Indices:
        return (ix.total([(ix.ravel(index, self.type.shape), self.stride), (self.start, 1)]),)


class Filled(NamedTuple):
    """A table that has no memory yet. Without a value, its elements are never read."""

    type: Type
    value: Expr | None


Value = Expr | Table | Filled


class MemberCode:
    def __init__(self, buffers: Buffers, new_table: Callable[[Type], Table]) -> None:
        self._buffers, self._new_table = buffers, new_table
        self._statements: list[Statement] = []

    def run(self, graph: Graph, params: Sequence[Table], results: Sequence[Table | None]) -> Block:
        homes = {x: table for x, table in zip(graph.outputs, results, strict=True) if table}
        values = [table if table.type.shape else self._loaded(table, ()) for table in params]
        outputs = _Block(self, graph, values, homes).outputs
        for value, table in zip(outputs, results, strict=True):
            if table:
                self.deliver(value, table)
        return tuple(self._statements)

    def emit(self, *statements: Statement) -> None:
        self._statements += statements

    def nested(self, build: Callable[[], None]) -> Block:
        outer, self._statements = self._statements, []
        build()
        inner, self._statements = self._statements, outer
        return tuple(inner)

    def variable(self, value: Expr) -> Expr:
        self.emit(Assign(scalar := self._buffers.new((), value.dtype), value))
        return ex.load(scalar)

    def _loaded(self, table: Table, index: Indices) -> Expr:
        load = ex.load(table.buffer, table.at(index))
        return self.variable(load) if load.inputs or table.is_own else load

    def element(self, value: Value, index: Indices) -> Expr:
        if isinstance(value, Table):
            return self._loaded(value, index)
        return value if isinstance(value, Expr) else value.value or ex.constant(0, value.type.dtype)

    def holder(self, type: Type) -> Expr | Table:
        return self._new_table(type) if type.shape else ex.load(self._buffers.new((), type.dtype))

    def deliver(self, value: Value, holder: Expr | Table) -> None:
        if value == holder or (isinstance(value, Filled) and value.value is None):
            return
        if isinstance(holder, Expr):
            self.emit(Assign(holder.payload, self.element(value, ())))
            return
        self.each_element(holder, lambda index: self.element(value, index))

    def each_element(self, table: Table, element: Callable[[Indices], Expr]) -> None:
        def put(flat: Index) -> None:
            index = ix.unravel(flat, table.type.shape)
            self.emit(Put(table.buffer, table.at(index), element(index)))

        if (size := table.type.size) <= UNROLLED:
            for k in range(size):
                put(ix.fixed(k))
            return
        counter = self._buffers.new((), INDEX)
        body = self.nested(lambda: put(ix.variable(counter, size - 1)))
        self.emit(Loop(counter, ex.constant(size, INDEX), ex.TRUE, body, Origin("", 0)))


def _order(graph: Graph) -> list[Node]:
    """Whatever reads a table comes before what takes it over, unless it needs that."""
    order = graph.nodes()
    readers: dict[Node, list[Node]] = defaultdict(list)
    changes: dict[Node, int] = {}  # the position of the last change that a node needs
    for position, node in enumerate(order):
        inherited = max((changes[source] for source in node.inputs), default=-1)
        changes[node] = position if node.op == "update" or node.bodies else inherited
        if node.op == "dynamic_slice":
            readers[prim.viewed(node.inputs[0])].append(node)
    before = {
        node: [
            x for table in node.inputs for x in readers.get(table, ()) if changes[x] < changes[node]
        ]
        for node in order
        if node.op == "update" or node.bodies
    }
    return toposort(graph.outputs, before=before)


class _Block:
    """`homes` says where outputs are wanted, so that a new table can be made there at once."""

    def __init__(
        self, code: MemberCode, graph: Graph, params: Sequence[Value], homes: dict[Node, Table]
    ) -> None:
        self._code, order = code, _order(graph)
        self._values: dict[Node, Value] = dict(zip(graph.params, params, strict=True))
        self._results: dict[Node, list[Expr | Table]] = {}
        self._clamps: dict[tuple[Expr, int], Index] = {}
        self._homes = {_first_write(output): table for output, table in homes.items()}
        computed = [node for node in order if node is prim.viewed(node) and node.op != "param"]
        self._uses = Counter(
            map(prim.viewed, (*graph.outputs, *(x for n in computed for x in n.inputs)))
        )
        for node in computed:
            self._visit(node)
            self._uses.subtract(map(prim.viewed, node.inputs))
        self.outputs = list(map(self._whole, graph.outputs))

    def _element(self, node: Node, index: Indices = ()) -> Expr:
        source, index = elements.through_views(node, index)
        return self._code.element(self._values[source], index)

    def _whole(self, node: Node) -> Value:
        source = self._values[prim.viewed(node)]
        if not node.shape:
            return self._element(node)
        if not isinstance(source, Table):
            return Filled(node.type, source if isinstance(source, Expr) else source.value)
        if node is prim.viewed(node):
            return source
        copy = self._code.holder(node.type)
        assert isinstance(copy, Table)
        self._code.each_element(copy, lambda index: self._element(node, index))
        return copy

    def _borrowed(self, node: Node) -> Value:
        value = self._whole(node)
        return value._replace(is_own=False) if isinstance(value, Table) else value

    def _owned(self, user: Node, operand: int) -> Expr | Table:
        """Memory of the user's own for an operand: where it lies, if nothing else needs it."""
        node = user.inputs[operand]
        value = self._whole(node)
        if isinstance(value, Table) and value.is_own and self._uses[prim.viewed(node)] == 1:
            return value
        holder = self._homes.get((user, operand)) or self._code.holder(node.type)
        self._code.deliver(value, holder)
        return holder

    def _index(self, starts: Sequence[Node], shape: Sequence[int]) -> Indices:
        index = []
        for start, length in zip(map(self._element, starts), shape, strict=True):
            if start.op == "const":
                index.append(ex.position(start, 0, length))
                continue
            if (start, length) not in self._clamps:
                scalar = self._code.variable(ex.clamp(start, length - 1)).payload
                self._clamps[start, length] = ix.variable(scalar, length - 1)
            index.append(self._clamps[start, length])
        return tuple(index)

    def _visit(self, node: Node) -> None:
        code, values = self._code, self._values
        if node.op in ELEMENTWISE:
            values[node] = code.variable(
                ex.apply(node.op, node.dtype, *map(self._element, node.inputs))
            )
        elif node.op == "const":
            values[node] = ex.constant(prim.constant_value(node), node.dtype)
        elif node.op == "empty":
            values[node] = Filled(node.type, None)
        elif isinstance(node, ops.DynamicSlice):
            values[node] = self._element(node.source, self._index(node.starts, node.source.shape))
        elif isinstance(node, ops.Update):
            element = self._element(node.window, (ix.ZERO,) * len(node.shape))
            values[node] = holder = self._owned(node, 0)
            assert isinstance(holder, Table)
            code.emit(Put(holder.buffer, holder.at(self._index(node.starts, node.shape)), element))
        elif isinstance(node, ops.Check):
            code.emit(Check(self._element(node.ok), node.failure))
            values[node] = ex.TRUE
        elif isinstance(node, ops.Result):
            values[node] = self._results[node.maker][node.position]
        else:
            self._results[node] = (
                self._loop(node) if isinstance(node, ops.Loop) else self._cond(node)
            )

    def _body(
        self, graph: Graph, params: Sequence[Value], holders: Sequence[Expr | Table]
    ) -> Block:
        code = self._code

        def build() -> None:
            outputs = _Block(code, graph, params, {}).outputs
            # They change all at once, so one that another still holds is set aside first.
            for k, (output, holder) in enumerate(zip(outputs, holders, strict=True)):
                if output != holder and output in changing:
                    outputs[k] = aside = code.holder(graph.outputs[k].type)
                    code.deliver(output, aside)
            for output, holder in zip(outputs, holders, strict=True):
                code.deliver(output, holder)

        changing = set(holders)
        return code.nested(build)

    def _loop(self, node: ops.Loop) -> list[Expr | Table]:
        body, predicate = node.body, node.predicate
        carries = [self._owned(node, k) for k in range(len(node.inputs))[node.carried]]
        counter = self._code.holder(node.count.type)
        params = [counter, *carries, *map(self._borrowed, node.inputs[node.fixed])]
        going = _Block(self._code, predicate, params, {}).outputs[0] if predicate else ex.TRUE
        assert isinstance(counter, Expr) and isinstance(going, Expr)
        count, statements = self._element(node.count), self._body(body, params, carries)
        self._code.emit(Loop(counter.payload, count, going, statements, node.origin))
        return carries

    def _cond(self, node: Node) -> list[Expr | Table]:
        updated = updated_operands(node)
        own = {k: self._owned(node, k) for k in updated.values()}
        params = [own.get(k) or self._borrowed(x) for k, x in enumerate(node.inputs)]
        holders = [
            own[updated[k]] if k in updated else self._code.holder(type)
            for k, type in enumerate(node.types)
        ]
        branches = [self._body(graph, params[1:], holders) for graph in node.bodies]
        self._code.emit(If(self._element(node.inputs[0]), *branches))
        return holders


def _first_write(node: Node) -> tuple[Node, int] | None:
    """The node, and which of its operands, with which the writes that lead to `node` begin."""
    first = None
    while write := write_before(node):
        first, node = write, write[0].inputs[write[1]]
    return first
