"""Lets programs that differ only in their sizes share one binary.

Each is still scheduled for its own sizes. *General* source then leaves a hole for every number that
may depend on them, and the holes are filled when the binary is loaded. Equal text is equal code, so
sharing can never be wrong; a printer that forgets a hole only causes another compilation.
"""

import hashlib
import math
import re
from typing import Any

import numpy as np

from codegen.graph.node import DType

TABLE = "lt_sizes"
# The table's first contents, by which it is found in a binary.
MARK = hashlib.sha256(TABLE.encode()).digest()[:16]

HOLE = re.compile(r"\$(\w+)=(\w+):(\w*)\$")
_KINDS = "u64", "u32", "u16", "u8", "i64", "i32", "i16", "i8", "f64", "f32"


class Sizes:
    def __init__(self, largest_fixed: int | None = None) -> None:
        """Without a size up to which they stay in the source, all do."""
        self._largest_fixed = largest_fixed or 0
        self.are_general = largest_fixed is not None
        self.table = bytearray()

    def varies(self, n: float) -> bool:
        return self.are_general and abs(n) > self._largest_fixed

    def __call__(self, n: int, within: float | None = None, role: str = "") -> str:
        """A size, or a number that follows from the size `within`.

        Equal numbers in one `role` share a variable, from which the C compiler sees that they are
        equal. That suits those that are seldom equal by chance.
        """
        if not self.varies(n if within is None else within):
            return str(n)
        return hole(n, np.dtype(np.int32 if abs(n) < 2**31 else np.int64), role)

    def may_depend(self, value: Any, dtype: DType) -> bool:
        """Whether a constant gets a hole. Those that a C compiler makes most of do not."""
        if dtype.kind != "f":
            return self.varies(int(value))
        fraction, exponent = math.frexp(abs(value))
        return self.are_general and 0 < fraction < 1 and (fraction > 0.5 or abs(exponent) > 5)

    def filled(self, lines: list[str]) -> tuple[list[str], list[str]]:
        """A function's lines with a variable in each hole, and the variables' declarations."""
        declarations: list[str] = []
        shared: dict[str, str] = {}

        def variable(found: re.Match[str]) -> str:
            if found[0] in shared:
                return shared[found[0]]
            number, kind = len(self.table) // 8, found[1]
            self.table += bytes.fromhex(found[2]).ljust(8, b"\0")
            declarations.append(f"const {kind} n{number} = {TABLE}[{number}].as_{kind};")
            if found[3]:
                shared[found[0]] = f"n{number}"
            return f"n{number}"

        return [HOLE.sub(variable, line) if "$" in line else line for line in lines], declarations

    def definition(self, qualifier: str = "", condition: str = "1") -> str:
        """Where the preprocessor's `condition` fails, the table is only declared."""
        if not self.table:
            return ""
        members = " ".join(f"{kind} as_{kind};" for kind in _KINDS)
        words = ", ".join(f"{{{word}ULL}}" for word in np.frombuffer(MARK, np.uint64))
        union = f"typedef union {{ {members} }} Size;\n"
        table = f"{qualifier}Size {TABLE}[{len(self.table) // 8 + 2}]"
        return f"{union}#if {condition}\n{table} = {{{words}}};\n#else\nextern {table};\n#endif\n\n"


def hole(value: Any, dtype: DType, role: str = "") -> str:
    return f"${dtype.kind}{8 * dtype.itemsize}={dtype.type(value).tobytes().hex()}:{role}$"


def with_table(binary: bytes, table: bytes) -> bytes:
    """The same, with other contents in its table, unless no code was left to read that."""
    before, mark, after = binary.partition(MARK)
    assert MARK not in after
    return before + table + (mark + after)[len(table) :] if mark else binary
