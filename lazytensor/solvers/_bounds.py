"""Lower and upper bounds on the unknowns, from the forms in which SciPy takes them."""

from typing import Any, NamedTuple

import numpy as np

import lazytensor as lt
from lazytensor._arguments import gathered, held
from lazytensor._language.tensor import Tensor


class Bounds(NamedTuple):
    lower: Any
    upper: Any

    @classmethod
    def of(cls, given: Any, shape: tuple[int, ...]) -> "Bounds | None":
        """From `(lower, upper)`, SciPy's `Bounds` or a `Box`. Both must broadcast to `shape`."""
        if given is None:
            return None
        for names in ("lb", "ub"), ("lower", "upper"):
            if all(hasattr(given, name) for name in names):
                given = [getattr(given, name) for name in names]
        if not hasattr(given, "__len__") or len(given) != 2:
            raise ValueError(
                "bounds must be a pair, (lower, upper).\n"
                "Each is a number, or has one for each unknown."
            )
        pair = _side(given[0], -np.inf, "lower", shape), _side(given[1], np.inf, "upper", shape)
        if not any(isinstance(each, Tensor) for each in pair):
            lower, upper = map(gathered, pair)
            if not np.all(lower <= upper):
                raise ValueError(
                    "A lower bound exceeds its upper bound, or one of them is NaN.\n"
                    "bounds is (lower, upper), with np.inf where there is none."
                )
            if np.all(lower == -np.inf) and np.all(upper == np.inf):
                return None
        return cls(*pair)

    def check(self, x0: Any, name: str) -> None:
        """On tensors nothing is raised, since one member's start must not stop the others."""
        if any(isinstance(each, Tensor) for each in (x0, *self)):
            return
        x, lower, upper = np.broadcast_arrays(*map(gathered, (x0, *self)))
        if x.dtype.kind == "f":  # a start on a bound stays on it when both are rounded
            lower, upper = lower.astype(x.dtype), upper.astype(x.dtype)
        for at in map(tuple, np.argwhere((x < lower) | (x > upper))[:1].tolist()):
            raise ValueError(
                f"{name}{list(at) or ''} is {x[at]}, outside its bounds, {lower[at]} to "
                f"{upper[at]}.\nStart within them."
            )

    def like(self, x: Tensor) -> "Bounds":
        return Bounds(*(lt.broadcast_to(lt.astype(each, x.dtype), x.shape) for each in self))

    def admitted(self, x: Tensor) -> Tensor:
        """`x`, with NaN where it is outside."""
        return lt.where((self.lower <= x) & (x <= self.upper), x, lt.nan)

    def blocks(self, x: Tensor, move: Tensor) -> Any:
        """Which elements are on a bound that `move` would cross, or cannot move at all."""
        is_out = ((x <= self.lower) & (move < 0)) | ((x >= self.upper) & (move > 0))
        return is_out | (self.lower == self.upper)


def _side(given: Any, missing: float, name: str, shape: tuple[int, ...]) -> Any:
    if isinstance(given, list | tuple):
        given = [missing if each is None else each for each in given]
    side = held(missing if given is None else given, f"The {name} bound")
    if side.dtype.kind == "c":
        raise TypeError(f"The {name} bound must be real, not complex.")
    pairs = zip(side.shape[::-1], shape[::-1], strict=False)
    if len(side.shape) > len(shape) or any(own not in (1, n) for own, n in pairs):
        raise ValueError(
            f"The {name} bound has the shape {side.shape}, but the unknowns have {shape}.\n"
            "bounds is (lower, upper). Each is a number, or has one for each unknown."
        )
    return side


def from_pairs(given: Any, shape: tuple[int, ...]) -> Any:
    """`(lower, upper)`, if `given` has a (min, max) for each unknown, as in SciPy's `minimize`."""
    is_sequence = isinstance(given, list | tuple | np.ndarray) and np.iterable(given)
    if not is_sequence or shape != (len(given),):
        return given
    if not all(np.shape(each) == (2,) for each in given):
        return given
    if shape == (2,):
        are_tuples = [isinstance(each, tuple) for each in given]
        if isinstance(given, tuple) and not any(are_tuples):
            return given
        if not (isinstance(given, list) and all(are_tuples)):
            raise ValueError(
                "For two unknowns, these bounds could be read in two ways.\n"
                "Write a list of pairs, [(min, max), (min, max)], or lt.prox.Box(lower, upper)."
            )
    return tuple(zip(*given, strict=True))
