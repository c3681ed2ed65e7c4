"""Plans Fourier transforms as passes of `fourier.c`, which transforms a line in each vector lane.

Whatever does not give it many lines of small factors is reduced to that: a real line to a complex
one of half its length, a lone or long line to a matrix, and any other length to a convolution.
"""

import itertools
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from codegen.alignment import round_up
from codegen.backends.cpu import machine, native
from codegen.backends.cpu.blocks import address
from codegen.backends.cpu.routines.native import Bound, Native, library, members_for
from codegen.backends.toolchain import Compiler
from codegen.emit.interface import value_type
from codegen.graph import primitives as prim
from codegen.graph.node import DType
from codegen.graph.routine import FourierTransform, Invocation

MAX_RADIX = 127
MAX_LENGTH = 8192  # a group of longer lines would not stay in a core's cache
MAX_POINTS = 1 << 22  # in a line; the tables of a longer one would rival the data in size
SHORTEST_SPLIT = 32  # line that gains from being halved, or from being taken as a matrix

_RADICES = 4, 2, *range(3, MAX_RADIX + 1, 2)
_OPERAND, _RESULT, _WORKSPACE = range(3)

Table = NDArray[Any]


class _Side(NamedTuple):
    """A pass's source or target, as an (outer, length, inner) array."""

    length: int
    inner: int
    is_real: bool = False


class _Pass(NamedTuple):
    outer: int
    source: _Side
    target: _Side
    length: int  # of the signal
    tables: Callable[[], Sequence[Table | None]]
    sign: int = 0  # of a transform, -1 for an inverse; without one it mixes
    period: int = 0  # of a mix: the index that is the mirror image of zero
    half: int = 0  # of a mix: which of its sides is half a spectrum, from one

    @property
    def reals(self) -> int:
        """In its target."""
        lines = self.outer * self.source.inner
        return lines * self.target.length * (2 - self.target.is_real)

    @property
    def may_overwrite(self) -> bool:
        return bool(self.sign) and self.source == self.target


def _radices(length: int) -> list[int]:
    """Their product falls short of a length that has a larger prime factor."""
    found = []
    for radix in _RADICES:
        while length % radix == 0:
            found.append(radix)
            length //= radix
    return found


def _lanes(dtype: DType) -> int:
    return machine.registers().nbytes // prim.real_dtype(dtype).itemsize


def _roots(length: int) -> Table:
    return np.fft.fft(np.arange(length) == 1)  # exact on the axes, as `exp` is not


def _lines(outer: int, source: _Side, target: _Side, length: int, sign: int) -> _Pass:
    def tables() -> Sequence[Table]:
        radices = np.array(_radices(length), np.int64)
        return _roots(length), radices, np.arange(length).reshape(radices).T.ravel()

    return _Pass(outer, source, target, length, tables, sign)


def _as_matrix(outer: int, length: int, inner: int, sign: int) -> Iterator[_Pass]:
    """Bailey's four steps: the columns, a turn of each element, and the rows, stored transposed."""
    rows = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
    columns = length // rows
    tall = _Side(rows, columns * inner)
    first = _lines(outer, tall, tall, rows, sign)

    def tables() -> Sequence[Table | None]:
        turns = _roots(length)[np.outer(np.arange(rows), np.arange(columns))]
        return *first.tables(), np.repeat(turns, inner, axis=1)

    yield first._replace(tables=tables)
    yield _lines(outer * rows, _Side(columns, inner), _Side(columns, rows * inner), columns, sign)


