"""The ways in which interpreting ends early, and the two values that stand for none."""

import ast
import contextlib
import enum
import re
import traceback
from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from codegen.graph.origin import Origin, is_library, user_line


class Missing(enum.Enum):
    UNBOUND = enum.auto()  # reading it is an error of the user's
    DEAD = enum.auto()  # nothing will read it


UNBOUND, DEAD = Missing


class Unsupported(TypeError):
    """Python can do this, and a graph cannot. The message completes "because"."""


class NeedsValue(Unsupported):
    """Python asks for a value that is known only at run time."""


class TooLong(Unsupported):
    """Unrolling has used up its budget."""


class Raised(Exception):
    """Python would raise here."""

    def __init__(self, kind: type[Exception], message: str) -> None:
        super().__init__(message)
        self.kind = kind


class Refusal(ValueError):
    """A pure function has an effect that would be lost, however it is traced."""


class Restart(BaseException):
    """These numbers from outside decide a shape, so tracing begins again with their values."""

    def __init__(self, paths: Iterable[Hashable]) -> None:
        self.paths = frozenset(paths)


_PYTHONS_OWN = Raised, LookupError, ArithmeticError, NameError, np.linalg.LinAlgError


@contextlib.contextmanager
def asked_by(user: str) -> Iterator[None]:
    """Names what needs a value, unless something within it has."""
    try:
        yield
    except NeedsValue as error:
        named = Unsupported(f"{user} needs a value that is known only at run time")
        vars(named).update(vars(error))
        raise named.with_traceback(error.__traceback__) from None


def is_genuine(error: Exception) -> bool:
    """Whether Python would surely fail too."""
    return isinstance(error, _PYTHONS_OWN) or (
        isinstance(error, ValueError) and "broadcast" in str(error)
    )


def origin_of(error: BaseException) -> Origin:
    """The innermost of the user's lines through which it passed."""
    frames = traceback.walk_tb(error.__traceback__)
    lines = [Origin(frame.f_code.co_filename, line) for frame, line in frames]
    return next((each for each in reversed(lines) if not is_library(each.file)), user_line())


def cause_of(error: BaseException) -> str:
    if isinstance(error, KeyError):
        return f"there is no key {error}"
    sentence = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
    return re.sub(r"^(An?|The|This|Two) (?=[a-z]{3})", lambda x: x[0].lower(), sentence)


def blame(error: BaseException, statement: ast.stmt) -> None:
    """Records the innermost statement of the compiled function itself that failed."""
    vars(error).setdefault("_statement", statement)


def blamed(error: BaseException) -> ast.stmt | None:
    return vars(error).get("_statement")
