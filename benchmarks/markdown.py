"""Figures, tables and notes as Markdown that also reads well in a terminal."""

import statistics
from collections.abc import Iterable, Sequence

from benchmarks.harness import Comparison

ABSENT = "-"


def _scaled(value: float, units: Sequence[str]) -> str:
    for unit in units[:-1]:
        if abs(value) < 999.5:
            return f"{value:.3g} {unit}"
        value /= 1000
    return f"{value:.3g} {units[-1]}"


def duration(seconds: float | None) -> str:
    return ABSENT if seconds is None else _scaled(seconds * 1e9, ["ns", "µs", "ms", "s"])


def size(nbytes: float | None) -> str:
    return ABSENT if nbytes is None else _scaled(nbytes, ["B", "kB", "MB", "GB", "TB"])


def ratio(value: float | None) -> str:
    return ABSENT if value is None else f"{value:.{2 if value < 10 else 1}f}"


def geometric_mean(values: Sequence[float | None]) -> float | None:
    """None if any is missing, since a mean over fewer would pass for the whole."""
    return statistics.geometric_mean(values) if values and None not in values else None


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, *rows]
    first, *rest = (max(3, *map(len, column)) for column in zip(*lines, strict=True))
    lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in rest)])
    return "\n".join(
        f"| {' | '.join([name.ljust(first), *map(str.rjust, cells, rest)])} |"
        for name, *cells in lines
    )


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def notes(comparisons: Sequence[Comparison]) -> str:
    """Each note once, with the workloads that it concerns."""
    names: dict[str, list[str]] = {}
    for comparison in comparisons:
        for note in comparison.notes:
            names.setdefault(note, []).append(comparison.name)
    return bullets(
        note if len(concerned) == len(comparisons) > 1 else f"{', '.join(concerned)}: {note}"
        for note, concerned in names.items()
    )


def fastest_forms(comparisons: Sequence[Comparison], contenders: Sequence[str]) -> str:
    rows = [[c.name, *(c.form(name) or ABSENT for name in contenders)] for c in comparisons]
    return table(["Fastest form", *contenders], rows) if contenders else ""


def paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
