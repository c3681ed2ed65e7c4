"""Prints scalar expressions as C, one operation to a line, each computed once in its scope."""

import contextlib
import itertools
import math
import re
import textwrap
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from codegen.alignment import round_up
from codegen.emit.helpers import HELPERS
from codegen.emit.interface import value_type
from codegen.emit.sizes import Sizes, hole
from codegen.emit.text import Source, names_in
from codegen.graph import primitives as prim
from codegen.graph.elementwise import ELEMENTWISE
from codegen.graph.node import BOOL, DType, toposort
from codegen.schedule import expr as ex
from codegen.schedule import index as ix
from codegen.schedule.buffer import Buffer
from codegen.schedule.expr import Expr
from codegen.schedule.index import Index, Indices
from codegen.schedule.program import Kernel

# The target's name for a function of C's maths library, in a dtype.
Math = Callable[[str, DType], str]

NEIGHBOURS = 7


def memory_type(dtype: DType) -> str:
    return "u8" if dtype.kind == "b" else value_type(dtype)


def literal(value: Any, dtype: DType) -> str:
    name = value_type(dtype)
    if dtype.kind != "f":
        number = int(value)
        suffix = "ULL" * (number >= 2**63)
        text = f"{number + 1}LL - 1" if number == -(2**63) else f"{number}{suffix}"
        return text if name in ("bool", "i32") and number >= 0 else f"(({name})({text}))"
    number_ = abs(float(value))
    if not math.isfinite(number_):
        text = f"LT_{'INF' if math.isinf(number_) else 'NAN'}_{name}"
    else:  # in hexadecimal, unless the decimal is short and exact
        is_short = number_ < 2**20 and (number_ * 16).is_integer()
        text = repr(number_) if is_short else re.sub(r"\.?0*p", "p", number_.hex())
        text += "f" * (name == "f32")
    return f"(-{text})" if np.signbit(value) else text


def identity(fold: str, dtype: DType) -> str:
    return literal(prim.identity(fold, dtype), dtype)


def fill(template: str, dtype: DType, math_name: Math, *operands: str) -> str:
    text = re.sub(r"@(\w+)", lambda found: math_name(found[1], dtype), template)
    return text.format(*operands, T=value_type(dtype), U="u64" if dtype.itemsize == 8 else "u32")


def helpers_for(source: str, math_name: Math) -> str:
    definitions = []
    for name in names_in(source):
        operation, _, type = name.removeprefix("lt_").rpartition("_")
        if operation in HELPERS:
            dtype = np.dtype(f"{type[0]}{int(type[1:]) // 8}")
            template = next(t for kinds, t in HELPERS[operation].items() if dtype.kind in kinds)
            body = textwrap.dedent(fill(template, dtype, math_name)).strip()
            body = textwrap.indent(body, "    ")
            definitions.append(f"LT_INLINE {type} {name}({type} a, {type} b) {{\n{body}\n}}\n\n")
    return "".join(definitions)


