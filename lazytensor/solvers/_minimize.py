"""`minimize`: chooses how to split a sum of terms, and the method for that splitting."""

from __future__ import annotations

import copy
from typing import Any, Unpack

import lazytensor as lt
from lazytensor._arguments import held
from lazytensor._language import scope
from lazytensor._language.errors import public
from lazytensor._vectors import real_like
from lazytensor.prox._algebra import Sum, summands
from lazytensor.prox._term import Term, as_term
from lazytensor.solvers._deviations import Deviations
from lazytensor.solvers._driver import run
from lazytensor.solvers._fista import fista
from lazytensor.solvers._forward_backward import forward_backward
from lazytensor.solvers._lbfgs import lbfgs
from lazytensor.solvers._levelling import levelled
from lazytensor.solvers._objective import has_denoiser, summed
from lazytensor.solvers._options import Options
from lazytensor.solvers._primal_dual import primal_dual
from lazytensor.solvers._result import Result


def _summed(terms: list[Term]) -> Term | None:
    return summed(terms) if terms else None


def _has_prox(term: Term | None, x0: Any) -> bool:
    """Whether it has a closed-form prox that keeps a real x0 real."""
    if isinstance(term, lt.prox.TV):  # on a line it is exact, where splitting would take long
        return len(x0.shape) == 1 and x0.dtype.kind != "c"
    if term is None or not term._has("prox"):
        return False
    probe = lt.tensor("x", tuple(x0.shape), lt.result_type(x0.dtype, 1.0))
    with scope.tracing():
        return bool(term._prox(probe, real_like(1, probe)).dtype == probe.dtype)


def _proximal_part(rough: list[Term], smooth: list[Term], x0: Any) -> list[Term]:
    """As many terms as have one prox between them, short of all the rough ones."""
    # Only this prox has the last word on x, so a constraint gets the place first.
    chosen: list[Term] = []
    for term in [*sorted(rough, key=lambda term: not term._has("constraint")), *smooth]:
        joined = summed([*chosen, term])
        leaves_one = any(other not in chosen and other is not term for other in rough)
        if leaves_one and joined._has("prox") and _has_prox(joined, x0):
            chosen.append(term)
    return chosen


def _is_better_split(term: Term, x0: Any) -> bool:
    """A gradient step is no longer than an operator's largest singular value allows, and so crawls
    along the others. With a multiplier, the same two products allow a step of any length.
    """
    blocks = term._blocks(tuple(x0.shape))
    return all(h._has("prox") and L is not None and not L.is_orthogonal for h, L in blocks)


@public
def minimize(objective: Any, x0: Any, *, real: bool = False, **options: Unpack[Options]) -> Result:
    """Minimises a sum of terms and smooth functions.

    It uses `lbfgs` if all are smooth, `fista` if the others have one prox between them, and else
    `primal_dual`; but `forward_backward` for a denoiser, and ADMM for a lone shifted term of a
    tall matrix. `real` is as in `fista`, and `options` are those of `iterate`.
    """
    objective, x0 = as_term(objective, "The objective"), held(x0, "x0")
    terms = [copy.copy(term) for term in summands(objective)]  # as one may be there twice
    smooth = [term for term in terms if term._has("smooth")]
    rough = [term for term in terms if not term._has("smooth")]
    if not rough:
        return lbfgs(objective, x0, real=real, **options)
    if has_denoiser(rough):  # momentum can keep one from settling
        if rough[1:]:
            raise ValueError(
                "Beside a Denoiser, every term must be smooth.\n"
                "Apply any constraint or threshold within the denoiser."
            )
        return forward_backward(_summed(smooth), rough[0], x0, real=real, **options)
    if not smooth and (fit := Deviations.of(objective, tuple(x0.shape), real)):
        return run(fit, x0, options, tol=1e-5)
    # A loss whose curvature has no bound, such as Poisson's, goes through its prox if it can.
    unbounded = [term for term in smooth if not term._has("lipschitz")]
    blocks = (block for term in unbounded for block in term._blocks(tuple(x0.shape)))
    must_search = not all(h._has("prox") for h, _ in blocks)
    has_one_prox = _has_prox(_summed(rough), x0) and (bool(smooth) or len(rough) == 1)
    if (has_one_prox and not unbounded) or (must_search and (has_one_prox or len(rough) == 1)):
        return fista(_summed(smooth), _summed(rough), x0, real=real, **options)

    f, rough = [term for term in smooth if term._has("lipschitz")], rough + unbounded
    if must_search:
        raise ValueError(
            f"With several terms that are not smooth, {_summed(unbounded)!r} needs a known "
            "Lipschitz constant.\nGive it as lt.loss.Smooth(function, lipschitz=...)."
        )
    g = _proximal_part(rough, f, x0)
    f, rough = ([term for term in terms if term not in g] for terms in (f, rough))
    if not (h := Sum(*rough))._has("convex"):
        raise ValueError(f"{h!r} is not convex, so it cannot be split.\nUse fista with its prox.")
    fits = [term for term in f if _is_better_split(term, x0)]
    f = [term for term in f if term not in fits]
    h = Sum(h, *(levelled(term, x0) for term in fits))
    return primal_dual(_summed(f), _summed(g), h, None, x0, real=real, **options)
