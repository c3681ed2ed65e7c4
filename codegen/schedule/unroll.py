"""Unrolls a small member's kernels into scalar statements, with a variable for each element.

An array that is too large for that, or is written at run-time positions, stays a *table* in memory.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.elementwise import ELEMENTWISE
from codegen.graph.node import INDEX, DType, Node, Shape, Type
from codegen.graph.optimise.members import MAX_CELLS, MAX_OPERATIONS
from codegen.graph.optimise.simplify import simplified
from codegen.graph.origin import Origin
from codegen.schedule import expr as ex
from codegen.schedule import index as ix
from codegen.schedule import program as pg
from codegen.schedule.buffer import Buffer, Buffers
from codegen.schedule.expr import Expr
from codegen.schedule.liveness import in_order_of_need, without_dead_assignments
from codegen.schedule.memory import rotations

MAX_CARRIES = 200  # scalars of one loop, beyond which vectors along the arrays do as well
MAX_CHOICES = 32  # elements among which a write at run time chooses, rather than use memory
UNROLLED = 64  # elements that are moved without a loop

Point = Sequence[int | Expr]  # a position along each axis
Cells = dict[Buffer, dict[int, Expr]]  # each slot's present elements


class TooLarge(Exception):
    """The member needs loops over its arrays."""


class Table(NamedTuple):
    """One member's part of a flat buffer."""

    buffer: Buffer
    start: ix.Index
    stride: int = 1


class _Address(NamedTuple):
    """`offset` plus a part, if any, that is known only at run time: a sum with these terms."""

    offset: int
    varying: Expr | None = None
    terms: tuple[range, ...] = ()


def _number(value: int) -> Expr:
    return ex.constant(value, INDEX)


def _as_node(value: Expr) -> Node:
    is_known, type = value.op == "const", Type((), value.dtype)
    return prim.constant(value.value, value.dtype) if is_known else prim.placeholder(type, value)


def needing_tables(block: pg.Block) -> set[Buffer]:
    found = {b for b in set.union(*pg.slot_accesses(block)) if b.size > MAX_CELLS}
    writes = [w[:2] for k in pg.kernels_in(block) for sweep in k.sweeps for w in sweep.writes]
    for buffer, index in writes + [x[:2] for x in pg.walk(block) if isinstance(x, pg.Put)]:
        atoms = (atom for each in index for atom in each.atoms())
        if buffer.size > MAX_CHOICES and any(isinstance(x, ix.RunTime) for x in atoms):
            found.add(buffer.slot)
    return found.union(*(group for slot, group in rotations(block).items() if slot in found))


