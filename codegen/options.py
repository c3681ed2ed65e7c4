"""The settings that shape one compilation."""

import os
from dataclasses import dataclass

OPTIMISATIONS = (
    "simplify",  # constant folding, view algebra, dead carries
    "ranges",  # checks, wraps and clamps of indices go, or leave their loop
    "hoist",  # loop-invariant values leave their loop
    "inline",  # producers are computed where they are read
    "fuse",  # stages share a loop nest
    "rows",  # loop nests share their outermost loop
    "inplace",  # carries and updated arrays are overwritten
    "reuse",  # dead buffers give their memory to later ones
    "tile",  # stencil kernels, and iterations of them, share a pass over memory
    "members",  # each member of a mapped loop runs by itself, in place of array code with masks
    "lanes",  # a small member takes a SIMD lane or a CUDA thread, not a whole thread or block
    "vectorise",  # guard-free interiors on the CPU, 128-bit accesses in CUDA
)
LOOP_FORMS = ("persistent", "graph", "launches")


@dataclass(frozen=True)
class Options:
    fastmath: bool = False
    donated: frozenset[int] = frozenset()  # parameters whose memory the program may overwrite
    disabled: frozenset[str] = frozenset()
    loop_form: str | None = None  # how CUDA runs loops; None leaves it to the cost model
    stress: bool = False  # for tests: small arrays get the threads, tiles and pauses of large ones
    verifies: bool = False  # for tests: the graph is verified after every pass, not only before

    def enabled(self, optimisation: str) -> bool:
        return optimisation not in self.disabled

    @classmethod
    def from_environment(
        cls, fastmath: bool = False, donated: frozenset[int] = frozenset()
    ) -> "Options":
        disabled = _choices("LAZYTENSOR_DISABLE", OPTIMISATIONS)
        forms = _choices("LAZYTENSOR_CUDA_LOOP", LOOP_FORMS)
        if len(forms) > 1:
            raise ValueError(f"LAZYTENSOR_CUDA_LOOP takes one of {', '.join(LOOP_FORMS)}.")
        stress, verifies = (
            os.environ.get(f"LAZYTENSOR_{name}", "0") not in ("", "0")
            for name in ("STRESS", "VERIFY")
        )
        form = forms[0] if forms else None
        return cls(fastmath, donated, frozenset(disabled), form, stress, verifies)


def _choices(variable: str, known: tuple[str, ...]) -> list[str]:
    chosen = os.environ.get(variable, "").replace(",", " ").split()
    for name in chosen:
        if name not in known:
            raise ValueError(f"{variable} names {name!r}, but knows only {', '.join(known)}.")
    return chosen
