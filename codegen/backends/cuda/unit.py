"""What the forms of a CUDA translation unit share: the prelude, the kernels and folded partials."""

from collections.abc import Iterable
from typing import NamedTuple

from codegen.backends.cuda import kernels
from codegen.backends.cuda.target import SHARED_BYTES, THREADS
from codegen.emit import control, interface, scalar
from codegen.emit.text import Source, header
from codegen.schedule.program import Barrier, Combine, Kernel, Shared, Statement, accesses

PRELUDE = f"""{interface.TYPES}#define LT_THREADS {THREADS}
#define LT_INLINE static __device__ __forceinline__
#define LT_INF_f32 __int_as_float(0x7f800000)
#define LT_INF_f64 __longlong_as_double(0x7ff0000000000000LL)
#define LT_NAN_f32 __int_as_float(0x7fc00000)
#define LT_NAN_f64 __longlong_as_double(0x7ff8000000000000LL)

"""
# Given no number of blocks, ptxas spills to reach an occupancy of its own choosing.
ENTRY = f'extern "C" __global__ void __launch_bounds__({THREADS}, 1)'


class Code(NamedTuple):
    source: str
    sizes: bytes  # that fill its holes


def declare_scratch(out: Source, users: Iterable[object]) -> None:
    if size := max((kernels.scratch_bytes(k) for k in users if isinstance(k, Kernel)), default=0):
        if out.size.are_general:
            size = max(size, min(1 << (size - 1).bit_length(), SHARED_BYTES))
        out.line(f"__shared__ __align__(16) char scratch[{size}];")


def finished(out: Source) -> Code:
    body = str(out)
    body = scalar.helpers_for(body, kernels.math_name) + body
    table, needed = out.size.definition("__constant__ "), header(__package__, "team.cuh").needed_by
    return Code(PRELUDE + needed(body) + table + body, bytes(out.size.table))


class CudaStatements(control.Statements):
    leader = "blockIdx.x == 0 && threadIdx.x == 0"

    def printer(self) -> scalar.Printer:
        return kernels.DevicePrinter(self.out, self.math_name)

    def scalar_statement(self, statement: Statement) -> None:
        touched = {buffer.slot for each in accesses(statement) for buffer in each}
        kernels.assume_global(self.out, sorted(touched))
        super().scalar_statement(statement)

    def combine(self, statement: Combine) -> None:
        dtype = statement.scalar.dtype
        folded = kernels.fold_call(statement.fold, dtype, "total")
        self.fold_partials(statement, dtype, "threadIdx.x", "k += LT_THREADS", folded)


class WholeProgram(CudaStatements, control.Resumable):
    """For a grid, whose blocks meet at barriers of our own."""

    barrier_work = 200
    team_size = "gridDim.x"
    fuel = "given_fuel"

    def team_statement(self, statement: Shared) -> None:
        if isinstance(statement, Kernel):
            self.out.line(kernels.call(statement, self.program.passes[statement]))
        else:
            assert isinstance(statement, Barrier), statement
            self.leave()

    def leave(self) -> None:
        self.out.line("lt_barrier(&state->arrivals);")
