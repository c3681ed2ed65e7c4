"""Banded elimination from primitives: scans whose carry is the few entries that are in play.

The results are those of LAPACK's `gbtrf` and `gbtrs`. Each entry is a number, or a stack of them.
"""

import functools
import operator
from collections.abc import Sequence

from lazytensor._language.control import scan
from lazytensor._language.tensor import Tensor
from lazytensor._ops.creation import arange, zeros, zeros_like
from lazytensor._ops.elementwise import where
from lazytensor._ops.joining import concat, stack
from lazytensor._ops.shapes import moveaxis
from lazytensor.linalg._inline import pivot_size

MOST_IN_PLAY = 160  # entries

Row = list[Tensor]


def is_narrow(lower: int, upper: int) -> bool:
    return (lower + 1) * (lower + upper + 1) <= MOST_IN_PLAY


def shifted(x: Tensor, by: int, axis: int = 0) -> Tensor:
    """Entry i is `x[i + by]`, or zero where there is none."""
    x = moveaxis(x, axis, 0)
    blank = zeros_like(x[: abs(by)])
    return moveaxis(concat([x[by:], blank] if by >= 0 else [blank, x[:by]]), 0, axis)


def _exchanged(entries: Row, offset: Tensor) -> Row:
    """The first entry, with the one at `offset`."""
    first, others = entries[0], list(enumerate(entries[1:], 1))
    chosen = functools.reduce(lambda x, each: where(offset == each[0], each[1], x), others, first)
    return [chosen, *(where(offset == k, first, x) for k, x in others)]


def _positions(like: Tensor) -> Tensor:
    return arange(len(like), dtype="int32").reshape(-1, *[1] * (like.ndim - 1))


def factored(bands: Tensor, lower: int) -> Sequence[Tensor]:
    width, n = bands.shape[-2:]
    by_column = [moveaxis(bands[..., k, :], -1, 0) for k in range(width)]
    zero = zeros(bands.shape[:-2], bands.dtype)

    def entry(i: int, j: int) -> Tensor:
        band = width - 1 - lower + i - j
        return by_column[band][j] if band >= 0 and j < n else zero

    def eliminated(rows: list[Row], last: Row) -> tuple[list[Row], tuple[Row, Row, Tensor]]:
        rows = [*([*row, zero] for row in rows), last]
        offset, largest = zeros(zero.shape, "int32"), pivot_size(rows[0][0])
        for k, row in enumerate(rows[1:], 1):
            wins = pivot_size(row[0]) > largest
            offset, largest = where(wins, k, offset), where(wins, pivot_size(row[0]), largest)
        columns = (_exchanged(list(column), offset) for column in zip(*rows, strict=True))
        pivot, *others = map(list, zip(*columns, strict=True))
        divisor = where(pivot[0] == 0, 1, pivot[0])
        ratios = [row[0] / divisor for row in others]
        rest = [
            [x - ratio * p for x, p in zip(row[1:], pivot[1:], strict=True)]
            for row, ratio in zip(others, ratios, strict=True)
        ]
        return rest, (pivot, ratios, offset)

    first = [[entry(i, j) for j in range(width - 1)] for i in range(lower)]
    entering = [shifted(by_column[width - 1 - j], j) for j in range(width)]
    _, (upper, ratios, offsets) = scan(eliminated, first, entering)
    columns = [*(shifted(upper[j], -j) for j in reversed(range(width))), *ratios]
    return moveaxis(stack(columns, -1), 0, -2), moveaxis(offsets + _positions(offsets), 0, -1)


def _less_products(x: Tensor, weights: Row, values: Row) -> Tensor:
    """The nearest value, which is the last to be known, comes last."""
    terms = [w * value for w, value in zip(weights, values, strict=True)]
    return functools.reduce(operator.sub, reversed(terms), x)


def solved(factors: Tensor, pivots: Tensor, b: Tensor, lower: int, transposed: bool) -> Tensor:
    """For the columns of `b`."""
    factors, b = moveaxis(factors, -2, 0)[..., None], moveaxis(b, -2, 0)
    offsets = moveaxis(pivots, -1, 0)[..., None]
    offsets, reach = offsets - _positions(offsets), factors.shape[-2] - lower - 1
    zero = zeros_like(b[0])

    def parts(column: Tensor) -> tuple[Row, Tensor, Row]:
        """What is above the diagonal, on it and below it, from the diagonal outwards."""
        entries = [column[..., k, :] for k in range(column.shape[-2])]
        return entries[:reach][::-1], entries[reach], entries[reach + 1 :]

    def forwards(pending: Row, given: Row) -> tuple[Row, Tensor]:
        column, offset, entering = given
        x, *rest = _exchanged([*pending, entering], offset)
        return [y - ratio * x for y, ratio in zip(rest, parts(column)[2], strict=True)], x

    def backwards(pending: Row, given: Row) -> tuple[Row, Tensor]:
        (above, diagonal, _), (x, *rest) = parts(given[0]), [*pending, given[1]]
        x = x * (1 / diagonal)  # so that the next row need not wait for a division
        return [y - weight * x for y, weight in zip(rest, above, strict=True)], x

    def forwards_transposed(known: Row, given: Row) -> tuple[Row, Tensor]:
        above, diagonal, _ = parts(given[0])
        x = _less_products(given[1], above, known) * (1 / diagonal)
        return [x, *known][:-1], x

    def backwards_transposed(known: Row, given: Row) -> tuple[Row, Tensor]:
        column, offset, y = given
        *known, leaving = _exchanged([_less_products(y, parts(column)[2], known), *known], offset)
        return known, leaving

    if transposed:
        _, y = scan(forwards_transposed, [zero] * reach, [factors, b])
        head, tail = scan(backwards_transposed, [zero] * lower, [factors, offsets, y], reverse=True)
        x = concat([*(each[None] for each in head), tail])[: len(b)]
    else:
        head = [b[k] if k < len(b) else zero for k in range(lower)]
        _, y = scan(forwards, head, [factors, offsets, shifted(b, lower)])
        head = [y[-1 - k] if k < len(b) else zero for k in range(reach)]
        _, x = scan(backwards, head, [factors, shifted(y, -reach)], reverse=True)
    return moveaxis(x, 0, -2)
