"""Indented source text, and headers of which a unit takes only what it uses."""

import contextlib
import functools
import re
from collections.abc import Iterator
from importlib import resources

_NAME = re.compile(r"\blt_\w+")
_DEFINITION = re.compile(r"\b(lt_\w+) ?[({=\[]")
_COMMENT = re.compile(r"//.*")


class Source:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._depth = 0

    def line(self, text: str = "") -> None:
        self._lines.append("    " * self._depth + text if text else "")

    @contextlib.contextmanager
    def block(self, opening: str = "", close: str = "}") -> Iterator[None]:
        self.line(f"{opening} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line(close)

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


class Library:
    """Paragraphs that each define one `lt_` name, and come before their uses."""

    def __init__(self, text: str) -> None:
        self._paragraphs = {
            found[1]: (names_in(paragraph), paragraph)
            for paragraph in text.strip().split("\n\n")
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
