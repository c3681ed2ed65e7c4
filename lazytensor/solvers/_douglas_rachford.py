"""Douglas-Rachford splitting, for two terms that have proxes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, Unpack

from lazytensor._arguments import held
from lazytensor._language.errors import public
from lazytensor.prox._term import as_term
from lazytensor.solvers import _problem
from lazytensor.solvers._admm import Admm
from lazytensor.solvers._driver import run
from lazytensor.solvers._options import Options
from lazytensor.solvers._result import Result


@dataclass(frozen=True)
class DouglasRachford(Admm):
    """Lions and Mercier's iteration (1979) on z + y / rho is ADMM without L (Gabay, 1983).

    In that form the step can change without moving the fixed point.
    """

    name: ClassVar[str] = "douglas_rachford"


@public
def douglas_rachford(
    g: Any, h: Any, x0: Any, *, step: Any = None, **options: Unpack[Options]
) -> Result:
    """Minimises g + h. `x` comes from the prox of g, so it meets a constraint there exactly.

    By default the step adapts, and `tol` is 1e-5. The other `options` are those of `iterate`.
    """
    rho = None if step is None else 1 / _problem.optional_step(step, "step")
    method = DouglasRachford(as_term(g, "g"), as_term(h, "h"), None, rho, False)
    return run(method, held(x0, "x0"), options, tol=1e-5)
