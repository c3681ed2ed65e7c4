"""Times one loop in each form as it grows, to find the sizes at which the best form changes."""

import functools
from collections.abc import Sequence
from unittest import mock

import numpy as np

from benchmarks import markdown as md
from benchmarks.harness import Comparison, Contender, Runner, compare
from benchmarks.peers import gpu
from benchmarks.problems import Problem
from codegen.backends.cuda import forms

# Each with its setting, and the bytes up to which a persistent kernel is to have one block.
FORMS = {
    "one block": ("persistent", np.inf),
    "grid": ("persistent", -1),
    "conditional": ("conditional", 0),
    "graph": ("graph", 0),
}
LARGEST_ALONE = 1 << 22  # bytes, beyond which one block is not worth timing


def _step(xp, state, data):
    return ((xp.roll(state[0], 1) + state[0]) / 2,)


def _build(backend: str, setting: str, one_block: float, problem: Problem) -> Runner:
    with mock.patch.object(forms, "ONE_BLOCK_BYTES", one_block):
        (build,) = gpu.lazytensor(backend, setting).forms(problem).values()
        return build()


def _contender(backend: str, name: str) -> Contender:
    build = functools.partial(_build, backend, *FORMS[name])
    return Contender(f"lazytensor, {name}", lambda problem: {"": lambda: build(problem)})


def measure(backend: str) -> list[Comparison]:
    is_real, found = backend == "cuda", []
    for moved in (1 << k for k in (range(13, 28) if is_real else (13, 15))):
        start = np.random.default_rng(0).random(moved // 8, np.float32)
        problem = Problem(md.size(moved), _step, 512 if is_real else 4, (start,), ())
        names = [name for name in FORMS if name != "one block" or moved <= LARGEST_ALONE]
        contenders = [_contender(backend, name) for name in names]
        found.append(compare(problem, contenders, 3 if is_real else 1, moved <= LARGEST_ALONE))
        found[-1].facts["bytes"] = moved
    return found


def _last_win(comparisons: Sequence[Comparison], form: str, *rivals: str) -> str:
    others = [f"lazytensor, {name}" for name in rivals]
    wins = (c for c in comparisons if (c.speedup(f"lazytensor, {form}", *others) or 0) > 1)
    return md.size(max((c.facts["bytes"] for c in wins), default=0))


def render(comparisons: Sequence[Comparison]) -> str:
    rows = [
        [c.name, *(md.duration(c.seconds(f"lazytensor, {x}")) for x in FORMS)] for c in comparisons
    ]
    thresholds = [
        [
            "ONE_BLOCK_BYTES",
            md.size(forms.ONE_BLOCK_BYTES),
            _last_win(comparisons, "one block", "grid"),
        ],
        [
            "PERSISTENT_BYTES",
            md.size(forms.PERSISTENT_BYTES),
            _last_win(comparisons, "grid", "graph"),
        ],
    ]
    return md.paragraphs(
        "Time per iteration of a stencil, by the bytes that it moves.",
        md.table(["Moved", *FORMS], rows),
        md.table(["Threshold", "In the source", "Measured"], thresholds),
        md.notes(comparisons),
    )
