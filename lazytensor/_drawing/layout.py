"""Places the boxes of a directed acyclic graph in rows, after Sugiyama, Tagawa and Toda (1981)."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

import networkx
import numpy as np
from scipy.optimize import isotonic_regression

GAP = 18  # between neighbours in a row
ROW_GAP = 30
MAX_ROW_WIDTH = 1300  # independent boxes beyond this move to a later row
SWEEPS = 8
CENTRING = 0.8  # without a pull to the middle, a long chain drifts sideways


class Lane(NamedTuple):
    """Where all the edges from one node cross a row, as one line."""

    source: Hashable
    row: int


@dataclass(frozen=True)
class Layout:
    centres: dict[Hashable, float]  # of nodes and lanes
    spans: dict[Hashable, tuple[float, float]]  # their tops and bottoms
    links: list[tuple[Hashable, Hashable]]  # each from one row to the next
    width: float
    height: float


def _rows(graph: Any) -> dict[Hashable, int]:
    """Topological generations, with each source moved down to its first reader."""
    rows: dict[Hashable, int] = {}
    used: Counter[int] = Counter()
    # Ties go by the program's order, so that what a crowded row pushes down stays together.
    for node in networkx.lexicographical_topological_sort(graph):
        row = max((rows[source] + 1 for source in graph.pred[node]), default=0)
        width = graph.nodes[node]["width"] * graph.nodes[node]["wraps"]
        while width and used[row] and used[row] + width > MAX_ROW_WIDTH:
            row += 2
        rows[node] = row
        used[row] += width
    for node in graph:
        if not graph.pred[node] and graph.succ[node]:
            rows[node] = min(rows[reader] for reader in graph.succ[node]) - 1
    return rows


def _with_lanes(graph: Any, rows: dict[Hashable, int]) -> Any:
    """The graph in which every edge joins neighbouring rows."""
    short = networkx.DiGraph()
    for node, size in graph.nodes(data=True):
        short.add_node(node, row=rows[node], **size)
    for node in graph:
        line = [node]
        for row in range(rows[node] + 1, max(map(rows.__getitem__, graph.succ[node]), default=0)):
            line.append(Lane(node, row))
            short.add_node(line[-1], row=row, width=0, height=0)
        networkx.add_path(short, line)
        short.add_edges_from((line[rows[x] - rows[node] - 1], x) for x in graph.succ[node])
    return short


def _packed(graph: Any, wishes: dict[Hashable, float]) -> dict[Hashable, float]:
    """The centres nearest to `wishes`, in their order, at which a row's boxes do not overlap."""
    row = sorted(wishes, key=wishes.__getitem__)
    widths = np.array([graph.nodes[node]["width"] + GAP for node in row])
    least = np.cumsum(widths) - widths / 2
    # Lanes weigh more, so that long lines run straight.
    weights = [4 if isinstance(node, Lane) else 1 for node in row]
    slack = isotonic_regression([wishes[node] for node in row] - least, weights=weights).x
    return dict(zip(row, (least + slack).tolist(), strict=True))


def lay_out(graph: Any) -> Layout:
    """Nodes are numbers, with a `width`, a `height`, and `wraps` if they may leave a full row."""
    short = _with_lanes(graph, _rows(graph))
    by_row: dict[int, list[Hashable]] = {}
    for node, number in short.nodes(data="row"):
        by_row.setdefault(number, []).append(node)
    rows = [by_row[number] for number in sorted(by_row)]

    centres: dict[Hashable, float] = {}
    for row in rows:
        centres |= _packed(short, dict.fromkeys(row, 0.0))
    for sweep in range(SWEEPS):
        for row in rows[:: -1 if sweep % 2 else 1]:
            wishes = {}
            for node in row:
                near = [*short.pred[node], *(short.succ[node] if sweep else ())] or [node]
                near = [x for x in near if isinstance(x, Lane) and isinstance(node, Lane)] or near
                pull = CENTRING ** (0.25 if isinstance(node, Lane) else 1)
                wishes[node] = pull * fmean(centres[x] for x in near)
            centres |= _packed(short, wishes)

    spans: dict[Hashable, tuple[float, float]] = {}
    top = 0.0
    for row in rows:
        heights = {node: short.nodes[node]["height"] for node in row}
        spans |= dict.fromkeys(row, (top, top + max(heights.values())))
        top += max(heights.values()) + ROW_GAP
    halves = {node: width / 2 for node, width in short.nodes(data="width")}
    left = min((centres[node] - halves[node] for node in short), default=0)
    right = max((centres[node] + halves[node] for node in short), default=0)
    centres = {node: x - left for node, x in centres.items()}
    return Layout(centres, spans, list(short.edges), right - left, max(top - ROW_GAP, 0))
