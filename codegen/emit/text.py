"""Indented source text, and headers of which a unit takes only what it uses."""

import contextlib
import functools
import re
from collections.abc import Iterator
from importlib import resources

from codegen.emit.sizes import HOLE, Sizes

_NAME = re.compile(r"\blt_\w+")
_DEFINITION = re.compile(r"\b(lt_\w+) ?[({=\[]")
_HORNER = re.compile(r"HORNER_(f32|f64)\((.*?)\)", re.DOTALL)
_FLOATS = ("f32", "u32", "f"), ("f64", "u64", "")
# Of a buffer, or of a function. A hole is passed over whole, as its digits may read like one.
_OWN_NAME = re.compile(rf"{HOLE.pattern}|(?<!->)\b(?:(?P<buffer>[as]_?\d+)|k\d\w*)\b")
_COMMENT = re.compile(r"//.*")


class Source:
    def __init__(self, largest_fixed: int | None = None) -> None:
        self.size = Sizes(largest_fixed)
        self._lines: list[str] = []
        self._depth = 0
        self._functions: dict[str, str] = {}  # each one's name, by its text without any names
        self._aliases: dict[str, str] = {}
        self._spans: list[tuple[int, int]] = []  # of their lines

    def line(self, text: str = "") -> None:
        self._lines.append("    " * self._depth + text if text else "")

    @contextlib.contextmanager
    def block(self, opening: str = "", close: str = "}") -> Iterator[None]:
        self.line(f"{opening} {{".lstrip())
        start = len(self._lines)
        self._depth += 1
        yield
        if self._depth == 1 and self.size.are_general:  # of a function
            lines, declarations = self.size.filled(self._lines[start:])
            self._lines[start:] = [*(f"    {each}" for each in declarations), *lines]
        self._depth -= 1
        self.line(close)

    @contextlib.contextmanager
    def function(self, name: str, header: str) -> Iterator[None]:
        """One that is never inlined, so it may stand for others that read alike, and be compiled
        apart. Its `header` starts with "static" if no one else needs it.
        """
        start, numbers = len(self._lines), dict[str, str]()

        def anonymous(found: re.Match[str]) -> str:
            if found["buffer"]:
                return numbers.setdefault(found[0], f"#{len(numbers)}")
            return "" if found[0] == name else self._aliases.get(found[0], found[0])

        with self.block(header):
            yield
            text = _OWN_NAME.sub(anonymous, "\n".join(self._lines[start:]))
            if (first := self._functions.setdefault(text, name)) != name:
                del self._lines[start + 1 :]
        if first == name:
            self._spans.append((start, len(self._lines)))
        else:
            self._lines[start:], self._aliases[name] = [f"#define {name} {first}"], first
        self.line()

    def in_parts(self, count: int) -> str:
        """With each function defined only where `LT_IN(its part)` holds."""
        lines, loads, parts = list(self._lines), [0] * count, {}
        for start, stop in sorted(self._spans, key=lambda span: span[0] - span[1]):
            parts[start] = part = loads.index(min(loads))
            loads[part] += stop - start
        for start, stop in reversed(self._spans):
            header = lines[start].removesuffix(" {").replace("static", "LT_HIDDEN", 1)
            body = lines[start + 1 : stop]
            lines[start:stop] = (
                f"{header};",
                f"#if LT_IN({parts[start]})",
                f"{header} {{",
                *body,
                "#endif",
            )
        return "\n".join(lines) + "\n"

    @contextlib.contextmanager
    def declaring(self, name: str, declaration: str) -> Iterator[None]:
        """Puts `declaration` here, if the lines written inside use `name`."""
        at = len(self._lines)
        yield
        if any(name in line for line in self._lines[at:]):
            self._lines.insert(at, "    " * self._depth + declaration)

    def __str__(self) -> str:
        return "\n".join(self._lines) + "\n"


def names_in(source: str) -> list[str]:
    return list(dict.fromkeys(_NAME.findall(_COMMENT.sub("", source))))


def _spelt_out(horner: re.Match[str]) -> str:
    fma, (x, *terms) = "__builtin_fma" + "f" * (horner[1] == "f32"), re.split(r",\s+", horner[2])
    return functools.reduce(lambda p, term: f"{fma}({p}, {x},\n        {term})", terms)


def paragraphs(text: str) -> Iterator[str]:
    """Of a header, whose templates are spelt out as elementary.h describes."""
    for each in _HORNER.sub(_spelt_out, text).strip().split("\n\n"):
        for real, unsigned, suffix in _FLOATS if "_{F}(" in each else _FLOATS[:1]:
            yield each.replace("{F}", real).replace("{U}", unsigned).replace("{f}", suffix)


class Library:
    """Paragraphs that each define one `lt_` name, and come before their uses."""

    def __init__(self, text: str) -> None:
        self._paragraphs = {
            found[1]: (names_in(paragraph), paragraph)
            for paragraph in paragraphs(text)
            if (found := _DEFINITION.search(_COMMENT.sub("", paragraph)))
        }

    def __contains__(self, name: str) -> bool:
        return name in self._paragraphs

    def needed_by(self, source: str) -> str:
        wanted, chosen = set(names_in(source)), []
        for name, (uses, paragraph) in reversed(self._paragraphs.items()):
            if name in wanted:
                wanted.update(uses)
                chosen.append(paragraph + "\n\n")
        return "".join(reversed(chosen))


@functools.cache
def header(package: str, name: str) -> Library:
    return Library(resources.files(package).joinpath(name).read_text(encoding="utf-8"))
