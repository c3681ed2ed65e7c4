"""Scalar C in the forms that vectorisers handle well, and correctly.

gcc 12 gives conditional loads the wrong mask when they are interleaved, and makes such loads out of
any `?:` whose arm it can sink one into. So a choice is a blend of bits, and a load is conditional
only if it is contiguous. Any other stays inside its buffer by clamping; its value is not used.
"""

from codegen.emit.scalar import Printer, value_type
from codegen.emit.text import header
from codegen.graph.node import DType
from codegen.schedule import expr as ex
from codegen.schedule import index as ix
from codegen.schedule.expr import Expr


def math_name(name: str, dtype: DType, near: bool = False) -> str:
    """Our own function where there is one. With `near`, angles are known not to be huge."""
    variant = "_near" if near and name in ("sin", "cos") else ""
    ours = f"lt_{name}{variant}_{value_type(dtype)}"
    if ours in header(__package__, "elementary.h"):
        return ours
    return f"__builtin_{name}{'f' if dtype.itemsize == 4 else ''}"


class CpuPrinter(Printer):
    lane_axis: int | None = None  # of the vector loop that is open

    def text(self, expr: Expr) -> str:
        if expr.op == "load" and any(ex.guards(expr)):
            return self._guarded_load(expr)
        if expr.op != "where" or not expr.axes:
            return super().text(expr)
        condition, yes, no = (self.names[each] for each in expr.inputs)
        kind = value_type(expr.dtype)
        if expr.dtype.kind == "f":
            return f"lt_blend_{kind}({condition}, {yes}, {no})"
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
                clamped.append(f"lt_clamp({self.index(position)}, {length - 1}) * {step}")
        address = " + ".join([*clamped, self.index(self.flat(buffer, tuple(plain)))])
        element = f"{buffer.slot.name}[{address}]"
        return f"{self.all_negative(masks)} ? {element} : 0" if masks else element
