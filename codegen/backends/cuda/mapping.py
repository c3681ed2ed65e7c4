"""Lays a block's threads over a sweep.

The kept axes are flattened into *items* and the folded ones into *terms*. Threads form a grid of
items by terms, in which neighbours follow contiguous memory, and each takes a pack of neighbouring
elements, so that one 128-bit access serves them all.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from codegen.backends.cuda.target import THREADS, WARP, fastest_axis, places
from codegen.backends.device import ALIGNMENT
from codegen.emit.scalar import flat_index
from codegen.schedule import expr as ex
from codegen.schedule import index as ix
from codegen.schedule.buffer import Buffer
from codegen.schedule.index import Index
from codegen.schedule.program import Kernel, Sweep

MAX_PACK = 4
MAX_PACKED_COST = 512  # operations in one thread's straight line of code


def _power_of_two_above(n: int) -> int:
    return 1 << (n - 1).bit_length()


@dataclass(frozen=True)
class Mapping:
    extents: tuple[int, ...]  # the sweep's box, with a block's rows first
    kept: tuple[int, ...]
    folded: tuple[int, ...]
    terms_are_contiguous: bool  # so packs and neighbouring threads run along terms, not items
    pack: int

    @property
    def item_pack(self) -> int:
        return 1 if self.terms_are_contiguous else self.pack

    @property
    def items(self) -> int:
        return math.prod(self.extents[k] for k in self.kept) // self.item_pack

    @property
    def terms(self) -> int:
        return math.prod(self.extents[k] for k in self.folded) * self.item_pack // self.pack

    @property
    def term_threads(self) -> int:
        """How many threads share one item's terms."""
        spare = THREADS // min(_power_of_two_above(self.items), THREADS)
        if not self.terms_are_contiguous:
            return spare if self.folded else 1
        coalescing = min(_power_of_two_above(self.terms + 1) // 2, WARP)
        return min(max(spare, coalescing), _power_of_two_above(self.terms))

    @property
    def item_threads(self) -> int:
        return THREADS // self.term_threads

    def axes(self, block: Index, item: Index, term: Index, lane: int) -> dict[int, Index]:
        """The sweep's axes for one element of a pack."""
        if self.terms_are_contiguous:
            term = term.times(self.pack).plus(lane)
        else:
            item = item.times(self.pack).plus(lane)
        found: dict[int, Index] = {}
        for flat, numbers in (item, self.kept), (term, self.folded):
            found |= zip(numbers, ix.unravel(flat, [self.extents[k] for k in numbers]), strict=True)
        found[0] = ix.total([(block, self.extents[0]), (found[0], 1)])
        return found


def pack_of(buffer: Buffer, flat: Index, pack: int) -> tuple[Index, int] | None:
    """The aligned pack that holds an element, and its place there, if that is always the same."""
    if pack == 1 or any(coefficient % pack for _, coefficient in flat.terms):
        return None
    start, size = flat.plus(-(flat.offset % pack)), math.prod(buffer.shape)
    return (start, flat.offset % pack) if size % pack == 0 or start.high + pack <= size else None


def _accesses(sweeps: Iterable[Sweep], kernel: Kernel, pack: int) -> int:
    found: set[tuple[Buffer, Index]] = set()
    for sweep in sweeps:
        for buffer, index in places(sweep):
            flat = flat_index(buffer, index, kernel)
            packed = pack_of(buffer, flat, pack)
            found.add((buffer, packed[0] if packed else flat))
    return sum(1 for buffer, _ in found if buffer.shape and buffer not in kernel.scratch)


def choose_mapping(sweep: Sweep, kernel: Kernel, vectorise: bool) -> Mapping:
    extents, last = (kernel.partition.block_rows, *sweep.box[1:]), fastest_axis(sweep)
    order = sorted(range(len(extents)), key=lambda k: k == last)
    kept = tuple(k for k in order if k not in sweep.folded)
    folded = tuple(k for k in order if k in sweep.folded)
    single = Mapping(extents, kept, folded, last in sweep.folded, 1)
    pack = min(ALIGNMENT // sweep.width, MAX_PACK)
    length = single.terms if single.terms_are_contiguous else single.items
    if not vectorise or length % pack or ex.cost(sweep.values) * pack > MAX_PACKED_COST:
        return single
    # Packs pay only if they merge accesses; otherwise they would spoil the coalescing.
    packed = replace(single, pack=pack)
    block = ix.axis(ix.BLOCK, max(kernel.rows // extents[0], 1))
    item, term = ix.axis(ix.ITEM, packed.items), ix.axis(ix.TERM, packed.terms)
    lanes = [sweep.substitute(packed.axes(block, item, term, lane)) for lane in range(pack)]
    merged, separate = _accesses(lanes, kernel, pack), _accesses(lanes, kernel, 1)
    return packed if 3 * merged <= 2 * separate else single
