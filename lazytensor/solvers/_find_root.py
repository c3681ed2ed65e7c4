"""`find_root`: a root of a scalar function, within a bracket."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Unpack

import lazytensor as lt
from lazytensor._arguments import held
from lazytensor._capture import pure
from lazytensor._language.errors import public
from lazytensor._language.promotion import inexact
from lazytensor._language.tensor import Tensor
from lazytensor._transforms.closures import Closure
from lazytensor._vectors import epsilon
from lazytensor.solvers import _implicit, _stacks
from lazytensor.solvers._method import Method
from lazytensor.solvers._options import Options
from lazytensor.solvers._residuals import arguments
from lazytensor.solvers._result import Result

_TOL, _MAX_ITER = 1e-15, 2200  # bisection can take one step for each binary exponent


class Bracket(NamedTuple):
    a: Tensor  # the newest point
    fa: Tensor
    b: Tensor  # where f has the other sign
    fb: Tensor
    share: Tensor  # of the way from a to b, where the next point is
    wide_jump: Tensor  # of f across the last bracket that was still wide

    @property
    def best(self) -> Tensor:
        return lt.where(abs(self.fa) < abs(self.fb), self.a, self.b)

    @property
    def width(self) -> Any:
        """Relative to the root."""
        return abs(self.b - self.a) / (abs(self.best) + lt.finfo(self.a.dtype).tiny / self.eps)

    @property
    def eps(self) -> float:
        return epsilon(self.a)

    @property
    def jump(self) -> Any:
        return abs(self.fa - self.fb)

    @property
    def is_exact(self) -> Any:
        return (self.fa == 0) | (self.fb == 0)

    @property
    def is_valid(self) -> Any:
        is_finite = lt.isfinite(self.a) & lt.isfinite(self.b)
        return self.is_exact | ((lt.sign(self.fa) == -lt.sign(self.fb)) & is_finite)


@dataclass(frozen=True)
class Chandrupatla(Method):
    name: ClassVar[str] = "find_root"
    growth: ClassVar[float] = lt.inf
    remembers: ClassVar[bool] = True
    advice: ClassVar[str] = (
        "f must have opposite signs at the ends of a finite bracket, and no NaN within it."
    )
    stall_text: ClassVar[str] = (
        "f changes sign at x without coming near zero, as at a pole or a jump.\n"
        "Choose a bracket in which f is continuous."
    )

    f: Callable[..., Any]
    args: tuple[Any, ...]
    ends: tuple[Any, Any]

    def _at(self, x: Tensor) -> Tensor:
        value = inexact(pure.call(self.f, x._detached(), *self.args))
        if value.size != 1 or value.dtype.kind == "c":
            raise TypeError(
                f"f must give one real number for each x, not {value._value.type}.\n"
                "To solve many equations, pass what differs between them in args."
            )
        return value.reshape(())

    def start(self, x0: Any) -> Bracket:
        a, b = lt.stack([inexact(each) for each in self.ends])
        first = Bracket(a, self._at(a), b, self._at(b), lt.full_like(a, 0.5), a)
        # A bracket that starts next to its root cannot show that f is continuous.
        return first._replace(wide_jump=lt.where(first.width < 1e3 * first.eps, lt.inf, first.jump))

    def refreshed(self, carry: Bracket) -> Bracket:
        first = self.start(None)
        is_same = (self._at(carry.a) == carry.fa) & (self._at(carry.b) == carry.fb)
        is_same &= (first.a <= carry.best) != (first.b <= carry.best)
        same: Bracket = lt.cond(is_same, lambda: carry, lambda: first)
        return same

    def step(self, old: Bracket) -> Bracket:
        """Chandrupatla (1997): inverse quadratic interpolation where that is safe, or bisection."""
        is_over = old.is_exact | ~old.is_valid | self.is_stuck(old)
        a = lt.where(is_over, old.a, old.a + (old.share * old.b - old.share * old.a))
        fa = self._at(a)
        stays = (lt.sign(fa) == lt.sign(old.fa)) | is_over
        b, fb = lt.where(stays, old.b, old.a), lt.where(stays, old.fb, old.fa)
        c, fc = lt.where(stays, old.a, old.b), lt.where(stays, old.fa, old.fb)

        xi, phi = (a - b) / (c - b), (fa - fb) / (fc - fb)
        is_safe = (phi * phi < xi) & ((1 - phi) ** 2 < 1 - xi)
        share = fa / (fb - fa) * fc / (fb - fc) + (c - a) / (b - a) * fa / (fc - fa) * fb / (
            fc - fb
        )
        new = Bracket(a, fa, b, fb, old.share, old.wide_jump)
        # At least a rounding from either end, so that the bracket closes from both sides.
        least = lt.minimum(lt.maximum(new.eps / new.width, new.eps), 0.5)
        share = lt.clip(lt.where(is_safe, share, 0.5).astype(a.dtype), least, 1 - least)
        wide_jump = lt.where(new.width > new.eps**0.25, new.jump, old.wide_jump)
        return new._replace(share=share, wide_jump=wide_jump)

    def observe(self, old: Bracket, new: Bracket) -> dict[str, Any]:
        """Across a root the jump of f shrinks with the bracket. Across a pole it does not."""
        cases = [~new.is_valid, new.is_exact, ~(new.jump < new.wide_jump / 2), self.is_stuck(new)]
        return {"residual": lt.select(cases, [lt.nan, 0, lt.inf, 0], new.width)}

    def is_stuck(self, carry: Bracket) -> Any:
        return carry.width <= 4 * carry.eps

    def solution(self, carry: Bracket) -> Any:
        best = lt.where(carry.fa == 0, carry.a, carry.best)
        return lt.where(carry.is_valid, best, lt.nan)

    def differentiable(self, carry: Bracket, outcome: _implicit.Outcome) -> Any:
        equation = Closure.of(lambda x: self._at(x[0])[None], carry.a[None])
        return _implicit.Zero(equation).solution(self.solution(carry), outcome)


def _posed(f: Callable[..., Any], own: list[Any]) -> tuple[Chandrupatla, None]:
    a, b, *args = own
    return Chandrupatla(f, tuple(args), (a, b)), None


@public
def find_root(
    f: Callable[..., Any], init: Any, *, args: tuple[Any, ...] = (), **options: Unpack[Options]
) -> Result:
    """The x at which `f(x, *args)` is zero, between two ends at which it has opposite signs.

    `init` is the pair of ends. They and the `args` broadcast together, and each element is an
    equation of its own, as in SciPy's `elementwise.find_root`. `options` are those of `iterate`.
    `tol` bounds the relative error, which by default is that of rounding.
    """
    if not callable(f):
        raise TypeError(f"f must be a function, not a {type(f).__name__}.")
    if not hasattr(init, "__len__") or len(init) != 2:
        raise ValueError("init must be a bracket: a pair of ends, (a, b).")
    ends = [held(each, "An end of the bracket") for each in init]
    if any(each.dtype.kind == "c" for each in ends):
        raise TypeError("The ends of the bracket must be real, not complex.")
    own = [*ends, *(held(each, "Each of args") for each in arguments(args))]
    return _stacks.run("find_root", _posed, f, own, [0] * len(own), options, (_TOL, _MAX_ITER))
