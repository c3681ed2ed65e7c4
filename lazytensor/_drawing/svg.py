"""Writes a plan as SVG. All text goes through ElementTree, which escapes it."""

import linecache
import math
import textwrap
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import networkx

from codegen.backends.executable import Pass, Plan
from lazytensor._drawing.layout import Lane, Layout, lay_out
from lazytensor._drawing.words import size_in_words

FONT, CHARACTER, LINE = 12, 7.25, 16  # the size, and a monospace character's width and height
PADDING, MARGIN, ARROW = 8, 16, 7
COLUMNS = 64
MAX_LINES = 6  # of operations, and of source; a tooltip has the rest
INK, FAINT, WIRE = "#1f2933", "#66727f", "#8793a0"

# Fill and outline. A notebook shares style sheets and ids between pictures, so there are none.
_COLOURS = {
    "kernel": ("#dcebfb", "#2f6fb3"),
    "library call": ("#fde9cf", "#b86a10"),
    "argument": ("#dff3e3", "#37824a"),
    "array": ("#f1f3f5", "#8793a0"),
    "result": ("#ece2f8", "#7550a8"),
}


class Box(NamedTuple):
    kind: str
    heading: str
    lines: tuple[tuple[str, str], ...] = ()  # text and colour
    tooltip: str = ""

    @property
    def is_array(self) -> bool:
        return self.kind not in ("kernel", "library call")

    @property
    def width(self) -> float:
        longest = max(map(len, [self.heading, *(text for text, _ in self.lines)]))
        return longest * CHARACTER + 2 * PADDING

    @property
    def height(self) -> float:
        return LINE + PADDING + (len(self.lines) * LINE + PADDING if self.lines else 0)


