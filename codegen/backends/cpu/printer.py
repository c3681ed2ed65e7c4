"""Scalar C in the forms that vectorisers handle well, and correctly.

gcc 12 gives conditional loads the wrong mask when they are interleaved, and makes such loads out of
any `?:` whose arm it can sink one into. So a choice is a blend of bits, and a load is conditional
only if it is contiguous. Any other stays inside its buffer by clamping; its value is not used.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager

from codegen.backends.cpu import machine
from codegen.emit.interface import value_type
from codegen.emit.scalar import Printer
from codegen.emit.text import header
from codegen.graph.elementwise import ELEMENTWISE, SLOW
from codegen.graph.node import BOOL, DType, toposort
from codegen.schedule import expr as ex
from codegen.schedule import index as ix
from codegen.schedule.expr import Expr

APART = "static __attribute__((noinline))"
PERIODIC = ("sin", "cos", "tan")
NEAR_LIMITS = {4: 2.0**20, 8: 2.0**40}  # by item size, as in elementary.h


def math_name(name: str, dtype: DType, near: bool = False) -> str:
    """Our own function where there is one. With `near`, angles are known not to be huge."""
    variant = "_near" if near and name in PERIODIC else ""
    ours = f"lt_{name}{variant}_{value_type(dtype)}"
    builtin = f"__builtin_{name}{'f' if dtype.itemsize == 4 else ''}"
    return ours if ours in header(__package__, "elementary.h") else builtin


def is_far(angle: Expr) -> Expr:
    limit = ex.constant(NEAR_LIMITS[angle.dtype.itemsize], angle.dtype)
    return ex.apply("greater", BOOL, ex.apply("absolute", angle.dtype, angle), limit)


def uncertain_angles(values: Sequence[Expr]) -> list[Expr]:
    """Those that may be huge. NaN is no such angle."""
    bounds: dict[Expr, float] = {}
    for expr in (every := toposort(values)):
        sizes = [bounds[each] for each in expr.inputs]
        if expr.op == "const":
            bounds[expr] = abs(float(expr.value))
        elif expr.op in ("add", "subtract", "multiply", "negative") and expr.dtype.kind == "f":
            bounds[expr] = math.prod(sizes) if expr.op == "multiply" else sum(sizes)
        else:
            bounds[expr] = 1 if expr.op in ("sin", "cos", "tanh") else math.inf
    angles = (x.inputs[0] for x in every if x.op in PERIODIC)
    return [x for x in angles if not 2 * bounds[x] < NEAR_LIMITS[x.dtype.itemsize]]


def is_vectorised(expr: Expr) -> bool:
    """In a loop whose scalar variables differ from lane to lane."""
    if expr.op not in ELEMENTWISE or expr.op == "cast":
        return expr.op == "cast" or not expr.inputs
    dtype = expr.inputs[-1].dtype
    text = ELEMENTWISE[expr.op].c_text(dtype)
    if "@" not in text:
        return "lt_" not in text or expr.op.endswith("shift")
    is_instruction = ELEMENTWISE[expr.op].cost <= SLOW
    return is_instruction or math_name(text[1:].partition("(")[0], dtype).startswith("lt_")


def _as_choice(expr: Expr) -> str | None:
    """A blend's arguments. As `?:`, two of these in a row may become branches that stay."""
    if expr.op == "cast" and expr.inputs[0].dtype == BOOL:
        return "{0}, 1, 0"
    return {
        "where": "{0}, {1}, {2}",
        "maximum": "({0} > {1}) | ({0} != {0}), {0}, {1}",
        "minimum": "({0} < {1}) | ({0} != {0}), {0}, {1}",
        "fmax": "({0} > {1}) | ({1} != {1}), {0}, {1}",
        "fmin": "({0} < {1}) | ({1} != {1}), {0}, {1}",
        "sign": "{0} > 0, 1, lt_blend_{T}({0} < 0, -1, {0} + ({T})0)",
    }.get(expr.op)


def _long_conversion(cast: Expr) -> str | None:
    """What stands in for a cast between floats and 64-bit integers, if vectors have none."""
    (source,), kind = cast.inputs, value_type(cast.dtype)
    name = f"lt_{kind}_from_{value_type(source.dtype)}"
    if name not in header(__package__, "elementary.h") or not machine.lacks_long_conversions():
        return None
    is_short = source.op == "index" and max(-source.index[0].low, source.index[0].high) < 2**31
    return f"({kind})(i32)" if is_short else name


class CpuPrinter(Printer):
    is_in_lanes = False  # so that even what depends on no axis is vector code
    lane_axis: int | None = None  # of the vector loop that is open
    widened: Mapping[Expr, str] = {}  # loads that were made before the loop over the lanes

    def function_body(self) -> AbstractContextManager[None]:
        return self.out.declaring("hidden_zero", "const i32 hidden_zero = lt_opaque(0);")

    def data_form(self, index: ix.Index) -> str:
        """Hides where a gather's or a scatter's positions come from.

        If gcc 12 can trace them to a truth value, it takes the vector mask itself, so 1 becomes -1.
        """
        varies = any(isinstance(atom, ix.Operand) and atom.axes for atom in index.atoms())
        is_scalar = ix.ENTRY in index.axes()
        return "({} ^ hidden_zero)" if (varies or self.is_in_lanes) and not is_scalar else "{}"

    def text(self, expr: Expr) -> str:
        if expr in self.widened:
            return f"(bool){self.widened[expr]}"
        if expr.op == "load" and any(ex.guards(expr)):
            return self._guarded_load(expr)
        if not (expr.axes or self.is_in_lanes):
            if (value := ex.unclamped(expr)) and value in self.names:
                return f"lt_clamp_rarely({self.names[value]}, {self.names[expr.inputs[1]]})"
            return super().text(expr)
        kind, operands = value_type(expr.dtype), [self.names[each] for each in expr.operands]
        if expr.dtype.kind == "f" and (choice := _as_choice(expr)):
            return f"lt_blend_{kind}({choice.format(*operands, T=kind)})"
        if ix.ENTRY in expr.axes and (value := ex.unclamped(expr)):
            return f"lt_clamp_rarely({self.names[value]}, {operands[1]})"
        if expr.op == "cast" and (conversion := _long_conversion(expr)):
            return f"{conversion}({operands[0]})"
        if expr.op != "where":
            return super().text(expr)
        condition, yes, no = operands
        if expr.dtype.kind == "b":
            return f"({condition} & {yes}) | (!{condition} & {no})"
        return f"{no} ^ (({yes} ^ {no}) & -({kind}){condition})"

    def _guarded_load(self, load: Expr) -> str:
        buffer, lane = load.payload, self.lane_axis
        is_contiguous = lane is not None and self.flat(buffer, load.index).stride(lane) == 1
        plain, clamped, masks = list(load.index), [], []
        for k, (position, length) in enumerate(zip(load.index, buffer.shape, strict=True)):
            guards = list(ex.bounds(position, length))
            if is_contiguous and lane in position.axes():
                masks += guards
            elif guards:
                plain[k] = ix.ZERO
                step = self.flat(buffer, (*plain[:k], ix.fixed(1), *plain[k + 1 :])).offset
                step -= self.flat(buffer, tuple(plain)).offset
                last, scale = map(self.out.size, (length - 1, step))
                clamped.append(f"lt_clamp({self.index(position)}, {last}) * {scale}")
        address = " + ".join([*clamped, self.index(self.flat(buffer, tuple(plain)))])
        element = f"{buffer.slot.name}[{address}]"
        return f"{self.all_negative(masks)} ? {element} : 0" if masks else element
