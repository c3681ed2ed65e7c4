"""Plans a system's linear algebra from the pattern of its Jacobian, on the host.

Costs are rough, in evaluations of a stencil on the whole state.
"""

from typing import Any, NamedTuple

import numpy as np

from lazytensor.linalg._narrow_bands import is_narrow

MOST_DENSE = 1024  # states
WIDEST_BAND = 64
MOST_COLOURS = 128
KRYLOV_COST = 30_000.0


class Structure(NamedTuple):
    kind: str  # "dense", "banded", "sparse" or "krylov"
    cost: float  # of a Rosenbrock step
    colours: int = 0
    lower: int = 0


class Layout(NamedTuple):
    """Columns that share no row have one colour, and one product gives them all (Curtis, Powell
    and Reid, 1974). These arrays say how the entries come out of the products.
    """

    colours: Any
    sources: Any  # of each entry among the products, or -1 for a zero
    rows: Any  # of each entry. For bands, the state at each position.
    columns: Any  # or the position of each state. Both are None for the states' own order.


def unstructured(n: int) -> Structure:
    if n > MOST_DENSE:
        return Structure("krylov", KRYLOV_COST)
    return Structure("dense", 20 + 4 * n + n * n / 40)


def planned(pattern: Any, n: int) -> tuple[Structure, Layout | None]:
    """`pattern` is a sparse matrix with a full diagonal, or None."""
    if pattern is None:
        return unstructured(n), None
    entries = pattern.tocoo()
    order, lower, upper = _ordered(pattern)
    if lower + upper <= min(WIDEST_BAND, n // 4):
        return _banded(order, lower, upper)
    if n > MOST_DENSE // 4 and (colours := _coloured(pattern)) is not None:
        # Fill is mostly that of the largest separator, which is about as long as the band is wide.
        cost = 4000 + 2.5 * _separator(pattern) ** 3 / n
        sources = colours[entries.col] * n + entries.row
        structure = Structure("sparse", cost, int(colours.max()) + 1)
        return structure, Layout(*_indices(colours, sources, entries.row, entries.col))
    return unstructured(n), None


def _indices(*arrays: Any) -> list[Any]:
    return [x.astype(np.result_type(np.int32, np.min_scalar_type(-x.max() - 1))) for x in arrays]


def _ordered(pattern: Any) -> tuple[Any, int, int]:
    """The order with the narrowest band, and its widths: the given one, or Cuthill and McKee's."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    entries, found = pattern.tocoo(), []
    symmetric = (pattern + pattern.T).tocsr()
    for order in np.arange(pattern.shape[0]), reverse_cuthill_mckee(symmetric, True):
        places = np.argsort(order)
        offsets = places[entries.row] - places[entries.col]
        found.append((order, int(offsets.max()), int(-offsets.min())))
    return min(found, key=lambda each: each[1] + each[2])


def _separator(pattern: Any) -> int:
    """A few states that many others read widen every band, but are eliminated last at no cost."""
    is_local = np.diff((pattern + pattern.T).tocsr().indptr) <= 2 * MOST_COLOURS
    return max(_ordered(pattern[is_local][:, is_local])[1:]) if is_local.any() else len(is_local)


def _banded(order: Any, lower: int, upper: int) -> tuple[Structure, Layout]:
    n, width, places = len(order), lower + upper + 1, np.argsort(order)
    rows = np.arange(-upper, lower + 1)[:, None] + np.arange(n)
    sources = np.arange(n) % width * n + order[np.clip(rows, 0, n - 1)]
    tables = _indices(
        places % width, np.where((rows >= 0) & (rows < n), sources, -1), order, places
    )
    if np.array_equal(order, places) and np.all(np.diff(order) > 0):
        tables[2:] = None, None
    cost = 80 + 20 * width + (0 if is_narrow(lower, upper) else 400 + 300_000 / n)
    return Structure("banded", cost, width, lower), Layout(*tables)


def _coloured(pattern: Any) -> Any:
    """Greedily, or None if that takes too many colours."""
    if np.diff(pattern.indptr).max() > MOST_COLOURS:
        return None
    by_column, n = pattern.tocsc(), pattern.shape[0]
    starts, rows = by_column.indptr.tolist(), by_column.indices.tolist()
    used, colours = [0] * n, []  # each row's colours, as bits
    for j in range(n):
        own, taken = rows[starts[j] : starts[j + 1]], 0
        for i in own:
            taken |= used[i]
        free = ~taken & (taken + 1)
        for i in own:
            used[i] |= free
        colours.append(free.bit_length() - 1)
    return np.array(colours) if max(colours) < MOST_COLOURS else None
