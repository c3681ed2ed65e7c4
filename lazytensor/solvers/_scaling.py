"""Finds the units of a problem's variables and rows, from products with random vectors."""

import math
from typing import Any

import lazytensor as lt
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import quotient, total
from lazytensor.prox._term import Term
from lazytensor.solvers._objective import Map, rows

SMALL = 128  # unknowns, for which a linear system can be solved to rounding at little cost
_PROBES = 4
_PASSES = 8  # each halves the spread of the exponents
_ALIKE = 8.0  # units within this factor of the typical one are made equal


def noise(x: Tensor, number: Any) -> Tensor:
    key = lt.random.fold_in(lt.random.key(0), number)
    return lt.random.uniform(key, x.shape, x.real.dtype, -1, 1).astype(x.dtype)


def _centre(logs: Tensor, counts: Tensor) -> Tensor:
    if logs.size > SMALL:
        return quotient(lt.sum(lt.where(counts, logs, 0)), lt.sum(counts).astype(logs.dtype))
    # The median, by ranks, as a sort would be a library call.
    logs, counts = logs.reshape(-1), counts.reshape(-1)
    is_upper = 2 * lt.sum((logs <= logs[:, None]) & counts, axis=1) >= lt.sum(counts)
    return lt.where(counts.any(), lt.min(lt.where(is_upper & counts, logs, math.inf)), 0)


def units(hessian: Map, x: Tensor) -> tuple[Tensor, Tensor]:
    """The d that gives the rows of diag(d) H diag(d) lengths near 1, after Ruiz (2001), and which
    rows are not zero.

    Variables of like size get the very same unit. So an image is not scaled at all, and dependent
    columns keep the shares that they have in the shortest solution.
    """
    scatter = math.log(3 * x.size**0.25)  # of the estimates, when all rows are alike

    def refined(state: tuple[Any, ...]) -> tuple[Any, ...]:
        logs, _, is_uneven, k = state
        d = lt.exp(logs)

        def probed(j: Tensor, lengths: Tensor) -> Any:
            return lt.fmax(lengths, d * abs(hessian(d * noise(x, _PROBES * k + j))))

        lengths = lt.fori_loop(0, _PROBES, probed, lt.zeros_like(d))
        counts = (lengths > 0) & (lengths < math.inf)
        sizes = lt.log(lt.where(counts, lengths, 1))
        is_uneven |= lt.any(counts & (abs(sizes - _centre(sizes, counts)) > scatter))
        return logs - sizes / 2, counts, is_uneven, k + 1

    start = lt.zeros_like(x.real), lt.zeros(x.shape, bool), False, 0
    logs, counts, *_ = lt.while_loop(
        lambda state: (state[3] == 0) | (state[2] & (state[3] < _PASSES)), refined, start
    )
    centre = _centre(logs, counts)
    return lt.exp(lt.where(counts & (abs(logs - centre) > math.log(_ALIKE)), logs, centre)), counts


def swamped(term: Term, d: Tensor, x: Tensor, shares: tuple[float, ...]) -> list[Tensor]:
    """For each share: whether x needs rows that are lighter than that, beside the heaviest."""
    probes = zip(*(rows(term, d * noise(x, k)) for k in range(2)), strict=True)
    sizes = [lt.maximum(*pair) for pair in probes]
    heaviest = lt.max(lt.stack([lt.max(each) for each in sizes]))

    def count(share: float) -> Tensor:
        return total(lt.sum(each > share * heaviest) for each in sizes)

    return [count(share) < lt.minimum(count(0), x.size) for share in shares]
