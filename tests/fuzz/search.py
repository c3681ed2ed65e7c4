"""Tries one seed, and describes what went wrong."""

from tests.fuzz.generate import generate
from tests.fuzz.program import Settings
from tests.fuzz.shrink import shrink


def try_seed(seed, backend, check, shrink_seconds=60):
    """A report on the smallest failing program that `seed` leads to, or None if it passes."""
    program, settings = generate(seed), Settings.draw(seed, backend)
    fault = check(program, settings, backend)
    if fault is None:
        return None
    program, settings, fault = shrink(program, settings, backend, fault, check, shrink_seconds)
    return (
        f"Seed {seed} fails on {backend}: {fault.kind}\n{fault.detail.rstrip()}\n\n"
        f"# Shrunk from: python -m tests.fuzz --backend {backend} --only {seed}\n"
        f"# {settings}\n{program.script(backend)}\n"
    )
