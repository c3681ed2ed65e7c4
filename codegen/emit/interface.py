"""What the host must know of generated code in order to run it. A process that finds its plan on
disk imports this, and neither the printers nor the scheduler.
"""

from codegen.graph.node import DType

# The state's first fields. They and the slots' pointers, which follow, take eight bytes each.
STATUS, RESUME, FUEL = range(3)
WORDS = "status", "resume", "fuel"
HEADER = (
    "i64 status;  // the number of the check that failed, or zero",
    "i64 resume;  // the number of the loop or call that paused, or zero",
    "i64 fuel;    // the work left before the next pause",
)

TYPES = """\
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
"""


def value_type(dtype: DType) -> str:
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"
