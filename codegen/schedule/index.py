"""Integer index expressions: sums of bounded atoms, in a canonical form.

Division rounds down. Every atom is non-negative and so is every dividend, so C's `/` and `%` agree.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from codegen.schedule.buffer import Buffer

# Axes that are not a sweep's own have negative numbers, and names.
CHUNK, FIRST_ROW, BLOCK, ITEM, TERM, ENTRY = range(-1, -7, -1)
AXIS_NAMES = {-k: x for k, x in enumerate(("chunk", "lo", "block", "item", "term", "entry"), 1)}


# Atoms are tuples that start with a rank, which orders them.
class Axis(NamedTuple):
    rank: int
    number: int
    low: int
    high: int
    limit: int = 0  # if it stops at a run-time length, the number of that scalar, plus one


class Quotient(NamedTuple):
    rank: int
    dividend: Index
    divisor: int
    low: int
    high: int


class Remainder(NamedTuple):
    rank: int
    dividend: Index
    divisor: int
    low: int
    high: int


class Variable(NamedTuple):
    """A run-time scalar that is known to lie in [0, high]."""

    rank: int
    scalar: Buffer
    low: int
    high: int
    is_promised: bool  # an index that has it lies in its array, whatever the bounds say


class Operand(NamedTuple):
    """The value of a load's operand with this number, which varies along `axes` at most."""

    rank: int
    number: int
    low: int
    high: int
    axes: tuple[int, ...]


Division = Quotient | Remainder
RunTime = Variable | Operand
Atom = Axis | Division | RunTime


class Index(NamedTuple):
    terms: tuple[tuple[Atom, int], ...]  # each atom with its coefficient
    offset: int

    @property
    def low(self) -> int:
        return self.offset + sum(c * (a.low if c > 0 else a.high) for a, c in self.terms)

    @property
    def high(self) -> int:
        return self.offset + sum(c * (a.high if c > 0 else a.low) for a, c in self.terms)

    def plus(self, offset: int) -> Index:
        return Index(self.terms, self.offset + offset)

    def times(self, factor: int) -> Index:
        return total([(self, factor)])

    def atoms(self) -> Iterator[Atom]:
        """Its own, and those inside them."""
        for atom, _ in self.terms:
            yield atom
            if isinstance(atom, Division):
                yield from atom.dividend.atoms()

    def axes(self) -> set[int]:
        found: set[int] = set()
        for atom in self.atoms():
            if isinstance(atom, Axis):
                found.add(atom.number)
            elif isinstance(atom, Operand):
                found.update(atom.axes)
        return found

    def stride(self, number: int) -> int | None:
        """The step along an axis, or None if it varies."""
        step = 0
        for atom, coefficient in self.terms:
            if isinstance(atom, Axis) and atom.number == number:
                step = coefficient
            elif not isinstance(atom, Axis) and number in _alone(atom).axes():
                return None
        return step

    def is_axis(self, number: int) -> bool:
        return len(self.terms) == 1 and not self.offset and self.stride(number) == 1

    def as_axis(self) -> Axis | None:
        atom = self.terms[0][0] if self.terms else None
        return atom if isinstance(atom, Axis) and self.is_axis(atom.number) else None

    def stops_at(self, length: Index) -> bool:
        """Whether it is an axis that ends at this variable."""
        axis, ((variable, _),) = self.as_axis(), length.terms
        return bool(
            axis and isinstance(variable, Variable) and axis.limit == variable.scalar.number + 1
        )

    def substitute(self, axes: Mapping[int, Index]) -> Index:
        def replaced(atom: Atom) -> Index:
            if isinstance(atom, Quotient):
                return quotient(atom.dividend.substitute(axes), atom.divisor)
            if isinstance(atom, Remainder):
                return remainder(atom.dividend.substitute(axes), atom.divisor)
            if isinstance(atom, Operand):
                new = (j for k in atom.axes for j in (axes[k].axes() if k in axes else [k]))
                return operand(atom.number, atom.high, new)
            return axes.get(atom.number, _alone(atom)) if isinstance(atom, Axis) else _alone(atom)

        return total([(replaced(atom), c) for atom, c in self.terms], self.offset)


Indices = tuple[Index, ...]


def fixed(value: int) -> Index:
    return Index((), value)


ZERO = fixed(0)


def _alone(atom: Atom) -> Index:
    return fixed(atom.low) if atom.low == atom.high else Index(((atom, 1),), 0)


def axis(number: int, stop: int, start: int = 0, limit: Buffer | None = None) -> Index:
    return _alone(Axis(0, number, start, stop - 1, limit.number + 1 if limit else 0))