def _by_convolution(outer: int, length: int, inner: int, sign: int, lanes: int) -> Iterator[_Pass]:
    """Bluestein's: jk is (j² + k² - (k - j)²) / 2."""
    least = 2 * length - 1
    size = min(odd << ((least - 1) // odd).bit_length() for odd in (1, 3, 5, 9, 15))
    given, padded = _Side(length, inner), _Side(size, inner)

    def chirp() -> Table:
        halves = np.arange(length) ** 2 % (2 * length)
        return np.exp(-1j * sign * np.pi / length * (halves - 2 * length * (halves > length)))

    def kernel() -> Table:
        wave = chirp().conj()
        return np.fft.fft(np.concatenate([wave, np.zeros(size - least), wave[:0:-1]])) / size

    yield _Pass(outer, given, padded, length, lambda: [np.pad(chirp(), (0, size - length))])
    yield from _complex(outer, size, inner, 1, lanes)
    yield _Pass(outer, padded, padded, size, lambda: [kernel()])
    yield from _complex(outer, size, inner, -1, lanes)
    yield _Pass(outer, padded, given, length, lambda: [chirp()])


def _is_direct(outer: int, length: int, inner: int, lanes: int) -> bool:
    radices = _radices(length)
    is_wide = 2 * outer * inner >= lanes or length < SHORTEST_SPLIT or len(radices) == 1
    return is_wide and length == math.prod(radices) <= MAX_LENGTH


def _complex(outer: int, length: int, inner: int, sign: int, lanes: int) -> Iterator[_Pass]:
    if _is_direct(outer, length, inner, lanes):
        yield _lines(outer, _Side(length, inner), _Side(length, inner), length, sign)
    elif length == math.prod(_radices(length)):
        yield from _as_matrix(outer, length, inner, sign)
    else:
        yield from _by_convolution(outer, length, inner, sign, lanes)


def _along(
    outer: int, source: _Side, target: _Side, length: int, sign: int, lanes: int
) -> Iterator[_Pass]:
    inner, half, whole = source.inner, length // 2, _Side(length, source.inner)
    is_halved = min(source.length, target.length) < length

    def untangling() -> Sequence[Table]:
        turned = 1j * _roots(length)[: half + 1]
        pair = 1 - turned, 1 + turned
        return [x.conj() if target.is_real else x / 2 for x in pair]

    if is_halved and inner == 1 and length % 2 == 0 and length >= SHORTEST_SPLIT:
        pairs, packed = _complex(outer, half, 1, sign, lanes), _Side(half, 1)
        if target.is_real:
            yield from (_Pass(outer, source, packed, length, untangling, 0, half, 1), *pairs)
        else:
            yield from (*pairs, _Pass(outer, packed, target, length, untangling, 0, half, 2))
    elif _is_direct(outer, length, inner, lanes):
        yield _lines(outer, source, target, length, sign)
    else:
        if target.is_real:  # what is its own mirror image is found twice
            shares = np.where(np.arange(length) * 2 % length, 1 + 0j, 0.5)
            yield _Pass(outer, source, whole, length, lambda: [shares, shares], 0, length, 1)
        elif source.is_real:
            yield _Pass(outer, source, whole, length, tuple)
        yield from _complex(outer, length, inner, sign, lanes)
        if target != whole:
            yield _Pass(outer, whole, target, length, tuple, half=2 * (not target.is_real))


def _passes(transform: FourierTransform, invocation: Invocation) -> Iterator[_Pass]:
    source, target = invocation.types
    spectrum = source if target.dtype.kind == "f" else target
    # A half spectrum is halved along the last axis named, where it must meet the real signal.
    axes = list(zip(transform.axes, transform.lengths, strict=True))
    axes = axes if target.dtype.kind == "f" else axes[::-1]
    for k, (axis, length) in enumerate(axes):
        types = spectrum if k else source, spectrum if k + 1 < len(axes) else target
        outer = math.prod(spectrum.shape[:axis])
        inner = spectrum.size // (outer * spectrum.shape[axis])
        before, after = (_Side(x.shape[axis], inner, x.dtype.kind == "f") for x in types)
        sign = -1 if transform.is_inverse else 1
        yield from _along(outer, before, after, length, sign, _lanes(source.dtype))


def _places(passes: Sequence[_Pass]) -> list[int]:
    """Of each one's source, and last of the result. The workspace has two."""
    places = [_RESULT]
    for each in passes[:0:-1]:
        places.append(places[-1] if each.may_overwrite else _WORKSPACE + (places[-1] == _WORKSPACE))
    return [_OPERAND, *reversed(places)]


def settings_for(real: DType) -> str:
    settings = f"typedef {value_type(real)} real;\n#define REAL_BYTES {real.itemsize}\n"
    return settings + f"enum {{ LANES = {_lanes(real)}, MAX_RADIX = {MAX_RADIX} }};\n"


def planned(transform: FourierTransform, invocation: Invocation, team: int) -> Native | None:
    if max(transform.lengths) > MAX_POINTS:
        return None
    real = prim.real_dtype(invocation.operands[0].dtype)
    passes = list(_passes(transform, invocation))
    places = _places(passes)
    members = members_for(invocation.routine.work(invocation.operands), team)
    line_bytes = 2 * machine.registers().nbytes * max(x.length for x in passes if x.sign)
    written = list(zip(passes, places[1:], strict=True))
    reals = (max((x.reals for x, at in written if at == _WORKSPACE + k), default=0) for k in (0, 1))
    sizes = (round_up(count * real.itemsize) for count in reals)
    offsets = [0, 0, *itertools.accumulate(sizes, initial=members * line_bytes)]

    def bind(compiler: Compiler) -> Bound:
        plan, kept = [len(passes), members, line_bytes], []
        scaled = max(k for k, each in enumerate(passes) if each.sign)
        for k, each in enumerate(passes):
            tables = [*each.tables(), *[None] * 4][:4]
            kept += (tables := [x if x is None else _stored(x, real) for x in tables])
            for side, at in (each.source, places[k]), (each.target, places[k + 1]):
                plan += min(at, _WORKSPACE), offsets[at], *side
            scale = struct.pack("d", transform.scale if k == scaled else 1)
            plan += each.outer, each.length, each.sign, each.period, each.half
            plan += *struct.unpack("q", scale), *(0 if x is None else address(x) for x in tables)
        entry = native.symbol(library(compiler, "fourier.c", settings_for(real)), "lt_transform")
        return Bound(entry, np.array(plan, np.int64), kept)

    return Native(bind, offsets[-1], members)


def _stored(table: Table, real: DType) -> Table:
    return np.ascontiguousarray(
        table, np.result_type(real, 1j) if table.dtype.kind == "c" else "i8"
    )
