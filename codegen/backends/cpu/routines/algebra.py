"""Plans products, and calls of LAPACK. Members share out stacks, products and right-hand sides."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from codegen.backends.cpu import blas, machine
from codegen.backends.cpu.routines import stacks
from codegen.backends.cpu.routines.native import Native, members_for
from codegen.backends.cpu.routines.stacks import Grid
from codegen.emit.interface import value_type
from codegen.graph.node import DType
from codegen.graph.routine import Algebra, Gemm, Invocation

MAX_CALLERS = 64  # at once, for which OpenBLAS has buffers
NARROWEST = 16  # piece of a side, as in stacks.c
TERMS = 256  # of a product that are summed at a time
THREADED_WORK = 1_000_000  # from which BLAS's own threads speed a call up
MAX_COUNT = 2**31 - 1  # SciPy's LAPACK counts in 32 bits

_FUNCTIONS = {  # for real matrices, and for complex ones where they differ
    "lu": ["getrf"],
    "cholesky": ["potrf"],
    "exchange": [],
    "triangular": ["trsv", "trsm", "gemm"],
    "lu_solve": ["trsv", "trsm", "gemm"],
    "eigh": ["syevd"],
    "svd": ["gesdd"],
    "qr": ["geqrf", "orgqr"],
}
_COMPLEX = {"syevd": "heevd", "orgqr": "ungqr"}


def _addresses(names: Sequence[str], dtype: DType) -> list[int]:
    return [blas.function(_COMPLEX.get(x, x) if dtype.kind == "c" else x, dtype) for x in names]


def _members(invocation: Invocation, team: int) -> int:
    return min(members_for(invocation.routine.work(invocation.operands), team), MAX_CALLERS)


def _grid(members: int, batch: int, rows: int, columns: int) -> Grid:
    """The one with the smallest piece. Each packs its own operands, so squares are best."""

    def time(grid: Grid) -> float:
        height, width = rows / grid.rows, columns / grid.columns
        return -(-batch // grid.stacks) * (height + NARROWEST) * (width + NARROWEST)

    def ways(length: int, most: int) -> range:
        return range(1, min(max(length // NARROWEST, 1), most) + 1)

    cuts = ((r, c) for r in ways(rows, members) for c in ways(columns, members // r))
    return min((Grid(min(members // (r * c), batch), r, c) for r, c in cuts), key=time)


def product_code(dtype: DType) -> tuple[tuple[str, str], int]:
    """For `products.c`, with the most columns in a block."""
    lanes = machine.registers().nbytes // dtype.itemsize
    tiles = max(machine.own_cache_bytes() // (2 * TERMS * 3 * lanes * dtype.itemsize), 1)
    sizes = f"LANES = {lanes}, TERMS = {TERMS}, BLOCK_COLUMNS = {3 * lanes * tiles}"
    settings = f"typedef {value_type(dtype)} real;\nenum {{ {sizes} }};\n"
    return ("stacks.h products.c", settings), 3 * lanes * tiles


def product(p: Gemm, invocation: Invocation, team: int) -> Native:
    """Our own is ahead of OpenBLAS's where registers are many, unless only that has threads."""
    members = _members(invocation, team)
    grid = _grid(members, p.batch, p.m, p.n)
    planned = functools.partial(
        stacks.planned,
        "lt_product",
        invocation.types,
        dtype=p.dtype,
        batch=p.batch,
        sizes=(p.m, p.n, p.k),
        flags=(p.transpose_a, p.transpose_b),
    )
    is_left_alone = team == 1 and invocation.routine.work(invocation.operands) > THREADED_WORK
    if p.dtype.kind == "c" or machine.registers().number < 32 or is_left_alone:
        functions = functools.partial(_addresses, ["gemm"], p.dtype)
        return planned(grid=grid, functions=functions, uses_blas=True)
    if p.is_symmetric:
        grid = Grid(grid.stacks, grid.rows * grid.columns, is_triangle=True)
    code, columns = product_code(p.dtype)
    counts = 8 * (TERMS + 16), min(p.k, TERMS) * min(columns, p.n + 48)
    own = planned(
        grid=grid, functions=list, regions=[n * p.dtype.itemsize for n in counts], code=code
    )
    return own._replace(workspace_bytes=own.workspace_bytes // own.members * members)


def _workspace(what: Algebra, m: int, n: int, k: int, is_complex: bool) -> list[int]:
    """In elements: the matrix, `work`, `rwork`, `iwork` and more, as stacks.c uses them.

    `work` is the least that LAPACK's manual asks for, and room for panels of 64. Integers get two
    elements each.
    """
    short, long, panels = min(m, n), max(m, n), 64 * (m + n) + 8192
    has_vectors = what.name in ("eigh", "svd") and what.flags[0]
    if what.name == "eigh":
        square = n * n * has_vectors
        reals = (square + 3 * n + 1) * is_complex
        return [n * n, (2 - is_complex) * square + 6 * n + panels, reals, 2 * (5 * n + 3), n]
    if what.name == "svd":
        square = short * short * has_vectors
        reals = max(5 * square, 2 * long * short * has_vectors + 2 * square) + 7 * short
        work = (2 if is_complex else 4) * square + 10 * short + long + panels
        left, right = (m, n) if what.flags[1] else (short, short)
        vectors = m * left * has_vectors, right * n * has_vectors
        return [m * n, work, reals * is_complex, 16 * short, *vectors, short]
    if what.name == "qr":
        return [m * max(n, k), panels + 64 * k, short]
    return [2 * n] * (what.name == "lu")


def planned(what: Algebra, invocation: Invocation, team: int) -> Native | None:
    """The last operand is the matrix to be factored, or else the right-hand sides."""
    (*leading, m, n), dtype = invocation.operands[-1]
    batch, members = math.prod(leading), _members(invocation, team)
    k = invocation.results[0].shape[-1] if what.name == "qr" and what.flags[0] else min(m, n)
    has_vectors = what.name in ("eigh", "svd") and what.flags[0]
    working = np.result_type(dtype, np.float64) if has_vectors else dtype
    counts = _workspace(what, m, n, k, dtype.kind == "c")
    is_by_columns = what.name in ("exchange", "triangular", "lu_solve")
    if max(m * n, m * m * is_by_columns, *counts) > MAX_COUNT:
        return None
    return stacks.planned(
        f"lt_{what.name}",
        invocation.types,
        dtype=dtype,
        batch=batch,
        sizes=(m, n, k),
        grid=_grid(members, batch, 1, n if is_by_columns else 1),
        functions=functools.partial(_addresses, _FUNCTIONS[what.name], working),
        flags=(*what.flags, *counts[1:2]),
        regions=[count * working.itemsize for count in counts],
        uses_blas=bool(_FUNCTIONS[what.name]),
    )