def variable(scalar: Buffer, high: int) -> Index:
    return _alone(Variable(3, scalar, 0, high, False))


def promised(start: Index) -> Index:
    terms = (
        (a._replace(is_promised=True) if isinstance(a, Variable) else a, c) for a, c in start.terms
    )
    return Index(tuple(terms), start.offset)


def operand(number: int, high: int, axes: Iterable[int]) -> Index:
    return _alone(Operand(4, number, 0, high, tuple(sorted(set(axes)))))


def total(parts: Iterable[tuple[Index, int]], offset: int = 0) -> Index:
    """The sum of each part times its factor."""
    sums: dict[Atom, int] = {}
    pending = list(parts)
    while pending:
        for part, factor in pending:
            offset += factor * part.offset
            for atom, coefficient in part.terms:
                sums[atom] = sums.get(atom, 0) + factor * coefficient
        pending = _recombination(sums)
    return Index(tuple(sorted(item for item in sums.items() if item[1])), offset)


def _recombination(sums: dict[Atom, int]) -> list[tuple[Index, int]]:
    """What to add to turn one `d * (x // d) + x % d` back into `x`."""
    for atom, c in sums.items():
        if c and isinstance(atom, Remainder):
            partner = quotient(atom.dividend, atom.divisor)
            if partner.terms and all(sums.get(a) == k * c * atom.divisor for a, k in partner.terms):
                return [(atom.dividend, c), (partner, -c * atom.divisor), (_alone(atom), -c)]
    return []


def _split(x: Index, divisor: int) -> tuple[Index, Index]:
    """`q` and `r` with `x = divisor * q + r`, where the least value of `r` is in [0, divisor)."""
    whole = tuple((atom, c // divisor) for atom, c in x.terms if not c % divisor)
    rest = Index(tuple((atom, c) for atom, c in x.terms if c % divisor), x.offset)
    carried = rest.low // divisor
    return Index(whole, carried), rest.plus(-carried * divisor)


def _common_factor(x: Index, divisor: int) -> tuple[int, Index, Index] | None:
    """A factor `g` of `divisor`, with `q` and `r` such that `x = g * q + r` and `0 <= r < g`."""
    for factor in sorted({math.gcd(c, divisor) for _, c in x.terms} - {1}, reverse=True):
        whole, rest = _split(x, factor)
        if rest.high < factor:
            return factor, whole, rest
    return None


def quotient(x: Index, divisor: int) -> Index:
    whole, rest = _split(x, divisor)
    if rest.high < divisor:
        return whole
    inner = rest.terms[0][0]
    if common := _common_factor(rest, divisor):
        part = quotient(common[1], divisor // common[0])
    elif isinstance(inner, Quotient) and rest == _alone(inner):
        part = quotient(inner.dividend, inner.divisor * divisor)
    else:
        part = _alone(Quotient(1, rest, divisor, rest.low // divisor, rest.high // divisor))
    return total([(whole, 1), (part, 1)])


def remainder(x: Index, divisor: int) -> Index:
    rest = _split(x, divisor)[1]
    if rest.high < divisor:
        return rest
    if common := _common_factor(rest, divisor):
        factor, whole, small = common
        return total([(remainder(whole, divisor // factor), factor), (small, 1)])
    return _alone(Remainder(2, rest, divisor, 0, divisor - 1))


def strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[k + 1 :]) for k in range(len(shape))]


def ravel(index: Sequence[Index], shape: Sequence[int]) -> Index:
    return total(zip(index, strides(shape), strict=True))


def unravel(flat: Index, shape: Sequence[int]) -> Indices:
    parts = [quotient(flat, stride) for stride in strides(shape)]
    return (*parts[:1], *map(remainder, parts[1:], shape[1:]))


def reshaped(index: Sequence[Index], shape: Sequence[int], source: Sequence[int]) -> Indices:
    """Where the element at `index` of `shape` lies in an array of the shape `source`.

    Axes are regrouped only within runs of equal size, so the rest keep their simple indices.
    """
    given = [(i, n) for i, n in zip(index, shape, strict=True) if n != 1]
    wanted = [k for k, n in enumerate(source) if n != 1]
    result = [ZERO] * len(source)
    while wanted:
        run, axes = [given.pop(0)], [wanted.pop(0)]
        while excess := math.prod(n for _, n in run) - math.prod(source[k] for k in axes):
            if excess < 0:
                run.append(given.pop(0))
            else:
                axes.append(wanted.pop(0))
        flat = ravel([i for i, _ in run], [n for _, n in run])
        for k, part in zip(axes, unravel(flat, [source[k] for k in axes]), strict=True):
            result[k] = part
    return tuple(result)