class Unroller:
    def __init__(self, buffers: Buffers, new_table: Callable[[Buffer], Table]) -> None:
        self._buffers, self._new_table, self._budget = buffers, new_table, MAX_OPERATIONS
        self._out: list[pg.Statement] = []
        self._cells: Cells = {}
        self._known: dict[Expr, Expr] = {}  # the variable that holds each value
        # The same for loads from each table, until it is written or control flow intervenes.
        self._loaded: dict[Buffer, dict[Expr, Expr]] = defaultdict(dict)

    def run(
        self, block: pg.Block, params: Mapping[Buffer, Table], results: Mapping[Buffer, Table]
    ) -> pg.Block:
        homes = {result.slot: table for result, table in results.items()}
        self._given = params
        own = sorted(needing_tables(block).difference(params))
        self._tables = {**params, **{b: homes.get(b) or self._new_table(b) for b in own}}
        for slot, table in params.items():
            # A member's own data is fetched once. What all share is as cheap to load as to keep.
            for k in range(slot.size if table.start.terms and slot.size <= MAX_CELLS else 0):
                self._read(slot, _Address(k))
        self._block(block)
        for slot in (each for each in homes if each not in self._tables):
            values, self._tables[slot] = self._cells.pop(slot, {}), homes[slot]
            for k, value in values.items():
                self._write(slot, _Address(k), value)
        return in_order_of_need(without_dead_assignments(tuple(self._out)))

    def _variable(self, value: Expr, cost: int = 1) -> Expr:
        self._budget -= cost
        if self._budget < 0:
            raise TooLarge
        self._out.append(pg.Assign(scalar := self._buffers.new((), value.dtype), value))
        return ex.load(scalar)

    def _once(self, value: Expr, cost: int) -> Expr:
        if value not in self._known:
            self._known[value] = self._variable(value, cost)
        return self._known[value]

    def _op(self, op: str, *operands: Expr, dtype: DType | None = None) -> Expr:
        type = Type((), dtype or ops.pointwise_dtype(op, operands[-1].dtype))
        if op == "where" or any(x.op == "const" for x in operands):
            nodes = tuple(map(_as_node, operands))
            node = simplified(ops.Pointwise(nodes, (type,), op))
            if node in nodes:
                return operands[nodes.index(node)]
            if node.op == "const":
                return ex.constant(prim.constant_value(node), node.dtype)
        return self._once(Expr(op, type.dtype, operands), 2 * ELEMENTWISE[op].cost - 1)

    def _total(self, address: _Address) -> Expr:
        offset = _number(address.offset)
        return self._op("add", address.varying, offset) if address.varying else offset

    def _clamped(self, value: Expr, last: int) -> Expr:
        value = value if value.dtype == INDEX else self._op("cast", value, dtype=INDEX)
        return self._op("minimum", self._op("maximum", value, _number(0)), _number(last))

    def _address(self, index: ix.Index, point: Point, operands: Sequence[Expr] = ()) -> _Address:
        offset, varying, terms = index.offset, _number(0), []
        for atom, step in index.terms:
            if isinstance(atom, ix.Axis):
                value = point[atom.number]
            elif isinstance(atom, ix.Variable):
                value = self._cells[atom.scalar][0]
            elif isinstance(atom, ix.Operand):
                value = self._clamped(operands[atom.number], atom.high)
            else:
                op = "floor_divide" if isinstance(atom, ix.Quotient) else "remainder"
                dividend = self._total(self._address(atom.dividend, point, operands))
                value = self._op(op, dividend, _number(atom.divisor))
            if isinstance(value, int) or value.op == "const":
                offset += step * int(value if isinstance(value, int) else value.value)
            else:
                varying = self._op("add", varying, self._op("multiply", value, _number(step)))
                terms.append(range(step * atom.low, step * (atom.high + 1), step))
        return _Address(offset, varying if terms else None, tuple(terms))

    def _place(self, slot: Buffer, at: _Address) -> tuple[Buffer, ix.Indices]:
        table, flat = self._tables[slot], ix.fixed(at.offset)
        if at.varying:  # a lane that is not in use may hold any position
            ends = zip(*(sorted((each[0], each[-1])) for each in at.terms), strict=True)
            first, last = (min(max(at.offset + sum(end), 0), slot.size - 1) for end in ends)
            # Counted from `first`, the elements of one row share a variable.
            step = self._clamped(self._total(at._replace(offset=at.offset - first)), last - first)
            flat = ix.variable(step.payload, last - first).plus(first)
        return table.buffer, (ix.total([(flat, table.stride), (table.start, 1)]),)

    def _candidates(self, slot: Buffer, at: _Address) -> list[int]:
        reached = {sum(each) for each in itertools.product(*at.terms)}
        return sorted(k for k in reached if 0 <= at.offset + k < slot.size)

    def _read(self, slot: Buffer, at: _Address) -> Expr:
        if slot in self._tables and (at.varying or 0 <= at.offset < slot.size):
            load = ex.load(*self._place(slot, at))
            if slot in self._given:
                return self._once(load, 4) if load.inputs else load
            if load not in (loaded := self._loaded[slot]):
                loaded[load] = self._variable(load, 4)
            return loaded[load]
        cells, unset = self._cells.get(slot, {}), ex.unset(slot.dtype)
        first, *others = self._candidates(slot, at) or [0]
        chosen = cells.get(at.offset + first, unset)
        for k in others:
            test = self._op("greater_equal", at.varying or unset, _number(k))
            chosen = self._op("where", test, cells.get(at.offset + k, unset), chosen)
        return chosen

    def _write(self, slot: Buffer, at: _Address, value: Expr) -> None:
        if slot in self._tables:
            self._out.append(pg.Put(*self._place(slot, at), value))
            self._loaded[slot].clear()
            return
        cells = self._cells.setdefault(slot, {})
        for k in self._candidates(slot, at):
            is_here = self._op("equal", at.varying, _number(k)) if at.varying else ex.TRUE
            old = cells.get(at.offset + k, value)
            cells[at.offset + k] = self._op("where", is_here, value, old) if at.varying else value

    def _value(self, expr: Expr, point: Point = ()) -> Expr:
        if expr.op == "segment":
            raise TooLarge
        if expr.op == "where" and (test := self._value(expr.operands[0], point)).op == "const":
            return self._value(expr.operands[1 if test.value else 2], point)
        operands = [self._value(each, point) for each in expr.operands]
        if expr.op == "load":
            flat = ix.ravel(expr.index, expr.payload.shape)
            return self._read(expr.payload.slot, self._address(flat, point, operands))
        if expr.index:
            value = self._total(self._address(expr.index[0], point))
            return value if expr.op == "index" else self._op("less", value, _number(0))
        return self._op(expr.op, *operands, dtype=expr.dtype) if operands else expr

    def _folded(self, op: str, terms: Sequence[Expr]) -> Expr:
        """In halves, which is accurate and keeps the chain short."""
        half = len(terms) // 2
        halves = (self._folded(op, part) for part in (terms[:half], terms[half:]))
        return self._op(op, *halves) if half else terms[0]

    def _sweep(self, sweep: pg.Sweep) -> None:
        ((buffer, index, value, fold),) = sweep.writes
        slot, flat = buffer.slot, ix.ravel(index, buffer.shape)
        if slot in self._tables and value is ex.unset(value.dtype):
            return

        def move(point: Point) -> None:
            self._write(slot, self._address(flat, point), self._value(value, point))

        if slot in self._tables and type(sweep) is pg.Sweep and not fold and not value.operands:
            source = value.payload.slot if value.op == "load" else slot
            if source in self._tables or source.size <= MAX_CHOICES:
                self._each(sweep.box, move)
                return
        if math.prod(sweep.box) > MAX_CELLS:
            raise TooLarge
        terms: dict[_Address, list[Expr]] = defaultdict(list)
        for point in np.ndindex(sweep.box):
            new = self._value(value, point)
            if not isinstance(sweep, pg.Ordered):
                terms[self._address(flat, point)].append(new)
                continue
            inside, *positions = (self._value(each, point) for each in sweep.values[1:])
            at = self._address(flat, point, positions)
            before = self._address(flat, (point[0], point[1] - 1)) if sweep.is_running else at
            if (sweep.fold or inside is not ex.TRUE) and (point[-1] or not sweep.is_running):
                old = self._read(slot, before)
                new = self._op(sweep.fold, old, new) if sweep.fold else new
                new = self._op("where", inside, new, old)
            self._write(slot, at, new)
        start = [ex.constant(0, slot.dtype)] * (fold == "add")
        for at, found in terms.items():
            self._write(slot, at, self._folded(fold or "", [*start, *found]))

    def _each(self, box: Shape, move: Callable[[Point], None], point: Point = ()) -> None:
        if math.prod(box) <= UNROLLED:
            for rest in np.ndindex(box):
                move((*point, *rest))
            return
        counter = self._buffers.new((), INDEX)
        body, _ = self._nested(lambda: self._each(box[1:], move, (*point, ex.load(counter))))
        self._out.append(pg.Loop(counter, _number(box[0]), ex.TRUE, tuple(body), Origin("", 0)))

    def _swap(self, a: Buffer, b: Buffer) -> None:
        def exchange(point: Point) -> None:
            at = self._address(ix.axis(0, a.size), point)
            for slot, value in (a, self._read(b, at)), (b, self._read(a, at)):
                self._write(slot, at, value)

        if a in self._tables:
            self._each((a.size,), exchange)
        else:
            self._cells[a], self._cells[b] = self._cells.get(b, {}), self._cells.get(a, {})

    def _nested(self, build: Callable[[], None]) -> tuple[list[pg.Statement], Cells]:
        outer = self._out, self._cells, self._known
        self._out, self._known = [], dict(self._known)
        self._cells = {slot: dict(cells) for slot, cells in self._cells.items()}
        self._loaded.clear()
        build()
        self._loaded.clear()
        inner = self._out, self._cells
        self._out, self._cells, self._known = outer
        return inner

    def _block(self, block: pg.Block) -> None:
        for each in block:
            match each:
                case pg.Kernel(sweeps=(sweep,)):
                    self._sweep(sweep)
                case pg.Put(buffer, index, value):
                    self._sweep(pg.Sweep((), (pg.Write(buffer, index, value),)))
                case pg.Assign(scalar, value):
                    self._cells[scalar] = {0: self._value(value)}
                case pg.Check(ok, failure) if (holds := self._value(ok)) is not ex.TRUE:
                    self._out.append(pg.Check(holds, failure))
                case pg.Swap(first, second):
                    self._swap(first.slot, second.slot)
                case pg.Loop():
                    self._loop(each)
                case pg.If():
                    self._branch(each)

    def _loop(self, loop: pg.Loop) -> None:
        count, (_, written) = self._value(loop.count), pg.slot_accesses(loop.body)
        places = [(b, k) for b in sorted(written & self._cells.keys()) for k in self._cells[b]]
        if len(places) > MAX_CARRIES:
            raise TooLarge
        carries = [self._variable(self._cells[b][k], 0) for b, k in places]
        for (b, k), carry in zip(places, carries, strict=True):
            self._cells[b][k] = carry
        self._cells[loop.counter] = {0: ex.load(loop.counter)}

        def iteration() -> None:
            self._block(loop.body)
            pairs = zip((self._cells[b][k] for b, k in places), carries, strict=True)
            # They change all at once, so one that another takes is set aside first.
            moves = [(c, self._variable(x) if x in carries else x) for x, c in pairs if x is not c]
            self._out += (pg.Assign(carry.payload, value) for carry, value in moves)

        going, (body, _) = self._value(loop.going), self._nested(iteration)
        self._out.append(replace(loop, count=count, going=going, body=tuple(body)))

    def _branch(self, branch: pg.If) -> None:
        test = self._value(branch.condition)
        then, yes = self._nested(lambda: self._block(branch.then))
        otherwise, no = self._nested(lambda: self._block(branch.otherwise))
        self._cells = {slot: cells for slot, cells in yes.items() if slot in no}
        for slot, cells in self._cells.items():
            for k in (k for k in cells if cells[k] is not no[slot].get(k)):
                joined = self._buffers.new((), slot.dtype)
                then.append(pg.Assign(joined, cells[k]))
                otherwise.append(pg.Assign(joined, no[slot].get(k, ex.unset(slot.dtype))))
                cells[k] = ex.load(joined)
        self._out.append(pg.If(test, tuple(then), tuple(otherwise)))
