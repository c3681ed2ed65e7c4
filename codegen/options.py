"""The settings. Only this module reads `LAZYTENSOR_` variables, and the rest is given values."""

import functools
import os
from dataclasses import dataclass, replace
from typing import Any

OPTIMISATIONS = (
    "simplify",  # constant folding, view algebra, dead carries
    "ranges",  # checks, wraps and clamps of indices go, or leave their loop
    "hoist",  # loop-invariant values leave their loop
    "accumulators",  # an element that an inner loop keeps updating stays in a variable
    "columns",  # a matrix that is read down its columns is transposed first
    "widen",  # independent iterations of a loop become array code
    "threads",  # or else are dealt to threads
    "limits",  # sweeps stop at run-time lengths
    "inline",  # producers are computed where they are read
    "fuse",  # stages share a loop nest
    "rows",  # loop nests share their outermost loop
    "inplace",  # carries and updated arrays are overwritten
    "reuse",  # dead buffers give their memory to later ones
    "tile",  # stencil kernels, and iterations of them, share a pass over memory
    "members",  # each member of a mapped loop runs by itself, in place of array code with masks
    "lanes",  # a small member takes a SIMD lane or a CUDA thread, not a whole thread or block
    "vectorise",  # guard-free interiors on the CPU, 128-bit accesses in CUDA
    "generalise",  # a program that comes back with other sizes gets a binary that serves them all
    "host",  # a program that would crawl on one thread of a GPU runs on the host
)
BACKENDS = ("cpu", "cuda", "cuda-sim", "numpy")
LOOP_FORMS = ("persistent", "conditional", "graph", "launches")
MAX_THREADS = 256


@dataclass(frozen=True)
class Options:
    fastmath: bool = False
    donated: frozenset[int] = frozenset()  # parameters whose memory the program may overwrite
    disabled: frozenset[str] = frozenset()
    loop_form: str | None = None  # how CUDA runs loops; None leaves it to the cost model
    threads: int | None = None  # at most; None leaves it to the machine
    largest_fixed: int | None = None  # of the sizes in the source; None leaves it to past calls
    stress: bool = False  # for tests: small arrays get the threads, tiles and pauses of large ones
    verifies: bool = False  # for tests: the graph is verified after every pass, not only before

    def enabled(self, optimisation: str) -> bool:
        return optimisation not in self.disabled

    @classmethod
    def from_environment(cls, **given: Any) -> "Options":
        disabled = setting("DISABLE").replace(",", " ").split()
        options = cls(
            disabled=frozenset(_known("DISABLE", name, OPTIMISATIONS) for name in disabled),
            loop_form=choice("CUDA_LOOP", LOOP_FORMS),
            threads=number("NUM_THREADS", 1, MAX_THREADS),
            largest_fixed=number("LARGEST_FIXED", 1, 2**62),
            stress=setting("STRESS") not in ("", "0"),
            verifies=setting("VERIFY") not in ("", "0"),
        )
        return replace(options, **given)


def setting(name: str) -> str:
    return os.environ.get(f"LAZYTENSOR_{name}", "").strip()


def _known(name: str, value: str, known: tuple[str, ...]) -> str:
    if value not in known:
        raise ValueError(f"LAZYTENSOR_{name} is {value!r}, but takes {' or '.join(known)}.")
    return value


def choice(name: str, known: tuple[str, ...]) -> str | None:
    return _known(name, value, known) if (value := setting(name)) else None


def number(name: str, least: int, most: int) -> int | None:
    if (value := setting(name)) and not (value.isdecimal() and least <= int(value) <= most):
        raise ValueError(f"LAZYTENSOR_{name} is {value!r}, but takes {least} to {most:,}.")
    return int(value) if value else None


named_backend = functools.partial(choice, "BACKEND", BACKENDS)