def _printable(text: str) -> str:
    """XML cannot hold control characters, even escaped."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)


def _few(lines: list[str]) -> list[str]:
    if len(lines) > MAX_LINES:
        lines = [*lines[: MAX_LINES - 1], f"and {len(lines) - MAX_LINES + 1} more lines"]
    return [line if len(line) <= COLUMNS else line[: COLUMNS - 1] + "…" for line in lines]


def _pass_box(each: Pass) -> Box:
    sweeps = each.summary.split(" | ")
    work = [x for sweep in sweeps for x in textwrap.wrap(sweep, COLUMNS, subsequent_indent="  ")]
    source = [
        f"{origin.short} · {linecache.getline(*origin).strip()}".removesuffix(" · ")
        for origin in sorted(set(each.origins))
    ]
    heading = " · ".join([each.name, size_in_words(each.bytes), *each.within[-1:]])
    lines = *((x, INK) for x in _few(work)), *((x, FAINT) for x in _few(source))
    tooltip = "\n".join([*each.within, *sweeps, *source])
    return Box("library call" if each.is_library else "kernel", _few([heading])[0], lines, tooltip)


def _boxes(plan: Plan) -> Any:
    """An array gets a new box each time that it is written, so there is no cycle."""
    graph = networkx.DiGraph()
    latest: dict[str, int] = {}

    def added(box: Box) -> int:
        node = len(graph)
        graph.add_node(node, box=box, width=box.width, height=box.height, wraps=not box.is_array)
        return node

    def array(name: str) -> int:
        role, type = plan.arrays.get(name.split()[0], ("array", None))
        latest[name] = added(Box(role, _few([f"{name} {type}" if type else name])[0]))
        return latest[name]

    for each in plan.passes:
        sources = [latest[name] if name in latest else array(name) for name in each.reads]
        node = added(_pass_box(each))
        graph.add_edges_from((source, node) for source in sources)
        graph.add_edges_from([(node, array(name)) for name in each.writes])
    return graph


def _add(parent: Element, tag: str, text: str | None = None, **attributes: Any) -> Element:
    values = {
        name.replace("_", "-"): f"{value:.1f}" if isinstance(value, float) else str(value)
        for name, value in attributes.items()
    }
    element = ElementTree.SubElement(parent, tag, values)
    element.text = text and _printable(text)
    return element


def _draw_box(parent: Element, box: Box, left: float, top: float) -> None:
    fill, outline = _COLOURS[box.kind]
    group = _add(parent, "g", data_kind=box.kind)
    if box.tooltip:
        _add(group, "title", box.tooltip)
    radius = box.height / 2 if box.is_array else 4 * (box.kind == "kernel")
    place = {"x": left, "y": top, "width": box.width, "height": box.height}
    _add(group, "rect", None, **place, rx=radius, fill=fill, stroke=outline)
    weight = "normal" if box.is_array else "bold"
    _add(group, "text", box.heading, x=left + PADDING, y=top + LINE, fill=INK, font_weight=weight)
    if box.lines:
        body = top + LINE + PADDING
        place = {
            "x": left + 1,
            "y": body,
            "width": box.width - 2,
            "height": top + box.height - body - 1,
        }
        _add(group, "rect", None, **place, rx=radius, fill="white")
        for k, (text, colour) in enumerate(box.lines, 1):
            indent = (len(text) - len(text.lstrip())) * CHARACTER
            _add(
                group,
                "text",
                text.lstrip(),
                x=left + PADDING + indent,
                y=body + k * LINE,
                fill=colour,
            )


def _wires(graph: Any, layout: Layout) -> Iterator[tuple[str, str]]:
    """The path of each link, and of its arrowhead."""
    centres = layout.centres

    def port(node: Hashable, other: Hashable) -> float:
        """On a kernel, lines attach apart, each towards where it is going."""
        if isinstance(node, Lane) or graph.nodes[node]["box"].is_array:
            return centres[node]
        reach: float = graph.nodes[node]["width"] / 2 - PADDING
        offset = centres[other] - centres[node]
        return centres[node] + reach * offset / math.hypot(reach, offset)

    for source, target in layout.links:
        (top, bottom), end = layout.spans[source], layout.spans[target][0]
        start = top if isinstance(source, Lane) else top + graph.nodes[source]["height"]
        x, to, head = port(source, target), port(target, source), ""
        if not isinstance(target, Lane):
            head = f"M{to:.1f} {end:.1f}l-3.5 -{ARROW}h7z"
            end -= ARROW
        middle = (bottom + end) / 2
        curve = f"C{x:.1f} {middle:.1f} {to:.1f} {middle:.1f} {to:.1f} {end:.1f}"
        yield f"M{x:.1f} {start:.1f}V{bottom:.1f}{curve}", head


def render(plan: Plan, headline: str) -> str:
    graph = _boxes(plan)
    layout = lay_out(graph)
    kinds = {box.kind for _, box in graph.nodes(data="box")}
    legend = [Box(kind, kind) for kind in _COLOURS if kind in kinds]
    title = headline.replace("; ", ";\n").splitlines()
    width = max(layout.width, max(COLUMNS, *map(len, title)) * CHARACTER) + 2 * MARGIN
    top = 2 * MARGIN + len(title) * LINE
    height = top + layout.height + 3 * MARGIN + LINE + PADDING

    size = {"width": round(width), "height": round(height)}
    root = _add(
        Element("document"),
        "svg",
        xmlns="http://www.w3.org/2000/svg",
        viewBox="0 0 {width} {height}".format(**size),
        font_family="DejaVu Sans Mono, Menlo, Consolas, monospace",
        font_size=FONT,
        role="img",
        aria_label=headline,
        width=size["width"],
        height=size["height"],
    )
    _add(root, "rect", None, **size, fill="white")
    for k, line in enumerate(title):
        _add(root, "text", line, x=MARGIN, y=MARGIN + FONT + k * LINE, fill=INK)
    picture = _add(root, "g", transform=f"translate({(width - layout.width) / 2:.1f} {top})")
    wires = list(_wires(graph, layout))
    _add(picture, "path", d="".join(line for line, _ in wires), fill="none", stroke=WIRE)
    _add(picture, "path", d="".join(head for _, head in wires), fill=WIRE)
    for node, box in graph.nodes(data="box"):
        _draw_box(picture, box, layout.centres[node] - box.width / 2, layout.spans[node][0])
    left = float(MARGIN)
    for box in legend:
        _draw_box(root, box, left, height - MARGIN - box.height)
        left += box.width + PADDING
    return ElementTree.tostring(root, encoding="unicode")
