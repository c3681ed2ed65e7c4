"""From a seed to a program."""

import ast
import functools
import warnings

import numpy as np

from tests.fuzz import control, derivatives, patterns
from tests.fuzz.builder import Builder, listed
from tests.fuzz.program import ROUNDED, Program

_THEMES = {
    None: 7,
    control.loop: 4,
    control.scan: 1,
    control.vmap: 4,
    derivatives.derivative: 4,
    patterns.stencil: 6,
    patterns.gradient: 2,
    patterns.products: 2,
    patterns.pairwise: 1,
    patterns.smooth: 2,
}


def _outputs(b):
    """What nothing else reads, and a few others: intermediates, arguments and repeats."""
    statements = ast.parse("\n".join(b.block.lines)).body
    names = [node for each in statements for node in ast.walk(each) if isinstance(node, ast.Name)]
    read = {node.id for node in names if isinstance(node.ctx, ast.Load)}
    rounded = [name for name in b.values if name.startswith(ROUNDED)]
    visible = b.block.arrays + rounded + [x for x in b.block.numbers if x not in b.arguments]
    written = [line.partition("[")[0] for line in b.block.lines]
    # lt.jit refuses to lose a write, also one through a view of an argument.
    views = [b.values[x] for x in written if x in b.values]
    written += [x for x in b.arguments if any(np.may_share_memory(b.values[x], v) for v in views)]
    outputs = [x for x in visible if (x not in read and x not in b.arguments) or x in written]
    outputs += b.rng.choices(visible, k=b.choice(0, 0, 1, 2) if outputs else 2)
    return outputs + outputs[:1] * b.chance(0.1)


@functools.lru_cache(maxsize=300)  # each back end is given the same programs
def generate(seed):
    b = Builder(seed)
    with warnings.catch_warnings(action="ignore"):
        (theme,) = b.rng.choices([*_THEMES], [*_THEMES.values()])
        if theme:
            control.statements(b, b.choice(0, 0, 1, 2))
            any(b.attempt(theme) for _ in range(5))
        control.statements(b, b.choice(0, 0, 1, 3) if theme else b.rng.randint(3, 12))
        while not b.block.lines:
            control.statements(b, 1)
    body = "\n".join([*b.block.lines, f"return {listed(_outputs(b))}"])
    arrays = [name for name in b.arguments if isinstance(b.values[name], np.ndarray)]
    donated = tuple(name for name in arrays if b.chance(0.7)) if b.chance(0.25) else ()
    return Program(b.arguments, ast.unparse(ast.parse(body)), donated).without_unused_arguments()
