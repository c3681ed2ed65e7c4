"""Draws each contender's speed-up over a baseline, a row for each workload."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness import Comparison

STYLES = {
    "lazytensor": ("#0b5cad", "o"),
    "JAX": ("#e69f00", "s"),
    "torch.compile": ("#cc4c6e", "^"),
    "PyTensor": ("#6a7a70", "D"),
    "cupy.fuse": ("#009e73", "D"),
}


def draw(comparisons: Sequence[Comparison], baseline: str, title: str, path: Path) -> str:
    """Saves a PNG, and gives the Markdown that shows it or says why there is none."""
    path.unlink(missing_ok=True)
    rows = [c for c in comparisons if baseline in c.times and c.times.keys() & STYLES.keys()]
    if not rows:
        return f"There is no chart, as it needs times for {baseline}."
    try:
        from matplotlib import ticker
        from matplotlib.figure import Figure
    except ImportError:
        return "There is no chart, as matplotlib is not installed."

    figure = Figure(figsize=(8, 1.6 + 0.33 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for name, (colour, marker) in STYLES.items():
        points = [(c.speedup(name, baseline), y) for y, c in enumerate(rows) if name in c.times]
        if points:
            ours = name == "lazytensor"
            style = {"color": colour, "marker": marker, "s": 70 if ours else 30, "zorder": 3 + ours}
            axes.scatter(*zip(*points, strict=True), label=name, **style)
    axes.axvline(1, color="0.3", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axes.set_yticks(range(len(rows)), [c.name for c in rows])
    axes.set(xlabel=f"Speed-up over eager {baseline}", ylim=(len(rows) - 0.4, -0.6), title=title)
    axes.grid(color="0.9")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(STYLES), frameon=False)
    figure.savefig(path, dpi=130)
    return f"![Speed-up over eager {baseline}]({path.name})"