def _divided(atom: ix.Division, dividend: str, size: Sizes) -> str:
    """A dividend is never negative, and unsigned division is the cheaper."""
    divisor, is_narrow = atom.divisor, atom.dividend.high < 2**31
    if not (is_narrow and size.varies(divisor)):
        symbol, bits = "/" if isinstance(atom, ix.Quotient) else "%", 32 if is_narrow else 64
        return f"(i{bits})((u{bits})({dividend}) {symbol} {size(divisor)})"
    # As a C compiler would for a constant: Granlund and Montgomery, PLDI 1994.
    shift = 31 + (divisor - 1).bit_length()
    factor = hole(-(-(1 << shift) // divisor), np.dtype(np.uint32))
    quotient = f"(i32)((u64)(u32)({dividend}) * {factor} >> {size(shift, divisor)})"
    if isinstance(atom, ix.Quotient):
        return quotient
    return f"((i32)({dividend}) - {quotient} * {size(divisor)})"


def _index_text(index: Index, wide: bool, operands: Sequence[str], data: str, size: Sizes) -> str:
    """With `wide`, products are taken in 64 bits whatever the type of the loop variables.

    `data` is the form of a term that is computed from data.
    """

    def atom_text(atom: ix.Atom) -> str:
        if isinstance(atom, ix.Axis):
            return ix.AXIS_NAMES.get(atom.number, f"i{atom.number}")
        if isinstance(atom, ix.Variable):
            return data.format(atom.scalar.name)
        if isinstance(atom, ix.Operand):
            return data.format(operands[atom.number])
        return _divided(atom, _index_text(atom.dividend, wide, operands, data, size), size)

    terms = [(c, ("(i64)" if wide else "") + atom_text(atom)) for atom, c in index.terms]
    parts = [
        (c, text if abs(c) == 1 else f"{text} * {size(abs(c), role='step')}") for c, text in terms
    ]
    parts += (
        [(index.offset, size(abs(index.offset), role="offset"))]
        if index.offset or not parts
        else []
    )
    text = " ".join(f"{'-' if sign < 0 else '+'} {part}" for sign, part in parts)
    return text.removeprefix("+ ")


def _magnitude(index: Index) -> int:
    inner = (_magnitude(a.dividend) for a, _ in index.terms if isinstance(a, ix.Division))
    return max(abs(index.offset) + sum(abs(c) * atom.high for atom, c in index.terms), 0, *inner)


def flat_index(
    buffer: Buffer, index: Indices, kernel: Kernel | None, first_row: Index = ix.ZERO
) -> Index:
    """Scratch holds one block, which starts at `first_row`."""
    if kernel is None or buffer not in kernel.scratch:
        return ix.ravel(index, buffer.shape)
    shape = kernel.scratch_shape(buffer)
    row_stride = ix.strides(shape)[kernel.scratch[buffer]]
    return ix.total([(ix.ravel(index, shape), 1), (first_row, -row_stride)])


def scratch_offsets(kernel: Kernel, alignment: int) -> tuple[dict[Buffer, int], int]:
    """Where each scratch buffer lies in a member's scratch memory, and the size of that."""
    offsets, size = {}, 0
    for buffer in kernel.scratch:
        offsets[buffer] = size
        nbytes = math.prod(kernel.scratch_shape(buffer)) * buffer.dtype.itemsize
        size += round_up(nbytes, alignment)
    return offsets, size


def _gains_from_its_constant(expr: Expr) -> bool:
    """Whether a C compiler turns it into something far cheaper, for each element."""
    if not (expr.axes and len(expr.inputs) == 2 and expr.inputs[1].op == "const"):
        return False
    if expr.dtype.kind == "f":
        return expr.op == "divide" and abs(math.frexp(expr.inputs[1].value)[0]) == 0.5
    return expr.op in ("floor_divide", "remainder", "fmod", "power", "left_shift", "right_shift")


class Printer:
    def __init__(self, out: Source, math_name: Math, kernel: Kernel | None = None) -> None:
        self.out, self.math_name, self.kernel = out, math_name, kernel
        self.first_row = ix.axis(ix.FIRST_ROW, kernel.rows if kernel else 1)
        self.names: dict[Expr, str] = {}
        self._numbers = itertools.count()
        self._offsets: dict[tuple[int, ...], dict[int, None]] = {}  # so far, by their steps
        self.operands: Sequence[str] = ()  # of the index that is being printed

    @contextlib.contextmanager
    def block(self, header: str = "") -> Iterator[None]:
        outer = self.names
        self.names = dict(outer)
        with self.out.block(header):
            yield
        self.names = outer

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def index(self, index: Index) -> str:
        is_wide, form = _magnitude(index) >= 2**31, self.data_form(index)
        size, near = self.out.size, 0
        if size.varies(index.offset):  # neighbours must be seen to be so, to be loaded together
            known = self._offsets.setdefault(tuple(c for _, c in index.terms), {})
            gaps = (index.offset - each for each in known)
            if not (near := next((gap for gap in gaps if abs(gap) <= NEIGHBOURS), 0)):
                known[index.offset] = None
        text = _index_text(index.plus(-near), is_wide, self.operands, form, size)
        return f"{text} {'-' if near < 0 else '+'} {abs(near)}" if near else text

    def data_form(self, index: Index) -> str:
        return "{}"

    def element(self, buffer: Buffer, index: Indices) -> str:
        if not buffer.shape:
            return buffer.name
        return f"{buffer.slot.name}[{self.index(self.flat(buffer, index))}]"

    def flat(self, buffer: Buffer, index: Indices) -> Index:
        return flat_index(buffer, index, self.kernel, self.first_row)

    def all_negative(self, guards: Iterable[Index]) -> str:
        """A condition, in lowest terms so that equal ones read alike; empty if there are none."""
        texts = []
        for guard in guards:
            factor = math.gcd(*(c for _, c in guard.terms))
            flip = -1 if guard.terms[0][1] < 0 else 1
            side = self.index(Index(tuple((a, flip * c // factor) for a, c in guard.terms), 0))
            within = math.inf if guard.axes() == {ix.BLOCK} else None  # blocks may be few
            bound = self.out.size(-flip * (guard.offset // factor), within)
            texts.append(f"({side} {'<' if flip > 0 else '>'} {bound})")
        return " & ".join(dict.fromkeys(texts))

    def operation(self, op: str, dtype: DType, *operands: str) -> str:
        return fill(ELEMENTWISE[op].c_text(dtype), dtype, self.math_name, *operands)

    def values(self, roots: Sequence[Expr]) -> list[str]:
        self._compute(toposort(roots, self.names.__contains__))
        return [self.names[root] for root in roots]

    def value(self, root: Expr) -> str:
        return self.values([root])[0]

    def inline(self, root: Expr) -> str:
        """The text of a shallow expression, which declares nothing and so outlasts no variable."""
        if root.is_named:
            return self.value(root)
        for x in root.inputs:
            self.names[x] = self.inline(x) if x.is_named else f"({self.inline(x)})"
        return self.text(root)

    def hoist(self, roots: Iterable[Expr], axes: Collection[int]) -> None:
        """Computes here the parts of `roots` that depend on these axes alone."""
        self._compute(x for x in toposort(roots, self.names.__contains__) if x.axes.issubset(axes))

    def _compute(self, exprs: Iterable[Expr], in_segment: bool = False) -> None:
        for expr in exprs:
            if expr in self.names or (ix.ENTRY in expr.axes and not in_segment):
                continue
            if expr.op == "const":
                may_depend = self.out.size.may_depend(expr.value, expr.dtype)
                self.names[expr] = (hole if may_depend else literal)(expr.value, expr.dtype)
            elif expr.op == "load" and not expr.index:
                self.names[expr] = expr.payload.name
            elif expr.op == "segment":
                self._segment(expr)
            else:
                name = self.names[expr] = self.fresh("t")
                self.operands = [self.names[each] for each in expr.operands]
                self.out.line(f"const {value_type(expr.dtype)} {name} = {self.text(expr)};")

    def _segment(self, expr: Expr) -> None:
        (start, stop, term), fold, dtype = expr.operands, expr.payload.fold, expr.dtype
        name = self.names[expr] = self.fresh("t")
        self.out.line(f"{value_type(dtype)} {name} = {identity(fold, dtype)};")
        bounds = f"entry = {self.names[start]}; entry < {self.names[stop]}"
        with self.block(f"for (i64 {bounds}; entry++)"):
            self._compute(toposort([term], self.names.__contains__), in_segment=True)
            self.out.line(f"{name} = {self.operation(fold, dtype, name, self.names[term])};")

    def text(self, expr: Expr) -> str:
        if expr.op == "load":
            element = self.element(expr.payload, expr.index)
            inside = self.all_negative(ex.guards(expr))
            return f"{inside} ? {element} : 0" if inside else element
        if expr.op == "index":
            return self.index(expr.index[0])
        if expr.op == "negative_index":
            return self.all_negative(expr.index)
        operands = [self.names[each] for each in expr.inputs]
        if _gains_from_its_constant(expr):
            operands[1] = literal(expr.inputs[1].value, expr.inputs[1].dtype)
        if expr.op == "cast":
            return self.cast(operands[0], expr.inputs[0].dtype, expr.dtype)
        return self.operation(expr.op, expr.inputs[-1].dtype, *operands)

    def cast(self, value: str, source: DType, target: DType) -> str:
        if target == BOOL:
            return f"{value} != 0"
        if source.kind == "f" and target.kind != "f":
            # gcc 12 turns a round trip through an integer into `trunc`, which keeps a minus zero.
            value = f"({self.operation('trunc', source, value)} + 0)"
        return f"({value_type(target)}){value}"
